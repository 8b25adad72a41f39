"""Sparse rows of probabilities, as kernels see them."""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import prefetch, unsigned
from solvers.core.kernels import inline, kernel
from solvers.core.threads import blocks, parallel_map, thread_count
from solvers.mdp.models.finite import FiniteMdp

Output = TypeVar("Output")

# From this length, a row repays the set-up of vector instructions.
LONG_ROW = 16
# A row is prefetched this many rows early: fewer would not hide the wait, and more would crowd the cache.
AHEAD = 12
# Work is counted in outcomes read. Each row costs as much as this many more.
ROW_COST = 3
# Smaller and more blocks balance the threads better, and cost more to hand out.
_BLOCK_WORK, _BLOCKS_PER_THREAD = 120_000, 4


class Rows(NamedTuple):
    first_outcome: IntArray
    successors: IntArray
    probabilities: FloatArray
    is_sorted: bool

    @classmethod
    def of(cls, model: FiniteMdp) -> Self:
        return cls(model.first_outcome, model.successors, model.probabilities, model.is_sorted)

    @classmethod
    def of_matrix(cls, matrix: sparse.csr_array) -> Self:
        return cls(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data, False)

    def matrix(self, state_count: int) -> sparse.csr_array:
        parts = self.probabilities, self.successors, self.first_outcome
        return sparse.csr_array(parts, shape=(len(self.first_outcome) - 1, state_count))


def in_blocks(run: Callable[[int, int], Output], count: int, outcome_count: int) -> list[Output]:
    """Call `run(first, last)` on consecutive ranges, on all threads if that many outcomes repay it.

    The ranges depend on the thread count, so `run` must give each entry the same value in any of them.
    """
    block_count = (outcome_count + ROW_COST * count) // _BLOCK_WORK
    if block_count < 2 or (threads := min(thread_count(), block_count)) < 2:
        return [run(0, count)]
    block_count = threads * min(block_count // threads, _BLOCKS_PER_THREAD)
    return parallel_map(lambda block: run(block.start, block.stop), blocks(count, -(-count // block_count)))


@inline
def outcomes_of(rows: Rows, row: int) -> range:
    start, stop = rows.first_outcome[unsigned(row)], rows.first_outcome[unsigned(row) + unsigned(1)]
    return range(unsigned(start), unsigned(stop))


@inline
def prefetch_row(rows: Rows, row: int) -> None:
    """Rows that are picked here and there come from main memory, and the wait is most of their cost."""
    start = rows.first_outcome[unsigned(max(row, 0))]
    last = min(rows.first_outcome[unsigned(row + 1)] - 1, start + LONG_ROW)
    prefetch(rows.successors, start)
    prefetch(rows.successors, last)
    prefetch(rows.probabilities, start)
    prefetch(rows.probabilities, (start + last) >> 1)
    prefetch(rows.probabilities, last)


@kernel()
def dot(left: FloatArray, right: FloatArray) -> float:
    """Sum the products as far as `left` goes."""
    total = 0.0
    for position in range(len(left)):
        total += left[position] * right[position]
    return total


@kernel()
def _long_mean(probabilities: FloatArray, successors: IntArray, values: FloatArray) -> float:
    total = 0.0
    for position in range(len(probabilities)):
        total += probabilities[position] * values[unsigned(successors[position])]
    return total


@inline
def mean_value(rows: Rows, row: int, values: FloatArray) -> float:
    """Return Σ probability·value over the successors of one row. A long one is summed in vector lanes."""
    start, stop = rows.first_outcome[unsigned(row)], rows.first_outcome[unsigned(row + 1)]
    if stop - start < LONG_ROW:
        return scattered_mean(rows, row, values)
    lowest = rows.successors[start]
    if rows.is_sorted and (
        stop - start == len(values) or rows.successors[stop - 1] - lowest == stop - start - 1
    ):
        return dot(rows.probabilities[start:stop], values[lowest:])
    return _long_mean(rows.probabilities[start:stop], rows.successors[start:stop], values)


@inline
def scattered_mean(rows: Rows, row: int, values: FloatArray) -> float:
    """The same, for loops over short rows, which a call to vector code would slow even if never made."""
    total = 0.0
    for outcome in outcomes_of(rows, row):
        total += rows.probabilities[outcome] * values[unsigned(rows.successors[outcome])]
    return total


def gather(rows: Rows, pairs: IntArray) -> Rows:
    """Copy some rows end to end, with an empty one for -1."""
    pairs = np.ascontiguousarray(pairs, np.int32)
    first_outcome = packed_offsets(rows, pairs)
    count = int(first_outcome[-1])
    copy = Rows(first_outcome, np.empty(count, dtype=np.int32), np.empty(count), rows.is_sorted)
    in_blocks(lambda first, last: _copy_rows(rows, pairs, copy, first, last), len(pairs), count)
    return copy


def packed_offsets(rows: Rows, pairs: IntArray) -> IntArray:
    """Return where some rows would start if laid end to end, and where the last would end."""
    first_outcome = np.empty(len(pairs) + 1, dtype=np.int32)
    _count_outcomes(rows, pairs, first_outcome)
    return first_outcome


@kernel()
def _count_outcomes(rows: Rows, pairs: IntArray, first_outcome: IntArray) -> None:
    count = first_outcome[0] = 0
    for position in range(len(pairs)):
        pair = pairs[position]
        if pair >= 0:
            count += rows.first_outcome[pair + 1] - rows.first_outcome[pair]
        first_outcome[position + 1] = count


@kernel()
def _copy_rows(rows: Rows, pairs: IntArray, copy: Rows, first: int, last: int) -> None:
    for position in range(first, last):
        prefetch_row(rows, pairs[min(position + AHEAD, last - 1)])
        source = unsigned(rows.first_outcome[max(pairs[position], 0)])
        for target in outcomes_of(copy, position):
            copy.successors[target] = rows.successors[source]
            copy.probabilities[target] = rows.probabilities[source]
            source += unsigned(1)
