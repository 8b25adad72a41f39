import numpy as np
import pytest
from scipy import integrate, stats

from solvers.options import OptionPrice, price

MARKET = {"type": "heston", "spot": 100, "variance": 0.05, "mean_reversion": 2, "long_run_variance": 0.06}
MARKET |= {"vol_of_vol": 0.6, "correlation": -0.7, "rate": 0.04, "dividend_yield": 0.01}


def european(kind="put", strike=105, expiry=1.0, greeks=False, **market):
    option = {"payoff": {"type": kind, "strike": strike}, "expiry": expiry, "exercise": {"type": "european"}}
    return price(option=option, market=MARKET | market, greeks=greeks)


def by_riccati(strike, expiry, market):
    """A put by Gil-Pelaez's formula on the real line, with the Riccati equations integrated numerically."""
    kappa, xi, rho = market["mean_reversion"], market["vol_of_vol"], market["correlation"]
    nodes, weights = np.polynomial.legendre.leggauss(600)
    u = np.append((nodes + 1) * 125, (nodes + 1) * 125 - 1j)

    def rates(_, y):
        b = y[: len(u)]
        return np.append(-u * (u + 1j) / 2 - (kappa - 1j * rho * xi * u) * b + (xi * b) ** 2 / 2, b)

    end = integrate.solve_ivp(rates, (0, expiry), np.zeros(2 * len(u), complex), rtol=1e-10, atol=1e-12).y[
        :, -1
    ]
    phi = np.exp(market["variance"] * end[: len(u)] + kappa * market["long_run_variance"] * end[len(u) :])
    forward = market["spot"] * np.exp((market["rate"] - market["dividend_yield"]) * expiry)
    below = (
        0.5 - (phi * (forward / strike) ** (1j * u.real) / u.real).imag.reshape(2, -1) @ weights * 125 / np.pi
    )
    return np.exp(-market["rate"] * expiry) * (strike * below[0] - forward * below[1])


def check_against_riccati(seed):
    generator = np.random.default_rng(seed)
    names = "variance", "long_run_variance", "mean_reversion", "vol_of_vol", "correlation"
    drawn = generator.uniform([0.05, 0.05, 0.5, 0.05, -0.8], [0.3, 0.3, 4, 0.8, 0.5]).tolist()
    strike, expiry = generator.uniform([60, 0.3], [150, 8]).tolist()
    market = dict(zip(names, drawn, strict=True))
    assert european("put", strike, expiry, **market).price == pytest.approx(
        by_riccati(strike, expiry, MARKET | market), abs=1e-6
    )


@pytest.mark.parametrize("seed", range(6))
def test_random_puts_agree_with_the_riccati_equations(seed):
    check_against_riccati(seed)


@pytest.mark.parametrize(("variance", "expiry"), [(0.04, 1), (1e-6, 0.01), (0, 1), (4, 30)])
@pytest.mark.parametrize("strike", [1, 100, 103, 400])
def test_a_still_variance_gives_black_scholes(variance, expiry, strike):
    result = european("call", strike, expiry, variance=variance, mean_reversion=0, vol_of_vol=0)
    forward, deviation = 100 * np.exp(0.03 * expiry), max(np.sqrt(variance * expiry), 1e-12)
    plus = np.log(forward / strike) / deviation + deviation / 2
    truth = np.exp(-0.04 * expiry) * (
        forward * stats.norm.cdf(plus) - strike * stats.norm.cdf(plus - deviation)
    )
    assert result.method == "characteristic_function" and result.error_estimate < 1e-7
    assert result.price == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("correlation", [-1, 1])
def test_harsh_markets_agree_with_simulation(correlation):
    market = {"vol_of_vol": 1.5, "mean_reversion": 0.3, "correlation": correlation}
    option = {"payoff": {"type": "put", "strike": 95}, "expiry": 0.5, "exercise": {"type": "european"}}
    sampled = price(option=option, market=MARKET | market, method={"type": "lsm"}, seed=1)
    assert european("put", 95, 0.5, **market).price == pytest.approx(
        sampled.price, abs=4 * sampled.std_error + 1e-4
    )


@pytest.mark.parametrize("kind", ["put", "call"])
def test_greeks_are_the_slopes_of_the_price(kind):
    greeks, step = european(kind, greeks=True).greeks, 1e-4

    def slope(name, change):
        up, down = (european(kind, **{name: change(side * step)}).price for side in (1, -1))
        return pytest.approx((up - down) / (2 * step), abs=1e-4)

    assert greeks.delta.value == slope("spot", lambda move: 100 + move)
    assert greeks.vega.value == slope("variance", lambda move: (0.05**0.5 + move) ** 2)
    assert greeks.theta.value == slope("expiry", lambda move: 1 - move)
    assert greeks.rho.value == slope("rate", lambda move: 0.04 + move)
    bend = sum(
        european(kind, spot=spot).price * weight for spot, weight in ((99.9, 1), (100, -2), (100.1, 1))
    )
    assert greeks.gamma.value == pytest.approx(bend / 0.01, abs=1e-5)


def test_the_stored_rule_prices_later_states():
    stored = OptionPrice.load(*european().dump())
    later = stored.act([[90, 0.1]], 0.25)
    assert later.actions == ["continue"]
    assert later.values[0] == pytest.approx(european(expiry=0.75, spot=90, variance=0.1).price)
    assert stored.act([[90, 0.1], [110, 0.1]], 1).actions == ["stop", "continue"]


@pytest.mark.parametrize("seed", range(4))
def test_the_steps_of_a_simulation_keep_their_bias_within_its_error(seed):
    generator = np.random.default_rng(seed)
    market = MARKET | {"vol_of_vol": generator.uniform(0.8, 1.5), "mean_reversion": generator.uniform(0.2, 1)}
    option = {"payoff": {"type": "put", "strike": generator.uniform(85, 115)}, "expiry": 1}
    terms = {"option": option | {"exercise": {"type": "european"}}, "market": market}
    sampled = price(**terms, method={"type": "lsm"}, seed=seed)
    assert sampled.price == pytest.approx(price(**terms).price, abs=3.5 * sampled.std_error)
