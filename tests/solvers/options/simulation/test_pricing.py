import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.core.threads import using_threads
from solvers.options import PriceRequest, price
from tests.solvers.options.requests import AMERICAN, CURVE, EUROPEAN, GREEKS, greek_values, request, stored
from tests.solvers.options.simulation.deals import (
    HESTON,
    HESTON_PUT,
    TWO_ASSET_MAX_CALL,
    agrees,
    bermudan,
    exact,
    geometric_put,
    heston_european_put,
    max_call,
    on,
    simulated,
)

WILD_HESTON = HESTON | {"variance": 0.09, "mean_reversion": 0.5, "vol_of_vol": 1, "correlation": 0.7}
QUARTERLY = request(exercise=bermudan(4))
DIVIDENDS = [{"time": 0.3, "amount": 1.5}, {"time": 0.75, "amount": 1.5}]
ONE_ASSET = {
    "bermudan": request(exercise=bermudan(50)),
    "many dates": request(exercise=bermudan(600)),
    "european": request(exercise=EUROPEAN),
    "american": request(),
    "near the boundary": request(spot=33.5),
    "window": request(exercise={"type": "american", "earliest": 0.5}),
    "call": request("call", spot=44, dividend_yield=0.08),
    "call that is never exercised": request("call"),
    "two boundaries": request(expiry=3, volatility=0.1, rate=-0.01, dividend_yield=-0.04),
    "curve": request(expiry=2, rate=CURVE),
    "dividends": request("call", spot=42, dividends=DIVIDENDS),
    "dividend on a date": request(exercise=bermudan(4), dividends=DIVIDENDS),
    "escrowed dividends": request(dividends=DIVIDENDS, dividend_model="escrowed"),
    "far out of the money": request(spot=100, exercise=bermudan(10)),
    "no volatility": request(volatility=0, dividend_yield=0.07, expiry=5),
}


@pytest.mark.parametrize("fields", ONE_ASSET.values(), ids=ONE_ASSET)
def test_one_asset_agrees_with_methods_that_do_not_sample(fields):
    result, value = simulated(fields), exact(fields)
    assert result.converged
    assert result.std_error <= max(2.01e-4 * value, 1e-4)
    assert agrees(result, value, within=2e-4)


@pytest.mark.parametrize(("fields", "value"), [(request(spot=20), 20), (request(expiry=0), 4)])
def test_exercise_now_is_exact(fields, value):
    result = simulated(fields, greeks=True)
    assert (result.price, result.std_error) == (value, 0)
    assert result.greeks.delta.value == pytest.approx(-1)
    assert result.exercise_probabilities.probabilities[0] == 1


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_prices_scale_with_money(scale):
    scaled = simulated(request(strike=40 * scale, spot=36 * scale, exercise=bermudan(4)))
    assert agrees(scaled, exact(QUARTERLY) * scale)


@pytest.mark.parametrize(
    "method",
    [
        {"type": "tsitsiklis_van_roy"},
        {"type": "tsitsiklis_van_roy", "regressor": {"type": "polynomial", "degree": 6}},
        {"out_of_sample": False},
        {
            "out_of_sample": False,
            "paths": 50_001,
            "control_variate": False,
            "regressor": {"type": "polynomial"},
        },
        {"control_variate": False, "antithetic": False, "quasi_random": False, "paths": 200_000},
        {"exercise_rule": "logistic"},
        {"exercise_rule": "logistic", "regressor": {"type": "laguerre"}},
        {"regressor": {"type": "polynomial", "fit": "huber"}},
        *(
            {"regressor": {"type": kind}}
            for kind in ("kernel_basis", "nearest_neighbors", "local_polynomial")
        ),
    ],
    ids=str,
)
def test_every_setting_prices_the_put(method):
    result = stored(simulated(QUARTERLY, **method))
    assert agrees(result, exact(QUARTERLY), within=0.003)
    assert result.paths == method.get("paths", result.paths)
    assert result.act([30, 39], 0.5).actions == ["stop", "continue"]


def test_a_geometric_basket_is_one_asset():
    basket, single = geometric_put(6, bermudan(10))
    assert agrees(simulated(basket), exact(single), within=2e-4)


def test_the_two_asset_max_call():
    assert agrees(simulated(max_call(2), target_std_error=0.005), TWO_ASSET_MAX_CALL)


