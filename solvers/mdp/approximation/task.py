"""The task `approximate`."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numba.core.event import install_recorder
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.arrays import FloatArray, to_json
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.core.spec import Seed
from solvers.core.tables import is_table
from solvers.core.task import Task
from solvers.mdp.approximation.aggregation import Aggregation, aggregate
from solvers.mdp.approximation.approximate_lp import ApproximateLp, solve_approximate_lp
from solvers.mdp.approximation.clustering import GivenClustering, cluster
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.refinement import Reduced
from solvers.mdp.approximation.result import Approximation
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.learning.forward_adp import ForwardAdp, forward_adp
from solvers.mdp.models.criteria import Average, FiniteHorizon, Reach
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.specs import refuse_times, transition_count
from solvers.mdp.policies.grading import grade
from solvers.mdp.problem import Problem
from solvers.mdp.request import ProblemRequest
from solvers.mdp.results.robustness import Robustness

_QUICK_TRANSITIONS = 10_000  # A larger model would hold up the lane for quick jobs.
# Loading kernels and libraries may be most of a shorter run, so that is worth timing again.
_LONG_SECONDS = 3.0
# The fields of a model that open or close a way.
_EVENT_FIELDS = {"blocked", "blocked_actions", "blocked_states", "exits", "terminal_states"}

Method = Annotated[Aggregation | ApproximateLp | ForwardAdp, Field(discriminator="type")]
Output = TypeVar("Output")


class MdpApproximateRequest(ProblemRequest):
    method: Method = Field(
        default=Aggregation(), description="How to approximate. Every method proves its error bound."
    )
    compare: bool = Field(
        default=False, description="Also solve exactly, and report accuracy, reach, loss and the time ratios."
    )
    seed: Seed

    @model_validator(mode="after")
    def _check_method(self) -> Self:
        method, criterion = self.method, self.criterion
        if isinstance(criterion, Reach):
            raise InputError("The criterion reach has no approximate method. Use `solve`.", "/criterion/type")
        if isinstance(method, ApproximateLp) and isinstance(criterion, FiniteHorizon | Average):
            raise InputError(
                f"The approximate LP does not fit the criterion {criterion.type}. Use `aggregation`.",
                "/method/type",
            )
        solves_by_program = isinstance(method, Aggregation) and method.solver == "linear_program"
        if solves_by_program and isinstance(criterion, FiniteHorizon):
            raise InputError(
                "A finite horizon has no linear program. Leave this field out.", "/method/solver"
            )
        return self

    def is_quick(self) -> bool:
        size, method = transition_count(self.model), self.method
        fits = method.is_quick(size) if isinstance(method, ForwardAdp) else size <= _QUICK_TRANSITIONS
        return fits and super().is_quick()

    @classmethod
    def amended(cls, body: Any, patch: Any) -> Any:
        """An event's effects spread far, and only refinement follows them. The patch may still decline it."""
        match patch, body:
            case {"method": {"refine": _}}, _:
                return body
            case {"model": dict(changes)}, {"method": {"type": "aggregation" | "approximate_lp"} as method}:
                if changes.keys() & _EVENT_FIELDS:
                    return body | {"method": method | {"refine": True}}
        return body


