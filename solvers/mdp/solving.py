"""The task `solve`."""

from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import located
from solvers.core.task import Task
from solvers.mdp.exact.auto.gauss_seidel import SHALLOW
from solvers.mdp.exact.graphs import Predecessors
from solvers.mdp.exact.long_run.distribution import expected_visits
from solvers.mdp.exact.methods import Auto, LinearProgram, Method, check_fit
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import measure
from solvers.mdp.models.criteria import Average, Discounted, Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.specs import transition_count
from solvers.mdp.models.start import StartField, read_start, read_weights
from solvers.mdp.problem import Problem
from solvers.mdp.request import ProblemRequest
from solvers.mdp.results.robustness import Robustness
from solvers.mdp.results.solution import Solution, shown_measures

# Other methods than `auto` can be far slower, so only so many transitions are quick for them.
_QUICK_FOR_ANY_METHOD = 2000


class MdpSolveRequest(ProblemRequest):
    method: Method = Field(default=Auto(), description="How to solve. Every method proves its error bound.")
    start: StartField = None

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        check_fit(self.method, self.criterion)
        return self

    def is_quick(self) -> bool:
        is_small = transition_count(self.model) <= _QUICK_FOR_ANY_METHOD
        return super().is_quick() and (is_small or self.method.type in ("auto", "backward_induction"))


@Task
def solve(request: MdpSolveRequest, parent: Solution | None) -> Solution:
    """Find the optimal values and policy of a Markov decision process, with a proven error bound."""
    problem, method, tolerance = request.problem(), request.method, request.tolerance
    origin = read_start(problem.model, request.start, problem.is_idle(0))
    weights = _state_weights(problem.model, method) if isinstance(method, LinearProgram) else None
    start = parent.start_for(problem) if parent else None
    if isinstance(method, Auto):
        start = helpful_start(problem, start, tolerance)
    with progress.portion(0, 1 if problem.uncertainty is None else 0.6):
        optimum = problem.solve(tolerance, method, start)
    with progress.portion(0.6, 1):
        robustness = problem.uncertainty and Robustness.of(problem, optimum.pairs, optimum, tolerance)
    occupancy = None if weights is None else _occupancy(problem, optimum, weights)
    measures = shown_measures(measure(problem, optimum.pairs, origin, tolerance))
    return Solution.of(
        problem,
        optimum,
        tolerance,
        origin,
        robustness=robustness,
        occupancy=problem.model.shown(occupancy),
        measures=measures,
    )


def helpful_start(problem: Problem, start: FloatArray | None, tolerance: float) -> FloatArray | None:
    """Drop a start for `auto` that is out of date, if the way to a terminal state is long.

    From nothing, Gauss-Seidel carries the values outward from the goal in a few sweeps. From stale values, a
    change spreads by only a few states an iteration.
    """
    model = problem.model
    suits_gauss_seidel = isinstance(problem.criterion, Discounted | Total) and problem.uncertainty is None
    if start is None or not suits_gauss_seidel or not model.is_terminal.any():
        return start
    if np.abs(problem.backup(start)[0] - start).max() <= 2 * tolerance:
        return start
    _, depths = Predecessors.of(model).search(model.is_terminal)
    return start if depths.max() < SHALLOW else None


def _state_weights(model: FiniteMdp, method: LinearProgram) -> FloatArray:
    if method.state_weights is None:
        return read_start(model, None, model.is_end)
    with located("/method/state_weights"):
        return read_weights(model, method.state_weights)


def _occupancy(problem: Problem, optimum: Optimum, weights: FloatArray) -> FloatArray | None:
    """An optimal policy's visits are an optimal dual solution, and agree with the policy that is shown."""
    if isinstance(problem.criterion, Average):
        long_run = problem.long_run(optimum.pairs, weights)
        return None if long_run is None else long_run.shares
    augmented, bellman = problem.following(optimum.pairs), problem.bellman
    is_finite = ~np.isnan(problem.scenario_mean(optimum.values))
    chain, weights = augmented.model, augmented.spread(weights * is_finite)
    if problem.uncertainty is not None:
        values = augmented.lift(optimum.values, bellman.discount)
        _, rows = problem.bellman_of(augmented).reply(values, np.arange(chain.pair_count))
        chain = replace(chain, rows=rows)
    return augmented.by_state(expected_visits(chain, weights, bellman.discount)) / problem.step_rate
