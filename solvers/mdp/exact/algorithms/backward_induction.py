"""Backward induction (Bellman): V(t) = T V(t + 1), from the final values back to time 0.

It is exact but for rounding, which each step adds and the discount shrinks.
"""

from collections.abc import Callable
from decimal import Context, Decimal

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.intrinsics import extremes
from solvers.mdp.backup.bellman import Bellman, check_finite
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON

# So many digits that ten million steps round less than one double does.
_EXACT = Context(prec=40)


def backward_induction(
    bellman_at: Callable[[int], Bellman],
    horizon: int,
    final: FloatArray,
    tolerance: float,
    ranks: bool = True,
) -> Optimum:
    """Rounding grows with the values. Where it could pass the tolerance, their common level is set apart."""
    values, pairs = np.empty((horizon + 1, len(final))), np.empty((horizon, len(final)), dtype=np.int32)
    runners_up, margins = (np.empty_like(pairs), np.empty(pairs.shape)) if ranks else (None, None)
    values[horizon], error, bound, later_pairs = final, 0.0, 0.0, None
    relative, level, later_bellman = final, Decimal(0), None
    for time in reversed(range(horizon)):
        bellman = bellman_at(time)
        step = bellman.backup(relative, later_pairs if bellman is later_bellman else None, ranks=ranks)
        relative, level = step.backed_up, _EXACT.multiply(level, Decimal(bellman.discount))
        values[time], pairs[time], later_bellman = relative + float(level), step.pairs, bellman
        if runners_up is not None and margins is not None:
            assert step.runners_up is not None
            runners_up[time], margins[time] = step.runners_up, step.margins
        error = bellman.discount * error + step.rounding
        bound, later_pairs = max(bound, error + 2 * EPSILON * abs(float(level))), step.pairs
        if 4 * horizon * step.rounding > tolerance:
            low, high = extremes(relative)
            middle = low / 2 + high / 2
            relative, level = relative - middle, _EXACT.add(level, Decimal(middle))
            error += EPSILON * (high - low)
        progress.report(1 - time / horizon, "backward induction")
    check_finite(4 * max(map(abs, extremes(values.ravel()))))
    values[:-1][pairs < 0] = 0.0
    return Optimum(
        values, pairs, bound, horizon, "backward_induction", runners_up=runners_up, margins=margins
    )
