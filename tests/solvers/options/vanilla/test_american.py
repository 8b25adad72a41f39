import numpy as np
import pytest

from solvers.core.threads import using_threads
from solvers.options import chain
from tests.solvers.options.requests import GREEKS, priced


def contracts(count, seed, lowest_rate=-0.02):
    generator = np.random.default_rng(seed)
    return {
        "type": generator.choice(["put", "call"], count),
        "spot": 100 * np.exp(generator.normal(0, 0.25, count)),
        "strike": np.full(count, 100.0),
        "expiry": np.exp(generator.uniform(np.log(1 / 365), np.log(30), count)),
        "rate": generator.uniform(lowest_rate, 0.15, count),
        "dividend_yield": generator.uniform(lowest_rate, 0.15, count),
        "volatility": np.exp(generator.uniform(np.log(0.02), np.log(1.5), count)),
    }


def prices(rows, **changes):
    return chain(rows=rows | changes, greeks=False).rows.price


def test_an_american_is_worth_at_least_its_european_and_its_payoff():
    rows = contracts(3000, 1)
    american = prices(rows)
    assert (american >= prices(rows, exercise=["european"] * 3000) - 1e-9).all()
    assert (american >= np.where(rows["type"] == "put", -1, 1) * (rows["spot"] - 100)).all()


def test_put_call_symmetry():
    rows = contracts(1000, 2)
    mirrored = {
        "type": np.where(rows["type"] == "put", "call", "put"),
        "spot": rows["strike"],
        "strike": rows["spot"],
        "rate": rows["dividend_yield"],
        "dividend_yield": rows["rate"],
    }
    assert prices(rows, **mirrored) == pytest.approx(prices(rows), abs=1e-3)


def test_the_integral_equation_agrees_with_finite_differences():
    rows = contracts(60, 3)
    rows["expiry"] = np.minimum(rows["expiry"], 5)
    on_grid = chain(rows=rows, dividends=[{"time": 1e-3, "amount": 1e-12}], greeks=False).rows.price
    assert prices(rows) == pytest.approx(on_grid, abs=1e-3)


@pytest.mark.parametrize(
    ("rate", "carry", "volatility"), [(0.15, 0, 0.02), (0.05, 0.1, 0.3), (0.1, -0.02, 1.5)]
)
def test_a_long_put_is_the_perpetual_one(rate, carry, volatility):
    drift = rate - carry - volatility**2 / 2
    power = (drift + np.sqrt(drift**2 + 2 * rate * volatility**2)) / volatility**2
    boundary = 40 * power / (1 + power)
    result = priced(expiry=500, spot=40, rate=rate, dividend_yield=carry, volatility=volatility)
    assert result.price == pytest.approx((40 - boundary) * (boundary / 40) ** power, abs=1e-5)
    assert result.boundary.upper[0] == pytest.approx(boundary, rel=1e-4)


def test_greeks_match_bumped_prices():
    rows = contracts(400, 4, lowest_rate=0.001)
    found = chain(rows=rows).rows
    scale = rows["volatility"] * np.sqrt(np.minimum(rows["expiry"], 0.01))

    def slope(name, step, of="price"):
        up, down = (getattr(chain(rows=rows | {name: rows[name] + by}).rows, of) for by in (step, -step))
        return (up - down) / (2 * step)

    bumped = [
        slope("spot", 0.01 * scale),
        slope("spot", 0.01 * scale, "delta"),
        slope("volatility", 1e-6),
        -slope("expiry", 1e-6),
        slope("rate", 1e-6),
    ]
    for name, expected in zip(GREEKS, bumped, strict=True):
        assert getattr(found, name) == pytest.approx(expected, rel=2e-3, abs=2e-3), name


def test_gamma_next_to_the_boundary_solves_the_pricing_equation():
    edge = priced().boundary.upper[0]
    gamma = priced(spot=edge * (1 + 1e-5), greeks=True).greeks.gamma.value
    assert gamma == pytest.approx(2 * 0.06 * 40 / (0.2 * edge) ** 2, rel=1e-3)


def test_a_vanishing_volatility_meets_the_zero_one():
    terms = {"expiry": 40, "rate": 0.01, "dividend_yield": 0.5, "greeks": True}
    still, nearly = (priced(volatility=volatility, **terms) for volatility in (0, 0.004))
    assert nearly.method == "integral_equation"
    assert nearly.price == pytest.approx(still.price, abs=1e-4)
    assert nearly.greeks.delta.value == pytest.approx(still.greeks.delta.value, rel=1e-2)


def test_threads_do_not_change_the_numbers():
    rows = contracts(5000, 5, lowest_rate=0)
    with using_threads(1):
        alone = prices(rows)
    with using_threads(2):
        assert (prices(rows) == alone).all()
