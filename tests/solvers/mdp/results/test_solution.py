import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.mdp import Solution, solve
from solvers.mdp.request import ProblemRequest
from tests.solvers.mdp.oracles import MACHINE, Small, discounted, table

CITY = {"type": "grid", "rows": 12, "columns": 12, "exits": [[0, 0]], "slip": 0.2}
HORIZON = {"type": "finite_horizon", "horizon": 2}
CRITERIA = [discounted(), {"type": "total"}, {"type": "average"}, HORIZON]


def stored(result):
    return Solution.load(*result.dump())


def test_acting_on_a_stored_result():
    result = stored(solve(model=Small(1).spec(), criterion=discounted()))
    decisions = result.act([2, "2", 4])
    assert decisions.actions.tolist() == [result.policy[2]] * 2 + [None]
    assert decisions.values.tolist() == result.values[[2, 2, 4]].tolist()
    for state in (9, "x", True, 1.5, [1], 10**30):
        with pytest.raises(InputError, match="/states/1"):
            result.act([0, state])


def test_a_finite_horizon_needs_a_time():
    result = stored(solve(model=table(MACHINE), criterion=HORIZON))
    assert result.act(["worn"], 1).values == [5]
    for time in (None, 2, -1, 0.5, "1", True):
        with pytest.raises(InputError, match="/time"):
            result.act(["worn"], time)


def test_tables():
    columns = stored(solve(model=table(MACHINE), criterion=discounted())).table()
    assert list(columns) == ["state", "action", "value", "runner_up", "margin"]
    assert columns["runner_up"].tolist() == ["maintain", None]
    columns = stored(solve(model=table(MACHINE), criterion=HORIZON)).table()
    assert columns["time"].tolist() == [0, 0, 1, 1, 2, 2]
    assert columns["action"].tolist() == ["run", "repair"] * 2 + [None] * 2


@pytest.mark.parametrize("criterion", CRITERIA[:3])
def test_a_what_if_starts_warm(criterion):
    request = {"criterion": criterion, "method": {"type": "value_iteration"}}
    parent = stored(solve(model=CITY, **request))
    assert solve(model=CITY, **request, parent=parent).iterations < parent.iterations / 2
    changed = CITY | {"blocked_states": ["11,11"]}
    warm, cold = solve(model=changed, **request, parent=parent), solve(model=changed, **request)
    assert warm.values == pytest.approx(cold.values, abs=1e-4)
    assert warm.iterations < cold.iterations


@pytest.mark.parametrize("before", CRITERIA)
@pytest.mark.parametrize("after", CRITERIA)
def test_any_parent_will_do(before, after):
    parent = solve(model=CITY | {"blocked": [[10, 11], [11, 10]]}, criterion=before)
    request = {"model": CITY | {"exits": [[5, 5]]}, "criterion": after}
    assert solve(**request, parent=parent).values == pytest.approx(solve(**request).values, abs=1e-4)
    assert solve(model=table(MACHINE), criterion=discounted(), parent=parent).converged


def test_tiny_rewards_still_get_the_best_policy():
    rows = [(*row[:4], row[4] * 1e-12) for row in MACHINE] + [("good", "neglect", "worn", 1, 0)]
    result = solve(model=table(rows), criterion=discounted())
    assert result.policy.tolist() == ["run", "repair"]


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("has_scenarios", [False, True])
def test_any_values_can_be_certified(criterion, seed, has_scenarios):
    scenarios = {"table": {"state": [0, 0], "action": [0, 0], "scenario": [1, 2], "reward": [-1, -3]}}
    model = Small(seed, (-2, -1, -(seed % 2))).spec()
    problem = ProblemRequest(
        model=model, criterion=criterion, scenarios=scenarios if has_scenarios else None
    ).problem()
    optimum = problem.solve(1e-10)
    for noise in (0, 1e-3, 1):
        errors = (
            noise * np.random.default_rng(0).normal(size=optimum.values.shape) * ~problem.model.is_terminal
        )
        found, _ = problem.certify(optimum.values + errors)
        missed = (
            found.gain - optimum.gain
            if found.gain is not None
            else np.nan_to_num(found.values - optimum.values)
        )
        assert np.abs(missed).max() <= found.error_bound + 1e-10
        assert noise or np.ndim(optimum.gain) or found.error_bound < 1e-8


@pytest.mark.parametrize(("criterion", "slip"), [(discounted(0.99), 0.2), ({"type": "total"}, 0)])
def test_a_what_if_far_from_the_goal_takes_no_more_iterations_than_a_fresh_solve(criterion, slip):
    city = CITY | {"rows": 60, "columns": 60, "slip": slip}
    parent = solve(model=city, criterion=criterion)
    request = {"model": city | {"exits": [[0, 0], [40, 40]]}, "criterion": criterion}
    assert solve(**request, parent=parent).iterations <= solve(**request).iterations
    assert solve(model=city, criterion=criterion, parent=parent).iterations < parent.iterations


def test_terminal_values_may_use_the_models_own_column_name():
    horizon = HORIZON | {"terminal_values": [{"state": "worn", "cost": 2}]}
    assert solve(model=table(MACHINE), criterion=horizon).values[-1].tolist() == [0, 2]
    with pytest.raises(InputError, match="needs the column 'value'"):
        solve(model=table(MACHINE), criterion=HORIZON | {"terminal_values": [{"state": "worn", "reward": 2}]})
