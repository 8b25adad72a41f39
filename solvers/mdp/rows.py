"""Sparse rows of probabilities, as kernels see them."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.threads import blocks, parallel_map
from solvers.mdp.models.finite import FiniteMdp

Output = TypeVar("Output")

# From this length, a row is worth vector instructions.
LONG_ROW = 16
_BLOCK_OUTCOMES = 120_000
_MOST_BLOCKS = 64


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
    block_count = min(outcome_count // _BLOCK_OUTCOMES, _MOST_BLOCKS)
    if block_count < 2:
        return [run(0, count)]
    return parallel_map(lambda block: run(block.start, block.stop), blocks(count, -(-count // block_count)))


@inline
def unsigned(index: Any) -> Any:
    """An unsigned index spares the test for a negative one, which would keep a loop from vectorising."""
    return np.uint64(index)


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
