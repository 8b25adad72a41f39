"""What the markets' path sources share."""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline
from solvers.core.random_normals import PathIds, Singles, Stream

# Prices stay within this factor of their unit, so that squares fit in single precision.
PRICE_RANGE = 1e15
# Fitted paths start scattered as if up to this share of the life had passed. More teaches a fit rarer states,
# and leaves fewer paths for the usual ones.
_HEAD_START = 0.5


class Steps(NamedTuple):
    """The times to step through, with the discount and the escrowed dividends at each."""

    times: FloatArray
    discounts: FloatArray
    escrows: FloatArray
    # The price, in money, that is 1 in a state.
    price_unit: float
    precision: type[np.floating[Any]] = np.float32


def principal_factor(correlation: FloatArray) -> FloatArray:
    """Return F with rows of unit length and FFᵀ = correlation, singular or not.

    Principal components come first, where quasi-random points are at their best.
    """
    if np.array_equal(correlation, np.eye(len(correlation))):
        return correlation
    variances, axes = np.linalg.eigh(correlation)
    factor = (axes * np.sqrt(np.maximum(variances, 0)))[:, variances > 1e-12][:, ::-1]
    return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))


def scattering(stream: Stream, ids: PathIds, deviations: FloatArray) -> Singles:
    """Return factors around 1 for quantities with these log deviations: a common shock, and one each.

    Their size varies from path to path, so that many paths still start near the truth.
    """
    normals = stream.normals(0, len(deviations) + 2, ids)
    sizes = math.sqrt(_HEAD_START / 2) * np.abs(normals[0]).clip(max=2) * deviations.clip(max=2)[:, None]
    return np.asarray(np.exp(sizes * (normals[1] + normals[2:]) / math.sqrt(2)), np.float32)


@inline
def in_range(price: Any) -> Any:
    return min(max(price, np.float32(1 / PRICE_RANGE)), np.float32(PRICE_RANGE))
