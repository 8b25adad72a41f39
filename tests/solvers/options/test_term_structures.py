"""Curves of volatility and yield, and futures, by every method."""

import numpy as np
import pytest
from scipy.linalg import solve_banded
from scipy.special import ndtr

from solvers.core.errors import InputError
from solvers.options import bounds, chain, price

INVERTED = {"times": [0.2, 1.0], "volatilities": [0.45, 0.28]}
YIELDS = {"times": [0.25, 1.5], "rates": [0.07, 0.02]}
MARKET = {"type": "black_scholes", "spot": 100, "volatility": INVERTED, "rate": 0.05}
EUROPEAN, QUARTERLY = {"type": "european"}, {"type": "bermudan", "count": 4}


def option(kind="put", strike=100, expiry=1.0, exercise=None, **payoff):
    terms = {"payoff": {"type": kind, "strike": strike, **payoff}, "expiry": expiry}
    return terms | {"exercise": exercise or {"type": "american"}}


def variance(time):
    return np.interp(time, [0, 0.2, 1.0, 10.0], [0, 0.2 * 0.45**2, 0.28**2, 10 * 0.28**2])


def accrued_yield(time):
    return time * np.interp(time, *YIELDS.values())


def black(sign, forward, strike, total_variance):
    deviation = np.sqrt(total_variance)
    d = np.log(forward / strike) / deviation + deviation / 2
    return sign * (forward * ndtr(sign * d) - strike * ndtr(sign * (d - deviation)))


def implicit_scheme(sign, strike, expiry, steps):
    """An American by backward Euler on a fixed grid, which is of first order in time."""
    logs, width = np.linspace(-2, 2, 2001, retstep=True)
    paid, times = np.maximum(sign * (100 * np.exp(logs) - strike), 0), np.linspace(0, expiry, steps + 1)
    values, interest = paid, 0.05 * expiry / steps
    for spread, carry in zip(
        np.diff(variance(times))[::-1], np.diff(accrued_yield(times))[::-1], strict=True
    ):
        bend, drift = spread / 2 / width**2, (interest - carry - spread / 2) / 2 / width
        bands = np.outer([-bend - drift, 1 + 2 * bend + interest, drift - bend], np.ones(len(logs)))
        bands[0, 1] = bands[2, -2] = 0
        bands[1, [0, -1]] = 1
        values = np.maximum(solve_banded((1, 1), bands, values), paid)
    return values[1000]


@pytest.mark.parametrize("expiry", [0.1, 0.6, 2.0])
@pytest.mark.parametrize(
    "method", [{"type": "auto"}, {"type": "lattice"}, {"type": "lsm", "control_variate": False}]
)
def test_a_european_is_black_on_the_total_variance(expiry, method):
    terms = {"option": option("call", 95, expiry, EUROPEAN), "market": MARKET | {"dividend_yield": YIELDS}}
    result = price(**terms, method=method, seed=1)
    forward = 100 * np.exp(0.05 * expiry - accrued_yield(expiry))
    expected = np.exp(-0.05 * expiry) * black(1, forward, 95, variance(expiry))
    assert result.price == pytest.approx(
        expected, abs=1e-9 + (result.error_estimate or 4 * (result.std_error or 0))
    )


@pytest.mark.parametrize(("kind", "strike", "expiry"), [("put", 110, 0.5), ("call", 85, 1.5)])
def test_americans_agree_with_an_implicit_scheme(kind, strike, expiry):
    sign = 1 if kind == "call" else -1
    expected = 2 * implicit_scheme(sign, strike, expiry, 3000) - implicit_scheme(sign, strike, expiry, 1500)
    terms = {"option": option(kind, strike, expiry), "market": MARKET | {"dividend_yield": YIELDS}}
    assert price(**terms).price == pytest.approx(expected, abs=5e-4)
    lattice = price(**terms, method={"type": "lattice"})
    assert abs(lattice.price - expected) < lattice.error_estimate + 5e-4
    defaults = {"spot": 100, "rate": 0.05, "volatility": INVERTED, "dividend_yield": YIELDS}
    rows = chain(rows=[{"type": kind, "strike": strike, "expiry": expiry}], defaults=defaults).rows
    assert rows.price[0] == pytest.approx(expected, abs=1e-3)


