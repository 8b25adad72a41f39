"""What is to be optimised: how the rewards of successive steps add up."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.core.arrays import FloatArray, user_numbers
from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Spec
from solvers.core.tables import Table, TableField, loaded
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import read_states


class Discounted(Spec):
    """The discounted sum over an endless future."""

    type: Literal["discounted"] = "discounted"
    discount: float = Field(ge=0, lt=1, description="What a reward one step later is worth now, per unit.")


def _form(values: Any) -> str:
    """Tell a list of numbers, numbers by label and a table apart, so that only one form reports faults."""
    if isinstance(values, dict):
        is_table = isinstance(values.get("dataset"), str) or any(np.ndim(cell) for cell in values.values())
        return "table" if is_table else "by_label"
    is_rows = isinstance(values, list) and values and isinstance(values[0], dict)
    return "table" if is_rows or isinstance(values, Table | Spec) else "in_order"


# A number for each state: a list in the order of `states`, an object by label, or a table.
StateNumbers = Annotated[
    Annotated[FloatArray, user_numbers(1), Tag("in_order")]
    | Annotated[dict[str, float], Tag("by_label")]
    | Annotated[TableField, Tag("table")],
    Discriminator(_form),
]


def read_state_numbers(model: FiniteMdp, given: StateNumbers, column: str) -> FloatArray:
    """Return a number for each state: 0 for one that is left out."""
    if isinstance(given, np.ndarray):
        if len(given) != model.state_count:
            raise InputError(
                f"Should be {model.state_count} numbers, one for each state that is not blocked, "
                f"not {len(given)}. An object by label can leave states out."
            )
        return given.copy()
    table = (
        Table({"state": list(given), column: list(given.values())})
        if isinstance(given, dict)
        else loaded(given)
    )
    if column == "value":
        table = table.renamed({model.objective: column})
    states = read_states(model, table)
    for state in np.flatnonzero(np.bincount(states[states >= 0]) > 1)[:1]:
        raise InputError(f"The state {quote(model.states[state])} is listed twice. Keep one of its rows.")
    numbers = np.zeros(model.state_count)
    numbers[states[states >= 0]] = table.numbers(column)[states >= 0]
    return numbers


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
            return np.where(
                model.is_terminal, 0.0, 0.0 if model.horizon_values is None else model.horizon_values
            )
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
