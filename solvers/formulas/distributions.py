"""Distributions as transforms of standard normals, so that any rule for normals can integrate them."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from solvers.core.arrays import FloatArray, IntArray
from solvers.formulas.nodes import Shape

# This is beyond the threshold of any probability that a float can hold.
_LAST_NORMAL = 40.0


@dataclass(frozen=True, eq=False)
class Distribution(ABC):
    shape: Shape

    @property
    def dimension(self) -> int:
        """How many standard normals one draw takes."""
        return math.prod(self.shape)

    @property
    @abstractmethod
    def limits(self) -> tuple[FloatArray, FloatArray]:
        """The least and the greatest value of each entry."""

    def from_normals(self, normals: FloatArray) -> FloatArray:
        """Turn independent standard normals, `[…, dimension]`, into draws, `[…, *shape]`."""
        return self._transform(normals).reshape(normals.shape[:-1] + self.shape)

    @abstractmethod
    def _transform(self, normals: FloatArray) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class Gaussian(Distribution):
    """center + scale · (factor @ z), or the exponential of that."""

    center: FloatArray
    scale: FloatArray
    factor: FloatArray | None
    is_logarithm: bool = False

    @property
    def limits(self) -> tuple[FloatArray, FloatArray]:
        reach = np.where(self.scale > 0, np.inf, 0.0)
        low, high = self.center - reach, self.center + reach
        return (np.exp(low), np.exp(high)) if self.is_logarithm else (low, high)

    def _transform(self, normals: FloatArray) -> FloatArray:
        draws = self.center + self.scale * (normals if self.factor is None else normals @ self.factor.T)
        return np.exp(draws) if self.is_logarithm else draws


@dataclass(frozen=True, eq=False)
class Uniform(Distribution):
    low: FloatArray
    high: FloatArray

    @property
    def limits(self) -> tuple[FloatArray, FloatArray]:
        return self.low, self.high

    def _transform(self, normals: FloatArray) -> FloatArray:
        share = ndtr(normals)
        return np.asarray((1 - share) * self.low + share * self.high)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Each row of `values` has a positive probability."""

    values: FloatArray
    probabilities: FloatArray

    def pick(self, normals: FloatArray) -> FloatArray:
        return np.asarray(self.values[self.order[np.searchsorted(self.thresholds, normals)]])

    @cached_property
    def order(self) -> IntArray:
        """The outcomes from the least to the greatest, which is how normals pick them."""
        return np.argsort(self.values.sum(axis=1), kind="stable")

    @cached_property
    def thresholds(self) -> FloatArray:
        """The normals that part the outcomes. Each is counted from its nearer end, to keep its digits."""
        ordered = self.probabilities[self.order]
        below, above = np.cumsum(ordered[:-1]), np.cumsum(ordered[:0:-1])[::-1]
        return np.maximum.accumulate(np.where(below < above, 1, -1) * ndtri(np.minimum(below, above)))


def combine(parts: list[Outcomes]) -> Outcomes:
    """Return every combination of independent outcomes, with their values side by side."""
    values, probabilities = np.empty((1, 0)), np.ones(1)
    for part in parts:
        count = len(part.probabilities)
        values = np.hstack([np.repeat(values, count, axis=0), np.tile(part.values, (len(values), 1))])
        probabilities = np.outer(probabilities, part.probabilities).ravel()
    return Outcomes(values, probabilities)


@dataclass(frozen=True, eq=False)
class Finite(Distribution):
    """Independent parts, each of which supplies one or more entries and takes one normal."""

    parts: list[Outcomes]

    @property
    def dimension(self) -> int:
        return len(self.parts)

    @property
    def limits(self) -> tuple[FloatArray, FloatArray]:
        low = np.concatenate([part.values.min(axis=0) for part in self.parts])
        high = np.concatenate([part.values.max(axis=0) for part in self.parts])
        return low.reshape(self.shape), high.reshape(self.shape)

    def _transform(self, normals: FloatArray) -> FloatArray:
        if all(part is self.parts[0] for part in self.parts):
            return self.parts[0].pick(normals)
        return np.concatenate([part.pick(normals[..., i]) for i, part in enumerate(self.parts)], axis=-1)


@dataclass(frozen=True, eq=False)
class JointNoise:
    """All the noise of one period. Its variables are independent of each other."""

    variables: dict[str, Distribution]

    @property
    def dimension(self) -> int:
        return sum(variable.dimension for variable in self.variables.values())

    def from_normals(self, normals: FloatArray) -> dict[str, FloatArray]:
        """Turn independent standard normals, `[…, dimension]`, into a draw of each variable."""
        draws, start = {}, 0
        for name, variable in self.variables.items():
            draws[name] = variable.from_normals(normals[..., start : start + variable.dimension])
            start += variable.dimension
        return draws

    def split(self) -> "tuple[JointNoise, JointNoise]":
        """Return the variables that are finite, and those that are continuous."""
        finite = {name: each for name, each in self.variables.items() if isinstance(each, Finite)}
        continuous = {name: each for name, each in self.variables.items() if name not in finite}
        return JointNoise(dict(finite)), JointNoise(continuous)

    @property
    def outcome_count(self) -> float:
        """The size of `support`: infinite, if a variable is continuous."""
        if not all(isinstance(variable, Finite) for variable in self.variables.values()):
            return math.inf
        return math.prod(float(len(part.probabilities)) for part in self._parts)

    def support(self) -> tuple[dict[str, FloatArray], FloatArray]:
        """Return the values, `[outcome, *shape]`, and the probabilities. Check `outcome_count` first."""
        outcomes, values, start = combine(self._parts), {}, 0
        for name, variable in self.variables.items():
            width = math.prod(variable.shape)
            values[name] = outcomes.values[:, start : start + width].reshape(-1, *variable.shape)
            start += width
        return values, outcomes.probabilities

    def listed_normals(self, horizon: int) -> tuple[FloatArray, FloatArray]:
        """Return normals `[path, period, entry]` for every path of finite noise, and their probabilities."""
        parts = [
            Outcomes(np.append(part.thresholds, _LAST_NORMAL)[:, None], part.probabilities[part.order])
            for part in self._parts
        ]
        paths = combine(parts * horizon)
        return paths.values.reshape(len(paths.values), horizon, self.dimension), paths.probabilities

    @property
    def _parts(self) -> list[Outcomes]:
        return [part for each in self.variables.values() if isinstance(each, Finite) for part in each.parts]
