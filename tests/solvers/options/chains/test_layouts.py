"""Chains in the layouts and units that vendors use. Every quote is made from a known volatility."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm

from app.tables.files import TableFile
from solvers.core.errors import InputError
from solvers.options import chain, price
from tests.solvers.options.requests import stored

TODAY, YEARS = "2027-01-04", 165 / 365
MARKET = {"spot": 100, "rate": 0.04, "exercise": "european"}
DATED = MARKET | {"expiry": "2027-06-18"}
STRIKES = (90, 100, 110)


def black_scholes(kind, strike, volatility=0.2, years=YEARS, rate=0.04):
    sign, deviation = 1 if kind == "call" else -1, volatility * np.sqrt(years)
    d = (np.log(100 / strike) + rate * years) / deviation + deviation / 2
    return sign * (
        100 * norm.cdf(sign * d) - strike * np.exp(-rate * years) * norm.cdf(sign * (d - deviation))
    )


def cells(strike):
    """A strike's quotes: a tick each side of the value at 20%."""
    call, put = black_scholes("call", strike), black_scholes("put", strike)
    symbols = {f"{kind.lower()}s": f"ACME270618{kind}{1000 * strike:08}" for kind in "CP"}
    quotes = {"c": call, "cb": call - 0.05, "ca": call + 0.05, "p": put, "pb": put - 0.05, "pa": put + 0.05}
    coins = {"cc": call / 100, "pc": put / 100}
    return symbols | quotes | coins | {"k": strike, "kk": 1000 * strike}


def file(header, *templates, footer="", **columns):
    lines = [template.format(**cells(strike)) for strike in STRIKES for template in templates]
    return TableFile("\n".join([header, *lines, footer]).encode(), "csv").read(columns)


def assert_is_the_chain(result):
    rows = result.rows
    assert rows.error.tolist() == [None] * 6
    assert rows.type.tolist() == ["call", "put"] * 3
    assert rows.strike.tolist() == np.repeat(STRIKES, 2).tolist()
    assert rows.expiry == pytest.approx(YEARS)
    assert rows.implied_volatility == pytest.approx(0.2, abs=1e-6)


