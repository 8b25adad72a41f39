"""Proves a total by a pair of vectors, each checked with its rounding.

Any U ≥ TU lies above the value of every policy that ends. Any L ≤ TL lies below the value of its greedy
policy, which ends if every loop loses. Each is found by solving again, for the correction to values that
are already close, with every reward pushed up or down by more than the residual that the solve leaves.
"""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.criteria.end_component_quotient import Rewired
from solvers.mdp.exact.graphs import ending_policy
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.solver import LinearSolver
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.finite import EPSILON

# Tried in turn: the push, in roundings of the rewards, and the gap between levels, in those of the values.
# With a negative gap, each state is a level of its own.
_ATTEMPTS = ((1.0, 30.0), (1.0, -1.0), (1e3, 1e5), (1e3, -1.0), (1e8, -1.0))
_GENTLEST_PUSH = 1e-303
# A bound within this many roundings is not worth another attempt.
_TIGHT = 1e5
_CLOSE = 1e-10


def enclose(bellman: Bellman, step: Step, tolerance: float) -> tuple[FloatArray, IntArray, float]:
    """Return the step's values, moved to lie between L and U, the greedy policy of L, and the bound."""
    shaped, errors = bellman.shaped(step.values)
    gentlest = max(float(errors[step.pairs[step.pairs >= 0]].max(initial=0)), _GENTLEST_PUSH)
    lower, upper = None, _ceiling(bellman) - step.values
    for harder, gap in _ATTEMPTS:
        push = gentlest * harder
        if lower is None:
            lowered = Bellman(replace(shaped, rewards=shaped.rewards - errors - push), 1.0)
            found = _settle(lowered, step.pairs, push)
            lower = found if 2 * found.rounding - found.low < push else None
        upper = np.minimum(upper, _upper(bellman, step, push, gap * step.rounding))
        if lower is not None and (upper - lower.values).max() <= max(
            min(tolerance, step.size), _TIGHT * step.rounding
        ):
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


def greedy_where_ending(bellman: Bellman, values: FloatArray, pairs: IntArray) -> IntArray:
    """Return the greedy policy where it ends, and elsewhere `pairs`, a policy that always does."""
    model = bellman.model
    greedy = bellman.backup(values, pairs).pairs
    return np.where(ending_policy(model.with_pairs(greedy[greedy >= 0]))[0], greedy, pairs)


def policy_values(bellman: Bellman, guess: FloatArray, pairs: IntArray, target: float) -> FloatArray:
    """Value a policy that ends. From there iteration only rises, and so keeps to such policies."""
    residual = np.where(pairs < 0, 0.0, bellman.pair_values(guess, pairs) - guess)
    chain = Chain.of(bellman.rows, pairs, 1.0, is_anchored=True)
    return guess + LinearSolver().solve(chain, residual, max(target, _CLOSE * float(np.abs(residual).max())))


def _settle(pushed: Bellman, pairs: IntArray, push: float) -> Step:
    start = policy_values(pushed, np.zeros(len(pairs)), pairs, push / 8)
    return iterate(pushed, Auto(), lambda *_: push / 4, start, pairs, is_anchored=True).step


def _ceiling(bellman: Bellman) -> FloatArray:
    """A crude U that needs no solve: the most that any pair pays for each unit of its chance of ending."""
    model = bellman.model
    chances = (model.matrix() @ model.is_terminal.astype(np.float64))[model.rewards > 0]
    with np.errstate(divide="ignore"):
        height = ((model.rewards[model.rewards > 0] + bellman.reward_error) / chances).max(initial=0)
    return np.where(model.is_terminal, 0.0, height * (1 + bellman.precision))


def _upper(bellman: Bellman, step: Step, push: float, gap: float) -> FloatArray | float:
    """Return U less the step's values, or infinity if the check fails.

    Among states of equal value a policy may dawdle for ages at no cost, and would collect the push all the
    while. So each level of value acts as one state, which can only raise the optimum.
    """
    model, size = bellman.model, len(step.values)
    order = np.argsort(step.values)
    tops = np.flatnonzero(np.append(np.diff(step.values[order]) > gap, True))
    leaders = np.empty(size, dtype=np.int32)
    leaders[order] = np.repeat(order[tops], np.diff(tops, prepend=-1))
    levels, owners = step.values[leaders], leaders[model.pair_states]
    shaped, errors = bellman.shaped(levels)
    outcome_pairs = model.outcome_pairs
    matters = model.rewards > 0
    matters[
        outcome_pairs[(leaders[model.successors] != owners[outcome_pairs]) & (model.probabilities > 0)]
    ] = True
    followers, enders = np.flatnonzero(leaders != np.arange(size)), np.unique(leaders[model.is_terminal])
    merged = Rewired.of(
        replace(shaped, rewards=shaped.rewards + errors),
        np.where(matters, owners, -1),
        np.append(followers, enders),
        np.append(leaders[followers], np.full(len(enders), size)),
        np.append(np.zeros(len(followers)), -levels[enders]),
    ).model
    raised = Bellman(replace(merged, rewards=merged.rewards + push), 1.0)
    pairs = greedy_where_ending(raised, np.zeros(size + 1), ending_policy(merged)[1])
    found = _settle(raised, pairs, push)
    return levels - step.values + found.values[leaders] if found.high + 2 * found.rounding < push else np.inf
