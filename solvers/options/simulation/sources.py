"""Path sources: lognormal assets with their dividends, the user's own paths, and running averages."""

import math
from typing import Any, cast

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.vector_math import exp
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.simulation.scene import Scene
from solvers.stopping.problem import PathSource
from solvers.stopping.tilting import Diffusion

# Prices stay within this factor of their unit, so that squares fit in single precision.
PRICE_RANGE = 1e15
# Training paths start scattered as if up to this share of the option's life had already passed.
_HEAD_START = 0.5


class Lognormal:
    """Takes exact steps S·exp((r − q − σ²/2)Δ + σ√Δ·ε). A cash dividend then comes off, down to nothing."""

    def __init__(self, deal: Deal, scene: Scene) -> None:
        self.width, self.times, self.factor_count = deal.asset_count, scene.times, scene.factor.shape[1]
        steps = np.diff(scene.times)[:, None]
        drifts = -np.diff(np.log(scene.discounts))[:, None] - (deal.yields + deal.volatilities**2 / 2) * steps
        self._drifts = drifts.astype(np.float32)
        self._deviations = (deal.volatilities * np.sqrt(steps)).astype(np.float32)
        self._drops = np.zeros(len(steps), np.float32)
        if not deal.dividends.is_escrowed:
            arrivals = np.searchsorted(scene.times[1:], deal.dividends.times - SAME_TIME)
            np.add.at(self._drops, arrivals, deal.dividends.amounts / scene.price_unit)
        self._spots = (
            ((deal.spots - scene.escrows[0]) / scene.price_unit)
            .clip(1 / PRICE_RANGE, PRICE_RANGE)
            .astype(np.float32)
        )
        self._reach = deal.volatilities * math.sqrt(deal.expiry)
        is_independent = np.array_equal(scene.factor, np.eye(self.width))
        self._factor = None if is_independent else scene.factor.astype(np.float32)

    def start(self, ids: PathIds) -> Singles:
        return np.repeat(self._spots[:, None], len(ids), axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        return self.start(ids) * scattering(stream, ids, self._reach)

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return self.noise_from(stream.normals((step - origin) * self.factor_count, self.factor_count, ids))

    def noise_from(self, normals: Singles) -> Singles:
        return normals if self._factor is None else self._factor @ normals

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = np.empty_like(states)
        _grow(states, noise, self._drifts[step], self._deviations[step], self._drops[step], moved)
        return moved


def scattering(stream: Stream, ids: PathIds, deviations: FloatArray) -> Singles:
    """Return factors around 1 for quantities with these log deviations: a common shock, and one each.

    Their size varies from path to path, so that many paths still start near the truth.
    """
    normals = stream.normals(0, len(deviations) + 2, ids)
    sizes = math.sqrt(_HEAD_START / 2) * np.abs(normals[0]).clip(max=2) * deviations.clip(max=2)[:, None]
    return np.asarray(np.exp(sizes * (normals[1] + normals[2:]) / math.sqrt(2)), np.float32)


@inline
def in_range(price: Any) -> Any:
    return min(max(price, np.float32(1 / PRICE_RANGE)), np.float32(PRICE_RANGE))


@kernel()
def _grow(
    prices: Singles, noise: Singles, drifts: Singles, deviations: Singles, drop: float, moved: Singles
) -> None:
    for asset in range(len(prices)):
        drift, deviation = drifts[asset], deviations[asset]
        before, shocks, after = prices[asset], noise[asset], moved[asset]
        for path in range(len(before)):
            after[path] = in_range(before[path] * exp(drift + deviation * shocks[path]) - drop)


class GivenPaths:
    """Replays prices `[time, asset, path]`. A step's noise is simply where it leads."""

    def __init__(self, values: FloatArray, scene: Scene) -> None:
        self.width = scene.asset_count
        scaled = values[:, : len(scene.times)].transpose(1, 2, 0) / scene.price_unit
        self._prices: list[Singles] = list(
            np.ascontiguousarray(scaled.clip(-PRICE_RANGE, PRICE_RANGE), np.float32)
        )

    def start(self, ids: PathIds) -> Singles:
        return self._prices[0].take(ids, axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        return self.start(ids)

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return self._prices[step + 1].take(ids, axis=1)

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        return noise


class Averaged:
    """Adds a last row to another source's states: the first row's average, by the trapezoid rule."""

    def __init__(self, source: PathSource, deal: Deal, scene: Scene) -> None:
        self._source, self.width, self.times = source, source.width + 1, scene.times
        self._escrows = (scene.escrows / scene.price_unit).astype(np.float32)
        elapsed = scene.times[0] - deal.average_since
        self._weights = scene.averaging_weights.astype(np.float32)
        self._past_share = -deal.average_since / elapsed if deal.average_since < 0 else 0.0
        self._past = deal.average_value / scene.price_unit
        self._reach = scene.volatilities * math.sqrt(deal.expiry / 3)

    def start(self, ids: PathIds) -> Singles:
        states = self._source.start(ids)
        return np.vstack([states, self._opening_average(states)])

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        states = self._source.scatter(stream, ids)
        return np.vstack(
            [states, self._opening_average(states) * scattering(stream.child(1), ids, self._reach)]
        )

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return self._source.draw(step, stream, ids, origin)

    @property
    def factor_count(self) -> int:
        return cast(Diffusion, self._source).factor_count

    def noise_from(self, normals: Singles) -> Singles:
        return cast(Diffusion, self._source).noise_from(normals)

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = self._source.advance(step, states[:-1], noise)
        kept, opening, closing = self._weights[step]
        escrowed = opening * self._escrows[step] + closing * self._escrows[step + 1]
        return np.vstack([moved, kept * states[-1] + opening * states[0] + closing * moved[0] + escrowed])

    def _opening_average(self, states: Singles) -> Singles:
        share = float(self._past_share)
        return np.asarray(share * self._past + (1 - share) * (states[0] + self._escrows[0]))
