import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import multivariate_normal, norm

from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.options import chain
from tests.solvers.options.requests import AMERICAN, CURVE, EUROPEAN, greek_values, priced


def lattice(steps):
    return {"type": "lattice", "steps": steps}


def formula(text):
    return {"type": "formula", "formula": text}


def textbook_put(steps, spot=36, strike=40, rate=0.06, volatility=0.2):
    up = np.exp(volatility / np.sqrt(steps))
    chance = (np.exp(rate / steps) - 1 / up) / (up - 1 / up)
    values = np.zeros(steps + 2)
    for step in range(steps, -1, -1):
        held = np.exp(-rate / steps) * (chance * values[1:] + (1 - chance) * values[:-1])
        values = np.maximum(held, strike - spot * up ** np.arange(-step, step + 1, 2))
    return values[0]


@pytest.mark.parametrize("steps", [1, 2, 5, 64, 1001])
def test_the_lattice_is_the_textbook_tree(steps):
    result = priced(method=lattice(steps))
    assert result.price == pytest.approx(textbook_put(steps), abs=1e-7)
    assert abs(result.price - 4.486674) < result.error_estimate < 2 / steps


def test_a_lattice_follows_a_drift_beyond_its_spread():
    result = priced("call", 100, spot=100, volatility=0.005, rate=0.1, method=lattice(100))
    assert result.price == pytest.approx(100 * -np.expm1(-0.1), abs=1e-9)


@pytest.mark.parametrize("kind", ["put", "call"])
@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
@pytest.mark.parametrize(
    "exercise",
    [{"type": "american", "earliest": 0.3}, {"type": "bermudan", "times": [0.39999, 0.7]}, EUROPEAN],
)
def test_the_two_grids_agree_on_curves_dividends_and_schedules(kind, model, exercise):
    dividends = [{"time": time, "amount": 1.5} for time in (0.4, 0.7, 1)]
    terms = {"spot": 42, "rate": CURVE, "dividends": dividends, "dividend_model": model, "greeks": True}
    tree, auto = (priced(kind, exercise=exercise, method=method, **terms) for method in (lattice(4000), None))
    assert tree.price == pytest.approx(auto.price, abs=5e-4)
    assert greek_values(tree) == pytest.approx(greek_values(auto), rel=3e-3, abs=2e-3)


@pytest.mark.parametrize(("volatility", "amount"), [(0.2, 2), (0.01, 5), (0.8, 20), (0.2, 100)])
def test_a_spot_drop_matches_quadrature_over_the_price_before_it(volatility, amount):
    def after(spot):
        return priced(expiry=0.5, exercise=EUROPEAN, spot=max(spot, 1e-9), volatility=volatility).price

    def weighted(shock):
        spot = 43 * np.exp((0.06 - volatility**2 / 2) / 2 + volatility * np.sqrt(0.5) * shock)
        return after(spot - amount) * norm.pdf(shock)

    expected = np.exp(-0.03) * quad(weighted, -7, 7, epsabs=1e-5)[0]
    result = priced(
        exercise=EUROPEAN, spot=43, volatility=volatility, dividends=[{"time": 0.5, "amount": amount}]
    )
    assert result.price == pytest.approx(expected, abs=1e-5 * 40)


@pytest.mark.parametrize("spot", [46, 47, 48, 49])
def test_a_long_call_whose_only_dividend_is_tomorrow(spot):
    day = 1 / 365
    shocks = np.linspace(-7, 7, 4001)
    before = spot * np.exp((0.01 - 0.02) * day + 0.2 * np.sqrt(day) * shocks)
    terms = {"type": "call", "strike": 40, "expiry": 2 - day, "rate": 0.01, "volatility": 0.2}
    held = chain(rows={"spot": before - 3}, defaults=terms, greeks=False).rows.price
    expected = np.exp(-0.01 * day) * np.average(np.maximum(before - 40, held), weights=norm.pdf(shocks))
    row = chain(
        rows=[{"spot": spot}], defaults=terms | {"expiry": 2}, dividends=[{"time": day, "amount": 3}]
    ).rows
    assert row.price[0] == pytest.approx(expected, abs=1e-4)


