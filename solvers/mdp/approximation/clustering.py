"""The ways to group states by their attributes."""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.points import distinct_rows, in_widths, normalized
from solvers.mdp.backup.bellman import greedy
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import StateLabels, read_state_groups

# Past these, the time that grows as the square of the points, or as points times means, is too long to wait.
MOST_SUPPORT_VECTOR_POINTS, MOST_MEANS = 12_000, 5_000
# Up to this many distinct rows, the default is support vector clustering: slower, but it finds any shape.
_FEW_POINTS = 500
# The default kernel width, in median distances between neighbours. Wider gives fewer and rougher clusters.
_DEFAULT_WIDTH = 0.2
# Past this many widths, the support vector machine's squared distances lose all their digits.
_WIDEST_SPREAD = 1e7


class SupportVectorClustering(Spec):
    """Finds clusters of any shape, and their number, with the kernel exp(−gamma·‖x − y‖²)."""

    type: Literal["support_vector"] = "support_vector"
    gamma: float | None = Field(
        default=None,
        gt=0,
        description="The kernel's q, per squared unit of the attributes: a larger one gives more clusters. "
        "By default it follows from the distances between neighbouring states.",
    )
    outlier_cost: float = Field(
        default=1.0,
        gt=0,
        description="C: at most 1/C points are left outside the sphere, and join the nearest cluster. "
        "From 1 up, there are none.",
    )

    def keys(self, model: FiniteMdp, seed: int) -> IntArray:
        points, rows = distinct_rows(attributes_of(model))
        if len(points) > MOST_SUPPORT_VECTOR_POINTS:
            raise InputError(
                f"Support vector clustering takes up to {MOST_SUPPORT_VECTOR_POINTS:,} distinct attribute "
                f"rows, and this model has {len(points):,}. Use k-means: the type `kmeans`.",
                "/method/clustering/type",
            )
        if len(points) == 1:
            return rows
        from solvers.mdp.approximation.support_vector_clustering import support_vector_clusters

        scaled = in_widths(points, np.arange(len(points)), self.gamma, _DEFAULT_WIDTH)
        if self.gamma and not np.abs(scaled).max() <= _WIDEST_SPREAD:
            raise InputError(
                f"The attributes span over {_WIDEST_SPREAD:g} kernel widths. Lower this, or use `kmeans`.",
                "/method/clustering/gamma",
            )
        scaled *= min(1.0, _WIDEST_SPREAD / max(np.abs(scaled).max(), 1.0))
        return support_vector_clusters(scaled, self.outlier_cost)[rows]


class KMeansClustering(Spec):
    """Finds a given number of round clusters, at any size of model."""

    type: Literal["kmeans"] = "kmeans"
    clusters: int | None = Field(
        default=None,
        ge=1,
        le=MOST_MEANS,
        description="How many, besides the terminal states. By default, √states.",
    )

    def keys(self, model: FiniteMdp, seed: int) -> IntArray:
        count = self.clusters or min(math.isqrt(model.state_count), MOST_MEANS)
        is_live = ~model.is_terminal
        points, rows = distinct_rows(attributes_of(model)[is_live])
        keys = np.zeros(model.state_count, dtype=np.int64)
        if len(points) > count:
            from solvers.mdp.approximation.k_means import k_means

            rows = k_means(normalized(points), np.bincount(rows), count, seed)[rows]
        keys[is_live] = rows
        return keys


class GivenClustering(Spec):
    """Takes your own partition."""

    type: Literal["given"] = "given"
    clusters: StateLabels = Field(
        description="The name of each state's cluster: a list in the order of `states`, an object by label, "
        "or a table with `state` and `cluster`. A state that is left out stands alone."
    )

    def keys(self, model: FiniteMdp, seed: int) -> IntArray:
        with located("/method/clustering/clusters"):
            return read_state_groups(model, self.clusters, "cluster")


Clustering = Annotated[
    SupportVectorClustering | KMeansClustering | GivenClustering, Field(discriminator="type")
]


def cluster(model: FiniteMdp, clustering: Clustering | None, seed: int) -> Partition:
    """Group the states. Each terminal state stands alone."""
    if clustering is not None:
        keys = clustering.keys(model, seed)
    elif model.attributes is None:
        # States that differ in their best reward surely differ, and refinement finds the other differences.
        best, _ = greedy(model, model.rewards)
        edges = np.quantile(best / 2, np.linspace(0, 1, math.isqrt(model.state_count) + 1))
        keys = np.searchsorted(edges, best / 2)
    else:
        is_small = (
            model.state_count <= 10 * _FEW_POINTS and len(distinct_rows(model.attributes)[0]) <= _FEW_POINTS
        )
        keys = (SupportVectorClustering() if is_small else KMeansClustering()).keys(model, seed)
    return Partition.of(keys).isolating(model.is_terminal)


def attributes_of(model: FiniteMdp) -> FloatArray:
    if model.attributes is None or not model.attributes.size:
        raise InputError(
            "This method compares states by their attributes, and the model has none. Add `attributes` to a "
            "`table` model, or use `aggregation` with a `given` clustering or the default one.",
            "/model/attributes",
        )
    return model.attributes
