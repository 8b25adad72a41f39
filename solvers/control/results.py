"""What the control tasks return."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from solvers.control.policies.evaluation import Measurement
from solvers.control.policies.policy import StoredPolicy
from solvers.control.problems.model import Model
from solvers.control.problems.paths import Paths
from solvers.control.sampling.cross_entropy import NEGLIGIBLE
from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.errors import InputError, located, quote
from solvers.core.estimates import Bounds, Estimate
from solvers.core.result import Columns, Decisions, Record, Result
from solvers.formulas.layout import Layout

_SHOWN_PATHS = 5
# The default target, as a share of the mean sum of the payoffs' absolute values.
_DEFAULT_TARGET = 0.01
# A problem without any payoff still leaves the solver's own tolerance.
_LEAST_TARGET = 1e-7


class Accuracy(NamedTuple):
    """What `converged` is judged by: the optimum is known to within a target, and nothing is in doubt."""

    target_width: float
    breach_probability: float
    rare_events_resolved: bool

    @classmethod
    def of(cls, target_width: float | None, *measurements: Measurement) -> Self:
        """The first measurement is that of the solved policy."""
        breaches = max(each.events.breach_probability for each in measurements)
        return cls(
            target_width or _DEFAULT_TARGET * measurements[0].size or _LEAST_TARGET,
            breaches if breaches > NEGLIGIBLE else 0.0,
            all(each.events.is_resolved for each in measurements),
        )

    @property
    def is_in_doubt(self) -> bool:
        """Whether the estimates may lack something that their errors do not show."""
        return self.breach_probability > 0 or not self.rare_events_resolved

    def accepts(self, width: float) -> bool:
        return width <= self.target_width and not self.is_in_doubt


class PathSummary(Record):
    """How one entry of the state or of the action runs under the policy, period by period."""

    name: str = Field(description="The variable, with its index if it is a vector.")
    role: Literal["state", "action"] = Field(description="A state has one more period: the horizon.")
    mean: Floats = Field(description="The mean, in the variable's units.")
    low: Floats = Field(description="The 5% quantile, in the variable's units.")
    high: Floats = Field(description="The 95% quantile, in the variable's units.")
    samples: FloatTable = Field(description="A few paths, `[path][period]`, in the variable's units.")


def summarise(model: Model, paths: Paths) -> list[PathSummary]:
    summaries = []
    for role, layout, runs in (
        ("state", model.states, paths.states),
        ("action", model.actions, paths.actions),
    ):
        mean, (low, high) = runs.mean(axis=1).T, np.quantile(runs, [0.05, 0.95], axis=1).swapaxes(1, 2)
        summaries += [
            PathSummary(
                name=name,
                role=role,
                mean=mean[i],
                low=low[i],
                high=high[i],
                samples=runs[:, :_SHOWN_PATHS, i].T,
            )
            for i, name in enumerate(layout.entry_names)
        ]
    return summaries


class _WithPolicy(Result):
    first_action: dict[str, float | list[float]] = Field(description="The action in period 0, by name.")
    trajectories: list[PathSummary] = Field(description="The states and the actions under the policy.")
    paths: int = Field(description="Fresh paths on which the policy's value was measured.")
    target_width: float | None = Field(
        default=None, description="The target by which `converged` was judged, in the payoff's units."
    )
    breach_probability: float = Field(
        default=0.0,
        description="The probability of a path that breaks a limit or has an undefined payoff; 0 below 1e-9.",
    )
    rare_events_resolved: bool = Field(
        default=True, description="False if the search saw a rare loss that it could not sample well."
    )
    policy: StoredPolicy = Field(exclude=True, description="The fitted policy.")

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """A state is an object of its variables, or a flat list of their entries. `time` is the period."""
        policy = self.policy.policy
        model = policy.model
        t = 0 if time is None else time
        is_number = isinstance(t, int | float | np.integer) and not isinstance(t, bool)
        if not (is_number and t in range(model.horizon)):
            raise InputError(f"Should be a period: a whole number from 0 to {model.horizon - 1}.", "/time")
        if not len(states):
            return Decisions(actions=[], values=[])
        t, x = int(t), _read_states(model.states, states)
        with np.errstate(all="ignore"):
            a, values = policy.act(t, x), model.sign * policy.value(t, x)
            is_infeasible = policy.coordinates.feasible.violated(t, x, a).any(axis=1)
        for index in np.flatnonzero(is_infeasible | ~np.isfinite(a).all(axis=1) | ~np.isfinite(values)):
            raise InputError(
                "No action that meets the constraints, with a finite value, was found for this state.",
                f"/states/{index}",
            )
        columns = model.actions.named(a)
        actions = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return Decisions(actions=actions, values=values)


class ControlSolution(_WithPolicy):
    """A policy, and what it is worth."""

    headline = ("certainty_equivalent", "value", "shortfall", "converged")

    value: Estimate = Field(description="The policy's expected total on fresh paths, in the payoff's units.")
    certainty_equivalent: float | None = Field(
        description="For a portfolio: the sure money in each period, and at the end, that is as good."
    )
    method: str = Field(description="The method that ran.")
    shortfall: Estimate | None = Field(
        default=None,
        description="The most that the policy loses to the optimum, in the payoff's units; null if unproven.",
    )
    converged: bool = Field(
        description="Whether `value`, its error and `shortfall` place the optimum within `target_width`."
    )
    settled: bool | None = Field(
        default=None, description="Whether the last pass of training left the value as it was."
    )
    history: list[Estimate | None] = Field(
        description="The value after each pass, on common paths; null if it diverged. The best pass is kept."
    )
    restarts: int = Field(description="Fits that diverged, and were repeated with smaller steps.")

    def table(self) -> Columns:
        runs = self.trajectories
        lengths = [len(run.mean) for run in runs]
        columns = {
            key: np.concatenate([getattr(run, key) for run in runs]) for key in ("mean", "low", "high")
        }
        return {
            "variable": np.repeat([run.name for run in runs], lengths).tolist(),
            "role": np.repeat([run.role for run in runs], lengths).tolist(),
            "time": np.concatenate([np.arange(length) for length in lengths]),
            **columns,
        }


class ControlBounds(Bounds, _WithPolicy):
    """A policy's value, and a bound on that of any other. `act` applies the policy behind the bound."""

    headline = ("certainty_equivalents", *Bounds.headline)

    converged: bool = Field(
        description="Whether `interval` is within `target_width`, with no breach and no unresolved event."
    )
    certainty_equivalents: list[float] | None = Field(
        description="For a portfolio: `interval`, as sure amounts of money in each period and at the end."
    )
    dual_paths: int = Field(description="Paths on which the information relaxation was solved.")
    penalty_weight: float = Field(
        description="The multiple of the linear penalty that gave the bound, from 0 to 1."
    )
    frictionless: bool = Field(
        description="Whether the bound is that of the portfolio without trading costs."
    )
    repaired_share: float = Field(
        description="The share of the given policy's actions that had to be moved to meet a constraint."
    )


def _read_states(layout: Layout, states: Sequence[Any]) -> FloatArray:
    rows = np.empty((len(states), layout.size))
    for index, state in enumerate(states):
        with located(f"/states/{index}"):
            if not isinstance(state, Mapping):
                rows[index] = _numbers(state, layout.size)
                continue
            if set(state) != set(layout.variables):
                raise InputError(f"Should have the members {', '.join(map(quote, layout.variables))}.")
            for name, place in layout.slices.items():
                with located(f"/{name}"):
                    rows[index, place] = _numbers(state[name], place.stop - place.start)
    for index, entry in np.argwhere((rows < layout.low) | (rows > layout.high)):
        raise InputError(f"{layout.entry_names[entry]} is outside its `min` and `max`.", f"/states/{index}")
    return rows


def _numbers(given: Any, size: int) -> Sequence[float]:
    entries = given.tolist() if isinstance(given, np.ndarray | np.generic) else given
    entries = entries if isinstance(entries, list | tuple) else [entries]
    if len(entries) != size or not all(
        type(entry) in (int, float) and abs(entry) < 1e300 for entry in entries
    ):
        raise InputError("Should be a finite number." if size == 1 else f"Should be {size} finite numbers.")
    return entries
