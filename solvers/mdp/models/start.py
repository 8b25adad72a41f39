"""Where the process starts: in one state, or in any with given weights."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.core.arrays import BoolArray, FloatArray, user_numbers
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Label
from solvers.core.tables import TableField, is_table
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import StateNumbers, find_state, read_state_numbers
from solvers.mdp.models.variables import Variables


def _form(given: Any) -> str:
    if isinstance(given, dict):
        has_columns = (
            len(given) > 1
            and "state" in map(str.lower, map(str, given))
            and all(isinstance(cells, list | tuple | np.ndarray) for cells in given.values())
        )
        return "table" if has_columns or isinstance(given.get("dataset"), str) else "by_name"
    if is_table(given) or (isinstance(given, list) and given and isinstance(given[0], dict)):
        return "table"
    return "in_order" if isinstance(given, list | np.ndarray) else "one_label"


Start = Annotated[
    Annotated[Label, Tag("one_label")]
    | Annotated[dict[str, float | list[float]], Tag("by_name")]
    | Annotated[FloatArray, user_numbers(1), Tag("in_order")]
    | Annotated[TableField, Tag("table")],
    Discriminator(_form),
]
StartField = Annotated[
    Start | None,
    Field(
        description="Where the process starts: a label, a formula model's variables by name, or weights, as "
        "a list in the order of `states`, an object by label, or a table with `state` and `weight`. By "
        "default, any state with equal probability.",
    ),
]


def read_start(model: FiniteMdp, given: Start | None, is_idle: BoolArray) -> FloatArray:
    """Return each state's probability. One that `is_idle` has no action at time 0, and can have none."""
    if given is None:
        weights = 1.0 * ~(is_idle | model.is_end)
    elif isinstance(given, int | str) or (isinstance(given, dict) and _has_variables(model, given)):
        weights = 1.0 * (np.arange(model.state_count) == find_state(model, given, "/start"))
    else:
        with located("/start"):
            weights = read_weights(model, given)  # type: ignore[arg-type]
    refuse_idle(model, is_idle & ((weights > 0) | ~weights.any()))
    return np.asarray(weights / weights.sum())


def refuse_idle(model: FiniteMdp, is_idle_start: BoolArray) -> None:
    for state in np.flatnonzero(is_idle_start)[:1]:
        raise InputError(
            f"The state {quote(model.states[state])} has no action at time 0, so nothing can start there.",
            "/start",
        )


def read_weights(model: FiniteMdp, given: StateNumbers) -> FloatArray:
    weights = read_state_numbers(model, given, "weight")
    if weights.min() < 0 or not 1e-100 <= weights.max() <= 1e100:
        raise InputError("No weight can be negative, and the largest should be between 1e-100 and 1e100.")
    return weights


def _has_variables(model: FiniteMdp, given: dict[str, Any]) -> bool:
    """Whether an object names a state by its variables. A label that has variables is no variable's name."""
    return Variables.of(model.states) is not None and not any("=" in name for name in given)
