import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.core.estimates import quantile
from solvers.core.threads import using_threads
from solvers.options import OptionBoundsRequest
from solvers.options.payoffs import exercise_values
from solvers.options.resolve import resolve
from solvers.options.simulation.allowance import WaitingBonus
from solvers.options.simulation.grid import make_grid
from solvers.options.simulation.rewards import StrikeReward
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.stopping import path_budget
from solvers.stopping.sampling import GROUPS
from tests.solvers.options.requests import AMERICAN, CURVE, EUROPEAN, request, stored
from tests.solvers.options.simulation.deals import (
    HESTON,
    HESTON_PUT,
    TWO_ASSET_MAX_CALL,
    bermudan,
    bounded,
    exact,
    geometric_put,
    heston_european_put,
    holds,
    max_call,
    on,
    simulated,
)

PUT = request(exercise=bermudan(50))
SURE = 0.9999
ONE_ASSET = {
    "bermudan": (PUT, 0.005),
    "european": (request(exercise=EUROPEAN), None),
    "expiring": (request(expiry=0), None),
    "no volatility": (request(volatility=0, exercise=bermudan(4)), None),
    "american": (request(), 0.03),
    "exercised now": (request(spot=25), 0.1),
    "call": (request("call", spot=44, dividend_yield=0.08), 0.05),
    "negative rates": (request(volatility=0.1, rate=-0.01, dividend_yield=-0.04), 0.05),
    "curve": (request(rate=CURVE), 0.05),
    "dividend": (request("call", spot=42, dividends=[{"time": 0.6, "amount": 3}]), 0.02),
    "escrow": (request(dividends=[{"time": 0.6, "amount": 1}], dividend_model="escrowed"), 0.05),
}


@pytest.mark.parametrize(("fields", "width"), ONE_ASSET.values(), ids=ONE_ASSET)
def test_the_interval_holds_the_exact_value_and_is_as_narrow_as_asked(fields, width):
    result, value = stored(bounded(fields, target_width=width, confidence=SURE)), exact(fields)
    assert holds(result, value)
    assert result.converged
    assert result.interval[1] - result.interval[0] <= (width or 0.002 * value)
    assert result.gap.value == pytest.approx(result.upper.value - result.lower.value, abs=1e-9)


def test_a_put_is_exercised_however_deep_in_the_money():
    result = stored(bounded(PUT, target_width=0.005))
    assert not result.boundary.lower.any()
    for time in result.times.exercise:
        assert result.act([0, 10, 18, 28, 41], time).actions == ["stop"] * 4 + ["continue"]


def test_the_martingales_are_ordered_by_what_they_know():
    value = exact(PUT)
    results = [
        bounded(PUT, martingale={"type": kind}, confidence=SURE)
        for kind in ("policy", "value_function", "none")
    ]
    assert all(holds(result, value) for result in results)
    assert [result.upper.value - value for result in results] == pytest.approx(
        [0, 0, 3.25], rel=0.05, abs=0.01
    )
    assert not results[2].converged


def test_a_spoiled_rule_widens_the_interval_and_still_brackets_the_value():
    constant = {"type": "polynomial", "degree": 0}
    result = bounded(max_call(2), regressor=constant, target_width=0.5, confidence=SURE)
    assert result.lower.value < TWO_ASSET_MAX_CALL - 0.1
    assert holds(result, TWO_ASSET_MAX_CALL)


def test_the_max_call_on_one_thread_and_on_two():
    results = []
    for threads in (1, 2):
        with using_threads(threads):
            results.append(bounded(max_call(2), target_width=0.05, confidence=SURE))
    assert results[0].dump() == results[1].dump()
    assert holds(results[0], TWO_ASSET_MAX_CALL)
    assert stored(results[0]).act([[170, 80], [90, 90]], 1).actions == ["stop", "continue"]


def test_unequal_volatilities_leave_a_small_gap():
    result = bounded(max_call(5, volatility=[0.08, 0.16, 0.24, 0.32, 0.4]), target_width=0.1)
    assert result.converged
    assert 0 < result.gap.value < 0.04


@pytest.mark.parametrize(
    ("fields", "unreduced"),
    [(request(spot=55), 40 * 0.06), (request("call", spot=28, rate=0.02, dividend_yield=0.06), 28 * 0.06)],
)
def test_the_allowance_shrinks_out_of_the_money_and_still_covers_the_grid(fields, unreduced):
    result = bounded(fields, target_width=0.01, confidence=SURE)
    dates = len(result.exercise_probabilities.times) - 1
    on_grid = fields | {"option": fields["option"] | {"exercise": bermudan(dates)}}
    assert exact(fields) - exact(on_grid) < result.allowance < 0.1 * unreduced / dates
    assert holds(result, exact(fields))
    assert result.converged


@pytest.mark.parametrize("martingale", ["policy", "value_function", "none"])
def test_the_allowance_covers_an_exercise_time_that_falls_between_dates(martingale):
    # Without noise, the best time is where the yield on the price has fallen to the interest on the strike.
    fields = request(expiry=20, spot=40, volatility=0, rate=0.1, dividend_yield=0.5)
    best = np.log(5) / 0.4
    value = 40 * (np.exp(-0.1 * best) - np.exp(-0.5 * best))
    result = bounded(fields, target_width=1, martingale={"type": martingale})
    assert result.lower.value < value - 0.01
    assert holds(result, value)
    assert result.allowance == pytest.approx(result.gap.value, abs=1e-3)


