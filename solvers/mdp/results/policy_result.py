"""What every result that holds a policy for a finite model shares."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, FloatTable, IntArray, LabelArray, Labels, LabelTable
from solvers.core.columns import are_whole
from solvers.core.errors import InputError, located, quote
from solvers.core.headers import column_name
from solvers.core.labels import LabelIndex, encode
from solvers.core.result import Columns, Decisions, Result
from solvers.core.stored_rows import BLOCK_CELLS
from solvers.mdp.models.variables import Variables, as_label
from solvers.mdp.results.mixture import Choices

Objective = Literal["reward", "cost"]


class PolicyResult(Result):
    objective: Objective = Field(
        description="Whether values are rewards (maximised) or costs (minimised). Under `reach`, they are "
        "probabilities of either kind."
    )
    states: Labels = Field(description="The states' labels. The other lists by state are in this order.")
    values: FloatTable = Field(
        description="What each state is worth, in the model's reward or cost. For a finite horizon, "
        "`[time][state]` with `horizon + 1` rows. Under `average`, relative values."
    )
    policy: LabelTable = Field(
        description="Each state's action, or null if it takes none. For a finite horizon, `[time][state]`."
    )

    def columns(self) -> dict[str, Any]:
        """The table's columns after `state`: each by state, by time and state, or None to be left out."""
        return {"action": self.policy, "value": self.values}

    def choices(self, likeliest: LabelArray) -> Choices | None:
        """Spread the policy, by state or by time and state, into every action taken, if it randomises."""
        return None

    def table(self) -> Columns:
        """A state that randomises has a row for each of its actions."""
        columns = {"state": self.states} | {name: c for name, c in self.columns().items() if c is not None}
        times, size = len(self.values) if self.values.ndim == 2 else 1, len(self.states)
        if self.values.ndim == 2:
            by_time = {name: _for_each_time(column, times).ravel() for name, column in columns.items()}
            columns = {"time": np.repeat(np.arange(times), size)} | by_time
        states = np.tile(np.arange(size), times)
        if choices := self.choices(columns["action"].reshape(times, size)):
            rows, actions, probabilities = choices
            states, columns = states[rows], {name: column[rows] for name, column in columns.items()}
            keys = {name: columns.pop(name) for name in ("time", "state", "action") if name in columns}
            columns = keys | {"action": actions, "probability": probabilities} | columns
        return columns | self._variable_columns(columns, states)

    def _variable_columns(self, present: Mapping[str, Any], states: IntArray) -> dict[str, Any]:
        """Return a formula model's state variables and actions, under names that no other column has."""
        columns: dict[str, Any] = {}
        if Variables.of(self.states) is None:
            return columns
        # A policy's table gives these a meaning.
        taken = {"time", "probability", *map(column_name, present)}
        for kind, distinct, places in ("state", self.states, states), ("action", *encode(present["action"])):
            if variables := next(filter(None, map(Variables.of, distinct[:, None])), None):
                for name, numbers in zip(variables.entries, variables.values(distinct).T, strict=True):
                    while column_name(name) in taken:
                        name = f"{kind}_{name}"
                    taken.add(column_name(name))
                    cells, is_blank = np.nan_to_num(numbers), np.isnan(numbers)
                    cells = cells.astype(np.int64) if are_whole(cells) else cells
                    cells = np.where(is_blank, np.array(None), cells) if is_blank.any() else cells
                    columns[name] = cells[places]
        return columns

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        return self._decide(self.policy, self.values, self._positions(states), time)

    def actions_by_state(self) -> tuple[LabelArray, LabelArray]:
        return self.states, np.atleast_2d(self.policy)

    def _has_long_tables(self) -> bool:
        return self.values.ndim == 2 and self.values.size > BLOCK_CELLS

    @cached_property
    def state_index(self) -> LabelIndex:
        return LabelIndex(self.states)

    def _positions(self, states: Sequence[Any]) -> IntArray:
        labels = states.tolist() if isinstance(states, np.ndarray) else list(states)
        for position, label in enumerate(labels):
            if type(label) not in (int, str):
                with located(f"/states/{position}"):
                    labels[position] = as_label(label, self.states)
        are_integers = all(not isinstance(label, str) and abs(label) < 2**63 for label in labels)
        positions = self.state_index.find(np.array(labels, dtype=np.int64) if are_integers else labels)
        for unknown in np.flatnonzero(positions < 0)[:1]:
            raise InputError(f"The model has no state {quote(labels[unknown])}.", f"/states/{unknown}")
        return positions

    def _decide(self, policy: LabelArray, values: FloatArray, positions: IntArray, time: Any) -> Decisions:
        if values.ndim == 2:
            last = len(values) - 2
            is_number = isinstance(time, int | float | np.integer) and not isinstance(time, bool)
            if not (is_number and 0 <= time <= last and time % 1 == 0):
                raise InputError(f"The horizon is finite: give a whole number from 0 to {last}.", "/time")
            policy, values = policy[int(time)] if policy.ndim == 2 else policy, values[int(time)]
        return Decisions(actions=policy[positions], values=values[positions])


def _for_each_time(column: np.ndarray, times: int) -> np.ndarray:
    """No decision is made at the horizon, so a column of decisions is blank there."""
    if column.ndim == 1:
        return np.tile(column, (times, 1))
    if len(column) == times:
        return column
    return np.vstack([column, np.full(column.shape[1], np.nan if column.dtype == float else None)])
