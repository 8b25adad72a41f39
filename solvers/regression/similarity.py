"""Similarity kernels, for clustering, bases and regression.

Each is a function of u = ‖x − y‖ / width that is 1 at u = 0:

    gaussian  exp(−u²)       epanechnikov  (1 − u²)₊       tricube  (1 − u³)₊³       uniform  [u ≤ 1]
"""

import math
from typing import Literal, TypeAlias, get_args

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.result import Record
from solvers.core.vector_math import exp
from solvers.regression.scaling import as_columns

Shape: TypeAlias = Literal["gaussian", "epanechnikov", "tricube", "uniform"]
SHAPES: tuple[Shape, ...] = get_args(Shape)
GAUSSIAN, EPANECHNIKOV, TRICUBE, UNIFORM = range(len(SHAPES))


class Similarity(Record):
    """The Gaussian kernel exp(−q‖x − y‖²) has width 1/√q."""

    shape: Shape = Field(default="gaussian", description="How similarity falls with distance.")
    width: float = Field(description="The distance that counts as 1, in the units of the points.")

    def __call__(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return k(xᵢ, yⱼ) for the points `x[n, d]` and `y[m, d]`."""
        similarities = np.zeros((len(x), len(y)))
        _add_squared_distances(as_columns(x) / self.width, as_columns(y) / self.width, similarities)
        weigh(similarities.reshape(-1), SHAPES.index(self.shape))
        return similarities

    def distances(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return √(k(x, x) − 2k(x, y) + k(y, y)): for the Gaussian, distances in its feature space."""
        return np.sqrt(2 - 2 * self(x, y))

    def angles(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Return the angles in that space, in radians."""
        return np.arccos(self(x, y))


@kernel()
def _add_squared_distances(x: FloatArray, y: FloatArray, squares: FloatArray) -> None:
    """squares[i, j] += Σ over axes of (x[axis, i] − y[axis, j])²."""
    for i in range(x.shape[1]):
        for axis in range(x.shape[0]):
            coordinate = x[axis, i]
            for j in range(y.shape[1]):
                squares[i, j] += (coordinate - y[axis, j]) ** 2


@kernel(reorder=False)
def weigh(squares: FloatArray, shape: int) -> None:
    """Replace each u² by its similarity."""
    if shape == GAUSSIAN:
        for i in range(len(squares)):
            squares[i] = exp(-squares[i])
    elif shape == EPANECHNIKOV:
        for i in range(len(squares)):
            squares[i] = max(1 - squares[i], 0.0)
    elif shape == TRICUBE:
        for i in range(len(squares)):
            squares[i] = max(1 - squares[i] * math.sqrt(squares[i]), 0.0) ** 3
    else:
        for i in range(len(squares)):
            squares[i] = 1.0 if squares[i] <= 1 else 0.0
