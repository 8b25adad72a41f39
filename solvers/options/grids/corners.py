"""Finds where a payoff jumps or peaks. A holder stops exactly there, between the nodes of a grid."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.options.deal import Deal
from solvers.options.grids.rollback import Corners, Mesh
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import exercise_values

NO_CORNERS = Corners(np.empty(0), np.empty((0, 0)))
_POINTS_PER_CELL = 1024
_MOST_POINTS = 2**19
_MOST_CORNERS = 64
# A corner bends this many times more than the payoff does a few points to either side.
_SHARPNESS, _APART = 10, 3
_ROUNDING = 1e-10


def find_corners(deal: Deal, line: Timeline, mesh: Mesh) -> Corners:
    """Return the concave corners of the payoff at expiry, and what exercise pays at them at every time."""
    low, high = mesh.centres.min() * mesh.ratios[0], mesh.centres.max() * mesh.ratios[-1]
    prices = np.geomspace(low, high, min(_POINTS_PER_CELL * len(mesh.ratios), _MOST_POINTS))
    payoffs = exercise_values(deal.payoff, prices[:, None], deal.expiry)
    corners = prices[_sharpest(prices, payoffs)]
    table = np.zeros((len(line.times), len(corners)))
    times = line.times[line.may_stop, None]
    table[line.may_stop] = exercise_values(deal.payoff, np.tile(corners, (len(times), 1))[..., None], times)
    return Corners(corners, table)


def _sharpest(prices: FloatArray, payoffs: FloatArray) -> IntArray:
    """Return the points that stand out above the chord of their neighbours."""
    shares = (prices[1:-1] - prices[:-2]) / (prices[2:] - prices[:-2])
    bulges = payoffs[1:-1] - payoffs[:-2] - shares * (payoffs[2:] - payoffs[:-2])
    around = np.abs(np.roll(bulges, _APART)) + np.abs(np.roll(bulges, -_APART))
    sharp = np.flatnonzero(bulges > _SHARPNESS * around + _ROUNDING * payoffs[1:-1])
    return 1 + sharp[np.argsort(-bulges[sharp])[:_MOST_CORNERS]]
