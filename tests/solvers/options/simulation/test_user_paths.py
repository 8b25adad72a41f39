import numpy as np
import pytest

from solvers.core.errors import InputError
from tests.solvers.options.requests import request, stored
from tests.solvers.options.simulation.deals import agrees, bermudan, bounded, exact, holds, on, simulated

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
