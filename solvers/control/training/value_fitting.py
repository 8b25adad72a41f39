"""Fits one period's value to its levels v and its pathwise gradients g (Sobolev training).

W(z) = ½ zᵀHz + network(z) minimises the weighted mean of (W − v)² + |∇W − g|². H comes first, from least
squares on g, and that is exact for a linear-quadratic problem.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from solvers.control.policies.policy import QuadraticNetwork
from solvers.control.training.objectives import ACTIVATION, quadratic_network
from solvers.core.arrays import FloatArray
from solvers.optimize import SampleAverage, minimize
from solvers.regression.network import Array, Network, Weights

# A quadratic that leaves less than this share of the gradients' variation saves training a network.
_QUADRATIC_ENOUGH = 1e-3


def fit_value(
    z: FloatArray,
    values: FloatArray,
    gradients: FloatArray,
    slope_weights: FloatArray,
    untrained: Weights,
    guesses: list[QuadraticNetwork],
    steps: int,
) -> QuadraticNetwork:
    """Fit standardised values. `untrained` is a new network, and `guesses` are right up to a constant.

    `slope_weights` say how much the gradient in each feature counts, beside the level.
    """
    is_known = slope_weights.all()
    slope_weights = slope_weights * (np.ptp(z, axis=0) > 1e-3)
    gradients = gradients * (slope_weights > 0)
    # Errors count relative to the slope where it is steep, so that a heavy tail does not take over the fit.
    steepness = (gradients**2).sum(axis=1)
    importance = 1 / (1 + steepness / (4 * np.quantile(steepness, 0.75) or np.inf))
    importance /= importance.mean()
    root = np.sqrt(importance)[:, None]
    design = np.column_stack([z, np.ones(len(z))])
    hessian = np.linalg.lstsq(root * design, root * gradients, rcond=1e-9)[0][:-1]
    hessian = (hessian + hessian.T) / 2
    slope = importance @ (gradients - z @ hessian) / len(z)
    quadratic = QuadraticNetwork(
        hessian=hessian, network=Network.of(untrained._replace(skip=slope[:, None]), ACTIVATION)
    )

    def levelled(value: QuadraticNetwork) -> tuple[float, QuadraticNetwork]:
        residuals = values - value.predict(z)
        shift = importance @ residuals / len(z)
        weights = value.network.weights
        weights = weights._replace(biases=[*weights.biases[:-1], weights.biases[-1] + shift])
        error = float(importance @ (residuals - shift) ** 2)
        return error, QuadraticNetwork(hessian=value.hessian, network=Network.of(weights, ACTIVATION))

    unexplained = np.square(gradients - z @ hessian - slope).sum(axis=1).mean()
    if is_known and unexplained <= _QUADRATIC_ENOUGH**2 * gradients.var(axis=0).sum() + 1e-20:
        return levelled(quadratic)[1]
    start = min(map(levelled, [quadratic, *guesses]), key=lambda pair: pair[0])[1]
    given = (start.hessian, start.network.weights), (z, values, gradients, importance), slope_weights
    parameters, sample, mask = jax.tree.map(np.float32, given)
    found = minimize(_loss, parameters, sample, SampleAverage(steps=steps), context=(mask,))
    hessian, weights = found.parameters
    return QuadraticNetwork(hessian=(hessian + hessian.T) / 2, network=Network.of(weights, ACTIVATION))


def _loss(parameters: tuple[Array, Weights], sample: Any, slope_weights: Array) -> Array:
    z, values, gradients, importance = sample
    fitted, pull = jax.vjp(partial(quadratic_network, *parameters), z)
    slope_errors = slope_weights * (pull(jnp.ones_like(fitted))[0] - gradients)
    return jnp.mean(importance * ((fitted - values) ** 2 + (slope_errors**2).sum(axis=1)))