@pytest.mark.parametrize("underlying", ["max", "min", "mean"])
def test_perfectly_correlated_assets_are_one(underlying):
    fields = request(on(underlying, "put", 40), exercise=bermudan(4), spot=[36] * 3, correlation=1)
    assert agrees(simulated(fields, paths=20_000), exact(QUARTERLY), within=0.002)


@pytest.mark.parametrize(
    "payoff", [on("weighted_sum", strike=0, weights=[1, -1]), {"type": "formula", "formula": "s[0] - s[1]"}]
)
def test_an_option_to_exchange_is_a_call_in_units_of_the_other_asset(payoff):
    market = {"spot": [42, 40], "volatility": [0.3, 0.2], "dividend_yield": [0.1, 0.03], "correlation": 0.5}
    call = request("call", exercise=bermudan(5), spot=42, volatility=0.07**0.5, rate=0.03, dividend_yield=0.1)
    result = simulated(request(payoff, exercise=bermudan(5), **market), paths=60_000)
    assert agrees(result, exact(call), within=0.003)


def test_the_martingale_of_a_ranked_basket_has_mean_zero():
    market = {
        "volatility": [0, 0.1, 0.2, 0.3, 0.4, 0.5],
        "correlation": 0.3,
        "spot": [110, 90, 100, 95, 105, 80],
    }
    controlled, plain = (
        simulated(request(on("max"), exercise=EUROPEAN, **market), paths=2**18, control_variate=flag)
        for flag in (True, False)
    )
    assert agrees(controlled, plain.price, within=4 * plain.std_error)


@pytest.mark.parametrize("assets", [10, 50])
def test_a_european_max_call_on_independent_assets_is_one_integral(assets):
    def chance_above(level):
        return 1 - norm.cdf((np.log(level / 100) - 0.04) / 0.2) ** assets

    result = simulated(request(on("max"), exercise=EUROPEAN, spot=[100] * assets), paths=2**18)
    assert agrees(result, np.exp(-0.06) * quad(chance_above, 100, 600)[0])


def test_the_american_heston_put():
    assert agrees(simulated(request(strike=10, expiry=0.25, **HESTON), paths=30_000), HESTON_PUT, within=1e-4)


@pytest.mark.parametrize(
    "changes", [{}, {"long_run_variance": 0.04, "mean_reversion": 1, "correlation": -0.7}]
)
def test_heston_agrees_with_its_characteristic_function_with_or_without_fellers_condition(changes):
    market = HESTON | changes
    result = simulated(request(strike=10, exercise=EUROPEAN, **market), paths=60_000)
    assert agrees(result, heston_european_put(market, 10, 1.0))


def test_heston_without_vol_of_vol_is_black_scholes():
    market = HESTON | {"spot": 36, "rate": 0.06, "variance": 0.04, "long_run_variance": 0.04, "vol_of_vol": 0}
    assert agrees(simulated(request(exercise=bermudan(4), **market), paths=30_000), exact(QUARTERLY), 1e-3)


def test_a_european_asian_call_has_linetskys_value():
    fields = request(on("running_average", strike=2), exercise=EUROPEAN, spot=2, rate=0.05, volatility=0.5)
    assert agrees(simulated(fields, paths=50_000), 0.246416)


@pytest.mark.parametrize(("since", "past"), [(-1.0, 30 * 0.5), (0.5, 0)])
def test_an_average_may_have_begun_or_be_yet_to_begin(since, past):
    payoff = on("running_average", strike=0, average={"since": since, "value": 30})
    mean = past + 36 * (np.exp(0.06) - np.exp(0.06 * max(since, 0))) / 0.06 / (1 - since)
    assert agrees(simulated(request(payoff, exercise=EUROPEAN), paths=8192), np.exp(-0.06) * mean, 1e-4)


def test_a_formula_may_be_discontinuous():
    digital = request({"type": "formula", "formula": "where(s > 40, 1, 0)"}, exercise=EUROPEAN)
    assert agrees(simulated(digital), np.exp(-0.06) * norm.cdf((np.log(0.9) + 0.04) / 0.2))


@pytest.mark.parametrize("name", ["american", "dividend on a date"])
def test_greeks_agree_with_methods_that_do_not_sample(name):
    sampled, reference = (
        simulated(ONE_ASSET[name], greeks=True, paths=40_000),
        price(**ONE_ASSET[name], greeks=True),
    )
    for greek in GREEKS:
        estimate, value = getattr(sampled.greeks, greek), getattr(reference.greeks, greek).value
        assert estimate.std_error < 0.1 * abs(value)
        assert estimate.value == pytest.approx(value, abs=4 * estimate.std_error), greek


