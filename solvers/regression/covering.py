"""Farthest-first traversal (Gonzalez): k centres cover the points within twice the least possible radius."""

import math
from collections.abc import Iterator

import numpy as np

from solvers.core.arrays import FloatArray


def farthest_first(points: FloatArray, first: int) -> Iterator[tuple[int, float]]:
    """Yield `first`, then always the point farthest from those before it, with its distance from them."""
    from scipy.spatial.distance import cdist

    squares, taken = np.full(len(points), np.inf), first
    while True:
        yield taken, math.sqrt(squares[taken])
        np.minimum(squares, cdist(points[None, taken], points, "sqeuclidean")[0], out=squares)
        taken = int(squares.argmax())
