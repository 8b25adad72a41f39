"""Models large enough for `auto` to use each of its accelerations, checked by SciPy."""

import gc
import itertools
import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from benchmarks import mdp_families as families
from solvers.core.threads import using_threads
from solvers.mdp import evaluate, solve
from solvers.mdp.exact.linear import solver
from tests.solvers.mdp.oracles import discounted, table


def assert_optimal(pairs, result):
    chosen = pairs.actions == result.policy[pairs.states]
    system = sparse.eye_array(chosen.sum()) - pairs.discount * pairs.transitions[chosen]
    values = spsolve(system.tocsc(), pairs.rewards[chosen])
    advantages = pairs.rewards + pairs.discount * (pairs.transitions @ values) - values[pairs.states]
    others = np.full(len(values), -np.inf)
    np.maximum.at(others, pairs.states[~chosen], advantages[~chosen])
    assert result.converged
    assert advantages.max() <= 2e-6
    assert np.abs(result.values - values).max() <= 3e-6
    assert np.nan_to_num(result.margin, nan=np.inf) == pytest.approx(-others, abs=1e-5)


@pytest.mark.parametrize("name", families.FAMILIES)
def test_auto_on_each_family(name):
    pairs = families.FAMILIES[name](0.008 if name in ("random sparse", "Garnet") else 0.04)
    assert_optimal(pairs, solve(model=pairs.model(), criterion=discounted(pairs.discount)))


def test_a_grid_with_two_prizes():
    pairs = families.grid(50, discount=0.99)
    pairs = pairs._replace(rewards=1.0 * (pairs.states == 1275) + 2.0 * (pairs.states == 157))
    assert_optimal(pairs, solve(model=pairs.model(), criterion=discounted(0.99)))


def test_gauss_seidel_crosses_a_grid_in_a_few_backups():
    pairs = families.renumbered(families.grid(60))
    assert solve(model=pairs.model(), criterion=discounted(0.999)).iterations <= 5


def test_gauss_seidel_solves_river_swim_in_a_few_backups():
    assert solve(model=families.river(3000).model(), criterion=discounted(0.999)).iterations <= 20


def test_ties_far_out_of_the_money_do_not_hold_up_a_stopping_problem():
    """The exercise boundary moves by one state an iteration, and lies some 70 states from the strike."""
    assert solve(model=families.stopping(10_000).model(), criterion=discounted(0.9999)).iterations <= 100


@pytest.mark.parametrize("band", [0, np.inf])
def test_a_failing_krylov_solve_has_a_fallback(monkeypatch, band):
    monkeypatch.setattr(solver.Preconditioned, "solve", lambda self, right_side, *_: (right_side, np.nan, 0))
    monkeypatch.setattr(solver, "_AFFORDABLE_BAND", band)
    pairs = families.tandem(30, 0.98)
    assert_optimal(pairs, solve(model=pairs.model(), criterion=discounted(0.98)))


def test_a_solve_leaves_no_cycle_that_holds_the_model():
    model = families.FAMILIES["ring"](0.02).model()
    solve(model=model, criterion=discounted(0.99))  # Compiling leaves cycles of its own.
    model = replace(model, rows=model.rows._replace(probabilities=model.probabilities.copy()))
    probabilities = weakref.ref(model.probabilities)
    gc.disable()
    try:
        solve(model=model, criterion=discounted(0.99))
        del model
        assert probabilities() is None
    finally:
        gc.enable()


def test_threads_and_skipped_rows_change_nothing():
    pairs = families.random_sparse(12_000, discount=0.9)
    results = []
    for count in (1, 2):
        with using_threads(count):
            results.append(solve(model=pairs.model(), criterion=discounted(0.9)))
    assert np.array_equal(results[0].values, results[1].values)
    ranked = np.sort((pairs.rewards + 0.9 * (pairs.transitions @ results[0].values)).reshape(-1, 10))
    assert np.abs(ranked[:, -1] - results[0].values).max() <= 2 * results[0].error_bound
    assert np.abs(ranked[:, -1] - ranked[:, -2] - results[0].margin).max() <= 1e-5


