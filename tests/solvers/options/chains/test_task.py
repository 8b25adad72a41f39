import numpy as np
import orjson
import polars as pl
import pytest

from solvers.core.errors import InputError
from solvers.core.tables import Table
from solvers.options import ChainPrices, ChainRequest, chain
from tests.solvers.options.requests import CURVE, GREEKS, greek_values, priced, stored
from tests.solvers.options.vanilla.test_american import contracts

PUT = {"type": "put", "spot": 36, "strike": 40, "expiry": 1, "rate": 0.06}
TODAY = "2027-01-04"


def json_rows(result):
    return orjson.loads(result.dump()[0])["rows"]


def expiry_days(*cells, **fields):
    defaults = PUT | {"volatility": 0.2}
    rows = chain(rows={"expiry": list(cells)}, defaults=defaults, valuation_date=TODAY, **fields).rows
    return [error or round(365 * years) for years, error in zip(rows.expiry, rows.error, strict=True)]


def test_rows_are_priced_implied_or_both():
    rows = [
        {"id": "a", "volatility": 0.2},
        {"id": 7, "spot": 44, "price": 3.95278},
        {"id": "both", "volatility": 0.2, "price": 4.4},
        {"id": "low", "volatility": 0.2, "price": 3.5},
    ]
    result = chain(rows=rows, defaults=PUT)
    by_volatility, by_price, both, low = json_rows(result)
    assert by_volatility["price"] == pytest.approx(4.486674, abs=2e-5)
    assert [by_volatility[name] for name in GREEKS] == pytest.approx(
        greek_values(priced(greeks=True)), rel=1e-3
    )
    assert (by_price["id"], by_price["price"], by_price["difference"]) == (7, 3.95278, None)
    assert by_price["implied_volatility"] == pytest.approx(0.4, abs=2e-6)
    assert both["difference"] == pytest.approx(0.086674, abs=2e-5)
    assert (low["price"], low["implied_volatility"]) == (by_volatility["price"], None)
    assert "intrinsic" in low["error"]
    assert result.error_count == 1
    assert json_rows(stored(result)) == json_rows(result)


@pytest.mark.parametrize("exercise", ["american", "european"])
def test_implied_volatility_round_trips(exercise):
    rows = contracts(2000, 6)
    forward = chain(rows=rows, defaults={"exercise": exercise}).rows
    volatilities = rows.pop("volatility")
    back = chain(rows=rows | {"price": forward.price}, defaults={"exercise": exercise}, greeks=False).rows
    is_telling = forward.vega > 0.01
    assert is_telling.sum() > 1000
    assert back.implied_volatility[is_telling] == pytest.approx(volatilities[is_telling], rel=2e-5)
    assert (np.isnan(back.implied_volatility) == np.not_equal(back.error, None)).all()


@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
def test_a_curve_and_dividends_by_underlying(model):
    dividends = {
        "Ticker": ["abc", "XYZ", "ABC"],
        "Ex Date": ["18-Mar-2027", 0.5, 0.7],
        "Amount": [1, 9, "1,5"],
    }
    rows = [
        {"underlying": name, "type": kind, "exercise": exercise, "expiry": expiry}
        for name in ("ABC", "none")
        for kind in ("put", "call")
        for exercise in ("american", "european")
        for expiry in (0.1, 0.9)
    ]
    defaults = PUT | {"rate": CURVE, "spot": 40.5, "dividend_model": model}
    common = {"dividends": dividends, "valuation_date": TODAY}
    found = chain(rows=rows, defaults=defaults | {"volatility": 0.3}, **common)
    for row, answer in zip(rows, json_rows(found), strict=True):
        paid = [{"time": 0.2, "amount": 1}, {"time": 0.7, "amount": 1.5}] * (row["underlying"] == "ABC")
        market = {"spot": 40.5, "volatility": 0.3, "rate": CURVE, "dividends": paid, "dividend_model": model}
        alone = priced(row["type"], 40, row["expiry"], {"type": row["exercise"]}, greeks=True, **market)
        assert answer["price"] == pytest.approx(alone.price, abs=2e-4)
        assert [answer[name] for name in GREEKS] == pytest.approx(greek_values(alone), rel=3e-3)
    marked = [row | {"mark": mark} for row, mark in zip(rows, found.rows.price.tolist(), strict=True)]
    implied = chain(rows=marked, defaults=defaults, greeks=False, **common).rows.implied_volatility
    assert implied == pytest.approx(0.3, abs=1e-6)


