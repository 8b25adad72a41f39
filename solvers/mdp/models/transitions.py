"""Reads a table of transitions: a row for each outcome, or one for each pair with a column for each state."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, listed, quote
from solvers.core.headers import column_name
from solvers.core.labels import Coded, Label, LabelIndex, encode, plain_label
from solvers.core.limits import check_size
from solvers.core.tables import Table
from solvers.mdp.models.finite import SUM_TOLERANCE, FiniteMdp
from solvers.mdp.models.outcomes import Outcomes, read_shares
from solvers.mdp.models.unread import read_endings, refuse_pooling, refuse_varying, to_ignore

PAIR_COLUMNS = ("state", "action", "reward", "cost")
OUTCOME_COLUMNS = ("next_state", "probability", "deviation")
# What CRAAM calls these columns.
_OTHER_NAMES = {"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"}
# A next state's column may be headed `to worn` or `P(worn)`.
_LEADING_WORD = re.compile(r"(?:to|next|next_state|p|pr|prob|probability)(?:_?\((.+)\)|_(.+))")
_IN_PLACE_OF_PROBABILITY = {
    "count": "To use each count's share of its pair, give that column the name 'probability' and set "
    "`normalize`.",
    "rate": "Rates are not probabilities. Divide each by a number at least as large as any pair's total "
    "rate, and let the rest stay put: a step then lasts 1 over that number.",
}
# How far an error message looks for its remedy: further helps more tables, and makes it slower and longer.
_MOST_ENDS, _LEADING_COLUMNS, _TOP_ROWS = 40, 2, 100


def with_usual_names(table: Table) -> Table:
    return table.renamed({"next_state": "next_state"} | _OTHER_NAMES)


def is_by_outcome(table: Table) -> bool:
    return table.has_any("next_state", "probability")


def require_columns(table: Table, state_columns: Sequence[str] = ()) -> None:
    """Refuse a table, with its usual names, for all the columns that it lacks."""
    if not len(table):
        raise InputError("The table has no rows. Give one for each outcome of a state and an action.")
    if "next_state" in table and "probability" not in table:
        for name in filter(table.__contains__, _IN_PLACE_OF_PROBABILITY):
            raise InputError(
                f"The table has {quote(table.header(name))} but needs the column 'probability'. "
                + _IN_PLACE_OF_PROBABILITY[name]
            )
    if state_columns:
        table.require("state", "action", ("reward", "cost"), taken=state_columns)
    else:
        remedy = " (or a column of probabilities for each next state)" if _may_be_wide(table) else ""
        table.require("state", "action", "next_state", "probability", ("reward", "cost"), remedy=remedy)


@dataclass(frozen=True, eq=False)
class Transitions:
    """The outcomes that a table lists."""

    table: Table
    next_states: Coded
    probabilities: FloatArray
    deviations: FloatArray | None = None
    # With a column for each next state: their names, and each outcome's row.
    state_columns: list[str] = field(default_factory=list)
    wide_rows: IntArray | None = None

    @classmethod
    def read(cls, table: Table, states: LabelArray, is_used: BoolArray) -> Self:
        """`states` are those that can head a column. A row that is not used may have any probabilities."""
        columns = {} if is_by_outcome(table) else state_columns(table, states)
        if "time" not in columns:
            refuse_varying(
                table,
                "time",
                "varies, but a model is the same in every period, and its steps are equally long. "
                "Make the period part of the state.",
            )
        if not columns:
            deviations = read_shares(table, "deviation", 0.0) if "deviation" in table else None
            return cls(table, table.labels("next_state"), read_shares(table, "probability"), deviations)
        shares = np.column_stack([read_shares(table, name, 0.0) for name in columns])
        sums = shares.sum(axis=1)
        for row in np.flatnonzero(is_used & (np.abs(sums - 1) > SUM_TOLERANCE))[:1]:
            _refuse_unknown_states(table, list(columns), int(row), float(sums[row]))
        is_listed = shares > 0
        is_listed[:, 0] |= sums == 0  # So that the pair is refused for its sum, and does not vanish.
        check_size("transitions", is_listed.sum())
        rows, codes = np.nonzero(is_listed)
        next_states = Coded(states[list(columns.values())], codes)
        return cls(table, next_states, shares[is_listed], None, list(columns), rows)

    @property
    def rows(self) -> IntArray:
        return np.arange(len(self.table)) if self.wide_rows is None else self.wide_rows

    def outcomes(self, owners: IntArray, actions: IntArray, found: IntArray, rewards: FloatArray) -> Outcomes:
        """`found` is the state of each label of `next_states`. The others go by the table's row."""
        rows = slice(None) if self.wide_rows is None else self.wide_rows
        successors = found.astype(np.int32)[self.next_states.codes]
        return Outcomes(
            owners[rows], actions[rows], successors, self.probabilities, rewards[rows], self.deviations
        )

    def refuse_pooling(self, outcomes: Outcomes, is_used: BoolArray) -> None:
        keys = outcomes.states.astype(np.int64) * (int(outcomes.actions.max()) + 1) + outcomes.actions
        read = {*PAIR_COLUMNS, *OUTCOME_COLUMNS, *self.state_columns}
        refuse_pooling(self.table, read, self.rows[is_used], keys[is_used], self.probabilities[is_used])

    def check_endings(self, model: FiniteMdp, outcomes: Outcomes, is_used: BoolArray) -> None:
        """A row that is flagged `done` must lead where nothing more is paid: no other end is modelled."""
        if (endings := read_endings(self.table, self.state_columns)) is None:
            return
        name, is_done, successors = endings[0], endings[1][self.rows], outcomes.successors
        is_live = np.isin(successors, Outcomes.of(model).live_states()) & is_used & (self.probabilities > 0)
        if not (is_lost := is_done & is_live).any():
            return
        ends, first = np.unique(successors[is_lost]), int(is_lost.argmax())
        remedy = "Send those rows to a next state of their own, and list it in `terminal_states`"
        is_passing = ~is_done & is_used & ~np.isin(outcomes.states, ends)
        if len(ends) <= _MOST_ENDS and not np.isin(successors[is_passing], ends).any():
            remedy = f"Add {json.dumps(model.states[ends].tolist(), ensure_ascii=False)} to `terminal_states`"
        raise InputError(
            f"In {self.table.row_name(int(self.rows[first]))}, {quote(self.table.header(name))} ends the "
            f"process, but the next state {quote(model.states[successors[first]])} goes on. {remedy}. "
            f"If that column plays no part, {to_ignore(self.table, name)}."
        )


