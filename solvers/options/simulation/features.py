"""Coordinates and shocks, chosen from the payoff, on which values are smooth and the martingale is short."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.vector_math import log
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.simulation.rewards import StrikeReward, reward_of
from solvers.options.simulation.scene import Scene
from solvers.stopping.problem import Description, Layout, Shock

# Up to so many assets, each has a coordinate or a shock of its own.
_FEW_ASSETS = 4
_TINY = 1e-15
# A basket whose volatility is below this share of its parts' has none to speak of.
_NO_RISK = 1e-3
_HESTON_SHOCKS = (Shock(3, 1), Shock(3, 2), Shock(2, 2, is_spanned=True))


def zoom(values: Singles, level: float, width: float, zoomed: Singles) -> None:
    """Write a rising function of log(value/level) that is steepest within `width` of the level."""
    _zoom(values, np.float32(math.log(max(level, _TINY))), np.float32(1 / max(width, 1e-4)), zoomed)


@kernel()
def _zoom(values: Singles, log_level: np.float32, gain: np.float32, zoomed: Singles) -> None:
    """Write x/(1 + x²)^¼, with x = gain·ln(value/level)."""
    for path in range(len(values)):
        x = gain * (log(max(values[path], np.float32(_TINY))) - log_level)
        zoomed[path] = x / math.sqrt(math.sqrt(np.float32(1) + x * x))


def _scale(payoff: Put | Call | FormulaPayoff, size: Singles) -> Singles:
    """A put is bounded, and other payoffs are taken to grow like the prices."""
    return np.ones_like(size) if isinstance(payoff, Put) and payoff.weights is None else (size + 1) / 2


class OneAsset:
    """The price, seen most finely near the strike, with an Asian's average and Heston's volatility."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        payoff, volatility = scene.payoff, scene.volatilities[0]
        if isinstance(payoff, FormulaPayoff) or payoff.weights is not None or payoff.strike == 0:
            self._level, self._widths = (
                1.0,
                np.full(len(scene.times), volatility * math.sqrt(scene.times[-1])),
            )
        else:
            self._level, self._widths = (
                payoff.strike / scene.price_unit,
                volatility * np.sqrt(scene.remaining),
            )
        self._is_heston = scene.model == "heston"
        costs = (1,) + (1,) * (scene.average_since is not None) + (2,) * self._is_heston
        self.layout = Layout(costs, _HESTON_SHOCKS if self._is_heston else (Shock(3, 1),))

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        scene = self._scene
        coordinates = np.empty((len(self.layout.costs), states.shape[1]), np.float32)
        prices, width = states[0], self._widths[step]
        if scene.average_since is None:
            zoom(prices, self._level, width, coordinates[0])
        else:
            prices = prices + float(scene.escrows[step] / scene.price_unit)
            # The shares of the average that are still to come, by the next chance and by expiry.
            ends = np.array([scene.next_chances[step], scene.times[-1]])
            soon, ever = (
                ((ends - scene.times[step]) / np.maximum(ends - scene.average_since, _TINY))
                .clip(max=1)
                .tolist()
            )
            zoom(states[-1] * (1 - soon) + prices * soon, self._level, width * ever / 2, coordinates[0])
            zoom(prices / np.maximum(states[-1], _TINY), 1.0, width / 2, coordinates[1])
            prices = np.maximum(prices, states[-1])
        if self._is_heston:
            np.sqrt(states[1], out=coordinates[-1])
        shocks = self._heston_directions @ noise[:2] if self._is_heston else noise[:1]
        scale = np.ones_like(prices) if scene.nets_forward else _scale(scene.payoff, prices)
        return Description(coordinates, scale, shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return states

    @cached_property
    def _heston_directions(self) -> Singles:
        """Turn the two noises into the price's shock, the variance's, and the one farthest from both."""
        rho = self._scene.correlation[0, 1]
        angles = np.array([math.acos(rho), 0.0, math.acos(rho) / 2 + (math.pi / 2 if rho > 0 else 0)])
        return np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)


