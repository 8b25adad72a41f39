"""Sends each plain option to the formula that prices it, and says which ones need a grid.

A call is a put with spot and strike, and rate and yield, exchanged: C(S, K, r, q) = P(K, S, q, r).
Such a put is never exercised early if r ≤ min(0, q), has two boundaries if q < r < 0, and one otherwise.
"""

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.markets.dates import SAME_TIME
from solvers.options.vanilla.boundary_equation import SCHEMES, Puts, Scheme, premiums
from solvers.options.vanilla.boundary_kernels import TINY
from solvers.options.vanilla.closed_form import (
    DELTA,
    GAMMA,
    PRICE,
    RHO,
    THETA,
    VEGA,
    Vanillas,
    at_best_fixed_time,
    european,
    exercised,
    time_decay,
)

# What `routes` gives in place of the index of a scheme.
EUROPEAN, FIXED_TIME, GRID = -1, -2, -3

# Interest or a standard deviation over an option's life, below which early exercise adds nothing.
_NEGLIGIBLE = 1e-10
# A scheme is smooth in its inputs, so a one-sided difference can be this short.
_BUMP = 1e-6


def as_puts(options: Vanillas) -> Puts:
    is_call = options.signs > 0
    moneyness = np.maximum(options.strikes / options.spots, 1e-40)
    return Puts(
        spots=np.where(is_call, moneyness, 1 / moneyness),
        rates=np.where(is_call, options.yields, options.rates),
        yields=np.where(is_call, options.rates, options.yields),
        volatilities=options.volatilities,
        expiries=options.expiries,
    )


def routes(options: Vanillas) -> IntArray:
    """Return how to price each option."""
    puts = as_puts(options)
    with np.errstate(all="ignore"):
        stiffness = puts.settling_speeds() * np.sqrt(puts.expiries)
        drift = np.abs(puts.drifts()) * np.sqrt(puts.expiries)
    route = np.searchsorted([scheme.stiffness for scheme in SCHEMES[:-1]], stiffness)
    route[puts.rates < 0] = GRID
    is_still = puts.volatilities * np.sqrt(puts.expiries) < _NEGLIGIBLE
    route[is_still | (drift > SCHEMES[-1].stiffness)] = FIXED_TIME
    gain = np.maximum(puts.rates, puts.rates - puts.yields) * puts.expiries
    route[(gain < _NEGLIGIBLE) & ~is_still] = EUROPEAN
    route[options.has_curve] = GRID
    waits = (options.signs > 0) & (options.highest_yields <= 0) & (options.lowest_forwards >= 0)
    route[waits & options.has_curve] = EUROPEAN
    route[~options.is_american] = EUROPEAN
    route[options.has_dividends & (options.is_american | (options.escrows == 0))] = GRID
    route[(route == GRID) & (options.expiries < 2 * SAME_TIME)] = FIXED_TIME
    return route


def measures(options: Vanillas, route: IntArray, greeks: bool) -> FloatArray:
    """Price each option by its route. One that needs a grid gets only its European measures."""
    found = european(options, greeks)
    rows = np.flatnonzero(route == FIXED_TIME)
    if len(rows):
        found[:, rows] = at_best_fixed_time(options.take(rows), greeks)
    for index, scheme in enumerate(SCHEMES):
        rows = np.flatnonzero(route == index)
        if len(rows):
            found[:, rows] = _with_premium(options.take(rows), found[:, rows], scheme)
    return found


def fixed_time_errors(options: Vanillas) -> FloatArray:
    """Return what a fixed time of exercise may lose when the drift μ swamps the volatility.

    Against that drift the log price strays by about σ²/2|μ|, which is all that watching it could gain.
    """
    variances = options.volatilities**2
    strays = variances / (2 * np.abs(options.rates - options.yields - variances / 2) + TINY)
    strays = np.minimum(strays, np.sqrt(variances * options.expiries))
    return np.asarray(np.maximum(options.spots, options.strikes) * strays)


def _with_premium(options: Vanillas, found: FloatArray, scheme: Scheme) -> FloatArray:
    puts, is_call = as_puts(options), options.signs > 0
    premium = premiums(puts, scheme)
    unit = np.where(is_call, options.spots, options.strikes)
    found[PRICE] += unit * np.maximum(premium.values, 0.0)
    greeks = len(found) > 1
    if greeks:
        found[DELTA] += np.where(is_call, premium.values - puts.spots * premium.deltas, premium.deltas)
        found[GAMMA] += premium.gammas * np.where(is_call, puts.spots**2, puts.spots) / options.spots
        found[GAMMA] = np.maximum(found[GAMMA], 0.0)
        found[THETA] = time_decay(options, *found[:VEGA])
        step = _BUMP * puts.volatilities
        livelier = puts._replace(volatilities=puts.volatilities + step)
        found[VEGA] += unit * (premiums(livelier, scheme).values - premium.values) / step
        step, moves_both = _rate_bumps(puts, is_call & ~options.is_futures), options.is_futures
        dearer = puts._replace(
            rates=puts.rates + step * (~is_call | moves_both),
            yields=puts.yields + step * (is_call | moves_both),
        )
        found[RHO] += unit * (premiums(dearer, scheme).values - premium.values) / step
    now = exercised(options, greeks)
    found[PRICE] = np.maximum(found[PRICE], now[PRICE])
    return np.where(puts.spots <= premium.boundaries, now, found)


def _rate_bumps(puts: Puts, is_call: BoolArray) -> FloatArray:
    """Bump towards a higher r − q in the put, which keeps its boundary single."""
    steps = _BUMP * np.minimum(puts.volatilities / np.sqrt(puts.expiries), 1 / puts.expiries).clip(1e-3, 1.0)
    return np.asarray(np.where(is_call, -steps, steps))