@Task
def approximate(request: MdpApproximateRequest, parent: Approximation | None) -> Approximation:
    """Solve a Markov decision process through clusters of states, an approximate LP or forward ADP.

    The error bound is proven by a full backup. A derived job that refines repairs its parent's clusters.
    """
    problem, key = request.problem(), _clustering_key(request)
    model, method, carried = problem.model, request.method, None
    refuse_times(model, "approximate")
    if isinstance(request.criterion, FiniteHorizon):
        check_size("result_values", (request.criterion.horizon + 1) * model.state_count, "/criterion/horizon")
    # Only refinement ends at the same values from any clusters, as the request posted afresh must.
    if parent and key == parent.clustering_key and not isinstance(method, ForwardAdp) and method.refine:
        carried = parent.partition_for(model)
        if carried and isinstance(given := method.clustering, GivenClustering) and is_table(given.clusters):
            _partition(request, model)  # The table is still checked, and its columns are reported.
    if carried and isinstance(method, ApproximateLp):
        method = Aggregation()  # The parent's clusters and values are a better first round than a program.
    start = parent.start_for(problem) if parent else None
    solving_end = 0.7 if request.compare else 1.0
    with progress.portion(0, 0.3):
        clustering_seconds, partition = _timed(lambda: carried or _partition(request, model), request.compare)
    with progress.portion(0.3, solving_end):
        solving_seconds, (reduced, fields) = _timed(
            lambda: _solve(replace(problem), method, partition, request, start), request.compare
        )
    if request.compare:
        with progress.portion(solving_end, 1):
            exact_seconds, _ = _timed(lambda: replace(problem).solve(request.tolerance), True)
        fields |= _grades(problem, reduced.optimum, request.tolerance)
        fields["time_ratio"] = (clustering_seconds + solving_seconds) / exact_seconds
        fields["time_ratio_without_clustering"] = solving_seconds / exact_seconds
    # The end state stands alone, and so is the last cluster.
    cluster_count, clusters = reduced.partition.count - model.has_end, model.shown(reduced.partition.clusters)
    return Approximation.of(
        problem,
        replace(reduced.optimum, method=request.method.type),
        request.tolerance,
        refinement=reduced.cluster_counts and [count - model.has_end for count in reduced.cluster_counts],
        cluster_count=cluster_count,
        clusters=clusters,
        representatives=model.states[model.shown(reduced.representatives)],
        reduction_rate=1 - cluster_count / len(clusters),
        repaired=carried is not None,
        action_counts=model.shown(np.diff(model.first_pair)),
        clustering_key=key,
        **fields,
    )


def _clustering_key(request: MdpApproximateRequest) -> str:
    asked = request.method.model_dump(include={"type", "clustering"})
    return hashlib.sha256(to_json(asked)).hexdigest()


def _partition(request: MdpApproximateRequest, model: FiniteMdp) -> Partition:
    method = request.method
    if isinstance(method, Aggregation) or (isinstance(method, ApproximateLp) and method.needs_clusters):
        return cluster(model, method.clustering, request.seed)
    return Partition(np.arange(model.state_count), model.state_count)


def _solve(
    problem: Problem,
    method: Method,
    partition: Partition,
    request: MdpApproximateRequest,
    start: FloatArray | None,
) -> tuple[Reduced, dict[str, Any]]:
    """Return the answer, and the fields of the result that belong to this method."""
    if isinstance(method, Aggregation):
        return aggregate(problem, method, partition, request.tolerance, start), {}
    if isinstance(method, ApproximateLp):
        reduced, basis_size = solve_approximate_lp(problem, method, partition, request.tolerance)
        return reduced, {"basis_size": basis_size}
    optimum = forward_adp(problem, method, seed=request.seed, tolerance=request.tolerance, start=start)
    return Reduced(optimum, partition, partition.clusters), {}


def _grades(problem: Problem, found: Optimum, tolerance: float) -> dict[str, Any]:
    with progress.portion(1, 1):
        graded = grade(problem, found.pairs, tolerance=tolerance)
        robustness = problem.uncertainty and Robustness.of(problem, found.pairs, graded.own, tolerance)
    return {
        "accuracy": graded.accuracy,
        "reach": graded.reach,
        "loss": graded.loss,
        "optimal_values": problem.shown_values(graded.optimum.values),
        "robustness": robustness,
    }


def _timed(run: Callable[[], Output], is_reported: bool) -> tuple[float, Output]:
    """Return the seconds that a run takes once it is warm, and its output."""
    started = time.perf_counter()
    with install_recorder("numba:compiler_lock") as compilations:  # Loading from the cache counts too.
        output = run()
    seconds = time.perf_counter() - started
    if is_reported and (seconds < _LONG_SECONDS or compilations.buffer):
        with progress.portion(1, 1):
            seconds = min(seconds, _timed(run, False)[0])
    return seconds, output
