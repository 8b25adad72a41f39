"""Which pairs hold when: for each state and action, that of the period, or else that with no time."""

import numpy as np

from solvers.core.arrays import BoolArray, IntArray
from solvers.core.labels import LabelIndex
from solvers.mdp.models.finite import FiniteMdp


class Periods:
    def __init__(self, model: FiniteMdp, horizon: int) -> None:
        assert model.times is not None
        self._order = np.argsort(model.times, kind="stable").astype(np.int32)
        self._first = np.searchsorted(model.times[self._order], np.arange(horizon + 1))
        self._usual = self._order[: self._first[0]]
        # By pair, the place of the usual one that it stands in for, or -1.
        self._hidden = None
        if len(self._usual):
            self._hidden = LabelIndex((keys := model.pair_keys())[self._usual]).find(keys)
        # By time and state: whether it has no action, though it is not terminal.
        self.is_idle: BoolArray = np.tile(~model.is_terminal, (horizon, 1))
        self.is_idle[:, model.pair_states[self._usual]] = False
        timed = self._order[self._first[0] : self._first[-1]]
        self.is_idle[model.times[timed], model.pair_states[timed]] = False

    def is_usual(self, time: int) -> bool:
        return bool(self._first[time] == self._first[time + 1])

    def pairs(self, time: int) -> IntArray:
        """Return those that hold, in rising order."""
        own = self._order[self._first[time] : self._first[time + 1]]
        if self._hidden is None:
            return own
        hidden = self._hidden[own]
        return np.sort(np.append(np.delete(self._usual, hidden[hidden >= 0]), own), kind="stable")
