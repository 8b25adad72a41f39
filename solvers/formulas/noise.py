"""The kinds of noise that a problem can state. Each period draws its own, independently."""

from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, Field
from scipy.special import gammaln, pdtr, pdtrc, xlogy

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.formulas.distributions import Finite, Gaussian, Outcomes, Uniform
from solvers.formulas.formula import FormulaText
from solvers.formulas.nodes import describe
from solvers.formulas.quantities import Entries, Matrix, Parameters, Quantity, Size, resolve, resolve_alike

# The largest sum of the means of a Poisson variable's entries.
_LARGEST_POISSON_MEAN = 1e6
# A Poisson tail with less probability than this is below rounding, and joins the outcome next to it.
_NEGLIGIBLE_TAIL = 1e-17
_LARGEST_LOG_STD = 10.0
_PROBABILITY_TOLERANCE = 1e-6
_CORRELATION_TOLERANCE = 1e-9

Correlation = Annotated[
    float | Matrix | FormulaText,
    Field(default=0.0, description="Correlation of the entries: one number for every pair, or a matrix."),
]


class NormalNoise(Spec):
    type: Literal["normal"] = "normal"
    size: Size
    mean: Quantity = Field(default=0.0, description="The mean, in the variable's units.")
    std: Quantity = Field(default=1.0, description="The standard deviation, in the variable's units.")
    correlation: Correlation

    def resolve(self, parameters: Parameters) -> Gaussian:
        correlation = resolve(self.correlation, parameters, "/correlation")
        size = self.size or (len(correlation) if correlation.ndim else None)
        mean, std = resolve_alike(size, parameters, mean=self.mean, std=self.std)
        _require(std >= 0, "Should be at least 0.", "/std")
        return Gaussian(mean.shape, mean, std, _factor(correlation, mean.size))


class LognormalNoise(Spec):
    type: Literal["lognormal"] = "lognormal"
    size: Size
    mean: Quantity = Field(default=1.0, description="The arithmetic mean, in the variable's units.")
    log_std: Quantity = Field(description="The standard deviation of the logarithm.")
    correlation: Correlation

    def resolve(self, parameters: Parameters) -> Gaussian:
        correlation = resolve(self.correlation, parameters, "/correlation")
        size = self.size or (len(correlation) if correlation.ndim else None)
        mean, std = resolve_alike(size, parameters, mean=self.mean, log_std=self.log_std)
        _require(mean > 0, "Should be greater than 0.", "/mean")
        _require(
            (std >= 0) & (std <= _LARGEST_LOG_STD), f"Should be from 0 to {_LARGEST_LOG_STD:g}.", "/log_std"
        )
        center = np.log(mean) - std**2 / 2
        return Gaussian(mean.shape, center, std, _factor(correlation, mean.size), is_logarithm=True)


class UniformNoise(Spec):
    type: Literal["uniform"] = "uniform"
    size: Size
    min: Quantity = Field(
        default=0.0,
        validation_alias=AliasChoices("min", "low"),
        description="The least value, in the variable's units. Also read as `low`.",
    )
    max: Quantity = Field(
        default=1.0,
        validation_alias=AliasChoices("max", "high"),
        description="The greatest value, in the variable's units. Also read as `high`.",
    )

    def resolve(self, parameters: Parameters) -> Uniform:
        low, high = resolve_alike(self.size, parameters, min=self.min, max=self.max)
        _require(low <= high, "Should be at least `min`.", "/max")
        return Uniform(low.shape, low, high)


class PoissonNoise(Spec):
    type: Literal["poisson"] = "poisson"
    size: Size
    mean: Quantity = Field(description="The mean count, before `max` caps it.")
    max: Quantity | None = Field(
        default=None, description="The greatest count: it takes the probability of all larger ones."
    )

    def resolve(self, parameters: Parameters) -> Finite:
        cap = 2 * _LARGEST_POISSON_MEAN if self.max is None else self.max
        means, caps = resolve_alike(self.size, parameters, mean=self.mean, max=cap)
        _require(
            (means >= 0) & (means <= _LARGEST_POISSON_MEAN / means.size),
            f"Should be from 0 to {_LARGEST_POISSON_MEAN / means.size:,.0f}. For more, use normal noise.",
            "/mean",
        )
        _require((caps >= 0) & (caps % 1 == 0), "Should be a whole number, at least 0.", "/max")
        entries = list(zip(means.flat, caps.flat, strict=True))
        outcomes = {entry: _poisson(*entry) for entry in set(entries)}
        return Finite(means.shape, [outcomes[entry] for entry in entries])


