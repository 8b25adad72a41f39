"""Bump and revalue: derivatives by central differences, for every method that has no closed form of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from solvers.core.differences import Slope, central_slope
from solvers.options.deal import Deal


def vega(deal: Deal, revalue: Callable[[Deal], Any], step: float, asset: int = 0) -> Slope:
    market = deal.market
    now = float(market.volatilities_now(deal)[asset])
    return central_slope(
        lambda level: revalue(market.with_volatility(deal, asset, level)), step, now, least=0.0
    )


def rho(deal: Deal, revalue: Callable[[Deal], Any], step: float) -> Slope:
    return central_slope(lambda shift: revalue(replace(deal, curve=deal.curve.shifted(shift))), step)
