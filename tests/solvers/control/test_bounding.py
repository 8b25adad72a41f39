import numpy as np
import pytest

from solvers import mdp
from solvers.control import ControlBounds, bounds, solve
from solvers.control.duality.information_relaxation import InformationRelaxation
from solvers.control.policies.evaluation import Precision, measure
from solvers.control.policies.policy import Policy
from solvers.control.problems.kinds import parameterization_of
from solvers.core.errors import InputError
from solvers.formulas import FormulaProblem
from solvers.regression.network import Network, Weights
from tests.solvers.control.cases import (
    accident,
    inventory,
    inventory_optimum,
    linear_quadratic,
    merton,
    one_stock,
    regulator,
    riccati,
    storage,
    storage_optimum,
)

PROBLEM = linear_quadratic(scale=1e-3)
OPTIMUM = riccati(scale=1e-3)[0]


@pytest.fixture(scope="module")
def solution():
    return solve(problem=PROBLEM, seed=1)


def holds(found, optimum, slack=0.0):
    return (
        found.lower.value - 3 * found.lower.std_error - slack
        <= optimum
        <= found.upper.value + 3 * found.upper.std_error + slack
    )


def test_an_exact_policy_is_certified_to_many_digits(solution):
    found = ControlBounds.load(*bounds(problem=PROBLEM, policy=solution, seed=2).dump())
    assert found.interval[0] <= OPTIMUM <= found.interval[1] <= found.interval[0] + 1e-6 * OPTIMUM
    assert found.act([1e-3]).actions == [solution.first_action]


def test_perfect_foresight_matches_least_squares(solution):
    # With the noise known, the states are x = drift·x0 + effect·(a + w), and the best a is a ridge solution.
    drift = 1.2 ** np.arange(1, 4)
    effect = np.tril(1.2 ** np.subtract.outer(np.arange(3), np.arange(3)).astype(float))
    left = np.linalg.inv(np.eye(3) + effect @ effect.T)
    truth = 1e-6 * (1 + drift @ left @ drift + 0.25 * np.trace(effect.T @ left @ effect))
    found = bounds(problem=PROBLEM, policy=solution, penalty="none", target_width=1e-9, seed=3)
    assert found.lower.value == pytest.approx(truth, abs=4 * found.lower.std_error)
    assert not found.converged


def test_a_rule_of_the_users_is_repaired_and_graded():
    problem = linear_quadratic(horizon=1, actions={"a": {"min": -0.5}})
    found = bounds(problem=problem, policy={"formulas": {"a": "-2 * sum(x) * (1 + t)"}}, paths=500, seed=1)
    # The best action, −0.6, is out of reach, and the rule's −2 is moved to the same limit.
    assert found.interval == pytest.approx([1 + 0.25 + 0.7**2 + 0.25] * 2, rel=1e-6)
    assert (found.first_action, found.repaired_share) == ({"a": -0.5}, 1)


def spoiled(policy, rng):
    """Return the policy with errors in its actions, and random networks for its values."""

    def shaken(network, size):
        weights = network.weights
        matrices = [each + size * rng.standard_normal(each.shape) for each in weights.matrices]
        return Network.of(Weights(matrices, weights.biases, weights.skip), network.activation)

    stages = []
    for stage in policy.stages.values():
        value = stage.value.model_copy(
            update={"hessian": -stage.value.hessian, "network": shaken(stage.value.network, 0.2)}
        )
        stages.append(stage.model_copy(update={"value": value, "policy": shaken(stage.policy, 2e-5)}))
    return Policy(policy.coordinates, stages)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))])
def test_the_bound_holds_for_a_bad_value_function(solution, seed, monkeypatch):
    monkeypatch.setattr("solvers.control.duality.information_relaxation._BUDGET", 6_000)
    policy = spoiled(solution.policy.policy, np.random.default_rng(seed))
    value_seed, gap_seed = np.random.SeedSequence(seed).spawn(2)
    reward, _, _, events = measure(policy, policy.act, Precision(paths=20_000), value_seed)
    gap = InformationRelaxation(policy, events, True, 1, gap_seed).measure(np.inf).estimate
    assert reward.value - 3 * reward.std_error <= -OPTIMUM
    assert reward.value + gap.value + 3 * np.hypot(reward.std_error, gap.std_error) >= -OPTIMUM
    assert gap.value > 0.01 * OPTIMUM


def test_a_policy_insures_against_a_rare_accident_amid_other_noise():
    problem = regulator(
        horizon=1,
        actions={"a": {"size": 1}, "cover": {"min": 0, "max": 1}},
        noise={"w": {"type": "normal", "std": 0.5}, "hit": accident(1e-7)},
        cost="sum(x**2 + a**2) + 1e7 * hit * (1 - cover) + cover**2",
    )
    found = bounds(problem=problem, seed=1)
    assert found.first_action["cover"] == pytest.approx(0.5, abs=1e-3)
    assert found.interval[0] <= 1.75 + 0.75 <= found.interval[1] <= found.interval[0] + 1e-5


def test_the_gap_counts_what_a_policy_loses_in_a_state_that_training_never_met():
    problem = regulator(
        state={"x": {"initial": [1]}, "alarm": {"initial": 0}},
        actions={"a": {"size": 1}, "response": {}},
        noise={"w": {"type": "normal", "std": 0.5}, "hit": accident(1e-6)},
        next={"x": "x + a + w", "alarm": "hit"},
        cost="sum(x**2 + a**2) + (response - 1000 * alarm)**2",
    )
    quiet = solve(problem=problem | {"next": {"x": "x + a + w", "alarm": "0"}}, paths=500, seed=1).policy
    policy = Policy(parameterization_of(FormulaProblem.parse(problem), quiet.settings), quiet.stages)
    value_seed, gap_seed = np.random.SeedSequence(1).spawn(2)
    events = measure(policy, policy.act, Precision(paths=500), value_seed).events
    gap = InformationRelaxation(policy, events, True, 1, gap_seed).measure(np.inf).estimate
    # The best response costs nothing, and ignoring the alarm costs 1 on average.
    assert gap.value == pytest.approx(1, abs=3 * gap.std_error)
    assert gap.std_error < 0.1