@pytest.mark.parametrize("name", [name for name in families.FAMILIES if name not in ("dense", "bumpy grid")])
@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_the_average_criterion_where_a_poor_policy_may_nearly_trap_states(name, method):
    pairs = families.FAMILIES[name](0.1 if name in ("river", "batch queue", "renumbered queue") else 0.02)
    result = solve(model=pairs.model(), criterion={"type": "average"}, method={"type": method})
    gains = np.broadcast_to(result.gain, result.values.shape)
    chosen = pairs.actions == result.policy[pairs.states]
    assert result.converged
    assert pairs.rewards[chosen] + pairs.transitions[chosen] @ result.values - result.values == pytest.approx(
        gains, abs=1e-5
    )


def test_a_corner_that_absorbs_at_last_sets_the_gain():
    pairs = families.FAMILIES["bumpy grid"](0.03)
    result = solve(model=pairs.model(), criterion={"type": "average"})
    assert result.converged
    assert result.gain == pytest.approx(pairs.rewards[-1], abs=1e-12)


def test_the_total_criterion_on_a_slippery_grid():
    model = {"type": "grid", "rows": 50, "columns": 40, "exits": [[49, 20]], "slip": 0.3}
    fast = solve(model=model, criterion={"type": "total"})
    slow = solve(model=model, criterion={"type": "total"}, method={"type": "value_iteration"})
    assert np.abs(fast.values - slow.values).max() <= fast.error_bound + slow.error_bound <= 1.1e-6


def test_a_fair_gamble_with_free_pauses():
    size = 3000
    rows = [(s, "bet", s + step, 0.5, float(s + step == size)) for s in range(1, size) for step in (-1, 1)]
    rows += [(s, "pause", s, 1, 0.0) for s in range(1, size)]
    result = solve(model=table(rows, "reward", terminal_states=[0, size]), criterion={"type": "total"})
    assert np.abs(result.values[:-2] - np.arange(1, size) / size).max() <= result.error_bound <= 1e-6
    assert set(result.policy[:-2]) == {"bet"}


@pytest.mark.parametrize("side", [8, 40])
@pytest.mark.parametrize("holes", [0, 0.02, 0.15])
def test_a_frozen_lake_where_a_policy_may_barely_end(side, holes):
    is_hole = np.random.default_rng(side).random(side**2) < holes
    is_hole[[0, -1]] = False
    goal, moves, rows = side**2 - 1, [(0, -1), (1, 0), (0, 1), (-1, 0)], []
    for state, action, turn in itertools.product(
        np.flatnonzero(~is_hole[:-1]).tolist(), range(4), (-1, 0, 1)
    ):
        row, column = np.clip(np.add(divmod(state, side), moves[(action + turn) % 4]), 0, side - 1).tolist()
        rows.append((state, action, row * side + column, 1 / 3, float(row * side + column == goal)))
    model = table(rows, "reward", terminal_states=[*np.flatnonzero(is_hole).tolist(), goal])
    result = solve(model=model, criterion={"type": "total"})
    patient = solve(model=model, criterion=discounted(1 - 1e-9))
    assert result.converged
    assert (patient.values - patient.error_bound <= result.values + result.error_bound).all()
    assert result.values.max() <= 1 + result.error_bound
    assert evaluate(model=model, criterion={"type": "total"}, policy=result).loss <= 2e-6


def test_gains_are_proven_where_relative_values_are_beyond_floating_point():
    pairs = families.grid(45, slip=0.1, walls=0.3)
    result = solve(model=pairs._replace(rewards=-pairs.rewards).model(), criterion={"type": "average"})
    assert result.converged
    # Slipping ends in the goal at last, from wherever it can be reached; a walled-in pocket earns for ever.
    assert (result.gain[-2], result.gain.max()) == pytest.approx((0, 1), abs=1e-9)
    assert (pairs.transitions @ result.gain).reshape(-1, 4).max(axis=1) == pytest.approx(
        result.gain, abs=1e-9
    )
