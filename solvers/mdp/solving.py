"""The task `solve`."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import located
from solvers.core.task import Task
from solvers.mdp.constrained.limits import MOST_CONSTRAINTS, Constraints, Limit
from solvers.mdp.constrained.optimum import solve_constrained
from solvers.mdp.constrained.pricing import Pricer
from solvers.mdp.exact.long_run.distribution import expected_visits
from solvers.mdp.exact.methods import Auto, LinearProgram, Method, check_fit
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import measure
from solvers.mdp.models.criteria import Average
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.specs import transition_count
from solvers.mdp.models.start import StartField, read_start, read_weights
from solvers.mdp.problem import Policy, Problem
from solvers.mdp.request import ProblemRequest
from solvers.mdp.results.mixture import shown_mixture
from solvers.mdp.results.robustness import Robustness
from solvers.mdp.results.solution import Solution, shown_measures
from solvers.mdp.warm_start import helpful_start

# Other methods than `auto` can be far slower, so only so many transitions are quick for them.
_QUICK_FOR_ANY_METHOD = 2000
_SOLVES_PER_LIMIT = 30


class MdpSolveRequest(ProblemRequest):
    method: Method = Field(default=Auto(), description="How to solve. Every method proves its error bound.")
    start: StartField = None
    limits: list[Limit] = Field(
        default=[],
        max_length=MOST_CONSTRAINTS,
        description="Limits on the model's `measures`, from `start`. The best policy may then be mixed.",
    )

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        check_fit(self.method, self.criterion)
        if self.limits:
            self.require_plain_start(self.start, "limits")
        return self

    def is_quick(self) -> bool:
        is_small = transition_count(self.model) <= _QUICK_FOR_ANY_METHOD
        if any(limit.periods for limit in self.limits):
            return False
        solves = 1 + _SOLVES_PER_LIMIT * len(self.limits)
        return self.are_quick(solves) and (is_small or self.method.type in ("auto", "backward_induction"))


@Task
def solve(request: MdpSolveRequest, parent: Solution | None) -> Solution:
    """Find the optimal values and policy of a Markov decision process, with a proven error bound."""
    problem, method, tolerance = request.problem(), request.method, request.tolerance
    origin = read_start(problem.model, request.start, problem.is_idle(0))
    weights = _state_weights(problem.model, method) if isinstance(method, LinearProgram) else None
    start = parent.start_for(problem) if parent else None
    if request.limits:
        return _within_limits(request, Pricer(problem, origin, method, start), weights)
    with progress.portion(0, 1 if problem.uncertainty is None else 0.6):
        optimum = problem.solve(tolerance, method, helpful_start(problem, method, start, tolerance))
    with progress.portion(0.6, 1):
        robustness = problem.uncertainty and Robustness.of(problem, optimum.pairs, optimum, tolerance)
    return Solution.of(
        problem,
        optimum,
        tolerance,
        origin,
        robustness=robustness,
        occupancy=_occupancy(problem, optimum.pairs, optimum, weights),
        measures=shown_measures(measure(problem, optimum.pairs, origin, tolerance)),
    )


def _within_limits(request: MdpSolveRequest, pricer: Pricer, weights: FloatArray | None) -> Solution:
    problem, model, tolerance = pricer.problem, pricer.problem.model, request.tolerance
    constraints = Constraints.of(problem, request.limits)
    policy, own, measures, interval, prices = solve_constrained(pricer, constraints, tolerance)
    return Solution.of(
        problem,
        own,
        tolerance,
        pricer.start,
        is_on_target=interval[1] - interval[0] <= tolerance,
        occupancy=_occupancy(problem, policy, own, weights),
        measures=shown_measures(measures),
        mixed=shown_mixture(problem, policy) or {},
        interval=sorted(map(model.in_user_sign, interval)),
        shadow_prices=constraints.by_limit(model.sign * prices, request.limits),
    )


def _state_weights(model: FiniteMdp, method: LinearProgram) -> FloatArray:
    if method.state_weights is None:
        return read_start(model, None, model.is_end)
    with located("/method/state_weights"):
        return read_weights(model, method.state_weights)


def _occupancy(
    problem: Problem, policy: Policy, own: Optimum, weights: FloatArray | None
) -> FloatArray | None:
    """An optimal policy's visits are an optimal dual solution, and agree with the policy that is shown."""
    if weights is None:
        return None
    if isinstance(problem.criterion, Average):
        long_run = problem.long_run(policy, weights)
        return None if long_run is None else problem.model.shown(long_run.shares)
    augmented = problem.following(policy)
    bellman, is_finite = problem.bellman_of(augmented), ~np.isnan(problem.scenario_mean(own.values))
    chain, weights = augmented.model, augmented.spread(weights * is_finite)
    if problem.uncertainty is not None:
        _, rows = bellman.reply(augmented.lift(own.values, bellman.discount), np.arange(chain.pair_count))
        chain = replace(chain, rows=rows)
    visits = augmented.by_state(expected_visits(chain, weights, bellman.discount))
    return np.asarray(problem.model.shown(visits) / problem.step_rate)
