"""How finely a price is seen, and how large its option's value is taken to be."""

import math

import numpy as np

from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.vector_math import log
from solvers.options.terms import Call, FormulaPayoff, Put

TINY = 1e-15


def zoom(values: Singles, level: float, width: float, zoomed: Singles) -> None:
    """Write a rising function of log(value/level) that is steepest within `width` of the level."""
    _zoom(values, np.float32(math.log(max(level, TINY))), np.float32(1 / max(width, 1e-4)), zoomed)


@kernel()
def _zoom(values: Singles, log_level: np.float32, gain: np.float32, zoomed: Singles) -> None:
    """Write x/(1 + x²)^¼, with x = gain·ln(value/level)."""
    for path in range(len(values)):
        x = gain * (log(max(values[path], np.float32(TINY))) - log_level)
        zoomed[path] = x / math.sqrt(math.sqrt(np.float32(1) + x * x))


def value_scale(payoff: Put | Call | FormulaPayoff, size: Singles) -> Singles:
    """A put is bounded, and other payoffs are taken to grow like the prices."""
    return np.ones_like(size) if isinstance(payoff, Put) and payoff.weights is None else (size + 1) / 2
