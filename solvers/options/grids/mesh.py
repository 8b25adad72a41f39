"""Where a grid's nodes go, and the probabilities of moving between them."""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.kernels import inline, kernel
from solvers.core.limits import check_size
from solvers.core.vector_math import exp, log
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
# In squared spacings. No whole number of steps gives it, or rounding would set a bumped run apart.
_LEAST_SPREAD = 2.5
# A step is quickest when the inner nodes fill whole runs of vector instructions.
_VECTOR_RUN = 32


class Style(NamedTuple):
    """`step` is the usual time step. A binomial grid never stays; a smooth one corrects for kinks."""

    step: float
    is_binomial: bool = False
    is_smooth: bool = True


def lay_out(deal: Deal, line: Timeline, style: Style, with_history: bool) -> Mesh:
    spot, is_plain = float(deal.spots[0]), plain_payoff(deal) is not None
    deviation = max(deal.deviation, LEAST_DEVIATION)
    landmarks = _landmarks(deal) if with_history else np.empty(0)
    mesh = mesh_of(line, style, spot, deviation, is_plain, landmarks, (0.0, 0.0))
    if len(mesh.ratios) and not is_plain:
        median = mesh.centres[0] * math.exp(line.growths.sum() - deviation**2 / 2)
        farther = _growth_reach(deal, median, -deviation), _growth_reach(deal, median, deviation)
        if any(farther):
            mesh = mesh_of(line, style, spot, deviation, is_plain, landmarks, farther)
    check_nodes(len(mesh.ratios) * len(mesh.centres))
    return mesh


def check_nodes(count: int) -> None:
    """Refuse a mesh that has too many nodes, or that got none because its prices would overflow."""
    if not count:
        raise InputError(
            "The volatility, rate or yield is too large for a grid of prices over so long a time. "
            "Check that they are fractions (0.2 for 20%), or shorten the expiry.",
            "/market",
        )
    check_size("lattice_nodes", count)


@kernel(allocates=True, reorder=False)
def mesh_of(
    line: Timeline,
    style: Style,
    spot: float,
    deviation: float,
    is_plain: bool,
    landmarks: FloatArray,
    farther: tuple[float, float],
) -> Mesh:
    """`deviation` is that of the log price at the end.

    The mesh reaches past any `landmarks`, and `farther` below and above than the price alone needs.
    """
    deviation, count = max(deviation, LEAST_DEVIATION), len(line.durations)
    is_binomial = style.is_binomial and deviation > LEAST_DEVIATION
    spacing = deviation * math.sqrt(style.step / line.times[-1] * (1 if is_binomial else 3))
    travel = most_growth = most_variance = 0.0
    for step in range(count):
        travel += abs(line.growths[step])
        most_growth = max(most_growth, abs(line.growths[step]))
        most_variance = max(most_variance, line.variances[step])
    # The centres first hold each step's shift in log price.
    ups, downs, centres = np.empty(count), np.empty(count), np.zeros(count + 1)
    # Cox-Ross-Rubinstein's moves would need a probability outside [0, 1] to keep up with a strong drift.
    follows_drift = not is_binomial or most_growth >= spacing
    if is_binomial:
        _binomial_moves(line, spacing, follows_drift, ups, downs, centres[1:])
    else:
        # However a curve gathers the variance, no step may move more often than it stays.
        spacing = max(spacing, math.sqrt(2 * most_variance))
        _even_moves(line, spacing, ups, downs, centres[1:])
    is_kinked, stride = np.zeros(count + 1, dtype=np.bool_), 2 if is_binomial else 1
    if travel + deviation * (deviation + _FARTHEST) + 3 * spacing > _WIDEST_LOG_RANGE:
        return Mesh(np.empty(0), 0, centres, ups, downs, is_kinked, stride)
    variance = 0.0
    for step in range(count):
        centres[step + 1] += centres[step]
        # A correction stands for an average over nodes, so the price must have had time to spread.
        variance += line.variances[step]
        has_spread = variance > _LEAST_SPREAD * spacing**2
        is_kinked[step + 1] = line.is_discrete[step + 1] and has_spread and style.is_smooth and is_plain
    diffusing = max(spot - line.escrows[0], 1e-15 * spot)
    for point in range(count + 1):
        centres[point] = diffusing * exp(centres[point])
    stretch, reach = follow_dividends(centres, line.drops, deviation), _REACH * deviation
    reach = min(reach * stretch, max(2 * reach, min(_REACH, _MOST_STRETCHED_NODES * spacing)))
    # The grid must also cover the drift that it does not follow. A call's value comes from higher
    # prices than its probability does, by the variance.
    reach += 0.0 if follows_drift else travel
    below = reach + max(is_binomial * deviation**2 / 2, farther[0])
    above = reach + max(deviation**2, farther[1])
    for landmark in landmarks:
        for offset in (math.log(landmark / centres[0]), math.log(landmark / centres[-1])):
            above = max(above, min(offset + _BOUNDARY_REACH * deviation, _FARTHEST * deviation))
            below = max(below, min(_BOUNDARY_REACH * deviation - offset, _FARTHEST * deviation))
    middle = math.ceil(below / spacing) + 2
    node_count = middle + math.ceil(above / spacing) + 3
    ratios = np.empty(node_count + (2 - node_count) % _VECTOR_RUN * (node_count > _VECTOR_RUN))
    for node in range(len(ratios)):
        ratios[node] = math.exp(spacing * (node - middle))
    return Mesh(ratios, middle, centres, ups, downs, is_kinked, stride)


@inline
def _binomial_moves(
    line: Timeline,
    spacing: float,
    follows_drift: bool,
    ups: FloatArray,
    downs: FloatArray,
    shifts: FloatArray,
) -> None:
    """Fill in, by step, the probability of each move and how far the grid shifts in log price."""
    fall, width = math.expm1(-spacing), 2 * math.sinh(spacing)
    for step in range(len(ups)):
        shifts[step], is_move = line.growths[step] * follows_drift, line.durations[step] > 0
        ups[step] = is_move * (math.expm1(line.growths[step] - shifts[step]) - fall) / width
        downs[step] = is_move - ups[step]


@inline
def _even_moves(
    line: Timeline, spacing: float, ups: FloatArray, downs: FloatArray, shifts: FloatArray
) -> None:
    """Equally likely moves that give the variance, on a grid that shifts to give the exact forward."""
    convexity = 4 * math.sinh(spacing / 2) ** 2
    for step in range(len(ups)):
        ups[step] = downs[step] = probability = line.variances[step] / (2 * spacing**2)
        shifts[step] = line.growths[step] - log(1 + probability * convexity)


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
