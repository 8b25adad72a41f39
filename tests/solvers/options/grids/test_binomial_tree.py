from functools import cache

import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.options.grids import binomial_tree
from tests.solvers.options.requests import greek_values, priced, stored

MARKET = {"type": "binomial", "spot": 0.5, "up": [13 / 12, 8 / 6, 9 / 5], "period": 1, "rate": -np.log(0.99)}


def robust_put(expiry=10, **changes):
    return priced("put", 1, expiry, **MARKET | changes)


@pytest.mark.parametrize(
    ("changes", "value"),
    [
        ({}, 0.584153),
        ({"scenario_rule": "lowest"}, 0.5),
        ({"scenario_rule": "highest"}, 0.707987),
        ({"up": 1.406}, 0.559185),
    ],
)
def test_reference_prices(changes, value):
    result = robust_put(**changes)
    assert (result.price, result.error_estimate) == (pytest.approx(value, abs=1e-6), 0)


def test_thresholds_by_time_and_scenario():
    result = stored(robust_put())
    thresholds = result.thresholds
    assert thresholds.by_scenario[1] == pytest.approx([0.3162, 0.2800, 0.2166], abs=6e-5)
    assert thresholds.by_scenario[9] == pytest.approx([0.9402, 0.7670, 0.5709], abs=6e-5)
    average = robust_put(up=np.mean(MARKET["up"])).thresholds.by_scenario[:, 0]
    assert thresholds.average_model == pytest.approx(average)
    assert len(result.table()["threshold_2"]) == 11


def test_act_sees_the_scenario():
    result = stored(robust_put())
    assert result.act([[0.3, 0], [0.3, 1], [0.2, 2]], 1).actions == ["stop", "continue", "stop"]
    assert result.act([[0.5, scenario] for scenario in range(3)]).values.mean() == pytest.approx(result.price)
    with pytest.raises(InputError, match="/states/0"):
        result.act([[0.5, 3]])
    with pytest.raises(InputError, match="/time"):
        result.act([[0.5, 0]], 0.5)
    assert robust_put(up=1.406).act([0.1, 0.9], 3).actions == ["stop", "continue"]


def test_free_down_factors_and_a_schedule_match_plain_recursion():
    ups, downs = (1.1, 1.3), (0.95, 0.7)

    @cache
    def value(spot, period):
        payoff = max(spot - 1, 0) if period in (2, 5) else 0
        if period == 5:
            return payoff
        total = 0
        for up, down in zip(ups, downs, strict=True):
            chance = (np.exp(-0.04) - down) / (up - down)
            held = chance * value(spot * up, period + 1) + (1 - chance) * value(spot * down, period + 1)
            total += max(payoff, np.exp(0.04) * held) / 2
        return total

    market = MARKET | {"spot": 1.2, "up": ups, "down": downs, "rate": -0.04}
    result = priced("call", 1, 5, {"type": "bermudan", "times": [2]}, **market)
    assert result.price == pytest.approx(value(1.2, 0), abs=1e-12)
    assert np.isfinite(result.thresholds.by_scenario[:, 0]).tolist() == [0, 0, 1, 0, 0, 1]


def test_a_tree_too_large_to_keep_moves_to_a_grid(monkeypatch):
    exact = robust_put(25).price
    monkeypatch.setattr(binomial_tree, "_MOST_NODES", 2**12)
    result = robust_put(25)
    assert result.price == pytest.approx(exact, abs=1e-5)
    assert 0 < result.error_estimate < 1e-4


def test_many_short_periods_give_black_scholes():
    market = {"type": "binomial", "spot": 36, "up": np.exp(0.2 / 20), "period": 1 / 400, "rate": 0.06}
    tree, limit = priced(greeks=True, **market), priced(greeks=True)
    assert tree.price == pytest.approx(limit.price, abs=1e-3)
    assert greek_values(tree) == pytest.approx(greek_values(limit), rel=0.02)
    assert tree.thresholds.by_scenario[0, 0] == pytest.approx(limit.boundary.upper[0], rel=0.01)


def test_a_grid_owns_up_to_blurring_a_jump(monkeypatch):
    digitals = [
        {"type": "formula", "formula": f"where(s < {level}, 1, 0)"} for level in np.linspace(0.2, 0.45, 8)
    ]
    market = MARKET | {"spot": 0.5, "up": [1.05, 1.11, 1.19]}
    exact = [priced(digital, expiry=12, **market).price for digital in digitals]
    monkeypatch.setattr(binomial_tree, "_MOST_NODES", 600)
    for digital, expected in zip(digitals, exact, strict=True):
        result = priced(digital, expiry=12, **market)
        assert abs(result.price - expected) < result.error_estimate < 0.02


def test_the_average_model_does_not_depend_on_how_down_is_spelled():
    ups = [13 / 12, 8 / 6, 9 / 5]
    market = {"type": "binomial", "spot": 0.5, "period": 1, "rate": 0.01005}

    def average_model(**factors):
        return priced("put", 1, 10, **market, **factors).thresholds.average_model

    mean = average_model(up=np.mean(ups))
    assert average_model(up=ups) == pytest.approx(mean, nan_ok=True)
    assert average_model(up=ups, down=[1 / up for up in ups]) == pytest.approx(mean, nan_ok=True)
    assert average_model(up=ups, down=0.8) == pytest.approx(
        average_model(up=np.mean(ups), down=0.8), nan_ok=True
    )
