"""Term structures: what money earns, as a flat rate or a zero curve, and implied volatilities."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.markets.dates import SAME_TIME, DatedRequest, Time
from solvers.markets.fields import Rate, Volatility

LARGEST_DISCOUNT_FACTOR = 2.0


class ZeroCurve(Spec):
    """Zero rates, linear between their times and flat outside them."""

    times: list[Time] = Field(
        min_length=1, max_length=1000, description="Maturities in rising order: years from now, or dates."
    )
    rates: list[Rate] | None = Field(
        default=None, description="The zero rate to each maturity, continuously compounded, a year."
    )
    discount_factors: list[Annotated[float, Field(gt=0, le=LARGEST_DISCOUNT_FACTOR)]] | None = Field(
        default=None,
        exclude_if=lambda factors: factors is None,
        description="In place of `rates`: what 1 paid at each maturity is worth now.",
    )

    @model_validator(mode="before")
    @classmethod
    def _require_one_kind(cls, data: Any) -> Any:
        if isinstance(data, dict) and (data.get("rates") is None) == (data.get("discount_factors") is None):
            raise InputError("Field required, or else `discount_factors`, but not both", "/rates")
        return data

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        for name, values in (("rates", self.rates), ("discount_factors", self.discount_factors)):
            if values is not None and len(values) != len(self.times):
                raise InputError(
                    f"Should hold one {name[:-1]} for each of the {len(self.times)} times", f"/{name}"
                )
        return self


class VolatilityCurve(Spec):
    """Implied volatilities. Total variance is linear between their times, and volatility flat outside."""

    times: list[Time] = Field(
        min_length=1, max_length=1000, description="Expiries in rising order: years from now, or dates."
    )
    volatilities: list[Volatility] = Field(description="The implied volatility to each, a year (0.2 is 20%).")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.volatilities) != len(self.times):
            raise InputError(f"Should hold one for each of the {len(self.times)} times", "/volatilities")
        return self


Interest = Annotated[
    Rate | ZeroCurve,
    Field(description="The risk-free rate a year, continuously compounded (0.05 is 5%), or a zero curve."),
]
Yield = Annotated[
    Rate | ZeroCurve,
    Field(default=0.0, description="Continuous yield a year (0.02 is 2%), or a zero curve of yields."),
]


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

    def zero_rates(self, times: Any) -> Any:
        return np.interp(times, self.times, self.rates)

    def interest(self, times: Any) -> Any:
        """Return the integral of the short rate from now to each time."""
        return np.multiply(self.zero_rates(times) if len(self.rates) > 1 else self.rates[0], times)

    def accrued_at_knots(self, until: float) -> FloatArray:
        """Return the interest up to a time, and up to each of the curve's own before it."""
        return np.asarray(self.interest(np.append(self.times.clip(max=until), until)))

    def discount(self, times: Any) -> Any:
        return np.exp(-self.interest(times))

    def forward_range(self, until: float) -> tuple[float, float]:
        """Return the lowest and the highest instantaneous forward rate between now and a later time."""
        if len(self.times) == 1:
            return float(self.rates[0]), float(self.rates[0])
        starts, zeros, slopes, lowest, highest = self._stretches
        last = max(bisect_left(starts, until) - 1, 0)
        at_end = zeros[last] + (2 * until - starts[last]) * slopes[last]
        return min(lowest[last], at_end), max(highest[last], at_end)

    @cached_property
    def _stretches(self) -> list[list[float]]:
        """By straight stretch: its start, zero rate there and slope, and the extreme forward rates by then.

        The forward rate z + t·z′ is linear within a stretch, so its extremes are at the ends.
        """
        starts = np.append(0.0, self.times[self.times > 0])
        zeros = self.zero_rates(starts)
        slopes = np.append(np.diff(zeros) / np.maximum(np.diff(starts), SAME_TIME), 0.0)
        sides = zeros + starts * slopes, zeros + starts * np.append(0.0, slopes[:-1])
        extremes = (pick.accumulate(pick(*sides)) for pick in (np.minimum, np.maximum))
        return [column.tolist() for column in (starts, zeros, slopes, *extremes)]

    def shifted(self, change: float) -> "Curve":
        return Curve(self.times, self.rates + change)


