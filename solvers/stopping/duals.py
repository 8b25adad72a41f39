"""Upper bounds by martingale duality (Rogers, Haugh-Kogan), with nested paths (Andersen-Broadie).

For any martingale M from 0, the optimum is at most E max over k of (h_k − M_k).

Take any values L_k, with L = h at the last date, and let Q_k be an unbiased estimate of E_k L_k₊₁ from
inner paths. Then M has the increments L_k₊₁ − Q_k, and

    h_k − M_k = Q₀ + (h_k − L_k) + Σ over 0 < j < k of (Q_j − L_j).

The mean of the greatest of these, less Q₀, is the excess measured here. Noise in Q only raises it, since
each inner sample has its size fixed before it is drawn. Dates at which stopping pays nothing are left
out of the maximum, which loses nothing: an optimal policy never needs them.

A problem's bonus is added to h in the maximum alone, and M stays as it is. Under a tilt the outer paths are
weighted, and the inner ones are plain.
"""

from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.random_normals import PathIds, Singles, Stream, path_ids
from solvers.core.threads import blocks, parallel_map
from solvers.stopping.policy import Outcome, PathStarts, Policy, follow
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.sampling import Measure, SampleMean, grouped_for, sample_mean
from solvers.stopping.state_block import StateBlock
from solvers.stopping.tilting import PathsAtDate

# Two mirrored pairs: fewer would be cheaper, and their noise would raise the bound.
_LEAST_INNER_BITS = 2
# Inner paths are enough for the fitted margin to stand this many of their standard errors from 0.
_CLEARANCE = 3.0
# Outer paths are taken in batches that hold about so many numbers, and whose inner paths can be numbered.
_BATCH_NUMBERS = 2**23
_BATCH_PATHS = 2**16


class _Branching(NamedTuple):
    """The outer paths that branch at one date: each into 2^`bits` inner paths."""

    step: int
    paths: IntArray
    states: Singles
    bits: IntArray
    # Without the bonus, and with it.
    rewards: Singles
    # L where it is known, and NaN where it is the inner mean itself.
    values: Singles


def foresight(problem: StoppingProblem) -> Measure:
    """Measure E max h, the bound with no martingale."""

    def run(stream: Stream, ids: PathIds) -> Outcome:
        best = np.zeros((2, len(ids)), np.float32)
        for reached in problem.walk(stream, ids, problem.source.start(ids)):
            if problem.can_stop[reached.step]:
                best = np.maximum(
                    best, _rewards(problem, StateBlock.of(problem, reached.step, reached.states))
                )
        return _outcome(problem, best * problem.weights(reached.motion, reached.time))

    return lambda stream, paths: sample_mean(problem, run, stream, paths)


