"""k-means by Lloyd's steps, from a farthest-first start (Gonzalez).

That start puts a mean in each well-separated group, however small, where a random one can miss some: and a
cluster that holds two groups spoils the values of both. scikit-learn's k-means adds up its means in an order
that depends on its threads, so a seed would not fix the answer.
"""

from itertools import islice

import numpy as np
from scipy.cluster.vq import vq

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.threads import blocks, parallel_map
from solvers.regression.covering import farthest_first

# The means are fitted in so many steps, to a sample of this size. More gives tighter clusters, slowly.
_MOST_STEPS, _POINTS_PER_MEAN, _FEWEST_POINTS = 20, 20, 20_000
_BLOCK_ENTRIES = 2**20  # Distances that a thread holds at once: memory, against the cost of more calls.


def k_means(points: FloatArray, weights: IntArray, count: int, seed: int) -> IntArray:
    """Return the cluster of each of some distinct points."""
    sample_size = max(_POINTS_PER_MEAN * count, _FEWEST_POINTS)
    sample = np.random.default_rng(seed).permutation(len(points))[:sample_size]
    fitted, weights = points[sample], weights[sample]
    means = fitted[[index for index, _ in islice(farthest_first(fitted, 0), count)]]
    clusters = None
    for step in range(_MOST_STEPS):
        progress.report(step / _MOST_STEPS, "clustering")
        before, clusters = clusters, _nearest(fitted, means)
        if before is not None and np.array_equal(before, clusters):
            break
        sizes = np.bincount(clusters, weights, count)
        sums = np.column_stack([np.bincount(clusters, weights * column, count) for column in fitted.T])
        means[sizes > 0] = sums[sizes > 0] / sizes[sizes > 0, None]
    return _nearest(points, means)


def _nearest(points: FloatArray, means: FloatArray) -> IntArray:
    rows = blocks(len(points), max(_BLOCK_ENTRIES // len(means), 1))
    return np.concatenate(parallel_map(lambda block: vq(points[block], means, check_finite=False)[0], rows))
