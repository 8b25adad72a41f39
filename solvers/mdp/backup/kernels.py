"""The compiled loops of the Bellman backup."""

import math
from typing import NamedTuple

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import signed, unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.backup.nature import Nature, add_shifts, robust_mean
from solvers.mdp.backup.rows import AHEAD, Rows, mean_value, prefetch_row, scattered_mean

_STATES_AHEAD = 6


class Terms(NamedTuple):
    first_pair: IntArray
    rows: Rows
    rewards: FloatArray
    discount: float
    ceilings: FloatArray  # By pair, the most that it can be worth, less the drift. Empty if none is skipped.


class Choices(NamedTuple):
    """What a backup writes, by state. The last two are empty if they are not wanted."""

    backed_up: FloatArray
    pairs: IntArray
    runners_up: IntArray
    margins: FloatArray


@inline
def pair_value(
    rows: Rows, rewards: FloatArray, nature: Nature | None, pair: int, values: FloatArray, discount: float
) -> float:
    if nature is None:
        return float(rewards[unsigned(pair)] + discount * mean_value(rows, pair, values))
    return float(rewards[unsigned(pair)] + robust_mean(rows, nature, pair, values, discount))


class _Ranking(NamedTuple):
    """The two best pairs of a state among those seen so far, and their values."""

    best_pair: int
    best: float
    second_pair: int
    second: float


@inline
def _ranked(ranking: _Ranking, pair: int, value: float) -> _Ranking:
    best_pair, best, second_pair, second = ranking
    # Sums, since branches here would miss as often as not.
    swap = (pair - best_pair) * (value > best)
    loser_pair, loser = pair - swap, min(value, best)
    second_pair += (loser_pair - second_pair) * (loser > second)
    return _Ranking(best_pair + swap, max(value, best), second_pair, max(loser, second))


@inline
def _choose(choices: Choices, state: int, ranking: _Ranking, held: float, tie: float, ranks: bool) -> bool:
    """The state keeps its pair, worth `held`, unless the best gains more than a tie. Say if it changes."""
    best_pair, best, second_pair, second = ranking
    changes = best - held > tie
    pair = best_pair if changes else choices.pairs[state]
    choices.pairs[state], choices.backed_up[state] = pair, max(best, held)
    if ranks:
        runner_up, margin = (second_pair, best - second) if pair == best_pair else (best_pair, 0.0)
        choices.runners_up[state], choices.margins[state] = runner_up, margin if runner_up >= 0 else math.nan
    return changes


@kernel(reorder=False)
def back_up_all(
    terms: Terms, values: FloatArray, drift: float, tie: float, choices: Choices, first: int, last: int
) -> int:
    """Back up a range of states from all their pairs. Return how many change pair."""
    # Each call is compiled for its own flags, and so sheds the work that it does not need.
    if len(choices.margins):
        return _scan(terms, values, drift, tie, choices, first, last, True, len(terms.ceilings) > 0)
    if len(terms.ceilings):
        return _scan(terms, values, drift, tie, choices, first, last, False, True)
    return _scan(terms, values, drift, tie, choices, first, last, False, False)


@inline
def _scan(
    terms: Terms,
    values: FloatArray,
    drift: float,
    tie: float,
    choices: Choices,
    first: int,
    last: int,
    ranks: bool,
    notes: bool,
) -> int:
    """If it `ranks`, it finds runners-up. If it `notes`, it keeps the ceilings for later backups."""
    first_pair, rows, rewards, discount, ceilings = terms
    change_count = 0
    for state in range(unsigned(first), unsigned(last)):
        ranking = _Ranking(-1, -math.inf, -1, -math.inf)
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + unsigned(1)])):
            value = rewards[pair] + discount * scattered_mean(rows, pair, values)
            if notes:
                ceilings[pair] = value - drift
            ranking = _ranked(ranking, signed(pair), value)
        held_pair, held = choices.pairs[state], ranking.best
        if held_pair < 0:
            held = discount * values[state]
        elif held_pair != ranking.best_pair:
            held = rewards[unsigned(held_pair)] + discount * scattered_mean(rows, held_pair, values)
        change_count += _choose(choices, state, ranking, held, tie, ranks)
    return change_count


