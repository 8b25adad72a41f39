"""A distribution on finitely many totals, and its quantiles and CVaR."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from solvers.core.arrays import FloatArray

# A level counts as reached within this, so that rounding cannot move a quantile at an exact tie.
LEVEL_SLACK = 1e-12
# A histogram has at most so many bars, and leaves out this much of each tail unless a level lies there.
_MOST_BARS, _UNDRAWN = 80, 2e-4


@dataclass(frozen=True, eq=False)
class Totals:
    amounts: FloatArray  # Rising.
    probabilities: FloatArray
    is_cost: bool  # If so, the bad tail is the upper one.
    spacing: float = 0.0  # If not 0, all amounts are multiples of it.

    @cached_property
    def _cumulative(self) -> FloatArray:
        return np.cumsum(self.probabilities)

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Return the least x with P(total ≤ x) ≥ each level."""
        return self.amounts.take(np.searchsorted(self._cumulative, levels - LEVEL_SLACK), mode="clip")

    def tail_shares(self, levels: FloatArray) -> FloatArray:
        return 1 - levels if self.is_cost else levels

    def overruns(self, threshold: float) -> FloatArray:
        """Return how much worse than the threshold each amount is, or 0."""
        return np.maximum(self.amounts - threshold if self.is_cost else threshold - self.amounts, 0)

    def cvar(self, levels: FloatArray) -> FloatArray:
        """Return the mean of the bad tail from each level (Rockafellar and Uryasev)."""
        quantiles = self.quantiles(levels)
        overruns = np.array([self.probabilities @ self.overruns(each) for each in quantiles])
        return quantiles + (1 if self.is_cost else -1) * overruns / self.tail_shares(levels)

    def histogram(self, levels: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the edges of some bars and their probabilities. Each holds equally many possible totals."""
        low, high = self.quantiles(np.array([min(_UNDRAWN, *levels), max(1 - _UNDRAWN, *levels)]))
        step = max(self.spacing, (high - low) * 1e-9, abs(high) * 1e-9) or 1.0
        width = step * math.ceil(((high - low) / step + 1) / _MOST_BARS)
        edges = low - step / 2 + width * np.arange(math.floor((high - low + step / 2) / width) + 2)
        return edges, np.histogram(self.amounts, edges, weights=self.probabilities)[0]
