"""A deal on a grid, in the scaled units of the simulation: all that a stored rule needs to know of it."""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats, FloatTable, Ints
from solvers.core.result import Record
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston
from solvers.options.payoffs import exercise_values, plain_payoff, underlying
from solvers.options.simulation.grid import Grid, mean_variance

Model = Literal["lognormal", "heston", "given"]

_TYPICAL_PATHS = 256
_LEAST_PRICE = 1e-100


class Scene(Record):
    """A state holds the prices, then Heston's variance, then an Asian's average. Escrow is not in it."""

    payoff: Put | Call | FormulaPayoff = Field(discriminator="type", description="What exercise pays.")
    model: Model = Field(description="Where the paths come from.")
    price_unit: float = Field(description="The price, in money, that is 1 in a state.")
    money_unit: float = Field(description="The money that is 1 in a reward.")
    times: Floats = Field(description="The grid, in years from now.")
    chances: Ints = Field(description="1 at the times when the holder may exercise, and otherwise 0.")
    discounts: Floats = Field(description="The value at the first time of 1 paid at each time.")
    escrows: Floats = Field(description="The escrowed dividends still to come at each time, in money.")
    volatilities: Floats = Field(description="By asset, a year: typical ones unless the model is lognormal.")
    yields: Floats = Field(description="By asset, a year.")
    correlation: FloatTable = Field(
        description="Among the assets; for Heston, of the price and its variance."
    )
    average_since: float | None = Field(description="When an Asian's averaging begins, in years from now.")
    has_dividends: bool = Field(description="Whether any cash dividend is to be paid.")
    nets_european: bool = Field(description="Whether rewards are net of the European option's value.")
    nets_forward: bool = Field(default=False, description="Whether a call's rewards are net of the forward.")

    @classmethod
    def of(cls, deal: Deal, grid: Grid, controlled: bool) -> Self:
        market, times = deal.market, grid.times
        model: Model = "lognormal" if deal.path_values is None else "given"
        volatilities, correlation = typical_volatilities(deal), deal.correlation
        if isinstance(market, Heston):
            model = "heston"
            correlation = np.array([[1.0, market.correlation], [market.correlation, 1.0]])
        price_unit, money_unit = _units(deal)
        return cls(
            payoff=deal.payoff,
            model=model,
            price_unit=price_unit,
            money_unit=money_unit,
            times=times,
            chances=grid.can_stop.astype(np.int64),
            discounts=np.exp(deal.curve.interest(times[0]) - deal.curve.interest(times)),
            escrows=deal.pending_dividends(times) * deal.dividends.is_escrowed,
            volatilities=volatilities,
            yields=deal.yields,
            correlation=correlation,
            average_since=deal.average_since if deal.is_asian else None,
            has_dividends=len(deal.dividends) > 0,
            nets_european=controlled and model == "lognormal" and _has_closed_form(deal),
            nets_forward=_is_put_by_parity(deal) and has_heavy_tail(deal),
        )

    def with_time(self, deal: Deal, step: int, time: float) -> Self:
        """Move one date forward, but not past the next."""
        times = np.where(np.arange(len(self.times)) == step, time, self.times)
        escrows = deal.pending_dividends(times) * deal.dividends.is_escrowed
        moved = {"times": times, "discounts": deal.curve.discount(times), "escrows": escrows}
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | moved)

    @property
    def asset_count(self) -> int:
        return len(self.yields)

    @cached_property
    def remaining(self) -> FloatArray:
        return np.asarray(self.times[-1] - self.times)

    @cached_property
    def next_chances(self) -> FloatArray:
        """For each time but the last, the first later one at which the holder may exercise."""
        chances = self.times[self.chances > 0]
        return chances[np.searchsorted(chances, self.times[:-1], side="right")]

    @cached_property
    def horizons(self) -> FloatArray:
        """For each time but the last, the geometric mean of the waits for the next chance and for expiry."""
        return np.asarray(np.sqrt((self.next_chances - self.times[:-1]) * self.remaining[:-1]))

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
        """Return F with rows of unit length and FFᵀ = correlation, singular or not.

        Principal components come first, where quasi-random points are at their best.
        """
        if np.array_equal(self.correlation, np.eye(len(self.correlation))):
            return self.correlation
        variances, axes = np.linalg.eigh(self.correlation)
        factor = (axes * np.sqrt(np.maximum(variances, 0)))[:, variances > 1e-12][:, ::-1]
        return np.asarray(factor / np.linalg.norm(factor, axis=1, keepdims=True))

    @cached_property
    def geometric_law(self) -> tuple[float, float]:
        """Return the volatility and the yield of the assets' geometric mean, which is lognormal too."""
        variance = float(np.square(self.volatilities @ self.factor / self.asset_count).sum())
        return math.sqrt(variance), float(np.mean(self.yields + self.volatilities**2 / 2)) - variance / 2


