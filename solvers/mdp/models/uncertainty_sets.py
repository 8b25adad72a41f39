"""The sets in which a pair's true probabilities may lie. Nature picks from each pair's set separately."""

from typing import Annotated, Literal

from pydantic import Field

from solvers.core.spec import Spec


class _UncertaintySet(Spec):
    stance: Literal["worst", "best"] = Field(
        default="worst", description="Whether nature picks the probabilities against you or for you."
    )


class IntervalUncertainty(_UncertaintySet):
    """Each probability may be off by up to its `deviation`."""

    type: Literal["interval"] = "interval"


class BudgetUncertainty(_UncertaintySet):
    """As `interval`, but only so many of a pair's probabilities can be off at once (Bertsimas-Sim)."""

    type: Literal["budget"] = "budget"
    budget: float = Field(
        ge=0,
        description="The most that a pair's errors may sum to, each counted as a share of its `deviation`.",
    )


class L1Uncertainty(_UncertaintySet):
    """Probability may move among the successors that a pair lists."""

    type: Literal["l1"] = "l1"
    radius: float = Field(
        ge=0,
        description="The most that the absolute changes of a pair's probabilities may sum to: twice the "
        "probability moved. From 2 up, it is no limit.",
    )


class SamplingUncertainty(_UncertaintySet):
    """The probabilities were estimated from a table's `count`, and may be any that those counts allow."""

    type: Literal["sampling"] = "sampling"
    confidence: float = Field(
        default=0.95, gt=0, lt=1, description="The probability, over the data, that the truth is in the set."
    )


Uncertainty = Annotated[
    IntervalUncertainty | BudgetUncertainty | L1Uncertainty | SamplingUncertainty, Field(discriminator="type")
]
