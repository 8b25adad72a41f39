"""The compiled loops of the Bellman backup."""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.robust.nature import Nature, add_shifts, robust_mean
from solvers.mdp.rows import AHEAD, Rows, mean_value, prefetch_row

_STATES_AHEAD = 6
# Subtracted from the held pair's value where all pairs are valued: a look-up, since a branch would miss.
_NO_RIVAL = np.array([0.0, math.inf])


class Terms(NamedTuple):
    first_pair: IntArray
    rows: Rows
    rewards: FloatArray
    discount: float
    looks_ahead: bool  # Whether rows are long enough, and many enough, to be worth fetching early.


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


@kernel(reorder=False)
def back_up(
    terms: Terms,
    nature: Nature | None,
    values: FloatArray,
    ceilings: FloatArray,
    drift: float,
    tie: float,
    skips: bool,
    choices: Choices,
    first: int,
    last: int,
) -> int:
    """Back up a range of states. Return how many change pair."""
    first_pair, rows, rewards, discount, looks_ahead = terms
    ranks, looks_ahead = len(choices.margins) > 0, looks_ahead and skips
    change_count = 0
    for state in range(first, last):
        if looks_ahead and state + _STATES_AHEAD < last:
            _prefetch_state(terms, ceilings, choices.pairs, state + _STATES_AHEAD)
        here = unsigned(state)
        held_pair, rival_pair, rival = choices.pairs[here], -1, -math.inf
        held = discount * values[here]
        if held_pair >= 0:
            held = pair_value(rows, rewards, nature, held_pair, values, discount)
            ceilings[unsigned(held_pair)] = -math.inf
        second_pair, second = held_pair, held
        bar = -math.inf if ranks else held - drift
        start, stop = first_pair[here], first_pair[unsigned(state + 1)]
        if ranks and looks_ahead:
            # A good rival early raises the bar for the others.
            rival_pair = _most_promising(ceilings, start, stop, held_pair)
            if rival_pair >= 0:
                rival = pair_value(rows, rewards, nature, rival_pair, values, discount)
                bar, ceilings[unsigned(rival_pair)] = min(rival, held) - drift, -math.inf
        seed_pair, seed = rival_pair, rival
        for pair in range(start, stop):
            if not skips or ceilings[unsigned(pair)] > bar:
                value = pair_value(rows, rewards, nature, pair, values, discount)
                ceilings[unsigned(pair)] = value - drift
                value -= _NO_RIVAL[int(pair == held_pair)]
                if ranks and min(value, rival) > second:
                    second_pair, second = (rival_pair, rival) if value > rival else (pair, value)
                rival_pair, rival = pair if value > rival else rival_pair, max(value, rival)
                bar = (min(rival, second) if ranks else max(rival, held)) - drift
        if seed_pair >= 0:
            ceilings[unsigned(seed_pair)] = seed - drift
        if held_pair >= 0:
            ceilings[unsigned(held_pair)] = held - drift
        changes = rival - held > tie
        choices.pairs[here] = rival_pair if changes else held_pair
        change_count += changes
        if ranks:
            choices.runners_up[here] = second_pair if changes else rival_pair
            margin = rival - second if changes else max(held - rival, 0.0)
            choices.margins[here] = margin if rival_pair >= 0 else math.nan
        choices.backed_up[here] = max(held, rival)
    return change_count


@inline
def _prefetch_state(terms: Terms, ceilings: FloatArray, pairs: IntArray, state: int) -> None:
    """Fetch the rows that are likeliest to be read."""
    start, stop, held_pair = (
        terms.first_pair[unsigned(state)],
        terms.first_pair[unsigned(state + 1)],
        pairs[unsigned(state)],
    )
    prefetch_row(terms.rows, held_pair)
    prefetch_row(terms.rows, _most_promising(ceilings, start, stop, held_pair))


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
