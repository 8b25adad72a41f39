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

from solvers.core.arrays import FloatArray, Floats, FloatTable, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.core.threads import parallel_map
from solvers.regression.polynomials import Family, fill, hermite
from solvers.stopping.problem import Description, Layout

MOST_DEGREE = 12
_MOST_ORDER = 4
# Paths that the kernels take at a time, so that their polynomials stay in the fastest cache.
_TILE = 128
_DESIGN_NUMBERS = 2**17
# Coordinates are squashed beyond about this many standard deviations.
_REACH = 2.5
# A ridge: a share of the sample, which outweighs single-precision rounding, and a part of one path.
_RIDGE_SHARE = 1e-6
_RIDGE_PATHS = 0.02

_CHEBYSHEV = np.array([[1, 0, 0]] + [[2, 0, 1]] * (MOST_DEGREE - 1), np.float32).T.copy()
_HERMITE = hermite(_MOST_ORDER).astype(np.float32)
# Coordinates and shocks reach the recurrences in standard units, and there are never more than this.
_CENTERS, _SPREADS = np.zeros(32, np.float32), np.ones(32, np.float32)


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


class Expansion(Record):
    degree: int = Field(description="The highest weighted degree.")
    squash: FloatTable = Field(description="By coordinate: its least and greatest, its centre, and its gain.")
    coefficients: Floats = Field(description="By Hermite term and then by polynomial, per unit of scale.")

    @classmethod
    def fit(cls, layout: Layout, degree: int, samples: Sequence[Sample]) -> Self:
        """Minimise the weighted squares of (target − expansion)/scale."""
        terms = _terms(layout, degree)
        squash = _squash(samples[0])
        products = np.asarray(sum(parallel_map(lambda sample: _products(terms, squash, sample), samples)))
        gram, moments = products[:-1, :-1], products[:-1, -1]
        ridge = _RIDGE_SHARE * np.maximum(gram.diagonal(), gram[0, 0]) + _RIDGE_PATHS
        ridge[0] = _RIDGE_SHARE * ridge[0]
        coefficients = np.linalg.solve(gram + np.diag(ridge), moments)
        return cls(degree=degree, squash=squash, coefficients=coefficients)

    def evaluate(self, layout: Layout, description: Description) -> tuple[Singles, Singles]:
        """Return the value, and the increment of the martingale over the layout's shocks."""
        terms = _terms(layout, self.degree)
        outputs = np.empty((2, len(description.scale)), np.float32)
        _evaluate(*terms, *self._singles, *description, _scratch(terms, description), outputs)
        return outputs[0], outputs[1]

    @cached_property
    def _singles(self) -> tuple[Singles, Singles]:
        return self.squash.astype(np.float32), self.coefficients.astype(np.float32)


@cache
def degree_within(layout: Layout, most_terms: int) -> int:
    """Return the highest degree whose expansion has at most so many terms."""
    degree = 0
    while degree < MOST_DEGREE and term_count(layout, degree + 1) <= most_terms:
        degree += 1
    return degree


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
            sizes.append(int(np.searchsorted(degrees, degree - shock.cost - order, side="right")))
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


def _squash(sample: Sample) -> Singles:
    """Standardise each coordinate by its weighted moments, and hold it within the range that was seen."""
    coordinates = sample.description.coordinates
    shares = sample.weights / sample.weights.sum()
    low, high, center = coordinates.min(axis=1), coordinates.max(axis=1), coordinates @ shares
    spread = np.sqrt(np.square(coordinates - center[:, None]) @ shares)
    varies = high - low > 1e-5 * np.abs(center) + 1e-15
    return np.array([low, high, center, varies / (_REACH * spread + 1e-15)], np.float32)


def _scratch(terms: _Terms, description: Description) -> Singles:
    rows = len(description.coordinates) + len(terms.polynomials) + len(terms.hermites) + 1
    return np.ones((rows, _TILE), np.float32)


def _products(terms: _Terms, squash: Singles, sample: Sample) -> FloatArray:
    """Return [X y]ᵀ W [X y], taking few enough paths at a time that X stays in cache."""
    size, count = int(terms.sizes.sum()) + 1, len(sample.targets)
    chunk = max(_DESIGN_NUMBERS // size // _TILE, 4) * _TILE
    scratch = _scratch(terms, sample.description)
    products = np.zeros((size, size))
    for first in range(0, count, chunk):
        design = np.empty((size, min(chunk, count - first)), np.float32)
        _fill_design(*terms, squash, *sample.description, *sample[1:], first, scratch, design)
        products += design @ design.T
    return products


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
def _fill_design(
    polynomial_terms: IntArray,
    hermite_terms: IntArray,
    sizes: IntArray,
    squash: Singles,
    coordinates: Singles,
    scale: Singles,
    shocks: Singles,
    targets: Singles,
    weights: Singles,
    first: int,
    scratch: Singles,
    design: Singles,
) -> None:
    """Write √weight times each term, and then times target/scale, for the paths from `first` on."""
    roots = scratch[len(scratch) - 1]
    for offset in range(0, design.shape[1], _TILE):
        start = first + offset
        polynomials, hermites = _expand_tile(
            polynomial_terms, hermite_terms, squash, coordinates, shocks, start, scratch
        )
        tile_weights, tile_targets, tile_scale = weights[start:], targets[start:], scale[start:]
        row = design[len(design) - 1][offset : offset + _TILE]
        for path in range(len(row)):
            roots[path] = math.sqrt(tile_weights[path])
            row[path] = roots[path] * tile_targets[path] / tile_scale[path]
        term = 0
        for index in range(len(sizes)):
            factor = hermites[index]
            for polynomial in polynomials[: sizes[index]]:
                row = design[term][offset : offset + _TILE]
                for path in range(len(row)):
                    row[path] = roots[path] * factor[path] * polynomial[path]
                term += 1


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
