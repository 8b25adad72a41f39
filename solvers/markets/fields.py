"""The numbers that markets are stated in, and their limits."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError

MOST_ASSETS = 100
LEAST_PRICE, LARGEST_PRICE = 1e-12, 1e15
HIGHEST_VOLATILITY = 10.0
# Rounding in a matrix that was typed or estimated, which is not worth a refusal.
_CORRELATION_SLACK = 1e-8


def _check_volatility(volatility: float) -> float:
    if volatility > HIGHEST_VOLATILITY:
        raise InputError(f"Should be at most {HIGHEST_VOLATILITY:g}. It is a fraction: write 20% as 0.2.")
    return volatility


Price = Annotated[float, Field(ge=LEAST_PRICE, le=LARGEST_PRICE)]
Volatility = Annotated[float, Field(ge=0), AfterValidator(_check_volatility)]
Rate = Annotated[float, Field(ge=-100, le=100)]
Correlation = Annotated[float, Field(ge=-1, le=1)]


def correlation_matrix(given: float | list[list[float]], count: int, noun: str = "asset") -> FloatArray:
    """Return the matrix of a `correlation` field, or refuse one that nothing could have."""
    if not isinstance(given, list):
        matrix = np.where(np.eye(count, dtype=bool), 1.0, given)
        if count == 1:
            return matrix
    elif {len(given), *map(len, given)} != {count}:
        raise InputError(f"Should be {count} by {count}: a row and a column per {noun}", "/correlation")
    else:
        matrix = np.array(given)
    if max(np.abs(matrix - matrix.T).max(), np.abs(matrix.diagonal() - 1).max()) > _CORRELATION_SLACK:
        raise InputError("A correlation matrix should be symmetric, with 1 on its diagonal", "/correlation")
    least = np.linalg.eigvalsh(matrix)[0]
    if least < -_CORRELATION_SLACK * count:
        raise InputError(
            f"No {noun}s can have this correlation: the matrix has the negative eigenvalue {least:.3g}. "
            "Move its entries towards 0 until it is positive semidefinite.",
            "/correlation",
        )
    return matrix
