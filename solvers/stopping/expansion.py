"""A regressed value and martingale: Y/scale ≈ p₀(x) + Σ p_jk(x) He_k(w_j).

Each p is a Chebyshev polynomial in the coordinates x, squashed into (−1, 1) so that no fit can run away
in a tail. He_k is Hermite's polynomial, and w_j a shock of the coming step. Given the state each He_k(w_j)
has mean zero, so the sum is a martingale increment whatever the coefficients are: a poor fit costs
variance, never bias. Fitting it jointly with p₀ takes the step's noise out of p₀ too.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import BoolArray, FloatArray, Floats, FloatTable, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.core.threads import parallel_map
from solvers.regression.normal_equations import eliminate
from solvers.regression.polynomials import Family, fill, hermite
from solvers.stopping.gram import add_gram
from solvers.stopping.problem import Description, Layout

# Higher degrees, or orders of a shock, fit little more than noise in single precision.
_MOST_DEGREE = 12
# A layout has at most so many coordinates, and so many shocks.
_MOST_AXES = 256
_MOST_ORDER = 4
# Paths that the kernels take at a time, so that their polynomials stay in the fastest cache.
_TILE = 512
# Coordinates are squashed beyond about this many standard deviations.
_REACH = 2.5
# Values are held level beyond so many. Farther out follows the tails, and their noise.
_STEADY_REACH = 3.0
# Fresh paths pass the range of the fitted ones by up to about this share of it.
_RANGE_SLACK = 0.25
# A ridge: a share of the sample, which outweighs single-precision rounding, and a part of one path.
_RIDGE_SHARE = 1e-6
_RIDGE_PATHS = 0.02
# Mallows's own penalty is 2; more allows for noise that varies with the state.
_PENALTY = 3.0

_CHEBYSHEV: Singles = np.array([[1, 0, 0]] + [[2, 0, 1]] * (_MOST_DEGREE - 1), np.float32).T.copy()
_HERMITE: Singles = hermite(_MOST_ORDER).astype(np.float32)
# Coordinates and shocks reach the recurrences in standard units already.
_CENTERS: Singles = np.zeros(_MOST_AXES, np.float32)
_SPREADS: Singles = np.ones(_MOST_AXES, np.float32)


class _Terms(NamedTuple):
    """Recurrences in the form of `polynomials.terms`, and how many polynomials each Hermite term has.

    The polynomials are sorted by degree, so each Hermite term takes the first few. The first is He₀ = 1.
    """

    polynomials: IntArray
    hermites: IntArray
    sizes: IntArray


class Sample(NamedTuple):
    """A block of paths to fit, and their weights."""

    description: Description
    targets: Singles
    weights: Singles
    # One more term for the fit, as it is: a function of the state that no polynomial could follow.
    covariate: Singles | None = None


class Expansion(Record):
    degree: int = Field(description="The highest weighted degree.")
    squash: FloatTable = Field(description="By coordinate: its least and greatest, its centre, and its gain.")
    coefficients: Floats = Field(description="By Hermite term and then by polynomial, per unit of scale.")
    slope: float = Field(default=0.0, description="The coefficient of the covariate, if there was one.")
    steady_reach: float = Field(
        default=1.2, description="Past this over the gain, too few paths were fitted."
    )

    @classmethod
    def fit(cls, layout: Layout, degree: int, samples: Sequence[Sample], prunes: bool = False) -> Self:
        """Minimise the weighted squares of (target − expansion)/scale.

        If it `prunes`, a fit without shocks drops the degrees that Mallows's criterion takes for noise.
        """
        terms, squash = _terms(layout, degree), _squash(samples[0])
        products = np.asarray(sum(parallel_map(lambda sample: _products(terms, squash, sample), samples)))
        has_covariate = samples[0].covariate is not None
        weight, squares = products[int(has_covariate), int(has_covariate)], products[-1, -1]
        inner = np.delete(np.arange(len(products) - 1), int(has_covariate))
        products[inner, inner] += _RIDGE_SHARE * np.maximum(products[inner, inner], weight) + _RIDGE_PATHS
        coefficients, explained = _solve(products, len(products) - 1)
        if prunes:
            sizes = np.array([term_count(layout, lower) for lower in range(degree + 1)]) + has_covariate
            paths = weight**2 / sum(float(sample.weights @ sample.weights) for sample in samples)
            cost_per_term = _PENALTY * max(squares - explained[-1], 0) / max(paths - sizes[-1], 1)
            degree = int(np.argmax(explained[sizes - 1] - cost_per_term * sizes))
            coefficients, _ = _solve(products, sizes[degree])
        return cls(
            degree=degree,
            squash=squash,
            coefficients=coefficients[has_covariate:],
            slope=coefficients[0] * has_covariate,
            steady_reach=_STEADY_REACH / _REACH,
        )

    def evaluate(self, layout: Layout, description: Description) -> tuple[Singles, Singles]:
        """Return the value, and the increment of the martingale over the layout's shocks."""
        terms = _terms(layout, self.degree)
        outputs = np.empty((2, len(description.scale)), np.float32)
        _evaluate(*terms, *self._singles, *description, _scratch(terms, description), outputs)
        return outputs[0], outputs[1]

    def steady_value(self, layout: Layout, description: Description) -> Singles:
        """Return the value, held level in the tails, where too few paths tell it from the martingale."""
        held = description._replace(coordinates=description.coordinates.clip(*self._steady_range))
        return self.evaluate(layout.without_shocks(), held)[0]

    def is_in_tails(self, description: Description) -> BoolArray:
        return _is_outside(description.coordinates, *self._steady_range)

    def is_beyond(self, description: Description) -> BoolArray:
        """Return which states lie clearly outside the range of the fitted paths."""
        least, greatest = self._singles[0][:2, :, None]
        slack = _RANGE_SLACK * (greatest - least) + 1e-5 * (1 + np.abs(greatest))
        return _is_outside(description.coordinates, least - slack, greatest + slack)

    @property
    def _steady_range(self) -> tuple[Singles, Singles]:
        center, gain = self._singles[0][2:, :, None]
        reach = self.steady_reach / np.maximum(gain, 1e-15)
        return center - reach, center + reach

    @cached_property
    def _singles(self) -> tuple[Singles, Singles]:
        return self.squash.astype(np.float32), self.coefficients.astype(np.float32)


