import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.mdp.learning.forward_adp import ForwardAdp, forward_adp
from solvers.mdp.policies.grading import grade
from solvers.mdp.request import ProblemRequest
from tests.solvers.mdp.learning.problems import (
    CORRIDOR,
    LOCK_VALUES,
    TOTAL,
    TRAP,
    TWO_STATES,
    discounted,
    lock,
    random_model,
    table,
)

HORIZON = {"type": "finite_horizon", "horizon": 5, "discount": 0.95, "terminal_values": [1, 2, 3, 4, 5, 6]}
SCENARIOS = {
    "state": [0, 0, 2, 2],
    "action": [1] * 4,
    "scenario": ["low", "high"] * 2,
    "cost": [-3, 3, 2, -2],
}
CITY = {"type": "grid", "rows": 6, "columns": 6, "exits": [[0, 0], [5, 5]], "slip": 0.1}
both_passes = pytest.mark.parametrize("passes", ["single", "double"])


def run(fields, warm=None, **method):
    problem = ProblemRequest.parse(fields).problem()
    found = forward_adp(problem, ForwardAdp.parse(method), seed=0, tolerance=1e-6, start=warm)
    graded = grade(problem, found.pairs)
    error = np.nanmax(np.abs(found.values - graded.optimum.values))
    assert error <= found.error_bound + graded.optimum.error_bound
    return found, graded, error


@both_passes
@pytest.mark.parametrize("criterion", [discounted(0.95), HORIZON])
@pytest.mark.parametrize(
    "extras",
    [
        {},
        {"uncertainty": {"type": "l1", "radius": 0.3}},
        {"scenarios": {"table": SCENARIOS, "redraw": "every_step"}},
        {
            "scenarios": {"table": SCENARIOS, "redraw": "on_move"},
            "uncertainty": {"type": "l1", "radius": 0.3},
        },
    ],
)
def test_a_table_converges_to_the_optimum(passes, criterion, extras):
    found, graded, _ = run(
        {"model": random_model(3, amount="costs"), "criterion": criterion} | extras, passes=passes
    )
    assert found.error_bound <= 1e-6 and graded.accuracy == 1


@both_passes
def test_a_greedy_walk_gets_stuck_and_the_default_does_not(passes):
    fields = {"model": TWO_STATES, "criterion": discounted(0.9)}
    stuck, _, _ = run(fields, passes=passes, start="a", exploration={"type": "greedy"})
    assert stuck.values[0] == pytest.approx(10)
    assert run(fields, passes=passes, start="a")[0].values == pytest.approx([18, 20])


@both_passes
@pytest.mark.parametrize(("criterion", "value"), LOCK_VALUES)
def test_the_default_finds_a_prize_far_from_the_start(passes, criterion, value):
    found, _, _ = run({"model": lock(30), "criterion": criterion}, passes=passes, start=0, steps=20_000)
    assert found.values.flat[0] == pytest.approx(value)


@pytest.mark.parametrize("states", [3, 30])
def test_the_double_pass_is_stable_on_long_greedy_episodes(states):
    fields = {"model": random_model(0, states, actions=1), "criterion": discounted(0.995)}
    assert run(fields, passes="double", episode_length=1000, exploration={"type": "greedy"})[2] < 1e-6


def test_the_double_pass_carries_a_reward_back_along_one_path():
    fields = {"model": table(*[(i, "go", i + 1, 1, int(i == 3)) for i in range(4)], terminal_states=[4])}
    fields["criterion"] = discounted(0.5)
    # With so small a step, the reward gets back to the start only within one episode's returns.
    method = {"start": 0, "steps": 100, "step_size": 1e-9}
    single, double = (run(fields, passes=passes, **method)[0].values[0] for passes in ("single", "double"))
    assert single < 1e-20 and double > 1e-9 * 0.5**3


@both_passes
@pytest.mark.parametrize("model", [CITY, CORRIDOR, TRAP])
def test_the_total_criterion(passes, model):
    found, graded, _ = run({"model": model, "criterion": TOTAL}, passes=passes)
    assert found.values == pytest.approx(graded.optimum.values, abs=1e-6, nan_ok=True)
    assert graded.own.values == pytest.approx(graded.optimum.values, abs=1e-6, nan_ok=True)


def test_a_model_in_which_nothing_can_end():
    found = forward_adp(
        ProblemRequest.parse(
            {"model": TRAP | {"blocked_actions": [{"state": "start", "action": "safe"}]}, "criterion": TOTAL}
        ).problem(),
        ForwardAdp(),
        seed=0,
        tolerance=1e-6,
    )
    assert found.values == pytest.approx([np.nan, np.nan, 0], nan_ok=True)


@pytest.mark.parametrize(
    "kind",
    [
        "polynomial",
        "laguerre",
        "kernel_basis",
        "nearest_neighbors",
        "kernel",
        "local_polynomial",
        "recursive_least_squares",
        "neural",
    ],
)
def test_every_regressor_finds_the_way_out(kind):
    _, graded, error = run({"model": CITY, "criterion": TOTAL}, regressor={"type": kind}, steps=50_000)
    assert error < 0.05 and graded.loss < 0.05


@both_passes
@pytest.mark.parametrize("criterion", [discounted(0.9), {"type": "finite_horizon", "horizon": 3}])
def test_a_regressor_values_states_that_were_never_visited(passes, criterion):
    stock = np.arange(3000)
    transitions = {
        "state": stock,
        "action": 0 * stock,
        "next_state": stock,
        "probability": 1 + 0 * stock,
        "cost": (stock / 3000) ** 2,
    }
    model = {"type": "table", "transitions": transitions, "attributes": {"state": stock, "level": stock}}
    fields, method = {"model": model, "criterion": criterion}, {"passes": passes, "steps": 5000}
    assert (
        run(fields, **method, regressor={"type": "polynomial", "degree": 2})[2]
        < 0.1 * run(fields, **method)[2]
    )


def test_a_warm_start_ends_at_once():
    fields = {"model": random_model(4), "criterion": discounted(0.99)}
    cold, _, _ = run(fields)
    assert run(fields, warm=cold.values)[0].iterations == 1 < cold.iterations


def test_a_free_loop_does_not_keep_a_stale_warm_start():
    assert run({"model": CORRIDOR, "criterion": TOTAL}, warm=np.full(5, 9.0))[2] < 1e-6


@pytest.mark.parametrize(
    ("criterion", "method", "complaint"),
    [
        ({"type": "average"}, {}, "/criterion/type"),
        (discounted(0.9), {"regressor": {"type": "kernel"}}, "attributes"),
        (discounted(0.9), {"start": "z"}, "/method/start"),
        (discounted(0.9), {"initial_value": -1e308}, "overflow"),
    ],
)
def test_bad_requests_are_refused(criterion, method, complaint):
    with pytest.raises(InputError, match=complaint):
        run({"model": TWO_STATES, "criterion": criterion}, **method)
