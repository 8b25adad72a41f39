"""Fits a policy again on more paths, for as long as a dual shows that it falls short and that this helps."""

import math
from typing import Literal, NamedTuple

import numpy as np

from solvers.core.limits import check_size
from solvers.core.random_normals import Stream
from solvers.stopping import duals, path_budget
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.sampling import PILOT_PATHS, Measure, SampleMean, policy_value

Martingale = Literal["policy", "value_function", "none"]

# Inner and outer paths, for each unit of a path's noise over the tolerated gap, and their limits.
_INNER_PATHS, _INNER_BITS = 1.8, (6, 12)
_OUTER_PATHS, _MOST_OUTER_PATHS = 3.6, 8192
# Nested paths branch only where stopping pays, which is at most about so many times as likely as being paid.
_PAYING_PER_PAID = 4
# Each fit has four times the paths of the last, so more would pass the limit on work.
_MOST_FITS = 4
# A fit that leaves more than this share of the gap is the last.
_STALLED = 0.8


class Plan(NamedTuple):
    """What stays the same while a policy is refined."""

    problem: StoppingProblem
    settings: FitSettings
    martingale: Martingale
    paid_share: float
    # A dual takes at least so many outer paths, and more until so many should be paid.
    least_paths: int
    paid_paths: float
    # As for `duals.excess`.
    stride: int = 1


class Dual(NamedTuple):
    """Measures the gap, under the policy's martingale, or else the upper bound itself."""

    measure: Measure
    pilot: SampleMean
    most_paths: int


def refined_by_dual(
    plan: Plan, stream: Stream, policy: Policy, tolerance: float, refits: bool = True
) -> tuple[Policy, Dual]:
    """Give the fit and the inner samples more paths, while that narrows a gap that is above `tolerance`."""
    problem, settings = plan.problem, plan.settings
    if plan.martingale == "none":
        measure = duals.foresight(problem)
        return policy, Dual(measure, measure(stream.child(0), PILOT_PATHS), path_budget.most_paths(problem))
    roughness = path_budget.noise_of(problem, policy) / tolerance
    bits = int(np.clip(math.ceil(math.log2(_INNER_PATHS * roughness + 1)), *_INNER_BITS))
    wanted = max(_OUTER_PATHS * roughness, plan.paid_paths / plan.paid_share)
    outer_paths = int(np.clip(wanted, plan.least_paths, _MOST_OUTER_PATHS))
    gap = math.inf
    for attempt in range(1, _MOST_FITS + 1):
        dual = _dual(plan, stream.child(attempt, 0), policy, bits, outer_paths)
        last_gap, gap = gap, dual.pilot.estimate.value - dual.pilot.bonus
        paths = min(4 * policy.paths, path_budget.most_fitted_paths(problem, settings))
        is_spent = paths < 2 * policy.paths or dual.most_paths < 8 * dual.pilot.paths or attempt == _MOST_FITS
        is_done = gap <= tolerance or gap > _STALLED * last_gap or is_spent
        if is_done or not refits or plan.martingale != "policy":
            break
        policy = train(problem, settings, stream.child(attempt, 1), paths)[0]
        bits = min(bits + 1, _INNER_BITS[1])
    return policy, dual


def _dual(plan: Plan, stream: Stream, policy: Policy, bits: int, outer_paths: int) -> Dual:
    problem, is_nested = plan.problem, plan.martingale == "policy"
    branchings = problem.can_stop[1:-1].sum() * min(_PAYING_PER_PAID * plan.paid_share, 1) / plan.stride
    # In plain paths. Nested ones last for a part of the dates that are left.
    cost = 1 + (branchings * duals.mean_inner_paths(bits) / 6 if is_nested else 2**bits)
    most = max(
        path_budget.most_paths(problem, cost * path_budget.regressor_cost(plan.settings)), plan.least_paths
    )
    outer_paths = min(outer_paths, most // 2)
    check_size("path_dates", cost * outer_paths * problem.last * problem.source.width)
    excess = duals.excess(problem, policy, bits, is_nested=is_nested, stride=plan.stride)
    first_value = policy_value(problem, policy, end=problem.next_exercise(0))

    def upper_bound(stream: Stream, paths: int) -> SampleMean:
        above = excess(stream.child(0), paths)
        anchor = first_value(stream.child(1), min(paths << bits, path_budget.most_paths(problem))).samples
        # Q₀ has more paths, and so may have more groups: each sample of the excess takes an equal number.
        count = min(len(anchor), len(above.samples))
        samples = sum(
            part[: len(part) // count * count].reshape(count, -1).mean(axis=1)
            for part in (anchor, above.samples)
        )
        return above._replace(samples=np.asarray(samples))

    measure = excess if is_nested else upper_bound
    return Dual(measure, measure(stream, outer_paths), most)