@pytest.mark.parametrize(
    ("payoff", "spots"),
    [
        (on("weighted_sum", strike=-3, weights=[1, -1]), [40, 42]),
        (on("mean", "put", 45), [40, 42]),
        (on("max", strike=35), [40, 39.9]),
        (on("min", "put", 45), [40, 40.1]),
        (on("geometric_mean", strike=35), [40, 42]),
    ],
    ids=lambda value: value["on"] if isinstance(value, dict) else "",
)
def test_the_bonus_makes_up_for_waiting_at_any_time_in_a_step(payoff, spots):
    rng = np.random.default_rng(0)
    for _ in range(10):
        rate, *yields = rng.uniform(-0.1, 0.3, 3)
        fields = request(payoff, spot=spots, volatility=0, rate=rate, dividend_yield=yields)
        deal = resolve(OptionBoundsRequest.parse(fields))
        scaled, times = ScaledDeal.of(deal, make_grid(deal, 1), controlled=False), np.linspace(0, 1, 21)
        prices = spots * np.exp(np.outer(times, rate - np.array(yields)))
        states = (prices[-1:].T / scaled.price_unit).astype(np.float32)
        waited = StrikeReward(scaled, deal.payoff)(1, states) + WaitingBonus(deal, scaled)(1, states)
        best = (np.exp(-rate * times) * exercise_values(deal.payoff, prices, times)).max()
        assert max(waited[0] * scaled.money_unit, 0) >= best - 1e-4


def test_hestons_steps_follow_the_width_and_their_bias_is_in_the_interval():
    fields = request(strike=9, expiry=0.25, exercise=EUROPEAN, **HESTON)
    result, coarse = bounded(fields, confidence=SURE), bounded(fields, target_width=0.1, confidence=SURE)
    assert holds(result, heston_european_put(HESTON, 9, 0.25))
    assert len(result.rule.scaled.times) > 2 * len(coarse.rule.scaled.times)
    reach = quantile(SURE, GROUPS)
    assert coarse.interval[0] < coarse.lower.value - reach * coarse.lower.std_error - 2e-4
    assert coarse.interval[1] > coarse.upper.value + reach * coarse.upper.std_error + 2e-4


def test_a_default_width_gets_less_work_than_one_that_is_asked_for(monkeypatch):
    monkeypatch.setattr(path_budget, "_MOST_WORK", 1e7)
    fields = request(on("max", strike=130), exercise=bermudan(3), spot=[100, 100])
    by_default = bounded(fields)
    asked = bounded(fields, target_width=0.002 * by_default.lower.value)
    assert not by_default.converged
    assert 3 * by_default.paths < asked.paths


def test_american_baskets_and_heston_have_an_allowance():
    basket, single = geometric_put(3, AMERICAN)
    assert holds(bounded(basket, target_width=0.1, confidence=SURE), exact(single))
    assert holds(
        bounded(request(strike=10, expiry=0.25, **HESTON), target_width=0.01, confidence=SURE), HESTON_PUT
    )
    twins = request(on("max", strike=40), spot=[44, 44], correlation=1, dividend_yield=0.08)
    result = bounded(twins, target_width=0.2, confidence=SURE)
    assert holds(result, exact(ONE_ASSET["call"][0]))
    assert 0 < result.allowance < 0.2


@pytest.mark.parametrize(
    "fields",
    [
        request(on("running_average")),
        request(on("min"), spot=[100, 100]),
        request({"type": "formula", "formula": "40 - s"}),
    ],
)
def test_american_exercise_is_refused_where_no_allowance_is_proven(fields):
    with pytest.raises(InputError, match=r"/option/exercise.*bermudan"):
        bounded(fields)


def test_a_binomial_market_is_refused():
    with pytest.raises(InputError, match="solved exactly"):
        bounded(request(type="binomial", spot=40, up=1.1, period=0.25, rate=0.05))


@pytest.mark.slow
def test_the_standard_error_of_a_price_is_honest():
    value, results = exact(PUT), [simulated(PUT, seed=seed) for seed in range(200)]
    reach = quantile(0.95, GROUPS)
    assert sum(abs(result.price - value) <= reach * result.std_error for result in results) >= 185


@pytest.mark.slow
def test_the_interval_of_the_put_is_honest():
    value = exact(PUT)
    assert sum(holds(bounded(PUT, seed, target_width=0.005), value) for seed in range(200)) >= 185


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max-call", "spoiled max-call", "geometric basket", "heston"])
def test_intervals_are_honest(name):
    basket, single = geometric_put(5, bermudan(10))
    fields, value, settings = {
        "max-call": (max_call(2), TWO_ASSET_MAX_CALL, {}),
        "spoiled max-call": (
            max_call(2),
            TWO_ASSET_MAX_CALL,
            {"regressor": {"type": "polynomial", "degree": 1}, "target_width": 0.5},
        ),
        "geometric basket": (basket, exact(single), {}),
        "heston": (request(strike=10, expiry=0.25, **HESTON), HESTON_PUT, {"target_width": 0.008}),
    }[name]
    assert sum(holds(bounded(fields, seed, **settings), value) for seed in range(100)) >= 90