def state_columns(table: Table, states: LabelArray) -> dict[str, int]:
    """Return the columns that are headed by a state, and the index of that state."""
    names = [name for name in table.columns if name not in PAIR_COLUMNS]
    by_spelling: dict[str, list[int]] = {}
    for state, label in enumerate(states.tolist() if names else []):
        by_spelling.setdefault(_spelling(label), []).append(state)
    columns: dict[int, str] = {}
    for name in names:
        spellings = [_spelling(name), _spelling(table.header(name))]
        if worded := _LEADING_WORD.fullmatch(name):
            spellings.append(_spelling(worded[1] or worded[2]))
        if matches := next(filter(None, map(by_spelling.get, spellings)), None):
            headers = [table.header(each) for each in (columns.get(matches[0]), name) if each]
            if len(matches) > 1 or len(headers) > 1:
                raise InputError(
                    f"The columns {listed(headers)} do not match the states "
                    f"{listed(states[matches].tolist())} one to one, apart from case and spaces. Rename them."
                )
            columns[matches[0]] = name
    return {name: state for state, name in columns.items()}


def holds_states(table: Table, states: LabelArray) -> bool:
    """Whether a column that is not read holds states, and so is likely the next state under another name."""
    index, top = LabelIndex(states), table.preview(_TOP_ROWS)
    return any(
        (index.find(top.cells(name)) >= 0).mean() > 0.5 for name in top.columns if name not in PAIR_COLUMNS
    )


def _may_be_wide(table: Table) -> bool:
    if is_by_outcome(table) or "state" not in table:
        return False
    return not holds_states(table, table.unnoted().labels("state").labels)


def _spelling(label: object) -> str:
    """A column's name has lost its case, and has `_` for a minus sign."""
    return plain_label(re.sub("^_", "-", column_name(str(label))))


def own_state_columns(table: Table, terminal_states: list[Label]) -> list[str]:
    """Return the columns that the table's own states head. With no `state`, look in the first columns."""
    if is_by_outcome(table):
        return []
    names = ["state"] if "state" in table else list(table.columns)[:_LEADING_COLUMNS]
    cells = dict.fromkeys(str(cell) for name in names for cell in table.unnoted().cells(name))
    return list(state_columns(table, encode([*cells, *terminal_states]).labels))


def _refuse_unknown_states(table: Table, known: list[str], row: int, total: float) -> None:
    """Any other column of numbers may be a next state that has no rows, whose probability would be lost."""
    others = [name for name in table.columns if name not in PAIR_COLUMNS and name not in known]
    numbers = {table.header(name): table.unnoted().read_numbers(name) for name in others}
    suspects = [header for header, (cells, faults) in numbers.items() if not faults and (cells > 0).any()]
    if suspects:
        raise InputError(
            f"In {table.row_name(row)}, the next states' columns sum to {total:.10g}, not 1, and no state is "
            f"called {listed(suspects)}. If that is one, add its rows or list it in `terminal_states`. "
            "If not, remove the column."
        )
