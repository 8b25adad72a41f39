"""What every regressor promises."""

import numpy as np
import orjson
import pytest
from pydantic import Field

from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.core.host import serial_blas
from solvers.core.result import Record
from solvers.core.spec import Spec
from solvers.core.threads import using_threads
from solvers.regression import Fitted, Regressor


class Choice(Spec):
    regressor: Regressor = Field(description="Any regressor.")


class Stored(Record):
    fitted: Fitted = Field(description="Any fit.")


SPECS = [
    {"type": kind, "fit": fit}
    for kind in ("polynomial", "laguerre", "kernel_basis")
    for fit in ("least_squares", "ridge", "lasso", "huber")
] + [
    {"type": kind}
    for kind in ("recursive_least_squares", "nearest_neighbors", "kernel", "local_polynomial", "neural")
]


@pytest.fixture(params=SPECS, ids=lambda spec: "-".join(spec.values()))
def regressor(request):
    with serial_blas():
        yield Choice.parse({"regressor": request.param}).regressor


def truth(x):
    return np.sin(2 * x[:, 0]) + x[:, -1] ** 2


def noisy_sample(count, dimension=1, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-1, 1, (count, dimension))
    return x, truth(x) + 0.1 * generator.standard_normal(count)


@pytest.mark.parametrize(
    ("count", "dimension", "error"), [(500, 1, 0.04), (20_000, 1, 0.015), (8000, 2, 0.04)]
)
def test_recovers_a_known_function(regressor, count, dimension, error):
    fitted = regressor.train(*noisy_sample(count, dimension))
    fresh, _ = noisy_sample(2000, dimension, seed=1)
    assert np.sqrt(np.mean((fitted.predict(fresh) - truth(fresh)) ** 2)) < error


@pytest.mark.parametrize(("x_unit", "y_unit"), [(2.0**600, 2.0**-600), (2.0**-600, 2.0**600)])
def test_units_do_not_matter(regressor, x_unit, y_unit):
    x, y = noisy_sample(200)
    rescaled = regressor.train(x * x_unit, y * y_unit).predict(x * x_unit) / y_unit
    assert rescaled == pytest.approx(regressor.train(x, y).predict(x), abs=1e-6)


def test_a_stored_fit_predicts_the_same(regressor):
    x, y = noisy_sample(1500)
    fitted = regressor.train(x, y)
    loaded = Stored.model_validate(orjson.loads(to_json(Stored(fitted=fitted).model_dump()))).fitted
    assert loaded.predict(2 * x) == pytest.approx(fitted.predict(2 * x), rel=1e-12)


def test_the_thread_count_does_not_matter(regressor):
    x, y = noisy_sample(9000)
    predictions = []
    for threads in (1, 3):
        with using_threads(threads):
            predictions.append(regressor.train(x, y, seed=3).predict(x))
    assert np.array_equal(*predictions)


@pytest.mark.parametrize("count", [1, 2, 5, 2000])
def test_equal_points_give_their_target(regressor, count):
    fitted = regressor.train(np.full((count, 1), 3.0), np.full(count, 7.0))
    assert fitted.predict(np.array([[3.0]])) == pytest.approx(7.0, abs=1e-3)
    assert np.isfinite(fitted.predict(np.array([[-1e9], [1e9]]))).all()
    assert fitted.predict(np.empty((0, 1))).shape == (0,)


def test_redundant_features_do_no_harm(regressor):
    x, y = noisy_sample(3000)
    features = np.column_stack([x, 2 * x + 1])
    assert np.abs(regressor.train(features, y).predict(features) - truth(x)).mean() < 0.02


def test_weights_pull_the_fit(regressor):
    x, _ = noisy_sample(400)
    y = np.repeat([0.0, 1.0], 400)
    fitted = regressor.train(np.vstack([x, x]), y, np.repeat([1.0, 99.0], 400))
    assert fitted.predict(x).mean() == pytest.approx(0.99, abs=0.02)


@pytest.mark.parametrize(
    ("x", "y", "weights"),
    [([], [], None), ([1.0], [np.nan], None), ([1.0], [1.0, 2.0], None), ([1.0], [1.0], [0.0])],
)
def test_a_bad_sample_is_refused(x, y, weights):
    with pytest.raises(InputError):
        Choice.parse({"regressor": {"type": "polynomial"}}).regressor.train(x, y, weights)
