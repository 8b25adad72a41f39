"""Grades a policy against the optimum, whether a user wrote it or a method found it."""

from dataclasses import dataclass

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError
from solvers.mdp.criteria import Average, FiniteHorizon, Total
from solvers.mdp.exact.average import keeps_gain
from solvers.mdp.exact.graphs import ending_policy
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.problem import Policy, Problem, Randomised

# The optimum is found this much more closely than asked, so that a near tie is not taken for a tie.
SHARPER = 1e-3
_RELATIVE_TIE = 1e-12
# Relative values are known less closely than the gain that they give.
_AVERAGE_SLACK = 1e3


@dataclass(frozen=True, eq=False)
class Grade:
    own: Optimum
    optimum: Optimum
    loss: float | None  # The largest shortfall in value, or in gain; None if it is infinite.
    is_optimal: BoolArray  # Laid out like an optimal policy.
    reach: float  # The share of states from which the policy surely ends.

    @property
    def values(self) -> FloatArray:
        return self.own.values

    @property
    def optimal_values(self) -> FloatArray:
        return self.optimum.values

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
    return compared(problem, policy, own, optimum)


def compared(problem: Problem, policy: Policy, own: Optimum, optimum: Optimum) -> Grade:
    best, got = (np.asarray(found.values if found.gain is None else found.gain) for found in (optimum, own))
    with np.errstate(over="ignore"):
        loss = float(np.where(np.isnan(best), 0.0, np.abs(best - got)).max())
    staging = problem.following(policy)
    ends = staging.lower(np.where(ending_policy(staging.model)[0], 0.0, 1.0)) == 0
    is_optimal = _is_optimal(problem, policy, optimum)
    return Grade(own, optimum, loss if np.isfinite(loss) else None, is_optimal, float(ends.mean()))


def _is_optimal(problem: Problem, policy: Policy, optimum: Optimum) -> BoolArray:
    """An action is optimal if its value ties with the best, as far as the optimum's error can tell."""
    model, pairs = problem.model, problem.completed(policy)
    tie = 2 * optimum.error_bound + _RELATIVE_TIE * np.abs(np.nan_to_num(optimum.values)).max()
    keeps = np.ones(model.pair_count, dtype=bool)
    if isinstance(problem.criterion, Average):
        tie *= _AVERAGE_SLACK
        if isinstance(optimum.gain, np.ndarray):
            keeps = keeps_gain(model, problem.scenario_mean(optimum.gain), optimum.error_bound, optimum.pairs)

    def marks(values: FloatArray, best_pairs: np.ndarray, own_pairs: np.ndarray) -> BoolArray:
        worth = problem.pair_values(values)
        bars = np.take_along_axis(worth, best_pairs[..., model.pair_states], axis=-1)
        is_poor = ~(keeps & (worth >= bars - tie))
        is_taken = (
            policy.shares > 0
            if isinstance(policy, Randomised)
            else own_pairs[..., model.pair_states] == np.arange(model.pair_count)
        )
        faults = np.cumsum(np.insert(is_poor & is_taken, 0, False, axis=-1), axis=-1)
        return np.asarray((np.diff(faults[..., model.first_pair]) == 0) | (best_pairs < 0))

    if not isinstance(problem.criterion, FiniteHorizon):
        return marks(optimum.values, optimum.pairs, pairs)
    plan = np.broadcast_to(pairs, optimum.pairs.shape)
    return np.array([marks(*step) for step in zip(optimum.values[1:], optimum.pairs, plan, strict=True)])
