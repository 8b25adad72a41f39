"""Solves a slowly mixing chain by BiCGStab (van der Vorst), preconditioned by a diagonal incomplete LU.

In the order given, I − γP = L + D + U, and the preconditioner is (Δ + L)·Δ⁻¹·(Δ + U). Only the pivots Δ are
new, so it costs one pass to find. It is close if most moves lead one way. Split between the two sides of the
matrix, it takes no more than one pass to apply, product included (Eisenstat).
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.orders import Ordered
from solvers.mdp.models.rows import AHEAD, dot, in_blocks, outcomes_of, packed_offsets, prefetch_row

# This share of the dropped fill goes to the pivots, which suits the smooth errors of a chain on a lattice.
# More risks divergence, and so does any on a transposed chain, whose rows need not sum to 1.
_LUMPING = 0.8


class Factors(NamedTuple):
    """γP in elimination order. Row i has its moves to earlier rows in `first[i]:lower_end[i]`, and those to
    later ones in `upper_start[i]:first[i + 1]`."""

    first: IntArray
    lower_end: IntArray
    upper_start: IntArray
    columns: IntArray
    weights: FloatArray
    diagonal: FloatArray
    upper_sums: FloatArray
    inverse_pivots: FloatArray


class Preconditioned:
    def __init__(self, chain: Chain, order: IntArray) -> None:
        self.chain, self.order = chain, order
        size, system = len(order), Ordered.of(chain, order)
        first = packed_offsets(chain.rows, system.pairs)
        count = int(first[-1])
        indices = (np.empty(length, dtype=np.int32) for length in (size, size, count))
        self.factors = Factors._make([first, *indices, *map(np.empty, (count, size, size, size))])
        in_blocks(partial(_arrange, system, self.factors), size, count)
        _find_pivots(self.factors, 0.0 if chain.is_transposed else _LUMPING)

    def solve(
        self, right_side: FloatArray, target: float, most_products: int
    ) -> tuple[FloatArray, float, int]:
        """Return the solution, about the span of its residual, and the number of products."""
        scale = float(np.abs(right_side).max()) or 1.0
        work = np.zeros((8, len(right_side)))
        np.divide(right_side.take(self.order), scale, out=work[1])
        span, count = _bicgstab(self.factors, self.chain.is_absorbing, work, target / scale, most_products)
        solution = np.empty(len(right_side))
        solution[self.order] = scale * work[0]
        return solution, scale * span, count


@kernel()
def _arrange(system: Ordered, into: Factors, first: int, last: int) -> None:
    """Fill each row from both ends."""
    rows, pairs, discount, is_absorbing, places = system
    for row in range(first, last):
        prefetch_row(rows, pairs[min(row + AHEAD, last - 1)])
        lower, upper, stay, upper_sum = into.first[row], into.first[row + 1], 0.0, 0.0
        if pairs[row] >= 0:
            for outcome in outcomes_of(rows, pairs[row]):
                column, weight = (
                    places[unsigned(rows.successors[outcome])],
                    discount * rows.probabilities[outcome],
                )
                # No branch, since the sides come in no order. A stay is written, and then overwritten.
                slot = unsigned(upper - 1 if column > row else lower)
                into.columns[slot], into.weights[slot] = column, weight
                lower, upper = lower + (column < row), upper - (column > row)
                stay, upper_sum = stay + weight * (column == row), upper_sum + weight * (column > row)
        elif not is_absorbing:
            stay = discount
        into.lower_end[row], into.upper_start[row] = lower, upper
        into.diagonal[row], into.upper_sums[row] = 1 - stay, upper_sum


@inline
def _sum(factors: Factors, start: int, stop: int, vector: FloatArray) -> float:
    total = 0.0
    for slot in range(unsigned(start), unsigned(stop)):
        total += factors.weights[slot] * vector[unsigned(factors.columns[slot])]
    return total


@kernel(reorder=False)
def _find_pivots(factors: Factors, lumping: float) -> None:
    """Each row's `upper_sums` is divided by its pivot on the way."""
    for row in range(len(factors.diagonal)):
        fill = _sum(factors, factors.first[row], factors.lower_end[row], factors.upper_sums)
        factors.inverse_pivots[row] = 1 / (factors.diagonal[row] - lumping * fill)
        factors.upper_sums[row] *= factors.inverse_pivots[row]


