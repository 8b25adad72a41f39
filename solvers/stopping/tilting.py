"""Importance sampling by a change of drift, for rewards that plain paths would rarely meet.

Let W be the Brownian motion that the normals of the steps add up to, on a clock that ends at 1. A path is
given the drift θₖ with probability πₖ, and what it earns at time t is weighted by the likelihood ratio

    1 / Σₖ πₖ exp(θₖ·Wₜ − |θₖ|²t/2).

One drift is 0, which keeps the weights bounded (Hesterberg's defensive mixture).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field
from scipy.special import ndtri

from solvers.core.arrays import FloatArray, Floats, FloatTable, IntArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.result import Record
from solvers.core.threads import blocks

# So many fit in the cache.
_TERMS_AT_ONCE = 2**16


class PathsAtDate(NamedTuple):
    """Paths at a date, with W by factor and path, and the time on its clock."""

    step: int
    states: Singles
    motion: FloatArray
    time: float


class Tilt(Record):
    drifts: FloatTable = Field(description="θ, by component and factor.")
    shares: Floats = Field(description="π, by component.")
    paid_probability: float = Field(
        default=1.0, description="The probability that a plain path is paid at all."
    )
    kurtosis: float = Field(default=1.0, description="E h⁴/(E h²)² of a plain path's best reward h.")

    def components(self, stream: Stream, ids: PathIds) -> IntArray:
        return np.asarray(ndtri(np.cumsum(self.shares[:-1])).searchsorted(stream.normals(0, 1, ids)[0]))

    def walk(
        self, source: PathSource, stream: Stream, ids: PathIds, states: Singles, first: int = 0
    ) -> Iterator[PathsAtDate]:
        """Yield the paths at each date after `first`."""
        drifts, count = self.drifts.T.take(self.components(stream, ids), axis=1), source.factor_count
        clock = (source.times[first:] - source.times[first]) / (source.times[-1] - source.times[first])
        motion = np.zeros_like(drifts)
        for taken, root in enumerate(np.sqrt(np.diff(clock))):
            normals = stream.normals(1 + taken * count, count, ids) + root * drifts
            motion = motion + root * normals
            states = source.advance(first + taken, states, source.noise_from(normals.astype(np.float32)))
            yield PathsAtDate(first + taken + 1, states, motion, float(clock[taken + 1]))

    def log_densities(self, motion: FloatArray, times: FloatArray | float) -> FloatArray:
        """Return the logarithm of each term of the sum, by component and path."""
        energies = np.square(self.drifts).sum(axis=1, keepdims=True) / 2
        return np.asarray(np.log(self.shares)[:, None] + self.drifts @ motion - energies * times)

    def weights(self, motion: FloatArray, time: float) -> FloatArray:
        weights = np.empty(motion.shape[1])
        with np.errstate(over="ignore"):
            for part in blocks(len(weights), _TERMS_AT_ONCE // len(self.shares)):
                weights[part] = 1 / np.exp(self.log_densities(motion[:, part], time)).sum(axis=0)
        return weights
