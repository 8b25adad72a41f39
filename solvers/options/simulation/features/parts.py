"""Features for a formula, or for the user's own paths: the coordinates of `regression.formula_basis`.

Where a model says how the entries of a vector move, they are ranked as the assets of a `max` are.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.random_normals import Singles
from solvers.core.result import Record
from solvers.formulas import Formula
from solvers.formulas.nodes import Shape
from solvers.options.simulation.features.rainbow import Contenders, RankedBasis, Ranking
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff, Put
from solvers.regression.formula_basis import Coordinate, CoordinateMap
from solvers.stopping.problem import Description, Layout

# Scales and prices stay within this, so that single precision can square them.
_RANGE = (1e-6, 1e12)


class RankedVector(Record):
    """A vector whose entries, moved and scaled alike, are taken as lognormal prices."""

    formula: str = Field(description="The vector.")
    origin: float = Field(description="The entry that stands for a price of 0.")
    unit: float = Field(
        description="What adds 1 to that price. It is negative if entries fall as prices rise."
    )
    sign: int = Field(description="1 if the greatest price leads, and −1 if the least does.")
    volatilities: Floats = Field(description="By entry, a year.")
    yields: Floats = Field(description="By entry, a year.")
    directions: FloatTable = Field(description="By entry, its standard normal shock as a sum of the noise.")
    basis: RankedBasis = Field(description="How they are ranked.")

    def contenders(self, scaled: ScaledDeal) -> Contenders:
        return Contenders(self.sign, self.volatilities, self.yields, self.directions @ scaled.factor)


class PartsBasis(Record):
    """Its formulas are over the names of `shapes_of`."""

    type: Literal["parts"] = "parts"
    layout: Layout = Field(description="Of `coordinates` and `directions`, and then of each ranked vector.")
    coordinates: list[Coordinate] = Field(description="The most telling come first.")
    directions: FloatTable = Field(description="Standard normal shocks, as sums of the noise.")
    scale: str = Field(description="A positive formula that grows as the value does.")
    inputs: int = Field(description="On several assets, how many coordinates a chosen regressor is given.")
    ranked: list[RankedVector] = Field(
        default=[], description="They add their rivals, but not their leaders."
    )

    def on(self, scaled: ScaledDeal) -> "FormulaFeatures":
        return FormulaFeatures(self, scaled)


class FormulaFeatures:
    def __init__(self, basis: PartsBasis, scaled: ScaledDeal) -> None:
        self.layout, self._basis, self._scaled, shapes = basis.layout, basis, scaled, shapes_of(scaled)
        self._coordinates = CoordinateMap(basis.coordinates, shapes)
        self._scale = CoordinateMap([Coordinate(formula=basis.scale)], shapes)
        self._directions = basis.directions.astype(np.float32)
        self._rankings = [
            (
                Formula.parse(each.formula, shapes, shape=None),
                Ranking(each.basis, scaled, each.contenders(scaled)),
            )
            for each in basis.ranked
        ]

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        scaled = self._scaled
        values = named_values(scaled, step, states)
        rows = list(self._coordinates(values, math.sqrt(scaled.horizons[step] / scaled.remaining[0])))
        shocks = [_mixed(self._directions, noise)]
        for vector, (formula, ranking) in zip(self._basis.ranked, self._rankings, strict=True):
            prices = np.ascontiguousarray(
                (formula.evaluate(values).T - vector.origin) / vector.unit, np.float32
            )
            # These two also replace NaN.
            prices = np.fmin(np.fmax(prices, _RANGE[0]), _RANGE[1])
            coordinates, own_shocks = ranking.describe(step, prices, _mixed(vector.directions, noise))
            rows += list(coordinates[1:])
            shocks.append(own_shocks)
        scale = next(self._scale.plain(values)).clip(*_RANGE).astype(np.float32)
        return Description(np.array(rows, np.float32), scale, np.vstack(shocks))

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        if self._scaled.asset_count == 1:
            return states
        return describe().coordinates[np.argsort(self.layout.costs, kind="stable")[: self._basis.inputs]]


def _mixed(directions: FloatArray | Singles, noise: Singles) -> Singles:
    if not len(directions):
        return noise[:0]
    return np.asarray(directions.astype(np.float32) @ noise[: directions.shape[1]])


def shapes_of(scaled: ScaledDeal) -> dict[str, Shape]:
    """Return the names that formulas may use: the state, the time `t`, and the `discount` to now."""
    prices = (scaled.asset_count,) if scaled.asset_count > 1 else ()
    return dict.fromkeys([*state_names(scaled), "t", "discount"], ()) | {"s": prices}


def state_names(scaled: ScaledDeal) -> list[str]:
    return ["s", *scaled.traits.variances] + ["average"] * (scaled.average_since is not None)


def named_values(scaled: ScaledDeal, step: int, states: Singles) -> dict[str, Any]:
    """Return the values of those names, in money and years."""
    prices = np.multiply(states[: scaled.asset_count], scaled.price_unit, dtype=np.float64)
    values = {
        "s": prices.T if scaled.asset_count > 1 else prices[0] + scaled.escrows[step],
        "t": scaled.times[step],
        "discount": scaled.discounts[step],
    }
    for row, name in enumerate(scaled.traits.variances, scaled.asset_count):
        values[name] = states[row].astype(np.float64)
    if scaled.average_since is not None:
        values["average"] = np.multiply(states[-1], scaled.price_unit, dtype=np.float64)
    return values


def payoff_text(payoff: Put | Call | FormulaPayoff, asset_count: int) -> str:
    """Write any payoff as a formula, which may be negative where it pays nothing."""
    if isinstance(payoff, FormulaPayoff):
        return payoff.formula
    underlying = {
        None: "s",
        "running_average": "average",
        "geometric_mean": "exp(mean(log(s)))",
        "weighted_sum": f"{payoff.weights} @ s" if asset_count > 1 else f"sum({payoff.weights} * s)",
    }.get(payoff.on, f"{payoff.on}(s)")
    return f"{payoff.sign} * ({underlying} - {payoff.strike})"
