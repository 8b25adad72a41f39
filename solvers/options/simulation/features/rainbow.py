"""Features for an option on the greatest or the least of several assets.

The value depends on the leader's price, and on how likely each rival is to overtake it. A rival's closeness
is σ·exp(−c·d/(σ√h)), for a log distance d, a horizon h, and the volatility σ of its ratio to the leader.
That ranks rivals of any volatility and correlation on one bounded scale. The nearest have coordinates and
shocks of their own, and all are pooled in sums weighted by powers of their closeness.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.core.vector_math import exp, log
from solvers.options.simulation.features.scales import zoom
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import FormulaPayoff, Put
from solvers.stopping.problem import Description, Layout

_POOLED_SUMS = 4
# An asset's index rides in the lowest bits of its closeness, so that sorting needs only min and max.
_INDEX_BITS = 127
MOST_CONTENDERS = _INDEX_BITS + 1
# Paths at a time, so that their rows stay in the fastest cache.
_TILE = 512


class Contenders(NamedTuple):
    """Lognormal prices, of which the greatest leads if `sign` is 1, and the least if it is −1."""

    sign: int
    volatilities: FloatArray
    yields: FloatArray
    # Rows of unit length, whose products are the correlations.
    factor: FloatArray

    @classmethod
    def of(cls, scaled: ScaledDeal) -> "Contenders":
        assert not isinstance(scaled.payoff, FormulaPayoff)
        return cls(1 if scaled.payoff.on == "max" else -1, scaled.volatilities, scaled.yields, scaled.factor)


class RankedBasis(Record):
    type: Literal["ranked"] = "ranked"
    layout: Layout = Field(description="Of the leader, the rivals, their pool, and two for each trait.")
    rivals: int = Field(description="How many rivals have coordinates and shocks of their own.")
    pools: int = Field(description="In how many powers of their closeness all the rivals are pooled.")
    traits: list[Literal["volatilities", "yields"]] = Field(
        description="What tells the assets apart, for the leader and its nearest rival."
    )
    decay: float = Field(description="How fast closeness falls with distance.")
    zoom: float = Field(description="The leader is seen finely within so many σ√τ of the strike.")

    def on(self, scaled: ScaledDeal) -> "Ranked":
        return Ranked(self, scaled)


class Ranking:
    """Finds the leader and its rivals."""

    def __init__(self, basis: RankedBasis, scaled: ScaledDeal, contenders: Contenders) -> None:
        self._basis, self._sign = basis, contenders.sign
        loadings = contenders.volatilities[:, None] * contenders.factor
        spreads = np.linalg.norm(loadings[:, None] - loadings, axis=2)
        # A pair that moves as one has no shock of its own, and an inverse spread of 0 says so.
        differs = spreads > 1e-3 * contenders.volatilities.max() + 1e-9
        self._inverse_spreads = (differs / np.where(differs, spreads, 1.0)).astype(np.float32)
        self._typical_spread = float(spreads.max()) or 1.0
        self._volatilities = contenders.volatilities.astype(np.float32)
        self._traits = [getattr(contenders, name).astype(np.float32) for name in basis.traits]
        self._horizons = scaled.horizons

    def describe(self, step: int, prices: Singles, noise: Singles) -> tuple[Singles, Singles]:
        """Return the coordinates, of which the first is the leader's own price, and the shocks."""
        basis, count = self._basis, prices.shape[1]
        ranks = np.empty((basis.rivals + 1, count), np.int32)
        closeness = np.empty((basis.rivals + 1, count), np.float32)
        pools = np.zeros((basis.pools, _POOLED_SUMS, count), np.float32)
        shocks = np.empty((len(basis.layout.shocks), count), np.float32)
        decay = basis.decay / math.sqrt(self._horizons[step])
        gains = np.array([self._sign, decay, self._typical_spread], np.float32)
        scratch = np.empty((5, _TILE), np.float32)
        constants = self._volatilities, self._inverse_spreads, gains
        _rank(prices, noise, *constants, scratch, ranks, closeness, shocks, pools)
        rows = [closeness]
        if basis.pools:
            shocks[1 + 2 * basis.rivals :] = (pools[:, 1:] / (1 + pools[:, :1])).reshape(-1, count)
            rows.append(np.log1p(np.maximum(pools[1, :1] - np.square(closeness[1:]).sum(axis=0), 0)))
        rows += [trait.take(ranks[:2]) for trait in self._traits]
        return np.vstack(rows), shocks


