import numpy as np
import pytest
from scipy import sparse

from solvers.core.errors import InputError
from solvers.mdp import FiniteMdp, evaluate, solve
from solvers.mdp.request import ProblemRequest
from tests.solvers.mdp.oracles import MACHINE, METHODS, Small, discounted, natures_mean, table

SETS = [
    {"type": "interval"},
    {"type": "budget", "budget": 0.6},
    {"type": "budget", "budget": 2},
    {"type": "l1", "radius": 0.3},
]
STANCES = ["worst", "best"]


@pytest.mark.parametrize("stance", STANCES)
@pytest.mark.parametrize(
    "uncertainty", [*SETS, {"type": "budget", "budget": 7.5}, {"type": "l1", "radius": 5}]
)
def test_each_inner_problem_equals_its_linear_program(uncertainty, stance):
    generator, size, uncertainty = np.random.default_rng(0), 30, uncertainty | {"stance": stance}
    weights = generator.integers(1, 4, (size, size)) * np.tri(size)
    matrix = sparse.csr_array(weights / weights.sum(axis=1, keepdims=True))
    deviations = matrix.data * generator.choice([0, 0.5, 1, 0.37], matrix.nnz)
    model = FiniteMdp.from_pairs(
        np.arange(size), np.zeros(size, int), matrix, np.zeros(size), deviations=deviations
    )
    bellman = (
        ProblemRequest(model=model, criterion=discounted(0.5), uncertainty=uncertainty).problem().bellman
    )
    for values in (generator.normal(size=size), 1.0 * generator.integers(3, size=size)):
        worth, rows = bellman.reply(values, np.arange(size))
        for pair in range(0, size, 2):
            row, scores = slice(*matrix.indptr[pair : pair + 2]), values[: pair + 1] / 2
            assert worth[pair] == pytest.approx(
                natures_mean(matrix.data[row], deviations[row], scores, uncertainty), abs=1e-10
            )
            assert rows.probabilities[row] @ scores == pytest.approx(worth[pair], abs=1e-13)
            assert rows.probabilities[row].sum() == pytest.approx(1, abs=1e-14)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("uncertainty", SETS)
def test_methods_agree_on_the_fixed_point_and_the_stances_are_ordered(seed, uncertainty):
    small = Small(seed, widths=(2, 3, 4))
    request = {"model": small.spec(-1), "criterion": discounted()}
    nominal = solve(**request).values
    for stance, side in zip(STANCES, (1, -1), strict=True):
        chosen = uncertainty | {"stance": stance}
        first, *others = (solve(**request, uncertainty=chosen, method=method) for method in METHODS)
        assert (side * (first.values - nominal) >= -1e-6).all()
        for other in others:
            assert np.abs(other.values - first.values).max() <= other.error_bound + first.error_bound <= 2e-6
        assert others[-1].iterations == 1, "the linear program should need no polishing"
        for state in range(small.size):
            rows = zip(small.probabilities[state], small.deviations[state], strict=True)
            means = [natures_mean(p[p > 0], width[p > 0], -first.values[p > 0], chosen) for p, width in rows]
            assert -first.values[state] == pytest.approx(
                max(small.rewards[state] + 0.9 * np.array(means)), abs=1e-5
            )


@pytest.mark.parametrize("uncertainty", [{"type": "budget", "budget": 0}, {"type": "l1", "radius": 0}])
@pytest.mark.parametrize("criterion", [discounted(), {"type": "finite_horizon", "horizon": 4}])
def test_no_room_is_nominal(uncertainty, criterion):
    request = {"model": table(MACHINE), "criterion": criterion}
    assert solve(**request, uncertainty=uncertainty).values == pytest.approx(solve(**request).values)


def test_what_robustness_buys():
    request = {"model": table(MACHINE), "criterion": discounted(), "uncertainty": {"type": "interval"}}
    result = solve(**request)
    robustness = result.robustness
    assert result.policy.tolist() == ["maintain", "repair"]
    assert robustness.nominal_policy.tolist() == ["run", "repair"]
    assert robustness.worst_case_probabilities.probability == pytest.approx([0.85, 0.15, 0.4, 0.6])
    assert robustness.worst_case_probabilities.next_state.tolist() == ["good", "worn"] * 2
    exposed = np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.5, 0.5], [0.4, 0.6]]), [1, 5])
    assert robustness.nominal_policy_worst_case == pytest.approx(exposed)
    assert robustness.values_if_nominal == pytest.approx([24.21875, 28.90625])
    trusting = evaluate(**request, policy={"state": ["good"], "action": ["run"]})
    assert trusting.values == pytest.approx(exposed)
    assert trusting.differing_states.tolist() == ["good"]


def test_nature_answers_each_action_of_a_randomised_policy():
    policy = {"state": ["good"] * 2, "action": ["run", "maintain"], "probability": [0.5, 0.5]}
    result = evaluate(
        model=table(MACHINE), criterion=discounted(), uncertainty={"type": "l1", "radius": 0.2}, policy=policy
    )
    assert result.values == pytest.approx(
        np.linalg.solve(np.eye(2) - 0.9 * np.array([[0.7, 0.3], [0.4, 0.6]]), [1.5, 5])
    )


@pytest.mark.parametrize("method", [METHODS[0], METHODS[-1]])
@pytest.mark.parametrize(("stance", "cost"), [("worst", 7), ("best", 3)])
def test_nature_moves_rewards_that_differ_by_outcome(method, stance, cost):
    model = table([("a", 0, "a", 0.5, 0, 0.2), ("a", 0, "a", 0.5, 10, 0.2)])
    result = solve(
        model=model, criterion=discounted(), uncertainty={"type": "interval", "stance": stance}, method=method
    )
    assert result.values == pytest.approx([10 * cost])


def test_a_finite_horizon():
    criterion = {"type": "finite_horizon", "horizon": 2}
    result = solve(model=table(MACHINE), criterion=criterion, uncertainty={"type": "interval"})
    assert result.values == pytest.approx(np.array([[3.6, 8.4], [1, 5], [0, 0]]))
    assert result.robustness.nominal_policy_worst_case[0] == pytest.approx([4, 8.4])
    assert len(result.table()["nominal_action"]) == 6


@pytest.mark.parametrize(
    ("rows", "criterion", "words"),
    [
        ([row[:5] for row in MACHINE], discounted(), "deviation"),
        ([("a", "go", "a", 0.9, 1, 0.2), ("a", "go", "a", 0.1, 1, 0.2)], discounted(), "'a', action 'go'"),
        (MACHINE, {"type": "average"}, "finite_horizon"),
    ],
)
def test_refusals(rows, criterion, words):
    with pytest.raises(InputError, match=words):
        solve(model=table(rows), criterion=criterion, uncertainty={"type": "interval"})
