"""The total criterion, or stochastic shortest path (Bertsekas and Tsitsiklis): the best proper policy.

Without a discount, a small residual proves nothing by itself. The proof is a pair of vectors L ≤ TL and
U ≥ TU: multiples of the values if every step costs something, and otherwise those that `enclose` finds.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman, Step, alternatives
from solvers.mdp.exact.algorithms.linear_program import solve_program
from solvers.mdp.exact.criteria.enclosure import enclose, greedy_where_proper, policy_values
from solvers.mdp.exact.criteria.end_component_quotient import EndComponentQuotient
from solvers.mdp.exact.criteria.topological import solve_topologically
from solvers.mdp.exact.graphs import made_proper, proper_policy, safe_pairs
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.methods import Auto, LinearProgram, Method, ModifiedPolicyIteration, ValueIteration
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON, FiniteMdp

# Where no bound guides them, sweeps stop at this residual, per unit of tolerance. `auto` ends it faster.
_SWEPT_RESIDUAL = 1e-2
# Approximate values this close, beside their size, tie. More makes more policies proper, at a greater loss.
_TIE = 1e-6
# A bound this large beside the values is worth more solves, with a cost of so many roundings on each step.
_LOOSE, _STEP_COSTS = 1e-9, (1e2, 1e5)


def solve_total(
    model: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None, *, needs_bound: bool = True
) -> Optimum:
    """Unless it `needs_bound`, a residual that is down to a small rounding ends the work."""
    found, size = None, model.state_count
    if isinstance(method, Auto) and 0 < tolerance < math.inf:
        found = solve_topologically(model, ~model.is_terminal, np.zeros(size), np.full(size, -1), tolerance)
    found = found or solve_with_loops(model, method, tolerance, start, needs_bound)
    is_safe = safe_pairs(model, np.isnan(found.values))
    runners_up, margins = alternatives(model, np.nan_to_num(found.values), found.pairs, is_safe)
    return replace(found, runners_up=runners_up, margins=margins)


def solve_with_loops(
    model: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None, needs_bound: bool = True
) -> Optimum:
    """Solve any model, whatever its loops. It finds no runners-up."""
    quotient = EndComponentQuotient(model)
    collapsed = quotient.collapsed
    bellman = Bellman(collapsed, 1.0)
    if isinstance(method, LinearProgram):
        start = solve_program(bellman)
    elif start is not None:
        start = quotient.collapse(start)
    least_cost = -float(collapsed.rewards.max(initial=-math.inf))

    def goal(rounding: float, size: float) -> float:
        if not isinstance(method, ValueIteration | ModifiedPolicyIteration):
            return 0.0
        share = least_cost / (6 * size) if least_cost > 0 and size else _SWEPT_RESIDUAL
        return min(tolerance, size) * share

    values, pairs = _proper_start(bellman, quotient.proper_pairs, start)
    run = iterate(bellman, method, goal, values, pairs, is_absorbing=True)
    values, pairs, bound = run.step.values, run.step.pairs, _scaling_bound(run.step, least_cost)
    will_do = not needs_bound and run.is_at_rounding and run.step.rounding <= _SWEPT_RESIDUAL * tolerance
    if not collapsed.rewards.any():
        values, bound = np.zeros(len(values)), bellman.reward_error
    elif (bound > tolerance or math.isinf(bound)) and not will_do:
        step = iterate(bellman, Auto(), lambda *_: 0.0, values, pairs, is_absorbing=True).step
        values, pairs, bound = enclose(bellman, step, tolerance)
        for step_cost in _STEP_COSTS if least_cost <= 0 else ():
            if bound <= max(tolerance, _LOOSE * step.size):
                break
            shorter = _step_with_costs(bellman, quotient.proper_pairs, step_cost * step.rounding)
            with suppress(InputError):
                again = enclose(bellman, shorter, tolerance)
                values, pairs, bound = min((values, pairs, bound), again, key=lambda found: found[2])
    values, pairs = quotient.values(values), quotient.pairs(pairs)
    bound += EPSILON * float(np.abs(values[quotient.is_finite]).max(initial=0))
    return replace(run.optimum(values, bound), pairs=pairs)


def certify(bellman: Bellman, values: FloatArray, step: Step) -> tuple[float, IntArray]:
    """Bound how far any values are from the optimum: by their backup if that can, or else by solving.

    Also return the backup's policy, changed where it would never end and a tie would.
    """
    model, is_finite = bellman.model, ~np.isnan(values)
    has_right_nans = is_finite.all() or (is_finite == proper_policy(model)[0]).all()
    if has_right_nans and not values[model.is_terminal].any():
        bound = _scaling_bound(step, -float(model.rewards.max(initial=-math.inf)))
        if math.isfinite(bound):
            return bound, step.pairs
    optimum = solve_total(model, Auto(), math.inf, values)
    errors = np.where(is_finite, np.abs(values - optimum.values), math.inf)[~np.isnan(optimum.values)]
    bound = float(errors.max(initial=0)) * (1 + EPSILON) + optimum.error_bound
    shortfalls = step.backed_up[model.pair_states] - bellman.pair_values(np.nan_to_num(values))
    ties = safe_pairs(model, ~is_finite) & (shortfalls <= 2 * (step.rounding + min(bound, _TIE * step.size)))
    return bound, made_proper(model, step.pairs, [ties])


def _proper_start(bellman: Bellman, pairs: IntArray, start: FloatArray | None) -> tuple[FloatArray, IntArray]:
    """Return a policy that ends, and its values: greedy for `start` wherever that ends."""
    model = bellman.model
    values = np.zeros(model.state_count) if start is None else np.where(model.is_terminal, 0.0, start)
    if start is not None:
        pairs = greedy_where_proper(bellman, values, pairs)
    values = policy_values(bellman, values, pairs, 0.0)
    if not model.rewards.all():
        # Among free steps, one solve's error would break ties in favour of policies that barely end.
        values = policy_values(bellman, values, pairs, 0.0)
    return values, pairs


def _step_with_costs(bellman: Bellman, proper_pairs: IntArray, step_cost: float) -> Step:
    """Back up the values of the policy that is best if each step costs slightly more.

    Among free steps, the least of gains can lead to a policy so long that its values are all rounding.
    """
    charged = Bellman(replace(bellman.model, rewards=bellman.model.rewards - step_cost), 1.0)
    start = _proper_start(charged, proper_pairs, None)
    step = iterate(charged, Auto(), lambda *_: 0.0, *start, is_absorbing=True).step
    return bellman.backup(policy_values(bellman, step.values, step.pairs, 0.0), step.pairs, holds=True)


def _scaling_bound(step: Step, least_cost: float) -> float:
    """If every step costs at least c, then U = V·c/(c + max d) and L = V·c/(c + min d) will do."""
    rise, fall = max(step.high + step.rounding, 0), max(2 * step.rounding - step.low, 0)
    if fall >= least_cost:
        return math.inf
    return step.size * max(rise / (least_cost + rise), fall / (least_cost - fall)) * (1 + 8 * EPSILON)
