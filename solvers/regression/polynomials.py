"""Kernels for polynomials in several features, built from any three-term recurrence."""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.regression.normal_equations import accumulate

MOST_TERMS = 2_000  # Solving for more would take seconds at each fit, since it costs their cube.
# Points whose terms are held at once by the kernels that keep no design: a first-level cache's worth.
CHUNK = 512


class Family(NamedTuple):
    """Products of polynomials in z = (x − center) / spread, with P(k+1) = (aₖ z + bₖ) P(k) − cₖ P(k−1)."""

    center: FloatArray
    spread: FloatArray
    terms: IntArray
    recurrence: FloatArray  # The rows a, b and c.


def term_count(dimension: int, degree: int) -> int:
    return math.comb(dimension + degree, degree)


@cache
def terms(dimension: int, degree: int) -> IntArray:
    """List the terms up to a total degree, each as (axis, k, parent, grandparent).

    A term raises its parent's degree along `axis` from k to k + 1. Row 0 stands for the constant.
    """
    if term_count(dimension, degree) > MOST_TERMS:
        raise InputError(
            f"A regressor of degree {degree} in {dimension} features has more than {MOST_TERMS:,} terms. "
            "Lower its `degree`."
        )
    position: dict[tuple[int, ...], int] = {(): 0}
    rows = [(0, 0, 0, 0)]
    for total in range(1, degree + 1):
        for axes in combinations_with_replacement(range(dimension), total):
            position[axes] = len(rows)
            rows.append((axes[-1], axes.count(axes[-1]) - 1, position[axes[:-1]], position[axes[:-2]]))
    return np.array(rows, dtype=np.int64)


@cache
def hermite(degree: int) -> FloatArray:
    k = np.arange(degree)
    return np.divide([np.ones(degree), np.zeros(degree), np.sqrt(k)], np.sqrt(k + 1), dtype=np.float64)


@cache
def laguerre(degree: int) -> FloatArray:
    k = np.arange(degree)
    return np.divide([-np.ones(degree), 2 * k + 1, k], k + 1, dtype=np.float64)


@kernel()
def fill(family: Family, features: FloatArray, start: int, stop: int, rows: FloatArray) -> None:
    """Set `rows[term]` to the term at the points `features[:, start:stop]`, times `rows[0]`."""
    for term in range(1, len(family.terms)):
        axis = family.terms[term, 0]
        k = family.terms[term, 1]
        parent = rows[family.terms[term, 2]]
        grandparent = rows[family.terms[term, 3]]
        feature = features[axis, start:stop]
        center = family.center[axis]
        slope = family.recurrence[0, k] / family.spread[axis]
        shift = family.recurrence[1, k]
        lag = family.recurrence[2, k]
        row = rows[term]
        for i in range(len(feature)):
            row[i] = (slope * (feature[i] - center) + shift) * parent[i] - lag * grandparent[i]


@kernel()
def add_products(
    family: Family,
    features: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    scratch: FloatArray,
    products: FloatArray,
) -> None:
    """Add [X y]ᵀ W [X y] to the upper triangle. `scratch` is `[terms + 2, CHUNK]`, and starts as ones."""
    size = len(family.terms)
    for start in range(0, len(y), CHUNK):
        targets = y[start : start + CHUNK]
        fill(family, features, start, start + CHUNK, scratch)
        for i in range(len(targets)):
            scratch[size, i] = targets[i]
        accumulate(scratch[: size + 1], weights[start : start + CHUNK], scratch[size + 1], products)


@kernel()
def add_values(
    family: Family, features: FloatArray, coefficients: FloatArray, scratch: FloatArray, values: FloatArray
) -> None:
    """Add Xβ to the values. `scratch` is `[terms, CHUNK]`, and starts as ones."""
    for start in range(0, len(values), CHUNK):
        chunk = values[start : start + CHUNK]
        fill(family, features, start, start + CHUNK, scratch)
        for term in range(len(coefficients)):
            coefficient = coefficients[term]
            for i in range(len(chunk)):
                chunk[i] += coefficient * scratch[term, i]
