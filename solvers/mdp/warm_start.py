"""Whether earlier values are worth starting from."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.mdp.exact.auto.gauss_seidel import SHALLOW
from solvers.mdp.exact.graphs import Predecessors
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.models.criteria import Discounted, Total
from solvers.mdp.problem import Problem


def helpful_start(
    problem: Problem, method: Method, start: FloatArray | None, tolerance: float
) -> FloatArray | None:
    """Drop a start for `auto` that is out of date, if the way to a terminal state is long.

    From nothing, Gauss-Seidel carries the values outward from the goal in a few sweeps. From stale values, a
    change spreads by only a few states an iteration.
    """
    model = problem.model
    suits_gauss_seidel = isinstance(problem.criterion, Discounted | Total) and problem.uncertainty is None
    if start is None or not (isinstance(method, Auto) and suits_gauss_seidel and model.is_terminal.any()):
        return start
    if np.abs(problem.backup(start)[0] - start).max() <= 2 * tolerance:
        return start
    _, depths = Predecessors.of(model).search(model.is_terminal)
    return start if depths.max() < SHALLOW else None
