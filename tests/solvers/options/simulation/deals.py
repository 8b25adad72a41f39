"""Requests to simulate, and independent values for them."""

import numpy as np
from scipy.integrate import quad
from scipy.stats import norm

from solvers.options import bounds, price
from tests.solvers.options.requests import request

HESTON = {
    "type": "heston",
    "spot": 10,
    "variance": 0.0625,
    "mean_reversion": 5,
    "long_run_variance": 0.16,
    "vol_of_vol": 0.9,
    "correlation": 0.1,
    "rate": 0.1,
}
# Ikonen and Toivanen's American put on that market, at the strike 10 and three months.
HESTON_PUT = 0.520038
TWO_ASSET_MAX_CALL = 13.9018


def bermudan(count):
    return {"type": "bermudan", "count": count}


def on(underlying, kind="call", strike=100, **more):
    return {"type": kind, "strike": strike, "on": underlying, **more}


def max_call(assets, **market):
    market = {"spot": [100] * assets, "rate": 0.05, "dividend_yield": 0.1} | market
    return request(on("max"), expiry=3, exercise=bermudan(9), **market)


def geometric_put(assets, exercise):
    """Return a basket, and the same option on the one lognormal asset that its geometric mean is."""
    volatilities = np.linspace(0.1, 0.4, assets)
    variance = (0.6 * volatilities @ volatilities + 0.4 * volatilities.sum() ** 2) / assets**2
    dividend_yield = (volatilities @ volatilities / assets - variance) / 2
    basket = request(
        on("geometric_mean", "put", 40), exercise=exercise, volatility=volatilities, correlation=0.4
    )
    return basket, request(exercise=exercise, volatility=variance**0.5, dividend_yield=dividend_yield)


def simulated(fields, greeks=False, seed=1, **method):
    return price(**fields, method={"type": "lsm"} | method, greeks=greeks, seed=seed)


def bounded(fields, seed=1, **more):
    return bounds(**fields, seed=seed, **more)


def exact(fields):
    """By closed form, integral equation or finite differences."""
    return price(**fields).price


def agrees(result, value, within=0.0):
    return abs(result.price - value) <= 4 * result.std_error + within


def holds(result, value):
    return result.interval[0] <= value <= result.interval[1]


def heston_european_put(market, strike, expiry):
    """By Lewis's integral of the characteristic function."""
    spot, variance, speed, level, xi, rho, rate = list(market.values())[1:]

    def integrand(u):
        z = u - 0.5j
        b = speed - 1j * rho * xi * z
        d = np.sqrt(b * b + xi**2 * (z * z + 1j * z))
        g, decay = (b - d) / (b + d), np.exp(-d * expiry)
        constant = speed * level * ((b - d) * expiry - 2 * np.log((1 - g * decay) / (1 - g)))
        exponent = (constant + variance * (b - d) * (1 - decay) / (1 - g * decay)) / xi**2
        return np.exp(1j * u * (np.log(spot / strike) + rate * expiry) + exponent).real / (u * u + 0.25)

    cash = strike * np.exp(-rate * expiry)
    return cash - np.sqrt(spot * cash) / np.pi * quad(integrand, 0, np.inf, limit=1000)[0]


def formula(text):
    return {"type": "formula", "formula": text}


def covers(result, value, errors=4):
    """Whether the value is within so many standard errors, and the rule's shortfall."""
    return abs(result.price - value) <= errors * result.std_error + result.shortfall.value


def chance_below(level, volatility=0.2, rate=0.03):
    """Of a lognormal price from 100, after a year."""
    return norm.cdf((np.log(level / 100) - rate) / volatility + volatility / 2)


def one_touch(barrier, volatility=0.2, rate=0.03):
    """The value of 1 paid when a price from 100 first reaches the barrier, within a year."""
    drift, height = rate / volatility**2 - 0.5, np.log(barrier / 100)
    root = np.sqrt(drift**2 + 2 * rate / volatility**2)
    return sum(
        np.exp(height * (drift + power))
        * norm.cdf(-np.sign(height) * (height / volatility + power * volatility))
        for power in (root, -root)
    )


def heston_digital_put(market, strike, expiry):
    above, below = (heston_european_put(market, strike + move, expiry) for move in (0.01, -0.01))
    return (above - below) / 0.02
