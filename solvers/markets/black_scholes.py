"""The Black-Scholes market: correlated lognormal assets, and their exact paths."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.vector_math import exp
from solvers.markets.base import Assets, Market, Traits, step_drops, step_growths
from solvers.markets.curves import (
    Interest,
    VarianceCurve,
    VolatilityCurve,
    ZeroCurve,
    resolve_curve,
    resolve_volatility,
)
from solvers.markets.dates import DatedRequest
from solvers.markets.dividends import DividendList, DividendModel, Futures, check_payouts, resolve_dividends
from solvers.markets.fields import MOST_ASSETS, Correlation, Price, Rate, Volatility, correlation_matrix
from solvers.markets.jumps import JumpPaths, Jumps
from solvers.markets.process import Modelled, Process, Variant
from solvers.markets.sources import PRICE_RANGE, Steps, in_range, principal_factor, scattering
from solvers.markets.stepped import SteppedProcess

# More groups of assets would find rarer joint moves, and make every search for them slower.
_MOST_TAIL_DIRECTIONS = 256
Resolved = TypeVar("Resolved")
_BY_ASSET = Field(min_length=1, max_length=MOST_ASSETS)


class BlackScholes(Market, Modelled):
    """One or more assets in geometric Brownian motion. A number in place of a list serves every asset."""

    traits: ClassVar[Traits] = Traits(is_lognormal=True)

    type: Literal["black_scholes"] = "black_scholes"
    spot: Price | Annotated[list[Price], _BY_ASSET] = Field(description="The price now, in money.")
    volatility: Volatility | Annotated[list[Volatility], _BY_ASSET] | VolatilityCurve = Field(
        description="Standard deviation of the log return over a year (0.2 is 20%), or a curve of them."
    )
    rate: Interest
    dividend_yield: Rate | Annotated[list[Rate], _BY_ASSET] | ZeroCurve = Field(
        default=0.0, description="Continuous yield a year (0.02 is 2%), or a zero curve of yields."
    )
    correlation: Correlation | Annotated[list[Annotated[list[Correlation], _BY_ASSET]], _BY_ASSET] = Field(
        default=0.0, description="Of log returns: one number for every pair, or a matrix, singular or not."
    )
    dividends: DividendList
    dividend_model: DividendModel
    futures: Futures
    jumps: Jumps | None = Field(
        default=None, exclude_if=lambda jumps: jumps is None, description="Only for `contracts`."
    )

    @property
    def asset_count(self) -> int:
        given = (self.spot, self.volatility, self.dividend_yield)
        return max(len(field) if isinstance(field, list) else 1 for field in given)

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        if self.jumps:
            raise InputError(
                "Options are not priced with `jumps`. "
                "State the option as a contract, for the task `contracts.value`.",
                "/market/jumps",
            )
        return self._assets(calendar, expiry)

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        assets = self._assets(calendar, float(times[-1]))
        count = assets.asset_count
        curves = zip(assets.variance_curves, variant.shift("volatility", count), strict=True)
        moved = replace(
            assets,
            curve=assets.curve.shifted(variant.shift("rate")[0]),
            spots=assets.spots + variant.shift("spot", count),
        )

        shifted = tuple(
            VarianceCurve.flat(0.0) if variant.is_still else curve.shifted(shift) for curve, shift in curves
        )

        def paths(steps: Steps) -> PathSource:
            source = LognormalPaths(replace(moved, variance_curves=shifted), steps)
            if self.jumps is None or variant.is_still:
                return source
            return JumpPaths(source, source.deviations[:, 0], self.jumps)

        return SteppedProcess(moved, times, paths, variant)

    def _assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        count = self.asset_count

        def by_asset(
            name: str, resolved: Callable[[DatedRequest, Any, str], Resolved]
        ) -> tuple[Resolved, ...]:
            given = getattr(self, name)
            if isinstance(given, list):
                return tuple(resolved(calendar, each, f"/market/{name}") for each in given)
            return (resolved(calendar, given, f"/market/{name}"),) * count

        return Assets(
            market=self,
            expiry=expiry,
            curve=resolve_curve(calendar, self.rate, "/market/rate"),
            spots=np.full(count, self.spot),
            variance_curves=by_asset("volatility", resolve_volatility),
            dividend_curves=by_asset("dividend_yield", resolve_curve),
            is_futures=self.futures,
            correlation=correlation_matrix(self.correlation, count),
            dividends=resolve_dividends(calendar, self.dividends, self.dividend_model, expiry, count),
        )

    def paths(self, assets: Assets, steps: Steps) -> PathSource:
        return LognormalPaths(assets, steps)

    @model_validator(mode="after")
    def _check_assets(self) -> Self:
        count, yields = self.asset_count, self.dividend_yield
        has_yield = any(yields) if isinstance(yields, list) else bool(yields)
        for name in ("spot", "volatility", "dividend_yield"):
            given = getattr(self, name)
            if isinstance(given, list) and len(given) != count:
                raise InputError(f"Should be a number, or a list for all {count} assets", f"/{name}")
        check_payouts(self.dividends, self.dividend_model, has_yield, self.futures, count)
        if self.jumps and count > 1:
            raise InputError("Jumps need one asset. State others in a `formula` market.", "/jumps")
        correlation_matrix(self.correlation, count)
        return self


class LognormalPaths(PathSource):
    """Takes exact steps S·exp((r − q − σ²/2)Δ + σ√Δ·ε). A cash dividend then comes off, down to nothing."""

    def __init__(self, assets: Assets, grid: Steps) -> None:
        self._loadings, real = principal_factor(assets.correlation), grid.precision
        self.times, (self.width, self.factor_count) = grid.times, self._loadings.shape
        variances = np.diff(assets.variances(grid.times), axis=0).clip(min=0)
        self._drifts = np.ascontiguousarray(step_growths(assets, grid) - variances / 2, real)
        self.deviations = np.ascontiguousarray(np.sqrt(variances), real)
        self._drops = step_drops(assets, grid).astype(real)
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
        _grow(states, noise, self._drifts[step], self.deviations[step], self._drops[step], moved)
        return moved


@kernel()
def _grow(
    prices: Singles, noise: Singles, drifts: Singles, deviations: Singles, drops: Singles, moved: Singles
) -> None:
    for asset in range(len(prices)):
        drift, deviation, drop = drifts[asset], deviations[asset], drops[asset]
        before, shocks, after = prices[asset], noise[asset], moved[asset]
        for path in range(len(before)):
            after[path] = in_range(before[path] * exp(drift + deviation * shocks[path]) - drop)
