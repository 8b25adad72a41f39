"""A model given as dense arrays."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from solvers.core.arrays import FloatArray, user_numbers
from solvers.core.errors import InputError, located
from solvers.core.limits import check_size
from solvers.mdp.models.base import ModelSpec
from solvers.mdp.models.finite import FiniteMdp


class ArraysModel(ModelSpec):
    """Dense probabilities and rewards. States and actions are labelled 0, 1, 2 …"""

    type: Literal["arrays"] = "arrays"
    layout: Literal["action_state_next", "state_action_next"] = Field(
        description="The order of the three indices of `probabilities`."
    )
    probabilities: Annotated[FloatArray, user_numbers(3, nullable=True)] = Field(
        description="Transition probabilities. A row of zeros, or null, marks an unavailable action."
    )
    rewards: Annotated[FloatArray, user_numbers(2, nullable=True)] | None = Field(
        default=None, description="Reward per step as `[state][action]`; null marks an unavailable action."
    )
    costs: Annotated[FloatArray, user_numbers(2, nullable=True)] | None = Field(
        default=None, description="Cost per step as `[state][action]`, in place of `rewards`."
    )

    @field_validator("probabilities", mode="before")
    @classmethod
    def _fill_null_rows(cls, blocks: Any) -> Any:
        if not isinstance(blocks, list) or not all(isinstance(block, list) for block in blocks):
            return blocks
        rows = [row for block in blocks for row in block]
        width = next((len(row) for row in rows if isinstance(row, list)), 0)
        if not any(row is None for row in rows):
            return blocks
        check_size("transitions", len(rows) * width)
        zeros = [0] * width
        return [[zeros if row is None else row for row in block] for block in blocks]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if (self.rewards is None) == (self.costs is None):
            raise InputError("Give either `rewards` (to maximise) or `costs` (to minimise).", "/rewards")
        states, actions, successors = self._by_state().shape
        if states != successors:
            raise InputError(
                f"Read as {self.layout}, this has {states} states but {successors} next states. "
                "Check the `layout`.",
                "/probabilities",
            )
        name, amounts = self._amounts()
        if amounts.shape != (states, actions):
            raise InputError(f"Should be {states} rows (states) of {actions} numbers (actions)", f"/{name}")
        if self.is_quickly_built():
            self.build()
        return self

    def transition_count(self) -> float:
        return self.probabilities.size

    def unedited(self) -> FiniteMdp:
        name, amounts = self._amounts()
        probabilities = self._by_state()
        is_offered = ~np.isnan(amounts) & (np.abs(probabilities) > 0).any(axis=2)
        for state in np.flatnonzero(~is_offered.any(axis=1))[:1]:
            raise InputError(f"The state {state} has no available action. Give it one.", f"/{name}/{state}")
        states, actions = np.nonzero(is_offered)
        rewards, costs = (amounts[is_offered], None) if self.costs is None else (None, amounts[is_offered])
        with located("/probabilities"):
            return FiniteMdp.from_pairs(states, actions, probabilities[is_offered], rewards, costs)

    def _by_state(self) -> FloatArray:
        return self.probabilities.swapaxes(0, 1) if self.layout == "action_state_next" else self.probabilities

    def _amounts(self) -> tuple[str, FloatArray]:
        return ("rewards", np.asarray(self.rewards)) if self.costs is None else ("costs", self.costs)
