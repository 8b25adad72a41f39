"""Coordinates and shocks, chosen from the payoff, on which values are smooth and the martingale is short."""

import math

import numpy as np

from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.core.vector_math import log
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.simulation.rewards import FormulaReward, StrikeReward
from solvers.options.simulation.scene import Scene
from solvers.stopping.problem import Description, Layout, Position, Shock

# Up to so many assets, each has a coordinate or a shock of its own.
_FEW_ASSETS = 4
_TINY = 1e-15


def zoom(values: Singles, level: float, width: float, zoomed: Singles) -> None:
    """Write a rising function of log(value/level) that is steepest within `width` of the level."""
    _zoom(values, np.float32(math.log(max(level, _TINY))), np.float32(1 / max(width, 1e-4)), zoomed)


@kernel()
def _zoom(values: Singles, log_level: float, gain: float, zoomed: Singles) -> None:
    """Write x/(1 + x²)^¼, with x = gain·ln(value/level) held within ±30."""
    for path in range(len(values)):
        x = gain * (log(max(values[path], np.float32(_TINY))) - log_level)
        zoomed[path] = x / math.sqrt(math.sqrt(np.float32(1) + x * x))


def _scale(payoff: Put | Call | FormulaPayoff, size: Singles) -> Singles:
    """A put is bounded, and other payoffs are taken to grow like the prices."""
    return np.ones_like(size) if isinstance(payoff, Put) and payoff.weights is None else size + 1


class OneAsset:
    """The price, seen most finely near the strike, with Heston's volatility and an Asian's average."""

    def __init__(self, scene: Scene, spot: float) -> None:
        self._scene = scene
        payoff = scene.payoff
        has_strike = not isinstance(payoff, FormulaPayoff) and payoff.weights is None and payoff.strike > 0
        self._level = payoff.strike / scene.price_unit if has_strike else spot  # type: ignore[union-attr]
        self._widths = scene.volatilities[0] * np.sqrt(
            scene.remaining if has_strike else scene.times * 0 + scene.times[-1]
        )
        self._is_heston, self._is_asian = scene.model == "heston", scene.average_since is not None
        shocks = (Shock(3, 1), Shock(3, 2), Shock(2, 2)) if self._is_heston else (Shock(3, 1),)
        self.layout = Layout((1,) + (1,) * self._is_asian + (2,) * self._is_heston, shocks)
        if self._is_heston:
            rho = scene.correlation[0, 1]
            angles = np.array([math.acos(rho), 0.0, math.acos(rho) / 2 + (math.pi / 2 if rho > 0 else 0)])
            self._directions = np.array([np.cos(angles), np.sin(angles)], np.float32).T.copy()

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        coordinates = np.empty((len(self.layout.costs), states.shape[1]), np.float32)
        prices, width = states[0], self._widths[step]
        if self._is_asian:
            times, since = self._scene.times, self._scene.average_since or 0.0
            to_come = min(float((times[-1] - times[step]) / (times[-1] - since)), 1.0)
            prices = prices + float(self._scene.escrows[step] / self._scene.price_unit)
            final_average = states[-1] * (1 - to_come) + prices * to_come
            zoom(final_average, self._level, width * to_come, coordinates[0])
            zoom(prices / states[-1], 1.0, width, coordinates[1])
            prices = np.maximum(final_average, states[-1])
        else:
            zoom(prices, self._level, width, coordinates[0])
        if self._is_heston:
            np.sqrt(states[1], out=coordinates[-1])
        shocks = self._directions @ noise[:2] if self._is_heston else noise[:1]
        return Description(coordinates, _scale(self._scene.payoff, prices), shocks)

    def inputs(self, position: Position) -> Singles:
        return position.states


