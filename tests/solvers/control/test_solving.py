import subprocess
import sys

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from solvers.control import ControlSolution, solve
from solvers.core.errors import InputError
from solvers.core.limits import limited
from tests.solvers.control.cases import (
    accident,
    inventory,
    inventory_optimum,
    linear_quadratic,
    merton,
    one_stock,
    regulator,
    riccati,
)

SETTINGS = {"size": 2, "scale": 1e4, "discount": 0.9}
QUICK = {"training_states": 256, "passes": 3}


@pytest.fixture(scope="module")
def solution():
    return solve(problem=linear_quadratic(**SETTINGS), seed=1)


def test_linear_quadratic_matches_riccati(solution):
    cost, gains = riccati(**SETTINGS)
    assert solution.value.value == pytest.approx(cost, rel=1e-7)
    assert solution.first_action["a"] == pytest.approx(-gains[0] @ [1e4, 1e4], rel=1e-4)
    assert solution.converged
    assert solution.shortfall.value < 1e-7 * cost
    assert solution.history[-1].value == pytest.approx(cost, rel=1e-6)


def test_a_stored_policy_acts_in_any_state_and_period(solution):
    stored = ControlSolution.load(*solution.dump())
    _, gains = riccati(**SETTINGS)
    for time in range(3):
        decisions = stored.act([{"x": [3e4, -1e4]}, [0, 5e3]], time)
        actions = [action["a"] for action in decisions.actions]
        assert actions == pytest.approx(-np.array([[3e4, -1e4], [0, 5e3]]) @ gains[time].T, abs=5)
    assert stored.act([[1e4, 1e4]]).values == pytest.approx([solution.value.value], rel=1e-4)
    assert stored.act([]).actions == []
    table = stored.table()
    assert {len(column) for column in table.values()} == {2 * 4 + 2 * 3}
    assert table["mean"][0] == 1e4


@pytest.mark.parametrize(
    ("states", "time", "pointer"),
    [
        ([[1, 2]], 3, "/time"),
        ([[1, 2]], True, "/time"),
        ([[1, 2], [1]], 0, "/states/1"),
        ([{"y": 1}], 0, "/states/0"),
        ([{"x": [1, "2"]}], 0, "/states/0/x"),
        ([[1e250, 1e250]], 0, "/states/0"),
    ],
)
def test_act_names_what_is_wrong(solution, states, time, pointer):
    with pytest.raises(InputError) as raised:
        solution.act(states, time)
    assert raised.value.faults[0].pointer == pointer


def test_acting_needs_neither_jax_nor_cvxpy(solution, tmp_path):
    for name, content in zip(["shown", "hidden"], solution.dump(), strict=True):
        (tmp_path / name).write_bytes(content)
    script = (
        "import sys, pathlib, solvers.control as control;"
        "parts = (pathlib.Path(sys.argv[1], name).read_bytes() for name in ['shown', 'hidden']);"
        "control.ControlSolution.load(*parts).act([[1, 2]]);"
        "assert not {'jax', 'cvxpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_what_if_starts_warm_and_finds_its_own_answer(solution):
    changed = SETTINGS | {"horizon": 4, "discount": 0.5}
    derived = solve(problem=linear_quadratic(**changed), seed=2, parent=solution)
    assert derived.value.value == pytest.approx(riccati(**changed)[0], rel=1e-7)


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [
        ({"type": "regression", "regressor": {"type": "polynomial", "degree": 2}}, 1e-6),
        ({"type": "policy_gradient", "optimizer": {"type": "adam"}, "passes": 1}, 1e-2),
    ],
)
def test_the_other_methods_find_the_optimum(method, tolerance):
    found = solve(problem=linear_quadratic(scale=1e-3), method=method, paths=2000, seed=1)
    assert found.value.value == pytest.approx(riccati(scale=1e-3)[0], rel=tolerance)
    assert found.method == method["type"]


def test_a_portfolio_in_the_users_own_formulas():
    problem = {
        "type": "formula",
        "horizon": 3,
        "discount": 0.95,
        "state": {"wealth": {"initial": 100, "min": 0}},
        "actions": {"spent": {"min": 0}, "invested": {"min": 0}},
        "constraints": ["spent + invested <= wealth"],
        "noise": {"r": one_stock()["returns"]},
        "next": {"wealth": "1.02 * (wealth - spent - invested) + invested * r"},
        "reward": "-0.5 / spent**2",
        "terminal_reward": "-0.5 / wealth**2",
    }
    found = solve(problem=problem, method={"type": "auto", **QUICK}, paths=2000, seed=1)
    utility, consumption = merton(wealth=100)
    assert found.value.value == pytest.approx(utility, rel=1e-3)
    assert found.first_action["spent"] == pytest.approx(consumption, rel=1e-2)


