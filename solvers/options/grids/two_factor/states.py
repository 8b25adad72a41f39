"""Values any states at any time, by solving from that time on planes laid out around them."""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.markets.dates import SAME_TIME
from solvers.options.deal import Deal
from solvers.options.grids.two_factor.method import Grids, stopped_values
from solvers.options.grids.two_factor.scope import Scope

_LEVELS = (4, 8)
# States share a plane if they are within so many of its close parts' widths. Past so many planes, they are
# made wider instead.
_GROUP_WIDTH, _MOST_GROUPS = 4.0, 24


def values_at(deal: Deal, scope: Scope, states: FloatArray, time: float) -> tuple[BoolArray, FloatArray]:
    """Return where to exercise, and the values in the money of that time, which is before expiry."""
    dates = np.maximum(deal.exercise_times, time) if deal.is_american else deal.exercise_times
    deal = replace(
        deal, exercise_times=dates[dates >= time - SAME_TIME], dividends=deal.dividends.after(time)
    )
    stops, values = np.zeros(len(states), dtype=bool), np.zeros(len(states))
    for group in _groups(_around(deal, scope, states, time), states):
        grids = _around(deal, scope, states[group], time)
        layout, (x, y) = grids.layout, _offsets(grids, states[group]).T
        layout = layout._replace(x=layout.x.widened(x), y=layout.y.widened(y, scope.plane.least_mark))
        coarse, fine = grids.solve(_LEVELS, layout)
        stops[group], values[group] = stopped_values(coarse, fine, states[group])
    return stops, values


def _around(deal: Deal, scope: Scope, states: FloatArray, time: float) -> Grids:
    """Return the grids of the deal with its market in the middle of the states."""
    middle = np.median(states, axis=0)
    deal = replace(deal, spots=middle[: deal.asset_count])
    for variance in middle[deal.asset_count :]:
        deal = deal.market.with_volatility(deal, 0, np.sqrt(variance))
    return Grids(deal, scope, time)


def _offsets(grids: Grids, states: FloatArray) -> FloatArray:
    """Return how far each state is from the middle, along each axis."""
    plane, states = grids.plane(1), np.vstack([np.median(states, axis=0), states])
    x, y = plane.locate(0, states[:, : grids.deal.asset_count], states[:, -1])
    places = np.column_stack([np.log(x.clip(min=1e-15)), plane.marks_of(y)])
    return np.asarray(places[1:] - places[0])


def _groups(grids: Grids, states: FloatArray) -> list[IntArray]:
    """Halve the widest group along its widest side, until all are narrow."""
    places = _offsets(grids, states) / [grids.layout.x.width, grids.layout.y.width]
    groups = [np.arange(len(states))]
    while len(groups) < _MOST_GROUPS:
        widths = np.array([np.ptp(places[group], axis=0) for group in groups])
        if widths.max() <= _GROUP_WIDTH:
            break
        widest, side = divmod(int(widths.argmax()), 2)
        group = groups.pop(widest)
        is_low = places[group, side] < places[group, side].min() + widths.max() / 2
        groups += [group[is_low], group[~is_low]]
    return groups