@kernel(reorder=False)
def _solve_lower(factors: Factors, vector: FloatArray) -> None:
    """Replace a vector by (Δ + L)⁻¹ times it."""
    for row in range(len(vector)):
        earlier = _sum(factors, factors.first[row], factors.lower_end[row], vector)
        vector[row] = factors.inverse_pivots[row] * (vector[row] + earlier)


@kernel(reorder=False)
def _apply(factors: Factors, vector: FloatArray, solved: FloatArray, product: FloatArray) -> None:
    """solved = (Δ + U)⁻¹·Δ·vector, and product = (Δ + L)⁻¹·(I − γP)·solved."""
    first, inverses, size = factors.first, factors.inverse_pivots, len(vector)
    for step in range(size):
        row = unsigned(size - 1 - step)
        later = _sum(factors, factors.upper_start[row], first[row + unsigned(1)], solved)
        solved[row] = vector[row] + inverses[row] * later
    for row in range(size):
        own = vector[row] + (factors.diagonal[row] * inverses[row] - 2) * solved[row]
        product[row] = own + inverses[row] * _sum(factors, first[row], factors.lower_end[row], product)
    for row in range(size):
        product[row] += solved[row]


@kernel()
def _deflate(vector: FloatArray, unit: FloatArray) -> None:
    """Take out its part along a vector of length 1, or 0."""
    part = dot(vector, unit)
    for position in range(len(vector)):
        vector[position] -= part * unit[position]


@kernel()
def _move(work: FloatArray, step: float, product: FloatArray, limit: float) -> int:
    """Step along `solved`. Return how many entries of the residual are still beyond the limit."""
    solution, residual, solved = work[0], work[1], work[4]
    count = 0
    for position in range(len(solved)):
        solution[position] += step * solved[position]
        residual[position] -= step * product[position]
        count += not abs(residual[position]) <= limit
    return count


@kernel()
def _bicgstab(
    factors: Factors, is_absorbing: bool, work: FloatArray, target: float, most_products: int
) -> tuple[float, int]:
    """Unless the chain is absorbing, a constant residual does not matter, which removes its slowest mode."""
    solution, residual, shadow, direction = work[0], work[1], work[2], work[3]
    solved, product, second_product, constant = work[4], work[5], work[6], work[7]
    size, limit = len(solution), target / 2
    if not is_absorbing:
        constant[:] = 1.0
        _solve_lower(factors, constant)
        length = math.sqrt(dot(constant, constant))
        for position in range(size):
            constant[position] /= length
    _solve_lower(factors, residual)
    _deflate(residual, constant)
    for position in range(size):
        shadow[position] = direction[position] = residual[position]
    agreement, count = dot(shadow, residual), 0
    while count < most_products:
        _apply(factors, direction, solved, product)
        _deflate(product, constant)
        step, count = agreement / dot(shadow, product), count + 1
        if not math.isfinite(step) or not _move(work, step, product, limit):
            break
        _apply(factors, residual, solved, second_product)
        _deflate(second_product, constant)
        weight, count = dot(second_product, residual) / dot(second_product, second_product), count + 1
        if not math.isfinite(weight) or not _move(work, weight, second_product, limit):
            break
        previous, agreement = agreement, dot(shadow, residual)
        momentum = agreement / previous * step / weight
        for position in range(size):
            carried = direction[position] - weight * product[position]
            direction[position] = residual[position] + momentum * carried
    largest = 0.0
    for position in range(size):
        largest = max(largest, abs(residual[position]))
    return 2 * largest, count
