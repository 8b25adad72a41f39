from datetime import date

import numpy as np
import orjson
import pytest

from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.markets.dates import year_fractions
from solvers.options.payoffs import exercise_values
from solvers.options.resolve import OptionRequest, resolve
from tests.solvers.options.requests import CURVE, request

PATHS = {"type": "paths", "times": [0, 0.5, 1], "values": [[1, 2, 3], [1, 4, 5]], "rate": 0.0}
BASKET = {"spot": [90, 110, 100]}


def on(kind, **more):
    return {"type": "call", "strike": 100, "on": kind, **more}


def resolved(fields, **more):
    """Resolve a request that has been through JSON, as the service's have."""
    dumped = to_json(OptionRequest.parse(fields | more).model_dump())
    return resolve(OptionRequest.parse(orjson.loads(dumped)))


@pytest.mark.parametrize(
    ("day_count", "start", "end", "years"),
    [
        ("act_365", "2027-01-04", "2028-01-04", 1.0),
        ("act_360", "2027-01-04", "2028-01-04", 365 / 360),
        ("act_act", "2003-11-01", "2004-05-01", 61 / 365 + 121 / 366),
        ("30_360", "2027-01-31", "2027-03-31", 60 / 360),
        ("30_360", "2027-01-15", "2027-03-31", 76 / 360),
        ("30e_360", "2027-01-15", "2027-03-31", 75 / 360),
    ],
)
def test_day_counts(day_count, start, end, years):
    ends = np.array([end], dtype="datetime64[D]")
    assert year_fractions(date.fromisoformat(start), ends, day_count)[0] == pytest.approx(years, abs=1e-15)


def test_dates_resolve_everywhere_and_past_ones_drop_out():
    fields = request(
        expiry="2028-01-04",
        exercise={"type": "bermudan", "times": ["2027-07-05", "2026-07-05", "2027-07-05"]},
        rate={"times": ["2027-01-04", "2029-01-03"], "rates": [0.02, 0.04]},
        dividends=[
            {"time": day, "amount": 1} for day in ("2026-12-01", "2027-03-18", "2027-03-18", "2029-01-01")
        ],
    )
    deal = resolved(fields, valuation_date="2027-01-04")
    assert deal.exercise_times.tolist() == [182 / 365, 1.0]
    assert (deal.dividends.times.tolist(), deal.dividends.amounts.tolist()) == ([0.2], [2.0])
    assert deal.curve.discount(1.0) == pytest.approx(np.exp(-0.03))


def test_forward_range_matches_differences_of_the_interest():
    curve = resolved(request(rate=CURVE)).curve
    times = np.linspace(0, 2, 200_001)
    forwards = np.diff(curve.interest(times)) / np.diff(times)
    assert curve.forward_range(2.0) == pytest.approx((forwards.min(), forwards.max()), abs=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        PATHS["values"],
        {"path": ["a", "b"], "t0": [1, 1], "t1": [2, 4], "t2": [3, 5]},
        [{"path": p, "time": t / 2, "s": PATHS["values"][p][t]} for t in (2, 0, 1) for p in (0, 1)],
    ],
)
def test_paths_come_in_any_layout(values):
    deal = resolved(request(**PATHS | {"values": values}))
    assert deal.path_values[..., 0].tolist() == PATHS["values"]


def test_a_first_path_is_not_lost_as_a_header():
    def columns(*names):
        return request(**PATHS | {"values": dict(zip(names, [[1, 1], [2, 4], [3, 5]], strict=True))})

    for names in (("0", "0.5", "1"), ("1", "2", "3")):
        assert resolved(columns(*names)).path_values[..., 0].tolist() == PATHS["values"]
    with pytest.raises(InputError, match="first row holds prices"):
        resolved(columns("1.00", "1.09", "1.08"))


def test_paths_in_a_dataset_wait_to_be_checked():
    assert OptionRequest.parse(request(**PATHS | {"values": {"dataset": "abc"}})).market.awaits_dataset


@pytest.mark.parametrize(
    ("payoff", "value"),
    [
        (on("max"), 21),
        (on("min"), 0),
        (on("mean"), 2 / 3),
        (on("geometric_mean", type="put"), 100 - (81 * 121 * 100) ** (1 / 3)),
        (on("weighted_sum", weights=[1, -1, 0], strike=-50), 10),
        ({"type": "formula", "formula": "s[1] - s[0] - t"}, 39),
    ],
)
def test_basket_payoffs(payoff, value):
    deal = resolved(request(payoff, **BASKET))
    assert exercise_values(deal.payoff, np.array([[81.0, 121, 100]]), 1.0) == pytest.approx([value])


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        (request(expiry="2028-01-04"), "/option/expiry"),
        (request(expiry="4 January"), "/option/expiry"),
        (request(expiry=-1), "/option/expiry"),
        (request(strike=-1), "/option/payoff/strike"),
        (request(exercise={"type": "bermudan"}), "/option/exercise"),
        (request(exercise={"type": "bermudan", "times": [0.5, 2]}), "/option/exercise/times/1"),
        (request(exercise={"type": "american", "earliest": 2}), "/option/exercise/earliest"),
        (request(volatility=20), "/market/volatility"),
        (request(rate=-50, expiry=10), "/market/rate"),
        (request(rate={"times": [1, 1], "rates": [0, 0]}), "/market/rate/times/1"),
        (request(rate={"times": [1, 2], "rates": [0]}), "/market/rate/rates"),
        (request(dividends=[{"time": 0.5, "amount": 50}], dividend_model="escrowed"), "/market/dividends"),
        (request(**BASKET), "/option/payoff/on"),
        (request(on("weighted_sum"), **BASKET), "/option/payoff/weights"),
        (request(on("weighted_sum", weights=[1]), **BASKET), "/option/payoff/weights"),
        (request(on("max"), **BASKET, volatility=[0.1, 0.2]), "/market/volatility"),
        (request(on("max"), **BASKET, correlation=-0.6), "/market/correlation"),
        (request(on("max"), **BASKET, correlation=[[1, 0], [0, 1]]), "/market/correlation"),
        (request(on("max"), spot=[1, 1], correlation=[[1, 0.5], [0, 1]]), "/market/correlation"),
        (request(on("max"), **BASKET, dividends=[{"time": 0.5, "amount": 1}]), "/market/dividends/0"),
        (request(on("running_average", average={"since": -1})), "/option/payoff/average/value"),
        (request(on("running_average", average={"since": 0.5})), "/option/payoff/average/since"),
        (request({"type": "formula", "formula": "x - 1"}), "/option/payoff/formula"),
        (request(expiry=2, **PATHS), "/market/times"),
        (request(exercise={"type": "bermudan", "count": 3}, **PATHS), "/market/times"),
        (request(**PATHS | {"times": [0, 1]}), "/market/values"),
        (request(**PATHS | {"values": [[1, 2, 3], [1, 2]]}), "/market/values"),
        (
            request(**PATHS | {"values": {"path": [0, 0, 0, 1], "time": [0, 1, 2, 0], "s": [1] * 4}}),
            "/market/values",
        ),
    ],
)
def test_bad_requests_are_refused_by_field(fields, pointer):
    with pytest.raises(InputError) as refusal:
        OptionRequest.parse(fields)
    assert refusal.value.faults[0].pointer == pointer
