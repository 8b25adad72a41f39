"""Adaptive aggregation: split clusters until the values are proven, and then merge those of equal value.

One full backup of the values proves their error. Members of a cluster whose backed-up values differ do not
belong together, so the cluster is split by them, and the model of the clusters is solved again. Once no
cluster splits, the values are a fixed point.
"""

from dataclasses import dataclass, replace

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.reduction import Reducer
from solvers.mdp.exact.methods import Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import Average, Discounted, FiniteHorizon, Total
from solvers.mdp.problem import Problem

# A change spreads by one step a round. Past this many, or with this share of the states as clusters,
# refinement costs more than the finest partition does, and goes straight to it.
_MOST_ROUNDS, _LARGEST_CLUSTER_SHARE = 40, 0.5
# The share of the tolerance that differences within a cluster may use. More merges more, and proves less.
_WIDTH_SHARE = 0.25
_RELATIVE_ROUNDING = 1e-14  # Values that differ by less are not split apart.


@dataclass(frozen=True, eq=False)
class Reduced:
    optimum: Optimum
    partition: Partition
    representatives: IntArray
    cluster_counts: list[int] | None = None  # In each round.


class Refiner:
    def __init__(self, problem: Problem, solver: Method, tolerance: float) -> None:
        """`solver` is for the models of the clusters."""
        self._problem, self._solver, self._tolerance = problem, solver, tolerance
        self._reducer = Reducer(problem)
        self._width = _WIDTH_SHARE * tolerance / _steps(problem)

    def separated(self, partition: Partition) -> Partition:
        """Set apart the states that can share no cluster."""
        return partition.isolating(self._reducer.stands_alone)

    def solve(self, partition: Partition, start: FloatArray | None) -> tuple[FloatArray, IntArray]:
        """Return each state's value in the model of the clusters, and their representatives."""
        reduced, representatives = self._reducer.reduce(partition)
        if start is not None:
            start = np.tile(start[..., representatives], reduced.model.state_count // partition.count)
        values = reduced.solve(self._width / 2, self._solver, start).values
        return values[..., partition.clusters], representatives

    def unrefined(self, partition: Partition, values: FloatArray, representatives: IntArray) -> Reduced:
        """Prove the values of the first round, as they are."""
        found, backed_up = self._problem.certify(values)
        history = [_residual(self._problem, values, backed_up)]
        found = replace(found, iterations=found.iterations + 1, history=history)
        return Reduced(found, partition, representatives, [partition.count])

    def refined(self, partition: Partition, values: FloatArray) -> Reduced:
        """Go on from the clusters and values of a first round, by whatever method those were found."""
        problem, tolerance, state_count = self._problem, self._tolerance, self._problem.model.state_count
        counts: list[int] = []
        residuals: list[float] = []
        while True:
            found, backed_up = _check(problem, values, tolerance)
            counts.append(partition.count)
            residuals.append(_residual(problem, values, backed_up))
            if found and found.error_bound <= tolerance:
                break
            rounding = _RELATIVE_ROUNDING * float(np.nanmax(np.abs(values), initial=0))
            finer = partition.split(backed_up, max(self._width, rounding))
            is_gaining = partition.count < finer.count <= _LARGEST_CLUSTER_SHARE * state_count
            if len(counts) == _MOST_ROUNDS or not is_gaining:
                with progress.portion(1 - 0.8 ** (len(counts) - 1), 1):
                    found = problem.solve(_WIDTH_SHARE * tolerance, start=values)
                counts.append(state_count)
                residuals += found.history[-1:] or [0.0]
                break
            with progress.portion(1 - 0.8 ** (len(counts) - 1), 1 - 0.8 ** len(counts)):
                partition, (values, _) = finer, self.solve(finer, values)
        found = replace(found, iterations=found.iterations + len(counts), history=residuals)
        return replace(_merged(problem, found, tolerance), cluster_counts=counts)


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
    if isinstance(problem.criterion, Total):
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