class Index:
    """A mean or a weighted sum: its level, its local volatility and drift, and the shock that moves it."""

    def __init__(self, scene: Scene, payoff: Put | Call) -> None:
        self._scene, self._payoff, self._reward = scene, payoff, StrikeReward(scene, payoff)
        weights = self._reward.weights
        self._is_geometric, self._is_signed = payoff.on == "geometric_mean", bool((weights < 0).any())
        self._loadings = (weights * scene.volatilities).astype(np.float32)
        self._factor = np.ascontiguousarray(scene.factor.T * self._loadings, np.float32)
        self._drifts = (weights * scene.yields).astype(np.float32)
        self._has_drift = np.ptp(scene.yields) > 0 and not self._is_geometric
        self._own = scene.asset_count if scene.asset_count <= _FEW_ASSETS and not self._is_geometric else 0
        costs = (1,) if self._is_geometric else (1, 2) + (2,) * self._is_signed + (3,) * int(self._has_drift)
        self.layout = Layout(costs, (Shock(3, 1),) + (Shock(2, 3),) * self._own)
        self._volatility = float(np.linalg.norm(self._factor.sum(axis=1)) / (np.abs(weights).sum() + _TINY))

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        underlying, strike = self._reward.underlying(states), self._payoff.strike / self._scene.money_unit
        exposures = np.ones_like(states[:, :1]) if self._is_geometric else states
        moves = self._factor @ exposures
        deviation = np.sqrt(np.einsum("fp,fp->p", moves, moves))
        gross = underlying if not self._is_signed else np.abs(self._reward.weights) @ states
        # Where the sum has no risk to speak of, any standard normal will do as its shock.
        is_risky = deviation > 1e-3 * (np.abs(self._loadings) @ exposures) + _TINY
        shock = np.where(is_risky, self._loadings @ (exposures * noise) / (deviation + _TINY), noise[0])
        rows = [np.empty_like(underlying)]
        if self._is_signed:
            spread = (deviation + 1e-3 * gross + _TINY) * math.sqrt(self._scene.remaining[step])
            rows = [
                np.arcsinh((underlying - strike) / spread),
                deviation / (gross + _TINY),
                np.log(gross + _TINY),
            ]
        else:
            zoom(underlying, strike, self._volatility * math.sqrt(self._scene.remaining[step]), rows[0])
            rows += [] if self._is_geometric else [deviation / (gross + _TINY)]
        if self._has_drift:
            rows.append(self._drifts @ states / (gross + _TINY))
        return Description(
            np.array(rows), _scale(self._payoff, gross), np.vstack([shock, noise[: self._own]])
        )

    def inputs(self, position: Position) -> Singles:
        underlying = self._reward.underlying(position.states)
        return np.vstack([underlying, position.description.coordinates[1:]])


class Unstructured:
    """For the user's own paths, and formulas on several assets: the payoff itself, and some of the prices."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        payoff, count = scene.payoff, scene.asset_count
        is_formula = isinstance(payoff, FormulaPayoff)
        self._reward = (
            FormulaReward(scene) if isinstance(payoff, FormulaPayoff) else StrikeReward(scene, payoff)
        )
        self._on = None if isinstance(payoff, FormulaPayoff) else payoff.on
        self._states = count + (scene.average_since is not None)
        costs = (
            (1,) * self._states if count == 1 else (1,) + (1 if is_formula else 2,) * min(count, _FEW_ASSETS)
        )
        own = (
            ()
            if scene.model == "given"
            else (Shock(2, 1) if count <= _FEW_ASSETS else Shock(1, 2),) * min(count, 24)
        )
        self.layout = Layout(costs, own)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        count = self._scene.asset_count
        if count == 1:
            coordinates = states
        else:
            coordinates = np.vstack([self._reward(step, states), self._telling_prices(states)])
        scale = _scale(self._scene.payoff, np.abs(states).max(axis=0))
        return Description(coordinates, scale, noise[: len(self.layout.shocks)])

    def inputs(self, position: Position) -> Singles:
        return position.description.coordinates

    def _telling_prices(self, prices: Singles) -> Singles:
        if self._on in ("max", "min"):
            ranked = np.sort(prices, axis=0)[:: -1 if self._on == "max" else 1]
            return np.vstack([ranked[1:_FEW_ASSETS], prices.mean(axis=0)])
        if len(prices) <= _FEW_ASSETS:
            return prices
        return np.array([prices.mean(axis=0), prices.std(axis=0), prices.max(axis=0), prices.min(axis=0)])