LAYOUTS = {
    "symbols and a last price": (
        "contractSymbol,lastTradeDate,strike,lastPrice,bid,ask,impliedVolatility",
        "{cs},2026-12-30 15:00:00+00:00,{k},1,{cb},{ca},0.9",
        "{ps},2026-12-30 15:00:00+00:00,{k},1,{pb},{pa},0.9",
    ),
    "after hours": ("Symbol,Last,Bid,Ask", "{cs},{c},0,0", "{ps},{p},0,0"),
    "side by side, with dates that could be swapped": (
        "ACME,Last: 100\nJan 04 2027,Bid,99,Ask,101,Size,1x1,Vol,\n"
        "Expiration Date,Calls,Last Sale,Bid,Ask,Vol,IV,Strike,Puts,Last Sale,Bid,Ask,Vol,IV",
        "06/07/2027,{cs},0,{cb},{ca},1,0.3,{k}.000,{ps},0,{pb},{pa},0,0.3",
    ),
    "mirrored": (
        "CALLS,,PUTS\n,OI,LTP,BID QTY,BID,ASK,STRIKE,BID QTY,BID,ASK,LTP,OI,",
        ',"1,07,458",-,5,{cb},{ca},{k},5,{pb},{pa},-,-,',
    ),
    "puts on the left": ("Bid,Ask,Strike,Bid,Ask", "{pb},{pa},{k},{cb},{ca}"),
    "a type on each side": ("Type,Last,Strike,Type,Last", "Call,{c},{k},Put,{p}"),
    "prefixes": (
        "[QUOTE_DATE], [DTE], [P_BID], [P_ASK], [STRIKE], [C_BID], [C_ASK]",
        "2027-01-04, 165, {pb}, {pa}, {k}, {cb}, {ca}",
    ),
    "suffixes": ("strike,midCall,midPut", "{k},{c},{p}"),
    "bare prices": ("Strike,Call,Put", "{k},{c},{p}"),
    "CE and PE": (
        "SYMBOL,EXPIRY_DT,STRIKE_PR,OPTION_TYP,CLOSE,SETTLE_PR",
        "ACME,18-Jun-2027,{k},CE,1,{c}",
        "ACME,18-Jun-2027,{k},PE,1,{p}",
    ),
    "thousandths, settled by the symbol": ("symbol,strike_price,mid", "{cs},{kk},{c}", "{ps},{kk},{p}"),
    "days": ("Type,Strike,Expiry (days),Mark", "C,{k},165,{c}", "P,{k},165,{p}"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_vendors_layout_gives_the_plain_chain(layout):
    rows = file(*LAYOUTS[layout], footer='"Downloaded from a vendor as of 01-04-2027 09:52am CST"')
    assert_is_the_chain(chain(rows=rows, defaults=DATED, valuation_date=TODAY))


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_sides_are_told_apart_in_a_data_frame(read, tmp_path):
    lines = ["{cb},{ca},7,{k},{pb},{pa},0".format(**cells(strike)) for strike in STRIKES]
    (tmp_path / "chain.csv").write_text("\n".join(["Bid,Ask,Vol,Strike,Bid,Ask,Vol", *lines]))
    assert_is_the_chain(chain(rows=read(tmp_path / "chain.csv"), defaults=DATED, valuation_date=TODAY))


def test_each_sides_columns_are_accounted_for():
    rows = file("Last,Net,Strike,Last,Net", "{c},1,{k},{p},1", price="Last")
    result = chain(rows=rows, defaults=DATED, valuation_date=TODAY)
    assert_is_the_chain(result)
    assert result.rows.id.tolist() == [1, 1, 2, 2, 3, 3]
    assert result.tables[0].columns == {"strike": "Strike", "call_price": "Last", "put_price": "Last.1"}
    assert result.tables[0].ignored_columns == ["Net", "Net.1"]


def test_a_repeated_column_that_is_no_side_is_refused():
    with pytest.raises(InputError, match="Two columns are called 'Mark'"):
        chain(rows=file("Type,Mark,Strike,Mark", "C,{c},{k},1"), defaults=DATED, valuation_date=TODAY)


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        (
            (
                "cp_flag,exdate,strike_price,best_bid,best_offer",
                "C,20270618,{kk},{cb},{ca}",
                "P,20270618,{kk},{pb},{pa}",
            ),
            "thousandths",
        ),
        (
            ("instrument_name,mark_price", "XBT-18JUN27-{k}-C,{cc}", "XBT-18JUN27-{k}-P,{pc}"),
            "units of the underlying",
        ),
        (("type,strike,expiry,mark", "C,{k},165,{c}", "P,{k},165,{p}"), "looks like days"),
    ],
)
def test_a_unit_in_doubt_is_refused_with_the_map_that_states_it(layout, cause):
    errors = chain(rows=file(*layout), defaults=MARKET, valuation_date=TODAY).rows.error
    assert all(cause in error for error in errors)
    columns = json.JSONDecoder().raw_decode(errors[0].partition('"columns": ')[2])[0]
    assert_is_the_chain(chain(rows=file(*layout, **columns), defaults=MARKET, valuation_date=TODAY))


def test_a_vendors_volatility_in_percent_can_be_mapped():
    rows = file("strike,IV", "{k},20", volatility_percent="IV")
    result = chain(rows=rows, defaults=DATED | {"type": "put"}, valuation_date=TODAY)
    assert result.rows.price == pytest.approx([black_scholes("put", strike) for strike in STRIKES])


def test_bid_and_ask_each_have_an_implied_volatility():
    low, high = black_scholes("put", 100, 0.19), black_scholes("put", 100, 0.22)
    rows = {"bid": [low, 0, None, high, 0], "ask": [high, high, high, low, 0]}
    result = stored(chain(rows=rows, defaults=DATED | {"type": "put", "strike": 100}, valuation_date=TODAY))
    found, nan = result.rows, np.nan
    assert found.price == pytest.approx([(low + high) / 2, high / 2, nan, nan, nan], nan_ok=True)
    assert found.bid_implied_volatility == pytest.approx([0.19, nan, nan, 0.22, nan], nan_ok=True)
    assert found.ask_implied_volatility == pytest.approx([0.22, 0.22, 0.22, 0.19, nan], nan_ok=True)
    assert [error and "no mid" in error for error in found.error] == [None, None, True, True, True]
    assert list(result.table())[-3:] == ["error", "bid_implied_volatility", "ask_implied_volatility"]


