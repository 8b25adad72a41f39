"""What every pricing method returns, and what their stored exercise rules share."""

from collections.abc import Sequence
from datetime import date
from typing import Any, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import BoolArray, FloatArray, Floats, FloatTable
from solvers.core.errors import InputError, located
from solvers.core.estimates import Estimate
from solvers.core.result import Decisions, Record
from solvers.markets.dates import DatedRequest, read_date
from solvers.markets.fields import LARGEST_PRICE
from solvers.options.deal import Deal
from solvers.options.resolve import OptionRequest

# Shares of an option's life at which to show its boundary: closer towards expiry, where it moves fastest.
BOUNDARY_TIMES = 1 - np.linspace(1, 0, 51) ** 2
# A time this near an exercise time, in years (about an hour), means that time.
_NEAR = 1e-4


class Greeks(Record):
    """Sensitivities of the price. On several assets, delta, gamma and vega are lists by asset."""

    delta: Estimate | list[Estimate] = Field(description="Change in price per unit of the spot.")
    gamma: Estimate | list[Estimate] | None = Field(description="Change in delta per unit of the spot.")
    vega: Estimate | list[Estimate] | None = Field(
        description="Change in price per unit of volatility: divide by 100 for one point."
    )
    theta: Estimate | None = Field(description="Change in price per year of passing time.")
    rho: Estimate = Field(description="Change in price per unit of the rate, the whole curve moving as one.")


class ResolvedTimes(Record):
    """The times that the request's dates came to, in years from now."""

    expiry: float = Field(description="Years to expiry.")
    exercise: Floats = Field(description="Exercise times; for an American option, its window's two ends.")
    discount_factors: Floats = Field(description="The value now of 1 paid at each of those times.")
    dividends: Floats = Field(description="Ex-dividend times within the option's life.")

    @classmethod
    def of(cls, deal: Deal) -> Self:
        return cls(
            expiry=deal.expiry,
            exercise=deal.exercise_times,
            discount_factors=deal.curve.discount(deal.exercise_times),
            dividends=deal.dividends.times,
        )


class ExerciseBoundary(Record):
    """Exercise is best while the spot is between `lower` and `upper`. Both are null when it is nowhere."""

    times: Floats = Field(description="Years from now.")
    lower: Floats = Field(description="The least spot at which to exercise, in money: a call's boundary.")
    upper: Floats = Field(
        description="The greatest spot at which to exercise, in money: a put's boundary. Null if unlimited."
    )

    @classmethod
    def of(cls, times: FloatArray, lower: FloatArray, upper: FloatArray) -> Self:
        return cls(times=times, lower=lower, upper=np.where(np.isinf(upper), np.nan, upper))

    def contains(self, spots: FloatArray, time: float) -> BoolArray:
        lower, upper = (np.interp(time, self.times, side) for side in (self.lower, self.upper))
        return (spots >= lower) & ~(spots > upper)


class ExerciseThresholds(Record):
    """The spot at which exercise and holding are worth the same, in a binomial market with scenarios."""

    times: Floats = Field(description="Years from now.")
    by_scenario: FloatTable = Field(
        description="In money, as `[time][scenario]`: exercise a put at or below it, a call at or above it. "
        "Null where exercise is never best."
    )
    average_model: Floats = Field(
        description="The same by time, for one scenario with the mean of `up` and of `up` × `down`."
    )


class ExerciseProbabilities(Record):
    """When the fitted rule exercises."""

    times: Floats = Field(description="Years from now.")
    probabilities: Floats = Field(description="The risk-neutral chance of exercising at each time.")


class Valuation(Record):
    """What a pricing method found."""

    price: float = Field(description="The option's value now, in money.")
    std_error: float | None = Field(
        default=None,
        description="Standard error of `price`, in money, with the error of any time steps; null when "
        "nothing is sampled.",
    )
    shortfall: Estimate | None = Field(
        default=None,
        description="What the fitted exercise rule gives away, in money: about so much may be missing from "
        "`price`. Null when nothing is sampled, or when `paths` was given.",
    )
    target_std_error: float | None = Field(
        default=None, description="What `std_error` and `shortfall` were each to stay within, in money."
    )
    error_estimate: float | None = Field(
        default=None,
        description="What the method's error is unlikely to exceed, in money: a cautious estimate, "
        "not a proof. It is 0 for an exact method, and null for a sampled one.",
    )
    method: str = Field(description="The method that ran.")
    converged: bool = Field(
        default=True,
        description="False if `std_error` or `shortfall` is above `target_std_error`, or if a grid in two "
        "factors has an `error_estimate` above 2e-5 of the strike.",
    )
    paths: int | None = Field(default=None, description="How many paths `price` is the mean of.")
    greeks: Greeks | None = Field(default=None, description="Sensitivities, when asked for.")
    boundary: ExerciseBoundary | None = Field(default=None, description="Where to exercise, by time.")
    thresholds: ExerciseThresholds | None = Field(
        default=None, description="Where to exercise, by time and volatility scenario."
    )
    exercise_probabilities: ExerciseProbabilities | None = Field(
        default=None, description="When a simulated rule exercises."
    )


def calendar_of(request: DatedRequest) -> DatedRequest:
    return DatedRequest.parse({name: getattr(request, name) for name in DatedRequest.model_fields})


def terms_of(request: OptionRequest) -> OptionRequest:
    """Return the option and its market alone, as a rule stores them."""
    return OptionRequest.model_construct(
        **{name: getattr(request, name) for name in OptionRequest.model_fields}
    )


def read_states(states: Sequence[Any], names: Sequence[str]) -> FloatArray:
    """Return a row for each state: a list of these quantities, or a bare number if there is only one."""
    rows = [state if isinstance(state, list | tuple | np.ndarray) else [state] for state in states]
    for index, row in enumerate(rows):
        if len(row) != len(names) or not all(map(_is_amount, row)):
            listed = ", ".join(names)
            wanted = f"a number: the {listed}" if len(names) == 1 else f"{len(names)} numbers: {listed}"
            raise InputError(f"Should be {wanted:.200}", f"/states/{index}")
    return np.array(rows, dtype=np.float64).reshape(len(rows), len(names))


def read_time(time: Any, calendar: DatedRequest, times: ResolvedTimes) -> float:
    """Return the time that `act` was asked about, in years from now. It may be years, a date or None."""
    with located("/time"):
        time = read_date(0.0 if time is None else time.item() if isinstance(time, np.number) else time)
        if isinstance(time, bool) or not isinstance(time, int | float | date):
            raise InputError("Should be a number of years from now, or a date")
        years = calendar.years(time, "")
        near = _NEAR * min(times.expiry, 1.0)
        if not 0 <= years <= times.expiry + near:
            raise InputError(f"Should be between now and expiry, {times.expiry:g} years away")
    nearest = times.exercise[np.abs(times.exercise - years).argmin()]
    return float(nearest if abs(nearest - years) <= near else years)


def decisions(stops: BoolArray, values: FloatArray) -> Decisions:
    """Name the actions. `values` are in the money of the time asked about."""
    return Decisions(actions=np.where(stops, "stop", "continue").tolist(), values=values)


def _is_amount(value: Any) -> bool:
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    return is_number and abs(value) <= LARGEST_PRICE
