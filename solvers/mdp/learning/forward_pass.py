"""The walk of forward ADP. At each state it computes the backup u, and moves V a step α toward a target.

The single pass aims at u, at once. The double pass walks first, and then goes back over its path with the
returns G = r + γG′ that it realised. Where a move had several outcomes, G′ counts by the probability of the
one that came up, and V stands for the others: so G is a backup too, which adds no noise and cannot diverge.
After an exploratory move G = u, since the return would value the exploring policy.
"""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.mdp.backup.kernels import Terms, pair_value
from solvers.mdp.backup.nature import Nature
from solvers.mdp.learning.count_based_exploration import Explorer, least_tried_action, record, takes_turn
from solvers.mdp.learning.episodes import DRAW_BLOCK, Simulator, begin, is_over, sample_outcome
from solvers.mdp.learning.exploration import Rule, choose
from solvers.mdp.learning.step_sizes import Decay, step_at
from solvers.mdp.models.finite import FiniteMdp

# The pair is -1 for an exploratory move.
_MOVE = np.dtype([("period", np.int64), ("state", np.int64), ("pair", np.int64), ("backup", np.float64)])


class ValueTable(NamedTuple):
    """Estimates by period and state, in rewards. A walk can be resumed from it."""

    values: FloatArray  # A finite horizon adds the row of final values.
    visits: IntArray
    updates: IntArray  # Since the values were last replaced by a regressor's.
    position: IntArray  # The period, the state, and the age of the episode: 0 before it begins.
    path: np.ndarray  # The moves that await their update.
    scratch: FloatArray

    @classmethod
    def starting_at(cls, values: FloatArray, model: FiniteMdp) -> "ValueTable":
        return cls(
            values=np.array(values, dtype=np.float64, order="C"),
            visits=np.zeros(values.shape, dtype=np.int64),
            updates=np.zeros(values.shape, dtype=np.int64),
            position=np.zeros(3, dtype=np.int64),
            path=np.empty(DRAW_BLOCK, dtype=_MOVE),
            scratch=np.empty((2, np.diff(model.first_pair).max())),
        )


@kernel(reorder=False)
def walk(
    simulator: Simulator,
    terms: Terms,
    nature: Nature | None,
    rule: Rule,
    explorer: Explorer | None,
    decay: Decay,
    is_double: bool,
    draws: np.ndarray,
    table: ValueTable,
) -> None:
    """Take a step for each of the draws."""
    period = table.position[0]
    state = table.position[1]
    age = table.position[2]
    length = 0
    for step in range(len(draws)):
        if age == 0:
            period, state = begin(simulator, draws[step].start)
        first = simulator.first_pair[state]
        scores = table.scratch[0, : simulator.first_pair[state + 1] - first]
        following = table.values[period + simulator.tick]
        backup = -np.inf
        for action in range(len(scores)):
            scores[action] = pair_value(terms, nature, first + action, following)
            backup = max(backup, scores[action])
        table.visits[period, state] += 1
        visits = table.visits[period, state]
        if explorer is not None and takes_turn(explorer, age):
            action = least_tried_action(explorer, simulator, period, state, draws[step].action)
        else:
            action = choose(rule, scores, backup, visits, draws[step].action, table.scratch[1])
        pair = first + action
        successor = simulator.successors[sample_outcome(simulator, pair, draws[step].outcome)]
        if explorer is not None:
            record(explorer, simulator, period, state, pair, successor)

        move = table.path[length]
        move.period = period
        move.state = state
        move.backup = backup
        move.pair = pair if scores[action] == backup else -1
        length += 1

        period += simulator.tick
        state = successor
        age = 0 if is_over(simulator, period, state, age + 1) else age + 1
        if not is_double or age == 0 or step == len(draws) - 1:
            _update_backward(terms, nature, decay, table, length)
            length = 0
    table.position[0] = period
    table.position[1] = state
    table.position[2] = age


@inline
def _update_backward(
    terms: Terms, nature: Nature | None, decay: Decay, table: ValueTable, length: int
) -> None:
    target = 0.0
    for index in range(length - 1, -1, -1):
        move = table.path[index]
        if move.pair < 0 or index == length - 1:
            target = move.backup
        else:
            arrival = table.path[index + 1]
            following = table.values[arrival.period]
            estimate = following[arrival.state]
            following[arrival.state] = target
            target = pair_value(terms, nature, move.pair, following)
            following[arrival.state] = estimate
        table.updates[move.period, move.state] += 1
        size = step_at(decay, table.updates[move.period, move.state])
        value = table.values[move.period, move.state]
        table.values[move.period, move.state] = (1 - size) * value + size * target
