"""Bump and revalue: derivatives by central differences, for every method that has no closed form of them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from solvers.options.deal import Deal


class Slope(NamedTuple):
    """(V(x + h) − V(x − h))/2h, for values that may be arrays, and the 2h of it."""

    value: Any
    span: float


def central_slope(
    value_at: Callable[[float], Any], step: float, at: float = 0.0, least: float | None = None
) -> Slope:
    low, high = at - step if least is None else max(at - step, least), at + step
    return Slope((value_at(high) - value_at(low)) / (high - low), high - low)


def vega(deal: Deal, revalue: Callable[[Deal], Any], step: float, asset: int = 0) -> Slope:
    market = deal.market
    now = float(market.volatilities_now(deal)[asset])
    return central_slope(
        lambda level: revalue(market.with_volatility(deal, asset, level)), step, now, least=0.0
    )


def rho(deal: Deal, revalue: Callable[[Deal], Any], step: float) -> Slope:
    return central_slope(lambda shift: revalue(replace(deal, curve=deal.curve.shifted(shift))), step)
