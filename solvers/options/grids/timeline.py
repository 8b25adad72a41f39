"""The points in time that a grid steps through, and what happens at each.

A cash dividend is a step of no duration, from the price with the dividend to the price without it.
"""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.vector_math import exp
from solvers.markets.dates import SAME_TIME, distinct_times
from solvers.options.deal import Deal
from solvers.options.grids.packed_deal import PackedDeal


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


def event_times(deal: Deal, start: float = 0.0) -> FloatArray:
    """Return the start, and the times of exercise and of dividends."""
    events = distinct_times(np.concatenate([[start], deal.exercise_times, deal.dividends.times]))
    events[0] = start
    return events


@kernel(allocates=True, reorder=False)
def fitted_timeline(
    deal: PackedDeal, events: FloatArray, coarse_steps: int, parts: int, grading: float
) -> Timeline:
    """Return a timeline that meets all `events`, with each coarse step cut in `parts`.

    Before each event, steps are even in this root, the `grading`, of the time that is left until it.
    """
    readings, share = _interpolated(events, deal.variance_times, deal.clock), 1 - events[0] / deal.expiry
    ends = np.zeros(len(events), dtype=np.int64)
    for event in range(1, len(events)):
        span = (readings[event] - readings[event - 1]) / share
        ends[event] = ends[event - 1] + parts * max(round(span ** (1 / grading) * coarse_steps), 1)
    steps = np.full(ends[-1] + 1, readings[0])
    for event in range(1, len(events)):
        count, span = ends[event] - ends[event - 1], readings[event] - readings[event - 1]
        for left in range(count):
            steps[ends[event] - left] = readings[event] - span * (
                left / count if grading == 1 else (left / count) ** grading
            )
    times = _interpolated(steps, deal.clock, deal.variance_times)
    for event in range(len(events)):
        times[ends[event]] = events[event]
    return timeline(deal, times)


@kernel(allocates=True, reorder=False)
def timeline(deal: PackedDeal, times: FloatArray) -> Timeline:
    """Move each exercise and dividend time to the nearest of `times`, keeping their order."""
    points, paid_at, may_stop, is_discrete = _place(
        times, deal.dividend_times, deal.exercise_times, deal.is_american, deal.is_throughout
    )
    rates = _interpolated(points, deal.rate_times, deal.zero_rates)
    yields = _interpolated(points, deal.yield_times, deal.zero_yields)
    totals, count = _interpolated(points, deal.variance_times, deal.total_variances), len(points) - 1
    durations, discounts = np.empty(count), np.empty(count)
    growths, variances = np.empty(count), np.empty(count)
    for step in range(count):
        interest = rates[step + 1] * points[step + 1] - rates[step] * points[step]
        durations[step], discounts[step] = points[step + 1] - points[step], exp(-interest)
        growths[step] = interest - (yields[step + 1] * points[step + 1] - yields[step] * points[step])
        variances[step] = totals[step + 1] - totals[step]
    escrows, drops, pending = np.zeros(count + 1), np.zeros(count), 0.0
    for index in range(len(paid_at)):
        (escrows if deal.is_escrowed else drops)[paid_at[index]] += deal.dividends[index]
    if deal.is_escrowed:
        for point in range(count, -1, -1):
            pending += escrows[point]
            escrows[point] = pending * exp(min((rates[point] - yields[point]) * points[point], 600.0))
    return Timeline(points, may_stop, is_discrete, escrows, durations, discounts, growths, variances, drops)


@kernel(allocates=True, reorder=False)
def _interpolated(rising: FloatArray, knots: FloatArray, values: FloatArray) -> FloatArray:
    """Return `np.interp` of the same. numba's own is six times slower, and takes 2 s to compile."""
    found, point = np.empty(len(rising)), 0
    for knot in range(len(knots) + 1):
        left, right = max(knot - 1, 0), min(knot, len(knots) - 1)
        slope = (values[right] - values[left]) / (knots[right] - knots[left]) if left < right else 0.0
        start, level, end = knots[left], values[left], knots[knot] if knot < len(knots) else np.inf
        while point < len(rising) and rising[point] < end:
            found[point] = level + slope * (rising[point] - start)
            point += 1
    return found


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
