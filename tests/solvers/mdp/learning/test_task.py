import runpy
from pathlib import Path

import numpy as np
import orjson
import pytest

from solvers import mdp
from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from tests.solvers.mdp.learning.problems import (
    CORRIDOR,
    LOCK_VALUES,
    TOTAL,
    TRAP,
    TWO_STATES,
    discounted,
    lock,
    random_model,
    table,
)

LOG = {
    "state": ["a", "a", "a", "a", "b"],
    "action": ["stay", "stay", "stay", "move", "stay"],
    "cost": [4, 4, 7, 1, 2],
    "next_state": ["a", "a", "gone", "b", "b"],
}


@pytest.mark.parametrize("amount", ["rewards", "costs"])
@pytest.mark.parametrize(
    ("criterion", "offset"),
    [
        (discounted(0), 0),
        (discounted(0.9), 0),
        (discounted(0.9), 1000),
        (discounted(0.99), 0),
        ({"type": "finite_horizon", "horizon": 4, "terminal_values": [1, 2, 3, 4, 5, 6]}, 0),
    ],
)
def test_the_defaults_learn_the_optimum_and_grade_it_truly(amount, criterion, offset):
    problem = {"model": random_model(1, amount=amount, offset=offset), "criterion": criterion}
    learned, exact = mdp.learn(**problem, seed=0), mdp.solve(**problem, tolerance=1e-8)
    assert np.abs(learned.values - exact.values).max() <= learned.error_bound + 1e-8
    assert learned.error_bound < 0.005 * max(np.abs(exact.values).max(), 1)
    assert learned.converged
    assert learned.policy_values == pytest.approx(exact.values, abs=0.02)
    best = learned.q.max(axis=-1) if amount == "rewards" else learned.q.min(axis=-1)
    assert np.array_equal(best, learned.values[: len(best)])


def test_a_run_that_misses_a_reward_has_not_converged():
    log = {"state": ["a", "a", "b"], "action": ["stay", "move", "stay"], "reward": [1, 0, 2]}
    for source in ({"model": TWO_STATES}, {"experience": log | {"next_state": ["a", "b", "b"]}}):
        request = source | {"criterion": discounted(0.9), "start": "a", "seed": 0}
        greedy = request | {"exploration": {"type": "greedy"}, "initial_q": -100}
        assert mdp.learn(**request).converged
        assert not mdp.learn(**greedy, steps=20).converged
        assert mdp.learn(**greedy, steps=20, tolerance=200).converged


@pytest.mark.parametrize("kind", ["uniform", "epsilon_greedy", "visit_count", "boltzmann"])
def test_every_exploring_rule_finds_the_better_state(kind):
    learned = mdp.learn(
        model=TWO_STATES, criterion=discounted(0.9), exploration={"type": kind}, start="a", seed=0
    )
    assert learned.policy.tolist() == ["move", "stay"]
    assert learned.values == pytest.approx([18, 20], abs=0.1)


def test_each_update_follows_the_formula():
    learned = mdp.learn(model=table(("s", "a", "s", 1, 3)), criterion=discounted(0.5), initial_q=10, steps=40)
    q = 10
    for count in range(1, 41):
        q += count**-0.7 * (3 + 0.5 * q - q)
    assert learned.q[0, 0] == pytest.approx(q, rel=1e-12)


def test_rewards_are_sampled_by_outcome():
    model = table(("s", "a", "s", 0.25, 8), ("s", "a", "s", 0, 1e6), ("s", "a", "s", 0.75, 0))
    request = {"model": model, "criterion": discounted(0), "seed": 0}
    assert mdp.learn(**request, steps=100, step_size=1).values[0] in (0, 8)
    mean = mdp.learn(**request, step_size={"type": "harmonic", "scale": 1}).values[0]
    assert mean == pytest.approx(2, abs=4 * np.sqrt(12 / 1e6))


def test_a_short_run_is_graded_as_it_is():
    problem = {"model": random_model(2), "criterion": discounted(0.9)}
    learned = mdp.learn(**problem, steps=7, seed=0)
    graded = mdp.evaluate(**problem, policy={"state": learned.states, "action": learned.policy})
    assert learned.policy_values == pytest.approx(graded.values, abs=1e-5)
    assert learned.loss > 0.1 and learned.untried_count == len(learned.untried) >= 11
    assert learned.learning_curve.steps[-1] == 7
    assert learned.learning_curve.policy_value[-1] == pytest.approx(graded.values.mean(), abs=1e-5)


def test_a_log_gives_the_optimum_of_its_frequencies_and_never_an_untried_action():
    learned = mdp.learn(experience=LOG, criterion=discounted(0.9), seed=0)
    assert learned.values == pytest.approx([5 / (1 - 0.9 * 2 / 3), 20, 0], abs=0.005)
    assert learned.policy.tolist() == ["stay", "stay", None]
    assert [(pair.state, pair.action) for pair in learned.untried] == [("b", "move")]
    assert np.isnan(learned.q[1, 1]) and learned.assumed_terminal.tolist() == ["gone"]
    assert learned.policy_values is None and learned.error_bound is None


def test_a_long_noisy_log_agrees_with_solving_its_frequencies():
    generator = np.random.default_rng(0)
    states, actions, successors = generator.integers(0, [[4], [2], [4]], (3, 20_000))
    log = {"state": states, "action": actions, "next_state": successors}
    log["reward"] = states * actions + generator.normal(0, 3, 20_000)
    model = {"type": "table", "transitions": log | {"probability": np.ones(20_000)}, "normalize": True}
    exact = mdp.solve(model=model, criterion=discounted(0.9))
    learned = mdp.learn(experience=log, criterion=discounted(0.9), seed=0)
    assert learned.values == pytest.approx(exact.values, abs=0.02)


