"""The points in time that a grid steps through, and what happens at each.

A cash dividend is a step of no duration, from the price with the dividend to the price without it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.markets.dates import SAME_TIME, distinct_times
from solvers.options.deal import Deal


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


def fitted_timelines(
    deal: Deal, coarse_steps: int, refinements: Sequence[int], start: float = 0.0, grading: float = 1.0
) -> list[Timeline]:
    """Return timelines that meet every exercise and dividend time, with each coarse step cut in parts.

    Before each of those times, steps are even in this root of the time that is left until it.
    """
    times, clock = step_clock(deal)
    knots = distinct_times(np.concatenate([[start], deal.exercise_times, deal.dividends.times]))
    knots[0] = start
    readings, share = np.interp(knots, times, clock), 1 - start / deal.expiry
    lines = []
    for parts in refinements:
        steps, ends = _cut(readings, share, coarse_steps, parts, grading)
        steps = np.interp(steps, clock, times)
        steps[ends] = knots
        lines.append(timeline(deal, steps))
    return lines


@kernel(allocates=True)
def _cut(
    readings: FloatArray, share: float, step_count: int, parts: int, grading: float
) -> tuple[FloatArray, IntArray]:
    """Return the clock at each step, and which steps are at the `readings`. These span that `share` of it."""
    ends = np.zeros(len(readings), dtype=np.int64)
    for knot in range(1, len(readings)):
        span = (readings[knot] - readings[knot - 1]) / share
        ends[knot] = ends[knot - 1] + parts * max(round(span ** (1 / grading) * step_count), 1)
    steps = np.full(ends[-1] + 1, readings[0])
    for knot in range(1, len(readings)):
        count, span = ends[knot] - ends[knot - 1], readings[knot] - readings[knot - 1]
        for left in range(count):
            steps[ends[knot] - left] = readings[knot] - span * (
                left / count if grading == 1 else (left / count) ** grading
            )
    return steps, ends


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
    paid, is_throughout = deal.dividends, deal.is_american and not deal.waits_between_dividends
    points, paid_at, may_stop, is_discrete = _place(
        times, paid.times, deal.exercise_times, deal.is_american, is_throughout
    )
    accrued = deal.curve.interest(points)
    grown, total = accrued - deal.yield_curves[0].interest(points), deal.variance_curves[0].variances(points)
    escrows, drops = np.zeros(len(points)), np.zeros(len(points) - 1)
    if paid.is_escrowed:
        released = np.bincount(paid_at, deal.dividend_values(), len(points))
        escrows = released[::-1].cumsum()[::-1] * np.exp(np.minimum(grown, 600))
    else:
        np.add.at(drops, paid_at, paid.amounts)
    durations, growths, variances = (each[1:] - each[:-1] for each in (points, grown, total))
    discounts = np.exp(accrued[:-1] - accrued[1:])
    return Timeline(points, may_stop, is_discrete, escrows, durations, discounts, growths, variances, drops)


@kernel(allocates=True)
def _place(
    times: FloatArray, paid: FloatArray, exercise: FloatArray, is_american: bool, is_throughout: bool
) -> tuple[FloatArray, IntArray, BoolArray, BoolArray]:
    """Return the points, the one before each dividend, and where the holder may stop, and discretely so.

    A time at which a dividend is paid becomes two points.
    """
    slots, before = np.empty(len(paid), dtype=np.int64), np.zeros(len(times) + 1, dtype=np.int64)
    for index in range(len(paid)):
        slots[index] = _nearest(times, paid[index])
        before[slots[index] + 1] = 1
    points = np.empty(len(times) + len(paid))
    for slot in range(len(times)):
        before[slot + 1] += before[slot] + 1
        points[before[slot]] = points[before[slot + 1] - 1] = times[slot]
    count, opens, next_paid = before[-1], before[-1], 0
    may_stop, is_discrete = np.zeros(count, dtype=np.bool_), np.zeros(count, dtype=np.bool_)
    for index in range(len(exercise)):
        slot = _nearest(times, exercise[index])
        while next_paid < len(paid) and paid[next_paid] < exercise[index] + SAME_TIME:
            next_paid += 1
        stop = before[slot] if next_paid < len(paid) and slots[next_paid] == slot else before[slot + 1] - 1
        is_discrete[stop] = not is_american or index == len(exercise) - 1
        opens = min(opens, stop)
    for index in range(len(paid)):
        slots[index] = before[slots[index]]
        is_discrete[slots[index]] |= is_american and slots[index] >= opens
    for point in range(opens, count):
        may_stop[point] = is_throughout or is_discrete[point]
    return points[:count], slots, may_stop, is_discrete


@inline
def _nearest(times: FloatArray, wanted: float) -> int:
    low, high = 0, len(times) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if times[middle] < wanted else (low, middle)
    return low if wanted - times[low] < times[high] - wanted else high
