"""Features for a mean or a weighted sum: its level, local volatility and drift, and the shock that moves it.

A spread has no logarithm, so its level is counted in local standard deviations, beside its gross size.
"""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.options.simulation.features.scales import TINY, value_scale, zoom
from solvers.options.simulation.rewards import StrikeReward
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import FormulaPayoff
from solvers.stopping.problem import Description, Layout


class IndexBasis(Record):
    type: Literal["index"] = "index"
    layout: Layout = Field(description="The shocks are the index's, and then those of the first assets.")
    has_drift: bool = Field(description="Whether the local drift is the last coordinate.")
    no_risk: float = Field(description="A volatility below this share of the assets' counts as none.")

    def on(self, scaled: ScaledDeal) -> "Index":
        return Index(self, scaled)


class Index:
    def __init__(self, basis: IndexBasis, scaled: ScaledDeal) -> None:
        payoff = scaled.payoff
        assert not isinstance(payoff, FormulaPayoff)
        self.layout, self._no_risk, self._has_drift = basis.layout, basis.no_risk, basis.has_drift
        self._scaled, self._payoff, self._reward = scaled, payoff, StrikeReward(scaled, payoff)
        weights = self._reward.weights
        self._is_geometric, self._is_spread = payoff.on == "geometric_mean", bool((weights < 0).any())
        self._loadings = (weights * scaled.volatilities).astype(np.float32)
        self._factor = np.ascontiguousarray(scaled.factor.T * self._loadings, np.float32)
        self._volatility = float(np.linalg.norm(self._factor.sum(axis=1)) / (np.abs(weights).sum() + TINY))
        self._drifts = (weights * scaled.yields).astype(np.float32)

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        underlying, strike = self._reward.underlying(states), self._payoff.strike / self._scaled.money_unit
        gross = (np.abs(self._reward.weights) @ states if self._is_spread else underlying) + TINY
        deviation, shock = self._risk(np.ones_like(states[:, :1]) if self._is_geometric else states, noise)
        root_time = math.sqrt(self._scaled.remaining[step])
        if self._is_spread:
            level = np.arcsinh((underlying - strike) / ((deviation + self._no_risk * gross) * root_time))
            rows = [level, deviation / gross, np.log(gross)]
        else:
            level = np.empty_like(underlying)
            zoom(underlying, strike, self._volatility * root_time, level)
            rows = [level] if self._is_geometric else [level, deviation / gross]
        if self._has_drift:
            rows.append(self._drifts @ states / gross)
        shocks = np.vstack([shock, noise[: len(self.layout.shocks) - 1]])
        return Description(np.array(rows), value_scale(self._payoff, gross), shocks)

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        return np.vstack([self._reward.underlying(states), describe().coordinates[1:]])

    def _risk(self, exposures: Singles, noise: Singles) -> tuple[Singles, Singles]:
        """Return the index's standard deviation over a year, and its shock: any normal, if it has no risk."""
        moves = self._factor @ exposures
        deviation = np.sqrt(np.einsum("fp,fp->p", moves, moves))
        is_risky = deviation > self._no_risk * (np.abs(self._loadings) @ exposures) + TINY
        shock = self._loadings @ (exposures * noise) / np.maximum(deviation, TINY)
        return deviation, np.where(is_risky, shock, noise[0])
