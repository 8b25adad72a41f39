import numpy as np
import pytest

from benchmarks import mdp_families as families
from solvers.core.errors import InputError
from solvers.mdp import Evaluation, evaluate, solve
from tests.solvers.mdp.oracles import MACHINE, Small, discounted, table

CAUTIOUS = {"state": ["good", "worn"], "action": ["maintain", "repair"]}
HORIZON = {"type": "finite_horizon", "horizon": 3}


def test_the_rule_in_use():
    result = Evaluation.load(*evaluate(model=table(MACHINE), criterion=discounted(), policy=CAUTIOUS).dump())
    assert result.values == pytest.approx([24.21875, 28.90625])
    assert result.loss == pytest.approx(24.21875 - 23.170732)
    assert (result.accuracy, result.differing_states.tolist()) == (0.5, ["good"])
    assert result.long_run_distribution == pytest.approx([5 / 6, 1 / 6], abs=1e-12)
    assert result.table()["optimal_action"].tolist() == ["run", "repair"]
    again = evaluate(model=table(MACHINE), criterion={"type": "average"}, policy=CAUTIOUS, parent=result)
    assert (again.gain, again.optimal_gain, again.loss) == pytest.approx((2.5, 2.5, 0), abs=1e-9)


def test_a_policy_may_be_an_object_by_state():
    result = evaluate(model=table(MACHINE), criterion=discounted(), policy={"good": "maintain", "worn": None})
    assert result.values == pytest.approx([24.21875, 28.90625])


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("chances", [(0, 1), (0, 0.25, 1)])
def test_any_policy_under_every_criterion(seed, chances):
    small = Small(seed, (-2, -1, 0), size=5)
    first = np.random.default_rng(seed).choice(chances, small.count)
    shares = np.column_stack([first, 1 - first])
    policy = [{"state": s, "action": a, "probability": shares[s, a]} for s, a in np.ndindex(small.size, 2)]
    request = {"model": small.spec(), "policy": policy}

    result, best = evaluate(**request, criterion=discounted()), small.best(small.discounted)
    is_best = small.rewards + 0.9 * small.probabilities @ best >= best[:, None] - 1e-9
    assert np.abs(result.values - small.discounted(shares)).max() <= result.error_bound + 1e-12 <= 1e-6
    assert result.accuracy == pytest.approx((is_best | (shares == 0)).all(axis=1).mean())
    assert result.reach == pytest.approx(small.ends(shares).mean())
    assert result.long_run_distribution == pytest.approx(small.limit(shares).mean(axis=0), abs=1e-9)

    result = evaluate(**request, criterion={"type": "average"}, start=1)
    assert np.broadcast_to(result.gain, small.count) == pytest.approx(small.gains(shares), abs=1e-6)
    assert result.loss == pytest.approx((small.best(small.gains) - small.gains(shares)).max(), abs=1e-6)
    assert result.accuracy < 1 or result.loss < 1e-6
    assert result.long_run_distribution == pytest.approx(small.limit(shares)[1], abs=1e-9)

    result = evaluate(**request, criterion={"type": "total"})
    totals = small.total(shares, may_rest=~small.best(small.ends))
    assert (result.accuracy == 1) == (result.loss is not None and result.loss < 1e-6)
    assert np.nan_to_num(result.values, nan=-np.inf) == pytest.approx(totals, abs=1e-6)
    assert (result.loss is None) == (np.isinf(totals) & ~np.isnan(result.optimal_values)).any()

    moves, rewards = small.chain(shares)
    assert evaluate(**request, criterion=HORIZON).values[0] == pytest.approx(
        rewards + moves @ (rewards + moves @ rewards)
    )


