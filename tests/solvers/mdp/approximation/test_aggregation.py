import numpy as np
import pytest

from examples.city import study
from solvers.core.errors import InputError
from solvers.mdp import Approximation, approximate, solve
from tests.solvers.mdp.approximation.models import CITY, DISCOUNTED, chain, random_table, scenarios_for

TOTAL = {"type": "total"}
FINITE = {"type": "finite_horizon", "horizon": 5, "terminal_values": {"3": 4.0}}
SETTINGS = [
    (DISCOUNTED, None, None),
    (TOTAL, None, None),
    (FINITE, None, None),
    (DISCOUNTED, {"type": "interval"}, None),
    (DISCOUNTED, {"type": "budget", "budget": 1.5, "stance": "best"}, "every_step"),
    (DISCOUNTED, {"type": "l1", "radius": 0.3}, "on_move"),
    (FINITE, {"type": "budget", "budget": 1}, "on_move"),
    (TOTAL, None, "on_move"),
]


def given(clusters, **fields):
    return {"type": "aggregation", "clustering": {"type": "given", "clusters": clusters}} | fields


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("criterion", "uncertainty", "redraw"), SETTINGS)
def test_the_bound_holds_for_any_partition_and_refinement_closes_it(criterion, uncertainty, redraw, seed):
    model = random_table(seed, column=("cost", "reward")[seed % 2], low=(0.1, 0.1, -1)[seed])
    problem = {"model": model, "criterion": criterion, "uncertainty": uncertainty}
    problem["scenarios"] = redraw and scenarios_for(model, redraw)
    exact = solve(**problem, tolerance=1e-10)
    clusters = np.random.default_rng(seed).integers(1 + 4 * seed, size=24).tolist()
    for solver in ["policy_iteration"] + ["linear_program"] * (criterion is not FINITE):
        rough = approximate(**problem, method=given(clusters, refine=False, solver=solver))
        assert np.abs(rough.values - exact.values).max() <= rough.error_bound + exact.error_bound
        assert not rough.converged
        assert rough.cluster_count == len(set(clusters[:-1])) + 1
    refined = approximate(**problem, method=given(clusters), compare=True)
    assert refined.converged
    assert np.abs(refined.values - exact.values).max() <= refined.error_bound + exact.error_bound
    assert (refined.accuracy, refined.loss) == (1, pytest.approx(0, abs=1e-5))


@pytest.mark.parametrize(("criterion", "uncertainty", "redraw"), SETTINGS)
def test_copies_of_a_state_aggregate_exactly(criterion, uncertainty, redraw):
    """State s + 100 mirrors s. A step to a state's own copy is a move, which redraws the scenario."""
    model = random_table(5, size=8)
    rows = [
        row | {"state": row["state"] + copy, "next_state": row["next_state"] + (copy + 100 * (n % 2)) % 200}
        for copy in (0, 100)
        for n, row in enumerate(model["transitions"])
    ]
    rows = [row | {"next_state": 7} if row["next_state"] == 107 else row for row in rows]
    table = redraw and scenarios_for(model, redraw)["table"]
    problem = {
        "model": {"type": "table", "transitions": rows, "terminal_states": [7]},
        "criterion": criterion | {"terminal_values": None} if criterion is FINITE else criterion,
        "uncertainty": uncertainty,
        "scenarios": redraw
        and {"table": table + [r | {"state": r["state"] + 100} for r in table], "redraw": redraw},
    }
    clusters = {str(state + copy): state for state in range(7) for copy in (0, 100)}
    result = approximate(**problem, method=given(clusters, refine=False))
    assert (result.cluster_count, result.converged) == (8, True)
    assert result.values == pytest.approx(solve(**problem).values, abs=2e-6)


@pytest.mark.parametrize("ends", [False, True])
def test_the_bound_on_an_average_is_on_its_gain(ends):
    problem = {"model": random_table(1, ends=ends), "criterion": {"type": "average"}}
    exact = solve(**problem, tolerance=1e-10)
    for refine in (False, True):
        result = approximate(**problem, method=given([0, 1, 2] * 8, refine=refine), compare=True)
        assert abs(result.gain - exact.gain) <= result.error_bound + exact.error_bound
        assert result.converged == refine


def test_the_city_table_and_its_events():
    (_, narrow), (_, wide), (_, refined), *events = study()
    assert (narrow.cluster_count, narrow.accuracy, narrow.reach) == (73, 1, 1)
    assert wide.cluster_count == 7
    assert wide.accuracy < 1
    assert (refined.cluster_count, refined.accuracy, refined.converged) == (17, 1, True)
    assert len(events) == 8
    for _, result in events:
        assert (result.accuracy, result.reach, result.repaired, result.converged) == (1, 1, True, True)
        assert result.cluster_count <= 75
    assert events[1][1].act(["1,2"]).values[0] == pytest.approx(5)


