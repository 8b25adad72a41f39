"""The answer of an approximate method."""

from typing import Any

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatTable, Ints, Labels
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.results.solution import Solution


class Approximation(Solution):
    """Approximate values and their greedy policy, with a bound on the values' error from a full backup."""

    headline = (*Solution.headline, "loss", "accuracy", "cluster_count")

    cluster_count: int = Field(description="The number of clusters. A method that uses none has one a state.")
    clusters: Ints = Field(description="Each state's cluster, numbered from 0.")
    representatives: Labels = Field(
        description="For each cluster, the label of the state that stands for it."
    )
    reduction_rate: float = Field(description="1 − clusters / states.")
    refinement: list[int] | None = Field(
        default=None,
        description="Under `aggregation` or `refine`, the number of clusters in each round, before merging.",
    )
    basis_size: int | None = Field(
        default=None,
        description="Under `approximate_lp`, the number of independent functions; null after a repair.",
    )
    repaired: bool = Field(description="Whether the clusters were carried over from the parent job.")
    accuracy: float | None = Field(
        default=None, description="With `compare`: the share of states whose action is optimal."
    )
    reach: float | None = Field(
        default=None, description="With `compare`: the share of states from which the policy surely ends."
    )
    loss: float | None = Field(
        default=None,
        description="With `compare`: the most that the policy loses against the optimum, in reward or cost "
        "(under `average`, per step). Null if that is infinite, or if the policy is too slow to end.",
    )
    optimal_values: FloatTable | None = Field(
        default=None, description="With `compare`: the exact values, laid out like `values`."
    )
    time_ratio: float | None = Field(
        default=None, description="With `compare`: the seconds of this method over those of the exact solver."
    )
    time_ratio_without_clustering: float | None = Field(
        default=None, description="With `compare`: the same, leaving out the time to find the first clusters."
    )
    action_counts: Ints = Field(exclude=True, description="How many actions each state has.")
    clustering_key: str = Field(
        exclude=True, description="A digest of how the first clusters were asked for."
    )

    def columns(self) -> dict[str, Any]:
        return super().columns() | {"cluster": self.clusters, "optimal_value": self.optimal_values}

    def partition_for(self, model: FiniteMdp) -> Partition | None:
        """On-line repair: carry these clusters over to a changed model, unless most of it has changed.

        A state that is new, or has gained or lost an action, stands alone.
        """
        positions = self.state_index.find(model.states)
        is_changed = (
            (positions < 0) | model.is_end | (self.action_counts[positions] != np.diff(model.first_pair))
        )
        if is_changed.mean() >= 0.5:
            return None
        return Partition.of(self.clusters[positions]).isolating(is_changed)
