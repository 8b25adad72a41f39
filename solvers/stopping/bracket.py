"""Both bounds on a stopping problem's optimum, with the work sized to the width that is asked for."""

import math
from typing import Literal, NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size
from solvers.core.random_normals import Stream
from solvers.stopping import duals, effort
from solvers.stopping.policy import Policy
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.sampling import (
    PILOT_PATHS,
    Measure,
    Tally,
    measure_to,
    paths_for_rare,
    policy_value,
    within_reach,
)
from solvers.stopping.training import Recipe, train

Martingale = Literal["policy", "value_function", "none"]

# The shares of the width that the first fit aims to lose, and that a gap may take before all is refined.
_AIMED_LOSS = 0.15
_TOLERATED_GAP = 0.45
# The gap's standard error, as a share of the lower bound's.
_GAP_NOISE = 0.6
# Where the gap leaves too little, sampling error is given this share of it, or this share of the width.
_NOISE_PER_GAP = 0.03
_LEAST_NOISE = 0.3
# Inner and outer paths, for each unit of a path's noise over the width, and their limits.
_INNER_PATHS, _INNER_BITS = 4, (6, 12)
_OUTER_PATHS, _OUTER_LIMITS = 8, (256, 8192)
# So many outer paths should be paid, and as many more for each unit of the bonus over the width.
_PAID_PATHS = 32
# Nested paths branch only where stopping pays, which is at most about so many times as likely as being paid.
_PAYING_PER_PAID = 4


class Bracket(NamedTuple):
    lower: Tally
    upper: Estimate
    gap: Estimate
    policy: Policy
    outer_paths: int
    # The part of `upper` and of `gap` that is due to the problem's bonus.
    bonus: float = 0.0


def bracket(
    problem: StoppingProblem,
    recipe: Recipe,
    martingale: Martingale,
    stream: Stream,
    policy: Policy,
    pilot: Tally,
    width: float,
    reach: float,
    bonus: float = 0.0,
) -> Bracket:
    """Refine the policy and bound the optimum, so that with `reach` standard errors at each end the interval
    is about `width` wider than the `bonus` that is expected. `pilot` measures the policy.

    The bounds and the fit use independent paths.
    """
    most = effort.most_paths(problem, effort.regressor_cost(recipe))
    # A small budget bounds the work already, and is no reason to give up sooner.
    width = 4 * reach * within_reach(width / (4 * reach), pilot, int(most / problem.budget))
    with progress.portion(0, 0.4):
        plan = _Plan(problem, recipe, martingale, pilot.paid_share)
        refined, dual = _fitted_dual(plan, stream.child(0), policy, width, bonus)
        lower_measure = policy_value(problem, refined)
        if refined is not policy:
            pilot = lower_measure(stream.child(1), PILOT_PATHS)
    is_anchored = martingale == "policy"
    rough_gap = dual.pilot.estimate.value - (0.0 if is_anchored else pilot.estimate.value)
    room = _room(width, bonus, rough_gap) / reach
    # With errors s for the lower bound and g for the gap, those at the two ends are s and √(s² + g²).
    error = room * _GAP_NOISE / (1 + math.hypot(1, _GAP_NOISE)) if is_anchored else room / 2
    with progress.portion(0.4, 0.65):
        above = measure_to(error, dual.measure, stream.child(2), dual.pilot, dual.most_paths)
    measured = above.estimate
    if is_anchored:
        room = max(_room(width, bonus, measured.value) / reach, 1.5 * measured.std_error)
        error = (room**2 - measured.std_error**2) / (2 * room)
    with progress.portion(0.65, 1):
        lower = measure_to(error, lower_measure, stream.child(3), pilot, most, paths_for_rare(pilot))
    upper = plus(lower.estimate, measured) if is_anchored else measured
    gap = measured if is_anchored else plus(measured, -lower.estimate)
    return Bracket(lower, upper, gap, refined, above.paths, above.bonus)


