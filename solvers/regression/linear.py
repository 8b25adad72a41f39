"""Regressors of the form f(x) = Σ βⱼ φⱼ(x), with the φⱼ from `bases` and β from `fits` or `recursive`."""

import math
from abc import abstractmethod
from itertools import islice
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray, Floats
from solvers.core.errors import InputError
from solvers.regression import fits, recursive
from solvers.regression.bases import Basis, LaguerreBasis, PolynomialBasis, RadialBasis
from solvers.regression.covering import farthest_first
from solvers.regression.interface import Predictor, Sample, Trainer
from solvers.regression.polynomials import term_count
from solvers.regression.scaling import Scaling
from solvers.regression.similarity import Shape, Similarity

_BLOCK_TERMS = 2**18  # Entries of the design behind one block of predictions.
# A default basis: more terms lower its bias and cost their square in time, and too few points overfit it.
_DEFAULT_TERMS = 130
_POINTS_PER_TERM = 2
_DEFAULT_DEGREE = 5  # Higher degrees swing wildly at the edge of the data.
_CENTERS_PER_FEATURE = 16
_PLACING_POINTS = 4096  # Placing centres among more would reach further into the tails, more slowly.
_OVERLAP = 3.0  # A kernel's width, in gaps between centres. Wider is smoother, and worse conditioned.
_SAME_POINT = 1e-9

Degree = Annotated[
    Annotated[int, Field(ge=0, le=20)] | None,
    Field(description="Highest total degree. By default up to 5, as the data allow."),
]


class LinearFit(Predictor):
    type: Literal["linear"] = "linear"
    basis: Basis = Field(description="The basis functions.")
    coefficients: Floats = Field(description="The weight of each, in the units of the target.")

    @property
    def _block(self) -> int:
        return _BLOCK_TERMS // len(self.coefficients)

    def _predict(self, x: FloatArray) -> FloatArray:
        return self.basis.combine(x, self.coefficients)


class LinearRegressor(Trainer):
    """Besides `train`, it offers its steps apart, so that a caller can add columns to the design."""

    fit: fits.Fit = Field(default="least_squares", description="The loss and penalty that are minimised.")
    penalty: float | None = Field(
        default=None,
        ge=0,
        le=1e12,
        description="Strength of the ridge or lasso penalty, on standardised columns and targets. "
        "By default it is chosen by generalised cross-validation.",
    )

    @model_validator(mode="after")
    def _check_penalty(self) -> Self:
        if self.penalty is not None and self.fit not in ("ridge", "lasso"):
            raise InputError("Only a `ridge` or `lasso` fit has a penalty. Set `fit`.", "/penalty")
        return self

    @abstractmethod
    def basis(self, x: FloatArray) -> Basis:
        """Choose and scale the basis for points like `x[n, d]`."""

    @property
    def needs_rows(self) -> bool:
        """Whether the fit needs `coefficients`, since a Gram matrix does not settle it."""
        return self.fit == "huber"

    def solve(self, products: FloatArray) -> FloatArray:
        """Return the coefficients from a sum of `gram(design, y)` over blocks of rows."""
        return fits.solve_gram(products, self.fit, self.penalty)

    def coefficients(
        self, design: FloatArray, y: FloatArray, weights: FloatArray | None = None
    ) -> FloatArray:
        """Return the coefficients for any design whose first column is the constant."""
        if self.fit == "huber":
            return fits.huber(design, y, np.ones(len(y)) if weights is None else weights)
        return self.solve(fits.gram(design, y, weights))

    def _train(self, sample: Sample, seed: int, start: Predictor | None) -> LinearFit:
        basis = self.basis(sample.x)
        target = Scaling.of(sample.y)
        y = target.apply(sample.y)
        if self.needs_rows:
            coefficients = self.coefficients(basis.design(sample.x), y, sample.weights)
        else:
            coefficients = self.solve(basis.gram(sample.x, y, sample.weights))
        coefficients = coefficients * target.spread
        coefficients[0] += target.center[0]
        return LinearFit(basis=basis, coefficients=coefficients)


