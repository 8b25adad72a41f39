"""`converged` speaks of sampling, the steps, the rule's shortfall and the tails together."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import binom

from solvers.core.errors import InputError
from solvers.options import price
from tests.solvers.options.requests import EUROPEAN, GREEKS, request, stored
from tests.solvers.options.simulation.deals import (
    HESTON,
    TWO_ASSET_MAX_CALL,
    agrees,
    bermudan,
    bounded,
    chance_below,
    covers,
    exact,
    formula,
    heston_digital_put,
    holds,
    max_call,
    on,
    one_touch,
    simulated,
)

DISCOUNT = np.exp(-0.03)
SKEWED = HESTON | {"spot": 100, "variance": 0.04, "mean_reversion": 2, "long_run_variance": 0.04}
SKEWED |= {"vol_of_vol": 0.4, "correlation": -0.7, "rate": 0.03}
FLAT_HESTON = SKEWED | {"vol_of_vol": 0.001, "correlation": 0}
WILD_HESTON = SKEWED | {"mean_reversion": 1, "vol_of_vol": 0.8, "correlation": 0}


def european(text, assets, **market):
    return request(formula(text), exercise=EUROPEAN, **{"spot": [100] * assets, "rate": 0.03} | market)


def above(level):
    return 1 - chance_below(level)


RARE = {
    "all crash": (european("where(max(s) < 60, 1e7, 0)", 3), 1e7 * DISCOUNT * chance_below(60) ** 3),
    "any crashes": (european("where(min(s) < 35, 1e7, 0)", 12), 1e7 * DISCOUNT * (1 - above(35) ** 12)),
    "two of six": (
        european("1e6 * (sum(s < 55) >= 2)", 6),
        1e6 * DISCOUNT * binom.sf(1, 6, chance_below(55)),
    ),
    "apart": (
        european("1e8 * (s[0] > 220 and s[1] < 50)", 2),
        1e8 * DISCOUNT * above(220) * chance_below(50),
    ),
    "beside a usual payoff": (
        european("s[0] + where(max(s) < 60, 1e8, 0)", 3),
        100 + 1e8 * DISCOUNT * chance_below(60) ** 3,
    ),
    "fifth power": (european("(s[0] / 100)**5", 2, volatility=0.4), np.exp(4 * 0.03 + 10 * 0.4**2)),
    "far call": (
        request(on("max", strike=300), exercise=EUROPEAN, spot=[100, 100], rate=0.03),
        DISCOUNT * quad(lambda level: 1 - chance_below(level) ** 2, 300, 900, epsabs=0)[0],
    ),
    "heston": (european("where(s < 30, 1e4, 0)", 1, **SKEWED), 1e4 * heston_digital_put(SKEWED, 30, 1)),
    "bermudan": (
        far_put := request(formula("1e5 * (45 - s)"), exercise=bermudan(10), spot=100),
        exact(far_put),
    ),
}


def test_a_poor_rule_reports_its_shortfall_and_has_not_converged():
    result = stored(
        simulated(max_call(2), regressor={"type": "polynomial", "degree": 1}, target_std_error=0.02)
    )
    assert not result.converged
    assert result.std_error <= result.target_std_error == 0.02
    assert TWO_ASSET_MAX_CALL - result.price > 0.1
    assert result.price + result.shortfall.value == pytest.approx(
        TWO_ASSET_MAX_CALL, abs=4 * (result.std_error + result.shortfall.std_error)
    )


def test_only_a_run_to_a_target_checks_its_rule():
    assert simulated(max_call(2), paths=4096).shortfall is None
    assert 0 <= simulated(max_call(2), target_std_error=0.02).shortfall.value <= 0.02


def test_a_best_of_formula_on_unequal_spots_is_the_max_call():
    best_of = formula("100 * max(s / [100, 50, 200, 20, 10]) - 100")
    fields = max_call(5, spot=[100, 50, 200, 20, 10])
    result = simulated(fields | {"option": fields["option"] | {"payoff": best_of}}, target_std_error=0.01)
    assert result.converged
    assert covers(result, 26.1546)


def test_a_payoff_that_jumps_where_it_pays_is_exercised_well():
    fields = request(formula("where(s < 90, s - 40, 100) * exp(0.08 * t)"), exercise=bermudan(12), spot=100)
    assert agrees(simulated(fields, target_std_error=0.02), exact(fields), within=0.02)


@pytest.mark.parametrize(
    ("fields", "value"),
    [
        # By a trinomial grid in two dimensions, extrapolated in the root of its step.
        (request(on("min"), spot=[100, 100], volatility=0.3, rate=0.05), 5.637),
        (request(formula("where(s >= 110, 1, 0)"), **FLAT_HESTON), one_touch(110)),
        (capped := request(formula("min(s - 100, 20)"), spot=100), exact(capped)),
    ],
    ids=["call on the min", "one-touch", "capped call"],
)
def test_an_american_that_stops_at_a_kink_or_a_jump(fields, value):
    result = simulated(fields, paths=16_384)
    assert result.std_error < 0.005 * value
    assert agrees(result, value)


@pytest.mark.parametrize(("fields", "value"), RARE.values(), ids=RARE)
def test_a_rare_payoff_is_sampled_where_it_pays(fields, value):
    result = simulated(fields, target_std_error=0.005 * value)
    assert result.converged
    assert result.std_error > 0
    assert covers(result, value)
    assert holds(bounded(fields, target_width=0.05 * value, confidence=0.9999), value)


def test_a_rare_payoff_keeps_its_true_chance_of_exercise_and_its_values():
    fields, value = RARE["all crash"]
    result = stored(simulated(fields, paths=2**18))
    assert result.exercise_probabilities.probabilities[-1] == pytest.approx(chance_below(60) ** 3, rel=0.05)
    values = result.act([[100] * 3, [60] * 3], 0).values
    assert values == pytest.approx([value, 1e7 * DISCOUNT * chance_below(100) ** 3], rel=0.3)


@pytest.mark.parametrize("text", ["-mean(s)", "0 * s[0]", "where(max(s) < 0, 1, 0)", "min(s[0], 50) - 100"])
def test_only_a_payoff_that_cannot_pay_is_worth_exactly_nothing(text):
    result = simulated(european(text, 2), paths=1024)
    assert (result.price, result.std_error, result.converged) == (0, 0, True)


@pytest.mark.parametrize(
    ("fields", "method", "words"),
    [
        (european("1e12 * (abs(s[0] - 100) < 1e-9)", 2, spot=[99, 98]), {}, "Pays on no path"),
        (european("(s / 100)**3", 1, **WILD_HESTON), {}, "power 3.*infinite variance"),
        (european("(100 / s)**4", 1, **WILD_HESTON), {}, "power -4.*infinite variance"),
        (request(on("running_average"), expiry=6, **WILD_HESTON | {"correlation": 0.7}), {}, "european"),
        (RARE["all crash"][0], {"out_of_sample": False}, "/method/out_of_sample"),
    ],
)
def test_what_cannot_be_sampled_is_refused(fields, method, words):
    fields = fields | {"option": fields["option"] | {"expiry": max(fields["option"]["expiry"], 2)}}
    with pytest.raises(InputError, match=words):
        simulated(fields, **method)


@pytest.mark.parametrize("distance", [-0.01, 0.004, 0.015])
def test_greeks_beside_the_exercise_boundary(distance):
    fields = request(spot=32.9147 * (1 + distance))
    sampled, reference = (
        simulated(fields, greeks=True, paths=20_000).greeks,
        price(**fields, greeks=True).greeks,
    )
    assert sampled.gamma.value == pytest.approx(reference.gamma.value, abs=0.015)
    for name in GREEKS:
        found = getattr(sampled, name)
        assert found.value == pytest.approx(getattr(reference, name).value, abs=4 * found.std_error + 1e-9), (
            name
        )


def test_an_in_sample_value_iteration_counts_the_noise_of_its_fit():
    method = {"type": "tsitsiklis_van_roy", "regressor": {"type": "polynomial", "degree": 2}}
    fields = request(exercise=bermudan(10))
    results = [simulated(fields, seed=seed, paths=8192, out_of_sample=False, **method) for seed in range(16)]
    ratio = np.mean([result.std_error for result in results]) / np.std([result.price for result in results])
    assert 0.6 < ratio < 3


def test_an_in_sample_price_counts_its_own_bias():
    method = {"type": "tsitsiklis_van_roy", "regressor": {"type": "polynomial", "degree": 1}}
    fields = request(formula("40 - s"), exercise=bermudan(10))
    result = simulated(fields, out_of_sample=False, target_std_error=0.005, **method)
    assert not result.converged
    assert covers(result, exact(fields), errors=2)


PUT = request(exercise=bermudan(50))
EXCHANGE = {
    "spot": [42, 7, 40],
    "volatility": [0.3, 0.5, 0.2],
    "dividend_yield": [0.1, 0, 0.03],
    "correlation": 0.5,
}
AS_CALL = request("call", exercise=bermudan(5), spot=42, volatility=0.07**0.5, rate=0.03, dividend_yield=0.1)
SHORT_CAP = request(formula("min(s - 100, 6)"), expiry=0.25, spot=100)
BEST_OF = max_call(2, spot=[200, 10])
# Each has an exact value, a target as a share of it (None for the default), and says if it can be bounded.
UNLIKE = {
    "bermudan put": (PUT, exact(PUT), None, True),
    "american put near its boundary": (near := request(spot=33.4), exact(near), None, True),
    "max-call": (max_call(2), TWO_ASSET_MAX_CALL, 5e-4, True),
    "best-of formula": (
        BEST_OF | {"option": BEST_OF["option"] | {"payoff": formula("100 * max(s / [200, 10]) - 100")}},
        TWO_ASSET_MAX_CALL,
        1e-3,
        True,
    ),
    "exchange beside an unused asset": (
        request(formula("s[0] - s[2]"), exercise=bermudan(5), **EXCHANGE),
        exact(AS_CALL),
        5e-4,
        True,
    ),
    "capped american": (SHORT_CAP, exact(SHORT_CAP), 3e-3, False),
    "one-touch": (
        request(formula("where(s >= 110, 1, 0)"), spot=100, rate=0.03),
        one_touch(110),
        5e-3,
        False,
    ),
    "crash digital": (*RARE["all crash"], 5e-3, True),
    "any of twelve crashes": (*RARE["any crashes"], 1e-2, True),
    "rare bermudan": (*RARE["bermudan"], 5e-3, True),
    "heston tail": (*RARE["heston"], 1e-2, True),
    "asian": (
        request(on("running_average", strike=2), exercise=EUROPEAN, spot=2, rate=0.05, volatility=0.5),
        0.246416,
        5e-4,
        True,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("fields", "value", "share", "is_bounded"), UNLIKE.values(), ids=UNLIKE)
def test_prices_and_intervals_hold_over_200_seeds(fields, value, share, is_bounded):
    target = share and share * value
    prices = sum(
        covers(simulated(fields, seed=seed, target_std_error=target), value, 2) for seed in range(200)
    )
    intervals = is_bounded and sum(
        holds(bounded(fields, seed, target_width=target and 10 * target), value) for seed in range(200)
    )
    print(f"prices {prices}, intervals {intervals}")
    assert prices >= 183
    assert intervals >= 183 or not is_bounded
