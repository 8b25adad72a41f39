"""Estimates what a fitted policy gives away, by a small dual, and fits again where that is too much."""

from dataclasses import replace

from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.stopping import path_budget
from solvers.stopping.longstaff_schwartz import FitSettings
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.refinement import Plan, dual_cost, refined_by_dual
from solvers.stopping.sampling import policy_value

# Outer paths, and paid ones: more would see rarer mistakes, and slow every small price.
_LEAST_PATHS, _PAID_PATHS = 128, 32
# The share of a run's limit on work past which the check does without nested paths.
_NESTING_SHARE = 0.25
# Without nested paths the policy's value is measured apart, and its noise enters the gap.
_VALUE_PATHS = 2**15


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
    plan = Plan(problem, settings, "policy", paid_share, _LEAST_PATHS, _PAID_PATHS)
    cost = dual_cost(plan) * path_budget.regressor_cost(settings)
    if path_budget.most_paths(replace(problem, budget=_NESTING_SHARE), cost) < _LEAST_PATHS / 2:
        plan = plan._replace(martingale="value_function")
    policy, dual = refined_by_dual(plan, stream.child(0), policy, tolerance, refits)
    gap = dual.pilot.estimate
    if plan.martingale != "policy":
        gap -= policy_value(problem, policy)(stream.child(1), _VALUE_PATHS).estimate
    return policy, Estimate(value=max(gap.value, 0.0), std_error=gap.std_error)