def test_zero_volatility_waits_for_the_dividend():
    result = priced(volatility=0, dividends=[{"time": 0.5, "amount": 3}])
    assert result.price == pytest.approx(43 * np.exp(-0.03) - 36, abs=1e-7)


def test_dividends_cannot_take_more_than_the_whole_price():
    dividends = [{"time": 1e-12, "amount": 20}, {"time": 0.5, "amount": 50}, {"time": 1, "amount": 1}]
    result = priced(exercise=EUROPEAN, volatility=0.001, dividends=dividends)
    assert result.price == pytest.approx(40 * np.exp(-0.06), abs=1e-4)
    assert result.act([36]).values == pytest.approx([result.price], abs=1e-4)


@pytest.mark.parametrize(
    "payoff", [formula("40 - s"), {"type": "call", "strike": -40, "on": "weighted_sum", "weights": [-1]}]
)
def test_any_payoff_on_one_asset_runs_on_a_grid(payoff):
    result = priced(payoff, greeks=True)
    assert (result.price, result.method) == (pytest.approx(4.486674, abs=1e-4), "finite_difference")
    assert greek_values(result) == pytest.approx(greek_values(priced(greeks=True)), rel=3e-3)
    assert priced(payoff, method=lattice(64)).price == pytest.approx(textbook_put(64), abs=1e-7)


def test_a_digital_payoff():
    expected = np.exp(-0.06) * norm.cdf((np.log(36 / 40) + 0.04) / 0.2)
    digital = formula("where(s > 40, 1, 0)")
    assert_within_estimate(priced(digital, exercise=EUROPEAN), expected, 1e-4)
    assert_within_estimate(priced(digital, exercise=EUROPEAN, method=lattice(1000)), expected, 0.02)


@pytest.mark.parametrize("power", [-6, 8])
def test_the_grid_reaches_as_far_as_a_steep_payoff_needs(power):
    expected = np.exp(-0.06 + power * (0.06 - 0.125) + power**2 * 0.125)
    result = priced(formula(f"(s / 36)**{power}"), exercise=EUROPEAN, volatility=0.5)
    assert result.price == pytest.approx(expected, rel=2e-5)


def one_touch(spot, barrier, until=1.0, rise=0.0):
    """The worth of 1 paid when the price first meets barrier·e^(rise·t), after Reiner and Rubinstein."""
    distance, drift = np.log(barrier / spot), 0.04 - rise
    speed = np.sqrt(drift**2 + 2 * 0.06 * 0.04)
    return sum(
        np.exp(distance * (drift + root) / 0.04)
        * norm.cdf(-np.sign(distance) * (distance + root * until) / (0.2 * np.sqrt(until)))
        for root in (speed, -speed)
    )


def assert_within_estimate(result, expected, largest):
    assert abs(result.price - expected) <= result.error_estimate < largest


@pytest.mark.parametrize(("side", "barrier"), [("<", 30), ("<", 35), ("<", 35.97), (">", 36.03), (">", 44)])
def test_an_american_digital_is_exercised_at_its_barrier(side, barrier):
    result = priced(formula(f"where(s {side} {barrier}, 1, 0)"), greeks=True)
    assert result.price == pytest.approx(one_touch(36, barrier), abs=4e-4)
    delta = (one_touch(36.001, barrier) - one_touch(35.999, barrier)) / 0.002
    assert result.greeks.delta.value == pytest.approx(delta, rel=0.01)


