import itertools

import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.core.threads import using_threads
from solvers.mdp import TableModel, bounds, solve
from tests.solvers.mdp.oracles import MACHINE, Small, discounted, table

HORIZON = {"type": "finite_horizon", "horizon": 5, "discount": 0.9}
MAINTAINING = {"model": table(MACHINE), "criterion": HORIZON, "start": "good", "seed": 1}
MAINTAINING["policy"] = {"state": ["good"], "action": ["maintain"]}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("penalty", ["policy_value", "none"])
def test_the_bounds_bracket_the_optimum(seed, penalty):
    small, sign = Small(seed, widths=(2, 3)), (-1) ** seed
    request = {"model": small.spec(sign), "criterion": HORIZON}
    policy = {"state": range(small.size), "action": [0] * small.size}
    result = bounds(**request, policy=policy, start=0, penalty=penalty, seed=seed, paths=2000)
    optimum = solve(**request).values[0, 0]
    moves, rewards = small.chain([0] * small.count)
    own = sign * sum(np.linalg.matrix_power(0.9 * moves, time) @ rewards for time in range(5))[0]
    assert (result.lower if sign > 0 else result.upper).value == pytest.approx(own)
    assert result.lower.value - 4 * result.lower.std_error - 1e-12 <= optimum
    assert result.upper.value + 4 * result.upper.std_error + 1e-12 >= optimum
    assert result.gap.value == pytest.approx(result.upper.value - result.lower.value)


def test_an_optimal_policy_has_no_gap():
    result = bounds(
        **MAINTAINING | {"policy": solve(model=table(MACHINE), criterion=HORIZON)}, target_width=1e-9
    )
    assert result.converged
    assert result.interval == pytest.approx([result.optimal_value] * 2)


def test_perfect_foresight_of_one_coin():
    rows = [("a", "bet", "end", 0.5, 1), ("a", "bet", "end", 0.5, -1), ("a", "pass", "end", 1, 0)]
    request = {"model": table(rows, "reward", terminal_states=["end"]), "criterion": HORIZON, "start": "a"}
    result = bounds(**request, policy={"state": ["a"], "action": ["pass"]}, penalty="none", seed=1)
    assert result.upper.value == pytest.approx(0.5, abs=4 * result.upper.std_error)
    assert result.upper.std_error < 1e-3


def test_the_gap_counts_an_error_that_no_plain_path_would_meet():
    rows = [(0, 0, 1, 1e-7, 0), (0, 0, 2, 1 - 1e-7, 0), (1, "take", 2, 1, 1e7), (1, "leave", 2, 1, 0)]
    request = {"model": table(rows, "reward", terminal_states=[2]), "criterion": HORIZON, "start": 0}
    result = bounds(**request, policy={"state": [1], "action": ["leave"]}, seed=1)
    assert (result.upper.value, result.gap.value) == pytest.approx((0.9, 0.9))
    assert result.interval[1] >= 0.9


def exact_dual(model, criterion, policy, start, penalty):
    """Sum over every way in which the uniform numbers can fall, and try every action on each."""
    mdp, horizon, discount = (
        TableModel.parse(model).build(),
        criterion["horizon"],
        criterion.get("discount", 1),
    )
    rows = [slice(*mdp.first_outcome[pair : pair + 2]) for pair in range(mdp.pair_count)]
    paid = mdp.rewards[mdp.outcome_pairs] if mdp.outcome_rewards is None else mdp.outcome_rewards
    ends = [np.cumsum(mdp.probabilities[row])[:-1] for row in rows]
    edges = np.unique(np.concatenate([[0, 1], *ends]))
    cells = [
        [row.start + np.searchsorted(own, low, "right") for row, own in zip(rows, ends, strict=True)]
        for low in edges[:-1]
    ]
    is_taken = [
        policy.get(str(mdp.states[state]), mdp.actions[action]) == mdp.actions[action]
        for state, action in zip(mdp.pair_states, mdp.pair_actions, strict=True)
    ]
    own, best, weights = np.zeros(mdp.state_count), np.zeros((1, mdp.state_count)), np.ones(1)
    for _ in range(horizon):
        means = mdp.rewards + discount * mdp.matrix() @ own
        charges = paid + discount * own[mdp.successors] - means[mdp.outcome_pairs]
        worth = paid - charges * (penalty != "none") + discount * best[:, mdp.successors]
        worth = worth[:, cells].reshape(-1, mdp.pair_count)
        best, weights = np.zeros((len(worth), mdp.state_count)), np.outer(weights, np.diff(edges)).ravel()
        for state in np.flatnonzero(~mdp.is_terminal):
            best[:, state] = worth[:, mdp.pair_states == state].max(axis=1)
        own = np.bincount(mdp.pair_states, means * is_taken, mdp.state_count)
    return mdp.sign * weights @ best[:, mdp.state_index.find([start])[0]]


