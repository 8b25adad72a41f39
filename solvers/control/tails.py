"""Importance sampling of rare noise, so that an error bar covers what a plain sample would never meet.

All noise is a transform of standard normals, and a finite one keeps its rare outcomes in their lower tail.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr, ndtri

from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate

# The chance that some normal of one period lies in its upper tail.
_TAIL_CHANCE = 0.01
# The share of paths on which one draw is forced into a tail, and how deep these draws go.
_FORCED_SHARE, _PATH_DEPTH = 0.25, 1e-5
_UNSEEN_PATHS = 4


class Tails(NamedTuple):
    """Draws whose tail probability u is below `edge`, with a density proportional to 1/(u + `floor`).

    So each power of ten from `edge` down to `floor` is met equally often.
    """

    edge: float
    floor: float

    @classmethod
    def of(cls, dimension: int, depth: float) -> Self:
        return cls(_TAIL_CHANCE / dimension, depth * _TAIL_CHANCE / dimension)

    def forced(self, normals: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the rows of `normals`, each with one entry replaced by such a draw."""
        rows, columns = normals.shape
        chances = self.floor * np.expm1((1 - rng.random(rows)) * self._span)
        forced = normals.copy()
        forced[np.arange(rows), rng.integers(columns, size=rows)] = ndtri(chances) * rng.choice([-1, 1], rows)
        return forced

    def likelihood_ratios(self, normals: FloatArray) -> FloatArray:
        """Return how many times likelier each row is to come from `forced` than from a plain sample."""
        chances = ndtr(-np.abs(normals))
        return np.asarray(((chances <= self.edge) / (2 * self._span * (chances + self.floor))).mean(axis=1))

    def clipped(self, normals: FloatArray) -> FloatArray:
        return np.asarray(np.clip(normals, ndtri(self.edge), -ndtri(self.edge)))

    @property
    def _span(self) -> float:
        return math.log1p(self.edge / self.floor)


def tilted_normals(
    horizon: int, count: int, dimension: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return normals `[period, path, entry]` that are rich in rare draws, and each path's weight."""
    normals, weights = rng.standard_normal((count, horizon * dimension)), np.ones(count)
    if dimension:
        tails, is_forced = Tails.of(dimension, _PATH_DEPTH), rng.random(count) < _FORCED_SHARE
        normals[is_forced] = tails.forced(normals[is_forced], rng)
        weights /= 1 - _FORCED_SHARE + _FORCED_SHARE * tails.likelihood_ratios(normals)
    return np.ascontiguousarray(normals.reshape(count, horizon, dimension).swapaxes(0, 1)), weights


def reweighted(samples: FloatArray, weights: FloatArray) -> FloatArray:
    """Return samples whose plain mean and standard error are those of the weighted mean."""
    shares = weights / weights.mean()
    samples = np.where(shares > 0, samples, 0)
    mean = (shares * samples).mean()
    return np.asarray(mean + shares * (samples - mean))


def cautious_mean(samples: FloatArray, least_error: float = 0.0) -> Estimate:
    """Where one path makes most of the variance, allow that another sample could hold a few more like it."""
    estimate = Estimate.of(samples)
    unseen = _UNSEEN_PATHS * float(np.abs(samples - estimate.value).max()) / len(samples)
    return Estimate(value=estimate.value, std_error=max(estimate.std_error, unseen, least_error))
