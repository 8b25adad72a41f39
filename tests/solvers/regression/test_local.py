import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsRegressor

from solvers.core.errors import InputError
from solvers.regression import KernelRegressor, LocalPolynomialRegressor, NeighborsRegressor
from solvers.regression.similarity import SHAPES, Similarity

PROFILES = {
    "gaussian": lambda u: np.exp(-(u**2)),
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "uniform": lambda u: 1.0 * (u <= 1),
}


def standard_sample(count, dimension):
    generator = np.random.default_rng(count)
    x = generator.standard_normal((count, dimension))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = np.sin(x.sum(axis=1)) + 0.3 * generator.standard_normal(count)
    return x, y, generator.uniform(-1, 1, (100, dimension))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize(("count", "k"), [(300, 40), (20_000, 5)])
def test_neighbors_agree_with_scikit_learn(metric, weights, count, k):
    x, y, queries = standard_sample(count, 3)
    queries = np.vstack([queries, x[:3]])
    expected = KNeighborsRegressor(k, metric=metric, weights=weights).fit(x, y).predict(queries)
    fitted = NeighborsRegressor(k=k, metric=metric, weights=weights).train(x, y)
    assert fitted.predict(queries) == pytest.approx(expected)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_summarised_neighbors_are_nearly_as_accurate_as_the_exact_ones(dimension):
    x, y, _ = standard_sample(20_000, dimension)
    queries = np.random.default_rng(1).uniform(-1.5, 1.5, (2000, dimension))
    exact, summarised = (
        np.abs(fitted.predict(queries) - np.sin(queries.sum(axis=1))).mean()
        for fitted in (KNeighborsRegressor(200).fit(x, y), NeighborsRegressor(k=200).train(x, y))
    )
    assert summarised < 1.2 * exact


def test_the_default_k_grows_with_the_sample():
    small, large = (NeighborsRegressor().train(*standard_sample(count, 1)[:2]).k for count in (300, 100_000))
    assert large > max(3 * small, 150)


@pytest.mark.parametrize(("dimension", "noise"), [(3, 0), (3, 0.3), (5, 0.3), (4, 3)])
def test_the_default_k_is_nearly_the_best(dimension, noise):
    generator = np.random.default_rng(0)
    x, queries = generator.standard_normal((20_000, dimension)), generator.standard_normal((1000, dimension))
    y, truth = np.sin(x.sum(axis=1)) + noise * generator.standard_normal(len(x)), np.sin(queries.sum(axis=1))
    nearest = KNeighborsRegressor(400).fit(x, y).kneighbors(queries)[1]
    by_k = y[nearest].cumsum(axis=1) / np.arange(1, 401)
    least = np.linalg.norm(by_k - truth[:, None], axis=0).min()
    assert np.linalg.norm(NeighborsRegressor().train(x, y).predict(queries) - truth) < 1.3 * least


@pytest.mark.parametrize("shape", SHAPES)
def test_kernel_regression_is_the_weighted_mean(shape):
    x, y, queries = standard_sample(300, 2)
    weights = PROFILES[shape](cdist(queries, x) / 0.6)
    fitted = KernelRegressor(kernel=shape, bandwidth=0.6).train(x, y)
    assert fitted.predict(queries) == pytest.approx(weights @ y / weights.sum(axis=1))
    assert Similarity(shape=shape, width=0.6)(queries, x) == pytest.approx(weights)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_summarised_kernel_regression_is_close_to_the_exact_one(dimension):
    x, y, queries = standard_sample(20_000, dimension)
    weights = rbf_kernel(queries, x, gamma=1 / 0.5**2)
    errors = KernelRegressor(bandwidth=0.5).train(x, y).predict(queries) - weights @ y / weights.sum(axis=1)
    assert np.abs(errors).mean() < 0.015


def test_a_local_polynomial_is_the_weighted_fit_around_the_query():
    x, y, queries = standard_sample(300, 1)
    offsets = (x - queries.T).T
    expected = [np.polyfit(u, y, 2, w=np.exp(-0.5 * (u / 0.4) ** 2))[-1] for u in offsets]
    assert LocalPolynomialRegressor(degree=2, bandwidth=0.4).train(x, y).predict(queries) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_far_from_the_data_the_nearest_points_decide(shape):
    fitted = KernelRegressor(kernel=shape, bandwidth=1e-3).train([0.0, 1.0, 2.0], [5.0, 6.0, 7.0])
    assert fitted.predict([-0.4, 1.1, 2.4]) == pytest.approx([5, 6, 7])
    assert 6 - 1e-9 <= fitted.predict([1e300])[0] <= 7


def test_a_local_polynomial_with_too_many_terms_is_refused():
    with pytest.raises(InputError, match="degree"):
        LocalPolynomialRegressor(degree=3).train(*standard_sample(50, 20)[:2])


def test_feature_space_distances_and_angles_match_explicit_features():
    x = standard_sample(12, 2)[0]
    features = np.linalg.cholesky(rbf_kernel(x, gamma=4))
    similarity = Similarity(width=0.5)
    assert similarity.distances(x, x) == pytest.approx(cdist(features, features), abs=1e-7)
    assert np.cos(similarity.angles(x, x)) == pytest.approx(1 - cdist(features, features, "cosine"))