class Ranked:
    """The features of a put or a call on the leader."""

    def __init__(self, basis: RankedBasis, scaled: ScaledDeal) -> None:
        assert not isinstance(scaled.payoff, FormulaPayoff)
        self.layout, self._rivals, self._payoff = basis.layout, basis.rivals, scaled.payoff
        self._ranking = Ranking(basis, scaled, Contenders.of(scaled))
        self._level = scaled.payoff.strike / scaled.price_unit
        self._widths = basis.zoom * scaled.volatilities.mean() * np.sqrt(scaled.remaining)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        coordinates, shocks = self._ranking.describe(step, states, noise)
        leading = coordinates[0].copy()
        zoom(leading, self._level, self._widths[step], coordinates[0])
        scale = np.ones_like(leading) if isinstance(self._payoff, Put) else leading
        return Description(coordinates, scale, shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        leading = states.max(axis=0) if self._payoff.on == "max" else states.min(axis=0)
        return np.vstack([leading, describe().coordinates[1 : 1 + self._rivals]])


@kernel()
def _rank(
    prices: Singles,
    noise: Singles,
    volatilities: Singles,
    inverse_spreads: Singles,
    gains: Singles,
    scratch: Singles,
    ranks: IntArray,
    closeness: Singles,
    shocks: Singles,
    pools: Singles,
) -> None:
    """Fill `ranks` with the leader and its nearest rivals, and `closeness` with its price and theirs.

    The first shocks are the leader's own, then each rival's own and that of its ratio to the leader.
    """
    for start in range(0, prices.shape[1], _TILE):
        tile = slice(start, min(start + _TILE, prices.shape[1]))
        count = tile.stop - start
        leader, leading, lead_shock = ranks[0][tile], closeness[0][tile], shocks[0][tile]
        lead_move, inverse, near = scratch[0][:count], scratch[1][:count], scratch[2][:count]
        relative, spare = scratch[3][:count], scratch[4][:count]
        _find_leader(prices, gains[0], tile, leader, leading)
        for path in range(count):
            lead_shock[path] = noise[np.uint32(leader[path]), unsigned(start + path)]
            lead_move[path] = volatilities[np.uint32(leader[path])] * lead_shock[path]
        for rank in range(1, len(ranks)):
            keys = ranks[rank][tile]
            for path in range(count):
                keys[path] = 0
        for asset in range(len(prices)):
            own = noise[asset][tile]
            by_leader = inverse_spreads[asset]
            for path in range(count):
                inverse[path] = by_leader[np.uint32(leader[path])]
            _measure_rival(prices[asset][tile], leading, inverse, gains, near)
            volatility = volatilities[asset]
            for path in range(count):
                relative[path] = (volatility * own[path] - lead_move[path]) * inverse[path]
            _insert(near, asset, tile, spare, ranks)
            _pool(near, own, relative, tile, spare, pools)
        for rank in range(1, len(ranks)):
            keys, values = ranks[rank][tile], closeness[rank][tile]
            own, ratio = shocks[2 * rank - 1][tile], shocks[2 * rank][tile]
            for path in range(count):
                rival = np.uint32(keys[path] & _INDEX_BITS)
                values[path] = np.int32(keys[path] & ~_INDEX_BITS).view(np.float32)
                keys[path] = rival
                own[path] = noise[rival, unsigned(start + path)]
                gain = inverse_spreads[rival, np.uint32(leader[path])]
                move = volatilities[rival] * own[path] - lead_move[path]
                ratio[path] = move * gain if gain > 0 else own[path]


@kernel()
def _find_leader(prices: Singles, sign: float, tile: slice, leader: IntArray, leading: Singles) -> None:
    first = prices[0][tile]
    for path in range(len(leader)):
        leader[path] = 0
        leading[path] = first[path]
    for asset in range(1, len(prices)):
        row = prices[asset][tile]
        index = np.int32(asset)
        for path in range(len(leader)):
            leads = sign * row[path] > sign * leading[path]
            leader[path] = index if leads else leader[path]
            leading[path] = row[path] if leads else leading[path]


@kernel()
def _measure_rival(
    prices: Singles, leading: Singles, inverse: Singles, gains: Singles, near: Singles
) -> None:
    """Write the closeness, which is 0 for the leader itself and for an asset that moves with it."""
    decay, typical_spread = gains[1], gains[2]
    for path in range(len(near)):
        # The cap keeps the fourth power of a closeness from underflowing, which is slow.
        near[path] = min(abs(log(prices[path] / leading[path])) * inverse[path] * decay, np.float32(12))
    for path in range(len(near)):
        value = exp(-near[path]) / (inverse[path] * typical_spread)
        near[path] = value if inverse[path] > 0 else np.float32(0)


@kernel()
def _insert(near: Singles, asset: int, tile: slice, carried: Singles, ranks: IntArray) -> None:
    """Insert an asset among the nearest. Positive floats sort as their bits do."""
    index = np.int32(asset)
    keys = carried.view(np.int32)
    for path in range(len(near)):
        keys[path] = (np.float32(near[path]).view(np.int32) & ~_INDEX_BITS) | index
    for rank in range(1, len(ranks)):
        held = ranks[rank][tile]
        for path in range(len(near)):
            lesser = min(held[path], keys[path])
            held[path] = max(held[path], keys[path])
            keys[path] = lesser


@kernel()
def _pool(
    near: Singles, own: Singles, relative: Singles, tile: slice, weights: Singles, pools: Singles
) -> None:
    """Add c, c·ε, c·(ε² − 1) and c·(η² − 1) for c = closeness, its square and its fourth power."""
    one = np.float32(1)
    for path in range(len(near)):
        weights[path] = near[path]
    for pool in pools:
        total, first, second, relative_second = pool[0][tile], pool[1][tile], pool[2][tile], pool[3][tile]
        for path in range(len(near)):
            weight = weights[path]
            total[path] += weight
            first[path] += weight * own[path]
            second[path] += weight * (own[path] * own[path] - one)
            relative_second[path] += weight * (relative[path] * relative[path] - one)
            weights[path] = max(weight * weight, np.float32(1e-18))