@pytest.mark.parametrize("barrier", np.random.default_rng(0).uniform(27, 48, 6).tolist())
def test_a_barrier_that_moves_or_lapses_is_met_exactly(barrier):
    side = "<" if barrier < 36 else ">"
    for text, expected in {
        f"where(s {side} {barrier}, 1, 0)": one_touch(36, barrier),
        f"where(s {side} {barrier} * exp(0.15 * t), 1, 0)": one_touch(36, barrier, rise=0.15),
        f"where(s {side} {barrier}, 1, 0) * (t < 0.6)": one_touch(36, barrier, until=0.6),
    }.items():
        result = priced(formula(text))
        assert result.price == pytest.approx(expected, abs=4e-4)
        assert_within_estimate(result, expected, 3e-3)


def test_a_target_narrower_than_a_cell_is_found_though_the_payoff_decays():
    result = priced(formula("where(abs(s - 40.005) < 0.005, 1, 0) * exp(-1e-6 * t)"))
    assert result.price == pytest.approx(one_touch(36, 40), abs=4e-4)


def test_the_estimates_cover_the_error_near_the_exercise_boundary_and_away_from_it():
    generator = np.random.default_rng(3)
    for _ in range(30):
        rate, expiry = generator.uniform(0.01, 0.1), generator.uniform(0.05, 3)
        terms = {"expiry": expiry, "volatility": generator.uniform(0.05, 0.6), "rate": rate}
        terms["spot"] = priced(**terms).boundary.upper[0] * (1 + 10 ** generator.uniform(-4, -0.5))
        expected = priced(**terms).price
        nearly_flat = {"times": [0, 100], "rates": [rate, rate + 1e-12]}
        assert_within_estimate(priced(**terms | {"rate": nearly_flat}), expected, 2e-3)
        assert_within_estimate(priced(**terms, method=lattice(300)), expected, 0.1)


def test_a_lattice_owns_up_to_a_strong_drift_and_to_a_date_that_it_moves():
    drifting = {"exercise": EUROPEAN, "spot": 15, "volatility": 0.06, "rate": 0.1, "expiry": 10}
    dividend = {"kind": "call", "spot": 47, "dividends": [{"time": 0.004, "amount": 3}], "rate": 0.01}
    for terms in (drifting, dividend):
        assert_within_estimate(priced(**terms, method=lattice(100)), priced(**terms).price, 0.3)


@pytest.mark.parametrize(("volatility", "steps", "largest"), [(1e-5, 1000, 5e-4), (3.0, 4, 2), (0.2, 1, 1)])
def test_a_lattice_owns_up_to_nodes_that_are_far_apart(volatility, steps, largest):
    terms = {"exercise": EUROPEAN, "spot": 40, "rate": 0, "volatility": volatility}
    assert_within_estimate(priced(**terms, method=lattice(steps)), priced(**terms).price, largest)


def test_rounding_does_not_move_the_greeks_of_a_lattice_with_a_date_at_its_second_step():
    terms = {"exercise": {"type": "bermudan", "count": 10}, "spot": 34, "method": lattice(20), "greeks": True}
    vegas = [priced(**terms, volatility=0.2 + nudge * 1e-12).greeks.vega.value for nudge in range(20)]
    assert np.ptp(vegas) < 1e-6


@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
def test_a_chain_has_the_same_prices_and_refusals_without_greeks(model):
    generator = np.random.default_rng(0)
    choices = {
        "type": ["put", "call"],
        "exercise": ["american", "european"],
        "strike": [0, 70, 100, 140],
        "expiry": [0.01, 0.5, 2, 30],
        "volatility": [0, 0.1, 0.4, 5],
    }
    too_wide = {"type": "put", "exercise": "american", "strike": 100, "expiry": 30, "volatility": 5}
    terms = {
        "rows": {
            name: np.append(generator.choice(cells, 60), too_wide[name]) for name, cells in choices.items()
        },
        "defaults": {"spot": 100, "rate": CURVE, "dividend_yield": 0.01, "dividend_model": model},
        "dividends": [{"time": 0.5, "amount": 2}, {"time": 1.2, "amount": 15}],
    }
    alone, with_greeks = (chain(**terms, greeks=greeks).rows for greeks in (False, True))
    assert alone.price == pytest.approx(with_greeks.price, abs=1e-10, nan_ok=True)
    assert alone.error.tolist() == with_greeks.error.tolist()
    assert "too large for a grid" in alone.error[-1]


