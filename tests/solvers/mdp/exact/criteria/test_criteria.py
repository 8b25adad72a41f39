"""Every method, under every criterion, against the best of all policies."""

from fractions import Fraction

import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.mdp import solve
from tests.solvers.mdp.oracles import MACHINE, METHODS, Small, discounted, table

SEEDS = range(20)
TOTAL, AVERAGE = {"type": "total"}, {"type": "average"}
ORACLE_ERROR = 1e-12


@pytest.mark.parametrize("seed", SEEDS)
def test_discounted(seed):
    small, sign = Small(seed, actions=3), (-1) ** seed
    best = small.best(small.discounted)
    pair_values = small.rewards + 0.9 * small.probabilities @ best
    for method in METHODS:
        result = solve(model=small.spec(sign), criterion=discounted(), method=method)
        assert result.converged
        assert np.abs(sign * result.values - best).max() <= result.error_bound + ORACLE_ERROR
        assert small.discounted(result.policy) == pytest.approx(best, abs=1e-5)
        for state in range(small.size):
            second = np.sort(pair_values[state])[-2]
            assert result.runner_up[state] != result.policy[state]
            assert pair_values[state, result.runner_up[state]] == pytest.approx(second, abs=1e-5)
            assert result.margin[state] == pytest.approx(best[state] - second, abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rewards", [(-2, -1), (-1, 0), (-3, -1, -1, 0, 0, 1), (-1, -1, 1)])
def test_total(seed, rewards):
    small = Small(seed, rewards)
    if small.best(small.gains).max() > 1e-9:
        with pytest.raises(InputError, match="average"):
            solve(model=small.spec(), criterion=TOTAL)
        return
    can_end = small.best(small.ends)
    best = small.best(small.total, ~can_end)
    is_finite = np.isfinite(best)
    for method in METHODS:
        result = solve(model=small.spec(), criterion=TOTAL, method=method)
        assert result.converged
        assert result.unreachable.tolist() == np.flatnonzero(~is_finite).tolist()
        assert np.abs(result.values - best)[is_finite].max(initial=0) <= result.error_bound + ORACLE_ERROR
        assert small.total(result.policy, ~can_end)[is_finite] == pytest.approx(best[is_finite], abs=1e-5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("widths", [(1,), (1, 2)])
def test_average(seed, widths):
    small = Small(seed, (-2, -1, 0, 1, 3), size=5, widths=widths)
    best = small.best(small.gains)
    for method in METHODS:
        result = solve(model=small.spec(), criterion=AVERAGE, method=method)
        assert result.converged
        assert np.abs(result.gain - best).max() <= result.error_bound + ORACLE_ERROR
        assert isinstance(result.gain, float) == (np.ptp(best) < 1e-9)
        assert small.gains(result.policy) == pytest.approx(best, abs=1e-5)
        moves, rewards = small.chain(result.policy)
        assert best + result.values == pytest.approx(rewards + moves @ result.values, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_finite_horizon(seed):
    small = Small(seed, actions=3)
    values = [np.append(np.arange(small.size), np.zeros(small.count - small.size))]
    criterion = {"type": "finite_horizon", "horizon": 6, "discount": 0.8, "terminal_values": -values[0]}
    result = solve(model=small.spec(-1), criterion=criterion)
    for time in reversed(range(6)):
        ranked = np.sort(small.rewards + 0.8 * small.probabilities @ values[0])
        values.insert(0, ranked[:, -1])
        assert result.margin[time, : small.size] == pytest.approx(
            (ranked[:, -1] - ranked[:, -2])[: small.size]
        )
    assert -result.values == pytest.approx(np.array(values), abs=1e-13)
    assert result.policy.shape == (6, small.count)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e9, 1e290])
def test_the_bound_holds_in_exact_arithmetic_at_an_unreachable_tolerance(method, scale):
    rows = [(0, 0, 0, 0.25, 0.1 * scale), (0, 0, 1, 0.75, 0.1 * scale), (1, 0, 0, 1, 7.3 * scale)]
    result = solve(model=table(rows), criterion=discounted(0.999), method=method, tolerance=1e-320)
    discount, first, second = Fraction(0.999), Fraction(0.1 * scale), Fraction(7.3 * scale)
    value = (first + discount * second * 3 / 4) / (1 - discount / 4 - discount**2 * 3 / 4)
    assert not result.converged
    assert abs(Fraction(result.values[0]) - value) <= result.error_bound <= 1e-7 * scale + 1e-300


def test_large_values_are_refined_to_the_tolerance():
    rows = [(state, 0, max(state - 1, 0), 1, 100 * state) for state in range(2000)]
    result = solve(model=table(rows), criterion=discounted(0.999))
    value = Fraction(0)
    for state in range(2000):
        value = 100 * state + Fraction(0.999) * value.limit_denominator(10**30)
    assert result.converged
    assert abs(Fraction(result.values[-1]) - value) <= result.error_bound


@pytest.mark.parametrize("discount", [1, 0.999])
def test_large_values_over_a_long_horizon_reach_the_tolerance(discount):
    rows = [(0, 0, 0, 0.75, 100_000.1), (0, 0, 1, 0.25, 100_000.1), (1, 0, 0, 1.0, 400_000.3)]
    criterion = {"type": "finite_horizon", "horizon": 360, "discount": discount}
    result = solve(model=table(rows), criterion=criterion)
    good = worn = Fraction(0)
    for values in result.values[-2::-1]:
        later = Fraction(discount) * (3 * good + worn) / 4, Fraction(discount) * good
        good, worn = Fraction(100_000.1) + later[0], Fraction(400_000.3) + later[1]
        assert max(abs(Fraction(values[0]) - good), abs(Fraction(values[1]) - worn)) <= result.error_bound
    assert result.converged


def test_a_prohibitive_cost_does_not_spoil_the_bound():
    result = solve(model=table([*MACHINE, ("good", "never", "good", 1, 1e30)]), criterion=discounted())
    assert result.error_bound < 1e-10


@pytest.mark.parametrize("criterion", [discounted(), TOTAL, {"type": "finite_horizon", "horizon": 3}])
def test_overflow_is_an_error(criterion):
    rows = [(0, 0, 1, 1, 1e308), (1, 0, 2, 1, 1e308), (2, 0, 3, 1, 1e308)]
    with pytest.raises(InputError, match="overflow"):
        solve(model=table(rows, terminal_states=[3]), criterion=criterion)


def test_hopeless_value_iteration_stops_with_a_true_bound():
    rows = [(0, 0, 1, 1, 0), (1, 0, 0, 1, 1)]
    result = solve(model=table(rows), criterion=discounted(1 - 2**-40), method={"type": "value_iteration"})
    assert not result.converged
    assert abs(result.values[0] - 2**39) <= result.error_bound


def test_a_rare_exit():
    rows = [("a", 0, "a", 1 - 2**-30, 1), ("a", 0, "end", 2**-30, 1)]
    result = solve(model=table(rows, terminal_states=["end"]), criterion=TOTAL, tolerance=1e-3)
    assert result.converged
    assert abs(result.values[0] - 2**30) <= result.error_bound


def test_a_loop_whose_rewards_cancel_only_to_rounding():
    rows = [(0, "on", 1, 1, 0.1), (1, "on", 2, 1, 0.2), (2, "on", 0, 1, -0.3), (2, "out", 3, 1, 1)]
    result = solve(model=table(rows, "reward", terminal_states=[3]), criterion=TOTAL)
    assert result.values == pytest.approx([1.3, 1.2, 1, 0])
    assert result.policy.tolist() == ["on", "on", "out", None]


def test_an_impossible_outcome_leads_nowhere():
    rows = [
        ("a", 0, "end", 1, 1),
        ("a", 0, "trap", 0, 1),
        ("trap", 0, "trap", 1, 1),
        ("trap", 0, "end", 0, 1),
    ]
    result = solve(model=table(rows, terminal_states=["end"]), criterion=TOTAL)
    assert result.values[0] == 1
    assert result.unreachable.tolist() == ["trap"]


@pytest.mark.parametrize(
    "criterion", [discounted(), TOTAL, AVERAGE, {"type": "finite_horizon", "horizon": 1}]
)
def test_a_model_with_no_decision(criterion):
    result = solve(model={"type": "grid", "rows": 1, "columns": 1, "exits": [[0, 0]]}, criterion=criterion)
    assert not result.values.any()


def test_a_method_that_does_not_fit_is_refused_with_those_that_do():
    with pytest.raises(InputError, match="backward_induction"):
        solve(model=table(MACHINE), criterion={"type": "finite_horizon", "horizon": 2}, method=METHODS[2])
    with pytest.raises(InputError, match="policy_iteration"):
        solve(model=table(MACHINE), criterion=discounted(), method={"type": "backward_induction"})


@pytest.mark.parametrize("criterion", [discounted(), TOTAL, AVERAGE])
def test_the_occupancy_measure_earns_the_optimum(criterion):
    small = Small(1, (-3, -2, -1), terminal_count=int(criterion == TOTAL), widths=(4,))
    weights = np.arange(1.0, small.count + 1)
    method = {
        "type": "linear_program",
        "state_weights": dict(zip(map(str, range(9)), weights.tolist(), strict=False)),
    }
    result = solve(model=small.spec(), criterion=criterion, method=method)
    earned = result.occupancy @ small.chain(result.policy)[1]
    assert earned == pytest.approx(result.gain if criterion == AVERAGE else weights @ result.values)


def test_a_total_beyond_floating_point_still_gets_a_true_bound():
    # The sure way to the prize goes against a drift, and takes some 4**40 steps.
    rows = [
        (s, "push", t, p, float(t == 40)) for s in range(40) for t, p in ((s + 1, 0.2), (max(s - 1, 0), 0.8))
    ]
    rows += [(s, "leave", "out", 1, (s + 1) / 100) for s in range(40)]
    result = solve(model=table(rows, "reward", terminal_states=[40, "out"]), criterion=TOTAL)
    assert np.abs(result.values[:40] - 1).max() <= result.error_bound
