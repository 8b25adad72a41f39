"""A problem whose model changes from period to period. Each period is an ordinary problem, of fewer pairs."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.mdp.exact.algorithms.backward_induction import backward_induction
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.models.periods import Periods
from solvers.mdp.problem import Policy, Problem

_AUTO = Auto()


@dataclass(frozen=True, eq=False)
class TimedProblem(Problem):
    """Its policies go by time. A state with no action in a period has the value NaN there."""

    criterion: FiniteHorizon
    _latest: dict[int, Problem] = field(default_factory=dict, init=False)

    @cached_property
    def periods(self) -> Periods:
        check_size(
            "result_values", (self.criterion.horizon + 1) * self.model.state_count, "/criterion/horizon"
        )
        return Periods(self.model, self.criterion.horizon)

    def check_arrivals(self) -> None:
        """Refuse a state that can be entered in a period in which it has no action."""
        is_idle = self.periods.is_idle
        for time in np.flatnonzero(is_idle[1:].any(axis=1)).tolist():
            model = self.at(time).model
            if self.uncertainty is None and not model.means(is_idle[time + 1]).any():
                continue
            # Nature can give a probability to any outcome that is listed.
            is_possible = (model.probabilities > 0) | (self.uncertainty is not None)
            for outcome in np.flatnonzero(is_idle[time + 1, model.successors] & is_possible)[:1]:
                state, pair = quote(model.states[model.successors[outcome]]), model.outcome_pairs[outcome]
                raise InputError(
                    f"The state {state} has no action at time {time + 1}, but {model.pair_name(pair)} leads "
                    "to it. Give it one for that `time`, make it terminal, or shorten the horizon.",
                    "/model",
                )

    def at(self, time: int) -> Problem:
        key = -1 if self.periods.is_usual(time) else time
        if key not in self._latest:
            pairs = self.periods.pairs(time)
            scenarios = self.scenarios and self.scenarios.of_pairs(pairs)
            self._latest.clear()
            self._latest[key] = Problem(
                self.model.with_pairs(pairs), self.criterion, self.uncertainty, scenarios
            )
        return self._latest[key]

    def pairs_in(self, time: int, pairs: IntArray) -> IntArray:
        return np.where(pairs < 0, -1, np.searchsorted(self.periods.pairs(time), pairs)).astype(np.int32)

    def pairs_from(self, time: int, pairs: IntArray) -> IntArray:
        return np.append(self.periods.pairs(time), np.int32(-1))[pairs]

    def is_idle(self, time: int) -> BoolArray:
        return np.asarray(self.periods.is_idle[time])

    @np.errstate(over="ignore", invalid="ignore")  # The backup refuses values that overflow.
    def solve(
        self, tolerance: float = 1e-6, method: Method = _AUTO, start: FloatArray | None = None
    ) -> Optimum:
        horizon, first = self.criterion.horizon, self.at(0).augmented
        check_size("result_values", (horizon + 1) * first.node_count, "/criterion/horizon")
        final, steps = first.lift(self.criterion.final_values(self.model), 1.0), first.steps
        found = backward_induction(
            lambda step: self.at(step // steps).bellman, horizon * steps, final, tolerance / steps
        )
        assert found.runners_up is not None and found.margins is not None
        lowered = self._lowered(first, found)
        pairs, runners_up = (
            each[::steps, : first.node_count].reshape(lowered.values[1:].shape)
            for each in (found.pairs, found.runners_up)
        )
        for time in range(horizon):
            own = self.periods.pairs(time)
            for chosen in (pairs[time], runners_up[time]):
                chosen[chosen >= 0] = own[chosen[chosen >= 0] % len(own)]  # Each scenario has a copy of them.
        margins = first.lower(found.margins[::steps])
        return self._masked(
            replace(lowered, pairs=pairs, runners_up=runners_up, margins=margins, iterations=horizon)
        )

    def evaluate(self, policy: Policy, tolerance: float = 1e-6, *, may_rest: bool = False) -> Optimum:
        return self._masked(super().evaluate(policy, tolerance))

    def surely_ends(self, policy: Policy) -> BoolArray:
        """By the horizon."""
        model = replace(self.model.with_rewards(0.0), horizon_values=np.ones(self.model.state_count))
        unended = replace(
            self.paying(model.payoff()), model=model, criterion=FiniteHorizon(horizon=self.criterion.horizon)
        )
        return np.asarray(self.scenario_mean(unended.evaluate(policy).values)[0] == 0)

    def completed(self, policy: Policy) -> IntArray:
        if not isinstance(policy, np.ndarray):
            return super().completed(policy)
        by_time = [self.at(time).completed(self.pairs_in(time, row)) for time, row in enumerate(policy)]
        return np.array([self.pairs_from(time, row) for time, row in enumerate(by_time)])

    def _masked(self, found: Optimum) -> Optimum:
        is_idle = self.periods.is_idle if self.scenarios is None else self.periods.is_idle[:, None]
        np.copyto(found.values[:-1], np.nan, where=is_idle)
        return found