def test_ce_and_pe_are_european_unless_the_request_says_otherwise():
    def value(**style):
        defaults = {"spot": 100, "rate": 0.04, "strike": 110, "expiry": YEARS} | style
        return chain(rows=[{"type": "PE", "volatility": 0.2}], defaults=defaults).rows.price[0]

    assert value() == pytest.approx(black_scholes("put", 110))
    assert value(exercise="american") > value() + 0.3


def test_vol_is_a_volatility_unless_it_counts_contracts():
    def run(vols, **others):
        defaults = MARKET | {"type": "call", "strike": 100, "expiry": YEARS}
        return chain(
            rows={"Vol": vols} | {name: [cell] * 3 for name, cell in others.items()}, defaults=defaults
        )

    assert run([0, 1, 37], bid=6.2, ask=6.4).rows.price == pytest.approx([6.3] * 3)
    assert run([0.1, 0.7, 38.7], bid=6.2, ask=6.4, IV=0.2).ignored_columns == ["vol", "iv"]
    assert run([0, 1, 1], bid=6.2, ask=6.4).ignored_columns == ["vol"]
    assert run([0.2, "20%", 0.2], bid=6.2, ask=6.4).rows.price == pytest.approx(black_scholes("call", 100))
    assert all("volume" in error or "20%" in error for error in run([0, 1, 37]).rows.error)


@pytest.mark.parametrize(
    ("header", "numbers", "years"),
    [
        ("expiry", [30, 90, 365], None),
        ("expiry", [30, 60, 90], None),
        ("expiry", [1, 7, 30], None),
        ("expiry", [30, 30], None),
        ("expiry", [30.3, 90.3, 365.3], None),
        ("expiry", [1, 2, 5, 10, 30], [1, 2, 5, 10, 30]),
        ("expiry", [0.5, 30], [0.5, 30]),
        ("Expiry (years)", [30, 60], [30, 60]),
        ("DTE", [30, 365], [30 / 365, 1]),
        ("daysToExpiration", [1, 2], [1 / 365, 2 / 365]),
        ("Maturity (months)", [3, 18], [0.25, 1.5]),
        ("expiry", ["6/12", "1/15"], None),
    ],
)
def test_the_unit_of_expiries_is_judged_by_their_column(header, numbers, years):
    result = chain(
        rows={header: numbers}, defaults=MARKET | {"type": "put", "strike": 100, "volatility": 0.2}
    )
    assert result.error_count == (0 if years else len(numbers))
    assert years is None or result.rows.expiry == pytest.approx(years)


def test_rows_quoted_on_different_days_are_valued_on_their_own():
    marks = [black_scholes("call", 100, years=days / 365) for days in (165, 164)]
    rows = {"date": [20270104, 20270105], "bid": marks, "ask": marks}
    request = {"rows": rows, "defaults": DATED | {"type": "call", "strike": 100}}
    assert chain(**request).rows.implied_volatility == pytest.approx(0.2, abs=1e-6)
    undated = chain(
        rows=rows | {"date": ["?", "1/2/27"], "expiry": [YEARS, 164 / 365]}, defaults=request["defaults"]
    )
    assert undated.rows.implied_volatility == pytest.approx(0.2, abs=1e-6)
    with pytest.raises(InputError, match="several days"):
        chain(**request, valuation_date=TODAY)


def hours_to(expiry, now, header="expiry", **fields):
    defaults = MARKET | {"type": "call", "strike": 100, "volatility": 0.2}
    rows = chain(rows={header: [expiry]}, defaults=defaults, valuation_date=now, **fields).rows
    return rows.error[0] or round(rows.expiry[0] * 365 * 24, 6)


