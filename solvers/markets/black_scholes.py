"""The Black-Scholes market: correlated lognormal assets, and their exact paths."""

import itertools
import math
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.spec import Spec
from solvers.core.vector_math import exp
from solvers.markets.base import Assets, Market, Traits
from solvers.markets.curves import Interest, VolatilityCurve, ZeroCurve, resolve_curve
from solvers.markets.dates import SAME_TIME, DatedRequest
from solvers.markets.dividends import Dividend, DividendModel, Dividends, dividends_until
from solvers.markets.fields import MOST_ASSETS, Correlation, Price, Rate, Volatility, correlation_matrix
from solvers.markets.jumps import JumpPaths, Jumps
from solvers.markets.process import Modelled, Process, Variant
from solvers.markets.sources import PRICE_RANGE, Steps, in_range, principal_factor, scattering
from solvers.markets.stepped import SteppedProcess

# More groups of assets would find rarer joint moves, and make every search for them slower.
_MOST_TAIL_DIRECTIONS = 256
_BY_ASSET = Field(min_length=1, max_length=MOST_ASSETS)


class BlackScholes(Market, Modelled):
    """One or more assets in geometric Brownian motion. A number in place of a list serves every asset."""

    traits: ClassVar[Traits] = Traits(is_lognormal=True)

    type: Literal["black_scholes"] = "black_scholes"
    spot: Price | Annotated[list[Price], _BY_ASSET] = Field(description="The price now, in money.")
    volatility: Volatility | Annotated[list[Volatility], _BY_ASSET] | VolatilityCurve = Field(
        description="Standard deviation of the log return over a year (0.2 is 20%). "
        "Only `contracts` takes a curve."
    )
    rate: Interest
    dividend_yield: Rate | Annotated[list[Rate], _BY_ASSET] | ZeroCurve = Field(
        default=0.0, description="Continuous yield a year (0.02 is 2%). Only `contracts` takes a curve."
    )
    correlation: Correlation | Annotated[list[Annotated[list[Correlation], _BY_ASSET]], _BY_ASSET] = Field(
        default=0.0, description="Of log returns: one number for every pair, or a matrix, singular or not."
    )
    dividends: list[Dividend] = Field(default=[], max_length=1000, description="Cash dividends of one asset.")
    dividend_model: DividendModel
    jumps: Jumps | None = Field(
        default=None, exclude_if=lambda jumps: jumps is None, description="Only for `contracts`."
    )

    @property
    def asset_count(self) -> int:
        given = (self.spot, self.volatility, self.dividend_yield)
        return max(len(field) if isinstance(field, list) else 1 for field in given)

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        for name in ("volatility", "dividend_yield", "jumps"):
            if isinstance(getattr(self, name), Spec):
                what = "`jumps`" if name == "jumps" else f"a curve of `{name}`"
                raise InputError(
                    f"Options are not priced with {what}. "
                    "State the option as a contract, for the task `contracts.value`.",
                    f"/market/{name}",
                )
        return self._assets(calendar, expiry, self.volatility, self.dividend_yield)

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        count, expiry, quotes, yields = (
            self.asset_count,
            float(times[-1]),
            self.volatility,
            self.dividend_yield,
        )
        shifts = variant.shift("volatility", count)
        typical = quotes if not isinstance(quotes, VolatilityCurve) else quotes.implied(calendar, expiry)
        assets = self._assets(calendar, expiry, typical, 0.0 if isinstance(yields, ZeroCurve) else yields)
        growth = rates = assets.curve.shifted(variant.shift("rate")[0])
        if isinstance(yields, ZeroCurve):
            growth = rates.less(resolve_curve(calendar, yields, "/market/dividend_yield"))
        assets = replace(assets, curve=growth, spots=assets.spots + variant.shift("spot", count))

        def paths(steps: Steps) -> PathSource:
            spans = np.diff(steps.times)[:, None]
            volatilities = np.abs(assets.volatilities + shifts) * np.ones_like(spans)
            if isinstance(quotes, VolatilityCurve):
                totals = np.array([quotes.variances(calendar, steps.times, shift) for shift in shifts])
                volatilities = np.sqrt(np.diff(totals).T.clip(min=0) / spans)
            source = LognormalPaths(assets, steps, volatilities * (not variant.is_still))
            if self.jumps is None or variant.is_still:
                return source
            return JumpPaths(source, (volatilities * np.sqrt(spans))[:, 0], self.jumps)

        return SteppedProcess(assets, rates, times, paths, variant)

    def _assets(self, calendar: DatedRequest, expiry: float, volatility: Any, dividend_yield: Any) -> Assets:
        count = self.asset_count
        return Assets(
            market=self,
            expiry=expiry,
            curve=resolve_curve(calendar, self.rate, "/market/rate"),
            spots=np.full(count, self.spot),
            volatilities=np.full(count, volatility),
            yields=np.full(count, dividend_yield),
            correlation=correlation_matrix(self.correlation, count),
            dividends=self._dividends(calendar, expiry) if self.dividends else Dividends(),
        )

    def paths(self, assets: Assets, steps: Steps) -> PathSource:
        return LognormalPaths(assets, steps)

    def _dividends(self, calendar: DatedRequest, expiry: float) -> Dividends:
        # An asset goes ex-dividend before its day's trading begins.
        times = [
            calendar.years(paid.time, f"/market/dividends/{index}/time", bare=datetime.min.time())
            for index, paid in enumerate(self.dividends)
        ]
        amounts = [paid.amount for paid in self.dividends]
        return dividends_until(expiry, np.array(times), np.array(amounts), self.dividend_model == "escrowed")

    @model_validator(mode="after")
    def _check_assets(self) -> Self:
        count = self.asset_count
        for name in ("spot", "volatility", "dividend_yield"):
            given = getattr(self, name)
            if isinstance(given, list) and len(given) != count:
                raise InputError(f"Should be a number, or a list for all {count} assets", f"/{name}")
        if self.dividends and count > 1:
            raise InputError("Cash dividends need one asset. Give a basket `dividend_yield`.", "/dividends")
        if self.jumps and count > 1:
            raise InputError("Jumps need one asset. State others in a `formula` market.", "/jumps")
        correlation_matrix(self.correlation, count)
        return self


