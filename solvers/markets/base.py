"""What an engine may ask of a market. Each market answers for itself, so no engine asks which one it is."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.paths import PathSource
from solvers.core.result import Record
from solvers.core.spec import Spec
from solvers.markets.curves import Curve, VarianceCurve
from solvers.markets.dates import SAME_TIME, DatedRequest
from solvers.markets.dividends import Dividends
from solvers.markets.sources import Steps

Moved = TypeVar("Moved", bound="Assets")


class Traits(Record):
    is_lognormal: bool = Field(
        default=False, description="Whether closed forms and grids in log price apply."
    )
    is_modelled: bool = Field(default=True, description="Whether fresh paths can be drawn from any state.")
    variances: tuple[str, ...] = Field(
        default=(), description="The names of the state that follows the prices."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Assets:
    """A market in plain numbers, from now to `expiry`. Times are years from now."""

    # Read from it only what is not resolved here.
    market: "Market"
    expiry: float
    curve: Curve
    # By asset. Only a lognormal market has volatilities; the others hold zeros.
    spots: FloatArray
    variance_curves: tuple[VarianceCurve, ...] = (VarianceCurve.flat(0.0),)
    dividend_curves: tuple[Curve, ...] = (Curve.flat(0.0),)
    is_futures: bool = False
    correlation: FloatArray = field(default_factory=lambda: np.eye(1))
    dividends: Dividends = field(default_factory=Dividends)
    # Without a model: the only times that have prices, and those prices by path, time and asset.
    path_times: FloatArray | None = None
    path_values: FloatArray | None = None

    @property
    def asset_count(self) -> int:
        return len(self.spots)

    @property
    def is_modelled(self) -> bool:
        return self.market.traits.is_modelled

    @property
    def yield_curves(self) -> tuple[Curve, ...]:
        """By asset. A futures price has no drift, as if it yielded the rate, wherever that is moved."""
        return (self.curve,) * self.asset_count if self.is_futures else self.dividend_curves

    @cached_property
    def volatilities(self) -> FloatArray:
        """By asset, the implied volatility to expiry."""
        return np.array([curve.implied(self.expiry) for curve in self.variance_curves])

    @cached_property
    def yields(self) -> FloatArray:
        """By asset, the zero yield to expiry."""
        return np.array([curve.zero_rates(self.expiry) for curve in self.yield_curves])

    @property
    def has_asset_curves(self) -> bool:
        """Whether any volatility or yield changes with time."""
        is_volatility_flat = all(curve.is_flat for curve in self.variance_curves)
        return not (is_volatility_flat and all(curve.is_flat for curve in self.yield_curves))

    def named_curves(self) -> list[tuple[str, Curve]]:
        """Return the distinct curves of rates and yields, each with the field that it came from."""
        return [("rate", self.curve), *(("dividend_yield", each) for each in set(self.dividend_curves))]

    def forward_yield_range(self) -> tuple[float, float]:
        """Return the lowest and the highest forward yield of any asset, up to expiry."""
        lowest, highest = zip(*(curve.forward_range(self.expiry) for curve in self.yield_curves), strict=True)
        return min(lowest), max(highest)

    def variances(self, times: FloatArray) -> FloatArray:
        """Return the total variance of the log price up to each time, by time and asset."""
        return np.array([curve.variances(times) for curve in self.variance_curves]).T

    def accrued_yields(self, times: FloatArray) -> FloatArray:
        """Return the integral of the yield up to each time, by time and asset."""
        return np.array([curve.interest(times) for curve in self.yield_curves]).T

    def growths(self, times: Any) -> Any:
        """Return how far the first asset's log forward price has risen by each time, cash dividends aside."""
        return self.curve.interest(times) - self.yield_curves[0].interest(times)

    def dividend_values(self) -> FloatArray:
        """Return what each dividend takes from the spot now: discounted at the rate less the yield."""
        log_discounts: FloatArray = -self.growths(self.dividends.times)
        return np.asarray(self.dividends.amounts * np.exp(log_discounts.clip(max=600)))

    def pending_dividends(self, times: Any) -> Any:
        """Return the value at each time of the dividends still to come.

        Under the escrowed model, the price is this plus the part that diffuses.
        """
        paid, today = self.dividends.times, self.dividend_values()
        to_come = np.append(np.cumsum(today[::-1])[::-1], 0.0)[np.searchsorted(paid, times, side="right")]
        return to_come * np.exp(np.minimum(self.growths(times), 700))


def step_growths(assets: Assets, steps: Steps) -> FloatArray:
    """Return the rise of the log forward price, by step and asset."""
    return -np.diff(np.log(steps.discounts)[:, None] + assets.accrued_yields(steps.times), axis=0)


def step_drops(assets: Assets, steps: Steps) -> FloatArray:
    """Return the cash dividends that come off a state, by step and asset."""
    slots = np.searchsorted(steps.times[1:], assets.dividends.times - SAME_TIME)
    return (
        assets.dividends.drops(slots, len(steps.times) - 1) / steps.price_unit * np.ones(assets.asset_count)
    )


class Market(Spec):
    """The defaults are those of a market whose prices are its whole state, and whose steps are exact."""

    traits: ClassVar[Traits] = Traits()

    @property
    def awaits_dataset(self) -> bool:
        """Whether a table is still a reference, so that the market cannot be resolved yet."""
        return False

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        raise NotImplementedError

    def paths(self, assets: Assets, steps: Steps) -> PathSource:
        raise NotImplementedError

    def variances_now(self) -> list[float]:
        return []

    def volatilities_now(self, assets: Assets) -> FloatArray:
        """Return, by asset, the volatility that vega is the derivative in."""
        return assets.volatilities

    def with_volatility(self, assets: Moved, asset: int, volatility: float) -> Moved:
        """A curve moves as one, by as much as this is from the volatility now."""
        curves = list(assets.variance_curves)
        curves[asset] = curves[asset].shifted(volatility - assets.volatilities[asset])
        return replace(assets, variance_curves=tuple(curves))

    def typical_volatilities(self, assets: Assets) -> FloatArray:
        return assets.volatilities

    def typical_sizes(self, assets: Assets, count: int) -> FloatArray:
        """Return the size of each asset's price, looking at up to so many paths."""
        return assets.spots

    def typical_prices(self, assets: Assets, count: int) -> FloatArray:
        """Return about so many rows of prices that may be met at expiry."""
        normals = np.random.default_rng(0).standard_normal((count, assets.asset_count))
        return assets.spots * np.exp(normals * self.typical_volatilities(assets) * math.sqrt(assets.expiry))

    def step_count(self, expiry: float, tolerance: float | None) -> float:
        """Return the steps to expiry that keep the scheme's bias within this share of a typical price."""
        return 0.0

    def step_bias(self, expiry: float, step_count: float) -> float:
        """Return the bias to expect of so many steps, as a share of a typical price."""
        return 0.0

    def has_infinite_moment(self, expiry: float, order: float) -> bool:
        """Whether the mean of this power of the price is infinite by expiry."""
        return False
