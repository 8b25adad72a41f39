import numpy as np
import orjson
import pytest
from scipy import sparse

from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.mdp import FiniteMdp, GridModel, TableModel, solve
from tests.solvers.mdp.oracles import MACHINE, Small, discounted, table

ARRAYS = {
    "type": "arrays",
    "layout": "state_action_next",
    "probabilities": [[[1, 0], [0, 1]], [[0, 1], [0, 0]]],
}
GRID = {"type": "grid", "rows": 2, "columns": 3, "exits": [[0, 0]]}


def values_of(model, criterion=None):
    result = solve(model=model, criterion=criterion or discounted())
    return dict(zip(result.states.tolist(), result.values, strict=True))


def test_the_order_of_rows_sets_only_the_order_of_states():
    spec = Small(2, size=6, actions=3).spec()
    rows = [
        spec["transitions"][row] for row in np.random.default_rng(0).permutation(len(spec["transitions"]))
    ]
    shuffled = values_of(spec | {"transitions": rows})
    assert shuffled == pytest.approx(values_of(spec))
    assert list(shuffled) == [*dict.fromkeys(row["state"] for row in rows), 6, 7]


def test_labels_stay_as_typed_and_one_is_one():
    rows = [("007", "NA", 1, 1, 1), ("1", "NA", "end", 1, 2), ("end", "ignored", "nowhere", 5, 9)]
    assert values_of(table(rows, terminal_states=["end"])) == pytest.approx({"007": 2.8, "1": 2, "end": 0})


def test_craam_columns_and_repeated_outcomes():
    columns = {"idstatefrom": [0, 0], "idaction": [0, 0], "idstateto": [0, 0], "probability": [0.25, 0.75]}
    model = TableModel(transitions=columns | {"Reward": [4, 0]}).build()
    assert model.outcome_rewards.tolist() == [4, 0]
    assert values_of(model) == pytest.approx({0: 10})


def test_sums_near_one_are_rescaled_and_others_on_request():
    for chance, fields in [(0.4999996, {}), (3, {"normalize": True})]:
        rows = [("a", 0, "a", chance, 1)] * 2
        assert values_of(table(rows, **fields), discounted(0.999)) == pytest.approx({"a": 1000}, abs=1e-9)


def test_an_override_that_respells_an_action_is_refused():
    overrides = table([("worn", "Repair", "good", 1, 50)])["transitions"]
    with pytest.raises(InputError, match=r"/model/overrides: .*no action 'Repair', but has 'repair'"):
        values_of(table(MACHINE, overrides=overrides))


def test_normalize_covers_overrides():
    overrides = table([("worn", "repair", "good", 7, 1)])["transitions"]
    assert values_of(table(MACHINE, overrides=overrides, normalize=True))["worn"] == pytest.approx(10)


def test_edits_compose():
    overrides = [
        {"state": "worn", "action": "scrap", "next_state": "good", "probability": 1, "cost": 1},
        {"state": "good", "action": "run", "next_state": "worn", "probability": 1, "cost": 1},
    ]
    assert values_of(table(MACHINE, overrides=overrides)) == pytest.approx({"good": 10, "worn": 10})
    blocked = {"blocked_states": ["worn"], "blocked_actions": [{"state": "good", "action": "run"}]}
    assert values_of(table(MACHINE, overrides=overrides, **blocked)) == pytest.approx({"good": 20})


def test_a_blocked_state_is_a_blocked_cell():
    grid = {"type": "grid", "rows": 4, "columns": 4, "exits": [[0, 0]], "slip": 0.2}
    walled = values_of(grid | {"blocked": [[1, 1]]})
    assert values_of(grid | {"blocked_states": ["1,1"]}) == pytest.approx(walled)
    assert values_of(grid | {"blocked": [[1, 1]], "blocked_states": ["1,1"]}) == pytest.approx(walled)


def test_a_slip_may_pick_the_chosen_move():
    values = values_of(
        {"type": "grid", "rows": 1, "columns": 2, "exits": [[0, 0]], "slip": 0.4}, {"type": "total"}
    )
    assert values["0,1"] == pytest.approx(1 / 0.7)


def test_attributes():
    city = GridModel(rows=3, columns=3, exits=[[0, 0], [2, 2]])
    assert city.build().attributes[[0, 2]] == pytest.approx(np.array([[0, 8**0.5, np.pi], [2, 2, np.pi / 2]]))
    assert city.replace(blocked_states=["2,2"]).build().attributes[2] == pytest.approx([2, 2, 0])
    attributes = {"state": ["worn", "good"], "age": [9, 1]}
    assert TableModel.parse(
        table(MACHINE, attributes=attributes, blocked_states=["good"])
    ).build().attributes == [[9]]


