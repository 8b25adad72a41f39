"""The dates on which paths are simulated."""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.markets.dates import SAME_TIME
from solvers.options.deal import Deal

# The trapezoid rule loses 1/(4n²) of an average's variance on n steps.
_AVERAGING_STEPS = 96
# An average that can be exercised early needs steps of its own before that.
_STEPS_BEFORE_EXERCISE = 24
# An American's dates are even in this root of time. More resolves a near boundary, and coarsens the end.
_CROWDING = 2.0


class Grid(NamedTuple):
    """Times from 0 to expiry, and at which of them the holder may exercise."""

    times: FloatArray
    can_stop: BoolArray


def make_grid(deal: Deal, dates: int = 0, tolerance: float | None = None, fineness: float = 1.0) -> Grid:
    """An American window gets about so many `dates`, evenly spaced between dividends.

    The `tolerance` is for the bias of the time steps, as a share of a typical price. The model then gets
    `fineness` times the steps that this calls for.
    """
    if deal.path_times is not None:
        times, allowed = deal.path_times[deal.path_times <= deal.expiry], deal.exercise_times
        return Grid(times, times >= allowed[0] if deal.is_american else np.isin(times, allowed))
    exercises = _american_dates(deal, dates) if deal.is_american else deal.exercise_times
    return _around(deal, exercises, tolerance, fineness)


def american_grid(deal: Deal, dates: int, parts: int, tolerance: float | None, fineness: float) -> Grid:
    """Cut each of about so many `dates` in `parts`.

    The dates crowd towards now, since a spot near the exercise boundary reaches it very soon.
    """
    crowding = _CROWDING if deal.exercise_times[0] == 0 else 1.0
    return _around(deal, _american_dates(deal, dates, crowding, parts), tolerance, fineness)


def _american_dates(deal: Deal, dates: int, crowding: float = 1.0, parts: int = 1) -> FloatArray:
    """Space dates evenly in t^(1/crowding) between dividends, with one more just before each."""
    paid = deal.dividends.times[deal.dividends.times > deal.exercise_times[0] + 3 * SAME_TIME]
    knots = np.union1d(deal.exercise_times, paid)
    roots = knots ** (1 / crowding)
    counts = parts * np.maximum(np.ceil(dates * np.diff(roots) / np.ptp(roots) - 1e-6), 1).astype(int)
    exercises = _subdivide(roots, counts) ** crowding
    exercises[np.cumsum([0, *counts])] = knots
    return np.union1d(exercises, paid - 2 * SAME_TIME)


def _around(deal: Deal, exercises: FloatArray, tolerance: float | None, fineness: float) -> Grid:
    """Add the times of dividends and of the average's beginning, and the steps that the model needs."""
    events = [*deal.dividends.times, max(deal.average_since, 0.0)]
    knots = np.union1d(
        [0.0, *exercises], [time for time in events if np.abs(exercises - time).min() > SAME_TIME]
    )
    counts = fineness * np.diff(knots) / _longest_steps(deal, knots, tolerance)
    times = _subdivide(knots, np.ceil(counts - 1e-6))
    return Grid(times, np.isin(times, exercises))


def _subdivide(knots: FloatArray, counts: FloatArray | IntArray) -> FloatArray:
    ends = np.cumsum([0, *np.maximum(counts, 1)])
    return np.interp(np.arange(ends[-1] + 1), ends, knots)


def _longest_steps(deal: Deal, knots: FloatArray, tolerance: float | None) -> FloatArray:
    """Return, for each interval, the longest step at which the scheme's bias is negligible."""
    count = deal.market.step_count(deal.expiry, tolerance)
    longest = np.full(len(knots) - 1, deal.expiry / count if count else np.inf)
    if deal.is_asian:
        since, first = deal.average_since, deal.exercise_times[0]
        is_averaged = knots[1:] > since + SAME_TIME
        by_expiry = (deal.expiry - max(since, 0.0)) / _AVERAGING_STEPS
        by_first = np.where(knots[1:] <= first, (first - since) / _STEPS_BEFORE_EXERCISE, np.inf)
        longest = np.where(is_averaged, np.minimum(longest, by_first.clip(max=by_expiry)), longest)
    return longest.clip(min=SAME_TIME)


def step_bias(deal: Deal, times: FloatArray) -> float:
    """Return the bias to expect of the market's scheme on these times, as a share of a typical price."""
    return (
        deal.market.step_bias(deal.expiry, deal.expiry / float(np.diff(times).max())) if deal.expiry else 0.0
    )
