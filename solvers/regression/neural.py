"""Regression by a multilayer network.

The optimiser trains all the layers on a resample of fixed size, so that one compilation serves every
sample. The output layer is linear, and is then refitted on all the points by least squares.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.optimize import Adam, Optimizer, minimize
from solvers.regression import fits
from solvers.regression.interface import Predictor, Sample, Trainer
from solvers.regression.network import Activation, Array, Network, Weights, forward, last_hidden
from solvers.regression.scaling import Scaling

# A larger resample misses fewer points of a large sample, and slows optimisers that take it whole.
_DRAWS = 16_384
# From the fit of a like problem, this share of the usual steps is enough.
_WARM_SHARE = 0.2
# The penalty on the squared weights, against the sum of the squared errors. More gives a smoother fit.
_DECAY = 1e-2


class NeuralFit(Predictor):
    type: Literal["neural"] = "neural"
    scaling: Scaling = Field(description="Standardises the features.")
    target: Scaling = Field(description="Standardises the target.")
    network: Network = Field(description="Maps the one to the other.")

    @property
    def _block(self) -> int:
        return 1024

    def _predict(self, x: FloatArray) -> FloatArray:
        return self.target.undo(self.network(self.scaling.apply(x))[:, 0])


class NeuralRegressor(Trainer):
    """A network of fully connected layers, beside a linear term."""

    type: Literal["neural"] = "neural"
    layers: list[Annotated[int, Field(ge=1, le=512)]] = Field(
        default=[24, 24], min_length=1, max_length=32, description="The units in each hidden layer."
    )
    activation: Activation = Field(default="tanh", description="The hidden layers' activation.")
    optimizer: Optimizer = Field(default_factory=Adam, description="What trains the weights.")

    def _train(self, sample: Sample, seed: int, start: Predictor | None) -> NeuralFit:
        scaling, target, sample = sample.standardized()
        generator = np.random.default_rng(seed)
        weights = Weights.initial([sample.x.shape[1], *self.layers, 1], generator)
        optimizer = self.optimizer
        if isinstance(start, NeuralFit) and _shapes(start.network.weights) == _shapes(weights):
            weights = start.network.weights
            optimizer = optimizer.replace(steps=optimizer.steps or round(_WARM_SHARE * optimizer.usual_steps))
        # Evenly spaced marks on the summed weights draw each point as often as it deserves, within one.
        marks = (np.arange(_DRAWS) + generator.random()) * (len(sample.y) / _DRAWS)
        drawn = np.searchsorted(sample.weights.cumsum()[:-1], marks)
        trained = minimize(
            _loss(self.activation),
            Weights(
                [*map(_single, weights.matrices)], [*map(_single, weights.biases)], _single(weights.skip)
            ),
            (_single(sample.x[drawn]), _single(sample.y[drawn])),
            optimizer,
            seed=seed,
            context=(_single(_DECAY / len(sample.y)),),
        )
        network = _refit_output(Network.of(trained.parameters, self.activation), sample)
        return NeuralFit(scaling=scaling, target=target, network=network)


def _single(array: Array) -> Array:
    return np.asarray(array, dtype=np.float32)


def _shapes(weights: Weights) -> list[tuple[int, ...]]:
    return [matrix.shape for matrix in weights.matrices]


@cache
def _loss(activation: Activation) -> Callable[[Weights, tuple[Array, Array], Array], Array]:
    import jax.numpy as jnp

    def loss(weights: Weights, draws: tuple[Array, Array], decay: Array) -> Array:
        x, y = draws
        errors = forward(weights, x, activation, jnp)[:, 0] - y
        return jnp.mean(errors**2) + decay * sum(jnp.sum(matrix**2) for matrix in weights.matrices)

    return loss


def _refit_output(network: Network, sample: Sample) -> Network:
    """Add to the output layer a ridge regression of the residuals on its inputs."""
    matrices, biases, skip = network.weights
    output = np.concatenate([biases[-1], skip[:, 0], matrices[-1][:, 0]])

    def products(rows: slice) -> FloatArray:
        x = sample.x[rows]
        design = np.column_stack([np.ones(len(x)), x, last_hidden(network.weights, x, network.activation)])
        return fits.gram(design, sample.y[rows] - design @ output, sample.weights[rows])

    output += fits.solve_gram(fits.summed(products, len(sample.y), 1024), "ridge")
    bias, skip, matrix = np.split(output[:, None], [1, 1 + len(skip)])
    return Network.of(Weights([*matrices[:-1], matrix], [*biases[:-1], bias[0]], skip), network.activation)
