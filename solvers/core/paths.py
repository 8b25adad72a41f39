"""What steps simulated paths forward. States are `[component, path]`, in single precision."""

from typing import Protocol

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.random_normals import PathIds, Singles, Stream


class PathSource(Protocol):
    """Step k leads from time k to time k + 1. Its noise is made from `factor_count` independent normals."""

    # How many components a state has.
    width: int
    factor_count: int
    times: FloatArray

    def start(self, ids: PathIds) -> Singles: ...

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        """Return states around the start, so that a fit also learns what paths rarely reach."""

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles: ...

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        """Return a step's noise, for paths that began at the time `origin`."""
        return self.noise_from(stream.normals((step - origin) * self.factor_count, self.factor_count, ids))

    def noise_from(self, normals: Singles) -> Singles:
        return normals

    def shock_directions(self) -> FloatArray:
        """On one asset, return the sums of the noise that a martingale is expanded in: the price's first."""
        return np.eye(self.factor_count)

    def tail_directions(self) -> FloatArray:
        """Return the unit drifts of the normals along which prices are likeliest to move far."""
        return np.eye(self.factor_count)
