"""Sparse rows of probabilities, as kernels see them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.models.finite import FiniteMdp

Output = TypeVar("Output")

# From this length, a row is worth vector instructions.
LONG_ROW = 16
# A row is fetched this many rows before its turn.
AHEAD = 12
# Work is counted in outcomes. A row costs this many more, and a block for a thread has about this much.
ROW_COST = 3
_BLOCK_WORK = 120_000
_MOST_BLOCKS = 16


class Rows(NamedTuple):
    first_outcome: IntArray
    successors: IntArray
    probabilities: FloatArray
    is_sorted: bool

    @classmethod
    def of(cls, model: FiniteMdp) -> Self:
        return cls(model.first_outcome, model.successors, model.probabilities, model.is_sorted)


def in_blocks(run: Callable[[int, int], Output], count: int, outcome_count: int) -> list[Output]:
    """Call `run(first, last)` on consecutive ranges, on all threads if that many outcomes repay it."""
    block_count = min((outcome_count + ROW_COST * count) // _BLOCK_WORK, _MOST_BLOCKS)
    if block_count < 2:
        return [run(0, count)]
    block_count -= block_count % 2
    return parallel_map(lambda block: run(block.start, block.stop), blocks(count, -(-count // block_count)))


@inline
def unsigned(index: Any) -> Any:
    """An unsigned index spares the test for a negative one, which would keep a loop from vectorising."""
    return np.uint64(index)


def _prefetch(array: Any, index: int) -> None:
    """Ask for an entry ahead of its use. Any index is safe, and outside a kernel nothing happens."""


@extending.lower_builtin(_prefetch, types.Array, types.Integer)  # type: ignore[untyped-decorator]
def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
    address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
    # A read of data, to be kept in every level of cache.
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
        [address, word(0), word(3), word(1)],
    )


extending.type_callable(_prefetch)(lambda context: lambda array, index: types.none)


@inline
def prefetch_row(rows: Rows, row: int) -> None:
    """Rows that are picked here and there come from main memory, and the wait is most of their cost."""
    start = rows.first_outcome[unsigned(max(row, 0))]
    last = min(rows.first_outcome[unsigned(row + 1)] - 1, start + LONG_ROW)
    _prefetch(rows.successors, start)
    _prefetch(rows.successors, last)
    _prefetch(rows.probabilities, start)
    _prefetch(rows.probabilities, (start + last) >> 1)
    _prefetch(rows.probabilities, last)


@kernel()
def _run_mean(probabilities: FloatArray, values: FloatArray) -> float:
    total = 0.0
    for position in range(len(probabilities)):
        total += probabilities[position] * values[position]
    return total


@inline
def mean_value(rows: Rows, row: int, values: FloatArray) -> float:
    """Return Σ probability·value over the successors of one row."""
    start, stop = rows.first_outcome[unsigned(row)], rows.first_outcome[unsigned(row + 1)]
    if stop - start >= LONG_ROW and rows.is_sorted:
        lowest = rows.successors[start]
        if stop - start == len(values) or rows.successors[stop - 1] - lowest == stop - start - 1:
            return _run_mean(rows.probabilities[start:stop], values[lowest:])
    total = 0.0
    for outcome in range(unsigned(start), unsigned(stop)):
        total += rows.probabilities[outcome] * values[unsigned(rows.successors[outcome])]
    return total


def gather(rows: Rows, pairs: IntArray) -> Rows:
    """Copy some rows end to end, with an empty one for -1."""
    pairs, first_outcome = np.ascontiguousarray(pairs, np.int32), np.empty(len(pairs) + 1, dtype=np.int32)
    count = _count_outcomes(rows, pairs, first_outcome)
    copy = Rows(first_outcome, np.empty(count, dtype=np.int32), np.empty(count), rows.is_sorted)
    in_blocks(lambda first, last: _copy_rows(rows, pairs, copy, first, last), len(pairs), count)
    return copy


@kernel()
def _count_outcomes(rows: Rows, pairs: IntArray, first_outcome: IntArray) -> int:
    count = first_outcome[0] = 0
    for position in range(len(pairs)):
        pair = pairs[position]
        if pair >= 0:
            count += rows.first_outcome[pair + 1] - rows.first_outcome[pair]
        first_outcome[position + 1] = count
    return count


@kernel()
def _copy_rows(rows: Rows, pairs: IntArray, copy: Rows, first: int, last: int) -> None:
    for position in range(first, last):
        prefetch_row(rows, pairs[min(position + AHEAD, last - 1)])
        source = unsigned(rows.first_outcome[max(pairs[position], 0)])
        for target in range(
            unsigned(copy.first_outcome[position]), unsigned(copy.first_outcome[position + 1])
        ):
            copy.successors[target] = rows.successors[source]
            copy.probabilities[target] = rows.probabilities[source]
            source += unsigned(1)
