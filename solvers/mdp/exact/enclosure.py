"""Proves a total by a pair of vectors, each checked with its rounding.

Any U ≥ TU lies above the value of every policy that ends. Any L ≤ TL lies below the value of its greedy
policy, which ends if every loop loses. Each is found by solving again, for the correction to values that
are already close, with every reward pushed up or down by more than the residual that the solve leaves.
"""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.bellman import Bellman, Step
from solvers.mdp.exact.graphs import ending_policy
from solvers.mdp.exact.iteration import iterate
from solvers.mdp.exact.loops import Rewired
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.finite import EPSILON

# Tried in turn: the push, in roundings of the rewards, and the gap between levels, in roundings of the values.
_ATTEMPTS = ((1.0, 30.0), (1e3, 1e5), (1e3, -1.0), (1e8, -1.0))
_GENTLEST_PUSH = 1e-303
# A bound within this many roundings is not worth another attempt.
_TIGHT = 1e5


def enclose(bellman: Bellman, step: Step, tolerance: float) -> tuple[FloatArray, IntArray, float]:
    """Return the values midway between L and U, the greedy policy of L, and the bound."""
    shaped, errors = bellman.shaped(step.values)
    gentlest = max(float(errors[step.pairs[step.pairs >= 0]].max(initial=0)), _GENTLEST_PUSH)
    found = []
    for harder, gap in _ATTEMPTS:
        push = gentlest * harder
        lowered = Bellman(replace(shaped, rewards=shaped.rewards - errors - push), 1.0)
        lower = _settle(lowered, step.pairs, push)
        upper = _upper(bellman, step, push, gap * step.rounding)
        if upper is not None and 2 * lower.rounding - lower.low < push:
            spread = float((upper - lower.values).max())
            bound = spread / 2 + 2 * EPSILON * (2 * lower.size + spread)
            found.append((step.values + (lower.values + upper) / 2 * (step.pairs >= 0), lower.pairs, bound))
            if bound <= max(tolerance, _TIGHT * step.rounding):
                break
    if not found:
        raise InputError(
            "Floating point cannot bound this total: a loop costs next to nothing, or an end takes too long to "
            "reach. Set such costs to 0, or use a discount.",
            "/criterion",
        )
    return min(found, key=lambda attempt: attempt[2])


def greedy_where_ending(bellman: Bellman, values: FloatArray, pairs: IntArray) -> IntArray:
    """Return the greedy policy where it ends, and elsewhere `pairs`, a policy that always does."""
    model = bellman.model
    greedy = bellman.backup(values, pairs).pairs
    return np.where(ending_policy(model.with_pairs(greedy[greedy >= 0]))[0], greedy, pairs)


def _settle(pushed: Bellman, pairs: IntArray, push: float) -> Step:
    start = np.zeros(len(pairs))
    return iterate(pushed, Auto(), lambda *_: push / 4, start, pairs, is_anchored=True).step


def _upper(bellman: Bellman, step: Step, push: float, gap: float) -> FloatArray | None:
    """Return U less the step's values.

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
    return levels - step.values + found.values[leaders] if found.high + 2 * found.rounding < push else None
