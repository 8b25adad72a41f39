"""The dates on which paths are simulated."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.options.deal import SAME_TIME, Deal
from solvers.options.markets import Heston

# The trapezoid rule loses 1/(4n²) of an average's variance on n steps.
_AVERAGING_STEPS = 96
_STEPS_BEFORE_EXERCISE = 24
_LEAST_HESTON_STEPS, _MOST_HESTON_STEPS = 24, 4000
# Heston's usual steps leave a bias below this share of a typical price, and may be so much coarser or finer.
_USUAL_BIAS = 1e-4
_FINENESS = (0.25, 8.0)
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
    chances = _american_chances(deal, dates) if deal.is_american else deal.exercise_times
    return _around(deal, chances, tolerance, fineness)


def american_grid(deal: Deal, dates: int, parts: int, tolerance: float | None, fineness: float) -> Grid:
    """Cut each of about so many `dates` in `parts`.

    The dates crowd towards now, since a spot near the exercise boundary reaches it very soon.
    """
    crowding = _CROWDING if deal.exercise_times[0] == 0 else 1.0
    return _around(deal, _american_chances(deal, dates, crowding, parts), tolerance, fineness)


def _american_chances(deal: Deal, dates: int, crowding: float = 1.0, parts: int = 1) -> FloatArray:
    """Space dates evenly in t^(1/crowding) between dividends, with one more just before each."""
    paid = deal.dividends.times[deal.dividends.times > deal.exercise_times[0] + 3 * SAME_TIME]
    knots = np.union1d(deal.exercise_times, paid)
    roots = knots ** (1 / crowding)
    counts = parts * np.maximum(np.ceil(dates * np.diff(roots) / np.ptp(roots) - 1e-6), 1).astype(int)
    chances = _subdivide(roots, counts) ** crowding
    chances[np.cumsum([0, *counts])] = knots
    return np.union1d(chances, paid - 2 * SAME_TIME)


def _around(deal: Deal, chances: FloatArray, tolerance: float | None, fineness: float) -> Grid:
    """Add the times of dividends and of the average's beginning, and the steps that the model needs."""
    events = [*deal.dividends.times, max(deal.average_since, 0.0)]
    knots = np.union1d([0.0, *chances], [time for time in events if np.abs(chances - time).min() > SAME_TIME])
    counts = fineness * np.diff(knots) / _longest_steps(deal, knots, tolerance)
    times = _subdivide(knots, np.ceil(counts - 1e-6))
    return Grid(times, np.isin(times, chances))


def _subdivide(knots: FloatArray, counts: FloatArray | IntArray) -> FloatArray:
    ends = np.cumsum([0, *np.maximum(counts, 1)])
    return np.interp(np.arange(ends[-1] + 1), ends, knots)


def _longest_steps(deal: Deal, knots: FloatArray, tolerance: float | None) -> FloatArray:
    """Return, for each interval, the longest step at which the scheme's bias is negligible."""
    longest = np.full(len(knots) - 1, np.inf)
    if isinstance(deal.market, Heston):
        longest[:] = deal.expiry / _heston_steps(deal.market, deal.expiry, tolerance)
    if deal.is_asian:
        since, first = deal.average_since, deal.exercise_times[0]
        is_averaged = knots[1:] > since + SAME_TIME
        by_expiry = (deal.expiry - max(since, 0.0)) / _AVERAGING_STEPS
        by_first = np.where(knots[1:] <= first, (first - since) / _STEPS_BEFORE_EXERCISE, np.inf)
        longest = np.where(is_averaged, np.minimum(longest, by_first.clip(max=by_expiry)), longest)
    return longest.clip(min=SAME_TIME)


def step_bias(deal: Deal, times: FloatArray) -> float:
    """Return how far Heston's scheme may be off on these times, as a share of a typical price."""
    if not isinstance(deal.market, Heston) or deal.expiry == 0:
        return 0.0
    smooth, near_zero = _usual_heston_steps(deal.market, deal.expiry)
    steps = deal.expiry / float(np.diff(times).max())
    # Solves the rule of `_heston_steps` for the fineness.
    root_fineness = 2 * steps / (smooth + math.sqrt(smooth**2 + 4 * near_zero * steps))
    return _USUAL_BIAS / root_fineness**2


def _heston_steps(market: Heston, expiry: float, tolerance: float | None) -> float:
    fineness = 1.0 if tolerance is None else np.clip(_USUAL_BIAS / tolerance, *_FINENESS)
    smooth, near_zero = _usual_heston_steps(market, expiry)
    return float(min(smooth * math.sqrt(fineness) + near_zero * fineness, _MOST_HESTON_STEPS))


def _usual_heston_steps(market: Heston, expiry: float) -> tuple[float, float]:
    """Return the steps to expiry that each of two kinds of bias calls for.

    A step must be short beside 1/κ and v/ξ², the times in which the variance changes by much of itself.
    That bias falls with the square of the step. The time spent near zero, which grows as Feller's ratio
    2κθ/ξ² falls, adds one that is only proportional to it.
    """
    variance = mean_variance(market, expiry)
    speed = market.vol_of_vol**2 / variance if variance > 1e-12 else 0.0
    feller = 2 * market.mean_reversion * market.long_run_variance / (market.vol_of_vol**2 + 1e-12)
    smooth = max(expiry * (10 * market.mean_reversion + speed), _LEAST_HESTON_STEPS)
    return smooth, 4 * expiry * speed * math.exp(-2 * feller)


def mean_variance(market: Heston, expiry: float) -> float:
    """Return the mean of the variance from now to expiry."""
    memory = float(exprel(-market.mean_reversion * expiry))
    return market.variance * memory + market.long_run_variance * (1 - memory)
