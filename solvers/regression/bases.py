"""Bases: the functions of which a linear regressor is a weighted sum. The first is always the constant."""

from abc import abstractmethod
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, FloatTable
from solvers.core.result import Record
from solvers.core.threads import blocks
from solvers.regression import fits, polynomials
from solvers.regression.polynomials import CHUNK, Family, term_count
from solvers.regression.scaling import Scaling, as_columns
from solvers.regression.similarity import Similarity

# Laguerre's weight e^(−z/2) grows below the data; this is as far down as it is followed.
_LOWEST_LAGUERRE_ARGUMENT = -20.0
# Beyond this many terms, a matrix product forms the Gram matrix faster than the fused kernel.
_MOST_FUSED_TERMS = 16
# Rows of a design held at once: more spare calls, fewer stay in the cache.
_DESIGN_ROWS = 4096


class _Basis(Record):
    scaling: Scaling = Field(description="The change of units that the features undergo first.")

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of functions."""

    @abstractmethod
    def design(self, x: FloatArray) -> FloatArray:
        """Evaluate each function at `x[n, d]`: `[n, size]`, stored column by column."""

    def gram(self, x: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
        """Return `fits.gram` of the design, without holding all of it."""
        return fits.summed(
            lambda rows: fits.gram(self.design(x[rows]), y[rows], weights[rows]), len(y), _DESIGN_ROWS
        )

    def combine(self, x: FloatArray, coefficients: FloatArray) -> FloatArray:
        """Return `design(x) @ coefficients`, without holding all of the design."""
        return np.concatenate([self.design(x[rows]) @ coefficients for rows in blocks(len(x), _DESIGN_ROWS)])


class PolynomialBasis(_Basis):
    """All polynomials up to a total degree, as products of Hermite's: orthonormal for normal data."""

    type: Literal["polynomial"] = "polynomial"
    degree: int = Field(description="The highest total degree.")

    @property
    def size(self) -> int:
        return term_count(len(self.scaling.center), self.degree)

    def design(self, x: FloatArray) -> FloatArray:
        family = self._family()
        rows = np.empty((self.size, len(x)))
        rows[0] = 1.0
        polynomials.fill(family, as_columns(x), 0, len(x), rows)
        return rows.T

    def gram(self, x: FloatArray, y: FloatArray, weights: FloatArray) -> FloatArray:
        size = self.size
        if size > _MOST_FUSED_TERMS:
            return super().gram(x, y, weights)

        def products(rows: slice) -> FloatArray:
            upper, scratch = np.zeros((size + 1, size + 1)), np.ones((size + 2, CHUNK))
            polynomials.add_products(
                self._family(), as_columns(x[rows]), y[rows], weights[rows], scratch, upper
            )
            return upper

        upper = fits.summed(products, len(y), 2**20 // size**2)
        return np.where(upper == 0, upper.T, upper)

    def combine(self, x: FloatArray, coefficients: FloatArray) -> FloatArray:
        values = np.zeros(len(x))
        polynomials.add_values(
            self._family(), as_columns(x), coefficients, np.ones((self.size, CHUNK)), values
        )
        return values

    def _family(self) -> Family:
        return _family(self.scaling, polynomials.hermite(self.degree))


class LaguerreBasis(_Basis):
    """The constant, and the weighted Laguerre functions e^(−z/2) Lₖ(z) with their products."""

    type: Literal["laguerre"] = "laguerre"
    degree: int = Field(description="The highest total degree.")

    @property
    def size(self) -> int:
        return 1 + term_count(len(self.scaling.center), self.degree)

    def design(self, x: FloatArray) -> FloatArray:
        family = _family(self.scaling, polynomials.laguerre(self.degree))
        rows = np.empty((self.size, len(x)))
        rows[0] = 1.0
        rows[1] = np.exp(-0.5 * np.maximum(self.scaling.apply(x).sum(axis=1), _LOWEST_LAGUERRE_ARGUMENT))
        polynomials.fill(family, as_columns(x), 0, len(x), rows[1:])
        return rows.T


class RadialBasis(_Basis):
    """The constant, the features (which carry the trend beyond the data), and similarities to centres."""

    type: Literal["radial"] = "radial"
    centers: FloatTable = Field(description="The centres, in standardised features.")
    similarity: Similarity = Field(description="The kernel, on standardised features.")

    @property
    def size(self) -> int:
        return 1 + sum(self.centers.shape)

    def design(self, x: FloatArray) -> FloatArray:
        z = self.scaling.apply(x)
        rows = np.empty((self.size, len(x)))
        rows[0], rows[1 : 1 + x.shape[1]] = 1.0, z.T
        rows[1 + x.shape[1] :] = self.similarity(self.centers, z)
        return rows.T


Basis = Annotated[PolynomialBasis | LaguerreBasis | RadialBasis, Field(discriminator="type")]


def _family(scaling: Scaling, recurrence: FloatArray) -> Family:
    terms = polynomials.terms(len(scaling.center), recurrence.shape[1])
    return Family(scaling.center, scaling.spread, terms, recurrence)