class DiscreteNoise(Spec):
    type: Literal["discrete"] = "discrete"
    size: Size
    values: Entries | Matrix | FormulaText = Field(
        description="The outcomes, in the variable's units. With numbers, each entry of a vector is drawn "
        "on its own; with rows, a whole row is drawn."
    )
    probabilities: Entries | FormulaText | None = Field(
        default=None, description="The probability of each outcome. Left out, they are equal."
    )

    def resolve(self, parameters: Parameters) -> Finite:
        values = np.atleast_1d(resolve(self.values, parameters, "/values"))
        chances = np.full(len(values), 1 / len(values))
        if self.probabilities is not None:
            chances = np.atleast_1d(resolve(self.probabilities, parameters, "/probabilities"))
        if chances.shape != (len(values),):
            raise InputError(f"Should have one entry for each of the {len(values)} values.", "/probabilities")
        _require((chances >= 0) & (chances <= 1), "Should each be from 0 to 1.", "/probabilities")
        if abs(chances.sum() - 1) > _PROBABILITY_TOLERANCE:
            raise InputError(f"Should sum to 1, but sum to {chances.sum():.9g}.", "/probabilities")
        outcomes = _possible(values.reshape(len(values), -1), chances)
        if values.ndim == 1:
            return Finite((self.size,) if self.size else (), [outcomes] * (self.size or 1))
        if self.size not in (None, values.shape[1]):
            raise InputError(f"Should be {values.shape[1]}, the length of a row of `values`.", "/size")
        return Finite(values.shape[1:], [outcomes])


Noise = Annotated[
    NormalNoise | LognormalNoise | UniformNoise | PoissonNoise | DiscreteNoise, Field(discriminator="type")
]


def _require(holds: object, detail: str, pointer: str) -> None:
    if not np.all(np.asarray(holds)):
        raise InputError(detail, pointer)


def _possible(values: FloatArray, chances: FloatArray) -> Outcomes:
    return Outcomes(values[chances > 0], chances[chances > 0] / chances.sum())


def _poisson(mean: float, cap: float) -> Outcomes:
    reach = 10 * np.sqrt(mean) + 40
    counts = np.arange(max(np.floor(mean - reach), 0), np.ceil(mean + reach))
    counts = counts[(pdtr(counts, mean) > _NEGLIGIBLE_TAIL) & (counts < cap)]
    counts = counts[pdtrc(counts, mean) > _NEGLIGIBLE_TAIL]
    chances = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
    last, tail = (counts[-1] + 1, pdtrc(counts[-1], mean)) if len(counts) else (min(cap, np.floor(mean)), 1.0)
    return _possible(np.append(counts, last)[:, None], np.append(chances, tail))


def _factor(correlation: FloatArray, size: int) -> FloatArray | None:
    """Return the symmetric square root, which exists for a singular matrix too. None is the identity."""
    pointer = "/correlation"
    if correlation.shape not in ((), (size, size)):
        raise InputError(f"Should be a number or {describe((size, size))}.", pointer)
    _require(np.abs(correlation) <= 1 + _CORRELATION_TOLERANCE, "Should be from -1 to 1.", pointer)
    if not correlation.ndim:
        if correlation == 0 or size == 1:
            return None
        correlation = np.where(np.eye(size, dtype=bool), 1.0, correlation)
    _require(np.abs(correlation - correlation.T) <= _CORRELATION_TOLERANCE, "Should be symmetric.", pointer)
    _require(np.abs(np.diag(correlation) - 1) <= _CORRELATION_TOLERANCE, "Its diagonal should be 1.", pointer)
    variances, axes = np.linalg.eigh(correlation)
    _require(
        variances >= -_CORRELATION_TOLERANCE * size,
        f"These correlations cannot hold at once: their matrix has the eigenvalue {variances[0]:.3g}.",
        pointer,
    )
    return np.asarray(axes * np.sqrt(variances.clip(min=0)) @ axes.T)
