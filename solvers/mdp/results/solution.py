"""The answer to a problem, in the user's labels and sign."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats, FloatTable, Ints, LabelArray, Labels, LabelTable
from solvers.core.errors import InputError, quote
from solvers.core.labels import Label, plain_label
from solvers.core.result import Decisions, Figures, Record
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import Measured, start_value
from solvers.mdp.models.criteria import Total
from solvers.mdp.models.start import read_start
from solvers.mdp.problem import Problem
from solvers.mdp.results.mixture import Choices, Mixed
from solvers.mdp.results.policy_result import PolicyResult
from solvers.mdp.results.robustness import Robustness

_MOST_POINTS = 200  # Enough to plot, while the result stays small.


class Convergence(Record):
    iterations: Ints = Field(description="Iteration numbers, from 1; thinned out for a long run.")
    residuals: Floats = Field(
        description="The span of the Bellman residual at each, in reward or cost. With `limits`, the gap "
        "between the bounds after each priced solve."
    )

    @classmethod
    def of(cls, history: list[float]) -> Self:
        shown = np.arange(len(history))
        if len(history) > _MOST_POINTS:
            shown = np.linspace(0, len(history) - 1, _MOST_POINTS).astype(int)
        return cls(iterations=shown + 1, residuals=np.array(history)[shown])


class ScenarioSolution(Record):
    name: Label = Field(description="The scenario's label.")
    values: FloatTable = Field(description="What each state is worth once this scenario is seen.")
    policy: LabelTable = Field(description="Each state's action in this scenario.")
    runner_up: LabelTable | None = Field(default=None, description="Each state's best other action in it.")
    margin: FloatTable | None = Field(default=None, description="What taking that action once would lose.")


class Measure(Record):
    value: float | None = Field(
        description="Its expected total from `start`, added up as the reward or cost is; null if endless."
    )
    by_period: Floats | None = Field(
        default=None, description="For a finite horizon, its expected amount in each period, undiscounted."
    )


def shown_measures(found: Mapping[str, Measured]) -> dict[str, Measure] | None:
    return {
        name: Measure(value=finite_or_none(each.value + 0.0), by_period=each.by_period)
        for name, each in found.items()
    } or None


def finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None


class Solution(PolicyResult):
    """Values and a policy, with a proven bound on the values' error."""

    headline: ClassVar[tuple[str, ...]] = ("gain", "start_value", "interval", "error_bound", "converged")

    error_bound: float = Field(
        description="No value is further than this from the exact one, rounding included. Under `average` "
        "it holds for `gain`, both as the optimum and as what `policy` earns."
    )
    converged: bool = Field(
        description="Whether `error_bound` is within the tolerance, as is any `interval` or `outcome`. The "
        "bounds hold either way."
    )
    iterations: int = Field(description="How many times every state was backed up.")
    method: str = Field(description="The method that ran.")
    techniques: dict[str, int] = Field(
        default={}, description="What its main run did between backups, and how many times."
    )
    gain: float | Floats | None = Field(
        default=None,
        description="Under `average`, the reward or cost per step, or with `rate` per unit of time: a list "
        "by state if it differs by state.",
    )
    start_value: float | None = Field(
        default=None, description="The mean of `values` (under `average`, of `gain`) over `start`."
    )
    measures: dict[str, Measure] | None = Field(
        default=None, description="The model's `measures` under the policy, with the stated probabilities."
    )
    mixed: Mixed | None = Field(
        default=None,
        description="For each state that randomises, the probability of each action: a list by time if "
        "`policy` is. `policy` shows the likeliest.",
    )
    interval: list[float] | None = Field(
        default=None,
        description="With `limits`, a low and a high that hold the best `start_value` within them.",
    )
    shadow_prices: list[float | list[float]] | None = Field(
        default=None,
        description="For each limit, the change in `start_value` for each unit that its number rises: a list "
        "if it has `periods`, and 0 where it is slack.",
    )
    unreachable: Labels = Field(
        description="Under `total`, the states that cannot end and would pay for ever. Their values are null."
    )
    runner_up: LabelTable | None = Field(
        default=None,
        description="Each state's best other action, laid out like `policy`; null if it has none.",
    )
    margin: FloatTable | None = Field(
        default=None,
        description="What taking the runner-up once would lose, in reward or cost, or with `rate` per "
        "unit of time; 0 is a tie.",
    )
    occupancy: Floats | None = Field(
        default=None,
        description="From `linear_program`, its dual: the (discounted) number of times that each state "
        "takes its action, starting from `state_weights`. Under `average`, the share of time, or null if "
        "that cannot be proven.",
    )
    scenarios: list[ScenarioSolution] | None = Field(
        default=None,
        description="The answer in each scenario. `values` is then their mean, and `policy` their "
        "commonest action.",
    )
    robustness: Robustness | None = Field(
        default=None, description="With `uncertainty`: nature's choice, and what planning for it buys."
    )
    convergence: Convergence = Field(description="How the residual fell.")

    @classmethod
    def of(
        cls,
        problem: Problem,
        optimum: Optimum,
        tolerance: float,
        start: FloatArray | None = None,
        is_on_target: bool = True,
        **fields: Any,
    ) -> Self:
        """`fields` are those that the optimum does not give, and those of a subclass."""
        model, values, pairs = problem.model, optimum.values, optimum.pairs
        runner_up = (
            None if optimum.runners_up is None else model.action_labels(model.shown(optimum.runners_up))
        )
        ranking = {"runner_up": runner_up, "margin": model.shown(optimum.margins)}
        if problem.scenarios is None:
            fields = ranking | fields
        else:
            pairs = np.broadcast_to(pairs, np.broadcast_shapes(pairs.shape, values.shape[-2:]))
            own = ranking | {
                "values": model.in_user_sign(model.shown(values)),
                "policy": model.action_labels(model.shown(pairs)),
            }
            fields["scenarios"] = [
                ScenarioSolution(name=name, **{k: a[..., index, :] for k, a in own.items() if a is not None})
                for index, name in enumerate(problem.scenarios.names.tolist())
            ]
        shown, states = problem.shown_values(values), model.shown(model.states)
        start = read_start(model, None, problem.is_idle(0)) if start is None else start
        return cls(
            objective=model.objective,
            states=states,
            values=shown,
            policy=problem.shown_policy(pairs),
            error_bound=optimum.error_bound,
            converged=optimum.error_bound <= tolerance and is_on_target,
            iterations=optimum.iterations,
            method=optimum.method,
            techniques=dict(optimum.techniques),
            gain=problem.shown_values(optimum.gain),
            unreachable=states[np.isnan(shown)] if isinstance(problem.criterion, Total) else states[:0],
            start_value=finite_or_none(model.in_user_sign(start_value(problem, optimum, start).value)),
            convergence=Convergence.of(optimum.history),
            **fields,
        )

    def figures(self) -> Figures:
        measures = {f"measure_{name}": measure.value for name, measure in (self.measures or {}).items()}
        return super().figures() | measures

    @property
    def mixing_count(self) -> int:
        """How many states randomise, counting each time apart."""
        return sum(map(len, self.mixed)) if isinstance(self.mixed, list) else len(self.mixed or {})

    def choices(self, likeliest: LabelArray) -> Choices | None:
        return (
            Choices.of(likeliest, self.mixed, self.state_index) if self.mixed and self.mixing_count else None
        )

    def start_for(self, problem: Problem) -> FloatArray | None:
        """Return these values, by label, as a start for another problem: None if too few carry over."""
        model, values = problem.model, self.values
        if self.scenarios and problem.scenarios and len(self.scenarios) == len(problem.scenarios.names):
            values = np.stack([scenario.values for scenario in self.scenarios], axis=-2)
        values = values[0] if self.values.ndim == 2 else values
        if not np.array_equal(self.states, model.states):
            positions = self.state_index.find(model.states)
            values = np.where(positions < 0, np.nan, values[..., positions])
        is_known = ~np.isnan(values)
        if self.objective != model.objective or is_known.mean() < 0.5:
            return None
        start = model.sign * np.where(is_known, values, np.median(values[is_known]))
        copies = () if problem.scenarios is None else (len(problem.scenarios.names),)
        return np.where(model.is_terminal, np.zeros((*copies, 1)), start)

    def columns(self) -> dict[str, Any]:
        columns = super().columns() | {"runner_up": self.runner_up, "margin": self.margin}
        columns["gain"] = None if self.gain is None else np.full(len(self.states), self.gain)
        columns["occupancy"] = self.occupancy
        for scenario in self.scenarios or []:
            columns |= {f"action_{scenario.name}": scenario.policy, f"value_{scenario.name}": scenario.values}
        return columns | (self.robustness.columns() if self.robustness else {})

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """With scenarios, a state may be given as `{"state": label, "scenario": name}`."""
        asks = (isinstance(state, dict) and state.keys() & {"state", "scenario"} for state in states)
        if not self.scenarios or not any(asks):
            return self._with_mixture(super().act(states, time), states, time)
        by_name = {plain_label(scenario.name): scenario for scenario in self.scenarios}
        names = [plain_label(state.get("scenario")) if isinstance(state, dict) else "" for state in states]
        for position, name in enumerate(names):
            if name not in by_name:
                known = ", ".join(map(quote, list(by_name)[:8]))
                raise InputError(
                    f"Should have a `state`, and a `scenario` such as {known}", f"/states/{position}"
                )
        positions = self._positions([state.get("state") for state in states])
        actions, values = np.full(len(states), None), np.empty(len(states))
        for name in set(names):
            is_in = np.array(names) == name
            decisions = self._decide(by_name[name].policy, by_name[name].values, positions[is_in], time)
            actions[is_in], values[is_in] = decisions.actions, decisions.values
        decisions = Decisions(actions=actions, values=values)
        return self._with_mixture(decisions, [state.get("state") for state in states], time)

    def _with_mixture(self, decisions: Decisions, states: Sequence[Any], time: Any) -> Decisions:
        if self.mixed is None:
            return decisions
        by_state = self.mixed[int(time)] if isinstance(self.mixed, list) else self.mixed
        labels = self.states[self._positions(states)].tolist()
        mixed = [
            by_state.get(str(label), {} if action is None else {str(action): 1.0})
            for label, action in zip(labels, decisions.actions.tolist(), strict=True)
        ]
        return Decisions(actions=decisions.actions, values=decisions.values, mixed=mixed)
