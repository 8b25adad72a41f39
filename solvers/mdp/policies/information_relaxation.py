"""The dual bound of information relaxation (Brown, Smith and Sun), path by path.

One uniform number for each period settles the outcome of every pair. A decision maker who sees them all in
advance faces a deterministic problem, and does at least as well on average as any real policy. That stays
true if each step is charged reward + γ·W(s') less its mean, for any W, since no real policy expects to pay.

The optimal policy's total on the same path is a control variate, whose mean backward induction gives. Only
what foresight gains over it is sampled, and that is never below 0: no sample can miss a state in which the
policy errs. Half the paths are steered to the surprises that foresight gains most from, and all are weighted.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.estimates import Estimate
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.backup.rows import Rows
from solvers.mdp.policies.importance_sampling import Guide, Surprises, choice, stake, steer, surprise

# A thread's block of paths could read this many outcomes. Progress is reported after each round of blocks.
_BLOCK_WORK, _ROUND_BLOCKS = 1e6, 64
# A uniform number has too few digits to land on a less likely outcome.
_LEAST_PROBABILITY = 1e-12


class _Frontier(NamedTuple):
    """The states that can be reached, at this time and the next."""

    states: IntArray
    totals: (
        FloatArray  # By state, the most that can have been collected on arriving; −∞ if it is not reached.
    )
    guided: FloatArray  # By state, the probability that the guide is there.


@dataclass(frozen=True, eq=False)
class Foresight:
    surprises: Surprises
    guide: Guide
    stakes: float  # The guide's mean stakes from the start. With none, no path is steered.
    beyond_reach: float  # Those of the outcomes that are too unlikely to draw.

    @classmethod
    def of(cls, surprises: Surprises) -> Self:
        """A stake is beyond the ordinary if it passes the mean sum of a path's stakes."""
        ordinary = float(Guide.of(surprises, 0.0, 0.0).stakes[0, surprises.start])
        whole = float(Guide.of(surprises, ordinary, 0.0).stakes[0, surprises.start])
        guide = Guide.of(surprises, ordinary, _LEAST_PROBABILITY)
        stakes = float(guide.stakes[0, surprises.start])
        return cls(surprises, guide, stakes, max(whole - stakes, 0.0))

    @property
    def work(self) -> int:
        return len(self.surprises.of_pairs) * (len(self.surprises.rows.successors) + 10)

    def gain(self, count: int, seed: list[int]) -> Estimate:
        """Estimate what foresight gains over the optimum."""
        gains, met = self._sample(count, seed)
        weights = 2 / (1 + met / self.stakes) if self.stakes else np.ones(count)
        weights /= weights.mean()
        value = float(weights @ gains) / count
        sampled = Estimate.of(weights * (gains - value)).std_error
        # A surprise that no path met would have added about this much, so 0 ± 0 is only for a sure 0.
        unmet = (self.guide.threshold + 2 * self.stakes) / count
        return Estimate(value=value, std_error=math.hypot(sampled, unmet, self.beyond_reach))

    def _sample(self, count: int, seed: list[int]) -> tuple[FloatArray, FloatArray]:
        """Return each path's gain, and the guide's mean stakes on it."""
        gains, met = np.empty(count), np.empty(count)
        horizon, state_count = self.surprises.of_arrivals.shape
        parts, shape = blocks(count, math.ceil(_BLOCK_WORK / self.work)), (2, state_count)

        def run(part: slice) -> None:
            generator = np.random.default_rng([*seed, part.start])
            noise = generator.random((part.stop - part.start, horizon))
            if self.stakes:
                picks = generator.random((generator.binomial(len(noise), 0.5), horizon))
                steer(self.surprises, self.guide, picks, noise)
            frontier = _Frontier(np.empty(shape, np.int32), np.full(shape, -np.inf), np.zeros(shape))
            _solve_paths(self.surprises, self.guide, noise, frontier, gains[part], met[part])

        for batch in blocks(len(parts), _ROUND_BLOCKS):
            parallel_map(run, parts[batch])
            progress.report(batch.stop / len(parts), "solving paths")
        return gains, met


@kernel(reorder=False)
def _solve_paths(
    surprises: Surprises,
    guide: Guide,
    noise: FloatArray,
    frontier: _Frontier,
    gains: FloatArray,
    met: FloatArray,
) -> None:
    """Carry the frontier forward. A path's gain is its best total, less that of the optimal policy."""
    first_pair, rows, start, horizon = surprises.first_pair, surprises.rows, surprises.start, noise.shape[1]
    reached, totals, guided = frontier
    for path in range(len(gains)):
        reached[0, 0], totals[0, start], guided[0, start] = start, 0.0, 1.0
        count, best, stakes = 1, -math.inf, 0.0
        for time in range(horizon + 1):
            now, following, next_count = time % 2, 1 - time % 2, 0
            for state in reached[now, :count]:
                so_far, presence = totals[now, state], guided[now, state]
                totals[now, state], guided[now, state] = -math.inf, 0.0
                if time == horizon or first_pair[state] == first_pair[state + 1]:
                    best = max(best, so_far)
                    continue
                for pair in range(first_pair[state], first_pair[state + 1]):
                    outcome = _outcome_at(rows, pair, noise[path, time])
                    amount, successor = surprise(surprises, time, pair, outcome), rows.successors[outcome]
                    if so_far + amount > totals[following, successor]:
                        if totals[following, successor] == -math.inf:
                            reached[following, next_count] = successor
                            next_count += 1
                        totals[following, successor] = so_far + amount
                    if presence > 0 and rows.probabilities[outcome] >= guide.least_probability:
                        share = presence * choice(guide, time, state, pair)
                        guided[following, successor] += share
                        stakes += share * stake(
                            amount, pair == surprises.optimal_pairs[time, state], guide.threshold
                        )
            count = next_count
        gains[path], met[path] = max(best - _optimal_total(surprises, noise[path]), 0.0), stakes


@kernel(reorder=False)
def _optimal_total(surprises: Surprises, noise: FloatArray) -> float:
    state, total = surprises.start, 0.0
    for time in range(len(noise)):
        pair = surprises.optimal_pairs[time, state]
        if pair < 0:
            break
        outcome = _outcome_at(surprises.rows, pair, noise[time])
        state, total = surprises.rows.successors[outcome], total + surprise(surprises, time, pair, outcome)
    return total


@kernel(reorder=False)
def _outcome_at(rows: Rows, pair: int, uniform: float) -> int:
    outcome, last = rows.first_outcome[pair], rows.first_outcome[pair + 1] - 1
    while outcome < last and uniform >= rows.probabilities[unsigned(outcome)]:
        uniform -= rows.probabilities[unsigned(outcome)]
        outcome += 1
    return int(outcome)
