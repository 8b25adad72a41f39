"""States' attributes as points, in units that keep distances within floating point."""

import math

import numpy as np

from solvers.core.arrays import FloatArray, IntArray

_FARTHEST_WIDTHS = 1e100  # Its square is still finite.


def distinct_rows(points: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct points, and the position of each point among them."""
    order = np.lexsort(points.T)
    is_new = np.ones(len(points), dtype=bool)
    is_new[1:] = (points[order[1:]] != points[order[:-1]]).any(axis=1)
    rows = np.empty(len(points), dtype=np.int64)
    rows[order] = np.cumsum(is_new) - 1
    return points[order[is_new]], rows


def normalized(points: FloatArray) -> FloatArray:
    """Centre points, and scale every axis alike to fit them within ±1."""
    points = _centered(points)
    return np.asarray(np.ldexp(points, -np.frexp(np.abs(points).max(initial=0))[1]))


def in_widths(points: FloatArray, centers: IntArray, gamma: float | None, spacings: float) -> FloatArray:
    """Centre points, and measure them in the width 1/√gamma.

    By default the width is so many median distances between neighbours among the distinct `points[centers]`.
    """
    from scipy.spatial import KDTree

    if gamma is not None:
        with np.errstate(over="ignore"):
            return (_centered(points) * math.sqrt(gamma)).clip(-_FARTHEST_WIDTHS, _FARTHEST_WIDTHS)
    points = normalized(points)
    spacing = 1.0
    if len(centers) > 1:
        spacing = np.median(KDTree(points[centers]).query(points[centers], k=2)[0][:, 1])
    return points / (spacings * max(float(spacing), 1 / _FARTHEST_WIDTHS))


def _centered(points: FloatArray) -> FloatArray:
    # NumPy reduces slowly along the long axis of an array that is stored row by row.
    points = np.asfortranarray(points)
    return np.asarray(points - (points.min(axis=0) / 2 + points.max(axis=0) / 2))
