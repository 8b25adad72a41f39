"""Estimates what a fitted policy gives away, by a small dual, and fits again where that is too much."""

import math

from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.stopping.longstaff_schwartz import FitSettings
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.refinement import Plan, refined_by_dual

# Outer paths, and paid ones: more would see rarer mistakes, and slow every small price.
_LEAST_PATHS, _PAID_PATHS = 128, 32
# On more dates each path tries only about so many, since the cost grows with their square.
_TRIED_DATES = 512


def with_shortfall(
    problem: StoppingProblem,
    settings: FitSettings,
    stream: Stream,
    policy: Policy,
    paid_share: float,
    tolerance: float,
    refits: bool = True,
) -> tuple[Policy, Estimate]:
    """Return the policy, and the duality gap. Noise in the inner paths makes that err on the high side."""
    if not problem.can_stop[1:-1].any():
        return policy, Estimate(value=0.0, std_error=0.0)
    stride = math.ceil(problem.can_stop[1:-1].sum() / _TRIED_DATES)
    plan = Plan(problem, settings, "policy", paid_share, _LEAST_PATHS, _PAID_PATHS, stride)
    policy, dual = refined_by_dual(plan, stream.child(0), policy, tolerance, refits)
    gap = dual.pilot.estimate
    return policy, Estimate(value=max(gap.value, 0.0), std_error=gap.std_error)
