"""Term structures: what money earns, as a flat rate or a zero curve, and implied volatilities."""

from dataclasses import dataclass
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

    def implied(self, calendar: DatedRequest, expiry: float) -> float:
        times = np.array([max(expiry, SAME_TIME)])
        return float(np.sqrt(self.variances(calendar, times) / times)[0])

    def variances(self, calendar: DatedRequest, times: FloatArray, shift: float = 0.0) -> FloatArray:
        """Return the total variance up to each time, with `shift` added to every quote."""
        expiries = calendar.rising_years(self.times, "/market/volatility/times")
        for index in np.flatnonzero(np.diff(np.square(self.volatilities) * expiries) < -1e-12):
            raise InputError(
                f"Total variance, volatility² × time, falls {calendar.spoken(expiries[index + 1])}. "
                "That is an arbitrage: check the quotes.",
                f"/market/volatility/volatilities/{index + 1}",
            )
        squares = np.square(np.add(self.volatilities, shift))
        within = np.interp(times, [0, *expiries], [0, *(squares * expiries)])
        return np.asarray(within + squares[-1] * (times - expiries[-1]).clip(min=0))


Interest = Annotated[
    Rate | ZeroCurve,
    Field(description="The risk-free rate a year, continuously compounded (0.05 is 5%), or a zero curve."),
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

    def less(self, other: "Curve") -> "Curve":
        times = np.union1d(self.times, other.times)
        return Curve(
            times, np.interp(times, self.times, self.rates) - np.interp(times, other.times, other.rates)
        )

    def shifted(self, change: float) -> "Curve":
        return Curve(self.times, self.rates + change)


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
