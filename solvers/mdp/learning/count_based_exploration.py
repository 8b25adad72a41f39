"""Count-based exploration. From a fixed start, random actions take exponentially long to reach a far state.

A second policy ignores rewards. To it a pair is worth max(1 / (1 + tries), β·E max worth(s′, ·)), which it
learns as Q-learning would, so it heads for whatever has been tried least. It leads whole episodes, which add
up to half of the steps.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import inline
from solvers.mdp.learning.episodes import Simulator
from solvers.mdp.learning.exploration import greedy_choice

# Worth falls as tries add up, so old outcomes must be forgotten. A larger step is faster, and noisier.
_LEAST_STEP = 0.25


class Explorer(NamedTuple):
    tries: IntArray  # By period and pair.
    onward: FloatArray  # Likewise, the mean worth of its recent successors.
    worth: FloatArray  # Likewise.
    best: FloatArray  # By period and state, the largest worth: 0 where the walk ends.
    discount: float  # β.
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
            discount=1 - 1 / (simulator.episode_length + 1),
            leads=np.zeros(1, dtype=bool),
            surplus=np.zeros(1, dtype=np.int64),
        )


@inline
def takes_turn(explorer: Explorer, age: int) -> bool:
    """Count a step of an episode of this age, and say whether the explorer leads it."""
    if age == 0:
        explorer.leads[0] = explorer.surplus[0] <= 0
    explorer.surplus[0] += 1 if explorer.leads[0] else -1
    return bool(explorer.leads[0])


@inline
def least_tried_action(explorer: Explorer, simulator: Simulator, period: int, state: int, draw: float) -> int:
    worth = explorer.worth[period, simulator.first_pair[state] : simulator.first_pair[state + 1]]
    return greedy_choice(worth, explorer.best[period, state], draw)


@inline
def record(
    explorer: Explorer, simulator: Simulator, period: int, state: int, pair: int, successor: int
) -> None:
    """Take in that `pair`, tried in this period and state, led to `successor`."""
    explorer.tries[period, pair] += 1
    tries = explorer.tries[period, pair]
    target = explorer.discount * explorer.best[period + simulator.tick, successor]
    explorer.onward[period, pair] += max(1 / tries, _LEAST_STEP) * (target - explorer.onward[period, pair])
    explorer.worth[period, pair] = max(1 / (1 + tries), explorer.onward[period, pair])
    best = 0.0
    for other in range(simulator.first_pair[state], simulator.first_pair[state + 1]):
        best = max(best, explorer.worth[period, other])
    explorer.best[period, state] = best
