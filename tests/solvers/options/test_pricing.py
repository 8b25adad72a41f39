import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.options import PriceRequest, price
from tests.solvers.options.requests import CURVE, EUROPEAN, greek_values, priced, request, stored

DIVIDEND = [{"time": 0.5, "amount": 7}]
HIGH = {"spot": 100, "volatility": 0.3, "rate": 0.05}
BINOMIAL = {"type": "binomial", "spot": 36, "up": 1.1, "period": 0.25, "rate": 0.06}


@pytest.mark.parametrize(
    ("fields", "value", "within", "method"),
    [
        (request(), 4.486674, 2e-6, "integral_equation"),
        (request(exercise=EUROPEAN), 3.844308, 1e-6, "closed_form"),
        (request(exercise={"type": "bermudan", "count": 50}), 4.47781, 3e-5, "finite_difference"),
        (request(exercise={"type": "american", "earliest": 0.75}), 4.093, 5e-4, "finite_difference"),
        (request(rate={"times": [0.5, 2], "rates": [0.06, 0.06]}), 4.486674, 2e-6, "integral_equation"),
        (request(expiry=0), 4, 0, "closed_form"),
        (request("call", 100, spot=100, volatility=0.25, rate=0.05), 12.335999, 1e-6, "closed_form"),
        (request("call", 80, 3, spot=100, volatility=0.03, rate=-0.05), 20, 0, "integral_equation"),
        (
            request("put", 120, 40, spot=100, volatility=0, rate=0.01, dividend_yield=0.5),
            108.980905,
            1e-6,
            "closed_form",
        ),
        (
            request("call", 100, spot=100, volatility=0.25, rate=0.1, dividend_yield=10),
            0.115937,  # The perpetual call, in closed form.
            2e-6,
            "integral_equation",
        ),
        (
            request("put", 100, 5, spot=10, rate=-0.005, dividend_yield=-0.05),
            90.138873,
            2e-4,
            "finite_difference",
        ),
        (request("call", 100, **HIGH, dividends=DIVIDEND), 11.3261, 2e-4, "finite_difference"),
        (request("put", 100, **HIGH, dividends=DIVIDEND), 13.3267, 2e-4, "finite_difference"),
        (
            request("put", 100, **HIGH, dividends=DIVIDEND, dividend_model="escrowed"),
            12.8790,
            2e-4,
            "finite_difference",
        ),
    ],
)
def test_auto_picks_a_method_that_meets_reference_values(fields, value, within, method):
    result = stored(price(**fields))
    assert (result.price, result.method) == (pytest.approx(value, abs=within), method)
    assert result.std_error is None
    assert result.error_estimate < 1e-3
    assert len(set(map(len, result.table().values()))) == 1


def test_european_greeks():
    expected = [-0.550452, 0.054965, 14.246923, -0.005058, -23.660568]
    assert greek_values(priced(exercise=EUROPEAN, greeks=True)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["put", "call"])
@pytest.mark.parametrize("exercise", ["american", "european"])
@pytest.mark.parametrize("model", ["spot_drop", "escrowed"])
def test_greeks_with_a_curve_and_dividends_match_bumped_prices(kind, exercise, model):
    def run(spot=100.0, volatility=0.3, shift=0.0, elapsed=0.0, greeks=False):
        # Time passes along the same forward rates, whose first is 3%.
        times = np.linspace(0.25, 1, 31)
        interest = np.interp(times, CURVE["times"], CURVE["rates"]) * times - 0.03 * elapsed
        curve = {"times": times - elapsed, "rates": interest / (times - elapsed) + shift}
        market = {"spot": spot, "volatility": volatility, "rate": curve, "dividend_yield": 0.01}
        paid = {"dividends": [{"time": 0.6 - elapsed, "amount": 3}], "dividend_model": model}
        return priced(kind, 102, 1 - elapsed, {"type": exercise}, greeks=greeks, **market, **paid)

    result = run(greeks=True)
    up, down = run(spot=101.0).price, run(spot=99.0).price
    bumped = [
        (up - down) / 2,
        up + down - 2 * result.price,
        (run(volatility=0.305).price - run(volatility=0.295).price) / 0.01,
        (run(elapsed=0.01).price - run(elapsed=-0.01).price) / 0.02,
        (run(shift=0.002).price - run(shift=-0.002).price) / 0.004,
    ]
    assert greek_values(result) == pytest.approx(bumped, rel=5e-3)


