"""The engine on a problem without finance: stop a random walk for its height, less a discount."""

import numpy as np
import pytest
from scipy.stats import norm

from solvers.core.random_normals import Stream
from solvers.regression import PolynomialRegressor
from solvers.stopping import duals, longstaff_schwartz
from solvers.stopping.expansion import Expansion, Sample
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.problem import Description, Layout, Shock, StoppingProblem
from solvers.stopping.sampling import SampleMean, measure_to, policy_value

DATES, DISCOUNT = 7, 0.85


class Walk:
    width = 1
    layout = Layout((1,), (Shock(3, 1),))

    def start(self, ids):
        return np.zeros((1, len(ids)), np.float32)

    def scatter(self, stream, ids):
        return stream.normals(0, 1, ids)

    def draw(self, step, stream, ids, origin=0):
        return stream.normals(step - origin, 1, ids)

    def advance(self, step, states, noise):
        return states + noise

    def describe(self, step, states, noise):
        return Description(states, np.ones_like(states[0]), noise)

    def inputs(self, states, describe):
        return states


PROBLEM = StoppingProblem(Walk(), lambda step, x: DISCOUNT**step * x[0], Walk(), np.arange(DATES + 1) > 0)


@pytest.fixture(scope="module")
def optimum():
    heights = np.linspace(-16, 16, 1601)
    moves = norm.pdf(heights[:, None] - heights) * (heights[1] - heights[0])
    held = np.zeros_like(heights)
    for step in range(DATES, 0, -1):
        held = moves @ np.maximum(held, DISCOUNT**step * heights)
    return held[800]


def lower_bound(policy, paths=2**15):
    return policy_value(PROBLEM, policy)(Stream(2), paths).estimate


@pytest.mark.parametrize("iterates_values", [False, True])
def test_a_fitted_policy_earns_the_optimum(optimum, iterates_values):
    policy, _ = train(PROBLEM, FitSettings(iterates_values=iterates_values), Stream(1), 2**14)
    lower = lower_bound(policy)
    assert lower.std_error < 5e-4
    assert lower.value == pytest.approx(optimum, abs=4 * lower.std_error + 3e-4)


def test_the_martingale_cuts_the_variance_and_leaves_the_mean():
    controlled, plain = (
        lower_bound(train(PROBLEM, FitSettings(has_martingale=flag), Stream(1), 2**14)[0])
        for flag in (True, False)
    )
    assert controlled.std_error < plain.std_error / 3
    assert controlled.value == pytest.approx(plain.value, abs=4 * plain.std_error + 1e-3)


@pytest.mark.parametrize("degree", [None, 0])
def test_every_dual_is_above_the_optimum_even_for_a_spoiled_policy(optimum, degree):
    settings = FitSettings(regressor=None if degree is None else PolynomialRegressor(degree=degree))
    policy, _ = train(PROBLEM, settings, Stream(1), 2**13)
    lower, first_value = lower_bound(policy), policy_value(PROBLEM, policy, end=1)(Stream(3), 2**15).estimate
    for anchor, is_nested in [(lower, True), (first_value, False)]:
        excess = duals.excess(PROBLEM, policy, 8, is_nested=is_nested)(Stream(4), 2048).estimate
        above = anchor.value + excess.value - optimum
        assert above > -4 * (anchor.std_error + excess.std_error)
        assert degree == 0 or above < 0.01
    assert (optimum - lower.value > 0.005) == (degree == 0)
    assert duals.foresight(PROBLEM)(Stream(5), 4096).estimate.value > optimum + 0.1


def test_scattered_starts_say_nothing_of_the_coming_step():
    # The walk has no drift, so each start is worth its own reward.
    problem = StoppingProblem(Walk(), lambda step, x: x[0] + 20, Walk(), np.array([False, True]))
    for seed in range(5):
        surface = train(problem, FitSettings(has_martingale=False), Stream(seed), 2**14)[0].stages[0].surface
        starts = np.array([[-1, 1]], np.float32)
        values, _ = surface.evaluate(Walk.layout.without_shocks(), Walk().describe(0, starts, starts))
        assert values == pytest.approx([19, 21], abs=0.15)


def test_checkpoints_change_no_number(monkeypatch):
    stored = train(PROBLEM, FitSettings(), Stream(1), 3000)[1].returns
    monkeypatch.setattr(longstaff_schwartz, "_STORED_NUMBERS", 0)
    assert np.array_equal(train(PROBLEM, FitSettings(), Stream(1), 3000)[1].returns, stored)


def test_an_expansion_separates_the_value_from_the_martingale():
    x, z = Stream(1).normals(0, 2, np.arange(20_000, dtype=np.uint32))
    value, increment = np.tanh(x), z / (1 + x * x) + 0.3 * (z * z - 1)
    description = Description(x[None], np.ones_like(x), z[None])
    fit = Expansion.fit(Walk.layout, 9, [Sample(description, value + increment, np.ones_like(x))])
    assert np.abs(np.subtract(fit.evaluate(Walk.layout, description), [value, increment])).mean() < 0.01


def test_standard_errors_match_the_spread_over_seeds():
    policy, _ = train(PROBLEM, FitSettings(), Stream(1), 4096)
    estimates = [policy_value(PROBLEM, policy)(Stream(seed), 3001).estimate for seed in range(200)]
    claimed = np.sqrt(np.mean([estimate.std_error**2 for estimate in estimates]))
    assert np.std([estimate.value for estimate in estimates]) == pytest.approx(claimed, rel=0.15)


@pytest.mark.parametrize(("target", "least", "most"), [(1e-2, 1e4, 3e4), (1e-3, 1e6, 3e6), (1e-9, 1e5, 1e6)])
def test_a_run_is_sized_to_its_target_unless_that_is_hopeless(target, least, most):
    def measure(stream, paths):
        return SampleMean(np.tile([1.0, -1.0], 32) * 8 / np.sqrt(paths), np.zeros(1), paths)

    assert least < measure_to(target, measure, Stream(1), measure(None, 4096), 10**7).paths < most
