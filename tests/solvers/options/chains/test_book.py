import numpy as np
import pytest
from scipy import stats

from solvers.options import ChainPrices, chain, price

DEFAULTS = {"spot": 100, "rate": 0.04, "expiry": 0.5, "type": "call", "strike": 100, "exercise": "european"}


def call(spot=100, volatility=0.2, expiry=0.5, rate=0.04):
    deviation = volatility * expiry**0.5
    plus = (np.log(spot / 100) + rate * expiry) / deviation + deviation / 2
    return spot * stats.norm.cdf(plus) - 100 * np.exp(-rate * expiry) * stats.norm.cdf(plus - deviation)


@pytest.mark.parametrize("copies", [1, 1000])
def test_totals_go_by_underlying_in_any_case(copies):
    rows = {"underlying": ["Acme", "Zed", "ACME"] * copies, "Qty": [3, 1, -5] * copies}
    result = ChainPrices.load(
        *chain(rows=rows, defaults=DEFAULTS | {"volatility": 0.2, "multiplier": 100}).dump()
    )
    assert result.rows.value[:3] == pytest.approx(np.array([300, 100, -500]) * call())
    acme, zed = result.totals
    assert (acme.underlying, acme.value) == ("Acme", pytest.approx(-200 * copies * call()))
    assert zed.delta == pytest.approx(100 * copies * (call(100.001) - call(99.999)) / 0.002)


def test_a_sheet_without_positions_is_no_book():
    result = chain(rows=[{"volatility": 0.2}], defaults=DEFAULTS)
    assert result.totals is None and "value" not in result.table()


def test_a_column_of_sides_gives_the_signs():
    rows = {"quantity": [2, 2, -2, -2, 2], "Buy/Sell": ["Buy", "SELL", "S", "B", "?"]}
    result = chain(rows=rows, defaults=DEFAULTS | {"volatility": 0.2})
    assert result.rows.value == pytest.approx(np.array([2, -2, -2, np.nan, np.nan]) * call(), nan_ok=True)


def test_a_position_without_a_value_leaves_no_total():
    rows = {
        "underlying": ["A", "A", "B", "B"],
        "quantity": [1, None, 1, 0],
        "volatility": [0.2, 0.2, 0.2, -1],
    }
    result = chain(rows=rows, defaults=DEFAULTS)
    assert result.rows.price[1] == pytest.approx(call()) and "'quantity' is empty" in result.rows.error[1]
    assert [(total.value, total.missing_count) for total in result.totals] == [
        (None, 1),
        (pytest.approx(call()), 0),
    ]


@pytest.mark.parametrize("greeks", [True, False])
def test_marks_are_implied_before_the_shifts(greeks):
    shifts = {"spot": -0.1, "volatility": 0.05, "rate": 0.01, "days": 73}
    rows = [{"price": float(call(volatility=0.3))}, {"volatility": 0.2, "expiry": 0.1, "strike": 80}]
    result = chain(rows=rows, defaults=DEFAULTS, shifts=shifts, greeks=greeks).rows
    assert result.implied_volatility[0] == pytest.approx(0.3)
    assert result.value == pytest.approx([call(90, 0.35, 0.3, 0.05), 10])


@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
def test_days_pass_for_dividends_and_the_curve_keeps_its_terms(model):
    curve, dividends = {"times": [0.1, 1], "rates": [0.02, 0.05]}, {"time": [0.1, 0.4], "amount": [2, 3]}
    defaults = DEFAULTS | {"rate": curve, "type": "put", "exercise": "american", "dividend_model": model}
    book = chain(
        rows=[{"volatility": 0.2}], defaults=defaults, dividends=dividends, shifts={"days": 73, "rate": 0.01}
    )
    market = {
        "type": "black_scholes",
        "spot": 100,
        "volatility": 0.2,
        "rate": curve | {"rates": [0.03, 0.06]},
    }
    market |= {"dividends": [{"time": 0.2, "amount": 3}], "dividend_model": model}
    alone = price(option={"payoff": {"type": "put", "strike": 100}, "expiry": 0.3}, market=market)
    assert book.totals[0].value == pytest.approx(alone.price, abs=1e-3)


def test_a_volatility_shifted_below_zero_spoils_its_row():
    result = chain(rows={"volatility": [0.05, 0.3]}, defaults=DEFAULTS, shifts={"volatility": -0.1})
    assert "below 0" in result.rows.error[0] and result.rows.price[1] == pytest.approx(call())
