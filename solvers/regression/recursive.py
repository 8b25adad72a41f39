"""Recursive least squares: the ridge fit of all the rows so far, kept up to date at O(size²) a row."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel

# A prior too weak to move a fit, yet strong enough for the first updates to keep their digits.
FAINT_PRIOR = 1e-6


def fit(design: FloatArray, y: FloatArray, weights: FloatArray, prior: float) -> FloatArray:
    """Return the θ that minimises Σ w (xθ − y)² + prior ‖θ‖²."""
    size = design.shape[1]
    coefficients = np.zeros(size)
    rows, y, weights = (np.array(array, dtype=np.float64, order="C") for array in (design, y, weights))
    _absorb_all(rows, y, weights, coefficients, np.eye(size) / prior, np.empty(size))
    return coefficients


@inline
def absorb(
    row: FloatArray,
    target: float,
    weight: float,
    coefficients: FloatArray,
    inverse: FloatArray,
    direction: FloatArray,
) -> None:
    """With B the inverse of XᵀWX and g = 1/w + xBxᵀ: θ ← θ − Bxᵀ(xθ − y)/g and B ← B − BxᵀxB/g."""
    size = len(row)
    direction[:] = 0.0
    for i in range(size):
        for j in range(size):
            direction[j] += row[i] * inverse[i, j]
    gain = 1 / weight
    error = -target
    for i in range(size):
        gain += row[i] * direction[i]
        error += row[i] * coefficients[i]
    root = 1 / np.sqrt(gain)
    for i in range(size):
        direction[i] *= root  # Sharing g between the two factors keeps B exactly symmetric.
    for i in range(size):
        coefficients[i] -= direction[i] * root * error
        for j in range(size):
            inverse[i, j] -= direction[i] * direction[j]


@kernel(reorder=False)
def _absorb_all(
    rows: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    coefficients: FloatArray,
    inverse: FloatArray,
    direction: FloatArray,
) -> None:
    for i in range(len(y)):
        absorb(rows[i], y[i], weights[i], coefficients, inverse, direction)
