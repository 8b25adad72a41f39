"""Finds the states and pairs that a user's table names."""

import numpy as np

from solvers.core.arrays import IntArray
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Coded, Label, LabelIndex
from solvers.core.tables import Table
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
    offered = model.action_labels(np.arange(*model.first_pair[state : state + 2])[:8])
    return InputError(
        f"In {table.row_name(row)}, the state {quote(model.states[state])} has no action "
        f"{quote(table.cells('action')[row])}. It has: {', '.join(map(quote, offered)) or 'none'}."
    )
