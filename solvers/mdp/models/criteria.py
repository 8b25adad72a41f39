"""What is to be optimised: how the rewards of successive steps add up."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, field_validator

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Spec
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import State, StateNumbers, mark_states, read_state_numbers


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


def _as_list(given: object) -> object:
    return given.tolist() if isinstance(given, np.ndarray) else given


_States = Annotated[list[State], BeforeValidator(_as_list)]


class Reach(Spec):
    """The probability of ever reaching a target. The model needs no reward or cost."""

    type: Literal["reach"] = "reach"
    targets: _States = Field(min_length=1, description="Labels, or a formula model's variables by name.")
    avoid: _States = Field(default=[], description="States after which no target counts.")
    sense: Literal["max", "min"] = Field(
        default="max", description="Whether to make that probability as high or as low as it can be."
    )

    def marks(self, model: FiniteMdp) -> tuple[BoolArray, BoolArray]:
        """Return, by state, whether it is a target, and whether it is to be avoided."""
        with located("/criterion"):
            is_target = mark_states(model, self.targets, "/targets")
            is_avoided = mark_states(model, self.avoid, "/avoid")
            for state in np.flatnonzero(is_target & is_avoided)[:1]:
                raise InputError(
                    f"The state {quote(model.states[state])} is a target too. List it only once.", "/avoid"
                )
        return is_target, is_avoided


# Those that add up rewards or costs, and all of them.
PaidCriterion = Annotated[Discounted | FiniteHorizon | Total | Average, Field(discriminator="type")]
Criterion = Annotated[Discounted | FiniteHorizon | Total | Average | Reach, Field(discriminator="type")]


def discount_of(criterion: Criterion) -> float:
    return criterion.discount if isinstance(criterion, Discounted | FiniteHorizon) else 1.0
