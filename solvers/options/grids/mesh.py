"""Where a grid's nodes go, and the probabilities of moving between them."""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.core.limits import check_size
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.grids.rollback import Mesh
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import exercise_values, plain_payoff

# In standard deviations of the log price at expiry: how far the grid reaches from the forward price,
# how far past the strike when the boundary is wanted, and the most that it grows for that.
_REACH, _BOUNDARY_REACH, _FARTHEST = 5.0, 3.0, 20.0
# Payoff times density at the grid's end, as a share of its peak.
_NEGLIGIBLE_TAIL = 1e-5
# A grid needs a spacing even where the volatility is 0.
LEAST_DEVIATION = 1e-3
# Wider would overflow a payoff.
_WIDEST_LOG_RANGE = 300.0
# After large dividends, more nodes would reach lower prices, at their cost in time.
_MOST_STRETCHED_NODES = 4000
# A step is quickest when the inner nodes fill whole runs of vector instructions.
_VECTOR_RUN = 32

# By step: the probabilities of an up and a down move, and how far the grid shifts in log price.
_Moves = tuple[FloatArray, FloatArray, FloatArray]


class Style(NamedTuple):
    """`step` is the usual time step. A binomial grid never stays; a smooth one corrects for kinks."""

    step: float
    is_binomial: bool = False
    is_smooth: bool = True


def lay_out(deal: Deal, line: Timeline, style: Style, with_history: bool) -> tuple[Mesh, int]:
    """Return the mesh, and its node that holds the spot."""
    root_expiry = math.sqrt(deal.expiry)
    deviation = max(float(deal.volatilities[0]) * root_expiry, LEAST_DEVIATION)
    is_binomial = style.is_binomial and deviation > LEAST_DEVIATION
    spacing = deviation / root_expiry * math.sqrt(style.step * (1 if is_binomial else 3))
    if not is_binomial:  # However a curve gathers the variance, no step may move more often than it stays.
        spacing = max(spacing, math.sqrt(2 * line.variances.max()))
    if np.abs(line.growths).sum() + deviation * (deviation + _FARTHEST) + 3 * spacing > _WIDEST_LOG_RANGE:
        raise InputError(
            "The volatility, rate or yield is too large for a grid of prices over so long a time. "
            "Check that they are fractions (0.2 for 20%), or shorten the expiry.",
            "/market",
        )
    moves = _binomial_moves(line, spacing) if is_binomial else _even_moves(line, spacing)
    ups, downs, shifts = moves
    diffusing = max(deal.spots[0] - line.escrows[0], 1e-15 * deal.spots[0])
    centres = diffusing * np.exp(np.concatenate([[0.0], shifts.cumsum()]))
    stretch = follow_dividends(centres, line.drops, deviation)
    reach = _REACH * deviation
    reach = min(reach * stretch, max(2 * reach, min(_REACH, _MOST_STRETCHED_NODES * spacing)))
    # The grid must also cover the drift that it does not follow. A call's value comes from higher
    # prices than its probability does, by the variance.
    reach += np.abs(line.growths - shifts).sum() if is_binomial else 0.0
    above, below = reach + deviation**2, reach + is_binomial * deviation**2 / 2
    if plain_payoff(deal) is None:
        median = diffusing * math.exp(line.growths.sum() - deviation**2 / 2)
        above = max(above, reach + _growth_reach(deal, median, deviation))
        below = max(below, reach + _growth_reach(deal, median, -deviation))
    if with_history:
        offsets = np.log(_landmarks(deal)[:, None] / centres[[0, -1]])
        above = max(above, min(offsets.max() + _BOUNDARY_REACH * deviation, _FARTHEST * deviation))
        below = max(below, min(_BOUNDARY_REACH * deviation - offsets.min(), _FARTHEST * deviation))
    middle = math.ceil(below / spacing) + 2
    count = middle + math.ceil(above / spacing) + 3
    if count > _VECTOR_RUN:
        count += (2 - count) % _VECTOR_RUN
    check_size("lattice_nodes", count * len(centres))
    ratios = np.exp(spacing * np.arange(-middle, count - middle))
    # A correction stands for an average over nodes, so the price must have had time to spread.
    is_kinked = line.is_discrete & (deal.variance_curves[0].variances(line.times) >= 2 * spacing**2)
    is_kinked &= style.is_smooth and plain_payoff(deal) is not None
    return Mesh(ratios, centres, ups, downs, is_kinked, 2 if is_binomial else 1), middle


def _binomial_moves(line: Timeline, spacing: float) -> _Moves:
    """Cox-Ross-Rubinstein's moves, or with the drift if they would need a probability outside [0, 1]."""
    shifts = line.growths * (np.abs(line.growths).max() >= spacing)
    is_move = line.durations > 0
    ups = is_move * (np.expm1(line.growths - shifts) - math.expm1(-spacing)) / (2 * math.sinh(spacing))
    return ups, is_move - ups, shifts


def _even_moves(line: Timeline, spacing: float) -> _Moves:
    """Equally likely moves that give the variance, on a grid that shifts to give the exact forward."""
    probabilities = line.variances / (2 * spacing**2)
    shifts = line.growths - np.log1p(probabilities * 4 * math.sinh(spacing / 2) ** 2)
    return probabilities, probabilities, shifts


@kernel()
def follow_dividends(centres: FloatArray, drops: FloatArray, deviation: float) -> float:
    """Lower the grid by each dividend. Return how much wider the same spread in money then is in logs."""
    kept = 1.0
    for step in range(len(drops)):
        if drops[step] > 0:
            # A dividend may take the whole price, but a grid in logs must stay above 0.
            least = min(max(deviation, 0.01), 0.25) if kept > 1e-6 else 1.0
            kept *= max(1 - drops[step] / centres[step], least)
        centres[step + 1] *= kept
    return 1 / kept


def _growth_reach(deal: Deal, median: float, deviation: float) -> float:
    """Return how much farther to reach, in the direction of `deviation`, for a payoff that grows that way."""
    for extra in range(int(_FARTHEST - _REACH)):
        shocks = np.linspace(0, _REACH + extra, 32)
        payoffs = exercise_values(deal.payoff, median * np.exp(deviation * shocks)[:, None], deal.expiry)
        weights = payoffs * np.exp(-(shocks**2) / 2)
        if weights[-1] <= _NEGLIGIBLE_TAIL * weights.max():
            break
    return extra * abs(deviation)


def _landmarks(deal: Deal) -> FloatArray:
    """Return the prices from which exercise boundaries start at expiry: K, and K·r/q."""
    payoff = plain_payoff(deal)
    if payoff is None or payoff.strike < LEAST_PRICE:
        return deal.spots
    rate, carry = float(deal.curve.interest(deal.expiry)), deal.yields[0] * deal.expiry
    is_in_the_money = rate * carry > 1e-20 and payoff.sign * (abs(rate) - abs(carry)) > 0
    return np.array([payoff.strike, payoff.strike * (rate / carry if is_in_the_money else 1.0)])