@pytest.mark.parametrize(
    "sheet",
    [
        [{"time": 90 / 365, "rate": 0.03}, {"time": 1, "rate": 0.045}],
        {"Tenor": ["1Y", "3m"], "Zero Rate": ["4,5%", "3%"]},
        {"Tenor": ["x", "y"], "Date": ["4-Apr-2027", 46756], "Rate": [0.03, 0.045]},
    ],
)
def test_a_zero_curve_as_a_sheet(sheet):
    def asked(rate):
        rows = [{"expiry": 0.1}, {"expiry": 0.6, "exercise": "european"}, {"expiry": 2}]
        defaults = PUT | {"volatility": 0.2, "rate": rate}
        return ChainRequest.parse({"rows": rows, "defaults": defaults, "valuation_date": TODAY})

    expected = chain.run(asked({"times": ["2027-04-04", "2028-01-04"], "rates": [0.03, 0.045]}))
    assert json_rows(chain.run(ChainRequest.parse(asked(sheet).model_dump()))) == json_rows(expected)
    assert not asked({"dataset": "abc"}).is_quick()


def test_a_missing_quote_leaves_the_price_at_the_volatility():
    rows = {"Trade ID": ["a", "b", "c"], "vol": [0.2, 0.2, None], "mark": ["#N/A", -1, "#N/A"]}
    result = chain(rows=rows, defaults=PUT | {"price": 5})
    assert result.rows.price == pytest.approx([4.486674, 4.486674, np.nan], abs=2e-5, nan_ok=True)
    assert np.isnan(result.rows.implied_volatility).all()
    assert all(error.startswith("'price' is") for error in result.rows.error)
    assert (result.rows.id.tolist(), result.error_count) == (["a", "b", "c"], 3)


def test_tenors_count_calendar_time():
    rows = {"expiry": ["O/N", "2w", "1M", "13 months", "2Y"]}
    result = chain(rows=rows, defaults=PUT | {"volatility": 0.2}, valuation_date="2027-01-31")
    assert result.rows.expiry * 365 == pytest.approx([1, 14, 28, 394, 731])


def test_a_column_in_percent_is_refused_even_where_a_cell_could_be_a_fraction():
    def errors(*yields):
        rows = chain(rows={"dividend_yield": list(yields)}, defaults=PUT | {"volatility": 0.2}).rows
        return [error is not None for error in rows.error]

    assert errors(1.8, 0.6, 2.4, 0, 3.1, "60%", 2) == [True, True, True, False, True, False, True]
    assert errors(0.018, 0.6, 2.4) == [False, False, True]


def test_a_sheet_as_people_type_it():
    columns = {
        "put/call": ["Put", " P", "PUTS"],
        "spot": ["36,00", "€ 36", "36"],
        "expiration": ["4-Jan-2028", "46756", "1,0"],
        "vol": ["20%", "0,2", "20,0 %"],
        "style": ["A", "amer.", None],
        "trader": ["x", "y", "z"],
    }
    table = Table({name: pl.Series(cells) for name, cells in columns.items()})
    result = chain(rows=table, defaults=PUT, valuation_date=TODAY)
    assert result.rows.price == pytest.approx(4.486674, abs=2e-5)
    assert (result.rows.id.tolist(), result.ignored_columns) == ([1, 2, 3], ["trader"])


@pytest.mark.parametrize(
    "cell",
    [
        "2027-01-15",
        "2027-01-15 00:00:00",
        "2027-01-15T16:00:00Z",
        "2027/1/15",
        "15-Jan-2027",
        "15JAN27",
        "Jan 15, 2027",
        "Friday, 15th January 2027",
        "15/01/2027",
        "1/15/27 4:00 PM",
        "15.01.2027",
        46402,
        "46402.67",
        20270115,
        np.datetime64("2027-01-15"),
        "11 days",
    ],
)
def test_dates_in_any_usual_form(cell):
    assert expiry_days(cell) == [11]


