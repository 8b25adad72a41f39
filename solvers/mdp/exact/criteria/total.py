"""The total criterion: the best sum of rewards over the policies that end.

Without a discount, a small residual proves nothing by itself. The proof is a pair of vectors L ≤ TL and
U ≥ TU: multiples of the values if every step costs something, and otherwise those that `enclose` finds.
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman, Step, alternatives
from solvers.mdp.exact.algorithms.linear_program import solve_program
from solvers.mdp.exact.criteria.enclosure import enclose, greedy_where_ending, policy_values
from solvers.mdp.exact.criteria.end_component_quotient import Untangled
from solvers.mdp.exact.graphs import ending_policy, risks, with_detours
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.methods import Auto, LinearProgram, Method, ModifiedPolicyIteration, ValueIteration
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON, FiniteMdp

# Where no bound guides them, sweeps stop at this residual, per unit of tolerance.
_SWEPT_RESIDUAL = 1e-2
# Approximate values this close, relative to their size, may be a tie.
_TIE = 1e-6
# A bound this large beside the values is worth more tries, with tolls of so many roundings on each step.
_LOOSE, _TOLLS = 1e-9, (1e2, 1e5)


def solve_total(
    model: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None, *, needs_bound: bool = True
) -> Optimum:
    """Unless it `needs_bound`, a residual that is down to a small rounding ends the work."""
    untangled = Untangled(model)
    core = untangled.core
    bellman = Bellman(core, 1.0, reward_error=untangled.reward_error)
    if isinstance(method, LinearProgram):
        start = solve_program(bellman)
    elif start is not None:
        start = untangled.to_core(start)
    least_cost = -float(core.rewards.max(initial=-math.inf))

    def goal(rounding: float, size: float) -> float:
        if not isinstance(method, ValueIteration | ModifiedPolicyIteration):
            return 0.0
        return min(tolerance, size) * (
            least_cost / (6 * size) if least_cost > 0 and size else _SWEPT_RESIDUAL
        )

    run = iterate(
        bellman, method, goal, *_ending_start(bellman, untangled.ending_pairs, start), is_anchored=True
    )
    values, pairs, bound = run.step.values, run.step.pairs, _scaling_bound(run.step, least_cost)
    will_do = not needs_bound and run.is_at_rounding and run.step.rounding <= _SWEPT_RESIDUAL * tolerance
    if not core.rewards.any():
        values, bound = np.zeros(len(values)), untangled.reward_error
    elif (bound > tolerance or math.isinf(bound)) and not will_do:
        step = iterate(bellman, Auto(), lambda *_: 0.0, values, pairs, is_anchored=True).step
        values, pairs, bound = enclose(bellman, step, tolerance)
        for toll in _TOLLS if least_cost <= 0 else ():
            if bound <= max(tolerance, _LOOSE * step.size):
                break
            brisk = _brisk_step(bellman, untangled.ending_pairs, toll * step.rounding)
            with suppress(InputError):
                again = enclose(bellman, brisk, tolerance)
                values, pairs, bound = min((values, pairs, bound), again, key=lambda found: found[2])
    values, pairs = untangled.values(values), untangled.pairs(pairs)
    bound += EPSILON * float(np.abs(values[untangled.is_finite]).max(initial=0))
    runners_up, margins = alternatives(model, np.nan_to_num(values), pairs, safe_pairs(model, values))
    return replace(run.optimum(values, bound), pairs=pairs, runners_up=runners_up, margins=margins)


def certify(bellman: Bellman, values: FloatArray, step: Step) -> tuple[float, IntArray]:
    """Bound how far any values are from the optimum: by their backup if that can, or else by solving.

    Also return the backup's policy, changed where it would never end and a tie would.
    """
    model, is_finite = bellman.model, ~np.isnan(values)
    if not values[model.is_terminal].any() and (
        is_finite.all() or (is_finite == ending_policy(model)[0]).all()
    ):
        bound = _scaling_bound(step, -float(model.rewards.max(initial=-math.inf)))
        if math.isfinite(bound):
            return bound, step.pairs
    optimum = solve_total(model, Auto(), math.inf, values)
    errors = np.where(
        np.isnan(optimum.values), 0.0, np.where(is_finite, np.abs(values - optimum.values), math.inf)
    )
    bound = float(errors.max()) * (1 + EPSILON) + optimum.error_bound
    shortfalls = step.backed_up[model.pair_states] - bellman.pair_values(np.nan_to_num(values))
    ties = safe_pairs(model, values) & (shortfalls <= 2 * (step.rounding + min(bound, _TIE * step.size)))
    return bound, with_detours(model, step.pairs, [ties])


def safe_pairs(model: FiniteMdp, values: FloatArray) -> BoolArray:
    """Return, by pair, whether it neither starts from nor may lead to a state of value NaN."""
    is_lost = np.isnan(values)
    return ~is_lost[model.pair_states] & ~(is_lost.any() and risks(model, is_lost))


def _ending_start(bellman: Bellman, pairs: IntArray, start: FloatArray | None) -> tuple[FloatArray, IntArray]:
    """Return a policy that ends, and its values: greedy for `start` wherever that ends."""
    model = bellman.model
    values = np.zeros(model.state_count) if start is None else np.where(model.is_terminal, 0.0, start)
    if start is not None:
        pairs = greedy_where_ending(bellman, values, pairs)
    values = policy_values(bellman, values, pairs, 0.0)
    if not model.rewards.all():
        # Among free steps, one solve's error would break ties in favour of policies that dawdle for ages.
        values = policy_values(bellman, values, pairs, 0.0)
    return values, pairs


def _brisk_step(bellman: Bellman, ending_pairs: IntArray, toll: float) -> Step:
    """Back up the values of the policy that is best if each step costs a trifle more.

    Among free steps, the least of gains can lead to a policy that dawdles, and whose values are all rounding.
    """
    tolled = Bellman(replace(bellman.model, rewards=bellman.model.rewards - toll), 1.0)
    start = _ending_start(tolled, ending_pairs, None)
    step = iterate(tolled, Auto(), lambda *_: 0.0, *start, is_anchored=True).step
    return bellman.backup(policy_values(bellman, step.values, step.pairs, 0.0), step.pairs, holds=True)


def _scaling_bound(step: Step, least_cost: float) -> float:
    """If every step costs at least c, then U = V·c/(c + max d) and L = V·c/(c + min d) will do."""
    rise, fall = max(step.high + step.rounding, 0), max(2 * step.rounding - step.low, 0)
    if fall >= least_cost:
        return math.inf
    return step.size * max(rise / (least_cost + rise), fall / (least_cost - fall)) * (1 + 8 * EPSILON)
