"""A formula model's variables: in results, in `act`, and in policies."""

import numpy as np
import orjson
import polars as pl
import pytest

from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.mdp import Solution, bounds, evaluate, solve
from tests.solvers.mdp.oracles import MACHINE, discounted, table

SHOP = {
    "type": "formula",
    "parameters": {"capacity": 3},
    "state": {"stock": {"min": 0, "max": "capacity"}},
    "actions": {"order": {"min": 0, "max": "capacity - stock"}},
    "noise": {"demand": {"type": "discrete", "values": [0, 1, 2], "probabilities": [0.25, 0.5, 0.25]}},
    "next": {"stock": "max(stock + order - demand, 0)"},
    "reward": "8 * min(stock + order, demand) - where(order > 0, 4 + 2 * order, 0) - (stock + order)",
}
WALK = {
    "type": "formula",
    "state": {"time": {"min": 0, "max": 1}, "x": {"size": 2, "min": -1, "max": 0}},
    "actions": {"value": {"size": 2, "min": 0, "max": 1}},
    "next": {"time": "1 - time", "x": "min(x + value, 0)"},
    "cost": "1 + sum(value) / 10",
    "terminal": "sum(x) == 0",
}
THREE = {"type": "finite_horizon", "horizon": 3}


def shop_values(orders, time=0):
    """Sum the rewards of ordering `orders(time, stock)` over three periods."""
    if time == 3:
        return np.zeros(4)
    later, values = shop_values(orders, time + 1), np.zeros(4)
    for stock, demand in np.ndindex(4, 3):
        held = stock + (order := orders(time, stock))
        reward = 8 * min(held, demand) - (order > 0) * (4 + 2 * order) - held
        values[stock] += [0.25, 0.5, 0.25][demand] * (reward + later[max(held - demand, 0)])
    return values


@pytest.mark.parametrize(
    ("formula", "orders", "share"),
    [
        ("where(stock < 1, capacity, 0)", lambda time, stock: 3 * (stock < 1), 0),
        ("2 - stock", lambda time, stock: max(2 - stock, 0), 1 / 4),
        ("1e15", lambda time, stock: 3 - stock, 1),
        ("max(2 - t - stock, 0)", lambda time, stock: max(2 - time - stock, 0), 0),
    ],
)
def test_a_rule_in_formulas(formula, orders, share):
    fields = {"model": SHOP, "criterion": THREE, "policy": {"formulas": {"order": formula}}}
    stored = evaluate.request_type.parse(fields | {"start": {"stock": 1}}).model_dump()
    result = evaluate(**orjson.loads(to_json(stored)))
    assert result.values[0] == pytest.approx(shop_values(orders))
    assert result.repaired_share == share
    assert bounds(**fields, start={"stock": 2}, seed=0).lower.value == pytest.approx(shop_values(orders)[2])


@pytest.mark.parametrize(
    ("model", "formulas", "words"),
    [
        (
            SHOP,
            {"order": "stock / 2"},
            "/policy/formulas/order: In the state 'stock=1' this gives order = 0.5",
        ),
        (SHOP, {"order": "1 / stock"}, "'stock=0' this gives order = inf"),
        (SHOP, {"order": "t"}, "/policy/formulas/order: .*'t' is unknown"),
        (SHOP, {"order": "demand"}, "'demand' is unknown"),
        (SHOP, {"buy": "1"}, "'buy' is not an action"),
        (table(MACHINE), {"order": "1"}, "Only a formula model"),
    ],
)
def test_bad_rules_are_refused(model, formulas, words):
    with pytest.raises(InputError, match=words):
        evaluate(model=model, criterion=discounted(), policy={"formulas": formulas})


@pytest.mark.parametrize("criterion", [{"type": "total"}, THREE])
def test_each_variable_has_a_column_and_the_table_is_still_a_policy(criterion):
    result = Solution.load(*solve(model=WALK, criterion=criterion).dump())
    columns = result.table()
    assert list(columns)[-6:] == ["margin", "state_time", "x[0]", "x[1]", "value[0]", "value[1]"]
    for row, (state, action) in enumerate(zip(columns["state"], columns["action"], strict=True)):
        time, first, second, *moves = (columns[name][row] for name in list(columns)[-5:])
        assert state == f"time={time},x[0]={first},x[1]={second}"
        assert action == (None if moves == [None] * 2 else "value[0]={},value[1]={}".format(*moves))
    rule = {"formulas": {"value": "-x * (t < 2)" if criterion == THREE else "-x"}}
    for policy in (columns, rule):
        assert evaluate(model=WALK, criterion=criterion, policy=policy).accuracy == 1
    assert list(solve(model=table(MACHINE), criterion=THREE).table())[-1] == "margin"


@pytest.mark.parametrize(
    "policy",
    [
        [{"state": {"stock": stock}, "action": {"order": 3 * (stock == 0)}} for stock in range(4)],
        pl.DataFrame({"Stock": [0, 1, 2, 3], "Order": [3, 0, 0, None]}),
    ],
)
def test_a_policy_may_name_the_variables(policy):
    result = evaluate(model=SHOP, criterion=THREE, policy=policy)
    assert result.values[0] == pytest.approx(shop_values(lambda time, stock: 3 * (stock == 0)))
    assert result.ignored_columns == []


def test_act_takes_states_as_objects():
    result = solve(model=WALK, criterion={"type": "total"})
    states = [{"x": [-1, 0.0], "time": 1}, [1, -1, 0], "time=1,x[0]=-1,x[1]=0"]
    assert result.act(states).actions.tolist() == ["value[0]=1,value[1]=0"] * 3
    for state, words in [
        ({"time": 1}, "/states/0: Should have the members 'time', 'x'"),
        ({"time": 0.5, "x": [0, 0]}, "/states/0: The model has no state 'time=0.5,"),
        ({"time": 2, "x": [0, 0]}, "/states/0: The model has no state 'time=2,"),
    ]:
        with pytest.raises(InputError, match=words):
            result.act([state])
    prices = {"state": ["stock=0"] * 2, "action": ["order=3"] * 2, "scenario": [1, 2], "reward": [99, -99]}
    result = solve(model=SHOP, criterion=discounted(), scenarios={"table": prices})
    assert result.act([{"state": {"stock": 0}, "scenario": 1}]).actions.tolist() == ["order=3"]
    assert result.act([{"stock": 0}]).values == pytest.approx(result.values[:1])
