"""Hard aggregation: solve the model of the clusters, and give each state its cluster's value."""

from typing import Literal

from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.spec import Spec
from solvers.mdp.approximation.clustering import Clustering
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.approximation.refinement import Reduced, Refiner
from solvers.mdp.exact.methods import Auto, LinearProgram
from solvers.mdp.problem import Problem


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


def aggregate(
    problem: Problem, method: Aggregation, partition: Partition, tolerance: float, start: FloatArray | None
) -> Reduced:
    refiner = Refiner(problem, LinearProgram() if method.solver == "linear_program" else Auto(), tolerance)
    partition = refiner.separated(partition)
    with progress.portion(0, 0.2):
        values, representatives = refiner.solve(partition, start)
    if not method.refine:
        return refiner.unrefined(partition, values, representatives)
    with progress.portion(0.2, 1):
        return refiner.refined(partition, values)
