"""The task `bounds`: a policy's duality gap, by information relaxation."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.errors import InputError
from solvers.core.estimates import Bounds, Estimate, Goal, check_order, quantile, run_size
from solvers.core.limits import check_size
from solvers.core.spec import Confidence, Seed
from solvers.core.task import Task
from solvers.mdp.models.criteria import FiniteHorizon, PaidCriterion
from solvers.mdp.models.lookup import State, find_state
from solvers.mdp.models.specs import Model, build_model, transition_count
from solvers.mdp.models.start import refuse_idle
from solvers.mdp.policies.formula_rule import RepairedShare
from solvers.mdp.policies.importance_sampling import Increments
from solvers.mdp.policies.information_relaxation import InformationRelaxation
from solvers.mdp.policies.reading import PolicyField, PolicyRequest, read_policy
from solvers.mdp.request import problem_of
from solvers.mdp.results.policy_result import Objective

# A larger pilot sizes the run better, and its paths are thrown away. The last limits the run's memory.
_FEWEST_PATHS, _PILOT_PATHS, _MOST_PATHS = 50, 2000, 2_000_000
# The time that a narrower interval is worth, in outcomes read: with no target, and with one.
_USUAL_WORK, _MOST_WORK = 1e9, 2e10
# With no target, the standard error to reach, beside the bounds. Half of it takes four times the paths.
_RELATIVE_ERROR = 1e-3


class MdpBoundsRequest(PolicyRequest):
    model: Model = Field(description="The states, actions, probabilities and rewards or costs.")
    criterion: PaidCriterion = Field(description="A `finite_horizon`.")
    policy: PolicyField
    start: State = Field(description="The state at time 0: a label, or a formula model's variables by name.")
    penalty: Literal["policy_value", "none"] = Field(
        default="policy_value",
        description="The penalty for foresight: from the policy's own value, or none (perfect foresight).",
    )
    target_width: float | None = Field(
        default=None,
        gt=0,
        description="The width of `interval` to aim for, in reward or cost. It cannot be below the gap.",
    )
    paths: int | None = Field(
        default=None,
        ge=2,
        le=100_000_000,
        description="How many paths to draw. By default, a pilot run decides.",
    )
    confidence: Confidence
    seed: Seed

    @model_validator(mode="after")
    def _check_criterion(self) -> Self:
        if not isinstance(self.criterion, FiniteHorizon):
            raise InputError(
                "Information relaxation needs the criterion finite_horizon. For the others, `evaluate` "
                "gives a policy's exact loss.",
                "/criterion/type",
            )
        return self

    def is_quick(self) -> bool:
        assert isinstance(self.criterion, FiniteHorizon)
        return self.paths is None and transition_count(self.model) * self.criterion.horizon <= 10_000


class MdpBounds(Bounds):
    """The policy's own value is exact; the dual bound is sampled, and is never short of the optimum."""

    objective: Objective = Field(description="Whether the bounds are on a reward or on a cost.")
    optimal_value: float = Field(
        description="The optimum from `start`, by backward induction, for comparison."
    )
    paths: int = Field(description="How many paths the dual bound averages.")
    repaired_share: RepairedShare


@Task
def bounds(request: MdpBoundsRequest, parent: MdpBounds | None) -> MdpBounds:
    """Bound how far a policy is from the optimum over a finite horizon, by information relaxation."""
    criterion, model = request.criterion, build_model(request.model, request.criterion)
    assert isinstance(criterion, FiniteHorizon)
    check_size("result_values", criterion.horizon * model.pair_count, "/criterion/horizon")
    problem, start = problem_of(model, criterion), find_state(model, request.start, "/start")
    refuse_idle(model, problem.is_idle(0) & (np.arange(model.state_count) == start))
    with progress.portion(0, 0.1):
        policy, repaired_share = read_policy(problem, request.policy, request.model)
        own, optimum = problem.evaluate(policy), problem.solve()
    value, best = float(own.values[0, start]), float(optimum.values[0, start])
    own_value, rounding = Estimate(value=value, std_error=0.0), own.error_bound + optimum.error_bound
    check_order(own_value, Estimate(value=best, std_error=0.0), rounding=rounding)
    penalty_values, loss = own.values if request.penalty == "policy_value" else None, max(best - value, 0.0)
    relaxation = InformationRelaxation.of(Increments.of(problem, start, optimum, penalty_values))
    paths = request.paths or _size_run(request, relaxation, value, loss)
    check_size("path_dates", paths * criterion.horizon, "/paths")
    with progress.portion(0.1, 1):
        gain = relaxation.gain(paths, [request.seed, 1])
    gap = Estimate(value=loss + gain.value, std_error=gain.std_error)
    dual = Estimate(value=value + gap.value, std_error=gap.std_error)
    is_reward = model.sign > 0
    return MdpBounds.between(
        *((own_value, dual) if is_reward else (-dual, -own_value)),
        gap,
        confidence=request.confidence,
        target_width=request.target_width,
        sample_count=paths,
        allowances=(own.error_bound, rounding) if is_reward else (rounding, own.error_bound),
        objective=model.objective,
        optimal_value=model.in_user_sign(best),
        paths=paths,
        repaired_share=repaired_share,
    )


def _size_run(request: MdpBoundsRequest, relaxation: InformationRelaxation, value: float, loss: float) -> int:
    pilot_count = int(np.clip(_USUAL_WORK / 10 / relaxation.work, _FEWEST_PATHS, _PILOT_PATHS))
    with progress.portion(0.1, 0.1):
        pilot = relaxation.gain(pilot_count, [request.seed, 0])
    gap = loss + pilot.value
    wanted, work = _RELATIVE_ERROR * max(abs(value), abs(value + gap)), _USUAL_WORK
    if request.target_width is not None and request.target_width > gap - 3 * pilot.std_error:
        room = max(request.target_width - gap - pilot.std_error, pilot.std_error / 10)
        wanted, work = room / (quantile(request.confidence) + 2), _MOST_WORK
    goal = Goal(wanted or math.inf, min(work // relaxation.work, _MOST_PATHS))
    return run_size(pilot.std_error * math.sqrt(pilot_count), goal, fewest=pilot_count)