def test_times_of_day_count_once_the_valuation_date_has_one():
    now = "2027-01-04T09:30"
    for cell in ("2027-01-04T16:00:00", "4-Jan-2027 4:00 PM", datetime(2027, 1, 4, 16), 46391 + 16 / 24):
        assert hours_to(cell, now) == 6.5
    assert hours_to("2027-01-05 08:00:00+00:00", "2027-01-04T22:00-05:00") == 5
    assert hours_to("2027-01-05", now) == 24
    assert hours_to("2027-01-05", now, expiry_time="16:00") == 30.5
    assert hours_to(0, now, "DTE", expiry_time="16:00") == 6.5
    assert hours_to("2027-01-05T16:00", TODAY) == 24
    assert "expired" in hours_to("2027-01-04T09:00", now)
    assert "time zone" in hours_to("2027-01-04T16:00Z", now)
    for refused in (hours_to("2027-01-04T16:00", TODAY), hours_to(TODAY, now), hours_to(0, TODAY, "DTE")):
        assert "which is today" in refused


def single(expiry, now, rate=0.04, **market):
    option = {"payoff": {"type": "call", "strike": 100}, "exercise": {"type": "european"}, "expiry": expiry}
    market = {"type": "black_scholes", "spot": 100, "volatility": 0.2, "rate": rate} | market
    return price(valuation_date=now, option=option, market=market)


def test_one_option_counts_times_of_day_too():
    result = stored(single("2027-01-04T16:00", "2027-01-04T09:30"))
    assert result.price == pytest.approx(black_scholes("call", 100, years=6.5 / 24 / 365))
    assert result.act([101], "2027-01-04T16:00").values == pytest.approx([1])
    # The asset went ex-dividend this morning, and does so again before the expiry.
    paid = [{"time": day, "amount": 1} for day in (TODAY, "2027-01-05")]
    assert single("2027-01-05T09:00", "2027-01-04T09:30", dividends=paid).times.dividends == pytest.approx(
        [14.5 / 24 / 365]
    )
    with pytest.raises(InputError, match="expires today"):
        single(TODAY, "2027-01-04T09:30")
    with pytest.raises(InputError, match="time of day needs one"):
        single("2027-01-04T16:00", TODAY)


def on_curve(curve):
    return chain(
        rows=[{"type": "call", "strike": 100, "expiry": 2, "vol": 0.2}], defaults=MARKET | {"rate": curve}
    )


def test_a_curve_may_be_discount_factors():
    factors, expected = [1, 0.97, np.exp(-0.1)], black_scholes("call", 100, years=2, rate=0.05)
    spec = {"times": [0, 1, 2], "discount_factors": factors}
    for curve in (spec, {"Days": [0, 365, 730], "DF": factors}):
        assert on_curve(curve).rows.price == pytest.approx([expected])
    assert single(2, None, spec).price == pytest.approx(expected)


@pytest.mark.parametrize(
    ("curve", "cause"),
    [
        ({"time": [1, 2, 5], "rate": [0.05, 0.12, 0.45]}, "in percent"),
        ({"time": [30, 60, 90], "rate": [0.03] * 3}, "looks like days"),
        ({"time": [1, 2], "discount_factor": [97, 94]}, "such as 0.97"),
        ({"time": [1, 2], "discount_factor": [0.03, 0.04]}, "not a rate"),
        ({"Date": [TODAY], "1 Mo": [4.3], "2 Yr": [4.1]}, "par yields"),
    ],
)
def test_a_curve_in_doubt_is_refused(curve, cause):
    with pytest.raises(InputError, match=cause):
        on_curve(curve)


def test_a_high_rate_with_its_sign_is_taken_at_its_word():
    result = on_curve({"time": [1, 2], "rate": ["40%", "45%"]})
    assert result.rows.price == pytest.approx([black_scholes("call", 100, years=2, rate=0.45)])


def test_a_column_that_may_mean_something_else_yields_to_the_request():
    rows = [
        {"strike": 100, "Year": 2027, "Days": 3, "Ex Date": "2027-02-01", "Close": 99, "Date": "2026-01-05"}
    ]
    result = chain(rows=rows, defaults=DATED | {"type": "put", "volatility": 0.2}, valuation_date=TODAY)
    assert result.rows.price == pytest.approx([black_scholes("put", 100)])
    assert result.ignored_columns == ["year", "days", "ex_date", "close", "date"]


def test_the_underlyings_price_is_not_taken_for_the_options():
    rows = {"type": ["put", "put"], "strike": [110, 120], "Price": [100, 100.01]}
    assert all(
        "underlying's" in error for error in chain(rows=rows, defaults=DATED, valuation_date=TODAY).rows.error
    )
