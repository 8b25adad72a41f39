"""How many paths a fit needs, and how many any one run may take. Tolerances are in units of reward."""

import math

from solvers.core.random_normals import Stream
from solvers.regression import LinearRegressor, NeuralRegressor
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem

# A step of one path costs about its state's width, and so much for the policy; a run costs at most so much.
_STEP_COST = 3
_MOST_WORK = 1e10
# Weighted paths are in double precision, and go on after they have stopped.
_TILT_COST, _DRIFT_COST = 8, 0.3
_MOST_PATHS = 2**30
# A fitted step costs about so many times more, and the states of a fit's paths must fit in memory.
_FITTING_COST = 16
_MOST_FITTED_NUMBERS = 2**24
_MOST_FITTED_PATHS = 2**21
_LEAST_FITTED_PATHS = 2**12
# A policy that is fitted on n paths loses about this times noise × coordinates × √dates / n.
_LOSS = 6


def regressor_cost(settings: FitSettings) -> int:
    """Return how many times more a step costs under a chosen regressor than under the default."""
    if settings.regressor is None or isinstance(settings.regressor, LinearRegressor):
        return 1
    return 8 if isinstance(settings.regressor, NeuralRegressor) else 32


def most_paths(problem: StoppingProblem, cost: float = 1.0) -> int:
    """Return the most paths in a run that costs so many times a plain one."""
    cost *= 1 if problem.tilt is None else _TILT_COST + _DRIFT_COST * len(problem.tilt.shares)
    work_per_path = cost * problem.last * (problem.source.width + _STEP_COST)
    return int(min(problem.budget * _MOST_WORK / work_per_path, _MOST_PATHS))


def most_fitted_paths(problem: StoppingProblem, settings: FitSettings, fits: int = 1) -> int:
    """Return the most paths in each of so many fits."""
    needs_rows = settings.classifies or getattr(settings.regressor, "needs_rows", False)
    by_work = most_paths(problem, fits * _FITTING_COST * regressor_cost(settings) * (8 if needs_rows else 1))
    return max(min(by_work, _MOST_FITTED_NUMBERS // problem.source.width, _MOST_FITTED_PATHS), 2**10)


def first_fitted_paths(problem: StoppingProblem, settings: FitSettings) -> int:
    """Return the paths of a first fit: enough to size the real one, and often all that is needed."""
    doublings = (
        3 if settings.regressor or settings.classifies else min(len(problem.features.layout.costs) - 1, 2)
    )
    return min(_LEAST_FITTED_PATHS << doublings, most_fitted_paths(problem, settings))


def refined(
    problem: StoppingProblem,
    settings: FitSettings,
    stream: Stream,
    policy: Policy,
    tolerance: float,
    most: int | None = None,
) -> Policy:
    """Fit again on more paths, if the policy is likely to lose more than `tolerance` for want of them."""
    freedom = len(problem.features.layout.costs) * math.sqrt(problem.can_stop[:-1].sum())
    needed = _LOSS * noise_of(problem, policy) * freedom / tolerance
    paths = int(min(needed, most_fitted_paths(problem, settings), most or needed))
    if paths < 2 * policy.paths or regressor_cost(settings) > 1:
        return policy
    return train(problem, settings, stream, paths)[0]


def noise_of(problem: StoppingProblem, policy: Policy) -> float:
    """Under a tilt the fit is made where the reward is, and its noise counts only if a path gets there."""
    return policy.stages[0].noise * (1.0 if problem.tilt is None else problem.tilt.paid_probability)
