"""Stationary distributions by state reduction (Grassmann, Taksar and Heyman).

One state after another is taken out, and the moves into it go on to where it leads. Then each is put back,
with the weight that balances its inflow. Nothing is subtracted, so the shares are exact but for rounding,
even if the chain takes 1e1000 steps to pass from one region to another.

A weight is a sum of products with one move from each other state (the Markov chain tree theorem). So relative
errors of ε in the moves of d states change each weight by at most d·ε. That bounds the rounding, as
in O'Cinneide's analysis.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.core.threads import blocks
from solvers.mdp.exact.long_run.nested_dissection import Graph, dissection_order, filled
from solvers.mdp.exact.long_run.wide_floats import (
    Wide,
    Wides,
    add,
    normal,
    over,
    plus,
    read,
    take,
    times,
    write,
)
from solvers.mdp.models.finite import EPSILON
from solvers.mdp.models.rows import Rows

# Each takes 28 bytes: more would prove larger chains, with more memory.
_MOST_ENTRIES = 25e6
# Products between reports of progress: fewer answers a cancellation sooner, with more calls.
_BLOCK_WORK = 1e8


class _Reduction(NamedTuple):
    """The moves between each state and its later neighbours, as they stand when it is taken out."""

    fill: Graph
    exits: Wides  # By link, the move to that neighbour.
    entries: Wides  # By link, the move from the neighbour, over the state's probability of leaving.
    # Each state that is out waits in a list for its next neighbour, which it finds at the link `cursors[s]`.
    cursors: IntArray
    first_waiting: IntArray
    next_waiting: IntArray
    # By neighbour, the moves of the state in hand.
    outward: Wides
    inward: Wides


def stationary_weights(
    moves: sparse.csr_array, classes: IntArray, most_work: float
) -> tuple[FloatArray, float] | None:
    """Return each state's share of its closed class, up to a factor for the class, and their relative error.

    `moves` leaves out staying put. Return None if that would take more than `most_work` products.
    """
    size, links = len(classes), moves + moves.T
    # A state with d links takes about d² products, and half the links are there when their state goes.
    is_hopeless = links.nnz**2 / (4 * size) > most_work
    if is_hopeless or (order := dissection_order(Graph.of(links), most_work)) is None:
        return None
    moves = moves[order][:, order]
    inflows = moves.T.tocsr()
    if (fill := filled(Graph.of(moves + inflows), most_work, _MOST_ENTRIES)) is None:
        return None
    exits, entries = Wides.zeros(len(fill.neighbours)), Wides.zeros(len(fill.neighbours))
    lists = fill.first[:-1].copy(), np.full(size, -1, np.int32), np.empty(size, np.int32)
    reduction = _Reduction(fill, exits, entries, *lists, Wides.zeros(size), Wides.zeros(size))
    later, earlier = np.diff(fill.first).astype(np.float64), np.bincount(fill.neighbours, minlength=size)
    outward, inward = Rows.of_matrix(moves), Rows.of_matrix(inflows)
    for block in blocks(size, int(size / (1 + later @ later / _BLOCK_WORK)) + 1):
        _take_out(outward, inward, reduction, block.start, block.stop)
        progress.report(block.stop / size, "long-run distribution")
    restored, weights = Wides.zeros(size), np.empty(size)
    _put_back(reduction, restored)
    weights[order] = restored.scaled(classes[order])
    # A move sums a term for each earlier neighbour, and the probability of leaving one for each later one.
    return weights, EPSILON / 2 * float((later + 2) @ (earlier + later + 5))


@kernel(reorder=False)
def _take_out(moves: Rows, inflows: Rows, reduction: _Reduction, first: int, last: int) -> None:
    """Gather each state's moves, direct or through those that are out already, and then take it out."""
    fill, exits, entries, cursors, first_waiting, next_waiting, outward, inward = reduction
    for state in range(first, last):
        _scatter(moves, state, outward)
        _scatter(inflows, state, inward)
        while first_waiting[state] >= 0:
            through = first_waiting[state]
            first_waiting[state] = next_waiting[through]
            own_link = cursors[through]
            there, back = read(entries, own_link), read(exits, own_link)
            for link in range(own_link + 1, fill.first[through + 1]):
                add(outward, fill.neighbours[link], times(there, read(exits, link)))
                add(inward, fill.neighbours[link], times(read(entries, link), back))
            _wait(reduction, through, own_link + 1)
        leaving = normal(Wide(0.0, 0))
        for link in range(fill.first[state], fill.first[state + 1]):
            write(exits, link, take(outward, fill.neighbours[link]))
            leaving = plus(leaving, read(exits, link))
        for link in range(fill.first[state], fill.first[state + 1]):
            write(entries, link, over(take(inward, fill.neighbours[link]), normal(leaving)))
        _wait(reduction, state, fill.first[state])


@kernel(reorder=False)
def _scatter(rows: Rows, state: int, line: Wides) -> None:
    for outcome in range(rows.first_outcome[state], rows.first_outcome[state + 1]):
        if rows.successors[outcome] > state:
            write(line, rows.successors[outcome], normal(Wide(rows.probabilities[outcome], 0)))


@kernel()
def _wait(reduction: _Reduction, state: int, link: int) -> None:
    if link < reduction.fill.first[state + 1]:
        neighbour = reduction.fill.neighbours[link]
        reduction.cursors[state], reduction.next_waiting[state] = link, reduction.first_waiting[neighbour]
        reduction.first_waiting[neighbour] = state


@kernel(reorder=False)
def _put_back(reduction: _Reduction, weights: Wides) -> None:
    """The last state of each class has no later neighbour, and weighs 1."""
    first, neighbours = reduction.fill
    for state in range(len(first) - 2, -1, -1):
        weight = normal(Wide(1.0 if first[state] == first[state + 1] else 0.0, 0))
        for link in range(first[state], first[state + 1]):
            weight = plus(weight, times(read(weights, neighbours[link]), read(reduction.entries, link)))
        write(weights, state, normal(weight))
