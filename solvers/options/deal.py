"""An option and its market in plain numbers: what every pricing method works from."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.markets.base import Assets
from solvers.markets.dates import SAME_TIME
from solvers.options.terms import Call, FormulaPayoff, Put


@dataclass(frozen=True, eq=False, kw_only=True)
class Deal(Assets):
    payoff: Put | Call | FormulaPayoff
    # Rising and ending at expiry. An American option lists when its window opens, and its expiry.
    exercise_times: FloatArray
    is_american: bool
    # For an Asian: when averaging begins, and the average so far if that is past.
    average_since: float = 0.0
    average_value: float = 0.0

    @property
    def is_asian(self) -> bool:
        return not isinstance(self.payoff, FormulaPayoff) and self.payoff.on == "running_average"

    @property
    def is_european(self) -> bool:
        return len(self.exercise_times) == 1

    @property
    def is_expiring(self) -> bool:
        return self.expiry < 2 * SAME_TIME

    @property
    def deviation(self) -> float:
        """The standard deviation of the first asset's log price at expiry, if that is lognormal."""
        return float(self.volatilities[0]) * math.sqrt(self.expiry)

    @cached_property
    def waits_between_dividends(self) -> bool:
        """Whether exercise can be best only at expiry or just before a dividend.

        So it is for a call on the one price when no forward rate is negative and the yield is not positive.
        """
        if not isinstance(self.payoff, Call) or self.asset_count > 1 or self.payoff.weights or self.is_asian:
            return False
        return bool(self.forward_yield_range()[1] <= 0 <= self.curve.forward_range(self.expiry)[0])

    def allows_exercise(self, time: float) -> bool:
        if self.is_american:
            return bool(time >= self.exercise_times[0])
        return bool(np.abs(self.exercise_times - time).min() < SAME_TIME)
