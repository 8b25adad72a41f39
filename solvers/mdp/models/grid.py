"""A city of square cells, to be left by the cheapest way."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, located
from solvers.core.limits import check_size
from solvers.mdp.models.base import ANY_FORM, Form, ModelSpec, without_states
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, offsets

Cell = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=2, max_length=2)]

MOVES = {"north": (-1, 0), "south": (1, 0), "west": (0, -1), "east": (0, 1)}
_MOST_CELLS = 2**26  # Their outcomes can still be numbered in 32 bits.


class GridModel(ModelSpec):
    """Each move costs 1, and a wall stops it. States are labelled `"row,column"`."""

    type: Literal["grid"] = "grid"
    rows: int = Field(ge=1, le=_MOST_CELLS, description="Height, in cells. Row 0 is the northernmost.")
    columns: int = Field(ge=1, le=_MOST_CELLS, description="Width, in cells. Column 0 is the westernmost.")
    exits: list[Cell] = Field(description="Terminal cells, each as `[row, column]`.")
    blocked: list[Cell] = Field(default=[], description="Cells that are walls, each as `[row, column]`.")
    slip: float = Field(
        default=0.0,
        ge=0,
        le=1,
        description="Probability that a uniformly random move replaces the chosen one.",
    )
    deviation: float | None = Field(
        default=None,
        ge=0,
        description="For `interval` and `budget` uncertainty: how far the probability of each of the four "
        "moves may be off. At most the least of them, `slip` / 4.",
    )

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        check_size("states", self.rows * self.columns, "/rows")
        check_size("transitions", self.transition_count(), "/rows")
        if self.rows * self.columns > _MOST_CELLS:
            raise InputError(f"A grid can have at most {_MOST_CELLS:,} cells.", "/rows")
        if (self.deviation or 0) > (least := self.slip / len(MOVES)) * (1 + 1e-9):
            raise InputError(
                f"This is above {least:g}, the probability of each slip, which cannot fall below 0. "
                "Lower it, or raise `slip`.",
                "/deviation",
            )
        exits = set(map(tuple, self.exits))
        for name, cells in (("exits", self.exits), ("blocked", self.blocked)):
            for position, (row, column) in enumerate(cells):
                if row >= self.rows or column >= self.columns:
                    corner = f"[{self.rows - 1}, {self.columns - 1}]"
                    raise InputError(
                        f"This is outside the grid, which ends at {corner}.", f"/{name}/{position}"
                    )
                if name == "blocked" and (row, column) in exits:
                    raise InputError("This cell is an exit too. List it only once.", f"/blocked/{position}")
        if self.is_quickly_built():
            self.build()
        return self

    def transition_count(self) -> float:
        return self.rows * self.columns * len(MOVES) * (len(MOVES) if self.slip else 1)

    def build(self, form: Form = ANY_FORM) -> FiniteMdp:
        model = super().build(form)
        return replace(model, attribute_source=partial(_attributes, model))

    def unedited(self, form: Form) -> FiniteMdp:
        is_exit, is_wall = self._marked(self.exits), self._marked(self.blocked)
        row, column = np.divmod(np.flatnonzero(~is_exit).astype(np.int32), self.columns)
        down, right = np.array(list(MOVES.values()), dtype=np.int32).T
        targets = (row[:, None] + down).clip(0, self.rows - 1) * self.columns
        targets += (column[:, None] + right).clip(0, self.columns - 1)
        count = len(MOVES)
        shares = (1 - self.slip) * np.eye(count) + self.slip / count if self.slip else np.ones((count, 1))
        columns = [f",{column}" for column in range(self.columns)]
        labels = [row + column for row in map(str, range(self.rows)) for column in columns]
        model = FiniteMdp(
            states=np.array(labels, dtype=object),
            actions=np.array(list(MOVES), dtype=object),
            first_pair=offsets(np.where(is_exit, 0, count)),
            pair_actions=np.tile(np.arange(count, dtype=np.int32), len(targets)),
            rows=Rows.of(
                np.arange(targets.size + 1, dtype=np.int32) * shares.shape[1],
                np.tile(targets, shares.shape[1]).ravel(),
                np.tile(shares.ravel(), len(targets)),
            ),
            rewards=np.full(targets.size, -1.0),
            sign=-1.0,
            deviations=None
            if self.deviation is None
            else np.full(targets.size * shares.shape[1], self.deviation),
        )
        with located("/blocked"):
            return without_states(model, is_wall)

    def _marked(self, cells: list[Cell]) -> np.ndarray:
        is_marked = np.zeros(self.rows * self.columns, dtype=bool)
        is_marked[[row * self.columns + column for row, column in cells]] = True
        return is_marked


def cell_positions(labels: np.ndarray) -> IntArray:
    """Return the row and the column of each of a grid's states."""
    return np.array(",".join(labels).split(","), dtype=np.int64).reshape(-1, 2)


def _attributes(model: FiniteMdp) -> FloatArray:
    """The distances to the two nearest exits, and the angle in radians that they subtend."""
    from scipy.spatial import KDTree

    cells = cell_positions(model.states)
    exits = cells[model.is_terminal & ~model.is_end]
    if not len(exits):
        return np.zeros((len(cells), 3))
    _, nearest = KDTree(exits).query(cells, k=[1, min(2, len(exits))])
    first, second = exits[nearest[:, 0]] - cells, exits[nearest[:, 1]] - cells
    cross = first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]
    angles = np.arctan2(np.abs(cross), (first * second).sum(axis=1))
    if len(exits) > 1:
        angles[model.is_terminal] = np.pi
    return np.column_stack([np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1), angles])
