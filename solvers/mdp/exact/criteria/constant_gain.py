"""The best long-run reward per step, where it is the same from every state.

For any V, with d = TV − V, the gain lies between min d and max d (Odoni's bounds). A policy earns at least
the least of its own residuals.

Policy iteration can meet a policy that takes exponentially long to leave some states, as a queue does that
drifts the wrong way. Floating point cannot hold its relative values. Iteration then starts again from the
discounted optimum, with γ ever nearer to 1 (the vanishing-discount approach).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman, Step, greedy
from solvers.mdp.exact.algorithms.iteration import COARSEST
from solvers.mdp.exact.algorithms.linear_program import solve_average_program
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.methods import Auto, LinearProgram, Method, ModifiedPolicyIteration, ValueIteration
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.rows import members, offsets

# Relative values settle later than the gain, so more iterations take the residual this far below tolerance.
_SHARPER = 1e-3
# A residual of so many times the rewards calls for a restart. Less would give up runs that recover.
_DIVERGED = 1e4
# Each costs a solve. The later ones come nearer to the average optimum, and are worse conditioned.
_VANISHING_DISCOUNTS = (1 - 1e-3, 1 - 1e-5, 1 - 1e-7, 1 - 1e-9)


def gain_bounds(step: Step) -> tuple[float, float]:
    """Return the gain that one backup implies, and how far any state's may be from it."""
    return step.low / 2 + step.high / 2, (step.high - step.low) / 2 + step.rounding


def solve_one_gain(model: FiniteMdp, method: Method, tolerance: float, start: FloatArray | None) -> Optimum:
    """The values are relative to the terminal state, or else to the first."""
    bellman = Bellman(model, 1.0)
    if isinstance(method, LinearProgram) and not model.is_terminal.any():
        start = solve_average_program(model)
    values, pairs = greedy(model, model.rewards) if start is None else (start, None)

    def goal(rounding: float, size: float) -> float:
        return min(_SHARPER * tolerance - 2 * rounding, COARSEST * size)

    widest = _DIVERGED * float(np.ptp(np.append(model.rewards, 0)) + np.ptp(values))
    run = iterate(bellman, method, goal, values, pairs, ranks=True, widest=widest)
    for discount in (
        () if isinstance(method, ValueIteration | ModifiedPolicyIteration) else _VANISHING_DISCOUNTS
    ):
        if run.is_at_rounding or gain_bounds(run.step)[1] <= tolerance:
            break
        discounted = iterate(Bellman(model, discount), Auto(), goal, values, pairs)
        values, pairs = discounted.step.values, discounted.step.pairs
        again = iterate(bellman, method, goal, values, pairs, ranks=True, widest=widest)
        best = min(run, again, key=lambda found: gain_bounds(found.step)[1])
        run = replace(best, history=run.history + discounted.history + again.history)
    step = run.step
    # A state may hold an action that falls short of the best by a rounding.
    own_residuals = bellman.pair_values(step.values, step.pairs) - step.values
    gain, bound = gain_bounds(replace(step, low=float(np.fmin.reduce(own_residuals, initial=step.low))))
    return replace(run.optimum(step.values - step.values[model.is_terminal.argmax()], bound), gain=gain)


class ComponentOptima(NamedTuple):
    """The best that each state can do within its end component. Outside any: -1 for a pair, or 0."""

    gains: FloatArray
    errors: FloatArray
    values: FloatArray
    pairs: IntArray
    iterations: int


def solve_components(
    model: FiniteMdp, components: IntArray, stays: BoolArray, method: Method, tolerance: float
) -> ComponentOptima:
    gains, errors, values = np.zeros((3, model.state_count))
    pairs, iterations = np.full(model.state_count, -1, dtype=np.int32), 1
    sources = np.flatnonzero(stays)
    inner = model.with_pairs(sources)
    states = np.flatnonzero(components >= 0)
    states = states[np.argsort(components[states], kind="stable")]
    sizes = np.bincount(components[states])
    # A lone state just repeats the action of highest reward.
    lone, (rewards, best_pairs) = states[sizes[components[states]] == 1], greedy(inner, inner.rewards)
    gains[lone], pairs[lone] = rewards[lone], sources[best_pairs[lone]]
    errors[lone] = Bellman(inner, 1.0).reward_error + EPSILON * np.abs(gains[lone])
    starts, places = offsets(sizes), np.zeros(model.state_count, dtype=np.int32)
    for component in np.flatnonzero(sizes > 1):
        inside = states[starts[component] : starts[component + 1]]
        places[inside] = np.arange(len(inside))
        first_pair, own = members(inner.first_pair, inside)
        part = inner.with_pairs(own, first_pair)
        successors = np.where(part.probabilities > 0, places[part.successors], 0)
        part = part.leading_to(successors, states=model.states[inside])
        found = solve_one_gain(part, method, tolerance, None)
        gains[inside], errors[inside], values[inside] = found.gain, found.error_bound, found.values
        pairs[inside], iterations = sources[own[found.pairs]], max(iterations, found.iterations)
    return ComponentOptima(gains, errors, values, pairs, iterations)
