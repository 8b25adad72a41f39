"""A model given as arrays."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, user_numbers
from solvers.core.errors import InputError, located
from solvers.core.limits import check_size
from solvers.mdp.models.base import Form, ModelSpec
from solvers.mdp.models.finite import FiniteMdp

# What marks an unavailable action in the library, beside NaN.
_WORST = {"rewards": -np.inf, "costs": np.inf}


@dataclass(frozen=True, eq=False)
class _SparseBlocks:
    """A list of SciPy matrices, which stands for an array of three indices."""

    rows: sparse.csr_array  # The matrices, one above another.
    shape: tuple[int, ...]

    @classmethod
    def of(cls, blocks: list[Any]) -> Self:
        if len({block.shape for block in blocks}) > 1 or blocks[0].ndim != 2:
            raise InputError("Should be matrices of one shape")
        rows = sparse.csr_array(sparse.vstack(blocks, format="csr", dtype=np.float64))
        return cls(rows, (len(blocks), *blocks[0].shape))

    @property
    def size(self) -> int:
        return int(self.rows.nnz)


def _read_array(given: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if isinstance(given, _SparseBlocks):
        return given
    if isinstance(given, list) and given and all(map(sparse.issparse, given)):
        return _SparseBlocks.of(given)
    given = _with_null_rows_filled(given, 0 if info.field_name == "probabilities" else None)
    if info.field_name in _WORST:
        try:
            numbers = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            return validate(given)
        if (is_worst := numbers == _WORST[info.field_name]).any():
            given = np.where(is_worst, np.nan, numbers)
    return validate(given)


def _with_null_rows_filled(blocks: Any, filler: int | None) -> Any:
    if not isinstance(blocks, list) or not all(isinstance(block, list) for block in blocks):
        return blocks
    rows = [row for block in blocks for row in block]
    width = next((len(row) for row in rows if isinstance(row, list)), 0)
    if not width or not any(row is None for row in rows):
        return blocks
    check_size("transitions", len(rows) * width)
    filled = [filler] * width
    return [[filled if row is None else row for row in block] for block in blocks]


_Amounts = Annotated[FloatArray, user_numbers(1, 2, 3, nullable=True), WrapValidator(_read_array)]


class ArraysModel(ModelSpec):
    """Probabilities and rewards as arrays. States and actions are labelled 0, 1, 2 …"""

    type: Literal["arrays"] = "arrays"
    layout: Literal["action_state_next", "state_action_next"] = Field(
        description="The order of the three indices of `probabilities`."
    )
    probabilities: Annotated[FloatArray, user_numbers(3, nullable=True), WrapValidator(_read_array)] = Field(
        description="Transition probabilities. A row of zeros, or null, marks an unavailable action."
    )
    rewards: _Amounts | None = Field(
        default=None,
        description="Reward per step: as `[state][action]`, as `[state]`, or by next state too, laid out "
        "like `probabilities`. Null marks an unavailable action.",
    )
    costs: _Amounts | None = Field(default=None, description="Cost per step, in place of `rewards`.")

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if self.costs is not None:
            self.require_payoff()
        (states, actions), successors = self._row_numbers().shape, self.probabilities.shape[2]
        if states != successors:
            raise InputError(
                f"Read as {self.layout}, this has {states} states but {successors} next states. "
                "Check the `layout`.",
                "/probabilities",
            )
        name, amounts = self._amounts()
        if amounts.shape not in ((states,), (states, actions), self.probabilities.shape):
            raise InputError(
                f"Should be {states} rows (states) of {actions} numbers (actions), a number for each state, "
                "or an array of the shape of `probabilities`",
                f"/{name}",
            )
        if self.is_quickly_built():
            self.build()
        return self

    def require_payoff(self) -> None:
        if (self.rewards is None) == (self.costs is None):
            raise InputError("Give either `rewards` (to maximise) or `costs` (to minimise).", "/rewards")

    def transition_count(self) -> float:
        return self.probabilities.size

    def unedited(self, form: Form) -> FiniteMdp:
        name, amounts = self._amounts()
        numbers, rows = self._row_numbers(), _rows(self.probabilities)
        is_offered = (abs(rows) > 0).sum(axis=1)[numbers] > 0
        if is_by_outcome := len(amounts.shape) == 3:
            means = np.where(self._is_unavailable(rows)[numbers], np.nan, 0.0)
        else:
            means = np.broadcast_to(amounts.reshape(len(numbers), -1), numbers.shape)
        is_offered &= ~np.isnan(means)
        for state in np.flatnonzero(~is_offered.any(axis=1))[:1]:
            raise InputError(f"The state {state} has no available action. Give it one.", f"/{name}/{state}")
        states, actions = np.nonzero(is_offered)
        rewards, costs = (means[is_offered], None) if self.costs is None else (None, means[is_offered])
        with located("/probabilities"):
            model = FiniteMdp.from_pairs(states, actions, rows[numbers[is_offered]], rewards, costs)
        if not is_by_outcome:
            return model
        paid = _rows(amounts)[numbers[is_offered][model.outcome_pairs], model.successors]
        return model.paying(np.where(model.probabilities > 0, model.sign * paid, 0.0))

    def _is_unavailable(self, rows: Any) -> BoolArray:
        """Return, by row, whether the amounts by next state are null wherever it can lead."""
        name, amounts = self._amounts()
        owners, successors = (rows > 0).nonzero()
        is_null = ~np.isfinite(_rows(amounts)[owners, successors])
        is_unavailable = np.bincount(owners[~is_null], minlength=rows.shape[0]) == 0
        for outcome in np.flatnonzero(is_null & ~is_unavailable[owners])[:1]:
            block, row = divmod(owners[outcome], amounts.shape[1])
            raise InputError(
                "This outcome can happen, so it needs a number, unless its whole row is null.",
                f"/{name}/{block}/{row}/{successors[outcome]}",
            )
        return np.asarray(is_unavailable)

    def _row_numbers(self) -> Any:
        """Return, by state and action, its row among those of `probabilities`."""
        blocks, rows, _ = self.probabilities.shape
        numbers = np.arange(blocks * rows).reshape(blocks, rows)
        return numbers.T if self.layout == "action_state_next" else numbers

    def _amounts(self) -> tuple[str, Any]:
        if self.costs is not None:
            return "costs", self.costs
        return "rewards", np.zeros(self.probabilities.shape[2]) if self.rewards is None else self.rewards


def _rows(array: FloatArray | _SparseBlocks) -> Any:
    return array.rows if isinstance(array, _SparseBlocks) else array.reshape(-1, array.shape[2])
