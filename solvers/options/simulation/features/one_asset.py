"""Features for one asset: its price, seen most finely near the strike, an Asian's average, and volatility."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.options.contracts import FormulaPayoff
from solvers.options.simulation.features.scales import TINY, value_scale, zoom
from solvers.options.simulation.scene import Scene
from solvers.stopping.problem import Description, Layout


class OneAssetBasis(Record):
    type: Literal["one_asset"] = "one_asset"
    layout: Layout = Field(
        description="Of the price, then an Asian's price over its average, then volatility."
    )
    zoom: float = Field(description="The price is seen finely within so many σ√τ of the strike.")
    average_zoom: float = Field(description="The share of that width for an Asian's two coordinates.")

    def on(self, scene: Scene) -> "OneAsset":
        return OneAsset(self, scene)


class OneAsset:
    def __init__(self, basis: OneAssetBasis, scene: Scene) -> None:
        self.layout, self._average_zoom, self._scene = basis.layout, basis.average_zoom, scene
        payoff, volatility = scene.payoff, basis.zoom * scene.volatilities[0]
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
        self._directions = heston_directions(scene).astype(np.float32) if self._is_heston else None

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
                ((ends - scene.times[step]) / np.maximum(ends - scene.average_since, TINY))
                .clip(max=1)
                .tolist()
            )
            width *= self._average_zoom
            zoom(states[-1] * (1 - soon) + prices * soon, self._level, width * ever, coordinates[0])
            zoom(prices / np.maximum(states[-1], TINY), 1.0, width, coordinates[1])
            prices = np.maximum(prices, states[-1])
        if self._is_heston:
            np.sqrt(states[1], out=coordinates[-1])
        shocks = noise[:1] if self._directions is None else self._directions @ noise[:2]
        scale = np.ones_like(prices) if scene.nets_forward else value_scale(scene.payoff, prices)
        return Description(coordinates, scale, shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return states


def heston_directions(scene: Scene) -> FloatArray:
    """Turn the two noises into the price's shock, the variance's, and the one farthest from both."""
    rho = scene.correlation[0, 1]
    angles = np.array([math.acos(rho), 0.0, math.acos(rho) / 2 + (math.pi / 2 if rho > 0 else 0)])
    return np.column_stack([np.cos(angles), np.sin(angles)])