def plus(first: Estimate, second: Estimate) -> Estimate:
    """Add independent estimates."""
    return Estimate(value=first.value + second.value, std_error=math.hypot(first.std_error, second.std_error))


def _room(width: float, bonus: float, gap: float) -> float:
    """Return what sampling may add to the gap. A width that is out of reach is not worth many paths."""
    left = width + bonus - gap
    return left if left > _LEAST_NOISE * width else max(_LEAST_NOISE * (width + bonus), _NOISE_PER_GAP * gap)


class _Plan(NamedTuple):
    """What stays the same while a dual is refined."""

    problem: StoppingProblem
    recipe: Recipe
    martingale: Martingale
    paid_share: float


class _Dual(NamedTuple):
    """Measures the gap, under the policy's martingale, or else the upper bound itself."""

    measure: Measure
    pilot: Tally
    most_paths: int


def _fitted_dual(
    plan: _Plan, stream: Stream, policy: Policy, width: float, bonus: float
) -> tuple[Policy, _Dual]:
    """Give the fit and the inner samples more paths, for as long as that narrows a gap that is too wide."""
    problem, recipe, martingale, paid_share = plan
    if martingale == "none":
        measure = duals.foresight(problem)
        return policy, _Dual(measure, measure(stream.child(0), PILOT_PATHS), effort.most_paths(problem))
    policy = effort.refined(problem, recipe, stream.child(0), policy, _AIMED_LOSS * width)
    roughness = effort.noise_of(policy) / width
    bits = int(np.clip(math.ceil(math.log2(_INNER_PATHS * roughness + 1)), *_INNER_BITS))
    least_paths = _PAID_PATHS * (1 + bonus / width) / paid_share
    outer_paths = int(np.clip(max(_OUTER_PATHS * roughness, least_paths), *_OUTER_LIMITS))
    gap = math.inf
    for attempt in range(1, 5):
        dual = _dual(plan, stream.child(attempt, 0), policy, bits, outer_paths)
        last_gap, gap = gap, dual.pilot.estimate.value - dual.pilot.bonus
        paths = min(4 * policy.paths, effort.most_fitted_paths(problem, recipe))
        is_spent = paths < 2 * policy.paths or dual.most_paths < 8 * outer_paths or attempt == 4
        if martingale != "policy" or gap <= _TOLERATED_GAP * width or gap > 0.8 * last_gap or is_spent:
            break
        policy = train(problem, recipe, stream.child(attempt, 1), paths)[0]
        bits = min(bits + 1, _INNER_BITS[1])
    return policy, dual


def _dual(plan: _Plan, stream: Stream, policy: Policy, bits: int, outer_paths: int) -> _Dual:
    problem, recipe, martingale, paid_share = plan
    is_nested = martingale == "policy"
    branchings = problem.can_stop[1:-1].sum() * min(_PAYING_PER_PAID * paid_share, 1)
    # In plain runs. Nested paths last for a fraction of the remaining dates.
    cost = 1 + (branchings * duals.mean_inner_paths(bits) / 6 if is_nested else 2**bits)
    most = max(effort.most_paths(problem, cost * effort.regressor_cost(recipe)), _OUTER_LIMITS[0])
    outer_paths = min(outer_paths, most // 2)
    check_size("path_dates", cost * outer_paths * problem.last * problem.source.width)
    excess = duals.excess(problem, policy, bits, is_nested=is_nested)
    first_value = policy_value(problem, policy, end=problem.next_chance(0))

    def upper_bound(stream: Stream, paths: int) -> Tally:
        above = excess(stream.child(0), paths)
        anchor = first_value(stream.child(1), min(paths << bits, effort.most_paths(problem))).samples
        # Q₀ has more paths, and so may have more groups: each sample of the excess takes an equal number.
        count = min(len(anchor), len(above.samples))
        samples = sum(
            part[: len(part) // count * count].reshape(count, -1).mean(axis=1)
            for part in (anchor, above.samples)
        )
        return above._replace(samples=np.asarray(samples))

    measure = excess if is_nested else upper_bound
    return _Dual(measure, measure(stream, outer_paths), most)
