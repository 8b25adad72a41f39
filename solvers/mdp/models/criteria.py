"""What is to be optimised: how the rewards of successive steps add up."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Spec
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import StateNumbers, read_state_numbers


class Discounted(Spec):
    """The discounted sum over an endless future."""

    type: Literal["discounted"] = "discounted"
    discount: float = Field(ge=0, lt=1, description="What a reward one step later is worth now, per unit.")

    @field_validator("discount", mode="before")
    @classmethod
    def _refuse_no_discount(cls, discount: object) -> object:
        if isinstance(discount, int | float) and discount == 1:
            raise InputError(
                "Should be less than 1. With no discount, use the criterion `total` if the process ends, "
                "`average` if it goes on, or `finite_horizon`."
            )
        return discount


class FiniteHorizon(Spec):
    """The sum over a fixed number of steps."""

    type: Literal["finite_horizon"] = "finite_horizon"
    horizon: int = Field(ge=1, le=10_000_000, description="The number of decisions, in steps.")
    discount: float = Field(
        default=1.0, ge=0, le=1, description="What a reward one step later is worth now, per unit."
    )
    terminal_values: StateNumbers | None = Field(
        default=None,
        description="What each state is worth at the horizon, in the model's reward or cost: a list in the "
        "order of `states`, an object by label, or a table with `state` and `value` (or the model's `reward` "
        "or `cost`). By default 0, or a formula's own.",
    )

    def final_values(self, model: FiniteMdp) -> FloatArray:
        """Return the values at the horizon, as rewards."""
        if self.terminal_values is None:
            own = 0.0 if model.horizon_values is None else model.horizon_values
            return np.where(model.is_terminal, 0.0, own)
        with located("/criterion/terminal_values"):
            values = model.sign * read_state_numbers(model, self.terminal_values, "value")
            for state in np.flatnonzero(model.is_terminal & (values != 0))[:1]:
                raise InputError(
                    f"The state {quote(model.states[state])} is terminal, so it is worth 0. "
                    "Put its value on the transitions into it."
                )
        return values


class Total(Spec):
    """The sum until a terminal state."""

    type: Literal["total"] = "total"


class Average(Spec):
    """The long-run mean per step."""

    type: Literal["average"] = "average"


Criterion = Annotated[Discounted | FiniteHorizon | Total | Average, Field(discriminator="type")]


def discount_of(criterion: Criterion) -> float:
    return criterion.discount if isinstance(criterion, Discounted | FiniteHorizon) else 1.0
