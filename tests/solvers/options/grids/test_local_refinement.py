import numpy as np
import pytest
from scipy.stats import norm

from solvers.options import price
from tests.solvers.options.requests import GREEKS, greek_values, request

CONTRACTS = [("put", 0.12, 0.4, 0.05, 0.02), ("put", 1.0, 0.2, 0.06, 0.0), ("call", 3.0, 0.3, 0.02, 0.07)]


@pytest.mark.parametrize("distance", [-0.002, 0.002, 0.005, 0.02])
@pytest.mark.parametrize(("kind", "expiry", "volatility", "rate", "dividend_yield"), CONTRACTS)
def test_greeks_near_the_boundary_agree_with_the_integral_equation(
    kind, expiry, volatility, rate, dividend_yield, distance
):
    def priced(spot, rate, **more):
        market = {"spot": spot, "volatility": volatility, "rate": rate, "dividend_yield": dividend_yield}
        return price(**request(kind, 100, expiry, **market), greeks=True, **more)

    edges = priced(100, rate).boundary
    spot = edges.upper[0] * (1 + distance) if kind == "put" else edges.lower[0] * (1 - distance)
    exact, on_curve = priced(spot, rate), priced(spot, {"times": [0.001, 5], "rates": [rate, rate + 1e-8]})
    assert (exact.method, on_curve.method) == ("integral_equation", "finite_difference")
    assert greek_values(on_curve) == pytest.approx(greek_values(exact), rel=0.03, abs=2e-3)
    lattice = priced(spot, rate, method={"type": "lattice"})
    for name, value in zip(GREEKS, greek_values(exact), strict=True):
        found = getattr(lattice.greeks, name)
        assert found.value == pytest.approx(value, abs=2 * found.std_error + 0.02 * abs(value) + 2e-3), name


@pytest.mark.parametrize("spot", [109.8, 109, 107, 104, 90])
def test_a_one_touch_has_the_greeks_of_its_closed_form(spot):
    def value(spot=spot, volatility=0.2, rate=0.03):
        drift, height = rate / volatility**2 - 0.5, np.log(110 / spot)
        root = np.sqrt(drift**2 + 2 * rate / volatility**2)
        sides = [
            np.exp(height * (drift + power)) * norm.cdf(-height / volatility - power * volatility)
            for power in (root, -root)
        ]
        return 100 * sum(sides)

    touch = {"type": "formula", "formula": "where(s >= 110, 100, 0)"}
    greeks = price(**request(touch, spot=spot, rate=0.03), greeks=True).greeks
    for name, field, at in [("delta", "spot", spot), ("vega", "volatility", 0.2), ("rho", "rate", 0.03)]:
        slope = (value(**{field: at + 1e-5}) - value(**{field: at - 1e-5})) / 2e-5
        assert getattr(greeks, name).value == pytest.approx(slope, rel=0.01), name
