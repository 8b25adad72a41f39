"""Builds and solves XᵀWX β = XᵀWy within kernels. `products` is the matrix [X y]ᵀ W [X y]."""

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel


@kernel()
def accumulate(columns: FloatArray, weights: FloatArray, weighted: FloatArray, products: FloatArray) -> None:
    """Add the first `len(weights)` points of `columns` to the upper triangle. `weighted` is scratch."""
    for row in range(len(columns)):
        for point in range(len(weights)):
            weighted[point] = weights[point] * columns[row, point]
        for column in range(row, len(columns)):
            total = 0.0
            for point in range(len(weights)):
                total += weighted[point] * columns[column, point]
            products[row, column] += total


@kernel()
def eliminate(products: FloatArray, redundant: float, solution: FloatArray) -> None:
    """Solve by Gaussian elimination in the upper triangle, which is overwritten.

    A term gets the coefficient 0 if the earlier ones explain all but the share `redundant` of it.
    """
    size = len(solution)
    for row in range(size):
        floor = redundant * products[row, row] + 1e-290
        remainder = products[row, row:]
        for earlier in range(row):
            if products[earlier, earlier] > 0:
                pivot_row = products[earlier, row:]
                factor = pivot_row[0] / products[earlier, earlier]
                for column in range(len(remainder)):
                    remainder[column] -= factor * pivot_row[column]
        if remainder[0] <= floor:
            remainder[0] = 0.0
    for row in range(size - 1, -1, -1):
        rest = products[row, size]
        for column in range(row + 1, size):
            rest -= products[row, column] * solution[column]
        solution[row] = rest / products[row, row] if products[row, row] > 0 else 0.0
