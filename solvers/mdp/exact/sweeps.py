"""Solves a chain that mixes fast by sweeps: repeated products with its matrix."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.mdp.exact.chain import Chain
from solvers.mdp.rows import AHEAD, LONG_ROW, Rows, in_blocks, mean_value, prefetch_row, unsigned

# Sweeps are judged over this many, and are slow if each leaves more than this share of the residual.
_WINDOW = 4
_SLOW_RATE = 0.88
# A chain that mixes fast may start slowly, so the first window must show more: hardly any fall at all.
_STILL_RATE = 0.99
# Short rows are padded to one length if that stores at most this many entries for each outcome.
_MOST_PADDING = 1.6


class _Product(NamedTuple):
    """`run(term, into, first, last)` writes a range of P·term, at the cost of `work` outcomes in all."""

    run: Callable[[FloatArray, FloatArray, int, int], None]
    work: int


def by_sweeps(
    chain: Chain,
    right_side: FloatArray,
    target: float,
    *,
    most: float = math.inf,
    patience: float = math.inf,
    damping: float = 1.0,
) -> tuple[FloatArray, FloatArray | None]:
    """Sum the series Σ (γP)ᵏ·b. If it needs over `patience` more slow sweeps, stop with the residual."""
    product, term = _product_of(chain), chain.centred(right_side)
    total, shift, widths = damping * term, 0.0, [chain.width(float(term.min()), float(term.max()))]
    while widths[-1] > target and len(widths) <= most:
        term = _next_term(product, chain.discount, damping, shift, term, total)
        low, high = float(term.min()), float(term.max())
        widths.append(chain.width(low, high))
        shift = 0.0 if chain.is_anchored else (low + high) / 2 * (damping * chain.discount + 1 - damping)
        if len(widths) > _WINDOW and widths[-1] > target and patience < math.inf:
            rate = min(widths[-1] / widths[-1 - _WINDOW], 1) ** (1 / _WINDOW)
            is_slow = rate > (_SLOW_RATE if len(widths) > 2 * _WINDOW else _STILL_RATE)
            if is_slow and widths[-1] * rate**patience > target:
                return total - term, term
    return total, None


def _next_term(
    product: _Product, discount: float, damping: float, shift: float, term: FloatArray, total: FloatArray
) -> FloatArray:
    following = np.empty(len(term))

    def run(first: int, last: int) -> None:
        product.run(term, following, first, last)
        _accumulate(discount, damping, shift, term[first:last], following[first:last], total[first:last])

    in_blocks(run, len(term), product.work)
    return following


def _product_of(chain: Chain) -> _Product:
    size, width = len(chain.pairs), _longest_row(chain.rows, chain.pairs)
    if width >= LONG_ROW or width * size > _MOST_PADDING * chain.outcome_count:
        packed = chain.packed()
        return _Product(partial(_multiply, packed.rows, packed.pairs), chain.outcome_count)
    successors, probabilities = np.empty((size, width), dtype=np.uint32), np.empty((size, width))
    in_blocks(partial(_pad, chain.rows, chain.pairs, successors, probabilities), size, chain.outcome_count)
    return _Product(partial(_multiply_padded, successors, probabilities), successors.size // 2)


@kernel()
def _longest_row(rows: Rows, pairs: IntArray) -> int:
    longest = 1
    for pair in pairs:
        row = unsigned(max(pair, 0))
        longest = max(longest, rows.first_outcome[row + unsigned(1)] - rows.first_outcome[row])
    return longest


@kernel()
def _pad(
    rows: Rows,
    pairs: IntArray,
    successors: NDArray[np.uint32],
    probabilities: FloatArray,
    first: int,
    last: int,
) -> None:
    """Copy each state's row, filled up with moves of probability 0. A terminal state stays put."""
    for state in range(first, last):
        prefetch_row(rows, pairs[min(state + AHEAD, last - 1)])
        pair, length = pairs[state], 0
        if pair >= 0:
            start = rows.first_outcome[pair]
            length = rows.first_outcome[pair + 1] - start
            for slot in range(unsigned(length)):
                successors[unsigned(state), slot] = rows.successors[unsigned(start) + slot]
                probabilities[unsigned(state), slot] = rows.probabilities[unsigned(start) + slot]
        for slot in range(length, successors.shape[1]):
            successors[state, slot], probabilities[state, slot] = state, slot == 0 and pair < 0


@kernel(reorder=False)
def _multiply_padded(
    successors: NDArray[np.uint32],
    probabilities: FloatArray,
    term: FloatArray,
    into: FloatArray,
    first: int,
    last: int,
) -> None:
    """Rows of one length need no offsets, and leave no branch to mispredict."""
    for state in range(unsigned(first), unsigned(last)):
        mean = 0.0
        for slot in range(successors.shape[1]):
            mean += probabilities[state, slot] * term[successors[state, slot]]
        into[state] = mean


@kernel(reorder=False)
def _multiply(rows: Rows, pairs: IntArray, term: FloatArray, into: FloatArray, first: int, last: int) -> None:
    for state in range(unsigned(first), unsigned(last)):
        into[state] = mean_value(rows, pairs[state], term) if pairs[state] >= 0 else term[state]


@kernel(reorder=False)
def _accumulate(
    discount: float, damping: float, shift: float, term: FloatArray, following: FloatArray, total: FloatArray
) -> None:
    """Turn P·term into damping·γP·term + (1 − damping)·term − shift, and add its share to the total."""
    for state in range(len(term)):
        following[state] = damping * discount * following[state] + (1 - damping) * term[state] - shift
        total[state] += damping * following[state]
