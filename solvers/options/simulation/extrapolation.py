"""The grids that a price is simulated on, and how their values give the price and the error of its steps.

With exercise dates Δ apart, an American option loses c₁Δ + c₂Δ^(3/2) + … where its value meets the payoff
smoothly. Where the holder stops at a peak or a jump of the payoff, it loses c₀√Δ as well, as a barrier option
does. Richardson's extrapolation over several grids cancels those terms, and what its last term changed is
taken as its error.

The steps of Heston's scheme and of an Asian's average have a bias too. It is measured against a grid of
longer steps, and taken to fall as Δ^(3/2): between the first order of a variance near 0 and the usual second.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.options.deal import Deal
from solvers.options.payoffs import payoff_formula
from solvers.options.simulation.grid import Grid, american_grid, make_grid, step_bias
from solvers.options.simulation.scaled_deal import typical_price
from solvers.options.terms import FormulaPayoff

_SMOOTH_ORDERS, _KINKED_ORDERS = (1.0, 1.5), (0.5, 1.0, 1.5)
# Each grid has so many times the dates of the next. A smaller ratio would multiply the noise.
_RATIO = 4
# The finest grid has more dates when waiting costs much, within these limits.
_DATES_PER_ROOT_CARRY, _SMOOTH_DATES, _KINKED_DATES = 800, (96, 512), (256, 512)
# If dividends alone would make more dates than this, the ratio is 2.
_MOST_DATES = 2048
# The fineness of the grid that a scheme's bias is measured against, and the least ratio of steps that tells.
LONGER_STEPS, _LEAST_RATIO, _SCHEME_ORDER = 0.25, 1.5, 1.5
# More pairs of prices would find a rarer peak, at about a microsecond each.
_TRIED_PAIRS = 4096


class Extrapolation(NamedTuple):
    """The finest grid comes first."""

    grids: list[Grid]
    # By row, the weights of the grids' values in the price, and then in each kind of error.
    weights: FloatArray
    # In money, the bias that a fitted rule expects of steps that cannot be made longer for a comparison.
    unmeasured_bias: float
    # Whether an American holder may stop at a peak or a jump of the payoff.
    is_kinked: bool

    @classmethod
    def of(cls, deal: Deal, tolerance: float | None = None, fineness: int = 1) -> "Extrapolation":
        """`tolerance` is as for `make_grid`, and `fineness` multiplies all dates and steps."""
        is_kinked = deal.is_american and not _pastes_smoothly(deal)
        if deal.is_american:
            orders = _KINKED_ORDERS if is_kinked else _SMOOTH_ORDERS
            coarsest = fineness * math.ceil(american_dates(deal, orders) / _RATIO ** len(orders))
            ratio = _RATIO if (coarsest + len(deal.dividends)) * _RATIO ** len(orders) <= _MOST_DATES else 2
            parts = [ratio**level for level in range(len(orders), -1, -1)]
            grids = [american_grid(deal, coarsest, each, tolerance, fineness) for each in parts]
            longer = american_grid(deal, coarsest, 1, tolerance, fineness * LONGER_STEPS)
            best = _richardson(orders, ratio)
            weights = np.array([best, best - np.append(_richardson(orders[:-1], ratio), 0)])
        else:
            grids, weights = [make_grid(deal, 0, tolerance, fineness)], np.ones((1, 1))
            longer = make_grid(deal, 0, tolerance, fineness * LONGER_STEPS)
        share = bias_share(grids[-1], longer)
        if not share:
            return cls(grids, weights, step_bias(deal, grids[0].times) * typical_price(deal), is_kinked)
        weights = np.pad(weights, (0, 1))
        weights[-1, -2:] = -share, share
        return cls([*grids, longer], weights, 0.0, is_kinked)


def bias_share(grid: Grid, longer: Grid) -> float:
    """Return the share of the two values' difference that is the first one's bias, or 0 if too alike."""
    lengthening = (len(grid.times) - 1) / max(len(longer.times) - 1, 1)
    return 1 / (lengthening**_SCHEME_ORDER - 1) if lengthening >= _LEAST_RATIO else 0.0


def bias_beyond_noise(errors: FloatArray) -> float:
    """Return the size of the errors whose samples are these rows, less what their own noise accounts for."""
    estimates = map(Estimate.of, errors)
    return math.sqrt(sum(max(each.value**2 - each.std_error**2, 0.0) for each in estimates))


def american_dates(deal: Deal, orders: Sequence[float] = _SMOOTH_ORDERS) -> int:
    """Return about how many dates the finest grid has."""
    window = deal.expiry - deal.exercise_times[0]
    carry = max(np.abs(deal.curve.rates).max(), *np.abs(deal.forward_yield_range())) * window
    limits = _SMOOTH_DATES if orders == _SMOOTH_ORDERS else _KINKED_DATES
    return int(np.clip(_DATES_PER_ROOT_CARRY * math.sqrt(carry), *limits))


def _richardson(orders: Sequence[float], ratio: int) -> FloatArray:
    """Return the weights that add up to 1, and cancel each of these powers of the step."""
    steps = float(ratio) ** np.arange(len(orders) + 1)
    return np.linalg.solve(steps ** np.array([0, *orders])[:, None], np.eye(len(steps))[0])


def _pastes_smoothly(deal: Deal) -> bool:
    """Whether the payoff is free of peaks and jumps. A formula is, if it is convex between random prices."""
    payoff, count = deal.payoff, deal.asset_count
    if not isinstance(payoff, FormulaPayoff):
        return count == 1 or payoff.on != ("min" if payoff.sign > 0 else "max")
    rng = np.random.default_rng(0)
    widths = (
        deal.market.typical_volatilities(deal) * math.sqrt(deal.expiry) * rng.uniform(0, 4, (_TRIED_PAIRS, 1))
    )
    shocks = rng.standard_normal((2, _TRIED_PAIRS, count)) + rng.standard_normal((2, _TRIED_PAIRS, 1))
    ends = deal.spots * np.exp(widths * shocks)
    prices = np.array([*ends, ends.mean(axis=0)])
    values = {"s": prices if count > 1 else prices[..., 0], "t": rng.uniform(0, deal.expiry, _TRIED_PAIRS)}
    left, right, middle = np.maximum(payoff_formula(payoff.formula, count).evaluate(values), 0)
    return not (middle > (left + right) / 2 * (1 + 1e-9)).any()
