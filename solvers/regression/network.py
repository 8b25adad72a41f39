"""The multilayer perceptron h ← σ(hW + b), with a linear skip. It trains on JAX, and predicts on NumPy."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.result import Record

Activation: TypeAlias = Literal["tanh", "arctan", "relu", "sigmoid", "silu"]
# An array of NumPy's or of JAX's, and the module `numpy` or `jax.numpy`.
Array: TypeAlias = Any
Backend: TypeAlias = Any

# The sigmoid is written with tanh, which cannot overflow.
_ACTIVATIONS: dict[Activation, Callable[[Backend, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "arctan": lambda xp, x: xp.arctan(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
    "sigmoid": lambda xp, x: 0.5 + 0.5 * xp.tanh(0.5 * x),
    "silu": lambda xp, x: x * (0.5 + 0.5 * xp.tanh(0.5 * x)),
}


class Weights(NamedTuple):
    """A network's parameters, as a JAX pytree. `skip` maps the inputs straight to the outputs."""

    matrices: list[Array]
    biases: list[Array]
    skip: Array

    @classmethod
    def initial(cls, sizes: Sequence[int], generator: np.random.Generator) -> "Weights":
        """Draw layers of sizes `[inputs, *hidden, outputs]`. The network starts as the zero function."""
        matrices = [generator.normal(0, max(rows, 1) ** -0.5, (rows, cols)) for rows, cols in pairwise(sizes)]
        biases = [generator.normal(0, 0.5, size) for size in sizes[1:]]
        matrices[-1][:] = biases[-1][:] = 0.0
        return cls(matrices, biases, np.zeros((sizes[0], sizes[-1])))


def last_hidden(weights: Weights, x: Array, activation: Activation, xp: Backend = np) -> Array:
    """Return the last hidden layer, in which the output is linear."""
    for matrix, bias in zip(weights.matrices[:-1], weights.biases[:-1], strict=True):
        x = _ACTIVATIONS[activation](xp, x @ matrix + bias)
    return x


def forward(weights: Weights, x: Array, activation: Activation, xp: Backend = np) -> Array:
    """Map `x[..., inputs]` to `[..., outputs]`."""
    hidden = last_hidden(weights, x, activation, xp)
    return hidden @ weights.matrices[-1] + weights.biases[-1] + x @ weights.skip


class Network(Record):
    """Trained weights, in a form that can be stored."""

    activation: Activation = Field(description="The hidden layers' activation.")
    matrices: list[FloatTable] = Field(description="Each layer's matrix, `[input][output]`.")
    biases: list[Floats] = Field(description="Each layer's biases.")
    skip: FloatTable = Field(description="The linear map from the inputs to the outputs.")

    @classmethod
    def of(cls, weights: Weights, activation: Activation) -> Self:
        return cls(activation=activation, **weights._asdict())

    @property
    def weights(self) -> Weights:
        return Weights(self.matrices, self.biases, self.skip)

    def __call__(self, x: FloatArray) -> FloatArray:
        return np.asarray(forward(self.weights, x, self.activation))
