"""The Black-Scholes formulas, on columns of options."""

from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.vector_math import elementwise, log, normal_cdf, normal_pdf
from solvers.options.deal import Deal
from solvers.options.payoffs import plain_payoff

# The rows of an array of measures. Without Greeks there is only the first.
PRICE, DELTA, GAMMA, VEGA, THETA, RHO = range(6)
GREEK_NAMES = ("delta", "gamma", "vega", "theta", "rho")

# A standard deviation of the log price below this is none at all.
NO_DEVIATION = 1e-12
_TINY = 1e-140


class Vanillas(NamedTuple):
    """Puts (sign −1) and calls (sign +1), one to a row."""

    signs: FloatArray
    spots: FloatArray
    strikes: FloatArray
    expiries: FloatArray
    is_american: BoolArray
    is_futures: BoolArray
    # The zero rate to expiry and to the next instant, and a floor under the forward rates in between.
    rates: FloatArray
    short_rates: FloatArray
    lowest_forwards: FloatArray
    # The same of the yield, with a ceiling.
    yields: FloatArray
    short_yields: FloatArray
    highest_yields: FloatArray
    # The implied volatility to expiry, the next instant's excess over it, and its slope in a curve's level.
    volatilities: FloatArray
    short_spreads: FloatArray
    implied_slopes: FloatArray
    # Whether the rate, the yield or the volatility changes with time.
    has_curve: BoolArray
    has_dividends: BoolArray
    # The present value of escrowed dividends, and its fall per unit of the rate.
    escrows: FloatArray
    escrow_durations: FloatArray

    @classmethod
    def of(cls, deal: Deal) -> "Vanillas":
        """Return one row, American unless the deal is European. Any payoff but a plain one is left out."""
        payoff = plain_payoff(deal)
        sign, strike = (payoff.sign, payoff.strike) if payoff else (1.0, 0.0)
        expiry, paid = deal.expiry, deal.dividends
        escrowed = deal.dividend_values() * paid.is_escrowed
        row = [sign, deal.spots[0], strike, expiry, not deal.is_european, deal.is_futures]
        rates, yields = deal.curve.forward_range(expiry), deal.yield_curves[0].forward_range(expiry)
        row += [
            *deal.curve.zero_rates([expiry, 0.0]),
            rates[0],
            *deal.yield_curves[0].zero_rates([expiry, 0.0]),
            yields[1],
        ]
        volatility, curve = deal.volatilities[0], deal.variance_curves[0]
        spread, slope = (
            (0.0, 1.0) if curve.is_flat else (curve.quotes[0] - volatility, curve.implied_slopes(expiry))
        )
        has_curve = (
            rates[0] < rates[1] or yields[0] < yields[1] or not (curve.is_flat or expiry <= curve.times[0])
        )
        row += [volatility, spread, slope, has_curve, len(paid) > 0, escrowed.sum(), escrowed @ paid.times]
        return cls(*(np.array([entry]) for entry in row))

    def take(self, rows: Any) -> "Vanillas":
        return Vanillas(*(column[rows] for column in self))

    def intrinsic(self) -> FloatArray:
        return np.maximum(self.signs * (self.spots - self.strikes), 0.0)


@elementwise
def black(sign: Any, asset: Any, cash: Any, deviation: Any) -> Any:
    """Return ±[A·Φ(±d₊) − C·Φ(±d₋)], with d± = ln(A/C)/v ± v/2.

    A and C are the present values of the asset and the strike, and v > 0 is σ√T.
    """
    d_plus = log((asset + _TINY) / (cash + _TINY)) / deviation + 0.5 * deviation
    return sign * (asset * normal_cdf(sign * d_plus) - cash * normal_cdf(sign * (d_plus - deviation)))


def european(options: Vanillas, greeks: bool) -> FloatArray:
    """Return the measures of the options, as if they were European."""
    signs, expiries = options.signs, options.expiries
    risky = options.spots - options.escrows
    carry = np.exp(-options.yields * expiries)
    asset, cash = risky * carry, options.strikes * np.exp(-options.rates * expiries)
    deviation = np.maximum(options.volatilities * np.sqrt(expiries), NO_DEVIATION)
    is_certain = deviation == NO_DEVIATION
    price = np.where(is_certain, signs * (asset - cash), black(signs, asset, cash, deviation))
    price = np.maximum(price, 0.0)
    if not greeks:
        return price[None]
    d_plus = np.log((asset + _TINY) / (cash + _TINY)) / deviation + deviation / 2
    density = normal_pdf(d_plus)
    delta = signs * carry * normal_cdf(signs * d_plus)
    gamma = np.where(is_certain, 0.0, carry * density / (risky * deviation))
    vega = asset * density * np.sqrt(expiries) * options.implied_slopes
    rho = (
        signs * expiries * cash * normal_cdf(signs * (d_plus - deviation)) + delta * options.escrow_durations
    )
    rho = np.where(options.is_futures, -expiries * price, rho)
    return np.array([price, delta, gamma, vega, time_decay(options, price, delta, gamma), rho])


def time_decay(options: Vanillas, price: Any, delta: Any, gamma: Any) -> Any:
    """Return theta where the option is held, from the Black-Scholes equation: rV − (r − q)SΔ − ½σ²S²Γ."""
    rate, diffusion = (
        options.short_rates,
        (options.volatilities + options.short_spreads) * (options.spots - options.escrows),
    )
    return rate * price - (rate - options.short_yields) * options.spots * delta - diffusion**2 * gamma / 2


def exercised(options: Vanillas, greeks: bool) -> FloatArray:
    """Return the measures of exercising now."""
    measures = np.zeros((6 if greeks else 1, len(options.signs)))
    measures[PRICE] = options.intrinsic()
    if greeks:
        measures[DELTA] = options.signs * (measures[PRICE] > 0)
    return measures


def at_best_fixed_time(options: Vanillas, greeks: bool) -> FloatArray:
    """Return the measures of American options whose volatility is negligible, at constant rates.

    The best time is now, expiry, or where K·e^(−rt) − S·e^(−qt) is stationary: t = ln(qS/rK)/(q − r).
    """
    rates, yields = options.rates, options.yields
    with np.errstate(all="ignore"):
        stationary = np.log(yields * options.spots / (rates * options.strikes)) / (yields - rates)
        is_within = (stationary > 0) & (stationary < options.expiries)
        midway = european(options._replace(expiries=np.where(is_within, stationary, 0.0)), greeks)
        if greeks:
            # The best time moves with the spot, and does not depend on the time that is left.
            midway[GAMMA] = np.abs(midway[DELTA] * yields / ((yields - rates) * options.spots))
            midway[THETA] = 0.0
    best = exercised(options, greeks)
    at_expiry = european(options, greeks)
    best = np.where(at_expiry[PRICE] > best[PRICE], at_expiry, best)
    return np.where(is_within & (midway[PRICE] > best[PRICE]), midway, best)
