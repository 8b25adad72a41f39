"""The discounted criterion, with the bounds of MacQueen and Porteus.

With d = TV − V, the optimum lies between TV + γ/(1−γ)·min d and TV + γ/(1−γ)·max d. The answer is the
midpoint, and its bound is the half-width plus what rounding could have hidden.
"""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman, check_finite, greedy
from solvers.mdp.exact.algorithms.iteration import COARSEST
from solvers.mdp.exact.algorithms.linear_program import solve_program
from solvers.mdp.exact.iterate import iterate
from solvers.mdp.exact.methods import Auto, LinearProgram, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON


def solve_discounted(bellman: Bellman, method: Method, tolerance: float, start: FloatArray | None) -> Optimum:
    if isinstance(method, LinearProgram):
        start = solve_program(bellman)
    elif start is None and bellman.nature is not None and isinstance(method, Auto):
        # The nominal optimum costs little beside the robust one, and is usually near it.
        start = solve_discounted(Bellman(bellman.model, bellman.discount), method, tolerance, None).values
    values, pairs = greedy(bellman.model, bellman.model.rewards) if start is None else (start, None)
    optimum, is_at_rounding = _solve(bellman, method, tolerance, values, pairs)
    if optimum.error_bound <= tolerance or not is_at_rounding or bellman.nature is not None:
        return optimum
    return min(optimum, _refined(bellman, method, tolerance, optimum), key=lambda found: found.error_bound)


def _solve(
    bellman: Bellman, method: Method, tolerance: float, values: FloatArray, pairs: IntArray | None
) -> tuple[Optimum, bool]:
    discount = bellman.discount

    def goal(rounding: float, size: float) -> float:
        # The spare rounding covers that of adding the midpoint.
        return min(2 * (0.999 * tolerance * (1 - discount) - 2 * rounding), COARSEST * size)

    run = iterate(bellman, method, goal, values, pairs, ranks=True)
    step = run.step
    shift = discount / (1 - discount) * (step.low / 2 + step.high / 2)
    bound = (discount * (step.high - step.low) / 2 + step.rounding) / (1 - discount)
    bound = bound * (1 + 4 * EPSILON) + 3 * EPSILON * abs(shift)
    check_finite(abs(shift) + step.size + bound + max(step.high, -step.low))
    values = step.backed_up + shift
    values[step.pairs < 0] = 0.0
    return run.optimum(values, bound), run.is_at_rounding


def _refined(bellman: Bellman, method: Method, tolerance: float, rough: Optimum) -> Optimum:
    """Solve again for what is left, whose rounding is that of the rewards, not of the larger values."""
    shaped, errors = bellman.shaped(rough.values)
    # No other pair can be optimal, so lowering it changes nothing.
    may_win = shaped.rewards + errors >= -2 * rough.error_bound
    lowered = shaped.with_rewards(
        shaped.rewards - errors * ~may_win, float(errors.max(where=may_win, initial=0))
    )
    rest = Bellman(lowered, bellman.discount)
    added = EPSILON * float(np.abs(rough.values).max())
    found, _ = _solve(rest, method, tolerance - added, np.zeros(len(rough.values)), rough.pairs)
    return replace(
        found,
        values=rough.values + found.values,
        error_bound=found.error_bound + added,
        iterations=rough.iterations + found.iterations,
        method=rough.method,
        history=rough.history + found.history,
    )