def test_without_a_discount_the_policy_ends():
    learned = mdp.learn(model=CORRIDOR, criterion=TOTAL, seed=0)
    assert learned.policy.tolist() == ["walk"] * 4 + [None]


def test_a_state_that_pays_for_ever_has_no_value():
    learned = mdp.learn(model=TRAP, criterion=TOTAL, seed=0)
    assert learned.values == pytest.approx([5, np.nan, 0], nan_ok=True)
    assert learned.policy.tolist() == ["safe", None, None]


@pytest.mark.parametrize("criterion", [discounted(0.9), {"type": "finite_horizon", "horizon": 12}])
def test_a_stored_request_and_result_behave_the_same(criterion):
    request = mdp.learn.request_type.parse({"model": TWO_STATES, "criterion": criterion, "steps": 50_000})
    again = mdp.learn.request_type.parse(orjson.loads(to_json(request.model_dump())))
    stored = mdp.learn.run(request).dump()
    assert mdp.learn.run(again).dump() == stored and request.is_quick()
    loaded = mdp.Learned.load(*stored)
    assert loaded.act(["a"], 0).actions.tolist() == ["move"]
    assert len(loaded.table()["q_move"]) == loaded.values.size


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"model": None}, "either"),
        ({"experience": LOG}, "either"),
        ({"model": None, "experience": []}, "/experience"),
        ({"model": None, "experience": {"state": [1]}}, "next_state"),
        ({"criterion": {"type": "average"}}, "/criterion/type"),
        ({"criterion": TOTAL}, "average"),
        ({"start": "z"}, "/start"),
        ({"model": CORRIDOR, "start": 4}, "terminal"),
        ({"step_size": 2}, "/step_size: .* less than or equal to 1"),
        ({"initial_q": 1e308}, "overflow"),
        ({"model": table(("s", "a", "s", 1, 1e308))}, "overflow"),
    ],
)
def test_bad_requests_are_refused(fields, complaint):
    with pytest.raises(InputError, match=complaint):
        mdp.learn(**{"model": TWO_STATES, "criterion": discounted(0.9)} | fields)


def test_the_trucker_needs_an_optimistic_start():
    study = runpy.run_path(str(Path(__file__).parents[4] / "examples" / "nomadic_trucker.py"))["study"]
    cities, share = study(0)
    assert cities == pytest.approx(11, abs=1.5) and share == pytest.approx(0.70, abs=0.04)
    cities, share = study(2000)
    assert cities == 25 and share == pytest.approx(0.99, abs=0.01)


def test_a_long_run_returns_the_mean_of_its_last_third():
    coin = {"model": table(("s", "a", "s", 0.5, 1), ("s", "a", "s", 0.5, -1)), "criterion": discounted(0)}

    def error(**fields):
        return np.linalg.norm([mdp.learn(**coin, **fields, seed=seed).values for seed in range(40)])

    assert error() < 0.5 * error(step_size={"type": "polynomial", "power": 0.7})


def test_the_defaults_find_a_prize_far_from_the_start():
    drift = [(cell, "drift", max(cell - 1, 0), 1, 0.005 * (cell == 0)) for cell in range(10)]
    swim = [
        (cell, "swim", min(cell + move, 9), chance, int(cell == 9))
        for cell in range(10)
        for move, chance in ((0, 0.7), (1, 0.3))
    ]
    learned = mdp.learn(model=table(*drift, *swim), criterion=discounted(0.95), start=0, seed=0)
    assert learned.policy.tolist() == ["swim"] * 10
    assert learned.values == pytest.approx(learned.policy_values, rel=0.03)


@pytest.mark.parametrize(("criterion", "value"), LOCK_VALUES)
def test_a_short_run_opens_a_lock_that_random_actions_cannot(criterion, value):
    request = {"model": lock(30), "criterion": criterion, "start": 0, "steps": 50_000, "seed": 0}
    assert mdp.learn(**request).policy_values.flat[0] == pytest.approx(value)
    assert mdp.learn(**request, exploration={"type": "epsilon_greedy"}).states_visited < 20


@pytest.mark.parametrize(("chance", "may_quit"), [(0.001, False), (0.01, True), (0.001, True)])
def test_a_total_over_few_states_and_many_steps(chance, may_quit):
    rows = [("up", "run", "up", 1 - chance, 1), ("up", "run", "down", chance, 1)]
    model = table(*rows, *[("up", "quit", "down", 1, 5)] * may_quit, terminal_states=["down"])
    # A million steps see at least 1,000 endings: a standard error of 3%.
    assert mdp.learn(model=model, criterion=TOTAL, seed=0).values[0] == pytest.approx(1 / chance, rel=0.1)


def test_a_fair_gamble_is_not_taken_for_a_long_episode():
    gamble = table(("s", "a", "end", 0.5, 100), ("s", "a", "end", 0.5, -99.99), terminal_states=["end"])
    assert abs(mdp.learn(model=gamble, criterion=TOTAL, seed=0).values[0]) < 1


def test_a_total_that_rests_and_never_ends():
    model = table(("a", "go", "b", 1, 3), ("b", "rest", "b", 1, 0))
    assert mdp.learn(model=model, criterion=TOTAL, seed=0).values == pytest.approx([3, 0])
