import numpy as np
import pytest
from scipy.special import eval_laguerre
from sklearn import linear_model
from sklearn.preprocessing import PolynomialFeatures, scale

from solvers.core.errors import InputError
from solvers.regression import (
    KernelBasisRegressor,
    LaguerreRegressor,
    PolynomialRegressor,
    RecursiveRegressor,
    gram,
    train_logistic,
)

generator = np.random.default_rng(0)
X = generator.normal([5, -2], [2, 0.1], (700, 2))
Y = X[:, 0] ** 2 - 30 * X[:, 0] * X[:, 1] + generator.standard_t(3, 700)
WEIGHTS = generator.uniform(0.1, 2, 700)


def monomials(degree):
    return PolynomialFeatures(degree, include_bias=False).fit_transform(scale(X))


@pytest.mark.parametrize("degree", [1, 3, 6])
def test_least_squares_agrees_with_scikit_learn(degree):
    expected = linear_model.LinearRegression().fit(monomials(degree), Y, WEIGHTS).predict(monomials(degree))
    assert PolynomialRegressor(degree=degree).train(X, Y, WEIGHTS).predict(X) == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("fit", "reference"),
    [("ridge", linear_model.Ridge(0.01 * len(Y))), ("lasso", linear_model.Lasso(0.01, tol=1e-12))],
)
def test_penalised_fits_agree_with_scikit_learn(fit, reference):
    fitted = PolynomialRegressor(degree=3, fit=fit, penalty=0.01).train(X, Y)
    columns = scale(fitted.basis.design(X)[:, 1:])
    expected = Y.mean() + Y.std() * reference.fit(columns, scale(Y)).predict(columns)
    assert fitted.predict(X) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", [PolynomialRegressor, LaguerreRegressor])
def test_the_lasso_fits_as_well_on_copies_of_a_feature(kind):
    for seed in range(30):
        generator = np.random.default_rng(seed)
        x = generator.uniform(-1, 1, 3000)
        features, truth = np.column_stack([x, 2 * x + 1, -x]), np.sin(2 * x) + x**2
        fitted = kind(fit="lasso").train(features, truth + 0.1 * generator.standard_normal(len(x)))
        assert np.abs(fitted.predict(features) - truth).mean() < 0.01


def test_the_lasso_drops_terms_that_do_not_matter():
    fitted = PolynomialRegressor(degree=4, fit="lasso", penalty=0.01).train(X, 3 * X[:, 0])
    assert np.flatnonzero(fitted.coefficients).tolist() == [0, 1]


def test_huber_agrees_with_scikit_learn_and_resists_outliers():
    spoiled = Y + 1000 * (np.arange(len(Y)) % 50 == 0)
    predictions = PolynomialRegressor(degree=2, fit="huber").train(X, spoiled).predict(X)
    reference = linear_model.HuberRegressor(alpha=0, max_iter=1000, tol=1e-9).fit(monomials(2), spoiled)
    assert predictions == pytest.approx(reference.predict(monomials(2)), abs=0.05)
    assert np.median(np.abs(predictions - Y)) < 1


@pytest.mark.parametrize("degree", [0, 2, 4])
def test_recursive_least_squares_equals_the_batch_fit(degree):
    batch = PolynomialRegressor(degree=degree).train(X, Y, WEIGHTS)
    recursive = RecursiveRegressor(degree=degree).train(X, Y, WEIGHTS)
    assert recursive.coefficients == pytest.approx(batch.coefficients, abs=1e-6)


def test_recursive_least_squares_equals_ridge_with_its_prior():
    design = np.column_stack([np.ones(len(Y)), monomials(2)])
    expected = np.linalg.solve(design.T @ design + 5 * np.eye(6), design.T @ Y)
    found = RecursiveRegressor(fit="ridge", penalty=5).coefficients(design, Y)
    assert found == pytest.approx(expected, rel=1e-11)


def test_the_laguerre_basis_is_the_weighted_one():
    basis = LaguerreRegressor(degree=3).basis(X[:, :1])
    z = basis.scaling.apply(X[:, :1])
    assert basis.design(X[:, :1])[:, 1:] == pytest.approx(np.exp(-z / 2) * eval_laguerre(np.arange(4), z))


def test_a_kernel_basis_on_every_point_interpolates():
    fitted = KernelBasisRegressor(centers=20, bandwidth=0.3, fit="least_squares").train(X[:20], Y[:20])
    assert fitted.predict(X[:20]) == pytest.approx(Y[:20])


def test_gram_matrices_add_up_by_block_with_extra_columns():
    spec = PolynomialRegressor(degree=2)
    design = np.column_stack([spec.basis(X).design(X), WEIGHTS])
    products = gram(design[:300], Y[:300]) + gram(design[300:], Y[300:])
    assert spec.solve(products) == pytest.approx(np.linalg.lstsq(design, Y)[0])


def test_too_many_terms_are_refused():
    with pytest.raises(InputError, match="degree"):
        PolynomialRegressor(degree=5).train(np.ones((10, 50)), np.ones(10))


def test_a_penalty_needs_a_penalised_fit():
    with pytest.raises(InputError, match="/penalty"):
        PolynomialRegressor.parse({"penalty": 1})


def test_logistic_regression_agrees_with_scikit_learn():
    labels = np.random.default_rng(1).logistic(size=len(Y)) < monomials(2) @ [1, -1, 0.5, 0, 0]
    fitted = train_logistic(X, labels, WEIGHTS, PolynomialRegressor(degree=2).basis(X))
    reference = linear_model.LogisticRegression(C=1e9, tol=1e-10).fit(monomials(2), labels, WEIGHTS)
    assert fitted.predict(X) == pytest.approx(reference.decision_function(monomials(2)), abs=1e-3)


@pytest.mark.parametrize("threshold", [-100, 5, 100])
def test_logistic_regression_stores_a_separable_rule(threshold):
    labels = X[:, 0] > threshold
    is_wrong = (train_logistic(X[:, :1], labels).predict(X[:, :1]) > 0) != labels
    assert (np.abs(X[is_wrong, 0] - threshold) < 0.01).all()
