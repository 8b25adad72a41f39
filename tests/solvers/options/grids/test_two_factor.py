import numpy as np
import pytest

from solvers import options
from solvers.core.errors import InputError
from solvers.core.threads import using_threads
from solvers.options.resolve import resolve
from tests.solvers.options.grids.two_factor_draws import STRIKE, draw

HESTON = {
    "type": "heston",
    "spot": 100,
    "variance": 0.05,
    "mean_reversion": 2,
    "long_run_variance": 0.06,
    "vol_of_vol": 0.6,
    "correlation": -0.7,
    "rate": 0.04,
    "dividend_yield": 0.01,
}
PAIR = {
    "type": "black_scholes",
    "spot": [100, 95],
    "volatility": [0.25, 0.35],
    "dividend_yield": [0.06, 0.03],
    "correlation": 0.3,
    "rate": 0.04,
}
STEADY = HESTON | {"long_run_variance": 0.05, "vol_of_vol": 0}
SINGLE = {"type": "black_scholes", "spot": 100, "volatility": 0.05**0.5, "rate": 0.04, "dividend_yield": 0.01}
# PAIR's first asset, with its second as the unit of money.
RATIO = SINGLE | {"spot": 100 / 95, "volatility": 0.1325**0.5, "rate": 0.03, "dividend_yield": 0.06}
PUT, CALL = {"type": "put", "strike": 105}, {"type": "call", "strike": 100}


def formula(text):
    return {"type": "formula", "formula": text}


def priced(payoff, market, exercise="american", **fields):
    exercise = {"type": exercise} if isinstance(exercise, str) else exercise
    return options.price(
        option={"payoff": payoff, "expiry": 1, "exercise": exercise}, market=market, **fields
    )


def test_random_contracts_are_within_the_target_and_their_estimates():
    errors, estimates = np.zeros((2, 60))
    for seed in range(60):
        request, truth = draw(seed)
        result = options.price(**request)
        assert result.method == "finite_difference"
        errors[seed], estimates[seed] = abs(result.price - truth()), result.error_estimate
    assert errors.max() < 2e-5 * STRIKE
    assert np.mean(errors <= estimates) >= 0.95


@pytest.mark.parametrize(
    ("payoff", "market", "expected"), [(PUT, HESTON, 9.7327), (CALL | {"on": "max"}, PAIR, 16.7382)]
)
def test_americans_agree_with_quantlib(payoff, market, expected):
    result = priced(payoff, market)
    assert result.converged and result.std_error is None
    assert result.price == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("text", ["where(s > 110, 1, 0)", "min(s - 100, 20)", "10 - abs(s - 115)"])
def test_an_american_stops_exactly_at_a_jump_or_a_peak(text):
    result, single = priced(formula(text), STEADY), priced(formula(text), SINGLE)
    assert result.method == "finite_difference"
    assert abs(result.price - single.price) < result.error_estimate + single.error_estimate


def test_the_ridge_of_a_minimum():
    result, single = priced(CALL | {"on": "min", "strike": 0}, PAIR), priced(formula("min(s, 1)"), RATIO)
    assert abs(result.price - 95 * single.price) < result.error_estimate + 95 * single.error_estimate + 1e-9
    written, named = priced(formula("min(s) - 100"), PAIR), priced(CALL | {"on": "min"}, PAIR)
    assert written.price == pytest.approx(named.price, abs=1e-3)


def test_a_dividend_on_one_of_two_assets():
    paid = {"time": 0.4, "amount": 5}
    pair = priced(
        CALL | {"on": "weighted_sum", "weights": [0, 1]}, PAIR | {"dividends": [paid | {"asset": 1}]}
    )
    single = priced(
        CALL, SINGLE | {"spot": 95, "volatility": 0.35, "dividend_yield": 0.03, "dividends": [paid]}
    )
    assert pair.price == pytest.approx(single.price, abs=2e-3)


def test_greeks_agree_with_the_characteristic_function():
    grid, exact = (priced(payoff, HESTON, "european", greeks=True) for payoff in (formula("105 - s"), PUT))
    for (_, found), (_, expected) in zip(grid.greeks, exact.greeks, strict=True):
        assert found.value == pytest.approx(expected.value, rel=1e-3)


def test_greeks_by_asset_agree_with_one_asset():
    pair = priced(
        PUT | {"on": "weighted_sum", "weights": [1, 0]}, PAIR | {"dividend_yield": 0}, greeks=True
    ).greeks
    single = priced(PUT, SINGLE | {"volatility": 0.25, "dividend_yield": 0}, greeks=True).greeks
    for name in ("delta", "gamma", "vega"):
        expected = getattr(single, name).value
        assert [each.value for each in getattr(pair, name)] == pytest.approx(
            [expected, 0], abs=3e-3 * abs(expected)
        )
    assert [pair.theta.value, pair.rho.value] == pytest.approx(
        [single.theta.value, single.rho.value], rel=3e-3
    )


def test_an_exercised_option_has_the_greeks_of_its_payoff():
    result = priced(PUT, HESTON | {"spot": 50}, greeks=True)
    assert result.price == 55
    assert [greek.value for _, greek in result.greeks] == pytest.approx([-1, 0, 0, 0, 0])


@pytest.mark.parametrize("time", [0, 0.37, 0.995, 1])
def test_act_agrees_with_one_asset_near_and_far(time):
    spots = [0, 20, 70, 90, 100, 112, 160, 5000]
    result = priced(PUT, STEADY)
    found = type(result).load(*result.dump()).act([[spot, 0.05] for spot in spots], time)
    expected = priced(PUT, SINGLE).act(spots, time)
    assert found.actions == expected.actions
    assert found.values == pytest.approx(expected.values, abs=3e-3)


def test_act_on_many_states_is_the_price_from_each():
    states = np.random.default_rng(0).uniform(40, 250, (500, 2))
    found = priced(CALL | {"on": "max"}, PAIR).act(states.tolist()).values
    for state, value in zip(states[:6], found, strict=False):
        assert value == pytest.approx(
            priced(CALL | {"on": "max"}, PAIR | {"spot": state.tolist()}).price, abs=5e-3
        )
    with pytest.raises(InputError, match="variance should be 0 or more"):
        priced(PUT, HESTON).act([[100, -1]])


@pytest.mark.parametrize(
    ("payoff", "market"),
    [
        (formula("1 - abs(s - 115)"), HESTON),
        (formula("min(s - 100, 20 + 5 * t)"), HESTON),
        (formula("min(s[0] - 100, 10) + 0 * s[1]"), PAIR),
        (PUT | {"on": "running_average"}, HESTON),
        (CALL | {"on": "max"}, PAIR | {"volatility": 0}),
    ],
)
def test_what_the_grid_could_miss_is_simulated(payoff, market):
    option = {"payoff": payoff, "expiry": 1}
    request = options.price.request_type.parse({"option": option, "market": market})
    assert request.sampling(resolve(request)) is not None


def test_the_digits_do_not_depend_on_the_threads():
    with using_threads(1):
        alone = priced(PUT, HESTON).price
    assert priced(PUT, HESTON).price == alone
