"""The curves in a chain's defaults, and what they come to for each row that follows them."""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.markets.curves import Curve, VarianceCurve
from solvers.options.vanilla.closed_form import Vanillas


class TermStructures(NamedTuple):
    rates: Curve
    yields: Curve
    volatilities: VarianceCurve
    # By row, whether it follows that curve. None follows a flat one.
    on_rates: BoolArray
    on_yields: BoolArray
    on_volatilities: BoolArray

    def applied(self, options: Vanillas) -> Vanillas:
        """Fill in all that depends on a curve. Other rows keep their rate, yield and volatility."""
        expiries, is_futures = options.expiries, options.is_futures
        rates = _summary(self.rates, self.on_rates, options.rates, expiries)
        yields = _summary(self.yields, self.on_yields, options.yields, expiries)
        if is_futures.any():
            yields = [np.where(is_futures, *pair) for pair in zip(rates, yields, strict=True)]
        volatilities, rows = options.volatilities.copy(), self.on_volatilities
        spreads, slopes = np.zeros(len(rows)), np.ones(len(rows))
        volatilities[rows] = self.volatilities.implied(expiries[rows])
        spreads[rows] = self.volatilities.quotes[0] - volatilities[rows]
        slopes[rows] = self.volatilities.implied_slopes(expiries[rows])
        return options._replace(
            rates=rates[0],
            short_rates=rates[1],
            lowest_forwards=rates[2],
            yields=yields[0],
            short_yields=yields[1],
            highest_yields=yields[3],
            volatilities=volatilities,
            short_spreads=spreads,
            implied_slopes=slopes,
            has_curve=self.on_rates | self.on_yields | rows,
        )

    def of_row(self, row: int, option: Vanillas, volatility: float) -> tuple[Curve, Curve, VarianceCurve]:
        return (
            self.rates if self.on_rates[row] else Curve.flat(float(option.rates)),
            self.yields if self.on_yields[row] else Curve.flat(float(option.yields)),
            self.volatilities if self.on_volatilities[row] else VarianceCurve.flat(volatility),
        )

    def growths(self, options: Vanillas, rows: IntArray, times: FloatArray) -> FloatArray:
        """Return the rise of the log forward price of some rows, each by its own time."""
        rates = np.where(self.on_rates[rows], self.rates.zero_rates(times), options.rates[rows])
        yields = np.where(self.on_yields[rows], self.yields.zero_rates(times), options.yields[rows])
        return np.asarray((rates - yields) * times)


def _summary(curve: Curve, follows: BoolArray, own: FloatArray, expiries: FloatArray) -> list[FloatArray]:
    """Return by row the zero rate to expiry and to the next instant, and limits on the forward rates."""
    if not follows.any():
        return [own] * 4
    longest = float(expiries[follows & np.isfinite(expiries)].max(initial=0))
    figures = curve.zero_rates(expiries), curve.zero_rates(0.0), *curve.forward_range(longest)
    return [np.where(follows, figure, own) for figure in figures]
