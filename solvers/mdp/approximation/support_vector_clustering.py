"""Support vector clustering (Ben-Hur, Horn, Siegelmann and Vapnik), with k(x, y) = exp(−q‖x − y‖²).

The smallest sphere around the points in the kernel's feature space is a one-class support vector machine.
Two points join when the segment between them stays inside it, and the clusters are the components.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.svm import OneClassSVM

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.threads import blocks, parallel_map
from solvers.regression.similarity import Similarity

# Kernel evaluations to spend on segments to each point's nearest neighbours. Small sets try every pair. More
# neighbours, rounds of bridges between clusters, or samples on a segment misplace fewer points, more slowly.
_SEGMENT_WORK, _FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 1e9, 12, 300
_MOST_BRIDGING_ROUNDS, _SAMPLES_PER_WIDTH, _FEWEST_SAMPLES = 6, 4, 3
# The accuracy of the sphere's surface, as a share of the least level that it can have. Finer is slower.
_ACCURACY = 1e-3
_CACHE_MEGABYTES = 400  # Kernel values that the fit keeps: memory, against computing them again.
_BLOCK_ENTRIES = 2**17  # Kernel values that a thread holds at once: they repay a call, yet stay in cache.
_KERNEL = Similarity(width=1.0)


@dataclass(frozen=True, eq=False)
class _Sphere:
    """A point x is inside where Σ weight·k(x, support) reaches the level."""

    supports: FloatArray
    weights: FloatArray
    level: float

    def heights(self, points: FloatArray) -> FloatArray:
        rows = blocks(len(points), max(_BLOCK_ENTRIES // len(self.supports), 16))
        parts = parallel_map(lambda block: _KERNEL(points[block], self.supports) @ self.weights, rows)
        return np.concatenate([np.empty(0), *parts])

    def holds(self, starts: FloatArray, ends: FloatArray) -> BoolArray:
        """Test segments at more points the longer they are: a fixed number would join far clusters."""
        lengths = np.linalg.norm(ends - starts, axis=1)
        counts = np.maximum(np.ceil(_SAMPLES_PER_WIDTH * lengths), _FEWEST_SAMPLES)
        is_inside = np.ones(len(starts), dtype=bool)
        for turn in range(int(counts.max(initial=0))):
            live = np.flatnonzero(is_inside & (turn < counts))
            if not len(live):
                break
            # The middle, where most segments fail, comes first.
            shares = ((turn + counts[live] // 2) % counts[live] + 1) / (counts[live] + 1)
            samples = starts[live] + shares[:, None] * (ends[live] - starts[live])
            is_inside[live] = self.heights(samples) >= self.level
        return is_inside


def support_vector_clusters(points: FloatArray, outlier_cost: float) -> IntArray:
    """Cluster distinct points, which are centred and in units of the kernel's width, 1/√q."""
    sphere, is_outlier = _enclosing_sphere(points, outlier_cost)
    inliers = points[~is_outlier]
    clusters = np.empty(len(points), dtype=np.int64)
    clusters[~is_outlier] = _components(inliers, sphere)
    clusters[is_outlier] = clusters[~is_outlier][KDTree(inliers).query(points[is_outlier])[1]]
    return clusters


def _enclosing_sphere(points: FloatArray, outlier_cost: float) -> tuple[_Sphere, BoolArray]:
    count = len(points)
    # No weight can exceed 1, and the weights must be able to sum to 1.
    cost = min(max(outlier_cost, 1.001 / count), 1.0)
    tolerance = _ACCURACY / (count * cost)
    machine = OneClassSVM(gamma=1.0, nu=1 / (count * cost), tol=tolerance, cache_size=_CACHE_MEGABYTES)
    machine.fit(points)
    sphere = _Sphere(machine.support_vectors_, machine.dual_coef_[0], float(machine.offset_[0]))
    heights = sphere.heights(points)
    is_outlier = np.zeros(count, dtype=bool)
    is_outlier[machine.support_[sphere.weights >= 1]] = True
    is_outlier &= heights < min(sphere.level - tolerance, heights.max())
    level = float(heights[~is_outlier].min()) * (1 - 1e-9)
    return _Sphere(sphere.supports, sphere.weights, level), is_outlier


def _components(points: FloatArray, sphere: _Sphere) -> IntArray:
    count = len(points)
    affordable = int(_SEGMENT_WORK / (count * len(sphere.supports)))
    reach = min(max(affordable, _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS, count - 1)
    neighbours = KDTree(points).query(points, k=np.arange(1, reach + 2))[1]
    clusters = np.arange(count)
    # Near neighbours come first, since a segment within one cluster needs no test.
    for first in 2 ** np.arange(reach.bit_length()):
        progress.report(first / (reach + 1), "clustering")
        ends = neighbours[:, first : 2 * first]
        clusters = _joined(clusters, points, sphere, np.repeat(np.arange(count), ends.shape[1]), ends.ravel())
    for _ in range(_MOST_BRIDGING_ROUNDS if reach < count - 1 else 0):
        before = clusters
        clusters = _joined(clusters, points, sphere, np.arange(count), _nearest_outside(points, clusters))
        if clusters.max() == before.max():
            break
    return clusters


def _joined(
    clusters: IntArray, points: FloatArray, sphere: _Sphere, starts: IntArray, ends: IntArray
) -> IntArray:
    count = len(points)
    segments = np.minimum(starts, ends) * count + np.maximum(starts, ends)
    starts, ends = np.divmod(np.unique(segments[clusters[starts] != clusters[ends]]), count)
    joins = sphere.holds(points[starts], points[ends])
    links = np.ones(joins.sum()), (clusters[starts[joins]], clusters[ends[joins]])
    graph = sparse.coo_array(links, shape=(clusters.max() + 1,) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][clusters])


def _nearest_outside(points: FloatArray, clusters: IntArray) -> IntArray:
    """Return each point's nearest point in another cluster."""

    def nearest(block: slice) -> IntArray:
        squares = cdist(points[block], points, "sqeuclidean")
        squares[clusters[block, None] == clusters] = np.inf
        return np.asarray(squares.argmin(axis=1))

    return np.concatenate(parallel_map(nearest, blocks(len(points), max(_BLOCK_ENTRIES // len(points), 1))))
