"""The task that finds a policy."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.control.methods import AutoControl, ControlMethod, ControlRegression
from solvers.control.model import Model
from solvers.control.policy import Policy, Problem, QuadraticNetwork, StoredPolicy
from solvers.control.portfolio import InvestmentProblem
from solvers.control.results import ControlSolution, summarise
from solvers.control.simulation import Precision, fresh_paths, measure
from solvers.control.survey import charted
from solvers.control.training import Training, train
from solvers.core import progress
from solvers.core.errors import InputError, located
from solvers.core.estimates import Estimate
from solvers.core.limits import check_size
from solvers.core.spec import Request, Seed
from solvers.core.task import Task

SUMMARY_PATHS = 256
_MOST_ENTRIES = 1_000


class ControlRequest(Request):
    problem: Problem = Field(description="The problem, in formulas or as a portfolio.")
    method: ControlMethod = Field(default_factory=AutoControl, description="How to fit the policy.")
    paths: int | None = Field(
        default=None,
        ge=2,
        le=100_000_000,
        description="Fresh paths on which to measure the policy's value. Left out, a pilot run sizes them.",
    )
    seed: Seed

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        model, layers = model_of(self.problem), self.method.layers
        inputs, outputs = model.states.size, model.actions.size
        for field, size in (("state", inputs), ("actions", outputs), ("noise", model.noise.dimension)):
            if size > _MOST_ENTRIES:
                raise InputError(
                    f"Should have at most {_MOST_ENTRIES:,} entries in all.", f"/problem/{field}"
                )
        weights = (inputs + layers[0]) * (inputs + outputs) + 2 * len(layers) * max(layers) ** 2
        check_size("result_values", model.horizon * weights, "/problem/horizon")
        check_size("path_dates", (self.paths or SUMMARY_PATHS) * model.horizon * inputs, "/paths")
        states = self.method.training_states or 0
        check_size("path_dates", states * model.horizon * inputs, "/method/training_states")
        return self


@Task
def solve(request: ControlRequest, parent: ControlSolution | None) -> ControlSolution:
    """Find a policy for a continuous problem that is stated in formulas, and measure it on fresh paths."""
    training_seed, value_seed, summary_seed = np.random.SeedSequence(request.seed).spawn(3)
    with located("/problem"), np.errstate(all="ignore"):
        with progress.portion(0, 0.9):
            stored, training = fit(
                request.problem, request.method, training_seed, parent.policy if parent else None
            )
        policy, model = training.policy, training.policy.model
        with progress.portion(0.9, 1):
            reward, paths = measure(policy, policy.act, Precision(request.paths), value_seed)
        sample = fresh_paths(model, policy.act, SUMMARY_PATHS, np.random.default_rng(summary_seed))

    def signed(estimate: Estimate) -> Estimate:
        return estimate if model.sign > 0 else -estimate

    problem = request.problem
    return ControlSolution(
        value=signed(reward),
        certainty_equivalent=problem.certainty_equivalent(reward.value)
        if isinstance(problem, InvestmentProblem)
        else None,
        first_action=model.actions.named(policy.act(0, model.initial[None])[0]),
        trajectories=summarise(model, sample),
        paths=paths,
        method="two_networks" if request.method.type == "auto" else request.method.type,
        converged=training.converged,
        history=[signed(each) if each else None for each in training.history],
        restarts=training.restarts,
        policy=stored,
    )


def model_of(problem: Problem) -> Model:
    return Model(problem.formulas() if isinstance(problem, InvestmentProblem) else problem)


def fit(
    problem: Problem,
    method: ControlMethod,
    seed: np.random.SeedSequence,
    earlier: StoredPolicy | None = None,
    effort: int = 1,
) -> tuple[StoredPolicy, Training]:
    """Train a policy, starting from an earlier one if its networks have the right shape."""
    survey_seed, seed = seed.spawn(2)
    chart, start = charted(problem, np.random.default_rng(survey_seed)), None
    if earlier is not None and _suits(earlier, problem, Policy(chart, []), method):
        # Periods are matched by the time that is left.
        offset = len(earlier.stages) - problem.horizon
        start = Policy(chart, [earlier.stages[max(t + offset, 0)] for t in range(problem.horizon)])
    training = train(chart, method, seed, start, effort)
    return StoredPolicy(
        problem=problem, settings=chart.settings, stages=list(training.policy.stages.values())
    ), training


def _suits(earlier: StoredPolicy, problem: Problem, new: Policy, method: ControlMethod) -> bool:
    old, stage = earlier.policy, earlier.stages[0]
    return (
        earlier.problem.type == problem.type
        and old.model.has_variables_of(new.model)
        and old.chart.is_direct == new.chart.is_direct
        and np.allclose(old.chart.features(new.model.initial), new.chart.features(new.model.initial))
        and [len(bias) for bias in stage.policy.biases[:-1]] == method.layers
        and isinstance(stage.value, QuadraticNetwork) != isinstance(method, ControlRegression)
    )
