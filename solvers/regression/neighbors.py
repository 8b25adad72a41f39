"""k nearest neighbours: f(x) = Σ wᵢyᵢ / Σ wᵢ over the k points nearest to x, with wᵢ = 1 or 1/‖x − xᵢ‖."""

import math
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.threads import blocks
from solvers.regression import local
from solvers.regression.cells import Cells
from solvers.regression.interface import Predictor, Sample, Trainer

Metric: TypeAlias = Literal["euclidean", "manhattan", "chebyshev"]
Weighting: TypeAlias = Literal["uniform", "distance"]

_NORMS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": math.inf}
# In a large sample, the fewest cells to a neighbourhood. More follow its edge better, and slow each query.
_CELLS_PER_NEIGHBORHOOD = 16
_MOST_NEIGHBORS_TRIED = 128  # In cells. Cross-validation takes time in proportion.
# Single points are noisy: many are left out, and a smaller k must win by this many standard errors.
_HELD_OUT_POINTS = 2048
_SIGNIFICANT = 3.0
_TOUCHING = 1e-150  # Keeps the inverse of a distance finite.
_BLOCK_NEIGHBORS = 2**17  # Neighbours held at once: more spare calls, fewer stay in the cache.


class NeighborsFit(local.LocalFit):
    type: Literal["neighbors"] = "neighbors"
    k: int = Field(description="The number of neighbours.")
    metric: Metric = Field(description="The distance between standardised features.")
    weighting: Weighting = Field(description="How neighbours are weighed.")

    def _smooth(self, z: FloatArray) -> FloatArray:
        size = max(1, _BLOCK_NEIGHBORS // len(self._ranks))
        return np.concatenate([self._average(z[rows]) for rows in blocks(len(z), size)])

    def _average(self, z: FloatArray) -> FloatArray:
        distances, nearest = self._tree.query(z, self._ranks, p=_NORMS[self.metric])
        counts = self.cells.counts[nearest]
        share_within_k = ((self.k - counts.cumsum(axis=1)) / counts + 1).clip(0, 1)
        weights = share_within_k * self.cells.weights[nearest] * _closeness(distances, self.weighting)
        return np.asarray((weights * self.cells.targets[nearest]).sum(axis=1) / weights.sum(axis=1))

    @cached_property
    def _tree(self) -> Any:
        return _search_tree(self.cells)

    @cached_property
    def _ranks(self) -> range:
        """As many cells as hold k points, even if they are the smallest."""
        enough = np.searchsorted(np.sort(self.cells.counts).cumsum(), self.k) + 1
        return range(1, enough + 1)


class NeighborsRegressor(Trainer):
    """The mean target of the nearest training points."""

    type: Literal["nearest_neighbors"] = "nearest_neighbors"
    k: int | None = Field(
        default=None,
        ge=1,
        le=10**9,
        description="The number of neighbours. By default it is cross-validated, and grows with the sample.",
    )
    metric: Metric = Field(default="euclidean", description="The distance between standardised features.")
    weights: Weighting = Field(
        default="uniform", description="`distance` weighs a neighbour by the inverse of its distance."
    )

    def _train(self, sample: Sample, seed: int, start: Predictor | None) -> NeighborsFit:
        scaling, target, sample = sample.standardized()
        k = min(self.k or self._cross_validate(sample), len(sample.y))
        size = min(k // _CELLS_PER_NEIGHBORHOOD, len(sample.y) // 64) if local.is_large(sample) else 1
        return NeighborsFit(
            scaling=scaling,
            target=target,
            cells=Cells.of(sample, max(size, 1)),
            tabulated=local.is_large(sample) and 2 * k * local.MOST_CELLS >= len(sample.y),
            k=k,
            metric=self.metric,
            weighting=self.weights,
        )

    def _cross_validate(self, sample: Sample) -> int:
        """Return the k under which cells that are left out are best predicted by the others.

        In three or more features cells are wide, so single points are also asked whether fewer do better.
        """
        cells = local.summary(sample)
        if len(cells.targets) == 1:
            return len(sample.y)
        weights, errors = self._errors(cells, local.held_out(cells), len(cells.targets))
        k = round((1 + int((weights @ np.abs(errors)).argmin())) * float(cells.counts.mean()))
        if not local.is_large(sample) or sample.x.shape[1] < 3:
            return k
        points = Cells.of(sample, 1)
        weights, errors = self._errors(points, local.held_out(points, _HELD_OUT_POINTS), k)
        gains = weights[:, None] * (errors[:, -1:] ** 2 - errors**2)
        is_better = gains.mean(axis=0) > _SIGNIFICANT * gains.std(axis=0) / math.sqrt(len(gains))
        return 1 + int((gains.mean(axis=0) * is_better).argmax()) if is_better.any() else k

    def _errors(self, cells: Cells, held: IntArray, most: int) -> tuple[FloatArray, FloatArray]:
        """Return the `held` cells' weights, and the error at each from its nearest 1, 2, … others."""
        tried = min(most, len(cells.targets) - 1, _MOST_NEIGHBORS_TRIED)
        distances, nearest = _search_tree(cells).query(cells.centers[held], tried + 1, p=_NORMS[self.metric])
        # Among equal points the one left out need not come first.
        is_other = nearest != held[:, None]
        is_other[is_other.all(axis=1), -1] = False
        distances, nearest = distances[is_other].reshape(-1, tried), nearest[is_other].reshape(-1, tried)
        weights = cells.weights[nearest] * _closeness(distances, self.weights)
        means = (weights * cells.targets[nearest]).cumsum(axis=1) / weights.cumsum(axis=1)
        return cells.weights[held], means - cells.targets[held, None]


def _search_tree(cells: Cells) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(cells.centers)


def _closeness(distances: FloatArray, weighting: Weighting) -> FloatArray | float:
    return 1 / np.maximum(distances, _TOUCHING) if weighting == "distance" else 1.0
