"""A commodity whose spot price moves around today's forward curve (Clewlow and Strickland; Schwartz).

    s = F(t) · exp(Σ xₖ − Var(Σ xₖ)/2),    dxₖ = −aₖ·xₖ dt + σₖ dWₖ,    xₖ(0) = 0,

so that the mean of s is its forward. Steps are exact: over a span Δ the factors' shocks have the covariance
ρⱼₖσⱼσₖ(1 − e^(−(aⱼ + aₖ)Δ))/(aⱼ + aₖ).
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, Field, Tag, model_validator
from scipy.special import exprel

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.core.tables import TableField
from solvers.markets.curves import Interest, resolve_curve
from solvers.markets.dates import MOST_CONTRACT_DATES, SAME_TIME, DatedRequest, Time
from solvers.markets.fields import LARGEST_PRICE, Correlation, Volatility, correlation_matrix
from solvers.markets.process import (
    Modelled,
    Process,
    Variant,
    check_deviation,
    rate_bump,
    step_discounts,
    volatility_bumps,
)
from solvers.markets.sheets import read_sheet

_MOST_FACTORS = 10
_COLUMNS = {
    "time": "date times month delivery delivery_date delivery_month delivery_start start period",
    "price": "prices forward forward_price settle settlement",
}


class Forwards(Spec):
    """Forward prices. Each holds from its time until the next."""

    times: list[Time] = Field(
        min_length=1, max_length=MOST_CONTRACT_DATES, description="In rising order: years from now, or dates."
    )
    prices: list[Annotated[float, Field(ge=-LARGEST_PRICE, le=LARGEST_PRICE)]] = Field(
        description="The forward price from each time on, in money."
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if len(self.prices) != len(self.times):
            raise InputError(f"Should hold one price for each of the {len(self.times)} times", "/prices")
        return self


class Factor(Spec):
    """One source of moves in the logarithm of the price. It starts from 0."""

    volatility: Volatility = Field(description="σ, a year (0.8 is 80%).")
    mean_reversion: float = Field(ge=0, le=1e6, description="The speed of reversion, a year; 0 for none.")


def _form(given: Any) -> str:
    is_lists = isinstance(given, Forwards) or (isinstance(given, dict) and "times" in given)
    return "as lists" if is_lists else "as a table"


class ForwardCurve(Modelled):
    """A price that moves around its forward curve. Formulas see `s`, and the vector `factors`."""

    type: Literal["forward_curve"] = "forward_curve"
    forwards: Annotated[
        Annotated[Forwards, Tag("as lists")] | Annotated[TableField, Tag("as a table")], Discriminator(_form)
    ] = Field(description="`{times, prices}`, or a table with `time` and `price`.")
    factors: list[Factor] = Field(min_length=1, max_length=_MOST_FACTORS, description="What moves the price.")
    correlation: Correlation | list[list[Correlation]] = Field(
        default=0.0, description="Of the factors' shocks: one number for every pair, or a matrix."
    )
    rate: Interest = 0.0

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        return _ForwardCurveProcess(self.in_full(calendar), calendar, times, variant)

    def in_full(self, calendar: DatedRequest) -> Self:
        if isinstance(self.forwards, Forwards):
            return self
        with located("/market/forwards"):
            columns = read_sheet(self.forwards, calendar, _COLUMNS)
            forwards = Forwards.parse(
                {"times": columns["time"].tolist(), "prices": columns["price"].tolist()}
            )
        return self.model_copy(update={"forwards": forwards})

    @model_validator(mode="after")
    def _check_correlation(self) -> Self:
        correlation_matrix(self.correlation, len(self.factors), "factor")
        return self


class _ForwardCurveProcess(Process):
    def __init__(self, market: ForwardCurve, calendar: DatedRequest, times: FloatArray, variant: Variant):
        super().__init__(times)
        assert isinstance(market.forwards, Forwards)
        starts = calendar.rising_years(market.forwards.times, "/market/forwards/times", may_be_past=True)
        if times[0] < starts[0] - SAME_TIME:
            raise InputError(
                f"The curve begins {calendar.spoken(starts[0])}, so it has no price for the contract's first "
                f"date, {calendar.spoken(times[0])}. Add one.",
                "/market/forwards",
            )
        periods = np.searchsorted(starts, times + SAME_TIME, side="right") - 1
        prices = np.array(market.forwards.prices) + variant.shift("forward", len(starts))
        self.periods, self._forwards = (periods, starts, prices), prices[periods]
        self.factor_count = count = len(market.factors)
        speeds, volatilities = np.array([(f.mean_reversion, f.volatility) for f in market.factors]).T
        volatilities = (volatilities + variant.shift("volatility", count)) * (not variant.is_still)
        rates = correlation_matrix(market.correlation, count, "factor") * np.outer(volatilities, volatilities)

        def covariances(spans: FloatArray) -> FloatArray:
            spans = spans[:, None, None]
            return np.asarray(rates * spans * exprel(-np.add.outer(speeds, speeds) * spans))

        self._variances = covariances(times).sum(axis=(1, 2))
        check_deviation(np.sqrt(self._variances.max()), "/market/factors", variant)
        self._decays = np.exp(-self.spans[:, None, None] * speeds[:, None])
        # The symmetric root moves smoothly with the inputs, as Greeks need.
        variances, axes = np.linalg.eigh(covariances(self.spans))
        self._loadings = (axes * np.sqrt(variances.clip(min=0))[:, None]) @ axes.mT
        curve = resolve_curve(calendar, market.rate, "/market/rate").shifted(variant.shift("rate")[0])
        self.start, self.discounts = np.zeros(count), step_discounts(curve.interest(times))
        self.shapes, self.carried = {"s": (), "factors": (count,)}, ("factors",) if count > 1 else ("s",)
        self.variables = [f"factors[{k}]" for k in range(count)] if count > 1 else ["exp(factors[0])"]
        self.sums, self.prices = ("sum(factors)",) * (count > 1), ("s",)
        self.bumps = {
            "forward": np.maximum(np.abs(prices), np.abs(prices).mean() / 10 + 1e-9) / 200,
            "volatility": volatility_bumps(volatilities),
            "rate": rate_bump(times[-1]),
        }

    def tail_directions(self) -> FloatArray:
        return np.vstack([np.full(self.factor_count, self.factor_count**-0.5), np.eye(self.factor_count)])

    def advance(self, date: int, states: FloatArray, normals: FloatArray) -> FloatArray:
        moved = np.dot(self._loadings[date], normals)
        moved += self._decays[date] * states
        return np.asarray(moved)

    def values(self, date: Any, states: FloatArray) -> dict[str, Any]:
        growths = np.exp(states.sum(axis=0) - self._variances[date] / 2)
        return {"s": self._forwards[date] * growths, "factors": states.T}

    def states_of(self, date: int, values: Mapping[str, FloatArray]) -> FloatArray:
        if self.factor_count > 1:
            return values["factors"].T
        return np.asarray(np.log(values["s"] / self._forwards[date])[None] + self._variances[date] / 2)
