"""Backward induction (Bellman): V(t) = T V(t + 1), from the final values back to time 0.

It is exact but for rounding, which each step adds and the discount shrinks.
"""

from decimal import Context, Decimal

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes
from solvers.mdp.backup.bellman import Bellman, check_finite
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON

# So many digits that ten million steps round less than one double does.
_EXACT = Context(prec=40)


def backward_induction(bellman: Bellman, horizon: int, final: FloatArray, tolerance: float) -> Optimum:
    """Rounding grows with the values. Where it could pass the tolerance, their common level is set apart."""
    values, margins = np.empty((horizon + 1, len(final))), np.empty((horizon, len(final)))
    pairs, runners_up = np.empty((2, horizon, len(final)), dtype=np.int32)
    values[horizon], error, bound, later_pairs = final, 0.0, 0.0, None
    relative, level = final, Decimal(0)
    for time in reversed(range(horizon)):
        step = bellman.backup(relative, later_pairs, ranks=True)
        assert step.runners_up is not None and step.margins is not None
        relative, level = step.backed_up, _EXACT.multiply(level, Decimal(bellman.discount))
        values[time], pairs[time] = relative + float(level), step.pairs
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
    values[:, bellman.model.is_terminal] = 0.0
    return Optimum(
        values, pairs, bound, horizon, "backward_induction", runners_up=runners_up, margins=margins
    )


def follow_plan(bellman: Bellman, plan: IntArray, final: FloatArray) -> Optimum:
    """Value the policy that takes the pairs `plan[time]`."""
    values, error, bound = np.empty((len(plan) + 1, len(final))), 0.0, 0.0
    values[-1] = final
    for time in reversed(range(len(plan))):
        values[time] = np.where(plan[time] < 0, 0.0, bellman.pair_values(values[time + 1], plan[time]))
        size = float(np.abs(values[time : time + 2]).max())
        error = bellman.discount * error + (bellman.precision + EPSILON) * size + bellman.reward_error
        bound = max(bound, error)
    check_finite(float(np.abs(values).max()))
    return Optimum(values, plan, bound, len(plan), "backward_induction")
