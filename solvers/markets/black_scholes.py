"""The Black-Scholes market: correlated lognormal assets, and their exact paths."""

import itertools
import math
from datetime import datetime
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.vector_math import exp
from solvers.markets.base import Assets, Market, Traits
from solvers.markets.curves import Interest, resolve_curve
from solvers.markets.dates import SAME_TIME, DatedRequest
from solvers.markets.dividends import Dividend, DividendModel, Dividends, dividends_until
from solvers.markets.fields import MOST_ASSETS, Correlation, Price, Rate, Volatility
from solvers.markets.sources import PRICE_RANGE, Steps, in_range, principal_factor, scattering

# Rounding in a matrix that was typed or estimated, which is not worth a refusal.
_CORRELATION_SLACK = 1e-8
# More groups of assets would find rarer joint moves, and make every search for them slower.
_MOST_TAIL_DIRECTIONS = 256
_BY_ASSET = Field(min_length=1, max_length=MOST_ASSETS)


class BlackScholes(Market):
    """One or more assets in geometric Brownian motion. A number in place of a list serves every asset."""

    traits: ClassVar[Traits] = Traits(is_lognormal=True)

    type: Literal["black_scholes"] = "black_scholes"
    spot: Price | Annotated[list[Price], _BY_ASSET] = Field(description="The price now, in money.")
    volatility: Volatility | Annotated[list[Volatility], _BY_ASSET] = Field(
        description="Standard deviation of the log return over a year (0.2 is 20%)."
    )
    rate: Interest
    dividend_yield: Rate | Annotated[list[Rate], _BY_ASSET] = Field(
        default=0.0, description="Continuous yield a year (0.02 is 2%)."
    )
    correlation: Correlation | Annotated[list[Annotated[list[Correlation], _BY_ASSET]], _BY_ASSET] = Field(
        default=0.0, description="Of log returns: one number for every pair, or a matrix, singular or not."
    )
    dividends: list[Dividend] = Field(default=[], max_length=1000, description="Cash dividends of one asset.")
    dividend_model: DividendModel

    @property
    def asset_count(self) -> int:
        return max(np.size(self.spot), np.size(self.volatility), np.size(self.dividend_yield))

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        count = self.asset_count
        return Assets(
            market=self,
            expiry=expiry,
            curve=resolve_curve(calendar, self.rate, "/market/rate"),
            spots=np.full(count, self.spot),
            volatilities=np.full(count, self.volatility),
            yields=np.full(count, self.dividend_yield),
            correlation=self.correlation_matrix(),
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

    def correlation_matrix(self) -> FloatArray:
        if isinstance(self.correlation, list):
            return np.array(self.correlation)
        return np.where(np.eye(self.asset_count, dtype=bool), 1.0, self.correlation)

    @model_validator(mode="after")
    def _check_assets(self) -> Self:
        count = self.asset_count
        for name in ("spot", "volatility", "dividend_yield"):
            given = getattr(self, name)
            if isinstance(given, list) and len(given) != count:
                raise InputError(f"Should be a number, or a list for all {count} assets", f"/{name}")
        if self.dividends and count > 1:
            raise InputError("Cash dividends need one asset. Give a basket `dividend_yield`.", "/dividends")
        rows = self.correlation
        if isinstance(rows, list) and {len(rows), *map(len, rows)} != {count}:
            raise InputError(f"Should be {count} by {count}: a row and a column per asset", "/correlation")
        if count > 1 or isinstance(rows, list):
            _check_correlation(self.correlation_matrix())
        return self


def _check_correlation(matrix: FloatArray) -> None:
    if max(np.abs(matrix - matrix.T).max(), np.abs(matrix.diagonal() - 1).max()) > _CORRELATION_SLACK:
        raise InputError("A correlation matrix should be symmetric, with 1 on its diagonal", "/correlation")
    least = np.linalg.eigvalsh(matrix)[0]
    if least < -_CORRELATION_SLACK * len(matrix):
        raise InputError(
            f"No assets can have this correlation: the matrix has the negative eigenvalue {least:.3g}. "
            "Move its entries towards 0 until it is positive semidefinite.",
            "/correlation",
        )


class LognormalPaths(PathSource):
    """Takes exact steps S·exp((r − q − σ²/2)Δ + σ√Δ·ε). A cash dividend then comes off, down to nothing."""

    def __init__(self, assets: Assets, grid: Steps) -> None:
        self._loadings = principal_factor(assets.correlation)
        self.times, (self.width, self.factor_count) = grid.times, self._loadings.shape
        steps = np.diff(grid.times)[:, None]
        drifts = (
            -np.diff(np.log(grid.discounts))[:, None] - (assets.yields + assets.volatilities**2 / 2) * steps
        )
        self._drifts = drifts.astype(np.float32)
        self._deviations = (assets.volatilities * np.sqrt(steps)).astype(np.float32)
        self._drops = np.zeros(len(steps), np.float32)
        if not assets.dividends.is_escrowed:
            arrivals = np.searchsorted(grid.times[1:], assets.dividends.times - SAME_TIME)
            np.add.at(self._drops, arrivals, assets.dividends.amounts / grid.price_unit)
        self._spots = (
            ((assets.spots - grid.escrows[0]) / grid.price_unit)
            .clip(1 / PRICE_RANGE, PRICE_RANGE)
            .astype(np.float32)
        )
        self._reach = assets.volatilities * math.sqrt(assets.expiry)
        is_independent = np.array_equal(self._loadings, np.eye(self.width))
        self._factor = None if is_independent else self._loadings.astype(np.float32)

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
