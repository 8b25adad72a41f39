"""A model given as a table."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from solvers.core.arrays import FloatArray, IntArray, LabelArray, as_labels
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Label, LabelIndex, encode
from solvers.core.limits import check_size
from solvers.core.tables import Table, TableField, loaded
from solvers.mdp.models.base import ModelSpec
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import read_states
from solvers.mdp.models.outcomes import read_rewards, reward_sign
from solvers.mdp.models.transitions import (
    Transitions,
    is_by_outcome,
    own_state_columns,
    require_columns,
    with_usual_names,
)


class TableModel(ModelSpec):
    """A row for each outcome of each state and action."""

    type: Literal["table"] = "table"
    transitions: TableField = Field(
        description="Columns `state`, `action`, `next_state`, `probability`, and `reward` (maximised) or "
        "`cost` (minimised) per step. An optional `deviation` says how far each probability may be off. In "
        "place of `next_state` and `probability`, each next state may have a column of its own."
    )
    terminal_states: list[Label] = Field(
        default=[], description="States where the process ends. They are worth 0 and take no action."
    )
    normalize: bool = Field(
        default=False, description="Rescale the probabilities of each state and action to sum to 1."
    )
    attributes: TableField | None = Field(
        default=None, description="A `state` column and numeric columns, by which states are compared."
    )
    _built: FiniteMdp | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _build_if_small(self) -> Self:
        if isinstance(self.transitions, Table):
            check_size("transitions", len(self.transitions), "/transitions")
            with located("/transitions"):
                self._checked(self.transitions)
        if self.is_quickly_built():
            self._built = self.build()
        return self

    def transition_count(self) -> float:
        if not isinstance(table := self.transitions, Table):
            return math.inf
        return len(table) * (1 if is_by_outcome(with_usual_names(table)) else len(table.columns))

    def rescales(self) -> bool:
        return self.normalize

    def build(self) -> FiniteMdp:
        return self._built or super().build()

    def unedited(self) -> FiniteMdp:
        with located("/transitions"):
            model = self._read(self._checked(loaded(self.transitions)))
        if self.attributes is None:
            return model
        with located("/attributes"):
            return replace(model, attribute_source=_read_attributes(model, loaded(self.attributes)).copy)

    def _read(self, table: Table) -> FiniteMdp:
        check_size("transitions", len(table))
        states, owners = table.labels("state")
        acting_count = len(states)
        if self.terminal_states:
            states, owners, acting_count = _terminal_last(states, owners, encode(self.terminal_states).labels)
        actions, action_codes = table.labels("action")
        listed = Transitions.read(table, states, owners < acting_count)
        next_labels, next_codes = listed.next_states
        outcomes = listed.outcomes(
            owners, action_codes, LabelIndex(states).find(next_labels), read_rewards(table)
        )
        is_acting = outcomes.states < acting_count
        for row in np.flatnonzero((outcomes.successors < 0) & is_acting)[:1]:
            raise InputError(
                f"In {table.row_name(row)}, the next state {quote(next_labels[next_codes[row]])} has no "
                "action. Add its rows, or list it in `terminal_states`."
            )
        if self.normalize:
            listed.refuse_pooling(outcomes, is_acting)
        try:
            acting = outcomes if is_acting.all() else outcomes.take(is_acting)
            model = acting.assemble(states, actions, reward_sign(table), self.normalize)
        except InputError:
            listed.refuse_pooling(outcomes, is_acting)
            raise
        listed.check_endings(model, outcomes, is_acting)
        return model

    def _checked(self, table: Table) -> Table:
        table = with_usual_names(table)
        require_columns(table, own_state_columns(table, self.terminal_states))
        reward_sign(table)
        return table


def _terminal_last(
    states: LabelArray, owners: IntArray, terminal: LabelArray
) -> tuple[LabelArray, IntArray, int]:
    """Return the labels in their new order, the rows' states in that order, and how many states act."""
    acting = states[LabelIndex(terminal).find(states) < 0]
    is_integer = acting.dtype.kind in "iu" and terminal.dtype.kind in "iu"
    ordered = np.append(acting, terminal) if is_integer else as_labels(acting.tolist() + terminal.tolist())
    return ordered, LabelIndex(ordered).find(states).astype(np.int32)[owners], len(acting)


def _read_attributes(model: FiniteMdp, table: Table) -> FloatArray:
    """A terminal state needs no row: it takes the mean of the others."""
    states = read_states(model, table)
    names = [name for name in table.columns if name != "state"]
    if not names:
        raise InputError("The table needs at least one numeric column beside 'state'.")
    counts = np.bincount(states, minlength=model.state_count)
    for state in np.flatnonzero((counts > 1) | ((counts == 0) & ~model.is_terminal))[:1]:
        raise InputError(f"The state {quote(model.states[state])} has {counts[state]} rows. Give it one.")
    given = np.column_stack([table.numbers(name) for name in names])
    attributes = np.tile((given / max(len(given), 1)).sum(axis=0), (model.state_count, 1))
    attributes[states] = given
    return attributes
