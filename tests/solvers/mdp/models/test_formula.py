import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from solvers import mdp, options
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.mdp.models.formula import FormulaModel

INVENTORY = {
    "type": "formula",
    "state": {"stock": {"min": 0, "max": 3}},
    "actions": {"order": {"min": 0, "max": 3}},
    "noise": {"demand": {"type": "discrete", "values": [0, 1, 2], "probabilities": [0.25, 0.5, 0.25]}},
    "constraints": ["stock + order <= 3"],
    "next": {"stock": "max(stock + order - demand, 0)"},
    "reward": "8 * min(stock + order, demand) - where(order > 0, 4 + 2 * order, 0) - (stock + order)",
}
THREE_PERIODS = {"type": "finite_horizon", "horizon": 3}


def example(name):
    return json.loads((Path(__file__).parents[4] / "examples" / f"{name}.json").read_text())["request"]


@pytest.mark.parametrize(
    "change", [{}, {"constraints": [], "actions": {"order": {"min": "0 * stock", "max": "3 - stock"}}}]
)
def test_putermans_inventory(change):
    result = mdp.solve(model=INVENTORY | change, criterion=THREE_PERIODS)
    assert result.states.tolist() == ["stock=0", "stock=1", "stock=2", "stock=3"]
    assert result.values[0] == pytest.approx([67 / 16, 129 / 16, 194 / 16, 227 / 16])
    assert result.policy[0].tolist() == ["order=3", "order=0", "order=0", "order=0"]


def test_a_terminal_reward_is_paid_at_the_horizon():
    salvage = INVENTORY | {"terminal_reward": "3 * stock", "blocked_states": ["stock=1"]}
    stated = THREE_PERIODS | {"terminal_values": [0, 6, 9]}
    expected = mdp.solve(model=salvage | {"terminal_reward": None}, criterion=stated)
    assert mdp.solve(model=salvage, criterion=THREE_PERIODS).values == pytest.approx(expected.values)


def test_vectors_expand_as_plain_loops_do():
    model = FormulaModel.parse(
        {
            "state": {"a": {"min": -1, "max": 1}, "b": {"min": 0, "max": [1, 2]}},
            "actions": {"u": {"min": 0, "max": 1}},
            "noise": {"w": {"type": "discrete", "values": [0, 1], "probabilities": [0.4, 0.6], "size": 2}},
            "terminal": "a == 1",
            "next": {"a": "a + u", "b": "b * w"},
            "cost": "a + sum(b) * u",
        }
    ).build()
    states = list(product(range(-1, 2), range(2), range(3)))
    assert model.states.tolist() == [f"a={a},b[0]={b},b[1]={c}" for a, b, c in states]
    assert model.attributes.tolist() == [list(state) for state in states]
    pairs = [(state, u) for state in states if state[0] < 1 for u in (0, 1)]
    expected = np.zeros((len(pairs), len(states)))
    for row, ((a, b, c), u) in enumerate(pairs):
        for v, w in product((0, 1), repeat=2):
            expected[row, states.index((a + u, b * v, c * w))] += (0.4, 0.6)[v] * (0.4, 0.6)[w]
    assert model.matrix().toarray() == pytest.approx(expected)
    assert (model.sign * model.rewards).tolist() == [a + (b + c) * u for (a, b, c), u in pairs]


def test_a_model_needs_no_noise():
    steps = {
        "noise": {},
        "next": {"stock": "stock + order"},
        "reward": "-order**2 - 2",
        "terminal": "stock == 3",
    }
    assert mdp.solve(model=INVENTORY | steps, criterion={"type": "total"}).values == pytest.approx(
        [-9, -6, -3, 0]
    )


def test_the_put_equals_the_lattice():
    result = mdp.solve(**example("american_put_mdp"), tolerance=1e-10)
    lattice = options.price(
        option={"payoff": {"type": "put", "strike": 40}, "expiry": 1, "exercise": {"type": "american"}},
        market={"type": "binomial", "spot": 36, "up": 1.03, "period": 0.02, "rate": 0.06},
    )
    assert result.states[0] == "step=0,rises=0"
    assert result.values[0] == pytest.approx(lattice.price, abs=1e-9)


def test_the_examples_have_the_known_threshold_policies():
    replaces = [action == "replace=1" for action in mdp.solve(**example("machine_replacement")).policy]
    assert replaces == sorted(replaces)
    assert set(replaces) == {False, True}
    policy = mdp.solve(**example("admission_control")).policy
    cheap, dear = ([f"admit[{kind}]=1" in action for action in policy] for kind in (0, 1))
    assert (cheap, dear) == (sorted(cheap, reverse=True), sorted(dear, reverse=True))
    assert 0 < sum(cheap) < sum(dear)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"constraints": []}, "/model/next/stock: With state 'stock=1', action 'order=3', demand .* gives 4"),
        ({"next": {"stock": "stock / 2"}}, "gives 0.5, not a whole number from 0 to 3"),
        ({"reward": "log(stock)"}, "/model/reward: With state 'stock=0'.*undefined"),
        ({"terminal": "1 / stock"}, "/model/terminal: In the state 'stock=0'"),
        ({"constraints": ["stock + order <= 2"]}, "No action meets the constraints in the state 'stock=3'"),
        ({"state": {"stock": {"min": 0}}}, "/model/state/stock/max: .*whole number"),
        ({"actions": {"order": {"min": 0.5, "max": 3}}}, "/model/actions/order/min"),
        ({"state": {"stock": {"min": 0, "max": 1e11}}}, "/model/state: .*combinations"),
        ({"state": {"stock": {"min": 0, "max": 1e9}}}, "/model/actions: .*rows"),
        ({"noise": {"demand": {"type": "normal"}}}, "/model/noise/demand/type"),
    ],
)
def test_a_fault_names_its_place(change, message):
    with pytest.raises(InputError, match=message):
        mdp.solve(model=INVENTORY | change, criterion=THREE_PERIODS)


def test_the_size_is_checked_before_expanding():
    with limited({"transitions": 15}), pytest.raises(InputError, match="16 transitions"):
        FormulaModel.parse(INVENTORY)
    with limited({"transitions": 29}), pytest.raises(InputError, match="30 transitions"):
        FormulaModel.parse(INVENTORY).build()


def test_a_control_problem_is_a_model_as_it_stands():
    noise = {"demand": {"type": "discrete", "values": [0, 1, "k"], "probabilities": ["p", "1 - 2 * p", 0.25]}}
    problem = INVENTORY | {"horizon": 3, "discount": 1, "parameters": {"p": 0.25, "k": 2}, "noise": noise}
    assert mdp.solve(model=problem, criterion=THREE_PERIODS).values[0, 0] == pytest.approx(67 / 16)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"horizon": 3}, "/model/horizon: .* endless"),
        ({"discount": 0.5}, "/model/discount: .* 0.9"),
        ({"terminal": "stock == 3", "terminal_reward": "stock"}, "/model/terminal_reward: .* worth 0"),
        ({"reward": "stock * t"}, "/model/reward: .* counts the periods"),
    ],
)
def test_what_the_criterion_would_pass_over_is_refused(change, complaint):
    with pytest.raises(InputError, match=complaint):
        mdp.solve(model=INVENTORY | change, criterion={"type": "discounted", "discount": 0.9})
