"""Backward induction. It is exact but for rounding, which each step adds and the discount shrinks."""

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.bellman import OVERFLOW, Bellman
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON


def backward_induction(bellman: Bellman, horizon: int, final: FloatArray) -> Optimum:
    values, margins = np.empty((horizon + 1, len(final))), np.empty((horizon, len(final)))
    pairs, runners_up = np.empty((2, horizon, len(final)), dtype=np.int32)
    values[horizon], error, bound, later_pairs = final, 0.0, 0.0, None
    for time in reversed(range(horizon)):
        step = bellman.backup(values[time + 1], later_pairs, ranks=True)
        assert step.runners_up is not None and step.margins is not None
        values[time], pairs[time] = step.backed_up, step.pairs
        runners_up[time], margins[time] = step.runners_up, step.margins
        error = bellman.discount * error + step.rounding
        bound, later_pairs = max(bound, error), step.pairs
        progress.report(1 - time / horizon, "backward induction")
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
    if not np.isfinite(values).all():
        raise InputError(OVERFLOW, "/model")
    return Optimum(values, plan, bound, len(plan), "backward_induction")
