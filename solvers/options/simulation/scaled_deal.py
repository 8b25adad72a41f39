"""A deal on a grid, in the scaled units of the simulation: all that a stored rule needs to know of it."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import ConfigDict, Field

from solvers.core.arrays import FloatArray, Floats, FloatTable, Ints
from solvers.core.result import Record
from solvers.markets.base import Traits
from solvers.markets.dates import SAME_TIME
from solvers.markets.sources import Steps, principal_factor
from solvers.options.deal import Deal
from solvers.options.payoffs import exercise_values, plain_payoff, underlying
from solvers.options.simulation.grid import Grid
from solvers.options.terms import Call, FormulaPayoff, Put

# Units need only be right to a factor of a few.
_TYPICAL_PATHS = 256
_LEAST_PRICE = 1e-100


class ScaledDeal(Record):
    """A state holds the prices, then any variances, then an Asian's average. Escrow is not in it."""

    # A field that was renamed keeps the name that it is stored under.
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    payoff: Put | Call | FormulaPayoff = Field(discriminator="type", description="What exercise pays.")
    traits: Traits = Field(description="What kind of market the paths come from.")
    price_unit: float = Field(description="The price, in money, that is 1 in a state.")
    money_unit: float = Field(description="The money that is 1 in a reward.")
    times: Floats = Field(description="The grid, in years from now.")
    can_stop: Ints = Field(
        validation_alias="chances",
        serialization_alias="chances",
        description="1 at the times when the holder may exercise, and otherwise 0.",
    )
    discounts: Floats = Field(description="The value at the first time of 1 paid at each time.")
    escrows: Floats = Field(description="The escrowed dividends still to come at each time, in money.")
    volatilities: Floats = Field(description="By asset, a year: typical ones unless the model is lognormal.")
    yields: Floats = Field(description="By asset, a year.")
    correlation: FloatTable = Field(description="Among the assets.")
    average_since: float | None = Field(description="When an Asian's averaging begins, in years from now.")
    has_dividends: bool = Field(description="Whether any cash dividend is to be paid.")
    nets_european: bool = Field(description="Whether rewards are net of the European option's value.")
    nets_forward: bool = Field(default=False, description="Whether a call's rewards are net of the forward.")
    curves: FloatTable | None = Field(
        default=None,
        description="By time, each asset's total variance and then its accrued yield, unless all are flat.",
    )

    @classmethod
    def of(cls, deal: Deal, grid: Grid, controlled: bool) -> Self:
        times = grid.times
        price_unit, money_unit = _units(deal)
        return cls(
            payoff=deal.payoff,
            traits=deal.market.traits,
            price_unit=price_unit,
            money_unit=money_unit,
            times=times,
            can_stop=grid.can_stop.astype(np.int64),
            discounts=np.exp(deal.curve.interest(times[0]) - deal.curve.interest(times)),
            escrows=deal.pending_dividends(times) * deal.dividends.is_escrowed,
            volatilities=deal.market.typical_volatilities(deal),
            yields=deal.yields,
            correlation=deal.correlation,
            average_since=deal.average_since if deal.is_asian else None,
            has_dividends=len(deal.dividends) > 0,
            nets_european=controlled and deal.market.traits.is_lognormal and _has_closed_form(deal),
            nets_forward=_is_put_by_parity(deal) and deal.market.has_infinite_moment(deal.expiry, 2),
            curves=_curves(deal, times),
        )

    def with_time(self, deal: Deal, step: int, time: float) -> Self:
        """Move one date forward, but not past the next."""
        times = np.where(np.arange(len(self.times)) == step, time, self.times)
        escrows = deal.pending_dividends(times) * deal.dividends.is_escrowed
        moved = {
            "times": times,
            "discounts": deal.curve.discount(times),
            "escrows": escrows,
            "curves": _curves(deal, times),
        }
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | moved)

    @property
    def asset_count(self) -> int:
        return len(self.yields)

    @property
    def steps(self) -> Steps:
        return Steps(self.times, self.discounts, self.escrows, self.price_unit)

    @cached_property
    def remaining(self) -> FloatArray:
        return np.asarray(self.times[-1] - self.times)

    @cached_property
    def variances_left(self) -> FloatArray:
        """By time and asset, the variance of the log price from then to expiry."""
        if self.curves is None:
            return np.outer(self.remaining, self.volatilities**2)
        return np.asarray((self.curves[-1] - self.curves)[:, : self.asset_count].clip(min=0))

    @cached_property
    def yields_left(self) -> FloatArray:
        """By time and asset, the integral of the yield from then to expiry."""
        if self.curves is None:
            return np.outer(self.remaining, self.yields)
        return np.asarray((self.curves[-1] - self.curves)[:, self.asset_count :])

    @cached_property
    def next_exercises(self) -> FloatArray:
        """For each time but the last, the first later one at which the holder may exercise."""
        dates = self.times[self.can_stop > 0]
        return dates[np.searchsorted(dates, self.times[:-1], side="right")]

    @cached_property
    def horizons(self) -> FloatArray:
        """For each time but the last, the geometric mean of the waits to the next exercise and to expiry."""
        return np.asarray(np.sqrt((self.next_exercises - self.times[:-1]) * self.remaining[:-1]))

    @cached_property
    def averaging_weights(self) -> FloatArray:
        """For each step, the weights of an Asian's average so far, and of the prices at its two ends."""
        elapsed = self.times - (self.average_since or 0.0)
        has_begun = elapsed[1:] > SAME_TIME
        kept = np.where(has_begun, elapsed[:-1] / np.where(has_begun, elapsed[1:], 1.0), 0.0)
        opening = has_begun * (1 - kept) / 2
        return np.column_stack([kept, opening, 1 - kept - opening])

    @cached_property
    def factor(self) -> FloatArray:
        return principal_factor(self.correlation)

    @cached_property
    def geometric_law(self) -> tuple[FloatArray, FloatArray]:
        """Return `variances_left` and `yields_left` of the assets' geometric mean, which is lognormal too."""
        deviations = np.sqrt(np.diff(self.variances_left[::-1], axis=0, prepend=0).clip(min=0))
        variances = np.square(deviations @ self.factor / self.asset_count).sum(axis=1).cumsum()[::-1]
        return variances, np.mean(self.yields_left + self.variances_left / 2, axis=1) - variances / 2


