import numpy as np
import pytest
from scipy.special import softmax

from solvers.mdp.learning import exploration, step_sizes

DRAWS = (np.arange(2000) + 0.5) / 2000
SCORES = np.array([1.0, 3.0, 2.0, 3.0])


def frequencies(spec, scores=SCORES, visits=1):
    rule, scratch = spec.rule(scores), np.empty(len(scores))
    choices = [exploration.choose(rule, scores, scores.max(), visits, draw, scratch) for draw in DRAWS]
    return np.bincount(choices, minlength=len(scores)) / len(DRAWS)


@pytest.mark.parametrize(
    ("spec", "visits", "chance"),
    [
        (exploration.GreedyExploration(), 1, 0),
        (exploration.UniformExploration(), 1, 1),
        (exploration.EpsilonGreedyExploration(epsilon=0.2), 1, 0.2),
        (exploration.VisitCountExploration(scale=10), 3, 1),
        (exploration.VisitCountExploration(scale=10), 25, 0.4),
    ],
)
def test_random_actions_have_their_chance_and_ties_share_the_rest(spec, visits, chance):
    expected = chance / 4 + (1 - chance) * np.array([0, 0.5, 0, 0.5])
    assert frequencies(spec, visits=visits) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("temperature", [1e-300, 1e-6, 0.7, 1e6, 1e300])
@pytest.mark.parametrize("offset", [0, -1e6])
def test_boltzmann_frequencies_match_the_softmax(temperature, offset):
    found = frequencies(exploration.BoltzmannExploration(temperature=temperature), SCORES + offset)
    assert found == pytest.approx(softmax(SCORES / temperature), abs=1e-3)


@pytest.mark.parametrize(
    ("step_size", "formula"),
    [
        (None, lambda n: n**-0.7),
        (0.3, lambda n: 0.3),
        (step_sizes.ConstantStepSize(value=1), lambda n: 1),
        (step_sizes.HarmonicStepSize(scale=5), lambda n: 5 / (4 + n)),
        (step_sizes.PolynomialStepSize(power=0.6), lambda n: n**-0.6),
    ],
)
def test_step_sizes_follow_their_formulas(step_size, formula):
    decay = step_sizes.decay_of(step_size, horizon=10)
    for count in 1, 2, 77, 10**9:
        assert step_sizes.step_at(decay, count) == pytest.approx(formula(count), rel=1e-12)
    size = 0.0
    for count in range(1, 5000):
        size = step_sizes.next_step(decay, count, size)
    assert size == pytest.approx(formula(4999), rel=1e-10)
