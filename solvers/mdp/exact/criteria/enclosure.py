"""Proves a total by a supersolution and a subsolution of Bellman's equation, each checked with its rounding.

Any U ≥ TU lies above the value of every proper policy. Any L ≤ TL lies below the value of its greedy policy,
which is proper if every loop loses. Each is found by solving again, for the correction to values that are
already close, with every reward moved up or down by a slack that exceeds the residual of that solve.
"""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.criteria.end_component_quotient import Rewired
from solvers.mdp.exact.graphs import proper_policy
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.solver import LinearSolver
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.finite import EPSILON

# Tried in turn, each surer and looser than the last: the slack, in roundings of the rewards, and the gap
# between levels, in those of the values. With a negative gap, each state is a level of its own.
_ATTEMPTS = ((1.0, 30.0), (1.0, -1.0), (1e3, 1e5), (1e3, -1.0), (1e8, -1.0))
_LEAST_SLACK = 1e-303  # Above underflow.
# A bound within this many roundings is not worth the time of another attempt.
_TIGHT = 1e5
# One evaluation cuts the residual at most to this share, since more work would only chase rounding.
_CLOSE = 1e-10


def enclose(bellman: Bellman, step: Step, tolerance: float) -> tuple[FloatArray, IntArray, float]:
    """Return the step's values, moved to lie between L and U, the greedy policy of L, and the bound."""
    shaped, errors = bellman.shaped(step.values)
    least_slack = max(float(errors[step.pairs[step.pairs >= 0]].max(initial=0)), _LEAST_SLACK)
    lower, upper = None, _crude_upper(bellman) - step.values
    for factor, gap in _ATTEMPTS:
        slack = least_slack * factor
        if lower is None:
            lowered = Bellman(replace(shaped, rewards=shaped.rewards - errors - slack), 1.0)
            found = _solve_within(lowered, step.pairs, slack)
            lower = found if 2 * found.rounding - found.low < slack else None
        upper = np.minimum(upper, _upper(bellman, step, slack, gap * step.rounding))
        enough = max(min(tolerance, step.size), _TIGHT * step.rounding)
        if lower is not None and (upper - lower.values).max() <= enough:
            break
    if lower is None or np.isinf(upper).any():
        raise InputError(
            "Floating point cannot prove a bound here: a loop costs next to nothing, or a way out is too "
            "unlikely. Set such costs or probabilities to 0, or use a discount.",
            "/criterion",
        )
    move = np.clip(0, lower.values, upper)
    bound = float(np.maximum(upper - move, move - lower.values).max())
    return step.values + move, lower.pairs, bound + 4 * EPSILON * (bound + lower.size)


def greedy_where_proper(bellman: Bellman, values: FloatArray, pairs: IntArray) -> IntArray:
    """Return the greedy policy where it ends, and elsewhere `pairs`, a policy that always does."""
    model = bellman.model
    chosen = bellman.backup(values, pairs).pairs
    return np.where(proper_policy(model.following(chosen))[0], chosen, pairs)


def policy_values(bellman: Bellman, guess: FloatArray, pairs: IntArray, target: float) -> FloatArray:
    """Value a policy that ends. From there iteration only rises, and so keeps to such policies."""
    residual = np.where(pairs < 0, 0.0, bellman.pair_values(guess, pairs) - guess)
    chain = Chain.of(bellman.rows, pairs, 1.0, is_absorbing=True)
    return guess + LinearSolver().solve(chain, residual, max(target, _CLOSE * float(np.abs(residual).max())))


def _solve_within(perturbed: Bellman, pairs: IntArray, slack: float) -> Step:
    start = policy_values(perturbed, np.zeros(len(pairs)), pairs, slack / 8)
    return iterate(perturbed, Auto(), lambda *_: slack / 4, start, pairs, is_absorbing=True).step


def _crude_upper(bellman: Bellman) -> FloatArray:
    """A crude U that needs no solve: the most that any pair pays for each unit of its chance of ending."""
    model = bellman.model
    ending = model.means(model.is_terminal)[model.rewards > 0]
    with np.errstate(divide="ignore"):
        height = ((model.rewards[model.rewards > 0] + bellman.reward_error) / ending).max(initial=0)
    return np.where(model.is_terminal, 0.0, height * (1 + bellman.precision))


def _upper(bellman: Bellman, step: Step, slack: float, gap: float) -> FloatArray | float:
    """Return U less the step's values, or infinity if the check fails.

    Among states of equal value a policy may move very long at no cost, and would collect the slack all the
    while. So each level of value acts as one state, which can only raise the optimum.
    """
    model, size = bellman.model, len(step.values)
    order = np.argsort(step.values)
    tops = np.flatnonzero(np.append(np.diff(step.values[order]) > gap, True))
    leaders = np.empty(size, dtype=np.int32)
    leaders[order] = np.repeat(order[tops], np.diff(tops, prepend=-1))
    levels, owners = step.values[leaders], leaders[model.pair_states]
    shaped, errors = bellman.shaped(levels)
    changes_level = (leaders[model.successors] != owners[model.outcome_pairs]) & (model.probabilities > 0)
    matters = (model.rewards > 0) | np.logical_or.reduceat(changes_level, model.first_outcome[:-1])
    enders, shaped = np.unique(leaders[model.is_terminal]), replace(shaped, rewards=shaped.rewards + errors)
    merged = Rewired.of(shaped, matters, enders, -levels[enders], leaders).model
    raised = Bellman(replace(merged, rewards=merged.rewards + slack), 1.0)
    pairs = greedy_where_proper(raised, np.zeros(size + 1), proper_policy(merged)[1])
    found = _solve_within(raised, pairs, slack)
    return levels - step.values + found.values[leaders] if found.high + 2 * found.rounding < slack else np.inf
