"""Sparse rows of probabilities, one for each pair of a state and an action.

Pairs may share a stored row up to a shift: a pair's successors are then its shift plus the row's.
"""

from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.intrinsics import prefetch, unsigned
from solvers.core.kernels import inline, kernel
from solvers.core.limits import check_size
from solvers.core.threads import blocks, parallel_map, thread_count

Output = TypeVar("Output")

# From this length, a row repays the set-up of vector instructions.
LONG_ROW = 16
# A row is prefetched this many rows early: fewer would not hide the wait, and more would crowd the cache.
AHEAD = 12
# Work is counted in outcomes read. Each row costs as much as this many more.
ROW_COST = 3
# Smaller and more blocks balance the threads better, and cost more to hand out.
_BLOCK_WORK, _BLOCKS_PER_THREAD = 120_000, 4
_MOST_ROWS = 2**31 - 1


def check_rows(count: float, pointer: str = "") -> None:
    check_size("transitions", count, pointer)
    if count > _MOST_ROWS:
        raise InputError(f"The model would have over {_MOST_ROWS:,} rows. Narrow its ranges.", pointer)


def offsets(counts: ArrayLike) -> IntArray:
    """Return where consecutive groups of these sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def members(first: IntArray, groups: IntArray) -> tuple[IntArray, IntArray]:
    """Return the offsets of some groups laid end to end, and the index of each of their members."""
    counts = first[groups + 1] - first[groups]
    starts = offsets(counts)
    return starts, np.repeat(first[groups] - starts[:-1], counts) + np.arange(starts[-1], dtype=np.int32)


def for_kernels(array: ArrayLike, dtype: type) -> np.ndarray:
    """Each other type or layout would compile every kernel again."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


class Sharing(NamedTuple):
    """By pair."""

    rows: IntArray
    shifts: IntArray


class Rows(NamedTuple):
    """Row r has the outcomes `first_outcome[r]:first_outcome[r + 1]`. Without `sharing`, pair p has row p."""

    first_outcome: IntArray
    successors: IntArray
    probabilities: FloatArray
    # Whether successors rise strictly within each row, so that a gapless run needs no index look-ups.
    is_sorted: bool = False
    sharing: Sharing | None = None

    @classmethod
    def of(
        cls,
        first_outcome: ArrayLike,
        successors: ArrayLike,
        probabilities: ArrayLike,
        is_sorted: bool = False,
    ) -> Self:
        indices = for_kernels(first_outcome, np.int32), for_kernels(successors, np.int32)
        return cls(*indices, for_kernels(probabilities, np.float64), is_sorted)

    @classmethod
    def of_matrix(cls, matrix: sparse.csr_array, is_sorted: bool = False) -> Self:
        return cls.of(matrix.indptr, matrix.indices, matrix.data, is_sorted)

    @property
    def row_count(self) -> int:
        return len(self.first_outcome) - 1

    def shared(self, rows: ArrayLike, shifts: ArrayLike) -> Self:
        return self._replace(sharing=Sharing(for_kernels(rows, np.int32), for_kernels(shifts, np.int32)))

    def outcome_count(self) -> int:
        """Count the outcomes of all the pairs."""
        if self.sharing is None:
            return len(self.successors)
        return int(np.diff(self.first_outcome).take(self.sharing.rows).sum(dtype=np.int64))

    def expanded(self) -> "Rows":
        """Give each pair a row of its own."""
        if self.sharing is None:
            return self
        check_rows(self.outcome_count())
        return gather(self, np.arange(len(self.sharing.rows), dtype=np.int32))

    def of_pairs(self, pairs: IntArray) -> "Rows":
        if self.sharing is None:
            return gather(self, pairs)
        stored, rows = self, self.sharing.rows[pairs]
        if self.row_count > len(pairs):
            used, rows = np.unique(rows, return_inverse=True)
            stored = self._replace(sharing=None).of_pairs(used)
        return stored.shared(rows, self.sharing.shifts[pairs]) if len(pairs) else Rows.of([0], [], [])

    def followed_by(self, other: "Rows") -> "Rows":
        """Add pairs that share no row."""
        joined = Rows.of(
            np.append(self.first_outcome, self.first_outcome[-1] + other.first_outcome[1:]),
            np.append(self.successors, other.successors),
            np.append(self.probabilities, other.probabilities),
            self.is_sorted and other.is_sorted,
        )
        if self.sharing is None:
            return joined
        added = np.arange(other.row_count, dtype=np.int32)
        rows, shifts = self.sharing
        return joined.shared(np.append(rows, self.row_count + added), np.append(shifts, 0 * added))

    def matrix(self, state_count: int) -> sparse.csr_array:
        first_outcome, successors, probabilities, *_ = self.expanded()
        return sparse.csr_array(
            (probabilities, successors, first_outcome), shape=(len(first_outcome) - 1, state_count)
        )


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
def row_of(sharing: Sharing | None, pair: int) -> int:
    if sharing is None:  # Settled as a kernel compiles, so that plain rows pay nothing for sharing.
        return unsigned(pair)  # type: ignore[no-any-return]
    return unsigned(sharing.rows[unsigned(pair)])  # type: ignore[no-any-return]