class PolynomialRegressor(LinearRegressor):
    """A polynomial in the features."""

    type: Literal["polynomial"] = "polynomial"
    degree: Degree = None

    def basis(self, x: FloatArray) -> Basis:
        return PolynomialBasis(scaling=Scaling.of(x), degree=_degree(self.degree, x))


class LaguerreRegressor(LinearRegressor):
    """A constant and weighted Laguerre polynomials, which level off where the features are large."""

    type: Literal["laguerre"] = "laguerre"
    degree: Degree = None

    def basis(self, x: FloatArray) -> Basis:
        # The weight e^(−Σz/2) should change gently over the data, in any number of features.
        spread = Scaling.of(x).spread * (2 * math.sqrt(x.shape[1]))
        scaling = Scaling(center=x.min(axis=0), spread=spread)
        return LaguerreBasis(scaling=scaling, degree=_degree(self.degree, x))


class KernelBasisRegressor(LinearRegressor):
    """A linear trend, and similarities to centres that are spread over the data."""

    type: Literal["kernel_basis"] = "kernel_basis"
    fit: fits.Fit = Field(
        default="ridge", description="The loss and penalty; overlapping kernels need one on small samples."
    )
    centers: int | None = Field(
        default=None, ge=1, le=1024, description="Most centres to use. By default 16 a feature, up to 130."
    )
    kernel: Shape = Field(default="gaussian", description="How similarity falls with distance.")
    bandwidth: float | None = Field(
        default=None,
        ge=1e-6,
        le=1e6,
        description="The kernel's width, in standard deviations of the features. By default it is set "
        "by the gaps between the centres.",
    )

    def basis(self, x: FloatArray) -> Basis:
        scaling = Scaling.of(x)
        z = scaling.apply(x[:: math.ceil(len(x) / _PLACING_POINTS)])
        count = self.centers or min(_CENTERS_PER_FEATURE * x.shape[1], _term_budget(x))
        centers, gap = _cover(z, count)
        similarity = Similarity(shape=self.kernel, width=self.bandwidth or _OVERLAP * gap)
        return RadialBasis(scaling=scaling, centers=centers, similarity=similarity)


class RecursiveRegressor(LinearRegressor):
    """A polynomial fitted one point at a time, from a ridge prior: the on-line form of least squares."""

    type: Literal["recursive_least_squares"] = "recursive_least_squares"
    degree: Degree = None
    fit: Literal["least_squares", "ridge"] = Field(
        default="least_squares", description="`ridge` starts from a prior that matters."
    )
    penalty: float | None = Field(
        default=None,
        ge=recursive.FAINT_PRIOR,
        le=1e12,
        description="Weight of the `ridge` prior that the coefficients are 0, in points; 1 by default.",
    )

    @property
    def needs_rows(self) -> bool:
        return True

    def basis(self, x: FloatArray) -> Basis:
        return PolynomialBasis(scaling=Scaling.of(x), degree=_degree(self.degree, x))

    def coefficients(
        self, design: FloatArray, y: FloatArray, weights: FloatArray | None = None
    ) -> FloatArray:
        prior = (self.penalty or 1.0) if self.fit == "ridge" else recursive.FAINT_PRIOR
        return recursive.fit(design, y, np.ones(len(y)) if weights is None else weights, prior)


def _cover(z: FloatArray, count: int) -> tuple[FloatArray, float]:
    """Return up to `count` distinct centres, from the middle point on, and the last gap filled."""
    middle = int((z**2).sum(axis=1).argmin())
    taken = {index: gap for index, gap in islice(farthest_first(z, middle), count) if gap >= _SAME_POINT}
    return z[list(taken)], min(taken.values()) if len(taken) > 1 else 1.0


def _term_budget(x: FloatArray) -> int:
    return max(1, min(_DEFAULT_TERMS, len(x) // _POINTS_PER_TERM))


def _degree(asked: int | None, x: FloatArray) -> int:
    if asked is not None:
        return asked
    affordable = (k for k in range(_DEFAULT_DEGREE + 1) if term_count(x.shape[1], k) <= _term_budget(x))
    return max(1, *affordable)
