import numpy as np
import pytest
from scipy.special import ndtr
from scipy.stats import poisson

from solvers.control.policies.evaluation import reweighted
from solvers.control.sampling.importance_sampling import Cells, Proposal
from solvers.control.sampling.quadrature import positive_nodes, training_nodes, unbiased_nodes
from solvers.formulas import DiscreteNoise, NormalNoise, PoissonNoise
from solvers.formulas.distributions import JointNoise

SPECS = {
    "w": NormalNoise(size=2),
    "n": PoissonNoise(mean=300.0),
    "hit": DiscreteNoise(values=[-1.0, 0.0, 1.0], probabilities=[0.5, 1e-9, 0.5 - 1e-9]),
}
NOISE = JointNoise({name: spec.resolve({}) for name, spec in SPECS.items()})
CELLS = Cells.of(NOISE)
EVENTS = {
    "a normal tail": (lambda noise: noise["w"][..., 1] > 6.2, ndtr(-6.2)),
    "a low count": (lambda noise: noise["n"] < 220, poisson.cdf(219, 300)),
    "a rare outcome between common ones": (lambda noise: noise["hit"] == 0, 1e-9),
}


def stressed(horizon):
    return Proposal.mixing(CELLS, horizon, [(1, CELLS.probabilities), (2, CELLS.stressed(0.2, 1e-16))])


@pytest.mark.parametrize("name", EVENTS)
def test_weights_undo_a_proposal(name):
    event, probability = EVENTS[name]
    proposal = stressed(2)
    normals = proposal.draw(200_000, np.random.default_rng(0))
    weights = proposal.weights(normals)
    assert (weights * event(NOISE.from_normals(normals[:, 1]))).mean() == pytest.approx(probability, rel=0.15)
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert weights.max() <= 3


@pytest.mark.parametrize("name", EVENTS)
@pytest.mark.parametrize("rule", [positive_nodes, lambda *given: unbiased_nodes(*given[:4], False, given[4])])
def test_nodes_from_a_tail_keep_a_rule_unbiased(name, rule):
    event, probability = EVENTS[name]
    nodes = rule(NOISE, 10_000, 8, np.random.default_rng(1), stressed(1))
    assert (nodes.weights * event(nodes.noise)).sum(axis=1).mean() == pytest.approx(probability, rel=0.15)
    assert (nodes.weights * nodes.noise["n"]).sum(axis=1).mean() == pytest.approx(300, rel=5e-3)


def test_training_nodes_from_a_tail_are_a_distribution():
    nodes = training_nodes(NOISE, 50, 8, np.random.default_rng(2), stressed(1))
    assert nodes.weights.min() >= 0
    assert nodes.weights.sum(axis=1) == pytest.approx(np.ones(50))


def test_a_fit_moves_the_draws_that_matter_and_leaves_the_noise_of_the_others():
    cells = Cells.of(JointNoise({"w": NormalNoise(size=40).resolve({})}))
    normals = np.random.default_rng(3).standard_normal((200, 5, 40))
    normals[:, 2, 7] += 4
    means = (cells.fitted(cells.indicators(normals), np.ones(200)) * cells.centers).sum(axis=2)
    assert means[2, 7] == pytest.approx(4, abs=0.3)
    # The sample's own means have squares that sum to about 1.
    assert np.square(np.delete(means, 2 * 40 + 7)).sum() < 0.3


def test_listed_normals_give_every_path_once():
    noise = JointNoise({"hit": SPECS["hit"].resolve({})})
    normals, probabilities = noise.listed_normals(2)
    paths = dict(zip(map(tuple, noise.from_normals(normals)["hit"]), probabilities, strict=True))
    assert len(paths) == 9
    assert paths[0, -1] == pytest.approx(5e-10)


def test_a_path_without_weight_is_left_out_and_a_constant_stays_exact():
    assert reweighted(np.array([2.0, np.nan, 2.0]), np.array([1.3, 0, 0.01])) == pytest.approx([2, 2, 2])