@dataclass(frozen=True, eq=False)
class VarianceCurve:
    """Implied volatilities. Total variance is linear between their times, and volatility flat outside."""

    times: FloatArray
    quotes: FloatArray

    @classmethod
    def flat(cls, volatility: float) -> "VarianceCurve":
        return cls(np.ones(1), np.array([volatility]))

    @property
    def is_flat(self) -> bool:
        return len(self.quotes) == 1 or bool((self.quotes == self.quotes[0]).all())

    def variances(self, times: Any) -> Any:
        """Return the total variance from now to each time."""
        squares = self.quotes**2
        if len(squares) == 1:
            return squares[0] * times
        # A shift down may take the whole of a forward variance, and no more.
        totals = np.maximum.accumulate(squares * self.times)
        before, after = np.minimum(times - self.times[0], 0), np.maximum(times - self.times[-1], 0)
        return np.interp(times, self.times, totals) + squares[0] * before + squares[-1] * after

    def implied(self, expiries: Any) -> Any:
        if len(self.quotes) == 1:
            return self.quotes[0] + 0 * expiries
        expiries = np.maximum(expiries, self.times[0])
        return np.sqrt(self.variances(expiries) / expiries)

    def implied_slopes(self, expiries: Any) -> Any:
        """Return how far each implied volatility rises for a unit added to every quote."""
        expiries = np.clip(expiries, self.times[0], self.times[-1])
        rises, totals = np.interp(expiries, self.times, self.quotes * self.times), self.variances(expiries)
        return np.divide(rises, np.sqrt(totals * expiries), out=np.ones_like(rises), where=totals > 0)

    def shifted(self, change: float) -> "VarianceCurve":
        return VarianceCurve(self.times, np.maximum(self.quotes + change, 0.0))


def resolve_volatility(request: DatedRequest, given: float | VolatilityCurve, pointer: str) -> VarianceCurve:
    if not isinstance(given, VolatilityCurve):
        return VarianceCurve.flat(given)
    times, quotes = request.rising_years(given.times, f"{pointer}/times"), np.array(given.volatilities)
    for index in np.flatnonzero(np.diff(quotes**2 * times) < -1e-12):
        raise InputError(
            f"Total variance, volatility² × time, falls {request.spoken(times[index + 1])}. "
            "That is an arbitrage: check the quotes.",
            f"{pointer}/volatilities/{index + 1}",
        )
    # A quote for now has no variance, and so says nothing unless it is the only one.
    is_later = times > 0
    return (
        VarianceCurve(times[is_later], quotes[is_later]) if is_later.any() else VarianceCurve.flat(quotes[0])
    )


def resolve_curve(request: DatedRequest, rate: float | ZeroCurve, pointer: str) -> Curve:
    if not isinstance(rate, ZeroCurve):
        return Curve.flat(rate)
    times = request.rising_years(rate.times, f"{pointer}/times")
    if rate.discount_factors is None:
        return Curve(times, np.array(rate.rates))
    with located(f"{pointer}/discount_factors"):
        return curve_of_discounts(times, np.array(rate.discount_factors))


def curve_of_discounts(times: FloatArray, factors: FloatArray) -> Curve:
    """Return the zero rates −ln(D)/t. Today's factor, which is 1, says nothing of them."""
    is_later = times > 0
    if not is_later.any() or (np.abs(factors[~is_later] - 1) > 1e-6).any():
        raise InputError("Give a discount factor for a later time, and none but 1 for now.")
    rates = -np.log(factors[is_later]) / times[is_later]
    for time, rate in zip(times[is_later], rates, strict=True):
        if abs(rate) > 1:
            raise InputError(
                f"The discount factor at {time:.4g} years means a rate of {rate:.0%}. "
                "It is what 1 paid then is worth now, such as 0.97, and not a rate."
            )
    return Curve(times[is_later], rates)
