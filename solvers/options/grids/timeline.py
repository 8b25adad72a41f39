"""The points in time that a grid steps through, and what happens at each.

A cash dividend is a step of no duration, from the price with the dividend to the price without it.
"""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.markets.dates import SAME_TIME, distinct_times
from solvers.options.deal import Deal
from solvers.options.payoffs import plain_payoff


class Timeline(NamedTuple):
    # By point.
    times: FloatArray
    may_stop: BoolArray
    # A discrete exercise date, as against one in a continuous stretch: it puts a kink in the value.
    is_discrete: BoolArray
    escrows: FloatArray
    # By step: its length, its discount factor, the growth of the log forward price, and any cash drop.
    durations: FloatArray
    discounts: FloatArray
    growths: FloatArray
    drops: FloatArray


def waits_between_dividends(deal: Deal) -> bool:
    """Whether exercise can be best only at expiry or just before a dividend.

    So it is for a call when no forward rate is negative and the yield is not positive.
    """
    payoff = plain_payoff(deal)
    if payoff is None or payoff.sign < 0:
        return False
    return bool(deal.yields[0] <= 0 <= deal.curve.forward_range(deal.expiry)[0])


def fitted_timelines(deal: Deal, coarse_steps: int, refinements: tuple[int, ...]) -> list[Timeline]:
    """Return timelines that meet every exercise and dividend time, with each coarse step cut in parts."""
    knots = distinct_times(np.concatenate([[0.0], deal.exercise_times, deal.dividends.times]))
    knots[0] = 0.0
    counts = np.maximum(np.rint(np.diff(knots) * coarse_steps / deal.expiry), 1)
    starts = np.concatenate([[0.0], np.cumsum(counts)])
    return [
        timeline(deal, np.interp(np.arange(starts[-1] * parts + 1), starts * parts, knots))
        for parts in refinements
    ]


def timeline(deal: Deal, times: FloatArray) -> Timeline:
    """Move each exercise and dividend time to the nearest of `times`, keeping their order."""
    paid = deal.dividends
    slots = _nearest(times, paid.times)
    amounts = np.bincount(slots, paid.amounts, len(times))
    # Point i of `times` becomes the points before[i] and after[i], which differ where a dividend is paid.
    is_paid = amounts > 0
    after = np.arange(len(times)) + is_paid.cumsum()
    before, points = after - is_paid, times.repeat(1 + is_paid)
    exercise_slots = _nearest(times, deal.exercise_times)
    next_slots = np.append(slots, -1)[np.searchsorted(paid.times, deal.exercise_times + SAME_TIME)]
    stops = np.where(next_slots == exercise_slots, before[exercise_slots], after[exercise_slots])
    is_discrete = np.zeros(len(points), dtype=bool)
    is_discrete[stops[-1:] if deal.is_american else stops] = True
    may_stop = is_discrete.copy()
    if deal.is_american:
        is_discrete[before[slots][before[slots] >= stops[0]]] = True
        may_stop[stops[0] :] = is_discrete[stops[0] :] if waits_between_dividends(deal) else True
    accrued = deal.curve.interest(points)
    escrows, drops = np.zeros(len(points)), np.zeros(len(points) - 1)
    if paid.is_escrowed:
        released = np.bincount(before[slots], deal.dividend_values(), len(points))
        carried = np.exp(np.minimum(accrued - deal.yields[0] * points, 600))
        escrows = released[::-1].cumsum()[::-1] * carried
    else:
        drops[before[slots]] = amounts[slots]
    durations, interest = points[1:] - points[:-1], accrued[1:] - accrued[:-1]
    growths = interest - deal.yields[0] * durations
    return Timeline(points, may_stop, is_discrete, escrows, durations, np.exp(-interest), growths, drops)


def _nearest(times: FloatArray, wanted: FloatArray) -> IntArray:
    later = times[1:-1].searchsorted(wanted) + 1
    return later - (wanted - times[later - 1] < times[later] - wanted)
