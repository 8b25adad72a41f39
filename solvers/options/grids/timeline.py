"""The points in time that a grid steps through, and what happens at each.

A cash dividend is a step of no duration, from the price with the dividend to the price without it.
"""

from collections.abc import Sequence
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
    # By step: its length, its discount factor, and of the first asset the growth of the log forward price,
    # the variance and any cash drop.
    durations: FloatArray
    discounts: FloatArray
    growths: FloatArray
    variances: FloatArray
    drops: FloatArray


def waits_between_dividends(deal: Deal) -> bool:
    """Whether exercise can be best only at expiry or just before a dividend.

    So it is for a call when no forward rate is negative and the yield is not positive.
    """
    payoff = plain_payoff(deal)
    if payoff is None or payoff.sign < 0:
        return False
    return bool(deal.forward_yield_range()[1] <= 0 <= deal.curve.forward_range(deal.expiry)[0])


def fitted_timelines(
    deal: Deal, coarse_steps: int, refinements: Sequence[int], start: float = 0.0, grading: float = 1.0
) -> list[Timeline]:
    """Return timelines that meet every exercise and dividend time, with each coarse step cut in parts.

    Before each of those times, steps are even in this root of the time that is left until it.
    """
    times, clock = step_clock(deal)
    knots = distinct_times(np.concatenate([[start], deal.exercise_times, deal.dividends.times]))
    knots[0] = start
    readings = np.interp(knots, times, clock)
    spans = np.diff(readings)
    counts = np.maximum(
        np.rint((spans / (1 - start / deal.expiry)) ** (1 / grading) * coarse_steps), 1
    ).astype(int)
    lines = []
    for parts in refinements:
        ends, intervals = np.cumsum(counts * parts), np.arange(len(counts)).repeat(counts * parts)
        left = (ends[intervals] - np.arange(1, ends[-1] + 1)) / (parts * counts[intervals])
        steps = np.interp(readings[1:][intervals] - spans[intervals] * left**grading, clock, times)
        steps[ends - 1] = knots[1:]
        lines.append(timeline(deal, np.append(start, steps)))
    return lines


def step_clock(deal: Deal, time_weight: float = 1.0) -> tuple[FloatArray, FloatArray]:
    """Return some times, and a clock's readings at them. Steps that are even on it suit a volatility curve.

    Each stretch counts for its share of the variance, or for `time_weight` times that of the time if more.
    """
    curve = deal.variance_curves[0]
    if curve.is_flat or not deal.volatilities[0]:
        return np.array([0.0, deal.expiry]), np.array([0.0, 1.0])
    times = np.union1d([0.0, deal.expiry], curve.times.clip(max=deal.expiry))
    variances = curve.variances(times)
    shares = np.maximum(np.diff(variances) / variances[-1], time_weight * np.diff(times) / deal.expiry)
    return times, np.append(0.0, shares.cumsum())


def timeline(deal: Deal, times: FloatArray) -> Timeline:
    """Move each exercise and dividend time to the nearest of `times`, keeping their order."""
    paid = deal.dividends
    slots = _nearest(times, paid.times)
    # Point i of `times` becomes the points before[i] and after[i], which differ where a dividend is paid.
    is_paid = np.bincount(slots, minlength=len(times)) > 0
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
    grown, total = accrued - deal.yield_curves[0].interest(points), deal.variance_curves[0].variances(points)
    escrows, drops = np.zeros(len(points)), paid.drops(before[slots], len(points) - 1)[:, 0]
    if paid.is_escrowed:
        released = np.bincount(before[slots], deal.dividend_values(), len(points))
        escrows = released[::-1].cumsum()[::-1] * np.exp(np.minimum(grown, 600))
    durations, interest, growths, variances = (
        each[1:] - each[:-1] for each in (points, accrued, grown, total)
    )
    return Timeline(
        points,
        may_stop,
        is_discrete,
        escrows,
        durations,
        np.exp(-interest),
        growths,
        variances,
        np.ascontiguousarray(drops),
    )


def _nearest(times: FloatArray, wanted: FloatArray) -> IntArray:
    later = times[1:-1].searchsorted(wanted) + 1
    return later - (wanted - times[later - 1] < times[later] - wanted)
