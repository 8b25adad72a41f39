import numpy as np
from pytest import approx

from solvers import contracts
from tests.solvers.contracts.deals import GAS, QUARTERS, RATES, STORAGE, formula, put_value, storage_value
from tests.solvers.contracts.truths import black, bond_option


def greeks_of(request):
    return contracts.value(**request, greeks=True, seed=1).greeks


def slope(value_at, at, step):
    return (value_at(at + step) - value_at(at - step)) / (2 * step)


def agrees(estimate, truth, precision):
    assert estimate.value == approx(truth, abs=4 * estimate.std_error + 2e-4 * abs(truth))
    assert estimate.std_error < precision * abs(truth)


def test_a_bermudan_put():
    greeks = greeks_of(formula(QUARTERS, holder={"payoff": "100 - s"}))
    agrees(greeks.delta, slope(lambda spot: put_value(spot=spot), 100, 0.2), 0.005)
    agrees(greeks.gamma, (put_value(spot=101) - 2 * put_value() + put_value(spot=99)), 0.02)
    agrees(greeks.vega, slope(lambda each: put_value(volatility=each), 0.3, 0.002), 0.005)
    agrees(greeks.rho, slope(lambda rate: put_value(rate=rate), 0.04, 0.0005), 0.005)


def test_a_bond_option():
    greeks = greeks_of(formula([1, 2], RATES, redemption="max(bond(5) - 0.9, 0)"))
    assert greeks.delta is None
    agrees(greeks.vega, slope(lambda each: bond_option(0.03, 0.05, each, 2, 5, 0.9, 1), 0.01, 1e-5), 0.005)
    agrees(greeks.rho, slope(lambda rate: bond_option(rate, 0.05, 0.01, 2, 5, 0.9, 1), 0.03, 1e-5), 0.005)


def test_storage_by_forward_period():
    greeks = greeks_of({"market": GAS, "contract": STORAGE})
    assert greeks.periods.tolist() == [0, 0.5]
    agrees(greeks.delta[0], slope(lambda price: storage_value((price, 34)), 26, 0.05), 0.005)
    agrees(greeks.delta[1], slope(lambda price: storage_value((26, price)), 34, 0.05), 0.005)
    agrees(greeks.vega, slope(lambda each: storage_value(volatility=each), 0.8, 0.005), 0.01)
    agrees(greeks.rho, slope(lambda rate: storage_value(rate=rate), 0, 0.001), 0.01)


def test_a_forward_period_is_revalued_where_a_payoff_sees_it():
    greeks = greeks_of(formula([0.75, 1], GAS, redemption="max(s - 30, 0)"))
    deviation = 0.8 * np.sqrt((1 - np.exp(-12)) / 12)
    assert greeks.delta[0].value == 0
    agrees(greeks.delta[1], slope(lambda forward: black(forward, 30, deviation), 34, 0.01), 0.005)
