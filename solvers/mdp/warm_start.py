"""Decides whether `auto` should start from an earlier result."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.mdp.exact.auto.gauss_seidel import SHALLOW
from solvers.mdp.exact.graphs import Arrivals
from solvers.mdp.models.criteria import Discounted, Total
from solvers.mdp.problem import Problem


def helpful_start(problem: Problem, start: FloatArray | None, tolerance: float) -> FloatArray | None:
    """Drop a start that is out of date, if the way to a terminal state is long.

    From nothing, `auto` carries the values outward from the goal in a few sweeps. From stale values, the
    news of a change creeps, by a few states an iteration.
    """
    model = problem.model
    may_flow = isinstance(problem.criterion, Discounted | Total) and problem.uncertainty is None
    if start is None or not may_flow or not model.is_terminal.any():
        return start
    if np.abs(problem.backup(start)[0] - start).max() <= 2 * tolerance:
        return start
    arrivals = Arrivals.of(model)
    _, depths = arrivals.search(np.flatnonzero(model.is_terminal), arrivals.moves)
    return start if depths.max() < SHALLOW else None
