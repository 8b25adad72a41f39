"""Reads a table of transitions: a row for each outcome, or one for each pair with a column for each state."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, listed, quote
from solvers.core.headers import column_name
from solvers.core.labels import Coded, Label, LabelIndex, encode, plain_label
from solvers.core.limits import check_size
from solvers.core.tables import Table
from solvers.mdp.models.columns import read_done, read_next_states
from solvers.mdp.models.finite import SUM_TOLERANCE, Amounts, FiniteMdp
from solvers.mdp.models.outcomes import (
    Outcomes,
    completed,
    payoff_columns,
    read_rewards,
    read_shares,
    reward_sign,
)
from solvers.mdp.models.unread import refuse_pooling, refuse_twins

PAIR_COLUMNS = ("state", "action", "reward", "cost")
# The first that a table has is read.
WEIGHTS = ("probability", "count", "rate")
OUTCOME_COLUMNS = ("next_state", *WEIGHTS, "deviation")
# What CRAAM calls these columns.
_OTHER_NAMES = {"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"}
# A next state's column may be headed `to worn` or `P(worn)`.
_LEADING_WORD = re.compile(r"(?:to|next|next_state|p|pr|prob|probability)(?:_?\((.+)\)|_(.+))")
# How far an error message looks for its remedy: further helps more tables, and makes it slower.
_LEADING_COLUMNS, _TOP_ROWS = 2, 100


def with_usual_names(table: Table) -> Table:
    return table.renamed({"next_state": "next_state"} | _OTHER_NAMES)


def is_by_outcome(table: Table) -> bool:
    return table.has_any("next_state", "probability")


def require_columns(table: Table, state_columns: Sequence[str] = (), is_paid: bool = True) -> None:
    """Refuse a table, with its usual names, for all the columns that it lacks."""
    if not len(table):
        raise InputError("The table has no rows. Give one for each outcome of a state and an action.")
    if state_columns:
        table.require("state", "action", *[("reward", "cost")] * is_paid, taken=state_columns)
    else:
        remedy = " (or a column of probabilities for each next state)" if _may_be_wide(table) else ""
        weight = next(filter(table.__contains__, WEIGHTS), "probability")
        table.require(
            "state", "action", "next_state", weight, *[payoff_columns(table)] * is_paid, remedy=remedy
        )


@dataclass(frozen=True, eq=False)
class Transitions:
    """The outcomes that a table lists."""

    table: Table
    next_states: Coded  # The code is -1 where the process is done.
    weight: str  # The column that `weights` come from.
    weights: FloatArray
    deviations: FloatArray | None = None
    # With a column for each next state: their names, and each outcome's row.
    state_columns: list[str] = field(default_factory=list)
    wide_rows: IntArray | None = None

    @classmethod
    def read(cls, table: Table, columns: dict[str, int], states: LabelArray, is_used: BoolArray) -> Self:
        """`columns` are those that the `states` head. A row that is not used may have any probabilities."""
        is_done = read_done(table, columns)
        if not columns:
            weight = next(filter(table.__contains__, WEIGHTS))
            has_deviations = "deviation" in table and weight != "rate"
            deviations = read_shares(table, "deviation", 0.0) if has_deviations else None
            return cls(
                table, read_next_states(table, is_done), weight, read_shares(table, weight), deviations
            )
        shares = np.column_stack([read_shares(table, name, 0.0) for name in columns])
        shares[is_done] = np.arange(len(columns)) == 0
        sums = shares.sum(axis=1)
        for row in np.flatnonzero(is_used & (np.abs(sums - 1) > SUM_TOLERANCE))[:1]:
            _refuse_unknown_states(table, list(columns), int(row), float(sums[row]))
        is_listed = shares > 0
        is_listed[:, 0] |= sums == 0  # So that the pair is refused for its sum, and does not vanish.
        check_size("transitions", is_listed.sum())
        rows, codes = np.nonzero(is_listed)
        next_states = Coded(states[list(columns.values())], np.where(is_done[rows], -1, codes))
        return cls(table, next_states, "probability", shares[is_listed], None, list(columns), rows)

    @property
    def rows(self) -> IntArray:
        return np.arange(len(self.table)) if self.wide_rows is None else self.wide_rows

    @property
    def has_end(self) -> bool:
        return bool(self.next_states.codes.min() < 0)

    @property
    def sign(self) -> float:
        return reward_sign(self.table, payoff_columns(self.table), is_paid=False)

    def outcomes(
        self, owners: IntArray, actions: IntArray, times: IntArray | None, found: IntArray, end: int
    ) -> Outcomes:
        """`found` is the state of each label of `next_states`. The other arrays go by the table's row."""
        table, rows = self.table, slice(None) if self.wide_rows is None else self.wide_rows
        if self.weight != "rate" and table.has_any("reward", "cost"):
            rewards = read_rewards(table)
        else:
            name = "reward" if self.sign > 0 else "cost"
            rewards = self.sign * table.numbers(name, 0.0) if name in table else np.zeros(len(table))
        successors = np.append(found, end).astype(np.int32)[self.next_states.codes]
        when = None if times is None else times[rows]
        return Outcomes(
            owners[rows], actions[rows], successors, self.weights, rewards[rows], self.deviations, when
        )

    def model(
        self,
        outcomes: Outcomes,
        is_used: BoolArray,
        labels: tuple[LabelArray, LabelArray],
        measures: Collection[str],
        normalize: bool,
    ) -> FiniteMdp:
        """Assemble the outcomes that are used, for these states and actions."""
        model, order = (outcomes if is_used.all() else outcomes.take(is_used)).grouped(*labels, self.sign)
        if self.weight != "probability":
            for own, noun in zip(labels, ("state", "action"), strict=True):
                refuse_twins(own, noun, self.weight)
        elif normalize:
            self._refuse_pooling(outcomes, is_used)
        try:
            model = completed(self._with_totals(model), normalize or self.weight != "probability")
        except InputError:
            if self.weight == "probability":
                self._refuse_pooling(outcomes, is_used)
            raise
        if not measures and self.weight != "rate":
            return model
        rows = self.rows[is_used][slice(None) if order is None else order]
        model = replace(model, measures={name: self._measure(model, name, rows) for name in measures})
        name = f"{model.objective}_rate"
        if self.weight == "rate" and name in self.table:
            return replace(model, reward_rates=model.sign * self._once_by_pair(model, name, rows))
        return model

    def _with_totals(self, model: FiniteMdp) -> FiniteMdp:
        """Keep what rescaling counts or rates to probabilities would lose."""
        if self.weight == "probability" or not model.pair_count:
            return model
        starts = model.first_outcome[:-1]
        with np.errstate(over="ignore"):
            totals = np.add.reduceat(model.probabilities, starts)
        if self.weight == "count":
            for pair in np.flatnonzero(totals == 0)[:1]:
                raise InputError(
                    f"The counts of {model.pair_name(pair)} sum to 0, so nothing says where it leads. "
                    "Give it some, or remove its rows."
                )
            return replace(model, counts=model.probabilities)
        weights = np.where(totals[model.outcome_pairs] == 0, 1.0, model.probabilities)  # No event comes.
        return replace(model, rows=model.rows._replace(probabilities=weights), event_rates=totals)

    def _measure(self, model: FiniteMdp, given: str, rows: IntArray) -> Amounts:
        name, rates = column_name(given), 1.0 if model.event_rates is None else model.event_rates
        if self.weight == "rate" and name.endswith("_rate"):
            return Amounts(self._once_by_pair(model, name, rows))
        if not model.pair_count:
            return Amounts(np.empty(0))
        means, error = model.paying(self.table.numbers(name, 0.0)[rows]).payoff()
        return Amounts(rates * means, float(np.max(rates)) * error)

    def _once_by_pair(self, model: FiniteMdp, name: str, rows: IntArray) -> FloatArray:
        cells, starts = self.table.numbers(name, np.nan)[rows], model.first_outcome[:-1]
        least, most = np.fmin.reduceat(cells, starts), np.fmax.reduceat(cells, starts)
        for pair in np.flatnonzero(least < most)[:1]:
            raise InputError(
                f"{quote(self.table.header(name))} is both {least[pair]:g} and {most[pair]:g} for "
                f"{model.pair_name(pair)}. It counts once for the pair, so make its rows agree, or leave "
                "all but one blank."
            )
        return np.nan_to_num(most)

    def _refuse_pooling(self, outcomes: Outcomes, is_used: BoolArray) -> None:
        keys, _ = outcomes.keys(int(outcomes.actions.max()) + 1)
        read = {*PAIR_COLUMNS, *OUTCOME_COLUMNS, *self.state_columns, "time", "done", "terminated"}
        refuse_pooling(self.table, read, self.rows[is_used], keys[is_used], self.weights[is_used])


def state_columns(table: Table, states: LabelArray) -> dict[str, int]:
    """Return the columns that are headed by a state, and the index of that state."""
    names = [] if is_by_outcome(table) else [name for name in table.columns if name not in PAIR_COLUMNS]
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
    others = [name for name in table.columns if name not in (*PAIR_COLUMNS, *known, "time", "done")]
    numbers = {table.header(name): table.unnoted().read_numbers(name) for name in others}
    suspects = [header for header, (cells, faults) in numbers.items() if not faults and (cells > 0).any()]
    if suspects:
        raise InputError(
            f"In {table.row_name(row)}, the next states' columns sum to {total:.10g}, not 1, and no state is "
            f"called {listed(suspects)}. If that is one, add its rows or list it in `terminal_states`. "
            "If not, remove the column."
        )
