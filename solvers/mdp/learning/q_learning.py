"""Q-learning (Watkins): Q(s, a) ← (1 − α) Q(s, a) + α (r + γ max Q(s′, ·)), on sampled outcomes."""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.learning.count_based_exploration import Explorer, least_tried_action, record, takes_turn
from solvers.mdp.learning.episodes import Simulator, begin, is_over, sample_outcome
from solvers.mdp.learning.exploration import Rule, choose
from solvers.mdp.learning.step_sizes import Decay, next_step
from solvers.mdp.models.finite import FiniteMdp

_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_SNAPSHOTS = 64  # In the tail's mean. More cancel little more noise, and each reads the whole table.


class QTable(NamedTuple):
    """All that a learner knows, by period, in rewards. A run can be resumed from it."""

    q: FloatArray  # By pair.
    updates: IntArray  # By pair.
    step_sizes: FloatArray  # By pair, that of the last update, or 0 to work it out afresh.
    values: FloatArray  # By state, the largest Q. A finite horizon adds the row of final values.
    visits: IntArray  # By state.
    was_reached: BoolArray  # By state alone.
    position: IntArray  # The period, the state, and the age of the episode: 0 before it begins.
    scratch: FloatArray

    @classmethod
    def starting_at(
        cls, initial: float, model: FiniteMdp, periods: int, final_values: FloatArray | None
    ) -> "QTable":
        values = np.tile(np.where(model.is_terminal, 0.0, initial), (periods, 1))
        return cls(
            q=np.full((periods, model.pair_count), float(initial)),
            updates=np.zeros((periods, model.pair_count), dtype=np.int64),
            step_sizes=np.zeros((periods, model.pair_count)),
            values=values if final_values is None else np.vstack([values, final_values]),
            visits=np.zeros(values.shape, dtype=np.int64),
            was_reached=np.zeros(model.state_count, dtype=bool),
            position=np.zeros(3, dtype=np.int64),
            scratch=np.empty(np.diff(model.first_pair).max()),
        )

    def greedy_pairs(self, model: FiniteMdp) -> IntArray:
        """Return, by period and state, the first pair of largest Q, or -1."""
        is_best = self.q == self.values[: len(self.q), model.pair_states]
        candidates = np.where(is_best, np.arange(model.pair_count), model.pair_count)
        pairs = np.full(self.visits.shape, -1, dtype=np.int32)
        acts = ~model.is_terminal
        pairs[:, acts] = np.minimum.reduceat(candidates, model.first_pair[:-1][acts], axis=1)
        return pairs


class TailMean:
    """The mean of Q over the last third of a run, in which the steps' noise cancels (Polyak-Ruppert)."""

    def __init__(self, table: QTable, model: FiniteMdp, steps: int) -> None:
        self._table, self._model, self._steps = table, model, steps
        self._mean, self._count, self._due = np.zeros_like(table.q), 0, steps - steps // 3

    def follow(self, done: int) -> None:
        """Take the table in when that is due. At the end of the run, put the mean in its place."""
        table, model = self._table, self._model
        if done >= self._due:
            self._count += 1
            self._mean += (table.q - self._mean) / self._count
            self._due = min(done + self._steps // (3 * _MOST_SNAPSHOTS), self._steps)
        if done == self._steps:
            acts = ~model.is_terminal
            table.q[:] = self._mean
            table.values[: len(table.q), acts] = np.maximum.reduceat(table.q, model.first_pair[:-1][acts], 1)


@kernel(reorder=False)
def run(
    simulator: Simulator,
    rewards: FloatArray,
    is_replay: bool,
    rule: Rule,
    explorer: Explorer | None,
    decay: Decay,
    draws: np.ndarray,
    table: QTable,
) -> float:
    """Take a step for each of the draws, and return the sum of the rewards, which are by outcome.

    A replay spreads a pair's draws evenly, by multiples of the golden ratio: a log has its sampling
    error already, and needs none added.
    """
    period = table.position[0]
    state = table.position[1]
    age = table.position[2]
    earned = 0.0
    for step in range(len(draws)):
        if age == 0:
            period, state = begin(simulator, draws[step].start)
            table.was_reached[state] = True
        here = unsigned(period), unsigned(state)
        first = unsigned(simulator.first_pair[unsigned(state)])
        scores = table.q[unsigned(period), first : unsigned(simulator.first_pair[unsigned(state + 1)])]
        best = table.values[here]
        table.visits[here] += 1
        if explorer is not None and takes_turn(explorer, age):
            action = least_tried_action(explorer, simulator, period, state, draws[step].action)
        else:
            action = choose(rule, scores, best, table.visits[here], draws[step].action, table.scratch)
        pair = first + unsigned(action)
        entry = unsigned(period), pair

        count = table.updates[entry] + 1
        draw = count * _GOLDEN - math.floor(count * _GOLDEN) if is_replay else draws[step].outcome
        outcome = sample_outcome(simulator, pair, draw)
        if explorer is not None:
            record(explorer, simulator, period, state, pair, simulator.successors[outcome])
        period += simulator.tick
        state = simulator.successors[outcome]
        target = rewards[outcome] + simulator.discount * table.values[unsigned(period), unsigned(state)]
        earned += rewards[outcome]

        size = next_step(decay, count, table.step_sizes[entry])
        old = table.q[entry]
        new = (1 - size) * old + size * target
        table.q[entry] = new
        table.updates[entry] = count
        table.step_sizes[entry] = size
        if old == best and new < best:
            best = new
            for other in range(len(scores)):
                best = max(best, scores[other])
        table.values[here] = max(best, new)

        table.was_reached[unsigned(state)] = True
        age = 0 if is_over(simulator, period, state, age + 1) else age + 1
    table.position[0] = period
    table.position[1] = state
    table.position[2] = age
    return earned
