"""Carries a fit over to other units, so that each period and each pass starts from the last."""

import numpy as np

from solvers.control.policies.policy import QuadraticNetwork
from solvers.core.arrays import FloatArray
from solvers.regression.network import Network, Weights
from solvers.regression.scaling import Scaling

# Samples whose spreads, or centres, differ by more than this factor keep the hidden layers as they are:
# carried over exactly, those would saturate on the new sample or be flat across it.
_LIKENESS = 3.0


def scaled(weights: Weights, factors: FloatArray) -> Weights:
    """Multiply each output by its factor."""
    matrices, biases, skip = weights
    return Weights(
        [*matrices[:-1], matrices[-1] * factors], [*biases[:-1], biases[-1] * factors], skip * factors
    )


def rebased(weights: Weights, old: Scaling, new: Scaling) -> Weights:
    """Return the same function of the features, when they are standardised by `new`."""
    gain, shift = _change(old, new)
    is_like = (gain < _LIKENESS) & (gain > 1 / _LIKENESS) & (np.abs(shift) < _LIKENESS)
    (first, *matrices), (bias, *biases), skip = weights
    biases[-1] = biases[-1] + shift @ skip
    return Weights(
        [np.where(is_like, gain, 1)[:, None] * first, *matrices],
        [bias + np.where(is_like, shift, 0) @ first, *biases],
        gain[:, None] * skip,
    )


def rebased_value(
    value: QuadraticNetwork, old: Scaling, new: Scaling, factor: FloatArray
) -> QuadraticNetwork:
    """Return `factor` times a value function, up to a constant, when `new` standardises its features."""
    gain, shift = _change(old, new)
    weights = value.network.weights
    weights = rebased(weights._replace(skip=weights.skip + (value.hessian @ shift)[:, None]), old, new)
    return QuadraticNetwork(
        hessian=factor * value.hessian * np.outer(gain, gain),
        network=Network.of(scaled(weights, factor), value.network.activation),
    )


def _change(old: Scaling, new: Scaling) -> tuple[FloatArray, FloatArray]:
    """The old z is gain × the new z + shift."""
    return new.spread / old.spread, old.apply(new.center)