def test_simulation_and_bounds_hold_quantlibs_price():
    sampled = price(option=option(), market=MARKET, method={"type": "lsm"}, seed=1)
    assert sampled.price == pytest.approx(9.537828, abs=4 * sampled.std_error + sampled.shortfall.value)
    low, high = bounds(option=option(), market=MARKET, confidence=0.999, seed=1).interval
    assert low <= 9.537828 <= high


def test_two_assets_share_a_curve():
    terms = {"option": option("call", on="max", exercise=QUARTERLY), "market": MARKET | {"spot": [100, 90]}}
    terms["market"] |= {"dividend_yield": YIELDS, "correlation": 0.4}
    low, high = bounds(**terms, confidence=0.999, seed=1).interval
    assert low <= price(**terms).price <= high


@pytest.mark.parametrize("exercise", [EUROPEAN, None])
def test_vega_moves_every_quote_and_theta_is_that_of_now(exercise):
    def priced(curve, expiry=0.6, **fields):
        return price(
            option=option(expiry=expiry, exercise=exercise), market=MARKET | {"volatility": curve}, **fields
        )

    found = priced(INVERTED, greeks=True)
    up, down = (priced(INVERTED | {"volatilities": [0.45 + by, 0.28 + by]}).price for by in (0.005, -0.005))
    assert found.greeks.vega.value == pytest.approx((up - down) / 0.01, rel=2e-3)
    times = np.array([0.2, 1.0]) - 0.002
    later = {
        "times": times.tolist(),
        "volatilities": np.sqrt((variance(times + 0.002) - variance(0.002)) / times).tolist(),
    }
    assert found.greeks.theta.value == pytest.approx(
        (priced(later, 0.598).price - found.price) / 0.002, rel=1e-2
    )


def test_a_falling_total_variance_is_refused():
    with pytest.raises(InputError, match="arbitrage"):
        price(
            option=option(), market=MARKET | {"volatility": {"times": [0.5, 1], "volatilities": [0.5, 0.2]}}
        )


def test_a_future_yields_the_rate_wherever_that_moves():
    def priced(rate, **market):
        return price(
            option=option("call", 90), market=MARKET | {"volatility": 0.3, "rate": rate} | market, greeks=True
        )

    future = priced(0.05, futures=True)
    assert future.price == pytest.approx(priced(0.05, dividend_yield=0.05).price, abs=1e-9)
    up, down = (priced(rate, dividend_yield=rate).price for rate in (0.051, 0.049))
    assert future.greeks.rho.value == pytest.approx((up - down) / 0.002, rel=1e-3)
    rows = [{"futures": "yes"}, {"futures": False}]
    terms = {"type": "call", "strike": 90, "expiry": 1}
    found = chain(
        rows=[row | terms for row in rows], defaults={"spot": 100, "rate": 0.05, "volatility": 0.3}
    ).rows
    assert found.price == pytest.approx([future.price, priced(0.05).price], abs=1e-4)
    assert found.rho[0] == pytest.approx(future.greeks.rho.value, rel=1e-3)
    with pytest.raises(InputError, match="futures price allows"):
        priced(0.05, futures=True, dividend_yield=0.01)


def test_a_european_on_a_future_is_blacks():
    result = price(option=option("put", 105, 0.6, EUROPEAN), market=MARKET | {"futures": True}, greeks=True)
    expected = np.exp(-0.03) * black(-1, 100, 105, variance(0.6))
    assert [result.price, result.greeks.rho.value] == pytest.approx([expected, -0.6 * expected])
