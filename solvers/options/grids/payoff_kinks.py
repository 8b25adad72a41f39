"""Finds where a payoff jumps or peaks. A holder stops exactly there, between the nodes of a grid."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.threads import blocks
from solvers.options.deal import Deal
from solvers.options.grids.rollback import Mesh, PayoffKinks
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import Sections, payoff_formula
from solvers.options.terms import FormulaPayoff

NO_KINKS = PayoffKinks(np.empty((1, 0)), np.empty((1, 0)))
# The search at expiry: more points find narrower peaks, and take longer.
_POINTS_PER_CELL = 256
_MOST_POINTS = 2**19
# Each kink costs time at every step, so only the sharpest are kept.
_MOST_KINKS = 64
# A kink bends this many times more than the payoff does a few points to either side.
_SHARPNESS, _APART = 2, 3
# A bulge below this share of the payoff is rounding.
_ROUNDING = 1e-10
# Each zoom looks at this many points around a kink, which narrows it eight times.
_ZOOMS, _ZOOM_POINTS = 5, 17
# As a share of a cell.
_SAME_KINK = 1e-3
# More rows would take fewer calls, and more memory.
_ROWS_AT_ONCE = 256


def find_kinks(deal: Deal, line: Timeline, mesh: Mesh, payoff_table: FloatArray) -> PayoffKinks:
    """Return the payoff's concave kinks at every time.

    A close search at expiry finds those that stay in place, however narrow. Those that move, or are gone
    by then, are found between the nodes of each row of `payoff_table`.
    """
    low, high = mesh.centres.min() * mesh.ratios[0], mesh.centres.max() * mesh.ratios[-1]
    scan = np.geomspace(low, high, min(_POINTS_PER_CELL * len(mesh.ratios), _MOST_POINTS))[None]
    sections = Sections.of_one_asset(deal.payoff, line.times)
    fixed = concave_kinks(sections.take([-1]), scan, sections.take([-1]).paid(scan))[2]
    may_move = isinstance(deal.payoff, FormulaPayoff) and "t" in payoff_formula(deal.payoff.formula, 1).names
    prices = np.full((len(line.times), len(fixed) + _MOST_KINKS * may_move), np.nan)
    prices[:, : len(fixed)] = fixed
    for part in blocks(len(line.times) - 1, _ROWS_AT_ONCE) if may_move else ():
        nodes = np.outer(mesh.centres[part], mesh.ratios) + line.escrows[part, None]
        rows, ranks, moving = concave_kinks(sections.take(part), nodes, payoff_table[part])
        prices[part][rows, len(fixed) + ranks] = moving
    prices[~line.may_stop] = np.nan
    prices = _distinct(prices, _SAME_KINK * (mesh.ratios[1] / mesh.ratios[0] - 1))
    points, kinks = np.nonzero(~np.isnan(prices))
    payoffs = np.zeros_like(prices)
    payoffs[points, kinks] = sections.take(points).paid(prices[points, kinks, None])[:, 0]
    return PayoffKinks(prices, payoffs)


def concave_kinks(
    sections: Sections, prices: FloatArray, payoffs: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each kink's row of `prices`, its rank there by sharpness, and its own price."""
    bulges = _bulges(prices, payoffs)
    around = sum(np.abs(np.roll(bulges, shift, axis=1)) for shift in (_APART, -_APART))
    rows, columns = np.nonzero(bulges > _SHARPNESS * around + _ROUNDING * payoffs[:, 1:-1])
    columns = columns[np.lexsort((-bulges[rows, columns], rows))]
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    rows, columns, ranks = (each[ranks < _MOST_KINKS] for each in (rows, columns, ranks))
    lows, highs, every = prices[rows, columns], prices[rows, columns + 2], np.arange(len(rows))
    for _ in range(_ZOOMS):
        near = np.linspace(lows, highs, _ZOOM_POINTS, axis=1)
        sharpest = 1 + _bulges(near, sections.take(rows).paid(near)).argmax(axis=1)
        lows, found, highs = (near[every, sharpest + side] for side in (-1, 0, 1))
    return rows, ranks, found


def _bulges(prices: FloatArray, payoffs: FloatArray) -> FloatArray:
    """Return how far each inner point of a row stands above the chord of its neighbours."""
    widths = np.maximum(prices[:, 2:] - prices[:, :-2], np.finfo(float).tiny)
    shares = (prices[:, 1:-1] - prices[:, :-2]) / widths
    return np.asarray(payoffs[:, 1:-1] - payoffs[:, :-2] - shares * (payoffs[:, 2:] - payoffs[:, :-2]))


def _distinct(prices: FloatArray, tolerance: float) -> FloatArray:
    """Sort each row, with NaN in place of a price that was found twice, and drop the empty columns."""
    ordered = np.sort(prices, axis=1)
    ordered[:, 1:][np.diff(ordered, axis=1) < tolerance * ordered[:, 1:]] = np.nan
    return np.ascontiguousarray(ordered[:, ~np.isnan(ordered).all(axis=0)])
