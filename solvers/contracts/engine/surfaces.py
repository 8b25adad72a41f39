"""Least-squares surfaces with many right-hand sides: one normal matrix serves every level.

On one coordinate a surface is a cubic spline with knots at quantiles, and straight beyond them. On several,
it is Chebyshev products of the coordinates, squashed into (−1, 1), and a few unsquashed terms such as prices.
Those are fitted first and then held by a ridge: left free, they and the polynomials cancel each other inside
the sample, and run away outside it.
"""

import heapq
import math
from functools import cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import ndtr

from solvers.core.arrays import FloatArray, IntArray, nested, parsed_by
from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.core.threads import blocks
from solvers.regression.polynomials import Family, fill

_MOST_DEGREE = 24
_CHEBYSHEV: Singles = np.array([[1, 0, 0]] + [[2, 0, 1]] * (_MOST_DEGREE - 1), np.float32).T.copy()
# Coordinates are squashed beyond so many standard deviations: near suits a bend, and far a smooth value.
_REACHES, _DATES_PER_TRIAL = (1.3, 2.5, 5.0), 8
# Ridges, as shares of the sample: on polynomials, and on the terms that were fitted first.
_RIDGES, _HOLD = {np.float64: 1e-8, np.float32: 1e-6}, 1e-2
_FEW_COORDINATES = 10
# A spline's ridge only settles what the points leave open.
_SPLINE_RIDGE = 1e-9
_POINTS_PER_KNOT = 6
# Points whose terms are held at once in a fit, and the terms held in an evaluation. Rows whose length was a
# power of two would compete for the same lines of the cache.
_TILE, _TILE_NUMBERS = 1040, 100_000

SingleTable = Annotated[
    Any, parsed_by(lambda rows: np.ascontiguousarray(rows, np.float32)), nested({"type": "number"}, 2)
]


class Shape(NamedTuple):
    """What a surface is made of. Its features are a coordinate for each cost, then any unsquashed terms."""

    # What each power of a coordinate adds to a product's degree.
    costs: tuple[int, ...]
    # Knots, or products.
    size: int

    @property
    def is_spline(self) -> bool:
        return len(self.costs) == 1

    @property
    def precision(self) -> Any:
        """Products of many coordinates have low degrees, so their normal equations are well conditioned."""
        return np.float32 if len(self.costs) > _FEW_COORDINATES else np.float64