@kernel(reorder=False)
def back_up_promising(
    terms: Terms,
    nature: Nature | None,
    looks_ahead: bool,
    values: FloatArray,
    drift: float,
    tie: float,
    choices: Choices,
    first: int,
    last: int,
) -> int:
    """Do the same from the pairs whose ceilings reach the best value so far, or the second best if wanted."""
    first_pair, rows, rewards, discount, ceilings = terms
    ranks, change_count = len(choices.margins) > 0, 0
    for state in range(first, last):
        if looks_ahead and state + _STATES_AHEAD < last:
            _prefetch_state(terms, choices.pairs, state + _STATES_AHEAD)
        start, stop = first_pair[unsigned(state)], first_pair[unsigned(state + 1)]
        held_pair, held = choices.pairs[unsigned(state)], discount * values[unsigned(state)]
        ranking = _Ranking(-1, -math.inf, -1, -math.inf)
        if held_pair >= 0:
            # Good pairs that come first raise the bar for the others. No ceiling lets them come twice.
            held = pair_value(rows, rewards, nature, held_pair, values, discount)
            ranking, ceilings[unsigned(held_pair)] = _ranked(ranking, held_pair, held), -math.inf
        rival_pair = _most_promising(ceilings, start, stop, held_pair) if ranks and looks_ahead else -1
        rival = -math.inf
        if rival_pair >= 0:
            rival = pair_value(rows, rewards, nature, rival_pair, values, discount)
            ranking, ceilings[unsigned(rival_pair)] = _ranked(ranking, rival_pair, rival), -math.inf
        bar = (ranking.second if ranks else ranking.best) - drift
        for pair in range(start, stop):
            if ceilings[unsigned(pair)] > bar:
                value = pair_value(rows, rewards, nature, pair, values, discount)
                ranking, ceilings[unsigned(pair)] = _ranked(ranking, pair, value), value - drift
                bar = (ranking.second if ranks else ranking.best) - drift
        if rival_pair >= 0:
            ceilings[unsigned(rival_pair)] = rival - drift
        if held_pair >= 0:
            ceilings[unsigned(held_pair)] = held - drift
        change_count += _choose(choices, unsigned(state), ranking, held, tie, ranks)
    return change_count


@inline
def _prefetch_state(terms: Terms, pairs: IntArray, state: int) -> None:
    """Fetch the rows that are likeliest to be read."""
    start, stop = terms.first_pair[unsigned(state)], terms.first_pair[unsigned(state + 1)]
    prefetch_row(terms.rows, pairs[unsigned(state)])
    prefetch_row(terms.rows, _most_promising(terms.ceilings, start, stop, pairs[unsigned(state)]))


@inline
def _most_promising(ceilings: FloatArray, start: int, stop: int, held_pair: int) -> int:
    """Return the pair with the highest ceiling but for the held one, or -1."""
    highest, height = -1, -math.inf
    for pair in range(start, stop):
        ceiling = -math.inf if pair == held_pair else ceilings[unsigned(pair)]
        highest = pair if ceiling > height else highest
        height = max(height, ceiling)
    return highest


@kernel(reorder=False)
def value_pairs(
    rows: Rows,
    rewards: FloatArray,
    nature: Nature | None,
    discount: float,
    values: FloatArray,
    pairs: IntArray,
    worth: FloatArray,
    replies: Rows,
    first: int,
    last: int,
) -> None:
    for position in range(first, last):
        prefetch_row(rows, pairs[min(position + AHEAD, last - 1)])
        pair = pairs[position]
        worth[position] = pair_value(rows, rewards, nature, pair, values, discount) if pair >= 0 else math.nan
        if nature is not None:  # noqa: SIM102  (numba drops the branch only if this test stands alone.)
            if len(replies.first_outcome) and pair >= 0:
                start, stop = replies.first_outcome[position], replies.first_outcome[position + 1]
                add_shifts(rows, nature, pair, replies.probabilities[start:stop])


@kernel(reorder=False)
def shape(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    discount: float,
    values: FloatArray,
    shaped: FloatArray,
    sizes: FloatArray,
    first: int,
    last: int,
) -> None:
    """shaped = r − (1 − γ)·V(s) + γ·Σ p·(V(s') − V(s)), and `sizes` sums the sizes of that sum's terms."""
    for state in range(first, last):
        leak = (1 - discount) * values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            mean, size = 0.0, 0.0
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                term = rows.probabilities[outcome] * (
                    values[unsigned(rows.successors[outcome])] - values[state]
                )
                mean += term
                size += abs(term)
            shaped[pair] = rewards[pair] - leak + discount * mean
            sizes[pair] = size


@kernel()
def richest(first_pair: IntArray, rewards: FloatArray, values: FloatArray, pairs: IntArray) -> None:
    for state in range(len(pairs)):
        best_pair, best = -1, -math.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            if rewards[unsigned(pair)] > best:
                best_pair, best = pair, rewards[unsigned(pair)]
        pairs[state], values[state] = best_pair, best if best_pair >= 0 else 0.0