def test_a_date_that_could_be_swapped_is_refused_unless_the_order_is_given():
    assert expiry_days("03/02/2027", "15/01/2027", date_order="day_first") == [30, 11]
    assert expiry_days("03/02/2027", "01/15/2027", date_order="month_first") == [57, 11]
    unsettled = expiry_days("03/02/2027", "02/02/2027", "15/01/2027")
    assert "day and month could be swapped" in unsettled[0]
    assert unsettled[1:] == [29, 11]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"volatility": 20}, "20%"),
        ({"volatility": -0.2}, "'volatility' is -0.2"),
        ({"volatility": None}, "Give a 'volatility' or a 'price'"),
        ({"rate": 6}, "'rate' is 6"),
        ({"spot": "n/a"}, "'spot' is 'n/a'"),
        ({"spot": 0}, "'spot' is 0"),
        ({"spot": [1]}, "'spot' is '[1]'"),
        ({"strike": -1}, "'strike' is -1"),
        ({"type": "straddle"}, "put or call"),
        ({"type": {"a": 1}}, "put or call"),
        ({"exercise": "bermudan"}, "american or european"),
        ({"expiry": -1}, "expired"),
        ({"expiry": 365}, "too many years"),
        ({"expiry": "31-Feb-2027"}, "nor a date"),
        ({"expiry": "2027-06-18"}, "valuation_date"),
        ({"expiry": True}, "nor a date"),
        ({"volatility": None, "price": 3.9}, "below the intrinsic value, 4."),
        ({"volatility": None, "price": 4}, "no time value"),
        ({"volatility": None, "price": 40}, "no volatility can"),
        ({"volatility": None, "price": 39.99}, "up to 1000%"),
        ({"volatility": None, "price": 1, "exercise": "european"}, "at zero volatility"),
        ({"volatility": None, "price": 5, "expiry": 0}, "expires now"),
        (
            {"volatility": "900%", "expiry": 90, "rate": -0.01, "dividend_yield": -0.02},
            "too large for a grid",
        ),
    ],
)
def test_a_bad_row_spoils_only_itself(cells, cause):
    good = {"volatility": 0.2}
    first, bad, last = json_rows(chain(rows=[good, good | cells, good], defaults=PUT))
    assert cause in bad["error"]
    assert (bad["price"], bad["delta"]) == (None, None)
    assert first["error"] is last["error"] is None
    assert first["price"] == last["price"] == pytest.approx(4.486674, abs=2e-5)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"rows": []}, "/rows: .*at least one"),
        ({"defaults": {}}, "/rows: Needs 'type', 'spot'"),
        ({"rows": [{"id": 1}]}, "'volatility' or 'price'"),
        ({"rows": [{"vol": 0.2, "dividend_yeild": 0.1}]}, "looks like 'dividend_yield'"),
        ({"dividends": [{"underlying": "A", "time": 0.5, "amount": 1}]}, "/dividends: .*'underlying'"),
        ({"dividends": [{"time": 0.5, "amount": -1}]}, "/dividends: In row 1, 'amount'"),
        ({"defaults": PUT | {"dividends": [{"time": None, "amount": 1}]}}, "/defaults/dividends: In row 1"),
        ({"defaults": PUT | {"rate": [{"time": 1, "rate": 3.4}]}}, "/defaults/rate: In row 1, 'rate' is 3.4"),
        (
            {"defaults": PUT | {"rate": {"time": [1, 1], "rate": [0, 0]}}},
            "/defaults/rate: In row 2, the matur",
        ),
        ({"defaults": PUT | {"rate": [{"tenor": "3M", "rate": 0}]}}, "/defaults/rate: .*valuation_date"),
        ({"defaults": PUT | {"rate": {"times": [1], "rate": [0]}}}, "/defaults/rate/rates: Field required"),
        ({"defaults": PUT | {"rate": []}}, "/defaults/rate: The curve has no rows"),
        ({"defaults": PUT | {"expiry": "2027-06-18"}}, "/defaults/expiry"),
    ],
)
def test_what_spoils_every_row_is_refused(fields, cause):
    with pytest.raises(InputError, match=cause):
        chain(**{"rows": [{"volatility": 0.2}], "defaults": PUT} | fields)


@pytest.mark.parametrize(
    "ids",
    [
        [None, '},{"id":\n],"error_count":', "é},{", *map(str, range(2997))],
        range(2**60, 2**60 + 3000),
        [None, *range(2999)],
        ["a", *range(2999)],
    ],
    ids=range(4),
)
def test_many_rows_are_written_and_read_as_few_are(ids):
    rows = contracts(3000, 7, lowest_rate=0) | {"id": ids}
    rows["spot"][2500] = -1
    result = chain(rows=rows)
    assert json_rows(result) == result.model_dump()["rows"]
    assert stored(result).model_dump() == result.model_dump()
    assert stored(result).rows.id.tolist() == list(ids)
    np.testing.assert_array_equal(stored(result).table()["gamma"], result.rows.gamma)


def test_the_schema_describes_rows():
    for mode in ("validation", "serialization"):
        rows = str(ChainPrices.model_json_schema(mode=mode))
        assert "'type': 'array'" in rows
        assert "ChainRow" in rows
    assert "oneOf" not in str(ChainRequest.model_json_schema())
    assert ChainRequest.parse({"rows": [{"volatility": 0.2}], "defaults": PUT}).is_quick()
    assert not ChainRequest.parse({"rows": {"dataset": "abc"}}).is_quick()
