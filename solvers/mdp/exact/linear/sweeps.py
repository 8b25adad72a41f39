"""Solves a chain that mixes fast by sweeps (Richardson iteration): the Neumann series x = Σ (γP)ᵏ·b.

Unless the chain is absorbing, each term's constant part is taken out, which removes the mode that falls by γ.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes, unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.linear.chain import Chain, residual_span
from solvers.mdp.models.rows import AHEAD, LONG_ROW, Rows, in_blocks, mean_value, prefetch_row

# Sweeps are judged over this many: more judges better, and wastes more on a slow chain.
_WINDOW = 5
# A chain that mixes fast may start slowly, so its first sweeps are given up only if each leaves this share.
_STILL_RATE = 0.99
# Extrapolation costs a sweep. It is tried if the ratio moves by at most this share of its distance from 1,
# and kept if it leaves at most the second share of the residual.
_STEADY, _WORTH_EXTRAPOLATING = 0.2, 0.4
# Padding rows to one length saves mispredicted branches, and reads up to this many entries for each outcome.
_MOST_PADDING = 1.6
_NO_ROW = -2


class _Moves(NamedTuple):
    """The chain's matrix P: padded to rows of one length, or else, with no columns there, as it came."""

    successors: NDArray[np.uint32]
    probabilities: FloatArray
    rows: Rows
    pairs: IntArray

    @classmethod
    def with_room(cls, rows: Rows, pairs: IntArray, width: int) -> Self:
        return cls(np.empty((len(pairs), width), np.uint32), np.empty((len(pairs), width)), rows, pairs)


class Swept(NamedTuple):
    solution: FloatArray
    residual: FloatArray | None  # If the sweeps were given up.
    rate: float  # The share of the residual that each left.


class Sweeper:
    """Keeps the last chain's padded rows, since the next policy shares most of them."""

    def __init__(self) -> None:
        self._moves: _Moves | None = None

    def solve(
        self,
        chain: Chain,
        right_side: FloatArray,
        target: float,
        *,
        most: float = math.inf,
        patience: float = math.inf,
        damping: float = 1.0,
    ) -> Swept:
        """Sum the series, unless its rate says that this would take over `patience` more sweeps."""
        (moves, work), size = self._moves_of(chain), len(right_side)
        term, previous = chain.centred(right_side).copy(), np.empty(size)
        total, (low, high) = damping * term, extremes(term)
        spans = [residual_span(low, high, chain.is_absorbing)]
        while spans[-1] > target and len(spans) <= most:
            shift = 0.0 if chain.is_absorbing else (low + high) / 2 * (damping * chain.discount + 1 - damping)
            term, previous = previous, term
            sweep = partial(_sweep, moves, chain.discount, damping, shift, previous, term, total)
            lows, highs = zip(*in_blocks(sweep, size, work), strict=True)
            low, high = min(lows), max(highs)
            spans.append(residual_span(low, high, chain.is_absorbing))
            if len(spans) <= _WINDOW or spans[-1] <= target or patience == math.inf:
                continue
            rate = min(spans[-1] / spans[-1 - _WINDOW], 1) ** (1 / _WINDOW)
            if (len(spans) > 2 * _WINDOW or rate > _STILL_RATE) and spans[-1] * rate**patience > target:
                return Swept(total - term, term, rate)
            if len(spans) % _WINDOW == 1 and _extrapolate(chain, spans, previous, term, total):
                low, high = extremes(term)
                spans[-1] = residual_span(low, high, chain.is_absorbing)
        return Swept(total, None, (spans[-1] / spans[0]) ** (1 / (len(spans) - 1)) if len(spans) > 1 else 0.0)

    def _moves_of(self, chain: Chain) -> tuple[_Moves, int]:
        """Also return the work of one sweep, in outcomes."""
        if chain.rows.sharing is not None:
            return _Moves.with_room(chain.rows, chain.pairs, 0), int(chain.sweep_cost)
        size, width, moves = len(chain.pairs), _longest_row(chain.rows, chain.pairs), self._moves
        if width >= LONG_ROW or width * size > _MOST_PADDING * chain.outcome_count:
            chain = chain.packed()
            return _Moves.with_room(chain.rows, chain.pairs, 0), int(chain.sweep_cost)
        if moves is None or moves.rows is not chain.rows or moves.successors.shape[1] != width:
            moves = self._moves = _Moves.with_room(chain.rows, np.full(size, _NO_ROW, np.int32), width)
        in_blocks(partial(_pad, moves, chain.pairs), size, chain.outcome_count)
        return moves, size * width // 2


