import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from solvers import mdp
from solvers.core.errors import InputError
from solvers.core.labels import LabelIndex
from solvers.core.tables import Table

MACHINE = {
    "state": ["good", "good", "worn", "worn"],
    "action": ["run", "run", "run", "repair"],
    "next_state": ["good", "worn", "worn", "good"],
    "probability": [0.7, 0.3, 1, 1],
    "cost": [1, 1, 4, 5],
}
# Run while good, and repair when worn.
VALUES = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.7, 0.3], [1, 0]]), [1, 5])
OWN = {
    "state": "Wear level",
    "action": "Decision",
    "next_state": "Next wear level",
    "probability": "Chance",
    "cost": "Weekly cost",
}


def solve(transitions):
    criterion = {"type": "discounted", "discount": 0.9}
    return mdp.solve(model={"type": "table", "transitions": transitions}, criterion=criterion)


def dataset(columns, **headers):
    return Table.parse(columns).mapped(headers)


def test_a_result_says_which_column_served_as_what():
    columns = {OWN[name]: cells for name, cells in MACHINE.items()}
    result = solve(dataset(columns | {"Night Crew": list("abcd"), "State": list("wxyz")}, **OWN))
    assert result.values == pytest.approx(VALUES)
    (use,) = result.tables
    assert (use.pointer, use.columns) == ("/model/transitions", OWN)
    assert (use.ignored_columns, result.ignored_columns) == (["Night Crew", "State"], ["night_crew", "state"])
    assert type(result).load(*result.dump()).tables == result.tables


@pytest.mark.parametrize(
    "headers",
    [
        list(OWN.values()),
        ["From", "Move", "To", "Prob", "Costs"],
        ["s", "a", "s_next", "p", "c"],
        ["Current State", "Action taken", "New State", "Transition probability", "Cost per visit"],
    ],
)
def test_one_refusal_gives_a_map_that_works(headers):
    columns = dict(reversed([*zip(headers, MACHINE.values(), strict=True)]))
    with pytest.raises(InputError, match="'state', 'action', 'next_state', 'probability'") as refusal:
        dataset(columns).require("state", "action", "next_state", "probability", ("reward", "cost"))
    pasted = json.loads(str(refusal.value).partition('"columns": ')[2])
    assert pasted == dict(zip(MACHINE, headers, strict=True))
    assert solve(dataset(columns, **pasted)).values == pytest.approx(VALUES)


def test_strange_headers_are_paired_in_order_but_never_given_a_sign():
    table = dataset({header: [1] for header in ("Zustand", "Wahl", "Ziel", "Anteil", "Betrag", "Schicht")})
    with pytest.raises(InputError, match=r'"state": "Zustand", .* "reward or cost": "Betrag"}'):
        table.require("state", "action", "next_state", "probability", ("reward", "cost"))


def test_a_map_is_followed_or_refused():
    with pytest.raises(InputError, match=r"no column 'Wear'. It has: 'state'"):
        dataset(MACHINE, state="Wear")
    with pytest.raises(InputError, match=r"/model/transitions/columns: .*no column 'devation'"):
        solve(dataset(MACHINE | {"Error": [0.1] * 4}, devation="Error"))
    assert solve(dataset(MACHINE | {"reward": [9] * 4}, reward=None)).values == pytest.approx(VALUES)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"action": "category"}).set_index(["state", "action"]),
        lambda columns: pl.DataFrame(columns, strict=False),
        lambda columns: pl.LazyFrame(columns, strict=False),
    ],
)
def test_a_data_frame_is_a_table(frame):
    columns = {name.replace("_s", "S"): cells for name, cells in MACHINE.items()}
    result = solve(frame(columns | {"note": [None, "a", None, "b"]}))
    assert result.values == pytest.approx(VALUES)
    assert result.ignored_columns == ["note"]
    with pytest.raises(InputError, match="row 2, 'action' is empty"):
        solve(frame(columns | {"action": ["run", None, "run", "repair"]}))


def test_a_ratio_is_a_number():
    cells = ["1/3", "-2 / 3", "0,5", "1/0", "1 1/2", "1/2/2027"]
    numbers, faults = Table({"p": cells}).read_numbers("p")
    assert (numbers[:3].tolist(), list(faults)) == ([1 / 3, -2 / 3, 0.5], [3, 4, 5])


@pytest.mark.parametrize(
    ("column", "labels", "codes"),
    [
        (["0.0", "1", "1.0", 0], ["0.0", "1"], [0, 1, 1, 0]),
        (pl.Series(["1.0", "1", "2.00", "1.200000000000000000e+01"]), [1, 2, 12], [0, 0, 1, 2]),
        (pl.Series(["1.0", "1.1", "1.10", "1", "01.0"]), ["1.0", "1.1", "1.10", "01.0"], [0, 1, 2, 0, 3]),
        (pl.Series([0.1, 2.0, 100.0], dtype=pl.Float32), ["0.1", "2", "100"], [0, 1, 2]),
        (pl.Series([Decimal("2.50"), Decimal("10.00")]), ["2.5", "10"], [0, 1]),
        (pl.Series([Decimal("7.00"), Decimal("10.00")]), [7, 10], [0, 1]),
    ],
)
def test_a_whole_number_is_one_label_however_it_is_written(column, labels, codes):
    coded = Table({"state": column}).labels("state")
    assert (coded.labels.tolist(), coded.codes.tolist()) == (labels, codes)


def test_a_label_is_found_by_either_spelling():
    assert LabelIndex(np.array([0, 1])).find(["1.0", "0.5"]).tolist() == [1, -1]
    assert LabelIndex(np.array(["0.5", "1.0"], dtype=object)).find([1, "1.0"]).tolist() == [1, 1]
    # A stored result may hold both.
    assert LabelIndex(np.array(["1", "1.0"], dtype=object)).find([1, "1.0"]).tolist() == [0, 1]