def test_greeks_are_not_biased_by_the_fitted_rule():
    fields = request()
    vega = price(**fields, greeks=True).greeks.vega.value
    estimates = [simulated(fields, True, seed, paths=2**16).greeks.vega for seed in (2, 3)]
    assert abs(sum((estimate.value - vega) / estimate.std_error for estimate in estimates)) < 3 * 2**0.5


def test_greeks_are_not_biased_by_the_length_of_their_steps():
    fields = request(spot=60, exercise=EUROPEAN)
    sampled, reference = simulated(fields, greeks=True), price(**fields, greeks=True)
    assert greek_values(sampled) == pytest.approx(greek_values(reference), rel=1e-4)


@pytest.mark.parametrize(
    "method",
    [{}, {"control_variate": False}, {"out_of_sample": False}, {"type": "tsitsiklis_van_roy"}],
    ids=str,
)
def test_exercise_at_expiry_is_counted_whatever_the_control(method):
    chances = simulated(request(exercise=EUROPEAN), paths=20_000, **method).exercise_probabilities
    assert chances.probabilities == pytest.approx([norm.cdf((np.log(40 / 36) - 0.04) / 0.2)], abs=0.005)


def test_the_standard_error_holds_where_few_paths_are_paid():
    def chance_above(level):
        return 1 - norm.cdf((np.log(level / 100) - 0.04) / 0.2) ** 2

    fields = request(on("max", strike=230), exercise=EUROPEAN, spot=[100, 100])
    value = np.exp(-0.06) * quad(chance_above, 230, 900)[0]
    assert all(agrees(simulated(fields, seed=seed), value) for seed in range(10))


def test_a_basket_has_greeks_by_asset():
    basket, single = geometric_put(3, bermudan(4))
    deltas = simulated(basket, greeks=True, paths=20_000).greeks.delta
    share = price(**single, greeks=True).greeks.delta.value / 3
    assert [delta.value for delta in deltas] == pytest.approx([share] * 3, abs=0.002)


def test_hestons_vega_is_per_unit_of_todays_volatility():
    vega = simulated(
        request(strike=10, expiry=0.25, exercise=EUROPEAN, **HESTON), True, paths=20_000
    ).greeks.vega
    up, down = (heston_european_put(HESTON | {"variance": level**2}, 10, 0.25) for level in (0.251, 0.249))
    assert vega.value == pytest.approx((up - down) / 0.002, abs=4 * vega.std_error + 0.002)


def test_the_stored_rule_decides_and_values_like_the_exact_one():
    spots, result, reference = [5, 25, 31, 37, 41, 50, 300], stored(simulated(request())), price(**request())
    for time in (0, 0.37, 1):
        fitted, true = result.act(spots, time), reference.act(spots, time)
        assert fitted.actions == true.actions
        assert fitted.values == pytest.approx(true.values, abs=0.03)
    edges = np.interp(result.boundary.times, reference.boundary.times, reference.boundary.upper)
    assert np.median(np.abs(result.boundary.upper - edges)) < 0.5


def test_a_bermudan_rule_stops_only_on_its_dates():
    result = stored(simulated(max_call(2), paths=20_000))
    assert result.act([[170, 80], [150, 150], [90, 90]], 1).actions == ["stop", "continue", "continue"]
    assert result.act([[170, 80]], 1.1).actions == ["continue"]
    assert 0 < result.exercise_probabilities.probabilities.sum() < 1
    for state in (170, [170, -1]):
        with pytest.raises(InputError, match="/states/0"):
            result.act([state], 1)


def test_threads_change_no_number():
    def dumped(threads):
        with using_threads(threads):
            return simulated(max_call(3), paths=40_000, out_of_sample=False).dump()

    assert dumped(1) == dumped(2)


def test_a_hopeless_target_ends_unconverged():
    result = simulated(
        request({"type": "formula", "formula": "40 - s"}, exercise=EUROPEAN), target_std_error=1e-300
    )
    assert not result.converged
    assert agrees(result, exact(request(exercise=EUROPEAN)), within=1e-5)


