"""Builds a model from outcomes listed in any order, as a table lists them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import encode
from solvers.core.tables import Table
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.models.finite import FiniteMdp, offsets

_BLOCK = 2**17  # Rows for one thread: fewer balance the threads better, and cost more to hand out.


class Outcomes(NamedTuple):
    """Equal-length columns. States and actions are indices, and costs are negated."""

    states: IntArray
    actions: IntArray
    successors: IntArray
    probabilities: FloatArray
    rewards: FloatArray
    deviations: FloatArray | None = None

    @classmethod
    def of(cls, model: FiniteMdp) -> "Outcomes":
        pairs = model.outcome_pairs
        rewards = model.rewards[pairs] if model.outcome_rewards is None else model.outcome_rewards
        owners, actions = model.pair_states[pairs], model.pair_actions[pairs]
        return cls(owners, actions, model.successors, model.probabilities, rewards, model.deviations)

    def take(self, rows: np.ndarray) -> "Outcomes":
        return Outcomes._make(None if column is None else column[rows] for column in self)

    def live_states(self) -> IntArray:
        """Return the states that can be left, or in which anything is paid."""
        goes_on = ((self.successors != self.states) | (self.rewards != 0)) & (self.probabilities > 0)
        return np.unique(self.states[goes_on])

    def followed_by(self, other: "Outcomes") -> "Outcomes":
        """Where only one of the two has deviations, those of the other are 0."""
        joined = Outcomes._make([*map(np.append, self[:-1], other[:-1]), None])
        if self.deviations is None and other.deviations is None:
            return joined
        parts = [
            np.zeros(len(each.states)) if each.deviations is None else each.deviations
            for each in (self, other)
        ]
        return joined._replace(deviations=np.concatenate(parts))

    def assemble(
        self, states: LabelArray, actions: LabelArray, sign: float, normalize: bool = False
    ) -> FiniteMdp:
        """Group the outcomes into pairs, and check them. A state with no outcome is terminal."""
        keys = self.states.astype(np.int64) * len(actions) + self.actions
        first_outcome, order, pair_keys = _group(keys, len(actions))
        del keys
        columns = self.successors, self.probabilities, self.rewards, self.deviations
        successors, probabilities, rewards, deviations = (_arranged(column, order) for column in columns)
        del order
        model = FiniteMdp(
            states=states,
            actions=actions,
            first_pair=np.searchsorted(pair_keys // len(actions), np.arange(len(states) + 1)),
            pair_actions=pair_keys % len(actions),
            first_outcome=first_outcome,
            successors=successors,
            probabilities=probabilities,
            rewards=rewards[first_outcome[:-1]],
            sign=sign,
            deviations=deviations,
        ).checked(normalize)
        rises = model.successors[1:] > model.successors[:-1]
        rises[first_outcome[1:-1] - 1] = True
        return replace(model.paying(rewards), is_sorted=bool(rises.all()))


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


def reward_sign(table: Table) -> float:
    """Return 1 for a table of rewards, and -1 for one of costs."""
    table.require(("reward", "cost"))
    if "reward" in table and "cost" in table:
        raise InputError(
            "The table needs exactly one of the columns 'reward' (to maximise) and 'cost' (to minimise), but "
            "has both. Net them in one column, or leave one out."
        )
    return 1.0 if "reward" in table else -1.0


def read_rewards(table: Table, sign: float | None = None) -> FloatArray:
    """Return the rewards, or the negated costs. With `sign`, the table must be of that kind."""
    if sign not in (None, reward_sign(table)):
        raise InputError(f"The table needs the column '{'reward' if sign == 1 else 'cost'}', like the model.")
    return table.numbers("reward") if "reward" in table else -table.numbers("cost")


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
