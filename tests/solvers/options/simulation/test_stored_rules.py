"""`rules-0001.json.gz` holds results as schema 0001 stored them, and what that release's `act` answered."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.options import OptionPrice, price
from solvers.options.simulation import rollout
from solvers.options.simulation.features import choice
from solvers.regression import formula_basis
from solvers.stopping import expansion
from tests.solvers.options.requests import CURVE, EUROPEAN, request, stored
from tests.solvers.options.simulation.deals import (
    HESTON,
    bermudan,
    formula,
    heston_european_put,
    max_call,
    on,
    simulated,
)

RELEASED = json.loads(gzip.decompress((Path(__file__).parent / "rules-0001.json.gz").read_bytes()))


def loaded(name):
    return OptionPrice.load(*(json.dumps(RELEASED[name][part]).encode() for part in ("shown", "hidden")))


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_rule_answers_on_its_own_dates_as_it_did(name):
    for result in (loaded(name), stored(loaded(name))):
        for answer in RELEASED[name]["answers"]:
            decided = result.act(RELEASED[name]["states"], answer["time"])
            assert decided.actions == answer["actions"]
            assert decided.values == pytest.approx(answer["values"], rel=1e-4, abs=1e-4)


def test_a_released_rule_answers_between_its_dates_too():
    spots, reference = [30, 36, 40, 44], price(**request(exercise=bermudan(3)))
    for time in (0.5, 0.9):
        assert loaded("put").act(spots, time).values == pytest.approx(
            reference.act(spots, time).values, abs=0.02
        )
    with pytest.raises(InputError, match=r"/time.*0\.25 or 0\.5"):
        loaded("own paths").act(spots, 0.4)


@pytest.mark.parametrize("payoff", [on("max"), formula("max(s) - 100")], ids=["built in", "formula"])
def test_retuning_the_features_leaves_a_stored_rule_alone(monkeypatch, payoff):
    fields, states = max_call(5), np.random.default_rng(0).uniform(80, 160, (20, 5))
    dumped = simulated(fields | {"option": fields["option"] | {"payoff": payoff}}, paths=4096).dump()
    before = OptionPrice.load(*dumped).act(states, 1)
    monkeypatch.setattr(choice, "_RIVAL_COSTS", (2,))
    monkeypatch.setattr(formula_basis, "_KINK_WIDTH", 5)
    monkeypatch.setattr(expansion, "_REACH", 1)
    after = OptionPrice.load(*dumped).act(states, 1)
    assert (after.actions, after.values.tolist()) == (before.actions, before.values.tolist())


@pytest.mark.parametrize(
    "fields",
    [
        request(expiry=2, exercise=bermudan(2)),
        request(expiry=2, exercise=EUROPEAN, rate=CURVE),
        request(formula("min(s - 36, 8)"), expiry=2, exercise=bermudan(4)),
        request("call", expiry=2, exercise=bermudan(2), dividends=[{"time": 1.5, "amount": 2}]),
        request(
            expiry=2, exercise=bermudan(2), dividends=[{"time": 1.5, "amount": 2}], dividend_model="escrowed"
        ),
        request("call", expiry=2, dividends=[{"time": 1.5, "amount": 4}]),
    ],
)
def test_act_answers_for_the_time_that_was_asked(fields):
    spots, result, reference = [30, 36, 40, 47], stored(simulated(fields, paths=20_000)), price(**fields)
    for time in (0.1, 0.9, 1.2, 1.495, 1.505, 1.875):
        fitted, true = result.act(spots, time), reference.act(spots, time)
        assert fitted.values == pytest.approx(true.values, abs=0.05), time
        assert fitted.actions == true.actions, time


def test_act_between_the_steps_of_heston_agrees_with_its_characteristic_function():
    result = stored(simulated(request(strike=10, exercise=EUROPEAN, **HESTON), paths=8192))
    for spot, variance, time in [(10, 0.1, 0.995), (9, 0.2, 0.513), (25, 0.9, 0.3)]:
        value = heston_european_put(HESTON | {"spot": spot, "variance": variance}, 10, 1 - time)
        assert result.act([[spot, variance]], time).values[0] == pytest.approx(value, abs=0.01)


def test_act_values_states_far_from_the_fitted_paths():
    result = stored(simulated(request(formula("(s / 10)**2"), exercise=bermudan(4)), paths=20_000))
    # The square grows faster than money, so it is held to expiry.
    growth = np.exp((0.06 + 0.2**2) * 0.5)
    decided = result.act([3, 36, 400], 0.5)
    assert decided.values == pytest.approx(np.array([0.09, 12.96, 1600]) * growth, rel=0.03)
    assert decided.actions == ["continue"] * 3


def test_a_rule_that_was_fitted_from_one_state_answers_for_it_now_and_for_any_later():
    result, reference = (
        simulated(request(exercise=bermudan(4)), paths=20_000, out_of_sample=False),
        price(**request(exercise=bermudan(4))),
    )
    for spots, time in [([36], 0), ([30, 36, 42], 0.1)]:
        assert result.act(spots, time).values == pytest.approx(reference.act(spots, time).values, abs=0.03)


def test_too_many_states_to_simulate_from_are_refused(monkeypatch):
    monkeypatch.setattr(rollout, "_MOST_WORK", 320)
    result = simulated(request(exercise=bermudan(2)), paths=4096)
    with pytest.raises(InputError, match="at most 10 such states"):
        result.act([36] * 11, 0.7)