@pytest.mark.parametrize(
    ("fields", "method", "pointer"),
    [
        (QUARTERLY, {"paths": 1000, "target_std_error": 0.1}, "/method/paths"),
        (QUARTERLY, {"paths": 10**9, "out_of_sample": False}, "/method/paths"),
        (QUARTERLY, {"exercise_rule": "logistic", "regressor": {"type": "kernel"}}, "/method/regressor"),
        (request({"type": "formula", "formula": "exp(s)"}), {}, "/option/payoff/formula"),
        (request(rate=50), {}, "/market/rate"),
        (request("call", volatility=5, dividend_yield=0.05), {}, "too rare"),
        (request({"type": "formula", "formula": "s - 10"}, expiry=3, **WILD_HESTON), {}, "infinite variance"),
    ],
)
def test_refusals(fields, method, pointer):
    with pytest.raises(InputError, match=pointer):
        simulated(fields, **method)


def test_the_size_is_known_before_the_work():
    def parsed(paths):
        return PriceRequest.parse(request(exercise=AMERICAN) | {"method": {"type": "lsm", "paths": paths}})

    assert parsed(1000).is_quick()
    assert not parsed(10**8).is_quick()
    with limited({"path_dates": 10**6}), pytest.raises(InputError, match="/method/paths"):
        parsed(10**6)


def test_a_wild_call_without_a_yield_is_priced():
    fields = request("call", volatility=5)
    assert simulated(fields).price == pytest.approx(exact(fields))


def test_a_heston_call_whose_price_has_no_variance():
    market = WILD_HESTON
    call, put = (
        simulated(request(kind, 10, 3, EUROPEAN, **market), paths=20_000) for kind in ("call", "put")
    )
    assert agrees(call, heston_european_put(market, 10, 3) + 10 - 10 * np.exp(-0.3))
    assert call.std_error < 0.005
    chances = [result.exercise_probabilities.probabilities[-1] for result in (call, put)]
    assert sum(chances) == pytest.approx(1, abs=0.01)
    assert stored(call).act([[10, 0.09]], 0).values[0] == pytest.approx(call.price, rel=0.05)


@pytest.mark.parametrize(("since", "past"), [(0, 0), (-1.0, 12 / 4), (1.0, 0)])
def test_an_asian_call_whose_price_has_no_variance_keeps_to_parity(since, past):
    market = WILD_HESTON | {"dividend_yield": 0.04}
    payoffs = [
        on("running_average", kind, 10, average={"since": since, "value": 12}) for kind in ("call", "put")
    ]
    call, put = (simulated(request(payoff, 10, 3, EUROPEAN, **market), paths=8192) for payoff in payoffs)
    mean = past + 10 * (np.exp(0.18) - np.exp(0.06 * max(since, 0))) / 0.06 / (3 - since)
    assert call.price - put.price == pytest.approx(np.exp(-0.3) * (mean - 10), abs=1e-4)
    assert stored(call).act([[10, 0.09, 12 if past else 10]], 0).values[0] == pytest.approx(
        call.price, rel=0.05
    )


def test_a_capped_formula_is_priced_where_the_price_has_no_variance():
    spread = request({"type": "formula", "formula": "min(s - 10, 5)"}, 10, 3, EUROPEAN, **WILD_HESTON)
    low, high = (heston_european_put(WILD_HESTON, strike, 3) for strike in (10, 15))
    assert agrees(simulated(spread, paths=8192), low - high + 5 * np.exp(-0.3))


def test_an_early_heston_call_equals_the_put_under_the_share_measure():
    market = HESTON | {"vol_of_vol": 1, "mean_reversion": 1.5, "correlation": 0.7, "dividend_yield": 0.15}
    mirrored = market | {
        "mean_reversion": 0.8,
        "long_run_variance": 0.16 * 1.5 / 0.8,
        "correlation": -0.7,
        "rate": 0.15,
        "dividend_yield": 0.1,
    }
    call = simulated(request("call", 10, 3, bermudan(6), **market), paths=50_000)
    put = simulated(request("put", 10, 3, bermudan(6), **mirrored), paths=50_000)
    assert call.rule.scaled.nets_forward
    assert agrees(call, put.price, within=4 * put.std_error)


def test_a_cubic_loses_little_on_many_dates():
    fields = request(exercise=bermudan(50))
    result = simulated(fields, regressor={"type": "polynomial", "degree": 3})
    assert agrees(result, exact(fields), within=0.001)