@pytest.mark.parametrize("criterion", [TOTAL, DISCOUNTED])
def test_random_events_are_repaired_exactly(criterion):
    random, blocked = np.random.default_rng(0), set()
    city = CITY | {"rows": 6, "columns": 6, "exits": [[0, 0], [5, 5]]}
    request = {"criterion": criterion, "method": {"type": "aggregation"}}
    result = approximate(model=city, criterion=criterion, method={"type": "aggregation", "refine": False})
    lost_count = 0
    for turn in range(25):
        blocked ^= {divmod(int(random.integers(1, 35)), 6)}
        model = city | {"blocked": sorted(blocked), "exits": city["exits"][: 1 + turn // 5 % 2]}
        model["blocked_actions"] = [{"state": "0,1", "action": "west"}] * (turn % 2)
        result = approximate(model=model, **request, parent=Approximation.load(*result.dump()))
        exact = solve(model=model, criterion=criterion)
        assert result.repaired
        assert result.values == pytest.approx(exact.values, abs=2e-6, nan_ok=True)
        assert result.unreachable.tolist() == exact.unreachable.tolist()
        lost_count += len(result.unreachable)
    assert bool(lost_count) == (criterion is TOTAL)


def test_a_parent_is_dropped_when_its_clusters_were_not_asked_for():
    request = {"model": CITY, "criterion": TOTAL, "method": {"type": "aggregation", "refine": False}}
    parent = approximate(**request)
    assert parent.cluster_count == approximate(**request, parent=parent).cluster_count == 73
    means = {"type": "aggregation", "clustering": {"type": "kmeans"}}
    assert not approximate(**request | {"method": means}, parent=parent).repaired
    other = approximate(model=chain(5, cost=np.ones(5)), criterion=TOTAL, parent=parent)
    assert (other.repaired, other.values.tolist()) == (False, pytest.approx([5, 4, 3, 2, 1, 0]))


def test_a_representative_that_cannot_end_is_replaced():
    result = approximate(
        model=chain(6, cost=np.ones(6)), criterion=TOTAL, method=given([0] * 7, refine=False)
    )
    assert result.representatives.tolist() == [5, 6]
    assert result.error_bound >= 5


def test_a_rewarded_step_within_a_cluster_is_no_endless_gain():
    rows = [
        {"state": state, "action": action, "next_state": target, "probability": 1, "reward": 1}
        for state in range(4)
        for action, target in (("on", state + 1), ("stop", 4))
    ]
    problem = {"model": {"type": "table", "transitions": rows, "terminal_states": [4]}, "criterion": TOTAL}
    assert approximate(**problem, method=given([0] * 5, refine=False)).error_bound >= 3
    assert approximate(**problem, method=given([0] * 5)).values == pytest.approx([4, 3, 2, 1, 0])


def test_free_loops_do_not_trap_the_policy():
    rows = [
        {
            "state": state,
            "action": action,
            "next_state": target,
            "probability": 1,
            "cost": 1.0 * (target == 4),
        }
        for state in range(4)
        for action, target in (("stay", state), ("on", state + 1))
    ]
    result = approximate(
        model={"type": "table", "transitions": rows, "terminal_states": [4]}, criterion=TOTAL, compare=True
    )
    assert (result.reach, result.cluster_count) == (1, 2)


def test_a_free_absorbing_state_serves_as_an_end():
    model = chain(7, cost=[1.0] * 6 + [0.0], next_state=[1, 2, 3, 4, 5, 6, 6])
    model |= {"terminal_states": [], "attributes": {"state": range(7), "x": range(7)}}
    assert approximate(model=model, criterion=TOTAL, method=given([0] * 7, refine=False)).cluster_count == 2
    linear = {"type": "approximate_lp", "basis": {"type": "polynomial", "degree": 1}}
    assert approximate(model=model, criterion=TOTAL, method=linear).values == pytest.approx(range(6, -1, -1))


def test_a_long_chain_takes_few_rounds():
    result = approximate(model=chain(3000, cost=np.ones(3000)), criterion=TOTAL, method=given([0] * 3001))
    assert result.values == pytest.approx(np.arange(3000, -1, -1))
    assert len(result.refinement) < 50


@pytest.mark.parametrize(("scale", "converged"), [(1e-300, True), (0.0, True), (1e290, False)])
def test_extreme_scales_end_with_a_true_bound(scale, converged):
    result = approximate(model=chain(9, reward=scale * np.arange(9)), criterion=DISCOUNTED)
    assert result.converged == converged
    assert abs(result.values[0] - scale * (np.arange(9) @ 0.9 ** np.arange(9))) <= result.error_bound


def test_a_stored_result_has_its_table():
    result = Approximation.load(*approximate(model=random_table(0), criterion=FINITE, compare=True).dump())
    table = result.table()
    assert len(table["cluster"]) == len(table["optimal_value"]) == 6 * 24
    assert result.time_ratio >= result.time_ratio_without_clustering > 0
    with pytest.raises(InputError, match="/method/solver"):
        approximate(model=CITY, criterion=FINITE, method={"type": "aggregation", "solver": "linear_program"})
