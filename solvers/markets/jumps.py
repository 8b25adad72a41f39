"""Merton's jumps: at Poisson times the price is multiplied by a lognormal factor.

Given n jumps in a step, the log return is normal, with n·μ more mean and n·δ² more variance. So one normal
moves the price, and a second sets n. The drift gives up λ(e^(μ + δ²/2) − 1), which keeps the forward.
"""

import numpy as np
from pydantic import Field
from scipy.special import ndtri, pdtrc

from solvers.core.arrays import FloatArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Stream
from solvers.core.spec import Spec


class Jumps(Spec):
    """Lognormal jumps in the price of one asset. They leave its forward as it is."""

    intensity: float = Field(ge=0, le=1000, description="The mean number of jumps a year.")
    log_mean: float = Field(ge=-20, le=2, description="The mean of a jump's log return.")
    log_std: float = Field(ge=0, le=2, description="The standard deviation of a jump's log return.")


class JumpPaths(PathSource):
    """Adds jumps to the paths of one asset, whose steps have these standard `deviations`."""

    width, factor_count = 1, 2

    def __init__(self, diffusion: PathSource, deviations: FloatArray, jumps: Jumps) -> None:
        self.times, self._diffusion, self._deviations, self._jumps = (
            diffusion.times,
            diffusion,
            deviations,
            jumps,
        )
        self._means = jumps.intensity * np.diff(self.times)
        self._drifts = -self._means * np.expm1(jumps.log_mean + jumps.log_std**2 / 2)
        self.jump_chances = -np.expm1(-self._means)

    def advance(self, step: int, states: FloatArray, noise: FloatArray) -> FloatArray:
        mean, deviation = self._means[step], self._deviations[step]
        thresholds = -ndtri(pdtrc(np.arange(int(mean + 10 * np.sqrt(mean)) + 12), mean))
        counts = np.searchsorted(thresholds, noise[1])
        widening = np.sqrt(deviation**2 + counts * self._jumps.log_std**2) - deviation
        factors = np.exp(self._drifts[step] + counts * self._jumps.log_mean + widening * noise[0])
        return self._diffusion.advance(step, states * factors, noise[:1])

    def start(self, ids: PathIds) -> FloatArray:
        return self._diffusion.start(ids)

    def scatter(self, stream: Stream, ids: PathIds) -> FloatArray:
        return self._diffusion.scatter(stream, ids)
