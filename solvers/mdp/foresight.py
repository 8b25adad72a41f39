"""The dual bound of information relaxation, path by path.

One uniform number for each period settles the outcome of every pair. A decision maker who sees them all in
advance faces a deterministic problem, and does at least as well on average as any real policy. That stays
true if each step is charged reward + γ·W(s') less its mean, for any W, since no real policy expects to pay.
With the policy's own value for W, what is left to collect is each action's advantage over the policy's.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.criteria import FiniteHorizon
from solvers.mdp.problem import Problem
from solvers.mdp.rows import Rows

# A thread's block of paths could read this many outcomes. Progress is reported after each round of blocks.
_BLOCK_WORK, _ROUND_BLOCKS = 1e6, 64


class Foresight(NamedTuple):
    """The deterministic problem of one path."""

    first_pair: IntArray
    rows: Rows
    start: int
    discount: float
    rewards: FloatArray  # By time and pair.
    outcome_rewards: FloatArray  # Added to those, unless empty.
    final: FloatArray

    @classmethod
    def of(cls, problem: Problem, criterion: FiniteHorizon, start: int, values: FloatArray | None) -> Self:
        model, nothing = problem.model, np.empty(0)
        moves = model.first_pair, Rows.of(model), start, float(criterion.discount)
        rewards = np.zeros((criterion.horizon, model.pair_count))
        if values is not None:
            for time, row in enumerate(rewards):
                row[:] = problem.pair_values(values[time + 1]) - values[time, model.pair_states]
            return cls(*moves, rewards, nothing, np.zeros(model.state_count))
        paid = nothing if model.outcome_rewards is None else model.outcome_rewards
        rewards += model.rewards if model.outcome_rewards is None else 0
        return cls(*moves, rewards, paid, criterion.final_values(model))

    @property
    def work(self) -> int:
        return len(self.rewards) * (len(self.rows.successors) + 10)

    def sample(self, count: int, seed: list[int]) -> FloatArray:
        totals, by_state = np.empty(count), (2, len(self.final))
        parts = blocks(count, math.ceil(_BLOCK_WORK / self.work))

        def run(part: slice) -> None:
            generator = np.random.default_rng([*seed, part.start])
            noise = generator.random((part.stop - part.start, len(self.rewards)))
            collected, reached = np.full(by_state, -np.inf), np.empty(by_state, np.int32)
            _best_totals(self, noise, collected, reached, totals[part])

        for batch in blocks(len(parts), _ROUND_BLOCKS):
            parallel_map(run, parts[batch])
            progress.report(batch.stop / len(parts), "solving paths")
        return totals


@kernel(reorder=False)
def _best_totals(
    foresight: Foresight, noise: FloatArray, collected: FloatArray, reached: IntArray, totals: FloatArray
) -> None:
    """Carry forward the most that can have been collected on arriving in each state that can be reached."""
    first_pair, rows, start, discount, rewards, outcome_rewards, final = foresight
    horizon = noise.shape[1]
    for path in range(len(totals)):
        collected[0, start], reached[0, 0] = 0.0, start
        count, weight, best = 1, 1.0, -math.inf
        for time in range(horizon + 1):
            now, following, next_count = time % 2, 1 - time % 2, 0
            for state in reached[now, :count]:
                so_far, collected[now, state] = collected[now, state], -math.inf
                if time == horizon or first_pair[state] == first_pair[state + 1]:
                    best = max(best, so_far + weight * final[state])
                    continue
                for pair in range(first_pair[state], first_pair[state + 1]):
                    outcome = _outcome_at(rows, pair, noise[path, time])
                    reward = rewards[time, pair] + (outcome_rewards[outcome] if len(outcome_rewards) else 0.0)
                    successor, total = rows.successors[outcome], so_far + weight * reward
                    if collected[following, successor] == -math.inf and total > -math.inf:
                        reached[following, next_count] = successor
                        next_count += 1
                    if total > collected[following, successor]:
                        collected[following, successor] = total
            count, weight = next_count, weight * discount
        totals[path] = best


@kernel(reorder=False)
def _outcome_at(rows: Rows, pair: int, uniform: float) -> int:
    outcome, last = rows.first_outcome[pair], rows.first_outcome[pair + 1] - 1
    while outcome < last and uniform >= rows.probabilities[unsigned(outcome)]:
        uniform -= rows.probabilities[unsigned(outcome)]
        outcome += 1
    return int(outcome)
