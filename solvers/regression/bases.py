"""Bases: the functions of which a linear regressor is a weighted sum. The first is always the constant."""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, FloatTable, IntArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.result import Record
from solvers.regression.scaling import Scaling
from solvers.regression.similarity import Similarity

MOST_TERMS = 2_000
# Laguerre's weight e^(−z/2) grows below the data; this is as far down as it is followed.
_LOWEST_LAGUERRE_EXPONENT = -20.0


class PolynomialBasis(Record):
    """All polynomials up to a total degree, as products of Hermite's: orthonormal for normal data."""

    type: Literal["polynomial"] = "polynomial"
    scaling: Scaling = Field(description="Standardises the features.")
    degree: int = Field(description="The highest total degree.")

    @property
    def size(self) -> int:
        return term_count(len(self.scaling.center), self.degree)

    def design(self, x: FloatArray) -> FloatArray:
        """Evaluate each function at `x[n, d]`: `[n, size]`, stored column by column."""
        rows = np.empty((self.size, len(x)))
        rows[0] = 1.0
        _recur(_scaled_rows(x, self.scaling), terms(x.shape[1], self.degree), _hermite(self.degree), rows)
        return rows.T


class LaguerreBasis(Record):
    """The constant, and the weighted Laguerre functions e^(−z/2) Lₖ(z) with their products."""

    type: Literal["laguerre"] = "laguerre"
    scaling: Scaling = Field(description="Moves the features to start at 0.")
    degree: int = Field(description="The highest total degree.")

    @property
    def size(self) -> int:
        return 1 + term_count(len(self.scaling.center), self.degree)

    def design(self, x: FloatArray) -> FloatArray:
        """Evaluate each function at `x[n, d]`: `[n, size]`, stored column by column."""
        z = _scaled_rows(x, self.scaling)
        rows = np.empty((self.size, len(x)))
        rows[0] = 1.0
        rows[1] = np.exp(-0.5 * np.maximum(z.sum(axis=0), _LOWEST_LAGUERRE_EXPONENT))
        _recur(z, terms(x.shape[1], self.degree), _laguerre(self.degree), rows[1:])
        return rows.T


class RadialBasis(Record):
    """The constant, the features (which carry the trend beyond the data), and similarities to centres."""

    type: Literal["radial"] = "radial"
    scaling: Scaling = Field(description="Standardises the features.")
    centers: FloatTable = Field(description="The centres, in standardised features.")
    similarity: Similarity = Field(description="The kernel, on standardised features.")

    @property
    def size(self) -> int:
        return 1 + sum(self.centers.shape)

    def design(self, x: FloatArray) -> FloatArray:
        """Evaluate each function at `x[n, d]`: `[n, size]`, stored column by column."""
        z = _scaled_rows(x, self.scaling)
        return np.vstack([np.ones(len(x)), z, self.similarity(self.centers, z.T)]).T


Basis = Annotated[PolynomialBasis | LaguerreBasis | RadialBasis, Field(discriminator="type")]


def term_count(dimension: int, degree: int) -> int:
    return math.comb(dimension + degree, degree)


@cache
def terms(dimension: int, degree: int) -> IntArray:
    """List the terms of a polynomial, each as (axis, k, parent, grandparent).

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
def _hermite(degree: int) -> FloatArray:
    k = np.arange(degree)
    return np.array([np.ones(degree), np.zeros(degree), np.sqrt(k)]) / np.sqrt(k + 1)


@cache
def _laguerre(degree: int) -> FloatArray:
    k = np.arange(degree)
    return np.array([-np.ones(degree), 2 * k + 1, k]) / (k + 1.0)


def _scaled_rows(x: FloatArray, scaling: Scaling) -> FloatArray:
    rows: FloatArray = np.subtract(x.T, scaling.center[:, None], order="C")
    rows *= 1 / scaling.spread[:, None]
    return rows


@kernel()
def _recur(z: FloatArray, terms: IntArray, recurrence: FloatArray, rows: FloatArray) -> None:
    """Fill the rows after the first by P(k+1) = (aₖ z + bₖ) P(k) − cₖ P(k−1)."""
    for term in range(1, len(terms)):
        feature = z[terms[term, 0]]
        k = terms[term, 1]
        parent = rows[terms[term, 2]]
        grandparent = rows[terms[term, 3]]
        slope = recurrence[0, k]
        shift = recurrence[1, k]
        lag = recurrence[2, k]
        row = rows[term]
        for i in range(len(row)):
            row[i] = (slope * feature[i] + shift) * parent[i] - lag * grandparent[i]
