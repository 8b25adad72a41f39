import numpy as np
import pytest
from scipy.optimize import linprog

from solvers.core.errors import InputError
from solvers.mdp import approximate, evaluate, learn, solve
from tests.solvers.mdp.oracles import COLUMNS, METHODS, Small, discounted


def unpaid(rows, **fields):
    return {"type": "table", "transitions": [dict(zip(COLUMNS, row, strict=True)) for row in rows], **fields}


def reach(targets, sense="max", avoid=()):
    return {"type": "reach", "targets": list(targets), "avoid": list(avoid), "sense": sense}


def by_program(small, target, avoid, sense):
    """The least x ≥ Px for a maximum. For a minimum, the greatest x ≤ Px that is 0 where it can be."""
    is_target, moves = np.arange(small.count) == target, small.probabilities.copy()
    for state in (target, *avoid):
        moves[state] = np.eye(small.count)[state]
    is_zero = ~is_target
    for _ in range(small.count):
        is_zero &= (moves @ ~is_zero == 0).any(axis=1)
    sign, own = 1 if sense == "max" else -1, np.repeat(np.eye(small.count), small.actions, axis=0)
    bounds = np.column_stack([is_target, ~(is_zero & (sense == "min"))]) * 1.0
    rows = sign * (moves.reshape(-1, small.count) - own)
    return linprog(np.full(small.count, sign), rows, np.zeros(len(rows)), bounds=bounds).x, moves


def check_against_program(seed, method=METHODS[0], size=7):
    small, sense = Small(seed, size=size, actions=2 + seed % 2), ["max", "min"][seed // 3 % 2]
    avoid = [1, 2][: seed // 6 % 3]
    request = {"model": small.spec(), "criterion": reach([0], sense, avoid)}
    result, (truth, moves) = solve(**request, method=method), by_program(small, 0, avoid, sense)
    order = np.argsort(result.states)
    assert result.converged and np.abs(result.values[order] - truth).max() <= result.error_bound + 1e-9
    is_certain = np.abs(truth - truth.round()) < 1e-12
    assert (result.values[order][is_certain] == truth.round()[is_certain]).all()
    small.probabilities = moves
    assert small.limit(result.policy[order].tolist())[:, 0] == pytest.approx(truth, abs=2e-6)
    shares = np.random.default_rng(seed).dirichlet(np.ones(small.actions), small.count)
    states, actions = np.indices((small.size, small.actions)).reshape(2, -1)
    policy = {"state": states, "action": actions, "probability": shares[: small.size].ravel()}
    graded = evaluate(**request, policy=policy)
    assert graded.values[order] == pytest.approx(small.limit(shares)[:, 0], abs=2e-6)
    assert graded.loss == pytest.approx(np.abs(small.limit(shares)[:, 0] - truth).max(), abs=4e-6)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_random_models_agree_with_the_linear_program(method):
    for seed in range(36):
        check_against_program(seed, method)


def test_the_least_chance_may_come_from_never_ending():
    rows = [("s", "wait", "s", 1), ("s", "go", "fail", 0.1), ("s", "go", "done", 0.9)]
    model = unpaid(rows, terminal_states=["fail", "done"])
    result = solve(model=model, criterion=reach(["fail"], "min"))
    assert result.values.tolist() == [0, 1, 0] and result.policy[0] == "wait"
    waiting = evaluate(model=model, criterion=reach(["done"]), policy={"s": "wait"})
    assert waiting.loss == pytest.approx(0.9) and waiting.differing_states.tolist() == ["s"]


def test_a_tiny_chance_keeps_its_digits():
    rows = [
        (n, action, to, p)
        for n in range(12)
        for action, risk in (("safe", 0.01), ("bold", 0.5))
        for to, p in ((n + 1, risk), ("done", 1 - risk))
    ]
    result = solve(model=unpaid(rows, terminal_states=[12, "done"]), criterion=reach([12], "min"))
    assert result.values[0] == pytest.approx(1e-24, rel=1e-9, abs=0) and result.policy[0] == "safe"


def test_the_gamblers_ruin_in_formulas():
    model = {
        "type": "formula",
        "state": {"cash": {"min": 0, "max": 400}},
        "next": {"cash": "cash + stake * won"},
    }
    model |= {"actions": {"stake": {"min": "min(1, cash, 400 - cash)", "max": "min(cash, 400 - cash)"}}}
    model |= {"noise": {"won": {"type": "discrete", "values": [-1, 1], "probabilities": [0.49, 0.51]}}}
    model |= {"measures": {"bets": "1"}}
    result = solve(model=model, criterion=reach([{"cash": 400}], avoid=["cash=0"]), start="cash=10")
    # With the odds in one's favour, the least stake is best.
    odds, cash = 49 / 51, np.arange(401)
    assert result.values == pytest.approx((1 - odds**cash) / (1 - odds**400), abs=1e-6)
    assert result.start_value == pytest.approx(result.values[10]) and result.measures["bets"].value > 10


def test_rates_and_arrays_need_no_reward():
    rows = {"state": ["up"] * 2, "action": ["run"] * 2, "next_state": ["won", "lost"], "rate": [3, 1]}
    model = {"type": "table", "transitions": rows, "terminal_states": ["won", "lost"]}
    assert solve(model=model, criterion=reach(["won"])).values[0] == pytest.approx(0.75)
    arrays = {
        "type": "arrays",
        "layout": "action_state_next",
        "probabilities": [[[0.5, 0.2, 0.3], [0, 1, 0], [0, 0, 1]]],
    }
    assert solve(model=arrays, criterion=reach([2])).values == pytest.approx([0.6, 0, 1])
    for each in model, arrays:
        with pytest.raises(InputError, match="reward"):
            solve(model=each, criterion=discounted())


@pytest.mark.parametrize(
    ("task", "fields", "message"),
    [
        (solve, {"criterion": reach(["t", "nowhere"])}, "/criterion/targets/1: .*'nowhere'"),
        (solve, {"criterion": reach(["t"], avoid=["t"])}, "is a target too"),
        (solve, {"criterion": reach([])}, "/criterion/targets"),
        (solve, {"uncertainty": {"type": "l1", "radius": 0.1}}, "criterion reach"),
        (solve, {"start": "s", "limits": [{"measure": "m", "max": 1}]}, "criterion reach"),
        (evaluate, {"start": "s", "policy": {}, "outcome": {}}, "criterion reach"),
        (approximate, {}, "criterion reach"),
        (learn, {}, "/criterion/type"),
    ],
)
def test_refusals_name_the_cause(task, fields, message):
    request = {"model": unpaid([("s", "go", "t", 1)], terminal_states=["t"]), "criterion": reach(["t"])}
    with pytest.raises(InputError, match=message):
        task(**request | fields)
