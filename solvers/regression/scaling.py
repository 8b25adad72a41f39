"""The change of units that a fit makes, and keeps, so that its callers need make none."""

from typing import Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats
from solvers.core.result import Record

# A column that varies by less than this share of its size is constant but for rounding.
_ROUNDING = 1e-13


class Scaling(Record):
    center: Floats = Field(description="What is subtracted from each column, in its own units.")
    spread: Floats = Field(description="What each column is then divided by, in its own units.")

    @classmethod
    def of(cls, x: FloatArray) -> Self:
        """Standardise the columns of `x[n, d]`, or the one column `x[n]`."""
        columns = np.ascontiguousarray(x.reshape(len(x), -1).T)
        size = np.maximum(columns.max(axis=1), -columns.min(axis=1))
        size[size < 1e-300] = 1.0
        shrunk = columns / size[:, None]  # Squares of the raw numbers could overflow.
        spread = shrunk.std(axis=1)
        return cls(center=size * shrunk.mean(axis=1), spread=size * np.where(spread > _ROUNDING, spread, 1.0))

    def apply(self, x: FloatArray) -> FloatArray:
        return (x - self.center) / self.spread

    def undo(self, scaled: FloatArray) -> FloatArray:
        return scaled * self.spread + self.center
