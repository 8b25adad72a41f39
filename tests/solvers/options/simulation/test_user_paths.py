import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.options import price
from tests.solvers.options.requests import request, stored
from tests.solvers.options.simulation.deals import (
    TWO_ASSET_MAX_CALL,
    agrees,
    bermudan,
    bounded,
    covers,
    exact,
    formula,
    holds,
    on,
    simulated,
)

# The example of Longstaff and Schwartz (2001).
EIGHT_PATHS = [
    [1, 1.09, 1.08, 1.34],
    [1, 1.16, 1.26, 1.54],
    [1, 1.22, 1.07, 1.03],
    [1, 0.93, 0.97, 0.92],
    [1, 1.11, 1.56, 1.52],
    [1, 0.76, 0.77, 0.90],
    [1, 0.92, 0.84, 1.01],
    [1, 0.88, 1.22, 1.34],
]
QUARTERLY = request(exercise=bermudan(4))


def given(values, payoff="put", exercise=None):
    market = {"type": "paths", "times": np.linspace(0, 1, 5), "values": values, "rate": 0.06}
    return request(payoff, exercise=exercise or bermudan(4), **market)


def lognormal(paths, *assets):
    returns = 0.01 + 0.1 * np.random.default_rng(0).standard_normal((paths, 5, *assets))
    returns[:, 0] = 0
    return 36 * np.exp(returns.cumsum(axis=1))


@pytest.mark.parametrize(("method", "value"), [("lsm", 0.114434), ("tsitsiklis_van_roy", 0.120410)])
def test_the_eight_path_example(method, value):
    market = {"type": "paths", "times": [0, 1, 2, 3], "values": EIGHT_PATHS, "rate": 0.06}
    fields, quadratic = request("put", 1.1, 3, bermudan(3), **market), {"type": "polynomial", "degree": 2}
    result = simulated(fields, type=method, regressor=quadratic, out_of_sample=False)
    assert result.price == pytest.approx(value, abs=1e-6)


def test_paths_are_split_at_random_even_if_they_come_sorted():
    values = lognormal(60_000)
    result = stored(simulated(given(values[values[:, -1].argsort()])))
    assert result.paths == 30_000
    assert agrees(result, exact(QUARTERLY))
    assert result.act([30, 39], 0.5).actions == ["stop", "continue"]
    with pytest.raises(InputError, match="today's state"):
        result.act([30], 0)


@pytest.mark.parametrize("underlying", ["min", "mean"])
def test_a_basket_of_paths_agrees_with_its_model(underlying):
    payoff = on(underlying, "put", 40)
    model = simulated(request(payoff, exercise=bermudan(4), spot=[36] * 5), paths=30_000)
    assert agrees(simulated(given(lognormal(40_000, 5), payoff)), model.price, within=0.02)


def test_only_foresight_bounds_them():
    result = bounded(given(lognormal(4000)), martingale={"type": "none"}, confidence=0.9999)
    assert holds(result, exact(QUARTERLY))
    assert result.gap.value == pytest.approx(result.upper.value - result.lower.value)
    with pytest.raises(InputError, match="cannot be branched"):
        bounded(given(lognormal(10)))
    with pytest.raises(InputError, match="bermudan"):
        bounded(given(lognormal(10), exercise={"type": "american"}), martingale={"type": "none"})


def test_refusals():
    with pytest.raises(InputError, match="/greeks"):
        simulated(given(lognormal(10)), greeks=True)
    with pytest.raises(InputError, match="at least 4 paths"):
        simulated(given(lognormal(3)))


def test_no_column_is_lost_among_many():
    # Column 7 tells at the first date whether waiting pays 20 or 0, and stopping pays 10.
    values = np.random.default_rng(0).uniform(60, 140, (2000, 1, 12)).repeat(3, axis=1)
    values[:, 0], values[:, 1, 0] = 100, 100
    values[:, 2, 0] = np.where(values[:, 1, 7] > 100, 90, 110)
    market = {"type": "paths", "times": [0, 1, 2], "values": values, "rate": 0}
    result = simulated(request(formula("110 - s[0]"), expiry=2, exercise=bermudan(2), **market))
    assert result.converged
    assert agrees(result, 15)


def max_call_on_columns(text):
    returns = -0.07 / 3 + 0.2 / 3**0.5 * np.random.default_rng(1).standard_normal((60_000, 10, 6))
    returns[:, 0] = 0
    market = {"times": np.linspace(0, 3, 10), "values": 100 * np.exp(returns.cumsum(1)), "rate": 0.05}
    return request(formula(text), expiry=3, exercise=bermudan(9), type="paths", **market)


@pytest.mark.parametrize("text", ["max(s[1], s[4]) - 100", "max(s[1:5:3] - 100)"])
def test_two_columns_of_six_make_the_max_call(text):
    result = stored(simulated(max_call_on_columns(text)))
    assert result.converged
    assert covers(result, TWO_ASSET_MAX_CALL, errors=3)
    assert result.act([[90, 150, 100, 130, 80, 70], [90, 130, 100, 60, 130, 80]], 1).actions == [
        "stop",
        "continue",
    ]


def test_a_richer_fit_shows_what_a_poor_regressor_gives_away():
    result = simulated(
        max_call_on_columns("max(s[1], s[4]) - 100"), regressor={"type": "polynomial", "degree": 0}
    )
    assert not result.converged
    assert result.price + result.shortfall.value == pytest.approx(
        TWO_ASSET_MAX_CALL, abs=4 * result.std_error
    )


def test_paths_of_which_too_few_pay_are_refused():
    with pytest.raises(InputError, match="pays on 0 of the 500 paths"):
        simulated(given(lognormal(1000), {"type": "put", "strike": 5}))
    assert simulated(given(lognormal(1000), {"type": "put", "strike": 0})).price == 0


def test_values_are_interpolated_only_between_close_times():
    returns = 0.001 + 0.2 / 40**0.5 * np.random.default_rng(0).standard_normal((20_000, 41))
    returns[:, 0] = 0
    market = {
        "type": "paths",
        "times": np.linspace(0, 1, 41),
        "values": 36 * np.exp(returns.cumsum(1)),
        "rate": 0.06,
    }
    close = simulated(request(exercise=bermudan(4), **market))
    assert close.act([34, 38], 0.61).values == pytest.approx(
        price(**QUARTERLY).act([34, 38], 0.61).values, abs=0.15
    )
    with pytest.raises(InputError, match=r"/time.*0\.5 or 0\.75"):
        simulated(given(lognormal(1000))).act([36], 0.6)


def test_a_state_beyond_all_the_paths_is_refused():
    with pytest.raises(InputError, match=r"/states/1.*beyond all of your paths"):
        simulated(given(lognormal(1000))).act([36, 400], 0.5)