def _extrapolate(
    chain: Chain, spans: list[float], previous: FloatArray, term: FloatArray, total: FloatArray
) -> bool:
    """Where only one slow mode is left, terms fall by a steady ratio ρ, and Aitken's Δ² sums them at once.

    That leaves the residual (term − ρ·previous) / (1 − ρ).
    """
    ratio = spans[-1] / spans[-2]
    if not abs(ratio - spans[-2] / spans[-3]) < _STEADY * (1 - ratio):
        return False
    rest = term - ratio * previous
    if not chain.span(rest) < _WORTH_EXTRAPOLATING * (1 - ratio) * spans[-1]:
        return False
    total += ratio / (1 - ratio) * term
    term[:] = rest / (1 - ratio)
    return True


@kernel()
def _longest_row(rows: Rows, pairs: IntArray) -> int:
    longest = 1
    for pair in pairs:
        # For -1 both ends are entry 0, which exists even if no row does.
        start, stop = rows.first_outcome[unsigned(max(pair, 0))], rows.first_outcome[unsigned(pair + 1)]
        longest = max(longest, stop - start)
    return longest


@kernel()
def _pad(moves: _Moves, pairs: IntArray, first: int, last: int) -> None:
    """Copy each row that has changed, filled up with moves of probability 0. A terminal state stays put."""
    successors, probabilities, rows, copied = moves
    for state in range(first, last):
        ahead = unsigned(min(state + AHEAD, last - 1))
        if pairs[ahead] != copied[ahead]:
            prefetch_row(rows, pairs[ahead])
        pair, length = pairs[state], 0
        if pair == copied[state]:
            continue
        copied[state] = pair
        if pair >= 0:
            start = rows.first_outcome[pair]
            length = rows.first_outcome[pair + 1] - start
            for slot in range(unsigned(length)):
                successors[unsigned(state), slot] = rows.successors[unsigned(start) + slot]
                probabilities[unsigned(state), slot] = rows.probabilities[unsigned(start) + slot]
        for slot in range(length, successors.shape[1]):
            successors[state, slot], probabilities[state, slot] = state, slot == 0 and pair < 0


@kernel(reorder=False)
def _sweep(
    moves: _Moves,
    discount: float,
    damping: float,
    shift: float,
    term: FloatArray,
    following: FloatArray,
    total: FloatArray,
    first: int,
    last: int,
) -> tuple[float, float]:
    """following = damping·γP·term + (1 − damping)·term − shift. Add it to the total. Return its range."""
    successors, _, rows, pairs = moves
    start, stop, width = unsigned(first), unsigned(last), successors.shape[1]
    # A constant width lets the compiler unroll the shortest rows, where the loop costs most.
    if width == 2:
        _padded_means(moves, term, following, start, stop, 2)
    elif width == 3:
        _padded_means(moves, term, following, start, stop, 3)
    elif width == 4:
        _padded_means(moves, term, following, start, stop, 4)
    elif width:
        _padded_means(moves, term, following, start, stop, width)
    else:
        for state in range(start, stop):
            following[state] = mean_value(rows, pairs[state], term) if pairs[state] >= 0 else term[state]
    for state in range(start, stop):
        following[state] = damping * discount * following[state] + (1 - damping) * term[state] - shift
        total[state] += damping * following[state]
    return extremes(following[first:last])


@inline
def _padded_means(
    moves: _Moves, term: FloatArray, means: FloatArray, start: int, stop: int, width: int
) -> None:
    """Rows of one length need no offsets, and leave no branch to mispredict."""
    for state in range(start, stop):
        mean = 0.0
        for slot in range(width):
            mean += moves.probabilities[state, slot] * term[moves.successors[state, slot]]
        means[state] = mean
