"""Exact against reduced solving, and the cost of support vector clustering.

Words on the command line pick the parts: `grids`, `planted`, `clustering`.
"""

import multiprocessing
import resource
import sys
import time
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.harness import show, timed
from solvers import mdp
from solvers.mdp.approximation.clustering import cluster

MOST_SECONDS, MOST_MEGABYTES = 30, 1000


def summary(result: mdp.Approximation) -> str:
    return (
        f"time {result.time_ratio:.2f} ({result.time_ratio_without_clustering:.2f} unclustered), "
        f"accuracy {result.accuracy:.3f}, reduction {result.reduction_rate:.3f}"
    )


def grids(sides: tuple[int, ...] = (16, 32, 64, 128)) -> None:
    for side in sides:
        city = {"type": "grid", "rows": side, "columns": side, "exits": [[0, 0], [side - 1, side - 1]]}
        for name, method in {
            "support vectors": mdp.Aggregation(
                clustering=mdp.SupportVectorClustering(gamma=50), refine=False
            ),
            "k-means, refined": mdp.Aggregation(clustering=mdp.KMeansClustering()),
        }.items():
            result = mdp.approximate(
                model=city, criterion={"type": "total"}, method=method, compare=True, seed=0
            )
            show(f"{side}×{side} grid over exact, {name}", summary(result))


def planted_model(size: int, cluster_count: int, action_count: int) -> mdp.FiniteMdp:
    """Every row is dense and its own, but rewards and the chance of reaching each cluster go by cluster."""
    random, clusters = np.random.default_rng(0), np.arange(size) % cluster_count
    between = random.dirichlet(np.full(cluster_count, 0.5), (cluster_count, action_count))
    rows = random.uniform(0.5, 1.5, (size, action_count, size // cluster_count, cluster_count))
    rows *= between[clusters][:, :, None] / rows.sum(axis=2, keepdims=True)
    return mdp.FiniteMdp.from_pairs(
        *np.divmod(np.arange(size * action_count), action_count),
        sparse.csr_array(rows.reshape(-1, size)),
        rewards=random.uniform(size=(cluster_count, action_count))[clusters].ravel(),
        attributes=random.normal(size=(cluster_count, 4))[clusters] + 0.01 * random.normal(size=(size, 4)),
    )


def planted(size: int = 2000, cluster_count: int = 20, action_count: int = 5) -> None:
    problem: dict[str, Any] = {"model": planted_model(size, cluster_count, action_count)}
    problem["criterion"] = {"type": "discounted", "discount": 0.95}
    method = {"type": "aggregation", "clustering": {"type": "kmeans", "clusters": cluster_count}}
    exact_seconds, exact = timed(lambda: mdp.solve(**problem))
    seconds, result = timed(lambda: mdp.approximate(**problem, method=method, seed=0))
    is_right = result.converged and np.abs(result.values - exact.values).max() <= 2e-6
    figure = (
        f"{seconds * 1e3:.1f} ms, exact {exact_seconds * 1e3:.1f} ms: {exact_seconds / seconds:.2f}× as fast"
    )
    show(
        f"{size:,} dense states, {cluster_count} planted clusters",
        figure,
        "beats exact",
        is_right and seconds < exact_seconds,
    )
    show(
        "  as `compare` reports it", summary(mdp.approximate(**problem, method=method, compare=True, seed=0))
    )


def clustering_cost(size: int, gamma: float) -> tuple[float, float, int]:
    """Return the seconds, the process's peak megabytes and the clusters, for distinct points in a cube."""
    states, points = np.arange(size), np.random.default_rng(0).uniform(0, 20, (size, 3))
    model = mdp.FiniteMdp.from_pairs(
        states, 0 * states, sparse.eye_array(size), rewards=0.0 * states, attributes=points
    )
    started = time.perf_counter()
    count = cluster(model, mdp.SupportVectorClustering(gamma=gamma), seed=0).count
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), count


def clustering(size: int = 10_000) -> None:
    for gamma in (0.05, 1, 50):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, megabytes, count = pool.apply(clustering_cost, (size, gamma))
        show(
            f"support vector clustering, {size:,} states, gamma {gamma:g}",
            f"{seconds:.1f} s, {megabytes:.0f} MB, {count:,} clusters",
            f"{MOST_SECONDS} s, {MOST_MEGABYTES} MB",
            seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES,
        )


def main() -> None:
    # Clustering comes first: a new process inherits the peak memory of its parent.
    for part in (clustering, grids, planted):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()


if __name__ == "__main__":
    main()