class Index:
    """A mean or a weighted sum: its level, its local volatility and drift, and the shock that moves it.

    A spread has no logarithm, so its level is counted in local standard deviations, beside its gross size.
    """

    def __init__(self, scene: Scene, payoff: Put | Call) -> None:
        self._scene, self._payoff, self._reward = scene, payoff, StrikeReward(scene, payoff)
        weights = self._reward.weights
        self._is_geometric, self._is_spread = payoff.on == "geometric_mean", bool((weights < 0).any())
        self._loadings = (weights * scene.volatilities).astype(np.float32)
        self._factor = np.ascontiguousarray(scene.factor.T * self._loadings, np.float32)
        self._volatility = float(np.linalg.norm(self._factor.sum(axis=1)) / (np.abs(weights).sum() + _TINY))
        self._drifts = (weights * scene.yields).astype(np.float32)
        self._has_drift = bool(np.ptp(scene.yields) > 0) and not self._is_geometric
        self._own_shocks = (
            scene.asset_count if scene.asset_count <= _FEW_ASSETS and not self._is_geometric else 0
        )
        costs = (1,) + (2,) * (not self._is_geometric) + (2,) * self._is_spread + (3,) * self._has_drift
        self.layout = Layout(costs, (Shock(3, 1),) + (Shock(2, 3),) * self._own_shocks)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        underlying, strike = self._reward.underlying(states), self._payoff.strike / self._scene.money_unit
        gross = (np.abs(self._reward.weights) @ states if self._is_spread else underlying) + _TINY
        deviation, shock = self._risk(np.ones_like(states[:, :1]) if self._is_geometric else states, noise)
        root_time = math.sqrt(self._scene.remaining[step])
        if self._is_spread:
            level = np.arcsinh((underlying - strike) / ((deviation + _NO_RISK * gross) * root_time))
            rows = [level, deviation / gross, np.log(gross)]
        else:
            level = np.empty_like(underlying)
            zoom(underlying, strike, self._volatility * root_time, level)
            rows = [level] if self._is_geometric else [level, deviation / gross]
        if self._has_drift:
            rows.append(self._drifts @ states / gross)
        shocks = np.vstack([shock, noise[: self._own_shocks]])
        return Description(np.array(rows), _scale(self._payoff, gross), shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return np.vstack([self._reward.underlying(states), describe().coordinates[1:]])

    def _risk(self, exposures: Singles, noise: Singles) -> tuple[Singles, Singles]:
        """Return the index's standard deviation over a year, and its shock: any normal, if it has no risk."""
        moves = self._factor @ exposures
        deviation = np.sqrt(np.einsum("fp,fp->p", moves, moves))
        is_risky = deviation > _NO_RISK * (np.abs(self._loadings) @ exposures) + _TINY
        shock = self._loadings @ (exposures * noise) / np.maximum(deviation, _TINY)
        return deviation, np.where(is_risky, shock, noise[0])


class Unstructured:
    """For the user's own paths, and formulas on several assets: the payoff itself, and some of the prices."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._reward = scene, reward_of(scene)
        self._on = None if isinstance(scene.payoff, FormulaPayoff) else scene.payoff.on
        count = scene.asset_count
        if count == 1:
            costs = (1,) + (1,) * (scene.average_since is not None)
        else:
            costs = (1,) + (2 if self._on else 1,) * min(count, _FEW_ASSETS)
        shock = Shock(2, 1) if count <= _FEW_ASSETS else Shock(1, 2)
        self.layout = Layout(costs, () if scene.model == "given" else (shock,) * count)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        count = self._scene.asset_count
        if count == 1:
            coordinates = states
        else:
            coordinates = np.vstack([self._reward(step, states), self._telling_prices(states)])
        scale = _scale(self._scene.payoff, np.abs(states).max(axis=0))
        return Description(coordinates, scale, noise[: len(self.layout.shocks)])

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return describe().coordinates

    def _telling_prices(self, prices: Singles) -> Singles:
        if self._on in ("max", "min"):
            ranked = np.sort(prices, axis=0)[:: -1 if self._on == "max" else 1]
            return np.vstack([ranked[1:_FEW_ASSETS], prices.mean(axis=0)])
        if len(prices) <= _FEW_ASSETS:
            return prices
        return np.array([prices.mean(axis=0), prices.std(axis=0), prices.max(axis=0), prices.min(axis=0)])
