"""Differences between values of one quantity: with an input moved, or on grids of two sizes."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Slope(NamedTuple):
    """(V(x + h) − V(x − h))/2h, for values that may be arrays, and the 2h of it."""

    value: Any
    span: float


def central_slope(
    value_at: Callable[[float], Any], step: float, at: float = 0.0, least: float | None = None
) -> Slope:
    low, high = at - step if least is None else max(at - step, least), at + step
    return Slope((value_at(high) - value_at(low)) / (high - low), high - low)


def extrapolated(coarse: Any, fine: Any, gain: float) -> Any:
    """Return Richardson's limit of two values, the coarse one's error being `gain` times the fine one's."""
    return fine + (fine - coarse) / (gain - 1)
