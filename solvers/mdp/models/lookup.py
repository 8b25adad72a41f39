"""Finds the states and pairs that a user names, and reads an entry for each state in any of its forms."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Tag

from solvers.core.arrays import BoolArray, FloatArray, IntArray, user_numbers
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Coded, Label, LabelIndex, encode
from solvers.core.tables import Table, TableField, is_table, loaded
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.variables import as_label

# A label, or a formula model's variables by name.
State = Label | dict[str, float | list[float]]


def find_state(model: FiniteMdp, given: State, pointer: str) -> int:
    with located(pointer):
        label = as_label(given, model.states)
    state = int(model.state_index.find([label])[0])
    if state < 0:
        raise InputError(f"The model has no state {quote(label)}.", pointer)
    return state


def mark_states(model: FiniteMdp, given: list[State], pointer: str) -> BoolArray:
    """Return, by state, whether it is listed. One that was blocked may be."""
    are_integers = all(type(each) is int for each in given)
    states = model.state_index.find(np.array(given, dtype=np.int64) if are_integers else given)
    for position in np.flatnonzero(states < 0).tolist():
        if LabelIndex(model.blocked_states).find([given[position]])[0] < 0:
            states[position] = find_state(model, given[position], f"{pointer}/{position}")
    return np.asarray(np.bincount(states[states >= 0], minlength=model.state_count) > 0)


def read_states(model: FiniteMdp, table: Table) -> IntArray:
    """Return the state that each row names, or -1 for one that was blocked."""
    column = table.labels("state")
    return find_states(model, table, column)[column.codes]


def find_states(model: FiniteMdp, table: Table, column: Coded) -> IntArray:
    """Do the same for each of the distinct labels in a column."""
    labels, codes = column
    found = model.state_index.find(labels)
    if (found < 0).any():
        is_unknown = (found < 0) & (LabelIndex(model.blocked_states).find(labels) < 0)
        for code in np.flatnonzero(is_unknown)[:1]:
            row = table.row_name(int(np.argmax(codes == code)))
            raise InputError(f"In {row}, the model has no state {quote(labels[code])}.")
    return found


def read_pairs(model: FiniteMdp, table: Table, states: IntArray) -> IntArray:
    """Return the pair that each row names, or -1 where its state has no such action."""
    labels, codes = table.labels("action")
    return model.find_pairs(states, LabelIndex(model.actions).find(labels)[codes])


def no_such_pair(model: FiniteMdp, table: Table, row: int, state: int) -> InputError:
    offered = encode(model.action_labels(np.arange(*model.first_pair[state : state + 2]))).labels[:8]
    return InputError(
        f"In {table.row_name(row)}, the state {quote(model.states[state])} has no action "
        f"{quote(table.cells('action')[row])}. It has: {', '.join(map(quote, offered)) or 'none'}."
    )


def _form(given: Any) -> str:
    """Tell a list in order, an object by label and a table apart, so that only one of them reports faults."""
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
        return model.padded(given.copy())
    table, rows = _rows_by_state(model, given, column)
    return np.append(table.numbers(column), 0.0)[rows]


def read_state_groups(model: FiniteMdp, given: StateLabels, column: str) -> IntArray:
    """Return a key for each state, equal where labels are. A state that is left out has one of its own."""
    if isinstance(given, list):
        _check_count(model, len(given), "labels")
        return np.pad(encode(given).codes, (0, model.has_end), constant_values=-1)
    table, rows = _rows_by_state(model, given, column)
    return np.where(rows < 0, -1 - np.arange(len(rows)), np.append(table.labels(column).codes, 0)[rows])


def _check_count(model: FiniteMdp, count: int, entries: str) -> None:
    if count != (wanted := len(model.shown(model.states))):
        raise InputError(
            f"Should be {wanted} {entries}, one for each state that is not blocked, "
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
