"""The priced problem: the ordinary one, with the reward w·r − λ·D. Its optimum bounds every policy's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.constrained.limits import Constraints
from solvers.mdp.constrained.occupancy import occupancy
from solvers.mdp.exact.algorithms.backward_induction import backward_induction
from solvers.mdp.exact.graphs import end_components, may_reach
from solvers.mdp.exact.methods import Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import flows, start_value
from solvers.mdp.models.criteria import FiniteHorizon, Total
from solvers.mdp.models.finite import EPSILON, Amounts, FiniteMdp
from solvers.mdp.problem import Problem
from solvers.mdp.warm_start import helpful_start


class Column(NamedTuple):
    """A policy that does not randomise, and what it comes to from the start."""

    choices: np.ndarray  # Each state's pair, counted from 1 among its own, which takes less room to keep.
    reward: float
    totals: FloatArray  # By measure.
    by_period: FloatArray | None  # By measure and period, for a finite horizon.


class Pricer:
    def __init__(self, problem: Problem, start: FloatArray, method: Method, warm: FloatArray | None) -> None:
        self.problem, self.start, self._method, self._warm = problem, start, method, warm
        self.iterations, self.method_name = 0, ""
        amounts = [problem.model.payoff(), *problem.model.measures.values()]
        self._errors = np.array([each.error for each in amounts])
        self.sizes = np.array([np.abs(each.means).max(initial=0) for each in amounts])
        self._is_lost = np.zeros(problem.model.state_count, dtype=bool)

    def best(
        self, constraints: Constraints, weight: float, prices: FloatArray, tolerance: float
    ) -> tuple[Column, float]:
        """Return the best policy at these prices, and a bound on w·R − λ·D from the start for any policy."""
        problem, criterion = self.problem, self.problem.criterion
        horizon = criterion.horizon if isinstance(criterion, FiniteHorizon) else 0
        # By period, with the total last, and then by amount, with the reward first.
        factors = np.zeros((horizon + 1, len(self.sizes)))
        factors[-1, 0] = weight
        np.add.at(factors, (constraints.periods, 1 + constraints.measures), -constraints.signs * prices)
        if isinstance(criterion, FiniteHorizon):
            found = self._by_period(criterion, factors, tolerance)
        else:
            found = self._endless(factors[0], tolerance)
        self.iterations, self.method_name = self.iterations + found.iterations, found.method
        value, error, *_ = start_value(problem, found, self.start)
        return self._column(found.pairs), value + error

    def pairs(self, column: Column) -> IntArray:
        pairs = self.problem.model.first_pair[:-1] + column.choices - 1
        return np.where(column.choices > 0, pairs, -1).astype(np.int32)

    def _priced(self, model: FiniteMdp, factors: FloatArray) -> Amounts:
        means = factors[0] * model.rewards
        for factor, measure in zip(factors[1:].tolist(), model.measures.values(), strict=True):
            if factor:
                means += factor * measure.means
        rounding = EPSILON * (np.count_nonzero(factors) + 4) * self.sizes
        return Amounts(means, float(np.abs(factors) @ (self._errors + rounding)))

    def _endless(self, factors: FloatArray, tolerance: float) -> Optimum:
        model, priced = self.problem.model, self._priced(self.problem.model, factors)
        if self._is_lost.any():  # Leaving the reward out must not make a trap look free.
            priced.means[self._is_lost[model.pair_states]] = -1.0
        problem = replace(self.problem, model=replace(model.with_rewards(*priced), measures={}))
        try:
            warm = helpful_start(problem, self._method, self._warm, tolerance)
            found = problem.solve(tolerance, self._method, warm)
        except InputError as error:
            if not (isinstance(problem.criterion, Total) and factors[1:].any()):
                raise
            raise InputError(
                "Under `total`, a policy can loop for ever in a way that brings it nearer to the limits, so "
                "that their prices are unbounded. Use a discount or a finite horizon.",
                "/limits",
            ) from error
        self._warm, self._is_lost = found.values, self._is_lost | np.isnan(found.values)
        for state in np.flatnonzero(self._is_lost & (self.start > 0))[:1]:
            raise InputError(
                f"From the state {quote(model.states[state])} every policy may go on paying for ever, so it "
                "has no total to limit.",
                "/start",
            )
        return found

    def _by_period(self, criterion: FiniteHorizon, factors: FloatArray, tolerance: float) -> Optimum:
        """Everything is discounted to time 0, so that a period's price need not be divided by γᵗ."""
        problem, horizon = self.problem, criterion.horizon
        check_size("result_values", (horizon + 1) * problem.model.state_count, "/criterion/horizon")
        discounts = criterion.discount ** np.arange(horizon + 1.0)
        by_time = factors[:-1] + discounts[:-1, None] * factors[-1]

        def bellman_at(time: int) -> Bellman:
            stage = problem.at(time)
            return stage.bellman.paying(self._priced(stage.model, by_time[time]), discount=1.0)

        final = factors[-1, 0] * discounts[-1] * criterion.final_values(problem.model)
        found = backward_induction(bellman_at, horizon, final, tolerance, ranks=False)
        for time, pairs in enumerate(found.pairs):
            pairs[:] = problem.pairs_from(time, pairs)
        return replace(found, error_bound=found.error_bound + 4 * EPSILON * float(np.abs(final).max()))

    def _column(self, pairs: IntArray) -> Column:
        problem, criterion = self.problem, self.problem.criterion
        choices = np.where(pairs < 0, 0, pairs - problem.model.first_pair[:-1] + 1)
        choices = choices.astype(np.min_scalar_type(choices.max()))
        if not isinstance(criterion, FiniteHorizon):
            if isinstance(criterion, Total):
                self._refuse_endless(pairs)
            weights = occupancy(problem, pairs, self.start)
            sums = _sums(problem.model, pairs[pairs >= 0], weights[pairs >= 0])
            return Column(choices, float(sums[0]), sums[1:], None)
        by_period = np.empty((len(self.sizes), criterion.horizon))
        for time, flow in enumerate(flows(problem, pairs, self.start, criterion.horizon)):
            by_period[:, time] = _sums(flow.model, flow.pairs, flow.weights)
        discounts = criterion.discount ** np.arange(criterion.horizon + 1.0)
        sums, final = by_period @ discounts[:-1], flow.following @ criterion.final_values(problem.model)
        return Column(choices, float(sums[0] + discounts[-1] * final), sums[1:], by_period[1:])

    def _refuse_endless(self, pairs: IntArray) -> None:
        """Where no end is sure, a policy may rest in a loop that its prices make free."""
        chain = self.problem.model.following(pairs)
        is_paid = np.any([chain.rewards, *(each.means for each in chain.measures.values())], axis=0)
        loops = chain.pair_states[is_paid & end_components(chain)[1]]
        is_loop = np.isin(np.arange(chain.state_count), loops) & ~self._is_lost
        if is_loop.any() and self.start[may_reach(chain, is_loop)].any():
            raise InputError(
                f"Under `total`, a policy can stay for ever at the state {quote(chain.states[is_loop][0])}, "
                "and amounts add up there without end. Make it terminal, or use a discount.",
                "/limits",
            )


def _sums(model: FiniteMdp, pairs: IntArray, weights: FloatArray) -> FloatArray:
    """Return the weighted sum of the rewards of some pairs, and then that of each measure."""
    amounts = model.rewards, *(each.means for each in model.measures.values())
    return np.array([each.take(pairs) @ weights for each in amounts])
