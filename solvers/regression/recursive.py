"""Recursive least squares (Plackett): the ridge fit of the rows so far, updated at O(size²) a row.

With B the inverse of XᵀWX, a row x gives g = 1/w + xBxᵀ, θ ← θ − Bxᵀ(xθ − y)/g and B ← B − BxᵀxB/g.
B is held as SSᵀ (Potter's form), since that subtraction could round B itself to an indefinite matrix.
"""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel

# A prior too weak to move a fit, yet strong enough for the first updates to keep their digits.
FAINT_PRIOR = 1e-6


def fit(design: FloatArray, y: FloatArray, weights: FloatArray, prior: float) -> FloatArray:
    """Return the θ that minimises Σ w (xθ − y)² + prior ‖θ‖²."""
    size = design.shape[1]
    coefficients = np.zeros(size)
    rows, y, weights = (np.array(array, dtype=np.float64, order="C") for array in (design, y, weights))
    _absorb(rows, y, weights, coefficients, np.eye(size) / np.sqrt(prior), np.empty(size))
    return coefficients


@kernel()
def _absorb(
    rows: FloatArray,
    y: FloatArray,
    weights: FloatArray,
    coefficients: FloatArray,
    root: FloatArray,
    projected: FloatArray,
) -> None:
    """With f = xS, so that Bxᵀ = Sfᵀ: S ← S − Sfᵀf / (g + √(g/w))."""
    size = len(coefficients)
    for point in range(len(y)):
        projected[:] = 0.0
        error = -y[point]
        for i in range(size):
            feature = rows[point, i]
            error += feature * coefficients[i]
            for j in range(size):
                projected[j] += feature * root[i, j]
        gain = 1 / weights[point]
        for j in range(size):
            gain += projected[j] ** 2
        shrinkage = 1 / (gain + np.sqrt(gain / weights[point]))
        for i in range(size):
            direction = 0.0
            for j in range(size):
                direction += root[i, j] * projected[j]
            coefficients[i] -= direction * error / gain
            for j in range(size):
                root[i, j] -= shrinkage * direction * projected[j]
