"""The compiled loops of the Bellman backup."""

import math
from typing import NamedTuple

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import signed, unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.backup.nature import Nature, add_shifts, robust_mean
from solvers.mdp.models.rows import (
    AHEAD,
    Rows,
    mean_value,
    outcomes_of,
    prefetch_row,
    scattered_mean,
    successor_of,
)


class Terms(NamedTuple):
    """A model's part in a backup. Nature is passed apart, so that kernels without it compile none of it."""

    first_pair: IntArray
    rows: Rows
    rewards: FloatArray
    discount: float
    upper_bounds: FloatArray  # For action elimination: on each pair's value, less the drift. Or else empty.


class Backup(NamedTuple):
    """What one backup reads, and what it writes by state. The last two are empty if they are not wanted."""

    values: FloatArray
    drift: float  # For action elimination.
    tie: float  # A state keeps its pair unless another gains more than this.
    backed_up: FloatArray
    pairs: IntArray
    runners_up: IntArray
    margins: FloatArray


@inline
def pair_value(terms: Terms, nature: Nature | None, pair: int, values: FloatArray) -> float:
    """Q(s,a) = r(s,a) + γ·E V(s')."""
    reward = terms.rewards[unsigned(pair)]
    if nature is None:
        return float(reward + terms.discount * mean_value(terms.rows, pair, values))
    return float(reward + robust_mean(terms.rows, nature, pair, values, terms.discount))


class Ranking(NamedTuple):
    """The two best pairs of a state among those seen so far, and their values."""

    best_pair: int
    best: float
    second_pair: int
    second: float


@inline
def ranked(ranking: Ranking, pair: int, value: float) -> Ranking:
    best_pair, best, second_pair, second = ranking
    # Sums, since branches here would miss as often as not.
    swap = (pair - best_pair) * (value > best)
    loser_pair, loser = pair - swap, min(value, best)
    second_pair += (loser_pair - second_pair) * (loser > second)
    return Ranking(best_pair + swap, max(value, best), second_pair, max(loser, second))


@inline
def keep_best(backup: Backup, state: int, ranking: Ranking, held: float, ranks: bool) -> bool:
    """The state keeps its pair, worth `held`, unless the best gains more than a tie. Say if it changes."""
    best_pair, best, second_pair, second = ranking
    changes = best - held > backup.tie
    pair = best_pair if changes else backup.pairs[state]
    backup.pairs[state], backup.backed_up[state] = pair, max(best, held)
    if ranks:
        runner_up, margin = (second_pair, best - second) if pair == best_pair else (best_pair, 0.0)
        backup.runners_up[state], backup.margins[state] = runner_up, margin if runner_up >= 0 else math.nan
    return changes


@kernel(reorder=False)
def back_up_all(terms: Terms, backup: Backup, first: int, last: int) -> int:
    """Back up a range of states from all their pairs. Return how many change pair."""
    # Each call is compiled for its own flags, and so sheds the work that it does not need.
    if len(backup.margins):
        return _scan(terms, backup, first, last, True, len(terms.upper_bounds) > 0)
    if len(terms.upper_bounds):
        return _scan(terms, backup, first, last, False, True)
    return _scan(terms, backup, first, last, False, False)


@inline
def _scan(terms: Terms, backup: Backup, first: int, last: int, ranks: bool, keeps_bounds: bool) -> int:
    first_pair, rows, rewards, discount, upper_bounds = terms
    values, change_count = backup.values, 0
    for state in range(unsigned(first), unsigned(last)):
        ranking = Ranking(-1, -math.inf, -1, -math.inf)
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + unsigned(1)])):
            value = rewards[pair] + discount * scattered_mean(rows, pair, values)
            if keeps_bounds:
                upper_bounds[pair] = value - backup.drift
            ranking = ranked(ranking, signed(pair), value)
        held_pair, held = backup.pairs[state], ranking.best
        if held_pair < 0:
            held = discount * values[state]
        elif held_pair != ranking.best_pair:
            held = rewards[unsigned(held_pair)] + discount * scattered_mean(rows, held_pair, values)
        change_count += keep_best(backup, state, ranking, held, ranks)
    return change_count


@kernel(reorder=False)
def value_pairs(
    terms: Terms,
    nature: Nature | None,
    values: FloatArray,
    pairs: IntArray,
    worth: FloatArray,
    replies: Rows,
    first: int,
    last: int,
) -> None:
    """Write each pair's value and, if `replies` has room, the probabilities that nature gives it."""
    for position in range(first, last):
        prefetch_row(terms.rows, pairs[min(position + AHEAD, last - 1)])
        pair = pairs[position]
        worth[position] = pair_value(terms, nature, pair, values) if pair >= 0 else math.nan
        if nature is not None:  # noqa: SIM102  (numba drops the branch only if this test stands alone.)
            if len(replies.first_outcome) and pair >= 0:
                start, stop = replies.first_outcome[position], replies.first_outcome[position + 1]
                add_shifts(terms.rows, nature, pair, replies.probabilities[start:stop])


@kernel(reorder=False)
def shape(
    terms: Terms, values: FloatArray, shaped: FloatArray, sizes: FloatArray, first: int, last: int
) -> None:
    """shaped = r − (1 − γ)·V(s) + γ·Σ p·(V(s') − V(s)), and `sizes` sums the sizes of that sum's terms."""
    first_pair, rows, rewards, discount, _ = terms
    for state in range(first, last):
        decay = (1 - discount) * values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            mean, size = 0.0, 0.0
            for outcome in outcomes_of(rows, pair):
                change = values[unsigned(successor_of(rows, pair, outcome))] - values[state]
                term = rows.probabilities[outcome] * change
                mean += term
                size += abs(term)
            shaped[pair] = rewards[pair] - decay + discount * mean
            sizes[pair] = size


@kernel()
def maximise(first_pair: IntArray, scores: FloatArray, values: FloatArray, pairs: IntArray) -> None:
    for state in range(len(pairs)):
        best_pair, best = -1, -math.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            if scores[unsigned(pair)] > best:
                best_pair, best = pair, scores[unsigned(pair)]
        pairs[state], values[state] = best_pair, best if best_pair >= 0 else 0.0
