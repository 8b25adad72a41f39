"""The dual bound of information relaxation (Brown, Smith and Sun), path by path.

One uniform number for each period settles the outcome of every pair. A decision maker who sees them all in
advance faces a deterministic problem, and does at least as well on average as any real policy. That stays
true under the penalty reward + γ·W(s') less its mean, for any W, since its mean is 0 for any real policy.

The optimal policy's total on the same path is a control variate, whose mean backward induction gives. Only
what foresight gains over it is sampled, and that is never below 0: no sample can miss a state in which the
policy errs. Half the paths are drawn by importance sampling (a defensive mixture), and all are weighted.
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
from solvers.mdp.models.rows import Rows
from solvers.mdp.policies.importance_sampling import Increments, Proposal, choice, excess, increment, tilt

# Outcomes in a thread's block, and blocks between reports. Fewer cancels sooner, and leaves threads idler.
_BLOCK_WORK, _ROUND_BLOCKS = 1e6, 64
# A uniform number has too few digits to land on a less likely outcome.
_LEAST_PROBABILITY = 1e-12


class _Frontier(NamedTuple):
    """The states that can be reached, at this time and the next."""

    states: IntArray
    totals: FloatArray  # By state, the most that can have been collected on arriving, or else −∞.
    presences: FloatArray  # By state, the probability that the proposal is there.


@dataclass(frozen=True, eq=False)
class InformationRelaxation:
    increments: Increments
    proposal: Proposal
    importance: float  # The proposal's mean importance from the start. With none, no path is tilted.
    undrawable: float  # That of the outcomes that are too unlikely to draw.

    @classmethod
    def of(cls, increments: Increments) -> Self:
        """An increment counts as large if its importance passes the mean sum over a path."""
        ordinary = float(Proposal.of(increments, 0.0, 0.0).importance[0, increments.start])
        whole = float(Proposal.of(increments, ordinary, 0.0).importance[0, increments.start])
        proposal = Proposal.of(increments, ordinary, _LEAST_PROBABILITY)
        importance = float(proposal.importance[0, increments.start])
        return cls(increments, proposal, importance, max(whole - importance, 0.0))

    @property
    def work(self) -> int:
        return len(self.increments.of_pairs) * (len(self.increments.rows.successors) + 10)

    def gain(self, count: int, seed: list[int]) -> Estimate:
        """Estimate what foresight gains over the optimum."""
        gains, met = self._sample(count, seed)
        weights = 2 / (1 + met / self.importance) if self.importance else np.ones(count)
        weights /= weights.mean()
        value = float(weights @ gains) / count
        sampled = Estimate.of(weights * (gains - value)).std_error
        # A large increment that no path met would have added about this much, so 0 ± 0 is only for a sure 0.
        unmet = (self.proposal.threshold + 2 * self.importance) / count
        return Estimate(value=value, std_error=math.hypot(sampled, unmet, self.undrawable))

    def _sample(self, count: int, seed: list[int]) -> tuple[FloatArray, FloatArray]:
        """Return each path's gain, and the proposal's mean importance on it."""
        gains, met = np.empty(count), np.empty(count)
        horizon, state_count = self.increments.of_arrivals.shape
        parts, shape = blocks(count, math.ceil(_BLOCK_WORK / self.work)), (2, state_count)

        def run(part: slice) -> None:
            generator = np.random.default_rng([*seed, part.start])
            noise = generator.random((part.stop - part.start, horizon))
            if self.importance:
                picks = generator.random((generator.binomial(len(noise), 0.5), horizon))
                tilt(self.increments, self.proposal, picks, noise)
            frontier = _Frontier(np.empty(shape, np.int32), np.full(shape, -np.inf), np.zeros(shape))
            _solve_paths(self.increments, self.proposal, noise, frontier, gains[part], met[part])

        for batch in blocks(len(parts), _ROUND_BLOCKS):
            parallel_map(run, parts[batch])
            progress.report(batch.stop / len(parts), "solving paths")
        return gains, met


@kernel(reorder=False)
def _solve_paths(
    increments: Increments,
    proposal: Proposal,
    noise: FloatArray,
    frontier: _Frontier,
    gains: FloatArray,
    met: FloatArray,
) -> None:
    """Carry the frontier forward. A path's gain is its best total, less that of the optimal policy."""
    first_pair, rows, start = increments.first_pair, increments.rows, increments.start
    horizon = noise.shape[1]
    reached, totals, presences = frontier
    for path in range(len(gains)):
        reached[0, 0], totals[0, start], presences[0, start] = start, 0.0, 1.0
        count, best, importance = 1, -math.inf, 0.0
        for time in range(horizon + 1):
            now, following, next_count = time % 2, 1 - time % 2, 0
            for state in reached[now, :count]:
                so_far, presence = totals[now, state], presences[now, state]
                totals[now, state], presences[now, state] = -math.inf, 0.0
                if time == horizon or first_pair[state] == first_pair[state + 1]:
                    best = max(best, so_far)
                    continue
                for pair in range(first_pair[state], first_pair[state + 1]):
                    outcome = _outcome_at(rows, pair, noise[path, time])
                    amount, successor = increment(increments, time, pair, outcome), rows.successors[outcome]
                    if so_far + amount > totals[following, successor]:
                        if totals[following, successor] == -math.inf:
                            reached[following, next_count] = successor
                            next_count += 1
                        totals[following, successor] = so_far + amount
                    if presence > 0 and rows.probabilities[outcome] >= proposal.least_probability:
                        share = presence * choice(proposal, time, state, pair)
                        presences[following, successor] += share
                        is_optimal = pair == increments.optimal_pairs[time, state]
                        importance += share * excess(amount, is_optimal, proposal.threshold)
            count = next_count
        gains[path], met[path] = max(best - _optimal_total(increments, noise[path]), 0.0), importance


@kernel(reorder=False)
def _optimal_total(increments: Increments, noise: FloatArray) -> float:
    state, total = increments.start, 0.0
    for time in range(len(noise)):
        pair = increments.optimal_pairs[time, state]
        if pair < 0:
            break
        outcome = _outcome_at(increments.rows, pair, noise[time])
        state, total = increments.rows.successors[outcome], total + increment(increments, time, pair, outcome)
    return total


@kernel(reorder=False)
def _outcome_at(rows: Rows, pair: int, uniform: float) -> int:
    outcome, last = rows.first_outcome[pair], rows.first_outcome[pair + 1] - 1
    while outcome < last and uniform >= rows.probabilities[unsigned(outcome)]:
        uniform -= rows.probabilities[unsigned(outcome)]
        outcome += 1
    return int(outcome)