class Surface(Record):
    frame: SingleTable = Field(
        description="A row of knots; or by feature, a row of centres and one of gains."
    )
    coefficients: SingleTable = Field(description="By level and by term.")
    is_positive: bool = Field(description="Whether no target was below 0, so that the fit is held there too.")

    def at(self, shape: Shape, features: Singles) -> Singles:
        """Return `[level, point]`."""
        count = features.shape[1]
        values = np.empty((len(self.coefficients), count), np.float32)
        size = self.coefficients.shape[1]
        for tile in blocks(count, max(_TILE_NUMBERS // size // 32, 8) * 32 + 16):
            design = _design(shape, self.frame, size, features, tile)
            np.matmul(self.coefficients, design, out=values[:, tile])
        return np.maximum(values, 0, out=values) if self.is_positive else values


class Fitter:
    """Fits one date after another. Now and then it tries another reach of squashing, and keeps the better."""

    def __init__(self, shape: Shape) -> None:
        self._shape, self._reach, self._count = shape, 1, 0

    def fit(self, features: Singles, targets: FloatArray) -> Surface:
        """Take `[feature, point]` and `[level, point]`."""
        # A dip below 0 would have the holder give up an option for nothing.
        is_positive = len(targets) == 1 and bool(targets.min() >= 0)
        # A penalty must not pull the fit towards 0.
        center = targets[:, :1]
        targets = targets - center
        if self._shape.is_spline:
            knots, coefficients = self._spline(features, targets)
            return Surface(frame=knots, coefficients=coefficients + center, is_positive=is_positive)
        trial, wait = divmod(self._count, _DATES_PER_TRIAL)
        reaches = {self._reach} if wait else {self._reach, self._reach + (-1) ** trial}
        reaches = set(range(len(_REACHES))) & reaches if self._count else set(range(len(_REACHES)))
        fits = {reach: self._products(features, targets, _REACHES[reach]) for reach in sorted(reaches)}
        self._reach, self._count = max(fits, key=lambda reach: fits[reach][0]), self._count + 1
        _, frame, coefficients = fits[self._reach]
        coefficients[:, :1] += center
        return Surface(frame=frame, coefficients=coefficients, is_positive=is_positive)

    def _spline(self, features: Singles, targets: FloatArray) -> tuple[Singles, FloatArray]:
        knots = _knots(features[0], self._shape.size)
        if (count := knots.size) == 1:
            return knots, targets.mean(axis=1, keepdims=True)
        # Far out, values grow with the price. Unweighted, their errors would swamp all others.
        low, middle, high = knots[0, [count // 4, count // 2, min(3 * count // 4 + 1, count - 1)]]
        roots = 1 / (1 + np.abs(features[0] - middle) / (high - low))
        gram, moments = _normal_equations(self._shape, knots, count + 2, features, targets, roots)
        units = 1 / np.sqrt(gram.diagonal()[:, None] + 1e-200)
        scaled = units * gram * units.T + _SPLINE_RIDGE * np.eye(count + 2)
        return knots, (units * np.linalg.solve(scaled, units * moments)).T

    def _products(
        self, features: Singles, targets: FloatArray, reach: float
    ) -> tuple[float, Singles, FloatArray]:
        """Return the sum of squares that the fit explains, its frame and its coefficients."""
        shape = self._shape
        squashed, free = len(shape.costs), len(features) - len(shape.costs)
        roots, size = _weight_roots(features[squashed:]), len(products(*shape)) + free
        frame = _standard_units(features, roots * roots, squashed, reach)
        gram, moments = _normal_equations(shape, frame, size, features, targets, roots)
        count = gram[0, 0]
        first, ridge = np.r_[0, size - free : size], np.full(size, _RIDGES[shape.precision] * count)
        fitted = np.zeros_like(moments)
        fitted[first] = np.linalg.solve(gram[np.ix_(first, first)] + np.diag(ridge[first]), moments[first])
        ridge[first[1:]] = _HOLD * count
        fitted += np.linalg.solve(gram + np.diag(ridge), moments - gram @ fitted)
        return float(np.vdot(fitted, 2 * moments - gram @ fitted)), frame, fitted.T


def _normal_equations(
    shape: Shape, frame: Singles, size: int, features: Singles, targets: FloatArray, roots: Singles
) -> tuple[FloatArray, FloatArray]:
    """`roots` are those of the points' weights."""
    gram, moments = np.zeros((size, size)), np.zeros((size, len(targets)))
    targets = targets * roots
    for tile in blocks(features.shape[1], _TILE):
        design = _design(shape, frame, size, features, tile).astype(shape.precision, copy=False)
        design *= roots[tile]
        gram += design @ design.T
        moments += design @ targets[:, tile].T.astype(shape.precision, copy=False)
    return gram, moments


@cache
def products(costs: tuple[int, ...], most: int) -> IntArray:
    """List the `most` products of least weighted degree, in the form of `polynomials.terms`."""
    position: dict[tuple[int, ...], int] = {(): 0}
    rows = [(0, 0, 0, 0)]
    waiting: list[tuple[int, tuple[int, ...]]] = [(cost, (axis,)) for axis, cost in enumerate(costs)]
    heapq.heapify(waiting)
    while waiting and len(rows) < most:
        degree, axes = heapq.heappop(waiting)
        position[axes] = len(rows)
        rows.append((axes[-1], axes.count(axes[-1]) - 1, position[axes[:-1]], position[axes[:-2]]))
        for axis in range(axes[-1], len(costs)) if len(axes) < _MOST_DEGREE else ():
            heapq.heappush(waiting, (degree + costs[axis], (*axes, axis)))
    return np.array(rows)


def _design(shape: Shape, frame: Singles, size: int, features: Singles, tile: slice) -> Singles:
    """Return each term at some of the points."""
    rows = np.empty((size, tile.stop - tile.start), np.float32)
    if shape.is_spline:
        _fill_splines(frame[0], features[0, tile], rows)
    else:
        _fill_products(products(*shape), _CHEBYSHEV, len(shape.costs), frame, features, tile.start, rows)
    return rows


def _knots(values: Singles, most: int) -> Singles:
    distinct = np.unique(values)
    shares = _knot_shares(max(min(most, len(distinct) // _POINTS_PER_KNOT), min(len(distinct), 4)))
    knots = np.unique(distinct[np.rint(shares * (len(distinct) - 1)).astype(int)])
    # Closer knots would only follow rounding.
    return knots[None, np.append(True, knots[1:] - knots[:-1] > 1e-5 * np.abs(knots[1:]))]


@cache
def _knot_shares(count: int) -> FloatArray:
    """Halfway between even shares of the sample and even steps of a normal, so that the tails get some."""
    shares = np.linspace(0, 1, count) + ndtr(np.linspace(-2.5, 2.5, count))
    return np.asarray((shares - shares[0]) / max(np.ptp(shares), 1e-9))


def _weight_roots(prices: Singles) -> Singles:
    """Weigh down the points at which an unsquashed term is far out, as a spline does."""
    some = np.sort(prices[:, :256], axis=1)
    low, middle, high = some[:, some.shape[1] * np.array([1, 10, 19]) // 20].T[..., None]
    distances = np.abs(prices - middle) / np.where(high > low, high - low, np.inf)
    return np.asarray(1 / np.maximum(distances.max(axis=0, initial=0), 1))


def _standard_units(features: Singles, weights: Singles, squashed: int, reach: float) -> Singles:
    shares = weights.astype(float) / weights.sum(dtype=float)
    center = features @ shares
    spread = np.sqrt(np.square(features - center[:, None]) @ shares)
    gain = (spread > 1e-6 * np.abs(center)) / (spread + 1e-30)
    gain[:squashed] /= reach
    return np.array([center, gain], np.float32)


@kernel(allocates=True)
def _fill_products(
    terms: IntArray,
    recurrence: Singles,
    squashed: int,
    frame: Singles,
    features: Singles,
    start: int,
    rows: Singles,
) -> None:
    count = min(rows.shape[1], features.shape[1] - start)
    coordinates = np.empty((squashed, count), np.float32)
    for axis in range(len(features)):
        center, gain, given = frame[0, axis], frame[1, axis], features[axis, start:]
        if axis < squashed:
            row = coordinates[axis]
            for point in range(count):
                standard = min(max((given[point] - center) * gain, np.float32(-1e3)), np.float32(1e3))
                row[point] = standard / math.sqrt(np.float32(1) + standard * standard)
        else:
            row = rows[len(terms) + axis - squashed]
            for point in range(count):
                row[point] = (given[point] - center) * gain
    rows[0] = 1
    units: Any = np.zeros(squashed, np.float32), np.ones(squashed, np.float32)
    fill(Family(units[0], units[1], terms, recurrence), coordinates, 0, count, rows)


@kernel(allocates=True)
def _fill_splines(knots: Singles, points: Singles, rows: Singles) -> None:
    """Write the cubic B-splines by de Boor's recurrence. Beyond the end knots they go straight on."""
    if len(knots) == 1:
        rows[:] = 1
        return
    rows[:] = 0
    last, cells = len(knots) - 1, np.zeros(len(points), np.int32)
    for knot in knots[1:last]:
        for point in range(len(points)):
            cells[point] += points[point] >= knot
    # For each cell, the reciprocals of the spans that the recurrence divides by.
    ends, inverses = np.empty((last, 6)), np.empty((last, 6))
    for cell in range(last):
        for offset in range(6):
            ends[cell, offset] = knots[min(max(cell + offset - 2, 0), last)]
        for index, (low, high) in enumerate(((2, 3), (1, 3), (2, 4), (0, 3), (1, 4), (2, 5))):
            inverses[cell, index] = 1 / (ends[cell, high] - ends[cell, low])
    for point in range(len(points)):
        cell = cells[point]
        x = np.float64(min(max(points[point], knots[0]), knots[last]))
        rise = (x - ends[cell, 2]) * inverses[cell, 0]
        left, right = (1 - rise) * inverses[cell, 1], rise * inverses[cell, 2]
        first = (ends[cell, 3] - x) * left * inverses[cell, 3]
        middle = ((x - ends[cell, 1]) * left + (ends[cell, 4] - x) * right) * inverses[cell, 4]
        third = (x - ends[cell, 2]) * right * inverses[cell, 5]
        beyond = 3 * (points[point] - x)
        rows[cell, point] = (ends[cell, 3] - x - beyond) * first
        rows[cell + 1, point] = (x - ends[cell, 0] + beyond) * first + (ends[cell, 4] - x - beyond) * middle
        rows[cell + 2, point] = (x - ends[cell, 1] + beyond) * middle + (ends[cell, 5] - x - beyond) * third
        rows[cell + 3, point] = (x - ends[cell, 2] + beyond) * third