def _is_outside(coordinates: Singles, low: Singles, high: Singles) -> BoolArray:
    return np.asarray(((coordinates < low) | (coordinates > high)).any(axis=0))


@cache
def degree_within(layout: Layout, most_terms: int) -> int:
    """Return the highest degree whose expansion has at most so many terms."""
    degree = 0
    while degree < _MOST_DEGREE and term_count(layout, degree + 1) <= most_terms:
        degree += 1
    return degree


@cache
def term_count(layout: Layout, degree: int) -> int:
    return int(_terms(layout, degree).sizes.sum())


@cache
def _terms(layout: Layout, degree: int) -> _Terms:
    products = sorted(_products_within(layout.costs, degree))
    position = {axes: index for index, (_, axes) in enumerate(products)}
    polynomials = [(0, 0, 0, 0)] + [
        (axes[-1], axes.count(axes[-1]) - 1, position[axes[:-1]], position[axes[:-2]])
        for _, axes in products[1:]
    ]
    degrees = [total for total, _ in products]
    hermites, sizes = [(0, 0, 0, 0)], [len(products)]
    for index, shock in enumerate(layout.shocks):
        parent = grandparent = 0
        for order in range(min(shock.order, degree - shock.cost + 1)):
            hermites.append((index, order, parent, grandparent))
            size = int(np.searchsorted(degrees, degree - shock.cost - order, side="right"))
            sizes.append(0 if shock.is_spanned and order == 0 else size)
            parent, grandparent = len(hermites) - 1, parent
    return _Terms(np.array(polynomials), np.array(hermites), np.array(sizes))


