"""Aggregation: solve on representatives, lift the values to all states, and refine.

One full backup of the lifted values proves their error. Members of a cluster whose backed-up values differ
do not belong together, so the cluster is split by them; once no cluster splits, the values are a fixed point.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.spec import Spec
from solvers.mdp.approximation.clustering import Clustering
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.reduction import Reducer
from solvers.mdp.criteria import Average, Discounted, FiniteHorizon, Total
from solvers.mdp.exact.methods import Auto, LinearProgram
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.problem import Problem

# News travels one step a round. Past this many, or with this share of the states as clusters, refinement
# costs more than the finest partition does, and goes straight to it.
_MOST_ROUNDS = 40
_LARGEST_CLUSTER_SHARE = 0.5
# The share of the tolerance that differences within a cluster may use up.
_WIDTH_SHARE = 0.25
_RELATIVE_ROUNDING = 1e-14


class Aggregation(Spec):
    """Gives all the states of a cluster one value: that of its representative, in a model of the clusters."""

    type: Literal["aggregation"] = "aggregation"
    clustering: Clustering | None = Field(
        default=None, description="How to group the states. By default, a way that suits the model's size."
    )
    solver: Literal["policy_iteration", "linear_program"] = Field(
        default="policy_iteration", description="How to solve the model of the clusters."
    )
    refine: bool = Field(
        default=True,
        description="Split clusters until the tolerance is met, then merge those of equal value.",
    )


@dataclass(frozen=True, eq=False)
class Reduced:
    optimum: Optimum
    partition: Partition
    representatives: IntArray


def aggregate(
    problem: Problem, method: Aggregation, partition: Partition, tolerance: float, start: FloatArray | None
) -> tuple[Reduced, list[int]]:
    """Return the answer, and the number of clusters in each round."""
    reducer, state_count = Reducer(problem), problem.model.state_count
    partition = partition.isolating(reducer.stands_alone)
    solver = LinearProgram() if method.solver == "linear_program" else Auto()
    width = _WIDTH_SHARE * tolerance / _steps(problem)
    counts: list[int] = []
    residuals: list[float] = []
    while True:
        reduced, representatives = reducer.reduce(partition)
        if start is not None:
            start = np.tile(start[..., representatives], reduced.model.state_count // partition.count)
        with progress.portion(1 - 0.8 ** len(counts), 1 - 0.8 ** (len(counts) + 1)):
            values = reduced.solve(width / 2, solver, start).values[..., partition.clusters]
        found, backed_up = _check(problem, values, tolerance if method.refine else np.inf)
        counts.append(partition.count)
        residuals.append(_residual(problem, values, backed_up))
        if found and (found.error_bound <= tolerance or not method.refine):
            break
        rounding = _RELATIVE_ROUNDING * float(np.nanmax(np.abs(values), initial=0))
        finer, start = partition.split(backed_up, max(width, rounding)), values
        is_gaining = partition.count < finer.count <= _LARGEST_CLUSTER_SHARE * state_count
        if len(counts) == _MOST_ROUNDS or not is_gaining:
            with progress.portion(1 - 0.8 ** len(counts), 1):
                found = problem.solve(_WIDTH_SHARE * tolerance, start=values)
            counts.append(state_count)
            residuals += found.history[-1:] or [0.0]
            break
        partition = finer
    found = replace(found, iterations=found.iterations + len(counts), method=method.type, history=residuals)
    if method.refine:
        return _merged(problem, found, tolerance), counts
    return Reduced(found, partition, representatives), counts


def _steps(problem: Problem) -> float:
    """How many times, roughly, a residual adds to the error."""
    match problem.criterion:
        case Discounted(discount=discount):
            return 1 / (1 - discount)
        case FiniteHorizon(horizon=horizon):
            return horizon + 1
        case Total():
            return problem.model.state_count
    return 1


def _check(problem: Problem, values: FloatArray, tolerance: float) -> tuple[Optimum | None, FloatArray]:
    """Back up every state. Under `total`, skip the costly proof for values that are plainly off."""
    if isinstance(problem.criterion, Total) and tolerance < np.inf:
        backed_up, _ = problem.backup(values)
        if _residual(problem, values, backed_up) > 2 * tolerance:
            return None, backed_up
    return problem.certify(values)


def _residual(problem: Problem, values: FloatArray, backed_up: FloatArray) -> float:
    changes = np.nan_to_num(backed_up - values)
    return float(np.ptp(changes) if isinstance(problem.criterion, Average) else np.abs(changes).max())


def _merged(problem: Problem, found: Optimum, tolerance: float) -> Reduced:
    """Merge the states whose values agree within what the tolerance has left, and add that to the bound."""
    model = problem.model
    partition = Partition.of(np.zeros(model.state_count, dtype=np.int64)).isolating(model.is_terminal)
    width = _WIDTH_SHARE * max(tolerance - found.error_bound, 0.0)
    partition = partition.split(found.values, width)
    if isinstance(found.gain, np.ndarray):
        partition = partition.split(found.gain, width)
    representatives = partition.representatives(model.attributes)
    values = found.values[..., representatives[partition.clusters]]
    moved = float(np.nanmax(np.abs(values - found.values), initial=0))
    bound = np.nextafter(found.error_bound + moved, np.inf) if moved else found.error_bound
    return Reduced(replace(found, values=values, error_bound=float(bound)), partition, representatives)
