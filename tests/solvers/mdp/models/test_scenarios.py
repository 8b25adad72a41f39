import itertools

import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.mdp import evaluate, solve
from solvers.mdp.request import ProblemRequest
from tests.solvers.mdp.oracles import MACHINE, METHODS, Small, discounted, natures_mean, table

COUNT = 3
CRITERIA = [
    discounted(),
    {"type": "total"},
    {"type": "average"},
    {"type": "finite_horizon", "horizon": 3, "discount": 0.9},
]
PRICES = {"state": ["good"] * 2, "action": ["run"] * 2, "scenario": ["low", "high"], "cost": [0, 3]}


def with_scenarios(small, redraw):
    """Return the spec, and the same problem as one model over pairs of a scenario and a state."""
    rewards = -np.random.default_rng(0).integers(1, 5, (COUNT, small.size, small.actions))
    listed = [(s, a, w, int(rewards[w, s, a])) for w, s, a in np.ndindex(rewards.shape)]
    rows = [dict(zip(["state", "action", "scenario", "reward"], row, strict=True)) for row in listed]
    product = []
    for (s, a, w, reward), t, v in itertools.product(listed, range(small.count), range(COUNT)):
        chance = small.probabilities[s, a, t] * (v == w if redraw == "on_move" and s == t else 1 / COUNT)
        product.append((f"{w},{s}", a, f"{v},{t}", chance, reward))
    ends = [f"{w},{s}" for w in range(COUNT) for s in range(small.size, small.count)]
    return {"table": rows, "redraw": redraw}, table(product, "reward", terminal_states=ends), rewards


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("redraw", ["every_step", "on_move"])
def test_scenarios_match_the_product_model(criterion, redraw):
    small = Small(4, terminal_count=int(criterion["type"] != "average"), widths=(3,))
    scenarios, product, _ = with_scenarios(small, redraw)
    truth = solve(model=product, criterion=criterion)
    positions = truth.state_index.find([f"{w},{s}" for w in range(COUNT) for s in range(small.count)])
    request = {"model": small.spec(), "criterion": criterion, "scenarios": scenarios}
    for method in METHODS[: 1 if "horizon" in criterion else None]:
        result = solve(**request, method=method)
        values = np.concatenate([scenario.values for scenario in result.scenarios], axis=-1)
        offset = values[0] - truth.values[0] if truth.gain else 0
        assert result.converged
        assert values - offset == pytest.approx(truth.values[..., positions], abs=1e-5)
        assert result.gain == pytest.approx(truth.gain)
    graded = evaluate(**request, policy=result)
    assert (graded.accuracy, graded.loss) == (1, pytest.approx(0, abs=1e-5))
    assert graded.long_run_distribution.sum() == pytest.approx(1)
    assert solve(**request, parent=result).values == pytest.approx(result.values, abs=1e-5)


@pytest.mark.parametrize("method", [METHODS[0], METHODS[-1]])
@pytest.mark.parametrize(
    "uncertainty", [{"type": "l1", "radius": 0.4}, {"type": "budget", "budget": 1, "stance": "best"}]
)
def test_nature_acts_on_the_mean_over_scenarios(method, uncertainty):
    small = Small(3, widths=(3,))
    scenarios, _, rewards = with_scenarios(small, "every_step")
    result = solve(
        model=small.spec(),
        criterion=discounted(),
        scenarios=scenarios,
        uncertainty=uncertainty,
        method=method,
    )
    rows = zip(small.probabilities.reshape(-1, 4), small.deviations.reshape(-1, 4), strict=True)
    means = [natures_mean(p[p > 0], width[p > 0], result.values[p > 0], uncertainty) for p, width in rows]
    backed_up = (rewards + 0.9 * np.reshape(means, (4, 2))).max(axis=2)
    assert np.array([scenario.values for scenario in result.scenarios]) == pytest.approx(backed_up, abs=1e-5)
    assert len(result.robustness.worst_case_probabilities.scenario) == COUNT * 4 * 3


def test_the_augmented_program_gives_the_fixed_point():
    problem = ProblemRequest(
        model=table(MACHINE), criterion=discounted(), scenarios={"table": PRICES}
    ).problem()
    assert problem.program_values() == pytest.approx(problem.solve().values)


def test_acting_in_a_scenario():
    result = solve(model=table(MACHINE), criterion=discounted(), scenarios={"table": PRICES})
    decisions = result.act([{"state": "good", "scenario": name} for name in ("high", "low")])
    assert decisions.actions.tolist() == ["maintain", "run"]
    assert decisions.values.mean() == pytest.approx(result.act(["good"]).values[0])
    with pytest.raises(InputError, match="'low'"):
        result.act([{"state": "good", "scenario": "odd"}])


def test_rows_for_blocked_pairs_are_ignored_and_others_are_refused():
    model = table(MACHINE, blocked_actions=[{"state": "good", "action": "run"}])
    assert solve(model=model, criterion=discounted(), scenarios={"table": PRICES}).values[0] == pytest.approx(
        24.21875
    )
    for change, words in [({"action": ["run", "fly"]}, "row 2.*'fly'"), ({"scenario": [1, 1]}, "twice")]:
        with pytest.raises(InputError, match=words):
            solve(model=table(MACHINE), criterion=discounted(), scenarios={"table": PRICES | change})


def test_a_scenario_replaces_the_outcomes_costs_even_if_it_equals_their_mean():
    gamble = {"state": ["a", "a"], "action": ["bet", "bet"], "next_state": ["a", "a"]}
    result = solve(
        model={"type": "table", "transitions": gamble | {"probability": [0.5, 0.5], "cost": [0, 2]}},
        criterion={"type": "finite_horizon", "horizon": 1},
        uncertainty={"type": "l1", "radius": 2},
        scenarios={"table": {"state": ["a"], "action": ["bet"], "scenario": ["flat"], "cost": [1]}},
    )
    assert result.values[0] == pytest.approx([1])
