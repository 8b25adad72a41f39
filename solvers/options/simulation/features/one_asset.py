"""Features for one asset: its price, seen most finely near the strike, an Asian's average, and volatility."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatTable
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.options.simulation.features.scales import TINY, value_scale, zoom
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import FormulaPayoff
from solvers.stopping.problem import Description, Layout


class OneAssetBasis(Record):
    type: Literal["one_asset"] = "one_asset"
    layout: Layout = Field(
        description="Of the price, then an Asian's price over its average, then volatility."
    )
    directions: FloatTable = Field(description="Standard normal shocks, as sums of the noise.")
    zoom: float = Field(description="The price is seen finely within so many σ√τ of the strike.")
    average_zoom: float = Field(description="The share of that width for an Asian's two coordinates.")

    def on(self, scaled: ScaledDeal) -> "OneAsset":
        return OneAsset(self, scaled)


class OneAsset:
    def __init__(self, basis: OneAssetBasis, scaled: ScaledDeal) -> None:
        self.layout, self._average_zoom, self._scaled = basis.layout, basis.average_zoom, scaled
        payoff, volatility = scaled.payoff, basis.zoom * scaled.volatilities[0]
        if isinstance(payoff, FormulaPayoff) or payoff.weights is not None or payoff.strike == 0:
            self._level = 1.0
            self._widths = np.full(len(scaled.times), volatility * math.sqrt(scaled.times[-1]))
        else:
            self._level = payoff.strike / scaled.price_unit
            self._widths = volatility * np.sqrt(scaled.remaining)
        self._variance_count = len(scaled.traits.variances)
        self._directions = basis.directions.astype(np.float32)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        scaled = self._scaled
        coordinates = np.empty((len(self.layout.costs), states.shape[1]), np.float32)
        prices, width = states[0], self._widths[step]
        if scaled.average_since is None:
            zoom(prices, self._level, width, coordinates[0])
        else:
            prices = prices + float(scaled.escrows[step] / scaled.price_unit)
            # The shares of the average that are still to come, by the next exercise date and by expiry.
            ends = np.array([scaled.next_exercises[step], scaled.times[-1]])
            shares = (ends - scaled.times[step]) / np.maximum(ends - scaled.average_since, TINY)
            soon, ever = shares.clip(max=1).tolist()
            width *= self._average_zoom
            zoom(states[-1] * (1 - soon) + prices * soon, self._level, width * ever, coordinates[0])
            zoom(prices / np.maximum(states[-1], TINY), 1.0, width, coordinates[1])
            prices = np.maximum(prices, states[-1])
        if count := self._variance_count:
            np.sqrt(states[1 : 1 + count], out=coordinates[-count:])
        shocks = self._directions @ noise[: 1 + count] if count else noise[:1]
        scale = np.ones_like(prices) if scaled.nets_forward else value_scale(scaled.payoff, prices)
        return Description(coordinates, scale, shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return states
