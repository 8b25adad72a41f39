"""A model given as a table, with a row for each outcome."""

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
from solvers.mdp.models.outcomes import Outcomes, read_rewards, read_shares, reward_sign, transition_table


class TableModel(ModelSpec):
    """A row for each outcome of each state and action."""

    type: Literal["table"] = "table"
    transitions: TableField = Field(
        description="Columns `state`, `action`, `next_state`, `probability`, and `reward` (maximised) or "
        "`cost` (minimised) per step. An optional `deviation` says how far each probability may be off."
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
                transition_table(self.transitions)
        if self.is_quickly_built():
            self._built = self.build()
        return self

    def transition_count(self) -> float:
        return len(self.transitions) if isinstance(self.transitions, Table) else math.inf

    def rescales(self) -> bool:
        return self.normalize

    def build(self) -> FiniteMdp:
        return self._built or super().build()

    def unedited(self) -> FiniteMdp:
        with located("/transitions"):
            model = self._read(transition_table(loaded(self.transitions)))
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
        next_labels, next_codes = table.labels("next_state")
        outcomes = Outcomes(
            owners,
            action_codes,
            LabelIndex(states).find(next_labels).astype(np.int32)[next_codes],
            read_shares(table, "probability"),
            read_rewards(table),
            read_shares(table, "deviation", 0.0) if "deviation" in table else None,
        )
        is_acting = owners < acting_count
        for row in np.flatnonzero((outcomes.successors < 0) & is_acting)[:1]:
            raise InputError(
                f"In {table.row_name(row)}, the next state {quote(next_labels[next_codes[row]])} has no "
                "action. Add its rows, or list it in `terminal_states`."
            )
        if not is_acting.all():
            outcomes = outcomes.take(is_acting)
        return outcomes.assemble(states, actions, reward_sign(table), self.normalize)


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
