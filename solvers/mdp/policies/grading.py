"""Grades a policy against the optimum, whether a user wrote it or a method found it."""

from dataclasses import dataclass

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError
from solvers.mdp.exact.criteria.average import keeps_gain
from solvers.mdp.exact.graphs import end_components, may_reach
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import Average, FiniteHorizon, Total
from solvers.mdp.problem import Policy, Problem, Randomised, Stationary

# The optimum is found this much more closely than asked: a few more iterations tell near ties from ties.
SHARPER = 1e-3
# Actions within this share of the values tie. Less would take rounding for a loss, and more would hide one.
_RELATIVE_TIE = 1e-12
# Relative values are known less closely than the gain that they give, so their ties are this much wider.
_AVERAGE_SLACK = 1e3


@dataclass(frozen=True, eq=False)
class Grade:
    own: Optimum
    optimum: Optimum
    loss: float | None  # The largest shortfall in value, or in gain; None if it is infinite.
    is_optimal: BoolArray  # Laid out like an optimal policy.
    reach: float  # The share of states from which the policy surely ends.

    @property
    def accuracy(self) -> float:
        return float(self.is_optimal.mean())


def grade(problem: Problem, policy: Policy, tolerance: float = 1e-6) -> Grade:
    """Grade what a method found. A policy that takes too long to end has no values, but is no error."""
    optimum = problem.solve(SHARPER * tolerance)
    try:
        own = problem.evaluate(policy, tolerance)
    except InputError:
        if not isinstance(problem.criterion, Total):
            raise
        own = Optimum(np.full_like(optimum.values, np.nan), problem.completed(policy), np.inf)
    return compared(problem, policy, own, optimum, tolerance)


def compared(problem: Problem, policy: Policy, own: Optimum, optimum: Optimum, tolerance: float) -> Grade:
    best, got = (np.asarray(found.values if found.gain is None else found.gain) for found in (optimum, own))
    with np.errstate(over="ignore"):
        losses = np.where(np.isnan(best), 0.0, np.abs(best - got))
    loss = float(losses.max())
    is_optimal = _is_optimal(problem, policy, optimum, tolerance)
    if not isinstance(problem.criterion, FiniteHorizon):
        is_losing = ~(losses <= tolerance + own.error_bound + optimum.error_bound)
        is_optimal &= ~_false_ties(problem, policy, optimum, is_losing, ~is_optimal)
    is_optimal, ends = map(problem.model.shown, (is_optimal, problem.surely_ends(policy)))
    return Grade(own, optimum, loss if np.isfinite(loss) else None, is_optimal, float(ends.mean()))


def _false_ties(
    problem: Problem, policy: Policy, optimum: Optimum, is_losing: BoolArray, is_poor: BoolArray
) -> BoolArray:
    """Return the states whose action ties with the best for one step, but loses when it is kept up.

    Waiting for free does, and so does a loss too small to see in a step. Where no poor action lies ahead to
    explain a loss, it is laid to those that differ from the optimum's: first in the policy's loops.
    """
    if isinstance(policy, Randomised):
        differs = np.append(policy.shares, 1.0)[optimum.pairs] < 1
    else:
        differs = (problem.completed(policy) != optimum.pairs) & (optimum.pairs >= 0)
    is_suspect, is_false = is_losing & differs & ~is_poor, np.zeros_like(is_poor)
    if not is_suspect.any():
        return is_false
    augmented = problem.following(policy)
    for is_eligible in (end_components(augmented.model)[0] >= 0, True):
        is_explained = may_reach(augmented.model, augmented.lift_marks(is_poor | is_false))
        is_false |= is_suspect & augmented.lower_marks(is_eligible & ~is_explained)
    return is_false


def _is_optimal(problem: Problem, policy: Policy, optimum: Optimum, tolerance: float) -> BoolArray:
    """An action is optimal if it ties with the best, as far as the optimum was asked for or is known."""
    model = problem.model
    size = float(np.abs(np.nan_to_num(optimum.values)).max())
    step_rate = problem.step_rate if isinstance(problem.criterion, Average) else 1.0
    tie = 2 * optimum.error_bound / step_rate + _RELATIVE_TIE * size
    keeps: BoolArray | bool = True
    if isinstance(problem.criterion, Average):
        tie *= _AVERAGE_SLACK
        if isinstance(optimum.gain, np.ndarray):
            keeps = keeps_gain(model, problem.scenario_mean(optimum.gain), optimum.error_bound, optimum.pairs)
    # Beside tiny values, any tolerance is loose.
    tie = max(tie, SHARPER * tolerance * min(size, 1.0) / problem.step_rate)

    def marks(stage: Problem, values: FloatArray, best_pairs: np.ndarray, own: Stationary) -> BoolArray:
        model, worth = stage.model, stage.pair_values(values)
        bars = np.take_along_axis(worth, best_pairs[..., model.pair_states], axis=-1)
        is_poor = ~(keeps & (worth >= bars - tie))
        if isinstance(own, Randomised):
            is_taken = own.shares > 0
        else:
            is_taken = stage.completed(own)[..., model.pair_states] == np.arange(model.pair_count)
        faults = np.cumsum(np.insert(is_poor & is_taken, 0, False, axis=-1), axis=-1)
        return np.asarray((np.diff(faults[..., model.first_pair]) == 0) | (best_pairs < 0))

    if not isinstance(problem.criterion, FiniteHorizon):
        return marks(problem, optimum.values, optimum.pairs, problem.policy_at(0, policy))
    steps = enumerate(zip(optimum.values[1:], optimum.pairs, strict=True))
    return np.array(
        [
            marks(problem.at(time), later, problem.pairs_in(time, best), problem.policy_at(time, policy))
            for time, (later, best) in steps
        ]
    )
