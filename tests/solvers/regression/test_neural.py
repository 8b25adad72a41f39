from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from solvers.regression import NeuralRegressor
from solvers.regression.network import Activation, Network, Weights, forward

REFERENCES = {
    "tanh": jnp.tanh,
    "arctan": jnp.arctan,
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
}
X = np.linspace(-2, 2, 300)[:, None]


@pytest.mark.parametrize("activation", get_args(Activation))
def test_the_forward_pass_is_the_same_on_numpy_and_jax(activation):
    draw = np.random.default_rng(0).standard_normal
    weights = Weights([draw((1, 4)), draw((4, 2))], [draw(4), draw(2)], draw((1, 2)))
    hidden = REFERENCES[activation](X @ weights.matrices[0] + weights.biases[0])
    expected = np.asarray(hidden @ weights.matrices[1] + weights.biases[1] + X @ weights.skip)
    assert Network.of(weights, activation)(X) == pytest.approx(expected, abs=1e-5)
    assert np.asarray(forward(weights, X, activation, jnp)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"layers": [12, 12, 12], "activation": "relu"},
        {"layers": [16], "activation": "sigmoid", "optimizer": {"type": "sample_average", "steps": 50}},
    ],
)
def test_other_shapes_and_optimisers_fit_a_kink(settings):
    fitted = NeuralRegressor.parse(settings).train(X, np.abs(X[:, 0]))
    assert np.abs(fitted.predict(X) - np.abs(X[:, 0])).mean() < 0.03


def test_a_warm_start_fits_a_like_problem():
    earlier = NeuralRegressor().train(X, np.sin(2 * X[:, 0]))
    target = 3 * np.sin(2.1 * X[:, 0])
    assert NeuralRegressor().train(X, target, start=earlier).predict(X) == pytest.approx(target, abs=0.05)


def test_another_sample_size_compiles_nothing(caplog):
    NeuralRegressor().train(X, X[:, 0] ** 2)
    with jax.log_compiles():
        NeuralRegressor().train(X[:123], X[:123, 0] ** 2)
    assert "Compiling" not in caplog.text
