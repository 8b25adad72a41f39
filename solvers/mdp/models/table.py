"""A model given as a table."""

import math
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, model_validator

from solvers.core.arrays import FloatArray, IntArray, LabelArray, as_labels
from solvers.core.errors import InputError, located, quote
from solvers.core.headers import column_name
from solvers.core.labels import Label, LabelIndex, encode
from solvers.core.limits import check_size
from solvers.core.tables import Table, TableField, loaded
from solvers.mdp.models.base import ANY_FORM, MOST_MEASURES, Form, ModelSpec
from solvers.mdp.models.columns import read_times
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import read_states
from solvers.mdp.models.outcomes import Outcomes, completed, payoff_columns, reward_sign
from solvers.mdp.models.transitions import (
    Transitions,
    is_by_outcome,
    own_state_columns,
    require_columns,
    state_columns,
    with_usual_names,
)


class TableModel(ModelSpec):
    """A row for each outcome of each state and action."""

    type: Literal["table"] = "table"
    transitions: TableField = Field(
        description="Columns `state`, `action`, `next_state`, `probability`, and `reward` (maximised) or "
        "`cost` (minimised) per step. An optional `deviation` says how far each probability may be off. In "
        "place of `next_state` and `probability`, each next state may have a column of its own. `count` or "
        "`rate` may stand for `probability`, `time` limits a row to one period, and `done` ends the process."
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
    measures: list[str] = Field(
        default=[],
        max_length=MOST_MEASURES,
        description="Further columns to add up under a policy, as the reward or cost is. A blank is 0.",
    )
    _built: FiniteMdp | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _build_if_small(self) -> Self:
        if isinstance(self.transitions, Table):
            check_size("transitions", len(self.transitions), "/transitions")
            with located("/transitions"):
                try:
                    self._checked(self.transitions, is_paid=False)
                except InputError:
                    self._checked(self.transitions, is_paid=True)  # One refusal lists all that is missing.
                    raise
        if self.is_quickly_built():
            self._built = self.build()
        return self

    def transition_count(self) -> float:
        if not isinstance(table := self.transitions, Table):
            return math.inf
        return len(table) * (1 if is_by_outcome(with_usual_names(table)) else len(table.columns))

    def require_payoff(self) -> None:
        if isinstance(self.transitions, Table):
            with located("/transitions"):
                self._checked(self.transitions, is_paid=True)

    def rescales(self) -> bool:
        return self.normalize

    def build(self, form: Form = ANY_FORM) -> FiniteMdp:
        # It was built before the criterion was known, and so without asking overrides for a reward or cost.
        is_checked = self.overrides is None or not form.is_paid
        return self._built if self._built and is_checked else super().build(form)

    def unedited(self, form: Form) -> FiniteMdp:
        with located("/transitions"):
            model = self._read(self._checked(loaded(self.transitions), form.is_paid), form.horizon)
        if self.attributes is None:
            return model
        with located("/attributes"):
            return replace(model, attribute_source=_read_attributes(model, loaded(self.attributes)).copy)

    def _read(self, table: Table, horizon: int | None) -> FiniteMdp:
        check_size("transitions", len(table))
        states, owners = table.labels("state")
        acting_count = len(states)
        if self.terminal_states:
            states, owners, acting_count = _terminal_last(states, owners, encode(self.terminal_states).labels)
        columns = state_columns(table, states)
        if (times := read_times(table, horizon, columns)) is not None:
            if not (is_early := times != horizon).any():
                raise InputError(
                    f"Every 'time' is at or past the horizon of {horizon}. Count periods from 0."
                )
            table, owners, times = table.take(is_early), owners[is_early], times[is_early]
        actions, action_codes = table.labels("action")
        listed = Transitions.read(table, columns, states, owners < acting_count)
        next_labels, next_codes = listed.next_states
        outcomes = listed.outcomes(
            owners, action_codes, times, LabelIndex(states).find(next_labels), len(states)
        )
        is_acting = outcomes.states < acting_count
        for row in np.flatnonzero((outcomes.successors < 0) & is_acting)[:1]:
            raise InputError(
                f"In {table.row_name(row)}, the next state {quote(next_labels[next_codes[row]])} has no "
                "action. Add its rows, or list it in `terminal_states`."
            )
        model = listed.model(outcomes, is_acting, (states, actions), self.measures, self.normalize)
        if horizon and len(late := np.flatnonzero(model.is_terminal[:acting_count])):
            # These states' rows all come too late. A pair that never holds keeps them from being terminal.
            ones = np.ones(len(late))
            idle = Outcomes(late, 0 * late, late, ones, 0 * ones, times=np.full(len(late), horizon))
            model = model.with_more_pairs(completed(idle.grouped(states, actions, model.sign)[0], False))
        return model.with_end() if listed.has_end else model

    def _checked(self, table: Table, is_paid: bool) -> Table:
        table = with_usual_names(table)
        require_columns(table, own_state_columns(table, self.terminal_states), is_paid)
        reward_sign(table, payoff_columns(table), is_paid=is_paid)
        table.require(*map(column_name, self.measures))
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
