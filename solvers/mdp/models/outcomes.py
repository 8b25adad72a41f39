"""Builds a model from outcomes listed in any order, as a table lists them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import encode
from solvers.core.tables import Table
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, offsets

_BLOCK = 2**17  # Rows for one thread: fewer balance the threads better, and cost more to hand out.


class Outcomes(NamedTuple):
    """Equal-length columns. States and actions are indices, and costs are negated."""

    states: IntArray
    actions: IntArray
    successors: IntArray
    weights: FloatArray  # Probabilities, counts or rates.
    rewards: FloatArray
    deviations: FloatArray | None = None
    times: IntArray | None = None  # With -1 for any.

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes._make(None if column is None else column[rows] for column in self)

    def keys(self, action_count: int) -> tuple[IntArray, int]:
        """Number each outcome's state, action and time together. Also return the number of times."""
        keys = self.states.astype(np.int64) * action_count + self.actions
        if self.times is None:
            return keys, 1
        time_count = int(self.times.max(initial=0)) + 2
        return keys * time_count + self.times + 1, time_count

    def grouped(
        self, states: LabelArray, actions: LabelArray, sign: float
    ) -> tuple[FiniteMdp, IntArray | None]:
        """Return a model that is yet to be `completed`, and the order of its outcomes unless that stands.

        Its probabilities are the weights as given. A state with no outcome is terminal.
        """
        keys, time_count = self.keys(len(actions))
        first_outcome, order, pair_keys = _group(keys, len(actions) * time_count)
        del keys
        columns = self.successors, self.weights, self.rewards, self.deviations
        successors, weights, rewards, deviations = (_arranged(column, order) for column in columns)
        pair_keys, times = (pair_keys, None) if self.times is None else np.divmod(pair_keys, time_count)
        model = FiniteMdp(
            states=states,
            actions=actions,
            first_pair=np.searchsorted(pair_keys // len(actions), np.arange(len(states) + 1)),
            pair_actions=pair_keys % len(actions),
            rows=Rows.of(first_outcome, successors, weights),
            rewards=rewards[first_outcome[:-1]],
            sign=sign,
            outcome_rewards=rewards,
            deviations=deviations,
            times=None if times is None else times - 1,
        )
        return model, order


def completed(grouped: FiniteMdp, normalize: bool) -> FiniteMdp:
    """Check the probabilities, and take the mean rewards."""
    model = grouped.checked(normalize)
    rises = model.successors[1:] > model.successors[:-1]
    rises[model.first_outcome[1:-1] - 1] = True
    return replace(model.paying(model.paid), rows=model.rows._replace(is_sorted=bool(rises.all())))


def _group(keys: IntArray, action_count: int) -> tuple[IntArray, IntArray | None, IntArray]:
    """Return where each pair starts, the order of the rows unless it stands, and each pair's key."""
    if (keys[1:] >= keys[:-1]).all():
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1], [True]]))[: len(keys) + 1]
        return starts, None, keys[starts[:-1]]
    pair_keys, pairs = encode(keys)
    by_state = _stable_order(pair_keys // action_count)
    ranks = np.empty(len(by_state), dtype=np.int32)
    ranks[by_state] = np.arange(len(by_state))
    starts = offsets(np.bincount(pairs)[by_state])
    return starts, _stable_order(_arranged(ranks, pairs)), pair_keys[by_state]


def _stable_order(keys: IntArray) -> IntArray:
    """Sorting (key, position) as one number is many times faster than a stable argsort."""
    tagged = np.left_shift(keys, 32, dtype=np.int64)
    tagged |= np.arange(len(keys), dtype=np.int32)
    tagged.sort()
    tagged &= 2**32 - 1
    return tagged


def _arranged(column: Any, order: IntArray | None) -> Any:
    """Return `column[order]`, on all threads: each entry of a long column is a wait for memory."""
    if column is None or order is None:
        return column
    arranged = np.empty(len(order), column.dtype)

    def fill(rows: slice) -> None:
        # NumPy's default mode would copy the output first.
        column.take(order[rows], out=arranged[rows], mode="clip")

    parallel_map(fill, blocks(len(order), _BLOCK))
    return arranged


def payoff_columns(table: Table) -> tuple[str, ...]:
    """Return the columns that can say what is paid. In continuous time it may be paid by the unit of time."""
    is_continuous = "rate" in table and "next_state" in table and not table.has_any("probability", "count")
    return ("reward", "cost", "reward_rate", "cost_rate") if is_continuous else ("reward", "cost")


def reward_sign(
    table: Table, names: tuple[str, ...] = ("reward", "cost"), sign: float | None = None, is_paid: bool = True
) -> float:
    """Return 1 for a table of rewards, and -1 for one of costs. With `sign`, it must be of that kind."""
    if not (is_paid or table.has_any(*names)):
        return sign or 1.0
    table.require(names)
    signs = {1.0 if name.startswith("reward") else -1.0 for name in names if name in table}
    if len(signs) > 1:
        raise InputError(
            "The table needs exactly one of the columns 'reward' (to maximise) and 'cost' (to minimise), but "
            "has both. Net them in one column, or leave one out."
        )
    if sign not in (None, *signs):
        raise InputError(f"The table needs the column '{'reward' if sign == 1 else 'cost'}', like the model.")
    return signs.pop()


def read_rewards(table: Table, sign: float | None = None) -> FloatArray:
    """Return the rewards, or the negated costs."""
    return table.numbers("reward") if reward_sign(table, sign=sign) > 0 else -table.numbers("cost")


def read_shares(table: Table, name: str, blank: float | None = None) -> FloatArray:
    """Return a column of numbers that cannot be negative."""
    numbers = table.numbers(name, blank)
    if numbers.min(initial=0) < 0:
        row = int(np.argmax(numbers < 0))
        raise InputError(
            f"In {table.row_name(row)}, {quote(name)} is {numbers[row]:g}. It cannot be negative."
        )
    return numbers


def is_blank(table: Table, name: str) -> BoolArray:
    """Return which cells are empty, or NaN as a data frame has them."""
    return np.array([cell is None or cell == "" or cell != cell for cell in table.cells(name)], dtype=bool)
