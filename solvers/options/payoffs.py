"""What exercise pays, in NumPy, for every kind of payoff."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.formulas import Formula
from solvers.options.deal import Deal
from solvers.options.terms import Call, FormulaPayoff, Put

_LARGEST_PAYOFF = 1e100
_FORMULA = "/option/payoff/formula"


@lru_cache(maxsize=16)
def payoff_formula(text: str, asset_count: int) -> Formula:
    return Formula.parse(text, {"s": (asset_count,) if asset_count > 1 else (), "t": ()}, pointer=_FORMULA)


def exercise_values(payoff: Put | Call | FormulaPayoff, prices: FloatArray, times: Any) -> FloatArray:
    """Return the payoff, never negative, of prices (an Asian's averages) whose last axis is the asset."""
    if not isinstance(payoff, FormulaPayoff):
        return np.maximum(payoff.sign * (underlying(payoff, prices) - payoff.strike), 0.0)
    spots = prices if prices.shape[-1] > 1 else prices[..., 0]
    values = payoff_formula(payoff.formula, prices.shape[-1]).evaluate({"s": spots, "t": np.asarray(times)})
    values = np.broadcast_to(np.maximum(values, 0.0), prices.shape[:-1])
    is_sound = values < _LARGEST_PAYOFF
    if not is_sound.all():
        where = np.array2string(spots[~is_sound][0], precision=4, threshold=6)
        raise InputError(
            f"Is undefined or overflows at s = {where}. Guard it with `where` or `min`.", _FORMULA
        )
    return values.astype(np.float64)


class Sections(NamedTuple):
    """A payoff as a function of one price. Each row has its own time, and holds any other prices fixed."""

    payoff: Put | Call | FormulaPayoff
    times: FloatArray
    # By row and asset, with NaN for the price that varies.
    held: FloatArray

    @classmethod
    def of_one_asset(cls, payoff: Put | Call | FormulaPayoff, times: FloatArray) -> "Sections":
        return cls(payoff, times, np.full((len(times), 1), np.nan))

    def take(self, rows: Any) -> "Sections":
        return Sections(self.payoff, self.times[rows], self.held[rows])

    def paid(self, prices: FloatArray) -> FloatArray:
        """`prices` has a row for each section."""
        return exercise_values(self.payoff, self._spots(prices), self.times[:, None])

    def evaluate(self, formula: Formula, prices: FloatArray) -> FloatArray:
        spots = self._spots(prices) if self.held.shape[1] > 1 else prices
        return np.broadcast_to(formula.evaluate({"s": spots, "t": self.times[:, None]}), prices.shape)

    def _spots(self, prices: FloatArray) -> FloatArray:
        return np.where(np.isnan(self.held[:, None]), prices[..., None], self.held[:, None])


def plain_payoff(deal: Deal) -> Put | Call | None:
    """Return the payoff if it is a put or a call on the price of the only asset."""
    payoff = deal.payoff
    if isinstance(payoff, FormulaPayoff) or deal.asset_count > 1:
        return None
    return None if payoff.on in ("weighted_sum", "running_average") else payoff


def underlying(payoff: Put | Call, prices: FloatArray) -> FloatArray:
    """Return what is compared with the strike."""
    if payoff.weights is not None:
        return np.asarray(prices @ np.array(payoff.weights))
    if prices.shape[-1] == 1:
        return prices[..., 0]
    if payoff.on == "geometric_mean":
        with np.errstate(divide="ignore"):
            return np.asarray(np.exp(np.log(np.maximum(prices, 0.0)).mean(axis=-1)))
    # The other names are those of NumPy's own reductions.
    return np.asarray(getattr(prices, str(payoff.on))(axis=-1))