def typical_price(deal: Deal) -> float:
    """Return roughly what such an option on one asset is worth at the money. It is never 0."""
    if isinstance(deal.payoff, FormulaPayoff):
        return _units(deal)[1] / 2
    deviation = float(typical_volatilities(deal)[0]) * math.sqrt(deal.expiry)
    return max(0.4 * deviation * abs(float(underlying(deal.payoff, deal.spots))), _LEAST_PRICE)


def typical_volatilities(deal: Deal) -> FloatArray:
    if isinstance(deal.market, Heston):
        return np.asarray(np.sqrt([mean_variance(deal.market, deal.expiry)]))
    return deal.volatilities


def _is_put_by_parity(deal: Deal) -> bool:
    """Whether the option less its forward is much like a put. Early exercise of an average is not."""
    is_plain = plain_payoff(deal) is not None or (deal.is_asian and deal.is_european)
    return is_plain and isinstance(deal.payoff, Call)


def has_heavy_tail(deal: Deal, power: float = 1.0) -> bool:
    """Whether this power of Heston's price has an infinite variance by expiry, so that samples would mislead.

    With ω twice the power, E S^ω is finite until B′ = ω(ω − 1)/2 − bB + ξ²B²/2 blows up from B = 0, where
    b = κ − ωρξ (Andersen and Piterbarg).
    """
    market, order = deal.market, 2 * power
    if not isinstance(market, Heston) or 0 <= order <= 1:
        return False
    damping = market.mean_reversion - order * market.correlation * market.vol_of_vol
    discriminant = damping**2 - order * (order - 1) * market.vol_of_vol**2
    root = math.sqrt(abs(discriminant))
    if discriminant < 0:
        return root * deal.expiry / 2 >= math.atan2(root, -damping)
    return damping < 0 and -damping * math.tanh(root * deal.expiry / 2) >= root


def _has_closed_form(deal: Deal) -> bool:
    payoff = deal.payoff
    if isinstance(payoff, FormulaPayoff) or payoff.on in ("weighted_sum", "running_average"):
        return False
    is_lognormal = deal.dividends.is_escrowed or not len(deal.dividends)
    return is_lognormal and (deal.asset_count == 1 or payoff.on == "geometric_mean")


def _units(deal: Deal) -> tuple[float, float]:
    """Choose units in which prices and rewards are about 1, well within single precision's range."""
    payoff = deal.payoff
    sizes = np.abs(deal.spots if deal.path_values is None else deal.path_values[:_TYPICAL_PATHS]).reshape(
        -1, deal.asset_count
    )
    typical = sizes.mean(axis=0)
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
    if deal.path_values is None:
        normals = np.random.default_rng(0).standard_normal((_TYPICAL_PATHS, deal.asset_count))
        prices = deal.spots * np.exp(normals * typical_volatilities(deal) * math.sqrt(deal.expiry))
    else:
        prices = deal.path_values[:_TYPICAL_PATHS, -1]
    paid = np.concatenate(
        [exercise_values(deal.payoff, prices, time) for time in deal.exercise_times[[0, -1]]]
    )
    return float(paid.sum() / max(np.count_nonzero(paid), 1))