def test_the_boundary_is_where_the_option_falls_to_its_payoff():
    boundary = priced().boundary
    assert (np.diff(boundary.upper) > 0).all()
    assert (boundary.lower == 0).all()
    assert boundary.upper[-1] == 40
    edge = boundary.upper[0]
    assert priced(spot=edge - 0.01).price == 40 - (edge - 0.01)
    assert priced(spot=edge + 0.1).price > 40 - (edge + 0.1) + 1e-4


@pytest.mark.parametrize(("kind", "side"), [("put", "upper"), ("call", "lower")])
def test_a_grid_finds_the_same_boundary(kind, side):
    exact = priced(kind, dividend_yield=0.05).boundary
    grid = priced(kind, dividend_yield=0.05, dividends=[{"time": 0.01, "amount": 1e-9}]).boundary
    times = np.linspace(0.05, 0.95, 10)
    found, expected = (np.interp(times, edge.times, getattr(edge, side)) for edge in (grid, exact))
    assert found == pytest.approx(expected, rel=1.5e-3)


def test_negative_rates_give_two_boundaries():
    result = stored(priced("put", 100, spot=80, rate=-0.005, dividend_yield=-0.05))
    assert 10 < result.boundary.lower[0] < result.boundary.upper[0] < 80
    assert result.act([5, 40, 90]).actions == ["continue", "stop", "continue"]


def test_a_call_is_exercised_only_just_before_its_dividend():
    result = stored(priced("call", 100, **HIGH, dividends=DIVIDEND))
    assert result.boundary.times[np.isfinite(result.boundary.lower)] == pytest.approx([0.5, 1])
    assert result.act([150], 0.25).actions == ["continue"]
    assert result.act([100, 150], 0.5 - 1e-9).actions == ["continue", "stop"]
    assert result.act([150], 0.5).actions == ["continue"]


@pytest.mark.parametrize(
    ("kind", "terms", "within"),
    [
        ("put", {}, 1e-5),
        ("call", {"dividend_yield": 0.08}, 1e-5),
        ("call", {}, 1e-9),
        ("put", {"volatility": 0, "dividend_yield": 0.08}, 1e-9),
        ("put", {"exercise": EUROPEAN}, 1e-9),
        ("put", {"method": {"type": "lattice"}}, 3e-3),
        ({"type": "formula", "formula": "abs(s - 40)"}, {}, 3e-3),
    ],
)
def test_act_gives_the_value_of_the_option_that_is_left(kind, terms, within):
    spots = [20, 33, 38, 44, 70]
    answer = stored(priced(kind, **terms)).act(spots, 0.4)
    left = [priced(kind, expiry=0.6, spot=spot, **terms).price for spot in spots]
    assert answer.values == pytest.approx(left, abs=within)
    payoffs = [abs(spot - 40) for spot in spots]
    assert answer.actions == ["stop" if v == p else "continue" for v, p in zip(left, payoffs, strict=True)]


def test_act_takes_dates_and_keeps_to_the_exercise_dates():
    fields = request(expiry="2028-01-04", exercise={"type": "bermudan", "times": ["2027-07-05"]})
    result = stored(price(**fields, valuation_date="2027-01-04"))
    assert result.times.exercise.tolist() == [182 / 365, 1]
    assert result.act([25, 45], "2027-07-05").actions == ["stop", "continue"]
    assert result.act([25], "2027-07-06").actions == ["continue"]
    assert result.act([39, 41], 1).actions == ["stop", "continue"]
    assert result.act([[36]]).values == pytest.approx([result.price], abs=1e-4)


@pytest.mark.parametrize(
    ("states", "time", "pointer"),
    [
        ([36], 2, "/time"),
        ([36], True, "/time"),
        ([36], "2027-07-05", "/time"),
        ([36, "x"], 0, "/states/1"),
        ([[36, 1]], 0, "/states/0"),
        ([-1], 0, "/states/0"),
    ],
)
def test_act_refuses_what_it_cannot_read(states, time, pointer):
    with pytest.raises(InputError) as refusal:
        priced().act(states, time)
    assert refusal.value.faults[0].pointer == pointer


