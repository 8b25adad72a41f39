"""Solves a chain exactly by Gaussian elimination, if in the order given its rows fill in little.

Row by row, the entries left of the diagonal are cleared by the rows above. What is left on the right is kept
as one run of columns, wherever that run lies. So a band is cheap, and so are jumps to one stretch of states,
such as a stock's order-up-to levels. The matrix is diagonally dominant, so no rows are swapped.
"""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.orders import Ordered
from solvers.mdp.models.rows import AHEAD, outcomes_of, prefetch_row

# A run may be this much longer than a row of the chain, on average. More suits more chains, and takes memory.
_MOST_FILL = 24
# The work of clearing one entry, and of each column in its run, in outcomes swept, beside BiCGStab's.
_ENTRY_COST, _COLUMN_COST = 6.0, 1 / 6


class _Runs(NamedTuple):
    """Row i holds `entries[first[i]:first[i + 1]]`, from the column `starts[i]` on. Its diagonal is 1."""

    first: IntArray
    starts: IntArray
    entries: FloatArray
    line: FloatArray  # The row in hand, in full.


def eliminate(chain: Chain, order: IntArray, right_side: FloatArray, budget: float) -> FloatArray | None:
    """Return the solution, or None as soon as the work runs ahead of the budget, in outcomes swept."""
    size, system = len(order), Ordered.of(chain, order)
    room = size * (_MOST_FILL + chain.outcome_count // size + 1)
    runs = _Runs(np.empty(size + 1, np.int64), np.empty(size, np.int32), np.empty(room), np.zeros(size))
    solution = chain.centred(right_side).take(order)
    if not _reduce(system, runs, solution, budget / size, chain.sweep_cost):
        return None
    _substitute(runs, solution)
    return solution.take(system.places)


@kernel()
def _reduce(system: Ordered, runs: _Runs, solution: FloatArray, allowance: float, reserve: float) -> bool:
    """Each row earns an `allowance` of work, of which at most `reserve` can be saved for later rows."""
    rows, pairs, discount, is_absorbing, places = system
    size, line, credit = len(pairs), runs.line, reserve
    fill = len(runs.entries) // size - 1
    runs.first[0] = 0
    for row in range(size):
        prefetch_row(rows, pairs[min(row + AHEAD, size - 1)])
        pair, lowest, start, stop = pairs[row], row, size, 0
        line[row] = 1.0 if pair >= 0 or is_absorbing else 1 - discount
        if pair >= 0:
            for outcome in outcomes_of(rows, pair):
                column = places[unsigned(rows.successors[outcome])]
                line[unsigned(column)] -= discount * rows.probabilities[outcome]
                lowest, stop = min(lowest, column), max(stop, column + 1)
                start = min(start, column if column > row else size)
        total, work = solution[row], float(row - lowest)
        for above in range(unsigned(lowest), unsigned(row)):
            factor = line[above]
            if factor != 0:
                begin, end = _subtract_run(runs, above, factor, line)
                line[above] = 0.0
                total -= factor * solution[above]
                start, stop = min(start, max(begin, row + 1) if end > row + 1 else size), max(stop, end)
                work += _ENTRY_COST + _COLUMN_COST * (end - begin)
        credit = min(credit + allowance - work, reserve)
        slot, length = runs.first[row], max(stop - start, 0)
        if credit < 0 or slot + length > size + fill * row:
            return False
        scale = 1 / line[row]
        line[row], solution[row] = 0.0, scale * total
        runs.starts[row], runs.first[row + 1] = min(start, stop), slot + length
        for step in range(unsigned(length)):
            runs.entries[unsigned(slot) + step] = scale * line[unsigned(start) + step]
            line[unsigned(start) + step] = 0.0
    return True


@inline
def _subtract_run(runs: _Runs, row: int, factor: float, line: FloatArray) -> tuple[int, int]:
    """Take a multiple of a row's run from the line. Return the range of its columns."""
    slot, start = runs.first[row], runs.starts[row]
    length = runs.first[row + unsigned(1)] - slot
    for step in range(unsigned(length)):
        line[unsigned(start) + step] -= factor * runs.entries[unsigned(slot) + step]
    return start, start + length


@kernel()
def _substitute(runs: _Runs, solution: FloatArray) -> None:
    for row in range(len(solution) - 1, -1, -1):
        slot, start, total = unsigned(runs.first[row]), unsigned(runs.starts[row]), solution[row]
        for step in range(unsigned(runs.first[row + 1] - runs.first[row])):
            total -= runs.entries[slot + step] * solution[start + step]
        solution[row] = total
