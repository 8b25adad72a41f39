"""One pass of backward induction for one asset under Black-Scholes, and what can be read from it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.options.contracts import LEAST_PRICE
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.grids.rollback import NOTHING, Mesh, find_exercise_ranges, roll_back
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import exercise_values, plain_payoff
from solvers.options.valuation import BOUNDARY_TIMES, ExerciseBoundary

# In standard deviations of the log price at expiry: how far the grid reaches from the forward price,
# how far past the strike when the boundary is wanted, and the most that it grows for that.
_REACH, _BOUNDARY_REACH, _FARTHEST = 5.0, 3.0, 20.0
# A grid needs a spacing even where the volatility is 0.
_LEAST_DEVIATION = 1e-3
_WIDEST_LOG_RANGE = 300.0
_MOST_STRETCHED_NODES = 4000
# A step is quickest when the inner nodes fill whole runs of vector instructions.
_VECTOR_RUN = 32
_MOST_LONE_RECORDS = 400
_POINTS_PER_CELL = 256
_LARGEST_PAYOFF_TABLE = 5e7
_NO_TABLE = np.empty((0, 0))

# By step: the chances of an up and a down move, and how far the grid shifts in log price.
_Moves = tuple[FloatArray, FloatArray, FloatArray]


class Style(NamedTuple):
    """`step` is the usual time step. A binomial grid never stays; a smooth one corrects for kinks."""

    step: float
    is_binomial: bool = False
    is_smooth: bool = True


@dataclass(frozen=True, eq=False)
class GridSolution:
    deal: Deal
    line: Timeline
    mesh: Mesh
    middle: int
    # The value of not exercising, by recorded point and node. The first point is now.
    recorded: IntArray
    holding: FloatArray

    @property
    def held_value(self) -> float:
        held = float(self.holding[0, self.middle])
        return held if held > math.sqrt(NOTHING) else 0.0

    @cached_property
    def payoff_now(self) -> float:
        """Return what exercise pays now, or 0 if it is not allowed."""
        return (
            float(exercise_values(self.deal.payoff, self.deal.spots, 0.0)) if self.line.may_stop[0] else 0.0
        )

    @property
    def value(self) -> float:
        return max(self.held_value, self.payoff_now)

    def slopes(self) -> tuple[float, float]:
        """Return delta and gamma, from the nodes on either side of the spot."""
        nodes = slice(self.middle - self.mesh.stride, self.middle + self.mesh.stride + 1, self.mesh.stride)
        prices, values = self.mesh.centres[0] * self.mesh.ratios[nodes], self.holding[0, nodes]
        if self.line.may_stop[0]:
            payoffs = exercise_values(self.deal.payoff, prices[:, None] + self.line.escrows[0], 0.0)
            values = np.maximum(values, payoffs)
        return slopes(prices, values)

    def boundary(self) -> ExerciseBoundary | None:
        payoff, line = plain_payoff(self.deal), self.line
        if payoff is None or self.deal.is_european:
            return None
        points = self.recorded
        ranges = np.empty((len(points), 2))
        # Escrowed dividends add to the price, which is the same as taking them from the strike.
        escrows, centres = line.escrows[points], self.mesh.centres[points]
        find_exercise_ranges(
            self.holding, self.mesh.ratios, centres, payoff.sign, payoff.strike - escrows, ranges
        )
        durations = np.append(line.durations, np.inf)[points]
        if self.mesh.stride == 1:
            # Exercise at steps of Δt starts 0.5826·σ√Δt sooner than it does in continuous time.
            gaps = np.where(line.is_lone[points], 0.0, durations)
            ranges *= np.exp(np.outer(0.5826 * self.deal.volatilities[0] * np.sqrt(gaps), [1, -1]))
        ranges += escrows[:, None]
        ranges[~line.may_stop[points] | (ranges[:, 0] > ranges[:, 1])] = np.nan
        # The point before a dividend is shown an instant earlier than the point after it.
        times = np.maximum(line.times[points] - SAME_TIME * (durations == 0), 0.0)
        is_shown = line.may_stop[points] | self.deal.is_american
        return ExerciseBoundary.of(times[is_shown], *ranges[is_shown].T)


def slopes(prices: FloatArray, values: FloatArray) -> tuple[float, float]:
    """Return the first and second derivative, at the middle one of three prices, of the parabola."""
    left, right = (values[1:] - values[:-1]) / (prices[1:] - prices[:-1])
    gamma = 2 * (right - left) / (prices[2] - prices[0])
    return float(left + gamma * (prices[1] - prices[0]) / 2), float(gamma)


def solve_grid(deal: Deal, line: Timeline, style: Style, with_history: bool = False) -> GridSolution:
    """Roll the option back to now. `with_history` keeps later values too, wide enough for the boundary."""
    mesh, middle = _lay_out(deal, line, style, with_history)
    recorded = _points_to_record(line) if with_history else np.zeros(1, dtype=np.int64)
    holding = np.empty((len(recorded), len(mesh.ratios)))
    payoff = plain_payoff(deal)
    if payoff is None:
        roll_back(line, mesh, 0.0, 0.0, _payoff_table(deal, line, mesh, style), recorded, holding)
    else:
        roll_back(line, mesh, payoff.sign, payoff.strike, _NO_TABLE, recorded, holding)
    return GridSolution(deal, line, mesh, middle, recorded, holding)


def _lay_out(deal: Deal, line: Timeline, style: Style, with_history: bool) -> tuple[Mesh, int]:
    """Return the mesh, and its node that holds the spot."""
    volatility, root_expiry = float(deal.volatilities[0]), math.sqrt(deal.expiry)
    deviation = max(volatility * root_expiry, _LEAST_DEVIATION)
    is_binomial = style.is_binomial and deviation > _LEAST_DEVIATION
    spacing = deviation / root_expiry * math.sqrt(style.step * (1 if is_binomial else 3))
    if np.abs(line.growths).sum() + deviation * (deviation + _FARTHEST) + 3 * spacing > _WIDEST_LOG_RANGE:
        raise InputError(
            "The volatility, rate or yield is too large for a grid of prices over so long a time. "
            "Check that they are fractions (0.2 for 20%), or shorten the expiry.",
            "/market",
        )
    ups, downs, shifts = (
        _binomial_moves(line, spacing) if is_binomial else _even_moves(line, spacing, volatility)
    )
    diffusing = max(deal.spots[0] - line.escrows[0], 1e-15 * deal.spots[0])
    centres = diffusing * np.exp(np.concatenate([[0.0], shifts.cumsum()]))
    stretch = _follow_dividends(centres, line, deviation)
    reach = _REACH * deviation
    reach = min(reach * stretch, max(2 * reach, min(_REACH, _MOST_STRETCHED_NODES * spacing)))
    # The grid must also cover the drift that it does not follow. A call's value comes from higher
    # prices than its probability does, by the variance.
    reach += np.abs(line.growths - shifts).sum() if is_binomial else 0.0
    above, below = reach + deviation**2, reach + is_binomial * deviation**2 / 2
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
    is_kinked = line.is_lone & (volatility**2 * line.times >= 2 * spacing**2)
    is_kinked &= style.is_smooth and plain_payoff(deal) is not None
    return Mesh(ratios, centres, ups, downs, is_kinked, 2 if is_binomial else 1), middle


def _binomial_moves(line: Timeline, spacing: float) -> _Moves:
    """Cox-Ross-Rubinstein's moves, unless they would need a chance outside [0, 1]: then follow the drift."""
    shifts = line.growths * (np.abs(line.growths).max() >= spacing)
    is_move = line.durations > 0
    ups = is_move * (np.expm1(line.growths - shifts) - math.expm1(-spacing)) / (2 * math.sinh(spacing))
    return ups, is_move - ups, shifts