def alarm(probability):
    """The policy ignores a rare alarm, which a dearer way of running makes rarer still."""
    rows = [("ok", "run", "ok", 1 - probability, 100), ("ok", "run", "alarm", probability, 100)]
    rows += [("ok", "idle", "ok", 1 - probability / 2, 110), ("ok", "idle", "alarm", probability / 2, 110)]
    rows += [("alarm", "ignore", "ok", 1, 100 / probability), ("alarm", "shut", "ok", 1, 10 / probability)]
    return {"model": table(rows), "policy": {"ok": "run", "alarm": "ignore"}, "start": "ok"}


def outages():
    """Only four outages in a row do harm, and foresight alone makes insuring worth its cost."""
    rows = [(3, "risk", 0, 0.98, 0), (3, "risk", 0, 0.02, 1e7), (3, "insure", 0, 1, 5e5)]
    for count in range(3):
        rows += [(count, "risk", 0, 0.98, 0), (count, "risk", count + 1, 0.02, 0)]
    return {"model": table(rows), "policy": {"3": "insure"}, "start": 0}


def far_prize():
    """A rare prize lies six turns down a side road, and each turn could also lead home."""
    rows = [(6, "dig", "home", 1 - 1e-6, 0), (6, "dig", "home", 1e-6, -1e6)]
    for turn in range(6):
        rows += [
            (turn, "on", turn + 1, 1, 0.5),
            (turn, "back", "home", 0.5, 1),
            (turn, "back", "home", 0.5, -1),
        ]
    policy = dict.fromkeys(map(str, range(6)), "back")
    return {"model": table(rows, terminal_states=["home"]), "policy": policy, "start": 0}


PROBLEMS = {
    "machine": {"model": table(MACHINE), "policy": {"good": "maintain"}, "start": "good"},
    "alarm": alarm(1e-5),
    "rarer alarm": alarm(1e-11),
    "outages": outages(),
    "far prize": far_prize(),
}
SETTINGS = list(itertools.product(PROBLEMS, ["policy_value", "none"]))


def dual_errors(name, penalty, seeds):
    """Return each run's error in standard errors, and whether its interval holds the optimum."""
    request = PROBLEMS[name] | {"criterion": HORIZON | {"horizon": 7}, "penalty": penalty}
    exact, results = exact_dual(**request), [bounds(**request, seed=seed, paths=4000) for seed in seeds]
    for result in results:
        assert result.lower.value <= result.optimal_value + 1e-9
        assert result.lower.std_error <= 0.1 * abs(result.gap.value)
    errors = [(result.lower.value - exact) / (result.lower.std_error + 1e-12) for result in results]
    return np.abs(errors), [
        result.interval[0] <= result.optimal_value <= result.interval[1] for result in results
    ]


@pytest.mark.parametrize(("name", "penalty"), SETTINGS)
def test_the_dual_bound_is_within_its_error(name, penalty):
    errors, holds = dual_errors(name, penalty, range(3))
    assert errors.max() <= 4
    assert all(holds)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "penalty"), SETTINGS)
def test_intervals_hold_as_often_as_they_claim(name, penalty):
    errors, holds = dual_errors(name, penalty, range(200))
    assert (errors <= 1.96).sum() >= 183
    assert sum(holds) >= 183


def test_an_outcome_too_unlikely_to_draw_is_in_the_error():
    rows = [(0, "bet", 1, 1e-15, 1e15), (0, "bet", 1, 1 - 1e-15, -2), (0, "pass", 1, 1, 0)]
    request = {"model": table(rows, "reward", terminal_states=[1]), "criterion": HORIZON, "start": 0}
    result = bounds(**request, policy={"0": "pass"}, penalty="none", seed=1)
    assert result.upper.value == pytest.approx(1, abs=2 * result.upper.std_error)


def test_a_target_is_met_if_the_gap_allows():
    gap = bounds(**MAINTAINING).gap.value
    assert bounds(**MAINTAINING, target_width=1.01 * gap).converged
    assert not bounds(**MAINTAINING, target_width=gap / 2).converged


def test_threads_change_nothing():
    with using_threads(1):
        alone = bounds(**MAINTAINING, paths=50_000)
    assert bounds(**MAINTAINING, paths=50_000) == alone


@pytest.mark.parametrize(
    ("change", "words"), [({"criterion": discounted()}, "finite_horizon"), ({"start": 3}, "/start")]
)
def test_refusals(change, words):
    with pytest.raises(InputError, match=words):
        bounds(**MAINTAINING | change)
