"""The change of units that a fit makes, and keeps, so that its callers need make none."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.result import Record

# A column that varies by less than this share of its size is constant but for rounding.
_ROUNDING = 1e-13
_TINY = 1e-280


class Scaling(Record):
    center: Floats = Field(description="What is subtracted from each column, in its own units.")
    spread: Floats = Field(description="What each column is then divided by, in its own units.")

    @classmethod
    def of(cls, x: FloatArray) -> Self:
        """Standardise the columns of `x[n, d]`, or the one column `x[n]`."""
        columns = as_columns(x.reshape(len(x), -1))
        center, spread = np.empty(len(columns)), np.empty(len(columns))
        _measure(columns, center, spread)
        if not np.isfinite(center + spread).all():
            raise InputError("The values to regress overflow. Rescale the problem.")
        return cls(center=center, spread=spread)

    def apply(self, x: FloatArray) -> FloatArray:
        scaled = x - self.center
        scaled *= 1 / self.spread
        return scaled

    def undo(self, scaled: FloatArray) -> FloatArray:
        return scaled * self.spread + self.center


def as_columns(x: FloatArray) -> FloatArray:
    """Return `x[n, d]` as `[d, n]`, in the one layout that kernels are compiled for."""
    columns = np.ascontiguousarray(x.T, dtype=np.float64)
    return columns if columns.flags.writeable else columns.copy()


@kernel()
def _measure(columns: FloatArray, center: FloatArray, spread: FloatArray) -> None:
    """Find each column's mean and standard deviation, in units of its size so that no square overflows."""
    for axis in range(len(columns)):
        column = columns[axis]
        size = 0.0
        for i in range(len(column)):
            size += abs(column[i])
        size = min(size / len(column), 1 / _TINY) if size > _TINY else 1.0
        unit = 1 / size
        total = 0.0
        squares = 0.0
        for i in range(len(column)):
            offset = (column[i] - column[0]) * unit
            total += offset
            squares += offset * offset
        mean = total / len(column)
        deviation = math.sqrt(max(squares / len(column) - mean * mean, 0.0))
        center[axis] = column[0] + size * mean
        spread[axis] = size * deviation if deviation > _ROUNDING else size