class LognormalPaths(PathSource):
    """Takes exact steps S·exp((r − q − σ²/2)Δ + σ√Δ·ε). A cash dividend then comes off, down to nothing."""

    def __init__(self, assets: Assets, grid: Steps, volatilities: FloatArray | None = None) -> None:
        """`volatilities`, by step and by asset, take the place of the constant ones."""
        volatilities, real = assets.volatilities if volatilities is None else volatilities, grid.precision
        self._loadings = principal_factor(assets.correlation)
        self.times, (self.width, self.factor_count) = grid.times, self._loadings.shape
        steps = np.diff(grid.times)[:, None]
        drifts = -np.diff(np.log(grid.discounts))[:, None] - (assets.yields + volatilities**2 / 2) * steps
        self._drifts = drifts.astype(real)
        self._deviations = (volatilities * np.sqrt(steps)).astype(real)
        self._drops = np.zeros(len(steps), real)
        if not assets.dividends.is_escrowed:
            arrivals = np.searchsorted(grid.times[1:], assets.dividends.times - SAME_TIME)
            np.add.at(self._drops, arrivals, assets.dividends.amounts / grid.price_unit)
        self._spots = (
            ((assets.spots - grid.escrows[0]) / grid.price_unit)
            .clip(1 / PRICE_RANGE, PRICE_RANGE)
            .astype(real)
        )
        self._reach = assets.volatilities * math.sqrt(assets.expiry)
        is_independent = np.array_equal(self._loadings, np.eye(self.width))
        self._factor = None if is_independent else self._loadings.astype(real)

    def start(self, ids: PathIds) -> Singles:
        return np.repeat(self._spots[:, None], len(ids), axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        return self.start(ids) * scattering(stream, ids, self._reach)

    def tail_directions(self) -> FloatArray:
        """Move all the assets, then each one, each pair, and so on."""
        assets = range(self.width)
        groups = [tuple(assets)]
        for size in range(1, self.width):
            if size > 1 and len(groups) + math.comb(self.width, size) > _MOST_TAIL_DIRECTIONS:
                break
            groups += itertools.combinations(assets, size)
        drifts = np.array(
            [np.linalg.lstsq(self._loadings[list(each)], np.ones(len(each)))[0] for each in groups]
        )
        return np.asarray(drifts / np.maximum(np.linalg.norm(drifts, axis=1, keepdims=True), 1e-9))

    def noise_from(self, normals: Singles) -> Singles:
        return normals if self._factor is None else self._factor @ normals

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = np.empty_like(states)
        _grow(states, noise, self._drifts[step], self._deviations[step], self._drops[step], moved)
        return moved


@kernel()
def _grow(
    prices: Singles, noise: Singles, drifts: Singles, deviations: Singles, drop: float, moved: Singles
) -> None:
    for asset in range(len(prices)):
        drift, deviation = drifts[asset], deviations[asset]
        before, shocks, after = prices[asset], noise[asset], moved[asset]
        for path in range(len(before)):
            after[path] = in_range(before[path] * exp(drift + deviation * shocks[path]) - drop)