@pytest.mark.parametrize("amount", ["cost", "reward"])
@pytest.mark.parametrize("scenarios", [False, True])
def test_waiting_for_ever_is_no_way_to_end(amount, scenarios):
    rows = [("hall", way, "door", 1, 1) for way in ("left", "right")]
    rows += [("door", "wait", "door", 1, 0), ("door", "leave", "out", 1, 13), ("yard", "leave", "out", 1, 2)]
    request = {"model": table(rows, amount, terminal_states=["out"]), "criterion": {"type": "total"}}
    if scenarios:
        prices = {"state": ["yard"] * 2, "action": ["leave"] * 2, "scenario": [0, 1], amount: [1, 3]}
        request["scenarios"] = {"table": prices}
    result = evaluate(**request, policy={"hall": "right", "door": "wait"})
    assert result.optimal_values == pytest.approx([14, 13, 2, 0])
    assert result.values == pytest.approx([np.nan, np.nan, 2, 0], nan_ok=True)
    assert (result.loss, result.differing_states.tolist()) == (None, ["door"])
    assert result.accuracy < 1
    dithering = {"state": ["hall", "door", "door"], "action": ["right", "wait", "leave"]}
    result = evaluate(**request, policy=dithering | {"probability": [1, 0.5, 0.5]})
    assert (result.loss, result.accuracy) == (pytest.approx(0, abs=1e-6), 1)


@pytest.mark.parametrize(("size", "excess", "accuracy"), [(1, 1e-10, 1), (1, 1e-8, 0), (1e-12, 1e-12, 0)])
def test_a_tie_is_a_thousandth_of_the_tolerance(size, excess, accuracy):
    model = table([(0, "best", 0, 1, size), (0, "near", 0, 1, size + excess)])
    assert evaluate(model=model, criterion=discounted(), policy={"0": "near"}).accuracy == accuracy


def test_a_loss_too_small_to_see_in_one_step_counts_against_accuracy():
    rows = [(0, "leave", 1, 1, 1000), (0, "linger", 0, 1 - 1e-10, 0), (0, "linger", 1, 1e-10, 999)]
    model = table(rows, "reward", terminal_states=[1])
    result = evaluate(model=model, criterion={"type": "total"}, policy={"0": "linger"})
    assert (result.loss, result.differing_states.tolist()) == (pytest.approx(1, abs=result.error_bound), [0])


@pytest.mark.parametrize("criterion", [discounted(), {"type": "total"}, {"type": "average"}, HORIZON])
def test_a_solution_and_its_table_are_optimal(criterion):
    model = {
        "type": "grid",
        "rows": 4,
        "columns": 4,
        "exits": [[0, 0]],
        "blocked": [[2, 3], [3, 2]],
        "slip": 0.1,
    }
    solution = solve(model=model, criterion=criterion)
    for policy in (solution, solution.table()):
        result = evaluate(model=model, criterion=criterion, policy=policy)
        assert (result.accuracy, result.loss) == (1, pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize("name", ["queue", "tandem queues", "Garnet"])
def test_the_long_run_distribution_of_a_large_chain_earns_the_gain(name):
    pairs = families.FAMILIES[name](0.05)
    policy = solve(model=pairs.model(), criterion=discounted(0.9))
    result = evaluate(model=pairs.model(), criterion={"type": "average"}, policy=policy)
    rewards = pairs.rewards[pairs.actions == policy.policy[pairs.states]]
    assert result.long_run_distribution @ rewards == pytest.approx(result.gain, abs=1e-6)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"state": ["worn"], "action": ["repair"]}, "/policy: .*no action for the state 'good'"),
        ({"state": ["good", "new"], "action": ["run", "run"]}, "row 2.*'new'"),
        ({"state": ["good"], "action": ["fly"]}, "'fly'. It has: 'run', 'maintain'"),
        ({"state": ["good", "good"], "action": ["run", "maintain"]}, "sum to 2"),
        ({"state": ["good"], "action": ["run"], "time": [0]}, "finite_horizon"),
        ([], "column"),
        ({"job": "abc"}, "library"),
    ],
)
def test_bad_policies_are_refused(policy, words):
    with pytest.raises(InputError, match=words):
        evaluate(model=table(MACHINE), criterion=discounted(), policy=policy)


def test_an_earlier_policy_must_fit_the_model():
    earlier = solve(model=table(MACHINE), criterion=HORIZON)
    with pytest.raises(InputError, match="horizon of 3"):
        evaluate(model=table(MACHINE), criterion=discounted(), policy=earlier)
    model = table(MACHINE, blocked_actions=[{"state": "good", "action": "run"}])
    with pytest.raises(InputError, match="'run' in the state 'good'"):
        evaluate(model=model, criterion=HORIZON, policy=earlier)
