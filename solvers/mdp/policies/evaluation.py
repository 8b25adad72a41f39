"""The task `evaluate`."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.arrays import Floats, FloatTable, Ints, Labels, LabelTable
from solvers.core.errors import InputError
from solvers.core.task import Task
from solvers.mdp.exact.methods import Auto
from solvers.mdp.measures import measure
from solvers.mdp.models.criteria import Average, FiniteHorizon
from solvers.mdp.models.start import StartField, read_start
from solvers.mdp.policies.formula_rule import RepairedShare
from solvers.mdp.policies.grading import SHARPER, compared
from solvers.mdp.policies.outcome.summary import Outcome, OutcomeRequest, check_outcome, outcome_of
from solvers.mdp.policies.reading import PolicyField, PolicyRequest, read_policy
from solvers.mdp.request import ProblemRequest
from solvers.mdp.results.mixture import shown_mixture
from solvers.mdp.results.robustness import Robustness
from solvers.mdp.results.solution import Solution, shown_measures
from solvers.mdp.warm_start import helpful_start

_UNPROVEN = (
    "The policy takes so long to pass between some of its states that iteration cannot prove how they share "
    "the time, and the model is too large to find that by state reduction. Use fewer states, or a `start` "
    "from which fewer are reached."
)
_TIMED = "The model changes from period to period, so it has no long run."


class MdpEvaluateRequest(ProblemRequest, PolicyRequest):
    policy: PolicyField
    start: StartField = None
    outcome: OutcomeRequest | None = Field(
        default=None, description="Also find the spread, quantiles and CVaR of the total from `start`."
    )

    @model_validator(mode="after")
    def _check_outcome(self) -> Self:
        if self.outcome is not None:
            if isinstance(self.criterion, Average):
                raise InputError(
                    "Under `average` there is no total to have an `outcome`. Use finite_horizon.", "/outcome"
                )
            self.require_plain_start(self.start, "outcome")
        return self

    def is_quick(self) -> bool:
        return self.outcome is None and super().is_quick()


class Evaluation(Solution):
    """What a given policy is worth. `policy` shows the likeliest action of a randomised one."""

    headline = ("loss", *Solution.headline, "accuracy", "optimal_gain")

    optimal_values: FloatTable = Field(
        description="What each state is worth at best, laid out like `values`."
    )
    optimal_policy: LabelTable = Field(description="A policy that earns `optimal_values`.")
    optimal_gain: float | Floats | None = Field(default=None, description="Under `average`, the best `gain`.")
    loss: float | None = Field(
        description="The largest difference between a value (under `average`, a gain) and the optimal one. "
        "Null if it is infinite: the policy never ends from a state that could."
    )
    accuracy: float = Field(description="The share of states in which the policy takes only optimal actions.")
    reach: float = Field(
        description="The share of states from which the policy surely reaches a terminal state."
    )
    differing_states: Labels = Field(
        description="The states in which it takes an action that is not optimal."
    )
    differing_counts: Ints | None = Field(
        default=None, description="For a finite horizon, in how many states it does so in each period."
    )
    repaired_share: RepairedShare
    long_run_distribution: Floats | None = Field(
        description="The share of time that the policy spends in each state in the long run, under the "
        "stated probabilities. A policy that varies with time is held at its first step. Null if it cannot "
        "be proven."
    )
    long_run_error_bound: float | None = Field(
        default=None,
        description="No share in `long_run_distribution`, nor any sum of them, is further than this from the "
        "exact one.",
    )
    long_run_reason: str | None = Field(default=None, description="Why `long_run_distribution` is null.")
    outcome: Outcome | None = Field(default=None, description="The distribution of the total, if asked for.")

    def columns(self) -> dict[str, Any]:
        gain = None if self.optimal_gain is None else np.full(len(self.states), self.optimal_gain)
        best = {
            "optimal_action": self.optimal_policy,
            "optimal_value": self.optimal_values,
            "optimal_gain": gain,
        }
        return super().columns() | best | {"long_run_share": self.long_run_distribution}


@Task
def evaluate(request: MdpEvaluateRequest, parent: Evaluation | None) -> Evaluation:
    """Find what a given policy is worth, beside the optimum: what it loses, and in which states."""
    problem, tolerance = request.problem(), request.tolerance
    model, (policy, repaired_share) = problem.model, read_policy(problem, request.policy, request.model)
    start = read_start(model, request.start, problem.is_idle(0))
    asked, outcome, share = request.outcome, None, 1.0 if request.outcome is None else 0.4
    if asked:
        check_outcome(problem, policy, start, asked)
    with progress.portion(0, 0.8 * share):
        earlier = parent and parent.model_copy(update={"values": parent.optimal_values, "scenarios": None})
        warm = helpful_start(problem, Auto(), earlier.start_for(problem) if earlier else None, tolerance)
        optimum = problem.solve(SHARPER * tolerance, start=warm)
        own = problem.evaluate(policy, SHARPER * tolerance if asked else tolerance)
        graded = compared(problem, policy, own, optimum, tolerance)
    with progress.portion(0.8 * share, 0.9 * share):
        robustness = problem.uncertainty and Robustness.of(problem, policy, own, tolerance)
    with progress.portion(0.9 * share, share):
        long_run = problem.long_run(policy, start) if model.times is None else None
        measures = shown_measures(measure(problem, policy, start, tolerance))
    if asked:
        with progress.portion(share, 1):
            outcome = outcome_of(problem, request.model, policy, own, start, asked)
    is_finite = isinstance(request.criterion, FiniteHorizon)
    periods = len(graded.is_optimal) if is_finite else 1
    differs = ~graded.is_optimal.reshape(periods, -1, graded.is_optimal.shape[-1]).all(axis=1)
    return Evaluation.of(
        problem,
        replace(own, error_bound=max(own.error_bound, optimum.error_bound)),
        tolerance,
        start,
        is_on_target=outcome is None or outcome.converged,
        measures=measures,
        mixed=shown_mixture(problem, policy),
        outcome=outcome,
        robustness=robustness,
        optimal_values=problem.shown_values(optimum.values),
        optimal_policy=problem.shown_policy(optimum.pairs),
        optimal_gain=problem.shown_values(optimum.gain),
        loss=graded.loss,
        accuracy=graded.accuracy,
        reach=graded.reach,
        repaired_share=repaired_share,
        differing_states=model.shown(model.states)[differs.any(axis=0)],
        differing_counts=differs.sum(axis=1) if is_finite else None,
        long_run_distribution=long_run and model.shown(long_run.shares),
        long_run_error_bound=long_run and long_run.error_bound,
        long_run_reason=None if long_run else _UNPROVEN if model.times is None else _TIMED,
    )