def test_arrays_mark_unavailable_actions():
    assert values_of(ARRAYS | {"costs": [[None, 3], [1, 0]]}) == pytest.approx({0: 12, 1: 10})
    null_rows = {"probabilities": [[None, [0, 1]], [[0, 1], None]], "costs": [[0, 3], [1, 0]]}
    assert values_of(ARRAYS | null_rows) == pytest.approx({0: 12, 1: 10})


def test_pairs_may_come_in_any_order():
    transitions = sparse.coo_array([[0, 0, 1], [0, 1, 0], [0, 0, 1], [1, 0, 0]])
    model = FiniteMdp.from_pairs(
        [1, 0, 0, 2], [7, 7, 3, 0], transitions, costs=[1, 1, 5, 9], terminal_states=[2]
    )
    result = solve(model=model, criterion={"type": "total"})
    assert (result.values.tolist(), result.policy.tolist()) == ([2, 1, 0], [7, 7, None])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0, 1], [0, 0], np.eye(2)), "rewards or costs"),
        (([0, 0], [0, 0], np.eye(2), [1, 1]), "two rows"),
        (([0, 0], [0, 1], np.eye(2), [1, 1]), "'1' has no action"),
        (([0, 2], [0, 0], np.eye(2), [1, 1]), "/states"),
        (([0, 1], [0, 0], np.eye(2), [1, np.nan]), "/rewards/1"),
        (([0, 1], [0, 0], [[1, 0], [0, 0]], [1, 1]), "sum to 0"),
        (([0, 1], [0, 0], [[2, -1], [0, 1]], [1, 1]), "negative"),
        (([0], [0], "text", [1]), "/transitions"),
    ],
)
def test_bad_pairs_are_refused(arguments, words):
    with pytest.raises(InputError, match=words):
        FiniteMdp.from_pairs(*arguments)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (table([]), "no rows"),
        (table([("a", "go", "a", 0.9, 1)]), "/model/transitions: .*'a', action 'go' sum to 0.9,"),
        (table([("a", "go", "a", 1.5, 1), ("a", "go", "a", -0.5, 1)]), "row 2"),
        (table([("a", "go", "limbo", 1, 1)]), "row 1.*'limbo'"),
        (table([("a", "go", "a", 1)]), "'reward'"),
        (table(MACHINE, blocked_states=["wrn"]), "/model/blocked_states/0: .*'wrn'"),
        (table(MACHINE, blocked_states=["good", "worn"]), "Every state"),
        (table(MACHINE, blocked_actions=[{"state": "worn", "action": "repair"}]), "'worn' is left with no"),
        (table(MACHINE, blocked_actions=[{"state": "worn", "action": "run"}]), "/model/blocked_actions/0"),
        (
            table(MACHINE, overrides=table([("good", "run", "new", 1, 1)])["transitions"]),
            "overrides: .*'new'",
        ),
        (table(MACHINE, overrides=table([("good", "run", "good", 1, 1)], "reward")["transitions"]), "'cost'"),
        (table(MACHINE, attributes={"state": ["good"], "age": [1]}), "'worn' has 0 rows"),
        (GRID | {"overrides": table([("0,0", "north", "0,1", 1, 1)])["transitions"]}, "terminal"),
        (GRID | {"blocked": [[2, 0]]}, "/model/blocked/0: .*outside"),
        (GRID | {"blocked": [[0, 0]]}, "exit"),
        (GRID | {"rows": 10**6, "columns": 10**6}, "at most"),
        (ARRAYS, "rewards"),
        (ARRAYS | {"costs": [[1, 1]]}, "2 rows"),
        (ARRAYS | {"costs": [[1, 1], [None, 1]]}, "/model/costs/1"),
        (ARRAYS | {"probabilities": [[[1, 0]]], "costs": [[1]]}, "layout"),
    ],
)
def test_bad_models_are_refused_before_any_solve(model, words):
    with pytest.raises(InputError, match=words):
        solve.request_type.parse({"model": model, "criterion": discounted()})


def test_sizes_are_checked_before_the_work():
    limits = {"states": 100, "transitions": 1000, "result_values": 1000}
    with limited(limits), pytest.raises(InputError, match="SNELL_MAX_STATES"):
        solve.request_type.parse({"model": GRID | {"rows": 1000}, "criterion": discounted()})
    with limited(limits), pytest.raises(InputError, match="/criterion/horizon"):
        solve(model=GRID, criterion={"type": "finite_horizon", "horizon": 10**6})


@pytest.mark.parametrize(
    "ends", [[1, 2], {"good": 1, "worn": 2}, [{"state": "worn", "value": 2}, {"state": "good", "value": 1}]]
)
def test_terminal_values_in_any_form_survive_storage(ends):
    criterion = {"type": "finite_horizon", "horizon": 1, "terminal_values": ends}
    request = solve.request_type.parse({"model": table(MACHINE), "criterion": criterion})
    stored = solve.request_type.parse(orjson.loads(to_json(request.model_dump())))
    assert stored.is_quick()
    assert solve.run(stored).values == pytest.approx(np.array([[2.3, 6.5], [1, 2]]))