def test_an_equality_is_kept_and_certified():
    problem = {
        "type": "formula",
        "horizon": 1,
        "state": {"budget": {"initial": 2}},
        "actions": {"spent": {"size": 3, "min": 0}},
        "constraints": ["sum(spent) == budget"],
        "next": {"budget": "budget"},
        "reward": "[1, 2, 3] @ log(spent) - 10 * sum(spent)",
    }
    found = bounds(problem=problem, method={"type": "auto", "passes": 2, "training_states": 64}, seed=1)
    best = np.array([1, 2, 3]) / 3
    assert found.first_action["spent"] == pytest.approx(best, rel=1e-3)
    assert found.interval[0] <= [1, 2, 3] @ np.log(best) - 20 <= found.interval[1]


def test_kinked_payoffs_get_a_tight_gap_around_the_exact_answer(monkeypatch):
    monkeypatch.setattr("solvers.control.duality.information_relaxation._BUDGET", 20_000)
    # Demand is whole, so the best orders are too, and the finite model has the same optimum.
    shop = {
        "type": "formula",
        "horizon": 3,
        "discount": 0.9,
        "actions": {"order": {"min": 0, "max": 40}},
        "noise": {"demand": {"type": "poisson", "mean": 15, "max": 45}},
        "reward": "-order - 4 * max(demand - stock - order, 0) - max(stock, 0)",
        "terminal_reward": "-abs(stock)",
    }
    finite = shop | {
        "state": {"stock": {"min": -135, "max": 120}},
        "next": {"stock": "clip(stock + order - demand, -135, 120)"},
    }
    criterion = {"type": "finite_horizon", "horizon": 3, "discount": 0.9}
    optimum = mdp.solve(model=finite, criterion=criterion).values[0, 135]
    problem = shop | {"state": {"stock": {"initial": 0}}, "next": {"stock": "stock + order - demand"}}
    found = bounds(
        problem=problem, method={"type": "auto", "passes": 3, "training_states": 512}, paths=2000, seed=1
    )
    assert holds(found, optimum)
    assert found.gap.value < 0.01 * abs(optimum)


def test_a_levered_portfolio_matches_the_closed_form():
    problem = one_stock(risk_aversion=0.5, wealth=1e6, allow_borrowing=True, position_limit=10)
    found = bounds(problem=problem, target_width=0.5, seed=1)
    utility, consumption = merton(0.5, 1e6, largest_share=8)
    assert holds(found, utility, slack=1e-9 * utility)
    assert found.converged
    assert found.first_action["consumption"] == pytest.approx(consumption, rel=1e-3)
    assert found.first_action["bond"] < 0


def test_trading_costs_put_the_optimum_between_two_closed_forms():
    method = {"type": "auto", "training_states": 256, "passes": 3}
    found = bounds(problem=one_stock(trading_cost=0.01), method=method, paths=1000, seed=1)
    assert merton(largest_share=1e-9)[0] < found.interval[0] < found.interval[1] < merton()[0]
    low, high = found.certainty_equivalents
    assert high / low < 1.002


@pytest.mark.parametrize(
    ("changes", "pointer", "words"),
    [
        ({"next": {"x": "x + sin(a) + w"}}, "/problem/next/x", "whole numbers"),
        ({"next": {"x": "max(x + a + w, 0)"}}, "/problem/next/x", "linear"),
        (
            {"cost": "-sum(a**2)", "actions": {"a": {"size": 1, "min": -1, "max": 1}}},
            "/problem/cost",
            "convex",
        ),
        ({"cost": "sum(a**3)", "actions": {"a": {"size": 1, "min": -1, "max": 1}}}, "/problem/cost", "sign"),
        ({"constraints": ["sum(a**2) >= 0.01"]}, "/problem/constraints/0", "convex"),
    ],
)
def test_no_bound_is_given_without_a_proof(changes, pointer, words):
    with pytest.raises(InputError, match=words) as raised:
        bounds(problem=linear_quadratic(**changes), seed=1)
    assert raised.value.faults[0].pointer == pointer


@pytest.mark.parametrize(
    ("formulas", "words"), [({"b": "0"}, "/policy/formulas"), ({"a": "w"}, "/policy/formulas/a.*'w'")]
)
def test_a_rule_must_give_each_action_from_what_is_known(formulas, words):
    with pytest.raises(InputError, match=words):
        bounds(problem=PROBLEM, policy={"formulas": formulas})


def test_a_policy_for_another_problem_is_refused(solution):
    with pytest.raises(InputError, match="another horizon"):
        bounds(problem=linear_quadratic(horizon=4), policy=solution)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_no_bound_crosses_the_optimum_of_inventory(seed):
    found = bounds(problem=inventory(3), seed=seed)
    assert holds(found, inventory_optimum(3), slack=0.01)  # The grid's own error.
    assert found.upper.value < 1.002 * inventory_optimum(3)
    assert found.gap.value < 0.01 * inventory_optimum(3)


@pytest.mark.slow
def test_storage_is_bracketed_although_price_multiplies_the_action():
    found = bounds(problem=storage(6), seed=1)
    assert holds(found, storage_optimum(6), slack=0.002)
    assert found.gap.value < 0.01 * storage_optimum(6)
