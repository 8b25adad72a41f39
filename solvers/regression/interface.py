"""What every regressor offers: a spec that trains, and a fitted record that predicts."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.result import Record
from solvers.core.spec import Spec
from solvers.core.threads import blocks, parallel_map
from solvers.regression.scaling import Scaling

_NEGLIGIBLE = 1e-100  # Of the largest weight. Products of smaller ones would underflow.


class Predictor(Record):
    """A fitted function. It takes features, and gives values, in the units it was trained in."""

    @property
    def _block(self) -> int:
        """The points that one thread predicts at a time: more spare calls, fewer stay in the cache."""
        return 4096

    def predict(self, x: FloatArray) -> FloatArray:
        """Return the fitted value at each row of `x[n, d]`."""
        x = as_points(x)
        values = parallel_map(lambda rows: self._predict(x[rows]), blocks(len(x), self._block))
        return values[0] if len(values) == 1 else np.concatenate([np.empty(0), *values])

    @abstractmethod
    def _predict(self, x: FloatArray) -> FloatArray: ...


class Sample(NamedTuple):
    """Finite points `x[n, d]` and targets `y[n]`, with positive weights that average 1."""

    x: FloatArray
    y: FloatArray
    weights: FloatArray

    @classmethod
    def of(cls, x: FloatArray, y: FloatArray, weights: FloatArray | None) -> "Sample":
        x, y = as_points(x), np.ascontiguousarray(y, dtype=np.float64)
        if y.shape != (len(x),) or not len(y):
            raise InputError("A regression needs at least one point, and one target for each.")
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise InputError("The values to regress are not all finite. Rescale the problem.")
        if weights is None:
            return cls(x, y, np.ones(len(y)))
        weights = np.asarray(weights, dtype=np.float64)
        if weights.shape != y.shape or not (weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise InputError("A regression needs one finite weight for each point: none negative, not all 0.")
        weights = weights / weights.max()
        is_used = weights > _NEGLIGIBLE
        return cls(x[is_used], y[is_used], weights[is_used] / weights[is_used].mean())

    def standardized(self) -> tuple[Scaling, Scaling, "Sample"]:
        """Return the scalings of the features and of the target, and the sample in those units."""
        scaling, target = Scaling.of(self.x), Scaling.of(self.y)
        return scaling, target, Sample(scaling.apply(self.x), target.apply(self.y), self.weights)


class Trainer(Spec):
    """The settings of a regressor. Those left out are chosen from the data."""

    def train(
        self,
        x: FloatArray,
        y: FloatArray,
        weights: FloatArray | None = None,
        *,
        seed: int = 0,
        start: Predictor | None = None,
    ) -> Predictor:
        """Fit `y[n]` on `x[n, d]`. `start`, the fit of a like problem, shortens a network's training."""
        return self._train(Sample.of(x, y, weights), seed, start)

    @abstractmethod
    def _train(self, sample: Sample, seed: int, start: Predictor | None) -> Predictor: ...


def as_points(x: FloatArray) -> FloatArray:
    points = np.asarray(x, dtype=np.float64)
    return points[:, None] if points.ndim == 1 else points
