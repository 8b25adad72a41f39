"""Ties and traps, which tiny random models lack."""

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from benchmarks import mdp_families as families
from solvers.mdp import FiniteMdp, approximate, evaluate, solve
from solvers.mdp.exact.linear.sweeps import _longest_row
from solvers.mdp.models.rows import Rows
from tests.solvers.mdp.oracles import discounted

AVERAGE = {"type": "average"}


def with_two_prices(pairs):
    states, actions, rewards = pairs.states[::3], pairs.actions[::3], pairs.rewards[::3]
    prices = {
        "state": np.tile(states, 2),
        "action": np.tile(actions, 2),
        "scenario": np.repeat([0, 1], len(states)),
        "reward": np.append(0.8 * rewards, 1.2 * rewards),
    }
    return {"model": pairs.model(), "scenarios": {"table": prices, "redraw": "on_move"}}


def test_policy_iteration_does_not_cycle_among_classes_of_equal_gain():
    pairs = families.grid(28, slip=0, walls=0.2)
    result = solve(**with_two_prices(pairs), criterion=AVERAGE)
    assert result.converged
    assert result.iterations <= 30
    assert result.gain[-2] == pytest.approx(0, abs=1e-9)


def test_free_steps_to_a_corner_are_not_traded_for_a_policy_that_barely_ends():
    pairs = families.FAMILIES["bumpy grid"](0.02)
    result = solve(**with_two_prices(pairs), criterion=AVERAGE)
    assert result.converged
    assert result.gain == pytest.approx(1.1 * pairs.rewards[-1], abs=1e-9)


@pytest.mark.parametrize("name", ["growth", "savings"])
def test_action_search_keeps_to_one_class(name):
    model = families.FAMILIES[name](0.08).model()
    searched, plain = (
        solve(model=model, criterion=AVERAGE, method={"type": method})
        for method in ("auto", "policy_iteration")
    )
    assert abs(searched.gain - plain.gain) <= searched.error_bound + plain.error_bound <= 2e-6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", [{"type": "auto"}, {"type": "policy_iteration", "evaluation": "direct"}])
def test_classes_that_tie_rule_out_no_action(seed, method):
    generator, size = np.random.default_rng(seed), 600
    states, actions = np.divmod(np.arange(4 * size), 4)
    successors = states[:, None] // 200 * 200 + generator.integers(200, size=(4 * size, 2))
    successors[:40:4] = generator.integers(size, size=(10, 2))
    successors[::3, 1] = successors[::3, 0]
    chances = np.tile([1 / 3, 2 / 3], 4 * size)
    moves = sparse.csr_array((chances, successors.ravel(), 2 * np.arange(4 * size + 1)), (4 * size, size))
    rewards = generator.choice([-2.0, -1.0, 0.0, 0.0], 4 * size)
    result = solve(
        model=FiniteMdp.from_pairs(states, actions, moves, rewards), criterion=AVERAGE, method=method
    )
    worth, is_chosen = rewards + moves @ result.values, actions == result.policy[states]
    others = worth[~is_chosen].reshape(size, 3).max(axis=1)
    assert result.converged
    assert result.iterations <= 50
    assert result.gain == pytest.approx(0, abs=1e-6)
    assert result.values == pytest.approx(worth[is_chosen], abs=1e-6)
    assert result.margin == pytest.approx(np.maximum(result.values - others, 0), abs=1e-6)


@pytest.mark.parametrize(("size", "limit"), [(100, 60), (100, 63), (2000, 1260), (10_000, 7000)])
def test_the_long_run_of_a_queue_that_gives_up_when_long(size, limit):
    lengths = np.arange(size)
    policy = {"state": lengths, "action": np.where(lengths < limit, 3, 0)}
    result = evaluate(model=families.queue(size).model(), criterion=discounted(), policy=policy)
    ratios = 0.4 / np.where(lengths < limit, 0.6, 0.2)[1:]
    assert result.long_run_distribution == pytest.approx(
        softmax(np.append(0, np.cumsum(np.log(ratios)))), rel=1e-7, abs=1e-290
    )


def test_a_queue_that_grows_still_empties_at_last():
    pairs = families.queue(2000)
    slow = (pairs.actions == 0) & (pairs.states > 0)
    model = FiniteMdp.from_pairs(
        pairs.states[slow],
        pairs.actions[slow],
        pairs.transitions[slow],
        pairs.rewards[slow],
        terminal_states=[0],
    )
    result = evaluate(model=model, criterion=discounted(), policy={"1": 0}, start=1999)
    assert result.long_run_distribution.tolist() == [1] + [0] * 1999


def test_a_chain_with_no_rows_is_read_within_bounds():
    rows = Rows(np.zeros(1, np.int32), np.zeros(0, np.int32), np.zeros(0), False)
    in_python = getattr(_longest_row, "py_func", _longest_row)
    assert in_python(rows, np.full(3, -1, np.int32)) == 1


def ending_at(pairs, ends, rewards, **fields):
    kept = ~np.isin(pairs.states, ends)
    arrays = pairs.states[kept], pairs.actions[kept], pairs.transitions[kept], rewards[kept]
    return FiniteMdp.from_pairs(*arrays, terminal_states=ends, **fields)


@pytest.mark.parametrize("side", [44, 67])
def test_the_best_chance_of_missing_a_pit(side):
    pairs, goal = families.grid(side), side**2 - 1
    arrives = pairs.transitions[:, [goal]].toarray().ravel()
    result = solve(model=ending_at(pairs, [0, goal], arrives), criterion={"type": "total"})
    patient = solve(model=ending_at(pairs, [0, goal], arrives), criterion=discounted(1 - 1e-7))
    assert result.converged
    assert result.values == pytest.approx(patient.values, abs=1e-4)
    assert result.values.max() <= 1 + result.error_bound


def test_the_best_chance_of_filling_a_queue():
    pairs = families.queue(5000)
    arrives = pairs.transitions[:, [4999]].toarray().ravel()
    result = solve(model=ending_at(pairs, [0, 4999], arrives), criterion={"type": "total"})
    assert result.converged
    # The slowest service is best, and gives the gambler's ruin at odds of 2 to 1.
    assert np.abs(result.values[1:-1] - (1 - 0.5 ** np.arange(1, 4999))).max() <= result.error_bound + 1e-15


@pytest.mark.parametrize("name", ["batch queue", "growth", "renumbered queue"])
def test_a_discount_next_to_one_gives_the_gain(name):
    model = families.FAMILIES[name](0.05).model()
    result = solve(model=model, criterion=discounted(1 - 2**-30))
    gains = solve(model=model, criterion=AVERAGE)
    assert result.iterations <= 200
    assert 2**-30 * result.values == pytest.approx(gains.gain + 2**-30 * gains.values, abs=1e-3)


def test_an_approximation_whose_policy_takes_ages_to_end_is_still_compared():
    pairs = families.queue(2000)
    model = ending_at(pairs, [0], pairs.rewards, attributes=np.arange(2000)[:, None] / 2000)
    method = {"type": "aggregation", "refine": False}
    result = approximate(model=model, criterion={"type": "total"}, method=method, compare=True, seed=1)
    assert (result.loss, result.reach) == (None, 1)
    assert np.abs(result.values - result.optimal_values).max() <= result.error_bound
