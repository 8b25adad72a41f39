"""The distribution of the total by simulation, with bands that hold together at a stated confidence.

A quantile's band lies between two order statistics, whatever the distribution. A CVaR's is normal. The exact
variance of the total is known, and what the sample lacks of it is added to the tail's, so that the band also
covers a loss too rare to be drawn.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.estimates import Goal, quantile, run_size
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.core.limits import check_size
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.models.rows import drawn_outcome
from solvers.mdp.policies.outcome.process import Moves, Process
from solvers.mdp.policies.outcome.totals import Totals

# Steps of all the paths together, which take a few seconds, and the fewest and the most paths.
_MOST_STEPS, _FEWEST_PATHS, _MOST_PATHS = 4e8, 2000, 4e6
# About this many standard errors of the mean make the widest band, at the usual levels.
_BAND_ERRORS = 12.0
# The share of the tolerance that goes to the rest after the last step.
_CUT_SHARE = 0.05
# Each block of paths has its own stream of draws, and takes about this many at a time.
_BLOCK = 1 << 15


class Sampled(NamedTuple):
    totals: Totals
    movement: float  # The most by which the total of any path has moved.

    def bands(self, levels: FloatArray, std: float, confidence: float) -> tuple[FloatArray, FloatArray]:
        """Return a low and a high for each quantile, and for each CVaR. An end may be infinite."""
        from scipy.stats import binom  # It takes half a second to import.

        totals, count = self.totals, len(self.totals.amounts)
        miss = (1 - confidence) / (2 * len(levels))  # For each band (Bonferroni).
        ranks = binom.ppf([miss / 2, 1 - miss / 2], count, levels[:, None]).astype(np.int64) + np.arange(2)
        quantiles = np.concatenate([[-np.inf], totals.amounts, [np.inf]])[ranks]
        unseen = max(std**2 - float(totals.amounts.var()), 0)
        variances = np.array([totals.overruns(each).var() for each in totals.quantiles(levels)]) + unseen
        reach = quantile(1 - miss) * np.sqrt(variances / count) / totals.tail_shares(levels)
        cvar = totals.cvar(levels)[:, None] + np.outer(reach, [-1, 1])
        # A tail's mean is no better than its quantile.
        bad = int(totals.is_cost)
        cvar[:, bad] = (np.maximum if totals.is_cost else np.minimum)(cvar[:, bad], quantiles[:, bad])
        widening = np.array([-self.movement, self.movement])
        return quantiles + widening, cvar + widening


def sampled(process: Process, tolerance: float, seed: int) -> Sampled:
    cut = process.cut(_CUT_SHARE * tolerance)
    steps = cut or max(process.duration, 1)
    goal = Goal(tolerance / _BAND_ERRORS, min(_MOST_STEPS / steps, _MOST_PATHS))
    count = run_size(process.std, goal, fewest=_FEWEST_PATHS)
    check_size("steps", count * steps, "/outcome")
    parts = blocks(count, _BLOCK)
    generators = np.random.default_rng(seed).spawn(len(parts))
    groups = [
        _Paths(process.start, part.stop - part.start, own)
        for part, own in zip(parts, generators, strict=True)
    ]
    time, moves = 0, None
    while time != cut and (live_count := max(group.live_count for group in groups)):
        moves, earlier = process.moves(time), moves
        if moves is not earlier:
            cumulative = np.append(0.0, moves.rows.probabilities.cumsum())
        stop = time + (1 if process.varies else max(4 * _BLOCK // live_count, 1))
        discounts = process.discount ** np.arange(time, min(stop, cut or stop), dtype=np.float64)
        parallel_map(partial(_Paths.advance, moves=moves, cumulative=cumulative, discounts=discounts), groups)
        time += len(discounts)
        progress.report(time / cut if cut else 1 - live_count / parts[0].stop, "sampling the totals")
    final = process.discount**time * process.values_at(time)
    amounts = np.sort(np.concatenate([group.totals + final.take(group.states) for group in groups]))
    totals = Totals(amounts, np.full(count, 1 / count), process.problem.model.sign < 0, process.lattice)
    return Sampled(totals, process.cut_error(time) if time == cut else 0.0)


class _Paths:
    """Those that have not ended come first."""

    def __init__(self, start: FloatArray, count: int, generator: np.random.Generator) -> None:
        self.states, self.totals = generator.choice(len(start), count, p=start), np.zeros(count)
        self.live_count, self._generator = count, generator

    def advance(self, moves: Moves, cumulative: FloatArray, discounts: FloatArray) -> None:
        draws = self._generator.random((len(discounts), self.live_count))
        _advance(moves, cumulative, discounts, draws, self.states, self.totals)
        self.live_count = _put_first(moves.has_ended, self.live_count, self.states, self.totals)


@kernel(reorder=False)
def _advance(
    moves: Moves,
    cumulative: FloatArray,
    discounts: FloatArray,
    draws: FloatArray,
    states: IntArray,
    totals: FloatArray,
) -> None:
    for step in range(len(discounts)):
        for path in range(draws.shape[1]):
            outcome = drawn_outcome(moves.rows.first_outcome, cumulative, states[path], draws[step, path])
            states[path] = moves.rows.successors[outcome]
            totals[path] += discounts[step] * moves.paid[outcome]


@kernel(reorder=False)
def _put_first(has_ended: BoolArray, count: int, states: IntArray, totals: FloatArray) -> int:
    """Move the paths that go on to the front, and return how many they are."""
    for path in range(count - 1, -1, -1):
        if has_ended[unsigned(states[path])]:
            count -= 1
            states[path], states[count] = states[count], states[path]
            totals[path], totals[count] = totals[count], totals[path]
    return count
