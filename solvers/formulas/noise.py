"""The kinds of noise that a problem can state. Each period draws its own, independently."""

from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.formulas.counts import LARGEST_COUNT, discrete, poisson, require
from solvers.formulas.distributions import Finite, Gaussian, Outcomes, Uniform
from solvers.formulas.formula import FormulaText
from solvers.formulas.nodes import Shape, describe
from solvers.formulas.quantities import Entries, Matrix, Parameters, Quantity, Size, resolve, resolve_alike

_LARGEST_LOG_STD = 10.0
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
        require(std >= 0, "Should be at least 0.", "/std")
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
        require(mean > 0, "Should be greater than 0.", "/mean")
        require(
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
        require(low <= high, "Should be at least `min`.", "/max")
        return Uniform(low.shape, low, high)


class PoissonNoise(Spec):
    type: Literal["poisson"] = "poisson"
    size: Size
    mean: Quantity = Field(description="The mean count, before `max` caps it.")
    max: Quantity | None = Field(
        default=None, description="The greatest count: it takes the probability of all larger ones."
    )

    @property
    def cap(self) -> Quantity:
        return 2 * LARGEST_COUNT if self.max is None else self.max

    def resolve(self, parameters: Parameters) -> Finite:
        means, caps = resolve_alike(self.size, parameters, mean=self.mean, max=self.cap)
        require(
            (means >= 0) & (means <= LARGEST_COUNT / means.size),
            f"Should be from 0 to {LARGEST_COUNT / means.size:,.0f}. For more, use normal noise.",
            "/mean",
        )
        entries = list(zip(means.flat, caps.flat, strict=True))
        tables = {entry: poisson(*np.array(entry)[:, None]) for entry in set(entries)}
        outcomes = {entry: _possible(counts.T, chances[0]) for entry, (counts, chances) in tables.items()}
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

    def shape_of(self, values: Shape, probabilities: Shape) -> Shape:
        """Return the variable's shape, from those of its fields."""
        count = values[0] if values else 1
        if self.probabilities is not None and (probabilities or (1,)) != (count,):
            raise InputError(f"Should have one entry for each of the {count} values.", "/probabilities")
        if len(values) == 2 and self.size not in (None, values[1]):
            raise InputError(f"Should be {values[1]}, the length of a row of `values`.", "/size")
        return values[1:] or ((self.size,) if self.size else ())

    def resolve(self, parameters: Parameters) -> Finite:
        values = np.atleast_1d(resolve(self.values, parameters, "/values"))
        given = 1 / len(values) if self.probabilities is None else self.probabilities
        chances = resolve(given, parameters, "/probabilities")
        shape = self.shape_of(values.shape, chances.shape)
        chances = discrete(np.broadcast_to(chances, (1, len(values))))[0]
        outcomes = _possible(values.reshape(len(values), -1), chances)
        return Finite(shape, [outcomes] * (1 if values.ndim == 2 else self.size or 1))


Noise = Annotated[
    NormalNoise | LognormalNoise | UniformNoise | PoissonNoise | DiscreteNoise, Field(discriminator="type")
]


def _possible(values: FloatArray, chances: FloatArray) -> Outcomes:
    return Outcomes(values[chances > 0], chances[chances > 0])


def _factor(correlation: FloatArray, size: int) -> FloatArray | None:
    """Return the symmetric square root, which exists for a singular matrix too. None is the identity."""
    pointer = "/correlation"
    if correlation.shape not in ((), (size, size)):
        raise InputError(f"Should be a number or {describe((size, size))}.", pointer)
    require(np.abs(correlation) <= 1 + _CORRELATION_TOLERANCE, "Should be from -1 to 1.", pointer)
    if not correlation.ndim:
        if correlation == 0 or size == 1:
            return None
        correlation = np.where(np.eye(size, dtype=bool), 1.0, correlation)
    require(np.abs(correlation - correlation.T) <= _CORRELATION_TOLERANCE, "Should be symmetric.", pointer)
    require(np.abs(np.diag(correlation) - 1) <= _CORRELATION_TOLERANCE, "Its diagonal should be 1.", pointer)
    variances, axes = np.linalg.eigh(correlation)
    require(
        variances >= -_CORRELATION_TOLERANCE * size,
        f"These correlations cannot hold at once: their matrix has the eigenvalue {variances[0]:.3g}.",
        pointer,
    )
    return np.asarray(axes * np.sqrt(variances.clip(min=0)) @ axes.T)
