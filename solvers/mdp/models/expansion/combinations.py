"""Every combination of some variables' points. The first variable changes the most slowly."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError
from solvers.core.threads import blocks, parallel_map
from solvers.formulas import Formula, Variable
from solvers.formulas.entries import entry_names
from solvers.mdp.models.expansion.variables import OnGrid
from solvers.mdp.models.variables import LARGEST_WHOLE, number_label

# Numbers in one step of an evaluation: few enough that its temporaries stay in the cache.
BLOCK = 2**16
MOST_COMBINATIONS, _MOST_ENTRIES = 2**31 - 1, 64
_ROUNDING = 1e-9  # A number this near to a point is that point.


class Axis(NamedTuple):
    """The points of one entry: `size` whole numbers from `low`, unless it has a `grid`."""

    low: float
    size: int
    grid: OnGrid | None = None

    def at(self, places: Any) -> FloatArray:
        return np.asarray(self.low + places if self.grid is None else self.grid.points[places])

    def locate(self, exact: FloatArray) -> tuple[FloatArray | IntArray, FloatArray | None, BoolArray]:
        """Return each number's point or the one below, its share of the way on, and if it is inside."""
        if self.grid is None:
            places = np.rint(exact)
            is_whole = np.abs(exact - places) <= _ROUNDING
            places -= self.low
            return places, None, is_whole & (places >= 0) & (places < self.size)
        points = self.grid.points
        below = (np.searchsorted(points, exact, side="right") - 1).clip(0, self.size - 1)
        above = np.minimum(below + 1, self.size - 1)
        rise, rest = exact - points[below], np.abs(points[above] - exact)
        is_at_point = np.minimum(np.abs(rise), rest) <= _ROUNDING
        shares = np.where(is_at_point, 0.0, rise / (rise + rest))
        places = np.where(is_at_point & (rest < np.abs(rise)), above, below)
        return places, shares, is_at_point | ((exact > points[0]) & (exact < points[-1]))


def axes_of(variables: Mapping[str, Variable], pointer: str) -> dict[str, Axis]:
    axes = {}
    for name, variable in variables.items():
        grid = variable if isinstance(variable, OnGrid) else None
        for field, limit in () if grid else (("min", variable.low), ("max", variable.high)):
            if not (np.abs(limit) <= LARGEST_WHOLE).all() or (limit % 1 != 0).any():
                raise InputError(
                    f"This needs a whole number of size up to {LARGEST_WHOLE:g}. For others, use `values`.",
                    f"{pointer}/{name}/{field}",
                )
        for entry, low, high in zip(
            entry_names(name, variable.shape), variable.low.flat, variable.high.flat, strict=True
        ):
            axes[entry] = Axis(low, len(grid.points) if grid else max(int(high - low) + 1, 1), grid)
    if len(axes) > _MOST_ENTRIES or math.prod(axis.size for axis in axes.values()) > MOST_COMBINATIONS:
        raise InputError(
            f"These variables have over {MOST_COMBINATIONS:,} combinations or {_MOST_ENTRIES} entries. "
            "Narrow their ranges, or solve this as a control problem.",
            pointer,
        )
    return axes


class Combinations:
    """An array by combination has a dimension for each entry that can vary, of length 1 where it does not."""

    def __init__(self, axes: Mapping[str, Axis]) -> None:
        self.axes = dict(axes)
        varying = [name for name, axis in axes.items() if axis.size > 1]
        self._dimensions = {name: dimension for dimension, name in enumerate(varying)}
        self.shape = tuple(axes[name].size for name in varying) or (1,)
        self.count = math.prod(self.shape)

    @cached_property
    def strides(self) -> dict[str, int]:
        """What a step along each axis adds to the number of a combination."""
        return {name: math.prod(self.shape[self._dimensions.get(name, 0) + 1 :]) for name in self.axes}

    def places(self, name: str, numbers: Any) -> Any:
        return numbers // self.strides[name] % self.axes[name].size

    def at(self, numbers: IntArray, names: Iterable[str]) -> dict[str, FloatArray]:
        """Return some entries' values in the combinations of these numbers."""
        return {name: self.axes[name].at(self.places(name, numbers)) for name in names}

    def along(self, name: str, array: np.ndarray) -> np.ndarray:
        return array.reshape(
            [-1 if each == self._dimensions.get(name) else 1 for each in range(len(self.shape))]
        )

    def numbered(self, strides: Mapping[str, int]) -> IntArray:
        """Return the sum of these entries' places, each times its stride."""
        total = np.zeros([1] * len(self.shape), dtype=np.int32)
        for name, stride in reversed(list(strides.items())):
            total = total + self.along(name, np.arange(self.axes[name].size, dtype=np.int32) * stride)
        return total

    def varying(self, shape: tuple[int, ...]) -> list[str]:
        return [name for name, dimension in self._dimensions.items() if shape[dimension] > 1]

    def evaluate(self, formula: Formula) -> FloatArray:
        """Work a number out in every combination of the entries that it uses, block by block."""
        used = {self._dimensions.get(name) for name in formula.names}
        result = np.empty([size if dimension in used else 1 for dimension, size in enumerate(self.shape)])
        room, cuts = max(BLOCK // formula.width, 1), []
        for size in reversed(result.shape):
            cuts.append(blocks(size, max(room, 1)))
            room //= size

        @np.errstate(all="ignore")
        def fill(block: tuple[slice, ...]) -> None:
            values = {}
            for name in formula.names:
                cut = block[self._dimensions[name]] if name in self._dimensions else slice(0, 1)
                values[name] = self.along(name, self.axes[name].at(np.arange(cut.start, cut.stop)))
            result[block] = formula.evaluate_unchecked(values)

        parallel_map(fill, list(product(*reversed(cuts))))
        return result

    def label(self, number: int, names: Iterable[str]) -> str:
        values = self.at(np.array(number), names)
        return ",".join(f"{name}={number_label(float(value))}" for name, value in values.items())

    def labels(self) -> LabelArray:
        labels = [""]
        for name, axis in self.axes.items():
            comma, points = "," if labels[0] else "", axis.at(np.arange(axis.size))
            texts = map(number_label, points.tolist()) if axis.grid else points.astype(np.int64).tolist()
            parts = [f"{comma}{name}={text}" for text in texts]
            labels = [label + part for label in labels for part in parts]
        return np.fromiter(labels, dtype=object, count=self.count)

    def entries(self) -> FloatArray:
        """Return a row of all the entries' values for each combination."""
        return np.column_stack(list(self.at(np.arange(self.count), self.axes).values()))
