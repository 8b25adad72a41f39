"""How heavy a payment's tail is, and how heavy a tail can still be sampled."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from solvers.core.arrays import FloatArray

# Past this standard deviation of its logarithm, a price's mean comes from paths too rare to sample.
WIDEST_DEVIATION = 3.5
# A power is read between these multiples of the spot, and between their inverses.
_FAR_PRICES = np.array([1e4, 1e6])
# Keeps the power finite where a payment overflows.
_LARGEST_RATIO = 1e70


def tail_powers(paid_at: Callable[[FloatArray], FloatArray]) -> Iterator[float]:
    """Yield the powers of the price that a payment grows like, as the price rises and as it falls.

    `paid_at` takes multiples of the spot.
    """
    for factors in (_FAR_PRICES, 1 / _FAR_PRICES):
        near, far = paid_at(factors)
        if far > near > 0:
            yield round(math.log(min(far / near, _LARGEST_RATIO)) / math.log(factors[1] / factors[0]), 2)
