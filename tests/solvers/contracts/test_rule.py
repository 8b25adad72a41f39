import numpy as np
import pytest
from pytest import approx

from solvers import contracts
from solvers.core.errors import InputError
from tests.solvers.contracts.deals import GAS, QUARTERS, STORAGE, UNLIKE, formula, put_value


def stored(request):
    result = contracts.value(**request, seed=1)
    return contracts.ContractValue.load(*result.dump())


def test_a_put_is_exercised_where_a_grid_says():
    result = stored(formula([0, *QUARTERS], holder={"payoff": "100 - s"}))
    spots = [55, 80, 100, 125]
    for time, later in ((None, QUARTERS), (1, QUARTERS[:4])):
        going = np.array([put_value(times=later, spot=spot) for spot in spots])
        decisions = result.act(spots, time)
        assert decisions.actions.tolist() == ["exercise", "continue", "continue", "continue"]
        assert decisions.values == approx(np.maximum(going, 100 - np.array(spots)), abs=0.02)


def test_a_note_acts_on_its_memory():
    result = stored(UNLIKE["barrier_note"]()[0])
    decisions = result.act([{"s": 130, "hit": 0}, {"s": 72, "hit": 0}, {"s": 72, "hit": 1}], 1.75)
    assert decisions.actions.tolist() == ["call", "continue", "continue"]
    assert decisions.values[0] == 102 and decisions.values[1] > decisions.values[2] + 15


def test_storage_moves_with_the_price_and_the_level():
    result = stored({"market": GAS, "contract": STORAGE, "valuation_date": "2027-01-01"})
    today = result.act([{"s": 26, "level": 0}, {"s": 15, "level": 4}, {"s": 50, "level": 4}], "2027-01-01")
    assert today.actions.tolist() == [result.volumes[0], 1, -2]
    assert today.values[0] == approx(result.price, rel=1e-3)
    assert result.act([{"s": 30, "level": 4}], 1).actions.tolist() == [-2]


@pytest.mark.parametrize(
    ("states", "time", "message"),
    [
        ([{"s": 30}], None, "/states/0: .*'level'"),
        ([{"s": 30, "level": 0}, {"s": "high", "level": 0}], None, "/states/1/s"),
        ([{"s": -1, "level": 0}], None, "/states/0"),
        ([{"s": 30, "level": 0.5}], None, "/states/0/level"),
        ([{"s": 30, "level": 6}], 1, "/states/0/level: .*out of reach"),
        ([{"s": 30, "level": 0}], 0.26, "/time: .*0.25"),
    ],
)
def test_bad_states_are_refused(states, time, message):
    with pytest.raises(InputError, match=message):
        stored({"market": GAS, "contract": STORAGE}).act(states, time)


@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("swaption", {"short_rate": 0.07}),
        ("geometric_basket", [60, 60, 60, 60]),
        ("heston_call", {"s": 120, "variance": 0.04}),
    ],
)
def test_each_market_has_a_state(name, state):
    result = stored(UNLIKE[name]()[0] | {"target_width": 0.2})
    assert result.act([state], result.times[-1]).actions.tolist() == ["exercise"]


def test_walking_away_is_an_exercise_only_where_going_on_costs():
    lapsing = stored(formula(QUARTERS, holder={"payoff": "max(s - 100, 0)"}))
    assert set(lapsing.act(np.arange(20.0, 100), 1.75).actions) == {"continue"}
    instalments = stored(formula(QUARTERS, cashflow=-1, holder={"payoff": "max(s - 100, 0)"}))
    assert instalments.act([50, 99], 1).actions.tolist() == ["exercise", "continue"]
