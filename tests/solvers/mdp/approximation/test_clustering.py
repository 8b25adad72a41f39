import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.core.threads import using_threads
from solvers.mdp import approximate
from solvers.mdp.approximation import support_vector_clustering
from solvers.mdp.approximation.partition import Partition
from tests.solvers.mdp.approximation.models import DISCOUNTED, chain


def clusters_of(points, **clustering):
    """Cluster a chain's states, and leave out its terminal state, which shares the first one's attributes."""
    size = len(points)
    columns = {f"x{axis}": column for axis, column in enumerate(np.vstack([points, points[:1]]).T)}
    model = chain(size, cost=np.ones(size)) | {"attributes": {"state": np.arange(size + 1)} | columns}
    method = {"type": "aggregation", "clustering": clustering, "refine": False}
    result = approximate(model=model, criterion=DISCOUNTED, method=method, seed=1)
    assert result.clusters[-1] not in result.clusters[:-1]
    assert result.clusters[result.representatives].tolist() == list(range(result.cluster_count))
    return result.clusters[:-1]


def rings(count, jitter=0.05):
    random = np.random.default_rng(0)
    angles = np.tile(np.linspace(0, 2 * np.pi, count, endpoint=False), 2)
    radii = np.repeat([1.0, 3.0], count) + jitter * random.uniform(-1, 1, 2 * count)
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.mark.parametrize(("count", "jitter"), [(100, 0.05), (100, 0.2), (60, 0.0), (1000, 0.2)])
def test_support_vectors_separate_concentric_rings(count, jitter):
    assert (
        clusters_of(rings(count, jitter), type="support_vector", gamma=2).tolist()
        == [0] * count + [1] * count
    )


def test_k_means_cannot_separate_them():
    assert len(set(clusters_of(rings(100), type="kmeans", clusters=2)[100:])) == 2


def test_far_clusters_on_a_line_stay_apart():
    points = np.add.outer(np.arange(5) * 10.0, [0, 0.1, 0.2]).reshape(-1, 1)
    assert clusters_of(points, type="support_vector", gamma=1).tolist() == np.repeat(range(5), 3).tolist()


def test_groups_that_are_not_neighbours_can_still_join(monkeypatch):
    monkeypatch.setattr(support_vector_clustering, "_SEGMENT_WORK", 0)
    points = np.append(np.linspace(0, 0.1, 30), np.linspace(0.9, 1, 30))[:, None]
    assert set(clusters_of(points, type="support_vector", gamma=0.1)) == {0}


def test_an_outlier_joins_the_nearest_cluster():
    points = np.concatenate([np.linspace(0, 1, 30), np.linspace(10, 11, 30), [14]])[:, None]
    assert clusters_of(points, type="support_vector", gamma=1)[-1] == 2
    assert (
        clusters_of(points, type="support_vector", gamma=1, outlier_cost=0.1).tolist() == [0] * 30 + [1] * 31
    )
    assert len(clusters_of(points, type="support_vector", gamma=1, outlier_cost=1e-300)) == 61


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_clusters_are_found_at_any_scale_and_thread_count(scale):
    random = np.random.default_rng(3)
    truth = np.arange(300) % 6
    points = scale * (10 * np.eye(6)[truth] + random.uniform(size=(300, 6)))
    for threads in (1, 2):
        with using_threads(threads):
            assert clusters_of(points, type="kmeans", clusters=6).tolist() == truth.tolist()
    assert clusters_of(scale * np.eye(6)[truth], type="support_vector").tolist() == truth.tolist()
    assert clusters_of(scale * np.eye(6)[truth], type="kmeans", clusters=50).tolist() == truth.tolist()
    assert set(clusters_of(np.full((4, 2), scale), type="support_vector")) == {0}


@pytest.mark.parametrize(
    "clusters",
    [
        ["a", "b", "a", 1, "1"],
        {"0": "a", "2": "a"},
        [{"state": 0, "cluster": 5}, {"state": 2, "cluster": 5}],
        {"state": [2, 0], "cluster": ["x", "x"]},
    ],
)
def test_a_partition_can_be_given_in_any_form(clusters):
    assert clusters_of(np.zeros((4, 1)), type="given", clusters=clusters).tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize(
    ("size", "clustering", "message"),
    [
        (12_001, {"type": "support_vector"}, "up to 12,000 .* k-means"),
        (3, {"type": "support_vector", "gamma": 1e308}, "/method/clustering/gamma"),
        (3, {"type": "given", "clusters": [0]}, "/method/clustering/clusters: Should be 4 labels"),
        (3, {"type": "given", "clusters": {"9": 0}}, "no state '9'"),
        (3, {"type": "given", "clusters": {"state": [1, 1], "cluster": [0, 1]}}, "listed twice"),
    ],
)
def test_what_cannot_be_clustered_is_refused(size, clustering, message):
    with pytest.raises(InputError, match=message):
        clusters_of(np.arange(size, dtype=float)[:, None], **clustering)


def test_clustering_by_attributes_needs_some():
    method = {"type": "aggregation", "clustering": {"type": "kmeans"}}
    with pytest.raises(InputError, match="/model/attributes"):
        approximate(model=chain(3, cost=np.ones(3)), criterion=DISCOUNTED, method=method)


@pytest.mark.parametrize("seed", range(5))
def test_a_split_is_narrow_and_keeps_near_equals_together(seed):
    random = np.random.default_rng(seed)
    coarse = Partition.of(random.integers(3, size=200))
    values = random.uniform(size=(2, 200))
    fine = coarse.split(values, 0.2)
    for members in (fine.clusters == cluster for cluster in range(fine.count)):
        assert np.ptp(values[:, members], axis=1).max() <= 0.2
        assert len(set(coarse.clusters[members])) == 1
    levels = random.integers(5, size=200)
    assert coarse.split(levels + 1e-14 * values[0], 1e-6).count == len(
        set(zip(coarse.clusters, levels, strict=True))
    )
