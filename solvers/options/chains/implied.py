"""Implied volatility: the volatility at which a row's model price is its mark."""

import math
from collections.abc import Callable

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.markets.fields import HIGHEST_VOLATILITY
from solvers.options.chains.sheet import Sheet
from solvers.options.vanilla.closed_form import PRICE, VEGA, european

_LOWEST, _HIGHEST = math.log(1e-6), math.log(HIGHEST_VOLATILITY)
# In the logarithm of the volatility. The last step is taken too, so the error is far smaller.
_TOLERANCE, _GRID_TOLERANCE = 1e-7, 3e-5
# Secants are fast but can stall; after so many, bisection is sure to end within the rest.
_MOST_SECANTS, _MOST_STEPS = 20, 70
_NONE = "There is no implied volatility: the price"

Pricer = Callable[[IntArray, FloatArray], FloatArray]


def implied_volatilities(sheet: Sheet, rows: IntArray, marks: FloatArray) -> FloatArray:
    """Return the implied volatility of each row's mark, or NaN with the reason among the sheet's faults."""
    options = sheet.options.take(rows)
    floors = sheet.measures(rows, np.zeros(len(rows)))[PRICE]
    rates = np.where(options.signs > 0, options.yields, options.rates)
    growths = np.exp(-np.where(options.is_american, np.minimum(rates, 0), rates) * options.expiries)
    ceilings = np.where(options.signs > 0, options.spots, options.strikes) * growths
    intrinsic = options.intrinsic() * options.is_american
    slack = 1e-12 * (options.spots + options.strikes) * (floors > 0)
    is_open = ~np.isnan(floors)
    for is_refused, bounds, reason in (
        (marks < intrinsic - slack, intrinsic, "is below the intrinsic value, {:.8g}."),
        (options.expiries == 0, floors, "of an option that expires now is {:.8g} at any volatility."),
        (marks < floors - slack, floors, "is below {:.8g}, the option's value at zero volatility."),
        (
            marks <= floors + slack,
            floors,
            "equals {:.8g}, the value at zero volatility, and has no time value.",
        ),
        (marks >= ceilings, ceilings, "is not below {:.8g}, which no volatility can make the option exceed."),
    ):
        refused = np.flatnonzero(is_refused & is_open)
        sheet.faults.add_by_value(rows[refused], bounds[refused], f"{_NONE} {reason}".format)
        is_open &= ~is_refused
    found = np.full(len(rows), np.nan)
    found[is_open] = _invert(sheet, rows[is_open], marks[is_open], floors[is_open])
    reason = f"{_NONE} is not reached by any volatility up to {HIGHEST_VOLATILITY:.0%}."
    sheet.faults.add(rows[np.isnan(found)], reason)
    return found


def _invert(sheet: Sheet, rows: IntArray, marks: FloatArray, floors: FloatArray) -> FloatArray:
    """Start from the implied volatility of a European option with escrowed dividends, which is cheap."""
    options = sheet.options.take(rows)
    proxies = options._replace(escrows=np.minimum(sheet.dividend_values[rows], 0.99 * options.spots))

    def proxy(among: IntArray, volatilities: FloatArray, measure: int = PRICE) -> FloatArray:
        return european(proxies.take(among)._replace(volatilities=volatilities), measure != PRICE)[measure, :]

    def model(among: IntArray, volatilities: FloatArray) -> FloatArray:
        return sheet.measures(rows[among], volatilities)[PRICE, :]

    every, usual = np.arange(len(rows)), np.full(len(rows), 0.3)
    rough = _solve(proxy, marks, proxy(every, 0 * usual), usual, proxy(every, usual, VEGA), 1e-3 + 0 * usual)
    starts = np.where(np.isnan(rough), usual, rough.clip(0.01, 2.0))
    tolerances = np.where(options.has_curve | options.has_dividends, _GRID_TOLERANCE, _TOLERANCE)
    return _solve(model, marks, floors, starts, proxy(every, starts, VEGA), tolerances)


def _solve(
    pricer: Pricer,
    marks: FloatArray,
    floors: FloatArray,
    starts: FloatArray,
    vegas: FloatArray,
    tolerances: FloatArray,
) -> FloatArray:
    """Find where ln(price − floor) meets ln(mark − floor), by secants in ln σ kept inside a bracket.

    In those logarithms the price is nearly straight, even far from the money. The first step uses `vegas`.
    """
    found = np.full(len(marks), np.nan)
    among = np.flatnonzero(marks > floors)
    guesses = np.log(starts[among])
    lows, highs = np.full(len(among), -np.inf), np.full(len(among), np.inf)
    earlier_guesses = earlier_misses = guesses
    for step in range(_MOST_STEPS):
        if not len(among):
            break
        time_values = np.maximum(pricer(among, np.exp(guesses)) - floors[among], 0.0)
        with np.errstate(all="ignore"):
            misses = np.log(time_values / (marks[among] - floors[among]))
            first_slopes = vegas[among] * starts[among] / time_values
            slopes = (misses - earlier_misses) / (guesses - earlier_guesses) if step else first_slopes
            lows, highs = np.where(misses < 0, guesses, lows), np.where(misses > 0, guesses, highs)
            secants = np.where(misses == 0, guesses, guesses - np.clip(misses / slopes, -1, 1))
            is_sound = (secants > lows) & (secants < highs) & (step < _MOST_SECANTS)
            halfway = np.where(np.isinf(highs - lows), guesses - np.sign(misses) / 2, (lows + highs) / 2)
        following = np.where(is_sound, secants, halfway).clip(_LOWEST, _HIGHEST)
        is_near = (np.abs(following - guesses) < tolerances[among]) & (np.abs(misses) < 1e-3)
        is_found = is_near | (highs - lows < tolerances[among]) | (highs == _LOWEST)
        found[among[is_found]] = np.exp(following[is_found])
        goes_on = ~(is_found | np.isnan(misses) | (lows == _HIGHEST))
        among, lows, highs = among[goes_on], lows[goes_on], highs[goes_on]
        earlier_guesses, earlier_misses, guesses = guesses[goes_on], misses[goes_on], following[goes_on]
    return found
