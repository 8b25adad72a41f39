"""The fields that the requests of `solve`, `evaluate` and `approximate` share."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from solvers.core.errors import InputError
from solvers.core.spec import Request
from solvers.mdp.models.criteria import Average, Criterion, FiniteHorizon, Reach, Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rates import uniformised
from solvers.mdp.models.sampling import with_confidence_intervals
from solvers.mdp.models.scenarios import ScenarioRewards, Scenarios
from solvers.mdp.models.specs import Model, build_model, refuse_rates, require_payoff, transition_count
from solvers.mdp.models.uncertainty_sets import SamplingUncertainty, Uncertainty
from solvers.mdp.problem import Problem
from solvers.mdp.timed import TimedProblem

# A quick request need not wait behind long jobs, but holds up the other quick ones meanwhile.
_QUICK_TRANSITIONS = 500_000


class ProblemRequest(Request):
    """The fields that state a problem."""

    model: Model = Field(description="The states, actions, probabilities and rewards or costs.")
    criterion: Criterion = Field(description="How the rewards or costs of successive steps add up.")
    tolerance: float = Field(
        default=1e-6, gt=0, description="The `error_bound` to reach, in the units of the rewards or costs."
    )
    uncertainty: Uncertainty | None = Field(
        default=None, description="How far the probabilities may be off. For discounted and finite horizons."
    )
    scenarios: Scenarios | None = Field(
        default=None, description="Rewards or costs that vary at random, and are seen before acting."
    )

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        require_payoff(self.model, self.criterion)
        if self.scenarios is not None and isinstance(self.criterion, Reach):
            raise InputError(
                "The criterion reach has no rewards or costs to vary. Remove this.", "/scenarios"
            )
        if self.uncertainty is not None and isinstance(self.criterion, Total | Average | Reach):
            raise InputError(
                f"Uncertainty does not fit the criterion {self.criterion.type}. "
                "Use discounted or finite_horizon.",
                "/uncertainty",
            )
        return self

    def require_plain_start(self, start: object, field: str) -> None:
        """Refuse a field that needs a `start`, and one set of probabilities and rewards."""
        if isinstance(self.criterion, Reach):
            raise InputError(
                f"`{field}` does not fit the criterion reach, which adds nothing up.", f"/{field}"
            )
        for name in ("uncertainty", "scenarios"):
            if getattr(self, name) is not None:
                raise InputError(f"`{field}` cannot be combined with `{name}`. Remove one.", f"/{field}")
        if start is None:
            raise InputError(f"`{field}` needs a `start`: a state, or a weight for each.", "/start")

    def problem(self) -> Problem:
        model = build_model(self.model, self.criterion, by_outcome=self.uncertainty is not None)
        for name in ("uncertainty", "scenarios", "outcome"):
            if getattr(self, name, None) is not None:
                refuse_rates(model, f"`{name}`", f"/{name}")
        if isinstance(self.uncertainty, SamplingUncertainty):
            model = with_confidence_intervals(model, self.uncertainty.confidence)
        scenarios = None if self.scenarios is None else self.scenarios.rewards_in(model)
        return problem_of(model, self.criterion, self.uncertainty, scenarios)

    def is_quick(self) -> bool:
        return self.are_quick(solves=1)

    def are_quick(self, solves: int) -> bool:
        steps = self.criterion.horizon / 100 if isinstance(self.criterion, FiniteHorizon) else 0
        extras = (10 if self.uncertainty else 1) * (10 if self.scenarios else 1)
        return (transition_count(self.model) + 2000) * max(steps, 1) * extras * solves <= _QUICK_TRANSITIONS


def problem_of(
    model: FiniteMdp,
    criterion: Criterion,
    uncertainty: Uncertainty | None = None,
    scenarios: ScenarioRewards | None = None,
) -> Problem:
    step_rate = 1.0
    if model.event_rates is not None:
        model, criterion, step_rate = uniformised(model, criterion)
    if isinstance(criterion, Reach):
        is_target, is_avoided = criterion.marks(model)
        model = model.ending_at(is_target | is_avoided).with_rewards(0.0)
        model = replace(model, sign=1.0 if criterion.sense == "max" else -1.0)
        return Problem(model, criterion, step_rate=step_rate, is_target=is_target)
    if model.times is None or not isinstance(criterion, FiniteHorizon):
        return Problem(model, criterion, uncertainty, scenarios, step_rate)
    problem = TimedProblem(model, criterion, uncertainty, scenarios)
    problem.check_arrivals()
    return problem
