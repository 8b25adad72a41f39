"""An order of elimination that fills in little, by nested dissection (George and Liu), and its fill.

A level of a breadth-first search cuts the graph in two. Each side is ordered in the same way, and the level
comes last. Eliminating a state links all its later neighbours to each other: that is the fill.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from solvers.core.arrays import IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel

# A part whose levels are no wider than this is a narrow band already: cutting it would save no fill.
_NARROW = 4
# A state with this many times √states neighbours would put all the others on a few levels. It goes last.
_HUB = 4


class Graph(NamedTuple):
    """The neighbours of state s are `neighbours[first[s]:first[s + 1]]`."""

    first: IntArray
    neighbours: IntArray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self:
        return cls(matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False))


def dissection_order(links: Graph, most_work: float) -> IntArray | None:
    """Return the states in order, or None once the cuts alone would take more than `most_work` products."""
    degrees = np.diff(links.first)
    is_hub = degrees > _HUB * math.sqrt(len(degrees))
    order = np.argsort(is_hub, kind="stable").astype(np.int32)
    hub_count = int(is_hub.sum())
    is_done = _dissect(links, order, len(order) - hub_count, most_work - hub_count**3 / 3)
    return order if is_done else None


def filled(links: Graph, most_work: float, most_entries: float) -> Graph | None:
    """Return each state's later neighbours when its turn comes, in rising order, or None if too many.

    The states are eliminated as they are numbered. One with d neighbours takes d² products.
    """
    counts, nothing = np.zeros(len(links.first) - 1, dtype=np.int32), np.empty(0, dtype=np.int32)
    fits = _trace_fill(links, counts, nothing, most_entries)
    if not fits or np.square(counts, dtype=float).sum() > most_work:
        return None
    first = np.append(0, np.cumsum(counts)).astype(np.int32)
    fill = Graph(first, np.empty(first[-1], dtype=np.int32))
    _trace_fill(links, first[:-1].copy(), fill.neighbours, most_entries)
    return fill


@kernel(allocates=True)
def _dissect(links: Graph, order: IntArray, count: int, work: float) -> bool:
    """Rearrange the first `count` states of `order`. Each part is a range of it."""
    depths, queue = np.zeros(len(order), np.int32), np.empty(len(order), np.int32)
    ranges = [(0, count)]
    while ranges and work >= 0:
        start, stop = ranges.pop()
        members = order[start:stop].copy()
        depths[members] = -1
        for root in members:
            if depths[root] >= 0:
                continue
            # The farthest state from any other gives many levels, and so narrow ones.
            size = _search(links, root, depths, queue)
            depths[queue[:size]] = -1
            _search(links, queue[size - 1], depths, queue)
            before, width = _best_cut(depths, queue[:size])
            after, end = size - before - width, start + size
            order[start : start + before] = queue[:before]
            order[start + before : end - width] = queue[before + width : size]
            order[end - width : end] = queue[before : before + width]
            if width:
                ranges.extend([(start, start + before), (start + before, start + before + after)])
            start, work = end, work - float(width) ** 3 / 3
    return work >= 0


@kernel()
def _search(links: Graph, root: int, depths: IntArray, queue: IntArray) -> int:
    """List the states of depth -1 that `root` leads to, nearest first, and give them their depths."""
    queue[0], depths[root], position, count = root, 0, 0, 1
    while position < count:
        state = unsigned(queue[position])
        position += 1
        for link in range(unsigned(links.first[state]), unsigned(links.first[state + unsigned(1)])):
            neighbour = unsigned(links.neighbours[link])
            if depths[neighbour] < 0:
                queue[count], depths[neighbour] = neighbour, depths[state] + 1
                count += 1
    return count


@kernel()
def _best_cut(depths: IntArray, states: IntArray) -> tuple[int, int]:
    """Return where the level starts that is narrowest beside its smaller side, and its width: 0 for none."""
    cut, least_ratio, widest, start = (0, 0), math.inf, 0, 0
    for stop in range(1, len(states)):
        if depths[states[stop]] != depths[states[start]]:
            width = stop - start
            ratio = width / min(start, len(states) - stop)
            if ratio < least_ratio:
                cut, least_ratio = (start, width), ratio
            widest, start = max(widest, width), stop
    return cut if widest > _NARROW else (0, 0)


@kernel(allocates=True)
def _trace_fill(links: Graph, slots: IntArray, later: IntArray, most_entries: float) -> bool:
    """Advance a state's slot for each later neighbour, and note that neighbour there if `later` has room.

    A state inherits a link from each child in the elimination tree, so the links to one state lie on the
    paths up from its own earlier neighbours.
    """
    parents, last_linked = np.full(len(slots), -1, np.int32), np.full(len(slots), -1, np.int32)
    entry_count = 0
    for state in range(len(slots)):
        for link in range(links.first[state], links.first[state + 1]):
            earlier = links.neighbours[link]
            while earlier < state and last_linked[earlier] != state:
                if len(later):
                    later[slots[earlier]] = state
                slots[earlier] += 1
                entry_count += 1
                last_linked[earlier] = state
                if parents[earlier] < 0:
                    parents[earlier] = state
                earlier = parents[earlier]
        if entry_count > most_entries:
            return False
    return True