def test_payoffs_beyond_single_precision_are_fitted_as_well():
    limited_actions = {"a": {"size": 1, "min": -3e29, "max": 3e29}}
    problem = linear_quadratic(horizon=2, scale=1e30, actions=limited_actions)
    found = solve(problem=problem, method={"type": "two_networks", **QUICK}, paths=2000, seed=1)
    # The first action is at its limit, and the last is the clipped one-period optimum.
    x = 0.9 + 0.5 * ndtri((np.arange(100_000) + 0.5) / 100_000)
    a = np.clip(-0.6 * x, -0.3, 0.3)
    cost = 1.09 + np.mean(x**2 + a**2 + (1.2 * x + a) ** 2) + 0.25
    assert found.value.value == pytest.approx(1e60 * cost, rel=1e-3)


def test_a_fixed_cost_is_seen_although_it_has_no_gradient():
    found = solve(problem=inventory(2, fixed_cost=300), method={"type": "auto", **QUICK}, paths=1000, seed=1)
    assert found.value.value == pytest.approx(inventory_optimum(2, fixed_cost=300), rel=0.01)
    assert found.act([90], time=1).actions == [{"order": 0}]
    assert (found.shortfall, found.converged) == (None, False)  # Nothing proves a fixed cost's optimum.


@pytest.mark.parametrize(
    ("changes", "pointer", "words"),
    [
        ({"cost": "x**2 - 3 * a**2"}, "/problem/actions", "without end"),
        ({"cost": "log(-1 - a**2)"}, "/problem/cost", "undefined"),
        ({"constraints": ["a >= 1", "a <= 0"]}, "/problem/constraints/0", "no action"),
        ({"state": {"x": {"initial": 0, "min": -0.1, "max": 0.1}}}, "/problem/next/x", "moves to"),
    ],
)
def test_an_ill_posed_problem_is_refused_with_the_reason(changes, pointer, words):
    with pytest.raises(InputError, match=words) as raised:
        solve(problem=linear_quadratic(horizon=1, **changes), method={"type": "auto", "passes": 1}, seed=1)
    assert raised.value.faults[0].pointer == pointer


@pytest.mark.parametrize(
    ("changes", "pointer"),
    [
        ({"returns": {"type": "discrete", "values": [0.1, -0.05]}}, "/problem/returns"),
        ({"positions": [0.1, 0.2]}, "/problem/positions"),
        ({"positions": 5, "trading_cost": 0.5}, "/problem/positions"),
        ({"wealth": 1e12, "risk_aversion": 40}, "/problem/wealth"),
    ],
)
def test_a_senseless_portfolio_is_refused(changes, pointer):
    with pytest.raises(InputError) as raised:
        solve(problem=one_stock(**changes))
    assert raised.value.faults[0].pointer == pointer


NORMAL = {"type": "normal", "std": 0.5}
RARE_COSTS = {
    "an accident alone": (
        {"noise": {"hit": accident(1e-7)}, "next": {"x": "x + a"}, "cost": "sum(x**2 + a**2) + 1e7 * hit"},
        1.6 + 2,
    ),
    "an accident that is paid for later": (
        {
            "state": {"x": {"initial": [1]}, "owed": {"initial": 0}},
            "noise": {"hit": accident(1e-6)},
            "next": {"x": "x + a", "owed": "hit"},
            "cost": "sum(x**2 + a**2) + 1e6 * owed",
        },
        1.6 + 1,
    ),
    "a step far in a tail": (
        {"noise": {"w": NORMAL}, "cost": "sum(x**2 + a**2) + 1e6 * (w > 2.5)"},
        2.225 + 2e6 * ndtr(-5),
    ),
}


@pytest.mark.parametrize("name", RARE_COSTS)
def test_the_value_counts_events_that_are_rarer_than_one_path_in_the_sample(name):
    changes, truth = RARE_COSTS[name]
    value = solve(
        problem=regulator(**changes), method={"type": "auto", "passes": 1}, paths=20_000, seed=1
    ).value
    assert value.value == pytest.approx(truth, abs=3 * value.std_error)
    assert value.std_error < 0.05 * truth


def test_a_limit_that_only_remote_noise_breaks_is_no_fault():
    # The last state has mean 0.2 and standard deviation 0.56.
    problem = regulator(state={"x": {"initial": [1], "min": -3.2, "max": 3.2}})
    value = solve(problem=problem, method={"type": "auto", "passes": 1}, paths=2000, seed=1).value
    assert value.value == pytest.approx(2.225, rel=1e-6)


def test_sizes_are_checked_before_any_work():
    with limited({"result_values": 10**6, "path_dates": 10**6}), pytest.raises(InputError, match="/paths"):
        solve(problem=linear_quadratic(), paths=10**7)


@pytest.mark.parametrize("regressor", ["kernel_basis", "laguerre", "recursive_least_squares"])
def test_the_standard_error_covers_a_regressor_that_errs_only_on_rare_paths(regressor):
    value = solve(
        problem=regulator(), method={"type": "regression", "regressor": {"type": regressor}}, seed=1
    ).value
    assert value.value == pytest.approx(2.225, abs=3 * value.std_error)
    assert value.std_error < 1e-4
