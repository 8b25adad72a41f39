"""An entry for each state, as users give it: a list in order, an object by label, or a table."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Tag

from solvers.core.arrays import FloatArray, IntArray, user_numbers
from solvers.core.errors import InputError, quote
from solvers.core.labels import Label, encode
from solvers.core.tables import Table, TableField, is_table, loaded
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import read_states


def _form(given: Any) -> str:
    """Tell the three forms apart, so that only one of them reports faults."""
    if isinstance(given, dict):
        has_columns = any(hasattr(cell, "__len__") and not isinstance(cell, str) for cell in given.values())
        return "table" if has_columns or isinstance(given.get("dataset"), str) else "by_label"
    is_rows = isinstance(given, list) and given and isinstance(given[0], dict)
    return "table" if is_rows or is_table(given) else "in_order"


StateNumbers = Annotated[
    Annotated[FloatArray, user_numbers(1), Tag("in_order")]
    | Annotated[dict[str, float], Tag("by_label")]
    | Annotated[TableField, Tag("table")],
    Discriminator(_form),
]
StateLabels = Annotated[
    Annotated[list[Label], Tag("in_order")]
    | Annotated[dict[str, Label], Tag("by_label")]
    | Annotated[TableField, Tag("table")],
    Discriminator(_form),
]


def read_state_numbers(model: FiniteMdp, given: StateNumbers, column: str) -> FloatArray:
    """Return a number for each state: 0 for one that is left out."""
    if isinstance(given, np.ndarray):
        _check_count(model, len(given), "numbers")
        return given.copy()
    table, rows = _rows_by_state(model, given, column)
    return np.append(table.numbers(column), 0.0)[rows]


def read_state_groups(model: FiniteMdp, given: StateLabels, column: str) -> IntArray:
    """Return a key for each state, equal where labels are. A state that is left out has one of its own."""
    if isinstance(given, list):
        _check_count(model, len(given), "labels")
        return encode(given).codes
    table, rows = _rows_by_state(model, given, column)
    return np.where(rows < 0, -1 - np.arange(len(rows)), np.append(table.labels(column).codes, 0)[rows])


def _check_count(model: FiniteMdp, count: int, entries: str) -> None:
    if count != model.state_count:
        raise InputError(
            f"Should be {model.state_count} {entries}, one for each state that is not blocked, "
            f"not {count}. An object by label can leave states out."
        )


def _rows_by_state(
    model: FiniteMdp, given: dict[str, Any] | TableField, column: str
) -> tuple[Table, IntArray]:
    """Return the entries as a table, and each state's row in it, or -1."""
    if isinstance(given, dict):
        given = Table({"state": list(given), column: list(given.values())})
    table = loaded(given).renamed({model.objective: column} if column == "value" else {})
    table.require("state", column)
    states = read_states(model, table)
    listed = np.flatnonzero(states >= 0)
    for state in np.flatnonzero(np.bincount(states[listed]) > 1)[:1]:
        raise InputError(f"The state {quote(model.states[state])} is listed twice. Keep one of its rows.")
    rows = np.full(model.state_count, -1)
    rows[states[listed]] = listed
    return table, rows
