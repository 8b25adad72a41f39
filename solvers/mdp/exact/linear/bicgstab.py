"""Solves a slowly mixing chain by BiCGStab (van der Vorst), preconditioned by a relaxed ILU(0).

It drops all the fill of LU, which is little if, in the order given, most moves lead to earlier states.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.orders import Ordered
from solvers.mdp.models.rows import AHEAD, dot, packed_offsets, prefetch_row

# This share of the dropped fill goes to the diagonal, which suits the smooth errors of a chain on a lattice.
# More risks divergence, and so does any on a transposed chain, whose rows need not sum to 1.
_LUMPING = 0.6


class Factors(NamedTuple):
    """The matrix I − γP in elimination order, and its factors on the same pattern.

    Row i has its entries left of the diagonal in `first[i]:middle[i]`, and the others up to `first[i + 1]`.
    """

    first: IntArray
    middle: IntArray
    columns: IntArray
    entries: FloatArray
    diagonal: FloatArray
    factored: FloatArray
    inverse_pivots: FloatArray


class Preconditioned:
    def __init__(self, chain: Chain, order: IntArray) -> None:
        self.chain, self.order = chain, order
        size, system = len(order), Ordered.of(chain, order)
        first = packed_offsets(chain.rows, chain.pairs)
        count = int(first[-1])
        middle, columns = np.empty(size, dtype=np.int32), np.empty(count, dtype=np.int32)
        self.factors = Factors(first, middle, columns, *map(np.empty, (count, size, count, size)))
        _arrange(system, self.factors)
        lumping = 0.0 if chain.has_long_rows or chain.is_transposed else _LUMPING
        _factorise(self.factors, np.full(size, -1, np.int32), lumping)

    def solve(self, right_side: FloatArray, target: float, most_products: int) -> tuple[FloatArray, float]:
        """Return the solution and the span of its residual, which is at most `target` if all went well."""
        scale = float(np.abs(right_side).max()) or 1.0
        work = np.zeros((7, len(right_side)))
        np.divide(right_side[self.order], scale, out=work[1])
        span = _bicgstab(self.factors, self.chain.is_absorbing, work, target / scale, most_products)
        solution = np.empty(len(right_side))
        solution[self.order] = scale * work[0]
        return solution, scale * span


@kernel()
def _arrange(system: Ordered, into: Factors) -> None:
    """Write I − γP in the new order, each row sorted by column, with repeated successors summed."""
    rows, pairs, discount, is_absorbing, places = system
    end = into.first[0] = 0
    for row in range(len(pairs)):
        prefetch_row(rows, pairs[min(row + AHEAD, len(pairs) - 1)])
        pair, start, middle = pairs[row], end, end
        diagonal = 1.0 if pair >= 0 or is_absorbing else 1 - discount
        outcome_count = rows.first_outcome[pair + 1] - rows.first_outcome[pair] if pair >= 0 else 0
        lowest = rows.first_outcome[max(pair, 0)]
        highest = lowest + outcome_count - 1
        # Insertion takes linear time if the columns rise, so a row whose columns fall is read backwards.
        falls = (
            outcome_count > 4 and places[rows.successors[lowest + 1]] > places[rows.successors[highest - 1]]
        )
        for step in range(outcome_count):
            outcome = unsigned(highest - step if falls else lowest + step)
            column = places[unsigned(rows.successors[outcome])]
            entry = -discount * rows.probabilities[outcome]
            if column == row:
                diagonal += entry
                continue
            slot = end
            while slot > start and into.columns[unsigned(slot - 1)] > column:
                slot -= 1
            if slot > start and into.columns[unsigned(slot - 1)] == column:
                into.entries[unsigned(slot - 1)] += entry
                continue
            for moved in range(end, slot, -1):
                into.columns[unsigned(moved)] = into.columns[unsigned(moved - 1)]
                into.entries[unsigned(moved)] = into.entries[unsigned(moved - 1)]
            into.columns[unsigned(slot)], into.entries[unsigned(slot)] = column, entry
            end += 1
            middle += column < row
        into.first[row + 1], into.middle[row], into.diagonal[row] = end, middle, diagonal


@kernel()
def _factorise(factors: Factors, slots: IntArray, lumping: float) -> None:
    """Eliminate row by row, dropping what falls outside the pattern."""
    first, middle, columns, factored = factors.first, factors.middle, factors.columns, factors.factored
    for row in range(len(middle)):
        start, pivot = first[row], factors.diagonal[row]
        for slot in range(unsigned(start), unsigned(first[row + 1])):
            factored[slot] = factors.entries[slot]
            slots[unsigned(columns[slot])] = slot
        for slot in range(unsigned(start), unsigned(middle[row])):
            above = unsigned(columns[slot])
            multiplier = factored[slot] * factors.inverse_pivots[above]
            factored[slot] = multiplier
            for source in range(unsigned(middle[above]), unsigned(first[above + unsigned(1)])):
                column, fill = columns[source], multiplier * factored[source]
                if column == row:
                    pivot -= fill
                elif slots[unsigned(column)] >= start:
                    factored[unsigned(slots[unsigned(column)])] -= fill
                else:
                    pivot -= lumping * fill
        factors.inverse_pivots[row] = 1 / pivot


@kernel(reorder=False)
def _apply(factors: Factors, vector: FloatArray, solved: FloatArray, product: FloatArray) -> float:
    """solved = (LU)⁻¹·vector and product = (I − γP)·solved. Return the product's mean."""
    first, middle, columns, size = factors.first, factors.middle, factors.columns, len(vector)
    for row in range(size):
        total = vector[row]
        for slot in range(unsigned(first[row]), unsigned(middle[row])):
            total -= factors.factored[slot] * solved[unsigned(columns[slot])]
        solved[row] = total
    for step in range(size):
        row = unsigned(size - 1 - step)
        total = solved[row]
        for slot in range(unsigned(middle[row]), unsigned(first[row + unsigned(1)])):
            total -= factors.factored[slot] * solved[unsigned(columns[slot])]
        solved[row] = total * factors.inverse_pivots[row]
    overall = 0.0
    for row in range(size):
        total = factors.diagonal[row] * solved[row]
        for slot in range(unsigned(first[row]), unsigned(first[row + 1])):
            total += factors.entries[slot] * solved[unsigned(columns[slot])]
        product[row] = total
        overall += total
    return overall / size


@kernel()
def _subtract(vector: FloatArray, constant: float) -> None:
    for position in range(len(vector)):
        vector[position] -= constant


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
) -> float:
    """Unless the chain is absorbing, means are taken out of residuals, which removes its slowest mode."""
    solution, residual, shadow, direction = work[0], work[1], work[2], work[3]
    solved, product, second_product = work[4], work[5], work[6]
    size, limit = len(solution), target if is_absorbing else target / 2
    if not is_absorbing:
        _subtract(residual, residual.sum() / size)
    for position in range(size):
        shadow[position] = direction[position] = residual[position]
    agreement, count = dot(shadow, residual), 0
    while count < most_products:
        mean = _apply(factors, direction, solved, product)
        _subtract(product, 0.0 if is_absorbing else mean)
        step, count = agreement / dot(shadow, product), count + 1
        if not math.isfinite(step) or not _move(work, step, product, limit):
            break
        mean = _apply(factors, residual, solved, second_product)
        _subtract(second_product, 0.0 if is_absorbing else mean)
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
    return largest if is_absorbing else 2 * largest
