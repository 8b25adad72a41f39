"""Means over fresh paths, with honest standard errors.

Paths come in independent groups, and a group counts as one sample. A run's size is fixed by a pilot
before it is drawn, and the pilot is thrown away: stopping when the error looks small would bias both.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate, Goal, run_size
from solvers.core.random_normals import PathIds, Stream, path_ids
from solvers.core.threads import blocks, parallel_map
from solvers.stopping.policy import Outcome, PathStarts, Policy, follow, follow_plainly
from solvers.stopping.problem import StoppingProblem

# A run has at least so many groups, unless it has fewer paths.
GROUPS = 128
# A larger pilot sizes a run better, and is all waste where the run is small.
PILOT_PATHS = 2**13
# A pilot sizes a run of up to this many times its own paths; beyond that a larger pilot pays for itself.
_PILOT_REACH = 48
# The variances of the pilot and of the run are both estimates.
_SAFETY = 1.4
# A target this far below the best error within the limit gets a shorter run.
_HOPELESS = 6
# Where few paths are paid, a run takes enough for so many to be, up to this limit. With fewer it may see none
# of the larger rewards, and then its standard error is as far off as its mean.
_PAID_PATHS, _MOST_FOR_RARE = 128, 2**19
# More sections give a steadier error, and each has fewer paths to fit on.
_SECTIONS, _SECTION_PATHS = (2, 16), 64
_NO_BIASES = np.empty((0, 1))


class SampleMean(NamedTuple):
    """Independent `samples` of a mean, and the probability of stopping at each date."""

    samples: FloatArray
    stops: FloatArray
    paths: int
    # The share of the paths that stopped, counting one more so that it is never 0. A tilt raises it.
    paid_share: float = 1.0
    # The part of the mean that is due to the problem's bonus.
    bonus: float = 0.0
    # By row, samples of any errors that the mean is known to have.
    biases: FloatArray = _NO_BIASES

    @property
    def estimate(self) -> Estimate:
        return Estimate.of(self.samples)

    @classmethod
    def of(cls, outcome: Outcome, stream: Stream) -> Self:
        paths = len(outcome.returns)
        samples = _samples(_group_sums(outcome, stream), paths, stream)
        return cls(samples, _stops(outcome) / paths, paths, (outcome.stops.sum() + 1) / paths, outcome.bonus)


Measure = Callable[[Stream, int], SampleMean]


def section_count(paths: int) -> int:
    return int(np.clip(paths // _SECTION_PATHS, *_SECTIONS))


def sectioned(whole: SampleMean, sections: Sequence[SampleMean]) -> SampleMean:
    """Take the error from separate fits on equal sections of the paths, unless that would lower it.

    Fitted values are not independent samples: they all share the noise of their fit.
    """
    means = np.array([section.estimate.value for section in sections])
    by_section = whole._replace(samples=whole.estimate.value + means - means.mean())
    return max(whole, by_section, key=lambda mean: mean.estimate.std_error)


def grouped_for(stream: Stream, paths: int) -> Stream:
    return stream.grouped((paths // GROUPS).bit_length() - 1)


def sample_mean(
    problem: StoppingProblem, run: Callable[[Stream, PathIds], Outcome], stream: Stream, paths: int
) -> SampleMean:
    """Average what `run` returns for each block of paths."""
    stream = grouped_for(stream, paths)

    def add_up(rows: slice) -> tuple[FloatArray, Outcome]:
        progress.report(rows.start / paths, "following fresh paths")
        outcome = run(stream, path_ids(rows))
        return _group_sums(outcome, stream), outcome._replace(returns=np.empty(0))

    parts = blocks(paths, problem.block_size)
    sums, stops = np.zeros(math.ceil(paths / 2**stream.group_bits)), np.zeros(problem.last + 1)
    paid, bonus = 1, 0.0
    for rows, (block_sums, outcome) in zip(parts, parallel_map(add_up, parts), strict=True):
        sums[rows.start >> stream.group_bits :][: len(block_sums)] += block_sums
        stops += _stops(outcome) / paths
        paid, bonus = paid + outcome.stops.sum(), bonus + (rows.stop - rows.start) / paths * outcome.bonus
    return SampleMean(_samples(sums, paths, stream), stops, paths, paid / paths, bonus)


def policy_value(problem: StoppingProblem, policy: Policy, end: int | None = None) -> Measure:
    """Measure what the policy earns from the start: on fresh paths, a lower bound on the optimum."""

    def run(stream: Stream, ids: PathIds) -> Outcome:
        start = problem.source.start(ids)
        if problem.tilt is not None:
            return follow_plainly(problem, policy, stream, ids, start, end=end)
        return follow(problem, policy, stream, PathStarts(ids, start, np.zeros(len(ids), np.int64)), end)

    return lambda stream, paths: sample_mean(problem, run, stream, paths)


def within_reach(target: float, pilot: SampleMean, most_paths: int) -> float:
    """Return the target, unless the most paths would miss it by far: then it is not worth running them."""
    best = pilot.estimate.std_error * math.sqrt(pilot.paths / most_paths)
    return target if target * _HOPELESS > best else best * _HOPELESS


def paths_for_rare(pilot: SampleMean) -> float:
    """Return the fewest paths on which a policy's standard error can be trusted."""
    return min(_PAID_PATHS / pilot.paid_share, _MOST_FOR_RARE)


def measure_to(
    target: float,
    measure: Measure,
    stream: Stream,
    pilot: SampleMean,
    most_paths: int,
    least_paths: float = 0,
) -> SampleMean:
    """Measure afresh, with enough paths for a standard error of `target`, or else with the most allowed."""
    target, least_paths = within_reach(target, pilot, most_paths), max(least_paths, 2 * pilot.paths)

    def size(pilot: SampleMean, fewest: float) -> int:
        spread = pilot.estimate.std_error * math.sqrt(_SAFETY * pilot.paths)
        return run_size(spread, Goal(target, most_paths), fewest=min(fewest, most_paths))

    for attempt in range(4):
        paths = size(pilot, least_paths)
        if paths > _PILOT_REACH * pilot.paths:
            pilot = measure(stream.child(attempt, 0), min(paths // 16, _PILOT_REACH * pilot.paths))
            paths = size(pilot, max(2 * pilot.paths, least_paths))
        pilot = measure(stream.child(attempt, 1), paths)
        if pilot.estimate.std_error <= target or paths == most_paths:
            break
    return pilot


def _samples(sums: FloatArray, paths: int, stream: Stream) -> FloatArray:
    """The last group may be short, so restate the sums as samples with the ratio's mean and variance."""
    sizes = np.diff([*range(0, paths, 2**stream.group_bits), paths])
    mean = sums.sum() / paths
    return np.asarray(mean + (sums - sizes * mean) * len(sums) / paths)


def _stops(outcome: Outcome) -> FloatArray:
    return outcome.stops.astype(np.float64) if outcome.weighted_stops is None else outcome.weighted_stops


def _group_sums(outcome: Outcome, stream: Stream) -> FloatArray:
    firsts = np.arange(0, len(outcome.returns), 2**stream.group_bits)
    return np.add.reduceat(outcome.returns, firsts, dtype=np.float64)