def _even_moves(line: Timeline, spacing: float, volatility: float) -> _Moves:
    """Equal chances up and down that give the variance, on a grid that shifts to give the exact forward."""
    chances = line.durations * (volatility**2 / (2 * spacing**2))
    return chances, chances, line.growths - np.log1p(chances * 4 * math.sinh(spacing / 2) ** 2)


def _follow_dividends(centres: FloatArray, line: Timeline, deviation: float) -> float:
    """Lower the grid by each dividend. Return how much wider the same spread in money then is in logs."""
    stretch = 1.0
    for step in line.drops.nonzero()[0]:
        # A dividend may take the whole price, but a grid in logs must stay above 0.
        least = min(max(deviation, 0.01), 0.25) if stretch < 1e6 else 1.0
        kept = max(1 - line.drops[step] / centres[step], least)
        centres[step + 1 :] *= kept
        stretch /= kept
    return stretch


def _landmarks(deal: Deal) -> FloatArray:
    """Return the prices from which exercise boundaries start at expiry: K, and K·r/q."""
    payoff = plain_payoff(deal)
    if payoff is None or payoff.strike < LEAST_PRICE:
        return deal.spots
    rate, carry = float(deal.curve.interest(deal.expiry)), deal.yields[0] * deal.expiry
    is_in_the_money = rate * carry > 1e-20 and payoff.sign * (abs(rate) - abs(carry)) > 0
    return np.array([payoff.strike, payoff.strike * (rate / carry if is_in_the_money else 1.0)])


def _points_to_record(line: Timeline) -> IntArray:
    is_recorded = np.zeros(len(line.times), dtype=bool)
    is_recorded[(BOUNDARY_TIMES * (len(line.times) - 1)).astype(int)] = True
    is_recorded[line.may_stop.argmax()] = True
    lone = line.is_lone.nonzero()[0]
    is_recorded[lone[:: math.ceil(len(lone) / _MOST_LONE_RECORDS)]] = True
    for paid in (line.durations == 0).nonzero()[0]:
        is_recorded[max(paid - 1, 0) : paid + 2] = True
    return is_recorded.nonzero()[0]


def _payoff_table(deal: Deal, line: Timeline, mesh: Mesh, style: Style) -> FloatArray:
    points = np.flatnonzero(line.may_stop)
    if len(points) * len(mesh.ratios) > _LARGEST_PAYOFF_TABLE:
        raise InputError(
            "This payoff needs too large a grid. Use fewer steps, or the `lsm` method.", "/method"
        )
    table = np.zeros((len(line.times), len(mesh.ratios)))
    prices = np.outer(mesh.centres[points], mesh.ratios) + line.escrows[points, None]
    table[points] = exercise_values(deal.payoff, prices[..., None], line.times[points, None])
    if style.is_smooth and deal.volatilities[0] ** 2 * deal.expiry > _LEAST_DEVIATION**2:
        # Averaging over each cell smooths whatever kinks and jumps the final payoff has.
        shares = mesh.stride * ((np.arange(_POINTS_PER_CELL) + 0.5) / _POINTS_PER_CELL - 0.5)
        within = (mesh.ratios[1] / mesh.ratios[0]) ** shares
        prices = np.outer(mesh.centres[-1] * mesh.ratios, within / within.mean())
        table[-1] = exercise_values(deal.payoff, prices[..., None], deal.expiry).mean(axis=1)
    return table
