"""The dates on which paths are simulated."""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston

# The trapezoid rule loses 1/(4n²) of an average's variance on n steps.
_AVERAGING_STEPS = 96
_STEPS_BEFORE_EXERCISE = 24
# Heston's scheme takes at least so many steps, and more where the variance moves fast: see `_heston_step`.
_HESTON_STEPS = (24, 2000)
_HESTON_MOVE = 0.1
_AMERICAN_DATES = (40, 256)
_DATES_PER_ROOT_CARRY = 200


class Grid(NamedTuple):
    """Times from 0 to expiry, and at which of them the holder may exercise."""

    times: FloatArray
    can_stop: BoolArray


def make_grid(deal: Deal, dates: int = 0, refinement: int = 1) -> Grid:
    """An American window gets about so many `dates`, each step then cut into `refinement` parts."""
    if deal.path_times is not None:
        times = deal.path_times[deal.path_times <= deal.expiry]
        return Grid(
            times,
            times >= deal.exercise_times[0] if deal.is_american else np.isin(times, deal.exercise_times),
        )
    chances = _american_chances(deal, dates, refinement) if deal.is_american else deal.exercise_times
    events = [0.0, *deal.dividends.times, *([deal.average_since] if deal.average_since > 0 else [])]
    knots = np.union1d(
        chances, [time for time in events if np.abs(chances - time).min() > SAME_TIME or not time]
    )
    times = _subdivide(knots, np.ceil(np.diff(knots) / _longest_steps(deal, knots) - 1e-6))
    return Grid(times, np.isin(times, chances))


def american_dates(deal: Deal) -> int:
    """Return the dates of the coarser grid of an American price: more when waiting costs much."""
    carry = max(np.abs(deal.curve.rates).max(), np.abs(deal.yields).max()) * (
        deal.expiry - deal.exercise_times[0]
    )
    return int(np.clip(_DATES_PER_ROOT_CARRY * np.sqrt(carry), *_AMERICAN_DATES))


def _american_chances(deal: Deal, dates: int, refinement: int) -> FloatArray:
    """Space dates evenly between dividends, with one more just before each."""
    opens = deal.exercise_times[0]
    paid = deal.dividends.times[deal.dividends.times > opens + 3 * SAME_TIME]
    knots = np.union1d(deal.exercise_times, paid)
    evenly = _subdivide(knots, refinement * np.ceil(dates * np.diff(knots) / (deal.expiry - opens) - 1e-6))
    return np.union1d(evenly, paid - 2 * SAME_TIME)


def _subdivide(knots: FloatArray, counts: FloatArray) -> FloatArray:
    ends = np.cumsum([0, *np.maximum(counts, 1)])
    return np.interp(np.arange(ends[-1] + 1), ends, knots)


def _longest_steps(deal: Deal, knots: FloatArray) -> FloatArray:
    """Return, for each interval, the longest step at which the scheme's bias is negligible."""
    longest = np.full(len(knots) - 1, deal.expiry)
    if isinstance(deal.market, Heston):
        longest[:] = _heston_step(deal.market, deal.expiry)
    if deal.is_asian:
        begins, first = max(deal.average_since, 0.0), deal.exercise_times[0]
        limit = np.where(knots[1:] > begins + SAME_TIME, (deal.expiry - begins) / _AVERAGING_STEPS, np.inf)
        if first > begins:
            is_early = (knots[1:] > begins + SAME_TIME) & (knots[1:] <= first)
            limit[is_early] = np.minimum(limit, (first - deal.average_since) / _STEPS_BEFORE_EXERCISE)[
                is_early
            ]
        longest = np.minimum(longest, limit)
    return np.maximum(longest, SAME_TIME)


def _heston_step(market: Heston, expiry: float) -> float:
    """A step should not change the variance by much of itself: that takes a time of v/ξ², or 1/κ."""
    typical = np.mean(expected_variances(market, np.linspace(0, expiry, 9))) + 1e-12
    rate = market.vol_of_vol**2 / typical / 8 + market.mean_reversion
    return expiry / float(np.clip(expiry * rate / _HESTON_MOVE, *_HESTON_STEPS))


def expected_variances(market: Heston, times: FloatArray) -> FloatArray:
    decay = np.exp(-market.mean_reversion * times)
    return market.long_run_variance + (market.variance - market.long_run_variance) * decay
