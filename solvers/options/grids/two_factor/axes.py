"""The nodes along one coordinate, and interpolation between those of two."""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import inline, kernel

# A polynomial goes through so many nodes. Two more than a cubic's make gamma as smooth as the price.
_POINTS = 6


class Axis(NamedTuple):
    """Nodes that are even in asinh((x − focus)/width): close near the focus, and ever wider apart."""

    # The two ends, and between them the places that must be nodes.
    knots: FloatArray
    focus: float
    width: float
    # About so many cells make the coarsest grid.
    cell_count: int

    def nodes(self, parts: int) -> tuple[FloatArray, IntArray]:
        """Cut each cell in parts. Return the nodes, and which of them are the knots."""
        marks = np.arcsinh((self.knots - self.focus) / self.width)
        counts = np.maximum(np.rint(self.cell_count * np.diff(marks) / (marks[-1] - marks[0])), 1)
        places = parts * np.append(0, counts.cumsum(dtype=int))
        nodes = self.focus + self.width * np.sinh(np.interp(np.arange(places[-1] + 1), places, marks))
        nodes[places] = self.knots
        return nodes, places

    def widened(self, offsets: FloatArray, least: float = -np.inf) -> "Axis":
        """Make room for states at these offsets from the one that the axis was laid out for."""
        knots = self.knots.copy()
        knots[0], knots[-1] = (
            max(knots[0] + offsets.min(initial=0), least),
            knots[-1] + offsets.max(initial=0),
        )
        return self._replace(knots=knots, width=float(np.hypot(self.width, np.abs(offsets).max())))


def interpolated(
    x: FloatArray, y: FloatArray, walls: IntArray, values: FloatArray, at_x: FloatArray, at_y: FloatArray
) -> FloatArray:
    """Interpolate in `values[x, y]`, never across the nodes of x in `walls`, where they may have a kink.

    Below the first x they go on in a straight line, and past the other ends they stay as they are.
    """
    at_x, at_y = np.broadcast_arrays(np.minimum(at_x, x[-1]), np.clip(at_y, y[0], y[-1]))
    found = np.empty(at_x.shape)
    cells = x[1:-1].searchsorted(at_x.ravel()), y[1:-1].searchsorted(at_y.ravel())
    _interpolate(x, y, walls, values, at_x.flatten(), at_y.flatten(), *cells, found.ravel())
    return found


@kernel(allocates=True)
def _interpolate(
    x: FloatArray,
    y: FloatArray,
    walls: IntArray,
    values: FloatArray,
    at_x: FloatArray,
    at_y: FloatArray,
    x_cells: IntArray,
    y_cells: IntArray,
    found: FloatArray,
) -> None:
    x_weights, y_weights = np.empty(_POINTS), np.empty(_POINTS)
    for point in range(len(found)):
        wall = 1
        while walls[wall] <= x_cells[point]:
            wall += 1
        last = walls[wall] if at_x[point] >= x[0] else 1
        x_first, x_count = _lagrange(x, walls[wall - 1], last, x_cells[point], at_x[point], x_weights)
        y_first, y_count = _lagrange(y, 0, len(y) - 1, y_cells[point], at_y[point], y_weights)
        total = 0.0
        for i in range(x_count):
            for j in range(y_count):
                total += x_weights[i] * y_weights[j] * values[x_first + i, y_first + j]
        found[point] = total


@inline
def _lagrange(
    nodes: FloatArray, low: int, high: int, cell: int, at: float, weights: FloatArray
) -> tuple[int, int]:
    """Weigh the nodes around a cell, from among `low` to `high`. Return the first of them, and how many."""
    count = min(_POINTS, high - low + 1)
    first = min(max(cell + 1 - count // 2, low), high + 1 - count)
    for own in range(count):
        above = below = 1.0
        for other in range(count):
            if other != own:
                above *= at - nodes[first + other]
                below *= nodes[first + own] - nodes[first + other]
        weights[own] = above / below
    return first, count