@inline
def shift_of(sharing: Sharing | None, pair: int) -> int:
    if sharing is None:
        return 0
    return int(sharing.shifts[unsigned(pair)])


@inline
def outcomes_of(rows: Rows, pair: int) -> range:
    row = row_of(rows.sharing, pair)
    return range(unsigned(rows.first_outcome[row]), unsigned(rows.first_outcome[row + unsigned(1)]))


@inline
def successor_of(rows: Rows, pair: int, outcome: int) -> int:
    return int(rows.successors[outcome] + shift_of(rows.sharing, pair))


@inline
def drawn_outcome(first_outcome: IntArray, cumulative: FloatArray, row: int, draw: float) -> int:
    """Find by bisection the outcome whose share of a row holds a uniform draw.

    `cumulative` is the running sum of all the probabilities, from 0.
    """
    low = unsigned(first_outcome[unsigned(row)])
    count = unsigned(first_outcome[unsigned(row) + unsigned(1)]) - low
    mark = cumulative[low] + draw * (cumulative[low + count] - cumulative[low])
    while count > 1:
        half = count >> unsigned(1)
        low += half * unsigned(cumulative[low + half] <= mark)
        count -= half
    return low  # type: ignore[no-any-return]


@inline
def prefetch_row(rows: Rows, pair: int) -> None:
    """Rows that are picked here and there come from main memory, and the wait is most of their cost."""
    if pair < 0:
        return
    row = row_of(rows.sharing, pair)
    start = rows.first_outcome[row]
    last = min(rows.first_outcome[row + unsigned(1)] - 1, start + LONG_ROW)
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
def mean_value(rows: Rows, pair: int, values: FloatArray) -> float:
    """Return Σ probability·value over the successors of one pair. A long row is summed in vector lanes."""
    row = row_of(rows.sharing, pair)
    start, stop = rows.first_outcome[row], rows.first_outcome[row + unsigned(1)]
    if stop - start < LONG_ROW:
        return scattered_mean(rows, pair, values)
    lowest, shift = rows.successors[start], shift_of(rows.sharing, pair)
    if rows.is_sorted and (
        stop - start == len(values) or rows.successors[stop - 1] - lowest == stop - start - 1
    ):
        return dot(rows.probabilities[start:stop], values[shift + lowest :])
    return _long_mean(rows.probabilities[start:stop], rows.successors[start:stop], values[shift:])


@inline
def scattered_mean(rows: Rows, pair: int, values: FloatArray) -> float:
    """The same, for loops over short rows, which a call to vector code would slow even if never made."""
    total = 0.0
    for outcome in outcomes_of(rows, pair):
        total += rows.probabilities[outcome] * values[unsigned(successor_of(rows, pair, outcome))]
    return total


def means(rows: Rows, values: FloatArray, out: FloatArray) -> FloatArray:
    """Write each pair's mean of the values, and return them."""
    work = len(out) * len(rows.successors) // max(rows.row_count, 1)
    in_blocks(lambda first, last: _write_means(rows, values, out, first, last), len(out), work)
    return out


@kernel(reorder=False)
def _write_means(rows: Rows, values: FloatArray, out: FloatArray, first: int, last: int) -> None:
    for pair in range(first, last):
        out[pair] = mean_value(rows, pair, values)


@kernel(reorder=False)
def add_arrivals(rows: Rows, pairs: IntArray, weights: FloatArray, arrivals: FloatArray) -> None:
    """Share each pair's weight among its successors. A pair of -1 has none."""
    for position in range(len(pairs)):
        pair, weight = pairs[position], weights[position]
        if pair >= 0 and weight != 0:
            for outcome in outcomes_of(rows, pair):
                arrivals[unsigned(successor_of(rows, pair, outcome))] += weight * rows.probabilities[outcome]


def gather(rows: Rows, pairs: IntArray) -> Rows:
    """Copy the rows of some pairs end to end, with an empty one for -1."""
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
            row = row_of(rows.sharing, pair)
            count += rows.first_outcome[row + unsigned(1)] - rows.first_outcome[row]
        first_outcome[position + 1] = count


@kernel()
def _copy_rows(rows: Rows, pairs: IntArray, copy: Rows, first: int, last: int) -> None:
    for position in range(first, last):
        prefetch_row(rows, pairs[min(position + AHEAD, last - 1)])
        pair, target = pairs[position], unsigned(copy.first_outcome[position])
        if pair >= 0:
            for source in outcomes_of(rows, pair):
                copy.successors[target] = successor_of(rows, pair, source)
                copy.probabilities[target] = rows.probabilities[source]
                target += unsigned(1)