def _curves(deal: Deal, times: FloatArray) -> FloatArray | None:
    if not deal.has_asset_curves:
        return None
    typical = np.outer(times, deal.market.typical_volatilities(deal) ** 2)
    variances = deal.variances(times) if deal.market.traits.is_lognormal else typical
    return np.hstack([variances, deal.accrued_yields(times)])


def typical_price(deal: Deal) -> float:
    """Return roughly what such an option on one asset is worth at the money. It is never 0."""
    if isinstance(deal.payoff, FormulaPayoff):
        return _units(deal)[1] / 2
    deviation = float(deal.market.typical_volatilities(deal)[0]) * math.sqrt(deal.expiry)
    return max(0.4 * deviation * abs(float(underlying(deal.payoff, deal.spots))), _LEAST_PRICE)


def _is_put_by_parity(deal: Deal) -> bool:
    """Whether the option less its forward is much like a put. Early exercise of an average is not."""
    is_plain = plain_payoff(deal) is not None or (deal.is_asian and deal.is_european)
    return is_plain and isinstance(deal.payoff, Call) and not len(deal.dividends)


def _has_closed_form(deal: Deal) -> bool:
    payoff = deal.payoff
    if isinstance(payoff, FormulaPayoff) or payoff.on in ("weighted_sum", "running_average"):
        return False
    is_lognormal = deal.dividends.is_escrowed or not len(deal.dividends)
    return is_lognormal and (deal.asset_count == 1 or payoff.on == "geometric_mean")


def _units(deal: Deal) -> tuple[float, float]:
    """Choose units in which prices and rewards are about 1, well within single precision's range."""
    payoff = deal.payoff
    typical = deal.market.typical_sizes(deal, _TYPICAL_PATHS)
    largest = float(typical.max()) or 1.0
    if isinstance(payoff, FormulaPayoff):
        return largest, _typical_payoff(deal) or largest
    if payoff.weights is not None:
        return largest, max(abs(payoff.strike), float(np.abs(payoff.weights) @ typical)) or 1.0
    level = max(float(underlying(payoff, typical)), deal.average_value)
    # A put pays at most its strike, however high the underlying.
    unit = max(payoff.strike, level if payoff.sign > 0 else 1e-6 * level) or 1.0
    return unit, unit


def _typical_payoff(deal: Deal) -> float:
    """Return the mean of a formula's positive values, on some prices that it may meet."""
    prices = deal.market.typical_prices(deal, _TYPICAL_PATHS)
    paid = np.concatenate(
        [exercise_values(deal.payoff, prices, time) for time in deal.exercise_times[[0, -1]]]
    )
    return float(paid.sum() / max(np.count_nonzero(paid), 1))
