"""Prices on ever finer planes until the error is small, and takes the Greeks.

A level cuts each cell and each step of the coarsest grid into so many parts. Its error falls with their
square, so it and the level with half as many give Richardson's limit. How far that limit still moves from one
level to the next gauges its own error.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.differences import extrapolated
from solvers.core.estimates import Estimate
from solvers.core.threads import parallel_map
from solvers.options.bumping import rho, vega
from solvers.options.deal import Deal
from solvers.options.grids.mesh import LEAST_DEVIATION
from solvers.options.grids.packed_deal import PackedDeal
from solvers.options.grids.timeline import Timeline, event_times, fitted_timeline, timeline
from solvers.options.grids.two_factor.planes import Layout, Plane
from solvers.options.grids.two_factor.scope import Scope
from solvers.options.grids.two_factor.solution import PlaneSolution, roll_back
from solvers.options.payoffs import exercise_values
from solvers.options.valuation import Greeks

# Each level has twice the parts of the last but one. So many are always solved.
_LEVELS, _LEAST_LEVELS = (2, 3, 4, 6, 8, 12, 16, 24, 32), 4
# As shares of the scope's scale: the error that counts as converged, the estimate at which to stop, and the
# value beyond the grid.
TARGET, _ENOUGH, _UNSEEN = 2e-5, 1.5e-5, 1e-7
# Nodes times steps of one level: about three seconds.
_MOST_WORK = 6e8
# Steps of the coarsest grid: without continuous exercise, with it, and with it along a ridge.
_STEPS = (5, 10, 20)
# The exercise boundary moves fastest just before expiry, so steps are shorter there.
_GRADING = 1.6
# Finer levels would make a Greek's bumps slow.
_FINEST_BUMPED = 12
# As shares of the spot's deviation, of the volatility, and of the first step; and in the rate.
_SPOT_BUMP, _VOLATILITY_BUMP, _TIME_BUMP, _RATE_BUMP = 0.01, 0.01, 1e-3, 1e-3


@dataclass(frozen=True, eq=False)
class Grids:
    """The levels for one deal, from the time `start` on."""

    deal: Deal
    scope: Scope
    start: float = 0.0

    @cached_property
    def layout(self) -> Layout:
        return self.scope.plane.lay_out(self.deal, self.line(1), self.scope.ridges, self.scope.power)

    def line(self, parts: int) -> Timeline:
        is_american = self.deal.is_american
        steps = _STEPS[is_american + bool(len(self.scope.ridges))]
        packed, events = PackedDeal.of(self.deal), event_times(self.deal, self.start)
        return fitted_timeline(packed, events, steps, parts, _GRADING if is_american else 1.0)

    def plane(self, parts: int, layout: Layout | None = None) -> Plane:
        return self.scope.plane.of(self.deal, self.line(parts), layout or self.layout, parts)

    def solve(self, levels: Sequence[int], layout: Layout | None = None) -> list[PlaneSolution]:
        """The finest goes first, so that the others fill the remaining threads."""
        return parallel_map(roll_back, [self.plane(parts, layout) for parts in levels[::-1]])[::-1]


@dataclass(frozen=True, eq=False)
class PlanePrice:
    price: float
    error: float
    solutions: dict[int, PlaneSolution]


def price_on_plane(grids: Grids) -> PlanePrice:
    state, scale = _state_now(grids.deal), grids.scope.scale
    with progress.portion(0.0, 0.1):
        solutions = dict(zip(_LEVELS, grids.solve(_LEVELS[:_LEAST_LEVELS]), strict=False))
    first = solutions[_LEVELS[0]]
    work = first.values.size * len(first.plane.line.times) / _LEVELS[0] ** 3
    values = [float(each.held(state)[0]) for each in solutions.values()]
    while (error := _error(values) + _UNSEEN * scale) > _ENOUGH * scale and len(values) < len(_LEVELS):
        if work * (parts := _LEVELS[len(values)]) ** 3 > _MOST_WORK:
            break
        with progress.portion(len(values) / len(_LEVELS), (len(values) + 1) / len(_LEVELS)):
            solutions[parts] = roll_back(grids.plane(parts))
        values.append(float(solutions[parts].held(state)[0]))
    finest = max(solutions)
    price = stopped_values(solutions[finest // 2], solutions[finest], state)[1]
    return PlanePrice(float(price[0]), error, solutions)


def stopped_values(
    coarse: PlaneSolution, fine: PlaneSolution, states: FloatArray
) -> tuple[BoolArray, FloatArray]:
    """Return where to exercise at the first instant, and the values, from a level and one twice as fine."""
    held = np.maximum(extrapolated(coarse.held(states), fine.held(states), 4), 0.0)
    paid = _paid(fine, states)
    stops = (paid > 0) & ((paid >= held) | fine.is_deep_in_exercise(states))
    return stops, np.where(stops, paid, held)


def plane_greeks(grids: Grids, priced: PlanePrice) -> Greeks:
    """Each is extrapolated as the price is, and its `std_error` is what that changed."""
    finest = max(priced.solutions)
    coarse, fine = priced.solutions[finest // 2], priced.solutions[finest]
    is_exercised = bool(stopped_values(coarse, fine, _state_now(grids.deal))[0][0])
    in_spot = [_spot_slopes(each, is_exercised) for each in (coarse, fine)]
    bumped = min(finest, _FINEST_BUMPED)
    with progress.portion(1.0, 1.0):
        others = parallel_map(
            lambda parts: _other_slopes(priced.solutions[parts], is_exercised), [bumped // 2, bumped]
        )

    def estimates(by_level: Sequence[Sequence[FloatArray]], index: int) -> Estimate | list[Estimate]:
        rough, close = (level[index] for level in by_level)
        limits = extrapolated(rough, close, 4)
        found = [
            Estimate(value=limit + 0.0, std_error=abs(limit - own))
            for limit, own in zip(limits, close, strict=True)
        ]
        return found if len(found) > 1 else found[0]

    named = {name: estimates(in_spot, index) for index, name in enumerate(["delta", "gamma"])}
    named |= {name: estimates(others, index) for index, name in enumerate(["vega", "theta", "rho"])}
    return Greeks.model_validate(named)


def _error(values: list[float]) -> float:
    """Two limits may agree by chance, so the move before the last counts too, as does the correction."""
    limits = [
        extrapolated(
            values[max(level - 2, 0)], values[level], (_LEVELS[level] / _LEVELS[max(level - 2, 0)]) ** 2
        )
        for level in range(len(values) - 3, len(values))
    ]
    earlier, last = np.abs(np.diff(limits))
    return float(max(2 * last, earlier / 2) + abs(limits[-1] - values[-1]) / 10)


def _state_now(deal: Deal) -> FloatArray:
    return np.array([[*deal.spots, *deal.market.variances_now()]])


def _paid(solution: PlaneSolution, states: FloatArray) -> FloatArray:
    """Return what exercise pays at the first instant, or 0 if it is not allowed."""
    deal, line = solution.plane.deal, solution.plane.line
    return np.asarray(
        exercise_values(deal.payoff, states[:, : deal.asset_count], line.times[0]) * line.may_stop[0]
    )


def _spot_slopes(solution: PlaneSolution, is_exercised: bool) -> list[FloatArray]:
    deal = solution.plane.deal
    deviations = np.maximum(deal.market.typical_volatilities(deal) * math.sqrt(deal.expiry), LEAST_DEVIATION)
    bumps, count = _SPOT_BUMP * deviations * deal.spots, deal.asset_count
    states = _state_now(deal).repeat(3 * count, axis=0)
    states[:, :count] += np.kron([[-1], [0], [1]], np.diag(bumps))
    down, own, up = (_paid(solution, states) if is_exercised else solution.held(states)).reshape(3, count)
    bends = up - 2 * own + down
    return [(up - down) / (2 * bumps), bends * (np.abs(bends) > 1e-13 * (own + deal.spots)) / bumps**2]


def _other_slopes(solution: PlaneSolution, is_exercised: bool) -> list[FloatArray]:
    """Return vega, theta and rho. Each bump keeps the nodes and times, which would move the price too."""
    plane, deal = solution.plane, solution.plane.deal
    times = np.unique(plane.line.times)
    instant = _TIME_BUMP * times[1]

    def value(bumped: Deal, start: float = 0.0) -> float:
        if is_exercised:
            return float(exercise_values(deal.payoff, deal.spots, start))
        line = timeline(PackedDeal.of(bumped), np.append(start, times[1:]))
        # Heston's variance now is only a place on the grid.
        is_solved = not start and bumped.market is not deal.market
        moved = solution if is_solved else roll_back(plane.moved(bumped, line))
        return float(moved.held(_state_now(bumped))[0])

    volatilities = np.maximum(deal.market.typical_volatilities(deal), LEAST_DEVIATION)
    vegas = [
        vega(deal, value, _VOLATILITY_BUMP * each, asset).value for asset, each in enumerate(volatilities)
    ]
    now = value(deal) if is_exercised else float(solution.held(_state_now(deal))[0])
    theta = (value(deal, instant) - now) / instant
    return [
        np.array(vegas),
        np.array([theta]),
        np.array([rho(deal, value, _RATE_BUMP / max(deal.expiry, 1)).value]),
    ]