def _products_within(
    costs: tuple[int, ...], most: int, axes: tuple[int, ...] = (), total: int = 0
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the weighted degree and the rising axes of each product of coordinates that extends `axes`."""
    yield total, axes
    for axis in range(axes[-1] if axes else 0, len(costs)):
        if total + costs[axis] <= most:
            yield from _products_within(costs, most, (*axes, axis), total + costs[axis])


def _solve(products: FloatArray, size: int) -> tuple[FloatArray, FloatArray]:
    """Fit the first `size` terms. Also return the sum of squares that the first 1, 2, … of them explain."""
    reduced = np.hstack([products[:size, :size], products[:size, -1:]])
    coefficients = np.empty(size)
    eliminate(reduced, _RIDGE_SHARE / 10, coefficients)
    pivots = reduced.diagonal()
    return coefficients, np.cumsum(reduced[:, -1] ** 2 / np.where(pivots > 0, pivots, np.inf))


def _squash(sample: Sample) -> Singles:
    """Standardise each coordinate by its weighted moments, and hold it within the range that was seen."""
    coordinates = sample.description.coordinates
    shares = sample.weights / sample.weights.sum()
    low, high, center = coordinates.min(axis=1), coordinates.max(axis=1), coordinates @ shares
    spread = np.sqrt(np.square(coordinates - center[:, None]) @ shares)
    varies = high - low > 1e-5 * np.abs(center) + 1e-15
    return np.array([low, high, center, varies / (_REACH * spread + 1e-15)], np.float32)


def _scratch(terms: _Terms, description: Description, spare_rows: int = 0) -> Singles:
    """Return rows of ones, aligned to cache lines: a vector that straddles two costs double."""
    rows = len(description.coordinates) + len(terms.polynomials) + len(terms.hermites) + 1 + spare_rows
    numbers = np.ones(rows * _TILE + 16, np.float32)
    offset = -numbers.ctypes.data % 64 // 4
    return numbers[offset : offset + rows * _TILE].reshape(rows, _TILE)


def _products(terms: _Terms, squash: Singles, sample: Sample) -> FloatArray:
    """Return the upper triangle of [X y]ᵀ W [X y], with any covariate first in X."""
    description, targets, weights, covariate = sample
    given = targets[None] if covariate is None else np.array([covariate, targets])
    size = int(terms.sizes.sum()) + len(given)
    padded = -(-size // 4) * 4
    scratch, products = _scratch(terms, description, padded), np.zeros((padded, padded))
    design, scratch = scratch[:padded], scratch[padded:]
    _add_products(*terms, squash, *description, given, weights, scratch, design, products)
    return products[:size, :size]


@inline
def _expand_tile(
    polynomial_terms: IntArray,
    hermite_terms: IntArray,
    squash: Singles,
    coordinates: Singles,
    shocks: Singles,
    first: int,
    scratch: Singles,
) -> tuple[Singles, Singles]:
    """Return the polynomials and the Hermite terms of the paths from `first` on, as parts of `scratch`."""
    squashed, rest = scratch[: len(coordinates)], scratch[len(coordinates) :]
    polynomials, hermites = rest[: len(polynomial_terms)], rest[len(polynomial_terms) :]
    for axis in range(len(coordinates)):
        low, high, center, gain = squash[0, axis], squash[1, axis], squash[2, axis], squash[3, axis]
        given = coordinates[axis][first : first + _TILE]
        row = squashed[axis]
        for path in range(len(given)):
            standard = (min(max(given[path], low), high) - center) * gain
            row[path] = standard / math.sqrt(np.float32(1) + standard * standard)
    fill(Family(_CENTERS, _SPREADS, polynomial_terms, _CHEBYSHEV), squashed, 0, _TILE, polynomials)
    fill(Family(_CENTERS, _SPREADS, hermite_terms, _HERMITE), shocks, first, first + _TILE, hermites)
    return polynomials, hermites


@kernel()
def _add_products(
    polynomial_terms: IntArray,
    hermite_terms: IntArray,
    sizes: IntArray,
    squash: Singles,
    coordinates: Singles,
    scale: Singles,
    shocks: Singles,
    given: Singles,
    weights: Singles,
    scratch: Singles,
    design: Singles,
    products: FloatArray,
) -> None:
    """For each tile, write √weight times each term and times each given row/scale, and add their products.

    The last given row, the targets, follows the terms. Any others lead them.
    """
    roots = scratch[len(scratch) - 1]
    for start in range(0, len(scale), _TILE):
        polynomials, hermites = _expand_tile(
            polynomial_terms, hermite_terms, squash, coordinates, shocks, start, scratch
        )
        tile_weights, tile_scale = weights[start:], scale[start:]
        count = min(_TILE, len(tile_scale))
        for path in range(count):
            roots[path] = math.sqrt(tile_weights[path])
        term = len(given) - 1
        for index in range(len(given)):
            row, tile_given = design[index if index < term else term + sizes.sum()], given[index][start:]
            for path in range(count):
                row[path] = roots[path] * tile_given[path] / tile_scale[path]
        for index in range(len(sizes)):
            factor = hermites[index]
            for degree_rank in range(sizes[index]):
                row, polynomial = design[term], polynomials[degree_rank]
                for path in range(count):
                    row[path] = roots[path] * factor[path] * polynomial[path]
                term += 1
        add_gram(design, count, products)


@kernel()
def _evaluate(
    polynomial_terms: IntArray,
    hermite_terms: IntArray,
    sizes: IntArray,
    squash: Singles,
    coefficients: Singles,
    coordinates: Singles,
    scale: Singles,
    shocks: Singles,
    scratch: Singles,
    outputs: Singles,
) -> None:
    """Write scale·p₀ to the first row of `outputs`, and scale·Σ p_jk He_k(w_j) to the second."""
    total = scratch[len(scratch) - 1]
    for start in range(0, len(scale), _TILE):
        polynomials, hermites = _expand_tile(
            polynomial_terms, hermite_terms, squash, coordinates, shocks, start, scratch
        )
        tile_scale = scale[start:]
        for output in outputs:
            tile = output[start : start + _TILE]
            for path in range(len(tile)):
                tile[path] = 0
        term = 0
        for index in range(len(sizes)):
            _combine(coefficients[term : term + sizes[index]], polynomials, total)
            term += sizes[index]
            factor = hermites[index]
            tile = outputs[min(index, 1)][start : start + _TILE]
            for path in range(len(tile)):
                tile[path] += tile_scale[path] * factor[path] * total[path]


@inline
def _combine(weights: Singles, rows: Singles, total: Singles) -> None:
    """Set `total` to the weighted sum of the first rows: four at a time, since stores are what costs."""
    for path in range(len(total)):
        total[path] = 0
    odd = len(weights) % 4
    for index in range(odd):
        weight, row = weights[index], rows[index]
        for path in range(len(total)):
            total[path] += weight * row[path]
    for index in range(odd, len(weights), 4):
        a, b, c, d = weights[index], weights[index + 1], weights[index + 2], weights[index + 3]
        first, second, third, fourth = rows[index], rows[index + 1], rows[index + 2], rows[index + 3]
        for path in range(len(total)):
            total[path] += a * first[path] + b * second[path] + c * third[path] + d * fourth[path]
