"""The primal-dual method of Andersen and Broadie, with the work sized to the width that is asked for.

What a policy earns on fresh paths is at most the optimum, and that plus the excess of `duals` is at least it.
"""

import math
from typing import NamedTuple

from solvers.core import progress
from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.stopping import path_budget
from solvers.stopping.longstaff_schwartz import FitSettings
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.refinement import Martingale, Plan, refined_by_dual
from solvers.stopping.sampling import (
    PILOT_PATHS,
    SampleMean,
    measure_to,
    paths_for_rare,
    policy_value,
    within_reach,
)

# The shares of the width that the first fit aims to lose, and that a gap may take before all is refined.
_AIMED_LOSS = 0.15
_TOLERATED_GAP = 0.45
# The gap's standard error, as a share of the lower bound's.
_GAP_NOISE = 0.6
# Where the gap leaves too little, sampling error is given this share of it, or this share of the width.
_NOISE_PER_GAP = 0.03
_LEAST_NOISE = 0.3
# The least outer paths. So many should be paid, and as many more for each unit of the bonus over the width.
_LEAST_PATHS, _PAID_PATHS = 256, 32


class PrimalDual(NamedTuple):
    lower: SampleMean
    upper: Estimate
    gap: Estimate
    policy: Policy
    outer_paths: int
    # The part of `upper` and of `gap` that is due to the problem's bonus.
    bonus: float = 0.0


def primal_dual(
    problem: StoppingProblem,
    settings: FitSettings,
    martingale: Martingale,
    stream: Stream,
    policy: Policy,
    pilot: SampleMean,
    width: float,
    reach: float,
    bonus: float = 0.0,
) -> PrimalDual:
    """Refine the policy and bound the optimum, so that with `reach` standard errors at each end the interval
    is about `width` wider than the `bonus` that is expected. `pilot` measures the policy.

    The bounds and the fit use independent paths.
    """
    most = path_budget.most_paths(problem, path_budget.regressor_cost(settings))
    # A small budget bounds the work already, and is no reason to give up sooner.
    width = 4 * reach * within_reach(width / (4 * reach), pilot, int(most / problem.budget))
    with progress.portion(0, 0.4):
        plan = Plan(
            problem, settings, martingale, pilot.paid_share, _LEAST_PATHS, _PAID_PATHS * (1 + bonus / width)
        )
        refined = policy
        if martingale != "none":
            refined = path_budget.refined(problem, settings, stream.child(0, 0), policy, _AIMED_LOSS * width)
        refined, dual = refined_by_dual(plan, stream.child(0), refined, _TOLERATED_GAP * width)
        lower_measure = policy_value(problem, refined)
        if refined is not policy:
            pilot = lower_measure(stream.child(1), PILOT_PATHS)
    is_nested = martingale == "policy"
    rough_gap = dual.pilot.estimate.value - (0.0 if is_nested else pilot.estimate.value)
    room = _room(width, bonus, rough_gap) / reach
    # With errors s for the lower bound and g for the gap, those at the two ends are s and √(s² + g²).
    error = room * _GAP_NOISE / (1 + math.hypot(1, _GAP_NOISE)) if is_nested else room / 2
    # Without a martingale the dual is a mean of payoffs, as the lower bound is.
    least = paths_for_rare(pilot) * (martingale == "none")
    with progress.portion(0.4, 0.65):
        above = measure_to(error, dual.measure, stream.child(2), dual.pilot, dual.most_paths, least)
    measured = above.estimate
    if is_nested:
        room = max(_room(width, bonus, measured.value) / reach, 1.5 * measured.std_error)
        error = (room**2 - measured.std_error**2) / (2 * room)
    with progress.portion(0.65, 1):
        lower = measure_to(error, lower_measure, stream.child(3), pilot, most, paths_for_rare(pilot))
    upper = lower.estimate + measured if is_nested else measured
    gap = measured if is_nested else measured - lower.estimate
    return PrimalDual(lower, upper, gap, refined, above.paths, above.bonus)


def _room(width: float, bonus: float, gap: float) -> float:
    """Return what sampling may add to the gap. A width that is out of reach is not worth many paths."""
    left = width + bonus - gap
    return left if left > _LEAST_NOISE * width else max(_LEAST_NOISE * (width + bonus), _NOISE_PER_GAP * gap)