def test_a_row_past_the_limit_on_nodes_is_refused_at_its_first_grid():
    row = {"type": "put", "spot": 36, "strike": 40, "expiry": 1, "rate": 0.06, "volatility": 0.2}
    terms = {"rows": [row], "dividends": [{"time": 0.5, "amount": 1}]}
    with limited({"lattice_nodes": 1000}):
        alone, with_greeks = (chain(**terms, greeks=greeks).rows.error[0] for greeks in (False, True))
    assert alone == with_greeks and "past the limit of 1,000" in alone


def test_a_capped_call_is_exercised_at_its_cap():
    def untouched(x):
        mirror = np.log(40 / 36)
        return norm.pdf(x, 0.04, 0.2) - np.exp(2 * mirror) * norm.pdf(x, 2 * mirror + 0.04, 0.2)

    at_expiry = quad(lambda x: (36 * np.exp(x) - 30) * untouched(x), np.log(30 / 36), np.log(40 / 36))[0]
    expected = 10 * one_touch(36, 40) + np.exp(-0.06) * at_expiry
    assert priced(formula("min(s - 30, 10)")).price == pytest.approx(expected, abs=3e-4)


@pytest.mark.parametrize("barrier", [33.3, 35, 41])
def test_a_bermudan_digital(barrier):
    times = np.array([0.5, 1])
    limits = (np.log(barrier / 36) - 0.04 * times) / (0.2 * np.sqrt(times))
    both = multivariate_normal(cov=[[1, 0.5**0.5], [0.5**0.5, 1]]).cdf(limits)
    expected = np.exp(-0.06 * times) @ (norm.cdf(limits) - [0, both])
    result = priced(formula(f"where(s < {barrier}, 1, 0)"), exercise={"type": "bermudan", "count": 2})
    assert result.price == pytest.approx(expected, abs=2e-4)
    assert_within_estimate(result, expected, 1e-3)


def test_a_payoff_that_decays_has_that_theta_once_exercised():
    result = priced(formula("40 - s - 5 * t"), spot=20, greeks=True)
    assert greek_values(result) == pytest.approx([-1, 0, 0, -5, 0], abs=1e-6)


def test_what_a_grid_cannot_hold_is_refused():
    with pytest.raises(InputError, match="/option/payoff/formula"):
        priced(formula("log(s - 30)"))
    with pytest.raises(InputError, match="too large for a grid"):
        priced(expiry=100, volatility=10, method=lattice(10))


@pytest.mark.parametrize(
    ("text", "exercise"),
    [
        ("1e6 * (abs(s - 40) < 1e-6)", AMERICAN),
        ("1e6 * (40 < s < 40.000001)", EUROPEAN),
        ("s + 1e6 * exp(-((s / 40 - 1) * 1e7)**2)", EUROPEAN),
        ("100 * (abs(s - 40 - t) < 0.001)", AMERICAN),
        ("100 * (abs(s - 40) < 0.005)", {"type": "bermudan", "count": 4}),
    ],
)
def test_a_peak_too_narrow_for_the_grid_is_refused(text, exercise):
    with pytest.raises(InputError, match=r"/option/payoff/formula.*peak at s = 40"):
        priced({"type": "formula", "formula": text}, exercise=exercise)


def test_act_goes_past_the_grid_only_where_the_payoff_is_straight():
    straight, bent = (
        priced({"type": "formula", "formula": text}, exercise=EUROPEAN) for text in ("s - 40", "s**2")
    )
    assert straight.act([900], 0.5).values == pytest.approx([900 - 40 * np.exp(-0.03)], rel=1e-4)
    with pytest.raises(InputError, match=r"/states/1.*grid reaches"):
        bent.act([36, 900], 0.5)
