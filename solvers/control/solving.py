"""The task that finds a policy."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.control.policies.evaluation import Precision, measure
from solvers.control.problems.kinds import Problem, model_of
from solvers.control.problems.paths import fresh_paths
from solvers.control.problems.portfolio import InvestmentProblem
from solvers.control.results import Accuracy, ControlSolution, summarise
from solvers.control.training.fitting import fit
from solvers.control.training.methods import AutoControl, ControlMethod
from solvers.core import progress
from solvers.core.errors import InputError, located
from solvers.core.estimates import Estimate, interval, quantile
from solvers.core.limits import check_size
from solvers.core.spec import Request, Seed
from solvers.core.task import Task

# Paths behind `trajectories`: more would smooth its quantiles, and slow every run.
SUMMARY_PATHS = 256
# The share of `target_width` left to sampling error at each end. Less takes paths; more leaves the gap less.
NOISE_SHARE = 0.1
_CONFIDENCE = 0.95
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
    target_width: float | None = Field(
        default=None,
        gt=0,
        description="How closely to place the optimum, in the payoff's units. Left out, the result is judged "
        "by 1% of the payoffs' size.",
    )
    seed: Seed

    def precision(self, confidence: float) -> Precision:
        width = self.target_width or np.inf
        return Precision(self.paths, width, width * NOISE_SHARE / quantile(confidence))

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
    from solvers.control.duality.information_relaxation import shortfall

    training_seed, value_seed, summary_seed, gap_seed = np.random.SeedSequence(request.seed).spawn(4)
    with located("/problem"), np.errstate(all="ignore"):
        with progress.portion(0, 0.8):
            stored, training = fit(
                request.problem, request.method, training_seed, parent.policy if parent else None
            )
        policy, model = training.policy, training.policy.model
        with progress.portion(0.8, 0.9):
            own = measure(policy, policy.act, request.precision(_CONFIDENCE), value_seed)
        reward, accuracy = own.reward, Accuracy.of(request.target_width, own)
        with progress.portion(0.9, 1):
            gap = shortfall(policy, own.events, accuracy.target_width - _width(reward, reward), gap_seed)
        sample = fresh_paths(model, policy.act, SUMMARY_PATHS, np.random.default_rng(summary_seed))

    def signed(estimate: Estimate) -> Estimate:
        return estimate if model.sign > 0 else -estimate

    problem = request.problem
    sure = problem.certainty_equivalent(reward.value) if isinstance(problem, InvestmentProblem) else None
    return ControlSolution(
        value=signed(reward),
        certainty_equivalent=sure,
        first_action=model.actions.named(policy.act(0, model.initial[None])[0]),
        trajectories=summarise(model, sample),
        paths=own.paths,
        method="two_networks" if request.method.type == "auto" else request.method.type,
        shortfall=gap,
        converged=gap is not None and accuracy.accepts(_width(reward, reward + gap)),
        settled=training.is_settled,
        **accuracy._asdict(),
        history=[signed(each) if each else None for each in training.history],
        restarts=training.restarts,
        policy=stored,
    )


def _width(lower: Estimate, upper: Estimate) -> float:
    low, high = interval(lower, upper, _CONFIDENCE)
    return high - low
