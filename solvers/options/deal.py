"""An option and its market in plain numbers: what every pricing method works from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.markets import Market

# Times this close, in years, are one time: about a thirtieth of a second.
SAME_TIME = 1e-9


def distinct_times(times: FloatArray) -> FloatArray:
    """Sort times, keeping the last of any that are the same."""
    ordered = np.sort(times)
    return np.delete(ordered, (ordered[1:] - ordered[:-1] < SAME_TIME).nonzero()[0])


@dataclass(frozen=True, eq=False)
class Curve:
    """Continuously compounded zero rates, linear between their times and flat outside them."""

    times: FloatArray
    rates: FloatArray

    @classmethod
    def flat(cls, rate: float) -> "Curve":
        return cls(np.zeros(1), np.array([rate]))

    @property
    def is_flat(self) -> bool:
        return bool((self.rates == self.rates[0]).all())

    def interest(self, times: Any) -> Any:
        """Return the integral of the short rate from now to each time."""
        return np.interp(times, self.times, self.rates) * times

    def discount(self, times: Any) -> Any:
        return np.exp(-self.interest(times))

    def forward_range(self, until: float) -> tuple[float, float]:
        """Return the lowest and the highest instantaneous forward rate between now and a later time."""
        if len(self.times) == 1:
            return float(self.rates[0]), float(self.rates[0])
        # The forward rate z + t·z′ is linear between the curve's times, so its extremes are at them.
        times = np.concatenate([[0.0], self.times[(self.times > 0) & (self.times < until)], [until]])
        zeros = np.interp(times, self.times, self.rates)
        slopes = (zeros[1:] - zeros[:-1]) / np.maximum(times[1:] - times[:-1], SAME_TIME)
        forwards = np.concatenate([zeros[:-1] + times[:-1] * slopes, zeros[1:] + times[1:] * slopes])
        return float(forwards.min()), float(forwards.max())

    def shifted(self, change: float) -> "Curve":
        return Curve(self.times, self.rates + change)


@dataclass(frozen=True, eq=False)
class Dividends:
    """Cash dividends after now and up to expiry, in order. At its own time a dividend has been paid."""

    times: FloatArray = field(default_factory=lambda: np.empty(0))
    amounts: FloatArray = field(default_factory=lambda: np.empty(0))
    is_escrowed: bool = False

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True, eq=False)
class Deal:
    """Times are years from now. Of `market`, read only the parameters that are not resolved here."""

    payoff: Put | Call | FormulaPayoff
    market: Market
    expiry: float
    # Rising and ending at expiry. An American option lists when its window opens, and its expiry.
    exercise_times: FloatArray
    is_american: bool
    curve: Curve
    # By asset. Only a Black-Scholes market has volatilities; the others hold zeros.
    spots: FloatArray
    volatilities: FloatArray
    yields: FloatArray
    correlation: FloatArray
    dividends: Dividends
    # For an Asian: when averaging begins, and the average so far if that is past.
    average_since: float = 0.0
    average_value: float = 0.0
    # For the user's own paths: prices by path, time and asset. Every exercise time is among the times.
    path_times: FloatArray | None = None
    path_values: FloatArray | None = None

    @property
    def asset_count(self) -> int:
        return len(self.spots)

    @property
    def is_asian(self) -> bool:
        return not isinstance(self.payoff, FormulaPayoff) and self.payoff.on == "running_average"

    @property
    def is_european(self) -> bool:
        return len(self.exercise_times) == 1

    @property
    def is_expiring(self) -> bool:
        return self.expiry < 2 * SAME_TIME

    def allows_exercise(self, time: float) -> bool:
        if self.is_american:
            return bool(time >= self.exercise_times[0])
        return bool(np.abs(self.exercise_times - time).min() < SAME_TIME)

    def dividend_values(self) -> FloatArray:
        """Return what each dividend takes from the spot now: discounted at the rate less the yield."""
        paid = self.dividends.times
        log_discounts: FloatArray = self.yields[0] * paid - self.curve.interest(paid)
        return np.asarray(self.dividends.amounts * np.exp(log_discounts.clip(max=600)))

    def pending_dividends(self, times: Any) -> Any:
        """Return the value at each time of the dividends still to come.

        Under the escrowed model, the price is this plus the part that diffuses.
        """
        paid, today = self.dividends.times, self.dividend_values()
        to_come = np.append(np.cumsum(today[::-1])[::-1], 0.0)[np.searchsorted(paid, times, side="right")]
        return to_come * np.exp(np.minimum(self.curve.interest(times) - self.yields[0] * times, 700))
