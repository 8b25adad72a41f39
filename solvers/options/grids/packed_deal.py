"""A deal's dates and its first asset, in the numbers and arrays that kernels can read."""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.options.deal import Deal


class PackedDeal(NamedTuple):
    spot: float
    expiry: float
    deviation: float
    exercise_times: FloatArray
    is_american: bool
    # Whether exercise may be best at any time in the window, and not only before dividends.
    is_throughout: bool
    dividend_times: FloatArray
    # The amounts or, if they are escrowed, what each is worth now.
    dividends: FloatArray
    is_escrowed: bool
    # Each curve is linear between its times, and flat outside them.
    rate_times: FloatArray
    zero_rates: FloatArray
    yield_times: FloatArray
    zero_yields: FloatArray
    variance_times: FloatArray
    total_variances: FloatArray
    # The readings of `step_clock` at the `variance_times`.
    clock: FloatArray

    @classmethod
    def of(cls, deal: Deal) -> Self:
        paid, yields, (times, clock) = deal.dividends, deal.yield_curves[0], step_clock(deal)
        return cls(
            float(deal.spots[0]),
            float(deal.expiry),
            deal.deviation,
            deal.exercise_times,
            deal.is_american,
            deal.is_american and not deal.waits_between_dividends,
            paid.times,
            deal.dividend_values() if paid.is_escrowed else paid.amounts.copy(),
            paid.is_escrowed,
            deal.curve.times,
            deal.curve.rates,
            yields.times,
            yields.rates,
            times,
            deal.variance_curves[0].variances(times),
            clock,
        )


def step_clock(deal: Deal, time_weight: float = 1.0) -> tuple[FloatArray, FloatArray]:
    """Return some times, and a clock's readings at them. Steps that are even on it suit a volatility curve.

    Each stretch counts for its share of the variance, or for `time_weight` times that of the time if more.
    """
    curve = deal.variance_curves[0]
    if curve.is_flat or not deal.volatilities[0]:
        return np.array([0.0, deal.expiry]), np.array([0.0, 1.0])
    times = np.union1d([0.0, deal.expiry], curve.times.clip(max=deal.expiry))
    variances = curve.variances(times)
    shares = np.maximum(np.diff(variances) / variances[-1], time_weight * np.diff(times) / deal.expiry)
    return times, np.append(0.0, shares.cumsum())