def excess(
    problem: StoppingProblem, policy: Policy, inner_bits: int, *, is_nested: bool, stride: int = 1
) -> Measure:
    """Measure the dual bound less Q₀, with at most 2^`inner_bits` inner paths from a state.

    If `is_nested`, L is the policy's own value (Andersen-Broadie): Q₀ is then the lower bound, and inner
    paths run until the policy stops them. Otherwise L is the fitted value, and they run to the next date.
    A `stride` tries only every so many of the dates where the policy waits: an estimate, not a bound.
    """

    def measure(stream: Stream, paths: int) -> SampleMean:
        outer = grouped_for(stream.child(0), paths)
        size = min(max(_BATCH_NUMBERS // (problem.last * (problem.source.width + 6)), 1), _BATCH_PATHS)
        excesses = []
        for rows in blocks(paths, size):
            branchings, ends = _branchings(
                problem, policy, outer, path_ids(rows), inner_bits, is_nested, stride
            )
            inner = stream.child(1, rows.start).grouped(inner_bits)
            with progress.portion(rows.start / paths, rows.stop / paths):
                means = _inner_means(problem, policy, inner, branchings, is_nested)
            greatest = _greatest(branchings, means, problem.final_bonus(ends.states))
            excesses.append(greatest * problem.weights(ends.motion, ends.time))
        return SampleMean.of(_outcome(problem, np.hstack(excesses)), outer)

    return measure


def _rewards(problem: StoppingProblem, block: StateBlock) -> Singles:
    """Return the reward without the bonus, and with it."""
    bonus = 0.0 if problem.bonus is None else problem.bonus(block.step, block.states)
    return np.array([block.reward, block.reward + bonus])


def _outcome(problem: StoppingProblem, maxima: Singles) -> Outcome:
    plain, raised = maxima
    return Outcome(raised, np.zeros(problem.last + 1, np.int64), bonus=float((raised - plain).mean()))


def _branchings(
    problem: StoppingProblem,
    policy: Policy,
    stream: Stream,
    ids: PathIds,
    most_bits: int,
    is_nested: bool,
    stride: int,
) -> tuple[list[_Branching], PathsAtDate]:
    """Walk the outer paths. Return where they branch, and where they end."""
    branchings = []
    for reached in problem.walk(stream, ids, problem.source.start(ids)):
        step, states = reached.step, reached.states
        if step == problem.last or not problem.can_stop[step]:
            continue
        stage, block = policy.stages[step], StateBlock.of(problem, step, states)
        rewards, pays = _rewards(problem, block), block.reward > 0
        if is_nested:
            margins = stage.margins(block)
            stops = pays & (margins > 0)
            paths = np.flatnonzero((rewards[1] > 0) & (stops | ((ids + step) % stride == 0)))
            values = np.where(stops, block.reward, np.float32("nan"))
            clearance = np.where(pays, np.abs(margins, dtype=np.float64) + 1e-30, np.inf)
            bits = _inner_bits(_CLEARANCE * stage.noise * block.description.scale / clearance, most_bits)
        else:
            values = stage.decide(block, can_stop=True)[1]
            paths, bits = np.arange(len(ids)), np.full(len(ids), most_bits)
        states_there, rewards_there = states.take(paths, axis=1), rewards.take(paths, axis=1)
        branchings.append(_Branching(step, paths, states_there, bits[paths], rewards_there, values[paths]))
    return branchings, reached


def mean_inner_paths(most_bits: int) -> float:
    """Return the most that nested samples hold on average."""
    return float(32 + 2**most_bits / 8)


def _inner_bits(noise_per_margin: FloatArray, most_bits: int) -> IntArray:
    """Give close calls more paths, but fewer to all if most calls are close."""
    wanted = np.ceil(2 * np.log2(noise_per_margin + 1)).clip(_LEAST_INNER_BITS, most_bits)
    while np.exp2(wanted).mean() > mean_inner_paths(most_bits):
        wanted = np.minimum(wanted, wanted.max() - 1)
    return np.asarray(wanted.astype(np.int64))


def _inner_means(
    problem: StoppingProblem, policy: Policy, stream: Stream, branchings: list[_Branching], is_nested: bool
) -> list[FloatArray]:
    """Return Q for each branching. A state's inner paths are one group of the stream, or its first part."""
    if not branchings:
        return []
    lengths = [len(branching.paths) for branching in branchings]
    origins = np.repeat([branching.step for branching in branchings], lengths)
    first_ids = np.concatenate([branching.paths for branching in branchings]) << stream.group_bits
    states = np.hstack([branching.states for branching in branchings])
    counts = 2 ** np.concatenate([branching.bits for branching in branchings])
    # Blocks of inner paths may span several dates, unless each date has an end of its own.
    numbers = (np.cumsum(counts) - counts) // problem.block_size + (0 if is_nested else origins)
    edges = [*np.flatnonzero(np.diff(numbers, prepend=-1)), len(counts)]

    def run(number: int) -> FloatArray:
        progress.report(number / len(edges), "branching paths for the upper bound")
        rows = slice(edges[number], edges[number + 1])
        sizes = counts[rows]
        firsts = np.cumsum(sizes) - sizes
        ids = (np.repeat(first_ids[rows] - firsts, sizes) + np.arange(sizes.sum())).astype(np.uint32)
        starts = PathStarts(ids, np.repeat(states[:, rows], sizes, axis=1), np.repeat(origins[rows], sizes))
        end = None if is_nested else problem.next_exercise(origins[rows.start])
        returns = follow(problem, policy, stream.child(number), starts, end).returns
        return np.asarray(np.add.reduceat(returns, firsts, dtype=np.float64) / sizes)

    means = np.concatenate([np.empty(0), *parallel_map(run, range(len(edges) - 1))])
    return np.split(means, np.cumsum(lengths)[:-1])


def _greatest(branchings: list[_Branching], means: list[FloatArray], final_bonus: Singles) -> Singles:
    """Return each path's excess, without the bonus and with it."""
    best, drift = np.full((2, len(final_bonus)), -np.inf), np.zeros(len(final_bonus))
    for branching, mean in zip(branchings, means, strict=True):
        paths, rewards = branching.paths, branching.rewards
        values = np.where(np.isnan(branching.values), mean, branching.values)
        excesses = np.where(rewards > 0, rewards - values + drift[paths], -np.inf)
        for row, candidates in zip(best, excesses, strict=True):
            row[paths] = np.maximum(row[paths], candidates)
        drift[paths] += mean - values
    return np.asarray(np.maximum(best, [drift, drift + final_bonus]), np.float32)
