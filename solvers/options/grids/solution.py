"""One pass of backward induction for one asset under Black-Scholes, and what can be read from it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.markets.dates import SAME_TIME
from solvers.options.deal import Deal
from solvers.options.grids.mesh import LEAST_DEVIATION, Style, lay_out
from solvers.options.grids.payoff_kinks import NO_KINKS, find_kinks
from solvers.options.grids.rollback import (
    NOTHING,
    Mesh,
    find_exercise_ranges,
    interpolated,
    or_zero,
    roll_back,
)
from solvers.options.grids.timeline import Timeline
from solvers.options.payoffs import exercise_values, plain_payoff
from solvers.options.valuation import BOUNDARY_TIMES, ExerciseBoundary

# More exercise dates would make a stored rule finer, and larger.
_MOST_DISCRETE_RECORDS, _MOST_ADDED_RECORDS = 400, 100
_SEARCHED_A_YEAR, _MOST_SEARCHED_VALUES = 730, 1e7
_BOUNDARY_MISS = 5e-3  # Between kept points, as a share of the spot.
# The final payoff is averaged over each cell: more points place a jump better, and take longer.
_POINTS_PER_CELL, _MOST_POINTS = 2048, 2**22
# Numbers: 400 MB.
_LARGEST_PAYOFF_TABLE = 5e7
_NO_TABLE = np.empty((0, 0))


@dataclass(frozen=True, eq=False)
class GridSolution:
    deal: Deal
    line: Timeline
    mesh: Mesh
    # Where the payoff jumps or peaks now.
    kink_prices: FloatArray
    # The value of not exercising, by recorded point and node. The first point is now.
    recorded: IntArray
    holding: FloatArray

    @property
    def held_value(self) -> float:
        return float(or_zero(self.holding[0, self.mesh.middle]))

    @cached_property
    def payoff_now(self) -> float:
        """Return what exercise pays now, or 0 if it is not allowed."""
        deal = self.deal
        return float(exercise_values(deal.payoff, deal.spots, 0.0)) if self.line.may_stop[0] else 0.0

    @property
    def value(self) -> float:
        return max(self.held_value, self.payoff_now)

    def slopes(self) -> tuple[float, float]:
        """Return delta and gamma, from three nodes at the spot that have no kink between them."""
        nodes = self.mesh.middle + self.mesh.stride * np.arange(-1, 2)
        around = self.mesh.centres[0] * self.mesh.ratios[nodes]
        if self.line.may_stop[0]:
            sides = around.searchsorted(self.kink_prices - self.line.escrows[0])
            nodes += int(1 in sides) - int(2 in sides)
        prices, values = self.mesh.centres[0] * self.mesh.ratios[nodes], self.holding[0, nodes]
        if self.line.may_stop[0]:
            payoffs = exercise_values(self.deal.payoff, prices[:, None] + self.line.escrows[0], 0.0)
            values = np.maximum(values, payoffs)
        delta, gamma = slopes(prices, values)
        return delta + gamma * float(around[1] - prices[1]), gamma

    def edge_error(self) -> float:
        """Return what all grids may miss alike, when continuous exercise begins within two nodes of the spot.

        That is what exercise gains in a step, what the drift adds in one, or the bend in a cell, Γ·ΔS²/2.
        """
        if not self.line.may_stop[0] or self.line.is_discrete[0]:
            return 0.0
        nodes = slice(self.mesh.middle - 2, self.mesh.middle + 3)
        prices = self.mesh.centres[0] * self.mesh.ratios[nodes] + self.line.escrows[0]
        stops = exercise_values(self.deal.payoff, prices[:, None], 0.0) > self.holding[0, nodes]
        has_kink = ((self.kink_prices > prices[0]) & (self.kink_prices < prices[-1])).any()
        if stops.any() == stops.all() and not has_kink:
            return 0.0
        delta, gamma = self.slopes()
        drift, bend = delta * prices[2] * self.line.growths[0], gamma * (prices[3] - prices[2]) ** 2 / 2
        return float(max(self.payoff_now - self.held_value, abs(drift), abs(bend)))

    def thinned(self) -> "GridSolution":
        """Keep the usual points, and those at which the boundary starts, stops or bends."""
        is_kept = np.isin(self.recorded, _points_to_keep(self.line))
        if is_kept.all():
            return self
        times, ranges = self._exercise_ranges()
        is_open = ~np.isnan(ranges[:, 0])
        turns = np.flatnonzero(is_open[1:] != is_open[:-1])[:_MOST_ADDED_RECORDS]
        is_kept[turns] = is_kept[turns + 1] = True
        edges = np.nan_to_num(ranges, posinf=0.0).T / self.deal.spots[0]
        for _ in range(_MOST_ADDED_RECORDS):
            misses = sum(np.abs(np.interp(times, times[is_kept], edge[is_kept]) - edge) for edge in edges)
            if np.max(misses, where=~is_kept, initial=0) < _BOUNDARY_MISS:
                break
            is_kept[np.argmax(np.where(is_kept, 0, misses))] = True
        return replace(self, recorded=self.recorded[is_kept], holding=self.holding[is_kept])

    def boundary(self) -> ExerciseBoundary | None:
        if plain_payoff(self.deal) is None or self.deal.is_european:
            return None
        times, ranges = self._exercise_ranges()
        is_shown = self.line.may_stop[self.recorded] | self.deal.is_american
        return ExerciseBoundary.of(times[is_shown], *ranges[is_shown].T)

    def _exercise_ranges(self) -> tuple[FloatArray, FloatArray]:
        payoff, line, points = plain_payoff(self.deal), self.line, self.recorded
        assert payoff is not None
        ranges = np.empty((len(points), 2))
        # Escrowed dividends add to the price, which is the same as taking them from the strike.
        escrows, centres = line.escrows[points], self.mesh.centres[points]
        find_exercise_ranges(
            self.holding, self.mesh.ratios, centres, payoff.sign, payoff.strike - escrows, ranges
        )
        durations = np.append(line.durations, np.inf)[points]
        if self.mesh.stride == 1:
            # Exercise at steps of Δt starts 0.5826·σ√Δt sooner than it does in continuous time.
            variances = np.append(line.variances, 0.0)[points] * ~line.is_discrete[points]
            ranges *= np.exp(np.outer(0.5826 * np.sqrt(variances.clip(min=0)), [1, -1]))
        ranges += escrows[:, None]
        ranges[~line.may_stop[points] | (ranges[:, 0] > ranges[:, 1])] = np.nan
        # The point before a dividend is shown an instant earlier than the point after it.
        return np.maximum(line.times[points] - SAME_TIME * (durations == 0), 0.0), ranges


def slopes(prices: FloatArray, values: FloatArray) -> tuple[float, float]:
    """Return the first and second derivative, at the middle one of three prices, of the parabola."""
    left, right = (values[1:] - values[:-1]) / (prices[1:] - prices[:-1])
    gamma = 2 * (right - left) / (prices[2] - prices[0])
    return float(left + gamma * (prices[1] - prices[0]) / 2), float(gamma)


def solve_grid(
    deal: Deal,
    line: Timeline,
    style: Style,
    with_history: bool = False,
    also_at: int = 0,
    later: GridSolution | None = None,
) -> GridSolution:
    """Roll the option back to now, from expiry or from the last point that a `later` solution recorded.

    Values are kept now and `also_at` that point, or `with_history` at many, wide enough for the boundary.
    """
    mesh = lay_out(deal, line, style, with_history)
    recorded = np.array(sorted({0, also_at}))
    if with_history:
        recorded = np.union1d(_points_to_keep(line), _points_to_search(deal, line, mesh))
    holding, work = np.empty((len(recorded), len(mesh.ratios))), np.full((2, len(mesh.ratios)), NOTHING)
    if later is not None:
        ratios = mesh.ratios * (mesh.centres[-1] / later.mesh.centres[later.recorded[-1]])
        work[0] = interpolated(later.mesh.ratios, later.holding[-1], ratios).clip(min=NOTHING)
    payoff, kinks = plain_payoff(deal), NO_KINKS
    if payoff is None:
        table = _payoff_table(deal, line, mesh, style)
        if not (deal.is_european or style.is_binomial) and _diffuses(deal):
            kinks = find_kinks(deal, line, mesh, table)
        roll_back(line, mesh, 0.0, 0.0, table, kinks, work, recorded, holding)
    else:
        roll_back(line, mesh, payoff.sign, payoff.strike, _NO_TABLE, kinks, work, recorded, holding)
    return GridSolution(deal, line, mesh, kinks.prices[0], recorded, holding)


def _diffuses(deal: Deal) -> bool:
    return bool(deal.volatilities[0] ** 2 * deal.expiry > LEAST_DEVIATION**2)


def _points_to_search(deal: Deal, line: Timeline, mesh: Mesh) -> IntArray:
    """Dividends and curves can open and close windows of exercise at any time."""
    is_steady = not (len(deal.dividends) or deal.has_asset_curves) and deal.curve.is_flat
    if is_steady or not deal.is_american or deal.waits_between_dividends or plain_payoff(deal) is None:
        return np.zeros(0, dtype=np.int64)
    count = min(_SEARCHED_A_YEAR * max(deal.expiry, 0.5), _MOST_SEARCHED_VALUES / len(mesh.ratios))
    return np.linspace(0, len(line.times) - 1, int(count)).astype(np.int64)


def _points_to_keep(line: Timeline) -> IntArray:
    is_recorded = np.zeros(len(line.times), dtype=bool)
    is_recorded[(BOUNDARY_TIMES * (len(line.times) - 1)).astype(int)] = True
    is_recorded[line.may_stop.argmax()] = True
    discrete = line.is_discrete.nonzero()[0]
    is_recorded[discrete[:: math.ceil(len(discrete) / _MOST_DISCRETE_RECORDS)]] = True
    for paid in (line.durations == 0).nonzero()[0]:
        is_recorded[max(paid - 1, 0) : paid + 2] = True
    return is_recorded.nonzero()[0]


def _payoff_table(deal: Deal, line: Timeline, mesh: Mesh, style: Style) -> FloatArray:
    points = np.flatnonzero(line.may_stop)
    if len(line.times) * len(mesh.ratios) > _LARGEST_PAYOFF_TABLE:
        raise InputError(
            "This payoff needs too large a grid. Use fewer steps, or the `lsm` method.", "/method"
        )
    table = np.zeros((len(line.times), len(mesh.ratios)))
    prices = np.outer(mesh.centres[points], mesh.ratios) + line.escrows[points, None]
    table[points] = exercise_values(deal.payoff, prices[..., None], line.times[points, None])
    if style.is_smooth and _diffuses(deal):
        # Averaging over each cell smooths whatever kinks and jumps the final payoff has.
        count = min(_POINTS_PER_CELL, _MOST_POINTS // len(mesh.ratios) + 1)
        shares = mesh.stride * ((np.arange(count) + 0.5) / count - 0.5)
        within = (mesh.ratios[1] / mesh.ratios[0]) ** shares
        prices = np.outer(mesh.centres[-1] * mesh.ratios, within / within.mean())
        table[-1] = exercise_values(deal.payoff, prices[..., None], deal.expiry).mean(axis=1)
    return table
