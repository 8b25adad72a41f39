import numpy as np
import pytest
from scipy.optimize import linprog

from solvers.core.errors import InputError
from solvers.mdp import TableModel, approximate, solve
from tests.solvers.mdp.approximation.models import CITY, DISCOUNTED, chain, random_table, scenarios_for

BASES = [{"type": "polynomial", "degree": 2}, {"type": "kernel"}]
SETTINGS = [
    (DISCOUNTED, None, None),
    ({"type": "total"}, None, "every_step"),
    (DISCOUNTED, {"type": "interval"}, "on_move"),
    (DISCOUNTED, {"type": "budget", "budget": 1, "stance": "best"}, None),
    (DISCOUNTED, {"type": "l1", "radius": 0.2}, None),
]


def program(basis, **fields):
    return {
        "type": "approximate_lp",
        "basis": basis,
        "clustering": {"type": "kmeans", "clusters": 5},
        "refine": False,
    } | fields


@pytest.mark.parametrize("reduced", [False, True])
@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize(("criterion", "uncertainty", "redraw"), SETTINGS)
def test_the_bound_holds_and_full_programs_stay_below_the_cost(
    criterion, uncertainty, redraw, basis, reduced
):
    model = random_table(7, size=40)
    problem = {"model": model, "criterion": criterion, "uncertainty": uncertainty}
    problem["scenarios"] = redraw and scenarios_for(model, redraw)
    exact, result = solve(**problem), approximate(**problem, method=program(basis, reduced=reduced), seed=1)
    assert np.abs(result.values - exact.values).max() <= result.error_bound + exact.error_bound
    assert reduced or (result.values <= exact.values + 1e-5).all()


@pytest.mark.parametrize("method", [{"basis": BASES[0]}, {"basis": BASES[1], "reduced": True}])
@pytest.mark.parametrize(("criterion", "uncertainty", "redraw"), SETTINGS)
def test_refinement_meets_the_tolerance(criterion, uncertainty, redraw, method):
    model = random_table(7, size=40)
    problem = {"model": model, "criterion": criterion, "uncertainty": uncertainty}
    problem["scenarios"] = redraw and scenarios_for(model, redraw)
    result = approximate(**problem, method={"type": "approximate_lp"} | method, seed=1)
    assert (result.converged, result.method) == (True, "approximate_lp")
    assert result.values == pytest.approx(solve(**problem).values, abs=2e-6)


@pytest.mark.parametrize(("slip", "uncertainty"), [(0, None), (0.2, {"type": "l1", "radius": 0.1})])
def test_a_detour_is_repaired_on_line(slip, uncertainty):
    city = {"type": "grid", "rows": 12, "columns": 12, "exits": [[0, 0], [11, 11]], "slip": slip}
    method = {
        "type": "approximate_lp",
        "clustering": {"type": "support_vector", "gamma": 50},
        "reduced": True,
    }
    request = {"criterion": DISCOUNTED, "uncertainty": uncertainty, "method": method, "compare": True}
    parent, detour = approximate(model=city, **request), city | {"blocked": [[0, 2], [1, 1]]}
    fresh, repaired = (approximate(model=detour, **request, parent=earlier) for earlier in (None, parent))
    assert (fresh.repaired, repaired.repaired) == (False, True)
    for result in (fresh, repaired):
        assert (result.accuracy, result.converged, result.method) == (1, True, "approximate_lp")
        assert slip or max(result.refinement) < len(result.states)
    body, patch = {"method": method | {"refine": False}}, {"model": {"blocked": [[0, 2]]}}
    assert approximate.request_type.amended(body, patch)["method"]["refine"]


def test_generated_constraints_reach_the_optimum_of_the_whole_program():
    spec = random_table(2, size=150, ends=False)
    model = TableModel.parse(spec).build()
    basis = np.column_stack([np.ones(150), model.attributes])
    gaps = basis[model.pair_states] - 0.9 * model.matrix() @ basis
    whole = linprog(-basis.mean(axis=0), A_ub=gaps, b_ub=-model.rewards, bounds=(None, None))
    method = {"type": "approximate_lp", "basis": {"type": "polynomial", "degree": 1}, "refine": False}
    result = approximate(model=spec, criterion=DISCOUNTED, method=method)
    assert result.values.mean() == pytest.approx(-whole.fun)
    assert (result.basis_size, result.cluster_count, result.iterations > 2) == (3, 150, True)


@pytest.mark.parametrize("reduced", [False, True])
def test_a_kernel_basis_finds_the_way_out_of_the_city(reduced):
    method = program({"type": "kernel"}, clustering={"type": "support_vector", "gamma": 50}, reduced=reduced)
    request = {"criterion": {"type": "discounted", "discount": 0.95}, "method": method, "compare": True}
    result = approximate(model=CITY, **request)
    # The 73 clusters, less the two exits.
    assert (result.accuracy, result.reach, result.basis_size) == (1, 1, 71)
    assert result.error_bound < 1e-4


@pytest.mark.parametrize("criterion", [{"type": "total"}, {"type": "discounted", "discount": 0.99}])
def test_a_prize_at_the_end_is_not_collected_twice(criterion):
    """With a constant as its basis, the least V ≥ TV is the prize itself."""
    model = chain(5, reward=[0, 0, 0, 0, 1]) | {"attributes": {"state": range(6), "x": range(6)}}
    result = approximate(
        model=model, criterion=criterion, method=program({"type": "polynomial", "degree": 0})
    )
    assert result.values == pytest.approx([1, 1, 1, 1, 1, 0])


def test_a_model_in_which_nothing_acts():
    model = {"type": "grid", "rows": 1, "columns": 1, "exits": [[0, 0]]}
    assert approximate(model=model, criterion=DISCOUNTED, method=program(BASES[1])).values.tolist() == [0]


def test_too_few_representatives_do_not_leave_the_program_unbounded():
    method = program(
        {"type": "polynomial", "degree": 3}, clustering={"type": "kmeans", "clusters": 1}, reduced=True
    )
    result = approximate(model=CITY, criterion=DISCOUNTED, method=method, compare=True, seed=1)
    assert np.abs(result.values - result.optimal_values).max() <= result.error_bound < np.inf


def test_walled_in_cells_are_unreachable():
    city = CITY | {"blocked": [[0, 14], [1, 15]]}
    result = approximate(
        model=city, criterion={"type": "total"}, method=program(BASES[0]), compare=True, seed=1
    )
    assert result.unreachable.tolist() == ["0,15"]
    assert np.nanmax(np.abs(result.values - result.optimal_values)) <= result.error_bound


def test_what_has_no_program_is_refused():
    with pytest.raises(InputError, match="/method/basis/degree: This basis has 1,771 functions"):
        approximate(model=CITY, criterion=DISCOUNTED, method=program({"type": "polynomial", "degree": 20}))
    with pytest.raises(InputError, match=r"/method/type: .*Use `aggregation`"):
        approximate(model=CITY, criterion={"type": "average"}, method=program(BASES[0]))
    paying = chain(3, reward=np.ones(3)) | {"attributes": {"state": range(4), "x": [0] * 4}}
    with pytest.raises(InputError, match=r"/method/basis: .*richer basis"):
        approximate(model=paying, criterion={"type": "total"}, method=program(BASES[0]))
