"""Directed exploration. From a fixed start, random actions take exponentially long to reach a far state.

A scout ignores rewards. To it a pair is worth 1 / (1 + its tries), or, if that is more, the faded worth of
where it leads; it learns this as Q-learning would. So it heads for whatever has been tried least.
It leads whole episodes, which add up to half of the steps.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import inline
from solvers.mdp.learning.episodes import Simulator
from solvers.mdp.learning.exploration import greedy_choice

# Worth falls as tries add up, so old outcomes must be forgotten.
_LEAST_STEP = 0.25


class Scout(NamedTuple):
    tries: IntArray  # By period and pair.
    onward: FloatArray  # Likewise, the mean worth of its recent successors.
    worth: FloatArray  # Likewise.
    best: FloatArray  # By period and state, the largest worth: 0 where the walk ends.
    fading: float
    leads: BoolArray  # One entry: whether it leads this episode.
    surplus: IntArray  # One entry: the steps that it led, less the others.

    @classmethod
    def of(cls, simulator: Simulator) -> Self:
        shape = simulator.periods, simulator.first_pair[-1]
        best = np.zeros((simulator.periods + simulator.tick, len(simulator.first_pair) - 1))
        best[: simulator.periods] = np.diff(simulator.first_pair) > 0
        return cls(
            tries=np.zeros(shape, dtype=np.int64),
            onward=np.zeros(shape),
            worth=np.ones(shape),
            best=best,
            fading=1 - 1 / (simulator.episode_length + 1),
            leads=np.zeros(1, dtype=bool),
            surplus=np.zeros(1, dtype=np.int64),
        )


@inline
def takes_turn(scout: Scout, age: int) -> bool:
    """Count a step of an episode of this age, and say whether the scout leads it."""
    if age == 0:
        scout.leads[0] = scout.surplus[0] <= 0
    scout.surplus[0] += 1 if scout.leads[0] else -1
    return bool(scout.leads[0])


@inline
def scouted_action(scout: Scout, simulator: Simulator, period: int, state: int, draw: float) -> int:
    worth = scout.worth[period, simulator.first_pair[state] : simulator.first_pair[state + 1]]
    return greedy_choice(worth, scout.best[period, state], draw)


@inline
def record(scout: Scout, simulator: Simulator, period: int, state: int, pair: int, successor: int) -> None:
    """Take in that `pair`, tried in this period and state, led to `successor`."""
    scout.tries[period, pair] += 1
    tries = scout.tries[period, pair]
    target = scout.fading * scout.best[period + simulator.tick, successor]
    scout.onward[period, pair] += max(1 / tries, _LEAST_STEP) * (target - scout.onward[period, pair])
    scout.worth[period, pair] = max(1 / (1 + tries), scout.onward[period, pair])
    best = 0.0
    for other in range(simulator.first_pair[state], simulator.first_pair[state + 1]):
        best = max(best, scout.worth[period, other])
    scout.best[period, state] = best