@pytest.mark.parametrize(
    ("fields", "pointer"),
    [
        (
            request({"type": "put", "strike": 1, "on": "running_average"}) | {"method": {"type": "lattice"}},
            "/method/type",
        ),
        (request({"type": "put", "strike": 1, "on": "running_average"}, **BINOMIAL), "/option/payoff/on"),
        (request(**BINOMIAL) | {"method": {"type": "lsm"}}, "/method/type"),
        (request(**BINOMIAL) | {"method": {"type": "lattice", "steps": 9}}, "/method/steps"),
        (request(**BINOMIAL | {"up": [1.1, 1.01]}), "/market/up/1"),
        (request(**BINOMIAL | {"up": 0.9}), "/market/up"),
        (request(**BINOMIAL | {"period": 0.3}), "/market/period"),
        (request(**BINOMIAL | {"period": 1e-6}), "/market/period"),
    ],
)
def test_a_method_that_does_not_fit_is_refused_at_once(fields, pointer):
    with pytest.raises(InputError) as refusal:
        PriceRequest.parse(fields)
    assert refusal.value.faults[0].pointer == pointer


def test_auto_simulates_what_no_grid_can_hold():
    # The geometric mean of three assets is one asset, with less variance and a yield that makes up for it.
    terms = {"exercise": {"type": "bermudan", "count": 4}}
    basket = request({"type": "put", "strike": 40, "on": "geometric_mean"}, spot=[36, 36, 36], **terms)
    result = stored(price(**basket, seed=1))
    exact = priced(volatility=(0.04 / 3) ** 0.5, dividend_yield=0.04 / 3, **terms).price
    assert (result.method, result.error_estimate) == ("lsm", None)
    assert result.price == pytest.approx(exact, abs=4 * result.std_error + 1e-3)
    assert result.act([[20] * 3, [50] * 3], 0.5).actions == ["stop", "continue"]
    assert sum(result.table()["exercise_probability"]) <= 1


def test_only_small_jobs_are_quick():
    assert PriceRequest.parse(request()).is_quick()
    assert PriceRequest.parse(request(**BINOMIAL)).is_quick()
    assert not PriceRequest.parse(request() | {"method": {"type": "lattice", "steps": 400_000}}).is_quick()


@pytest.mark.parametrize("seed", range(4))
def test_extreme_inputs_give_a_sound_price_or_a_refusal(seed):
    generator = np.random.default_rng(seed)

    def pick(*choices):
        return choices[generator.integers(len(choices))]

    for _ in range(25):
        kind, spot, strike = pick("put", "call"), pick(1e-12, 1, 100, 1e15), pick(0, 1e-300, 1, 100, 1e15)
        expiry = pick(0, 1e-300, 1e-8, 0.01, 0.1)
        fields = request(
            kind,
            strike,
            expiry,
            pick({"type": "american"}, {"type": "bermudan", "count": 3}, EUROPEAN),
            spot=spot,
            volatility=pick(0, 1e-300, 1e-6, 0.2, 10),
            rate=pick(-3, 0, 1e-300, 0.05, 3, CURVE),
            dividend_yield=pick(-3, 0, 0.05, 3),
            dividends=pick([], [], [{"time": expiry * pick(0.5, 1), "amount": pick(1e-300, 1, 1e15)}]),
        )
        method = pick({"type": "auto"}, {"type": "lattice", "steps": pick(1, 50)})
        result = stored(price(**fields, method=method, greeks=True))
        assert 0 <= result.price <= 1.4 * (spot if kind == "call" else strike) + 1e-9 * (spot + strike), (
            fields
        )
        assert np.isfinite([result.error_estimate, *greek_values(result)]).all(), fields
        assert np.isfinite(result.act([0, spot, 1e15], expiry / 2).values).all(), fields


def test_an_expiring_american_never_gains_from_passing_time():
    assert priced("put", 40, 0.0, EUROPEAN, greeks=True).greeks.theta.value == pytest.approx(40 * 0.06)
    assert priced("put", 40, 0.0, greeks=True).greeks.theta.value == 0
    assert priced("call", 30, 0.0, greeks=True).greeks.theta.value == pytest.approx(-30 * 0.06)


def test_a_volatility_that_the_drift_swamps_is_not_called_exact():
    power = 2 * 0.06 / 5e-5**2
    perpetual = 40 / (1 + power) * (power / (1 + power)) ** power
    result = priced(spot=40, volatility=5e-5)
    assert abs(result.price - perpetual) < result.error_estimate < 1e-6
    assert priced(spot=40, volatility=0).error_estimate == 0


def test_simulated_greeks_are_not_quick():
    terms = request(exercise={"type": "bermudan", "count": 5}) | {"method": {"type": "lsm", "paths": 10_000}}
    assert PriceRequest.parse(terms).is_quick()
    assert not PriceRequest.parse(terms | {"greeks": True}).is_quick()
