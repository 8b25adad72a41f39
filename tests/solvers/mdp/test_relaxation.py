import numpy as np
import pytest

from solvers.core.errors import InputError
from solvers.core.threads import using_threads
from solvers.mdp import bounds, solve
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


def test_the_interval_holds_the_optimum_when_no_path_meets_the_error():
    rows = [(0, 0, 1, 1e-7, 0), (0, 0, 2, 1 - 1e-7, 0), (1, "take", 2, 1, 1e7), (1, "leave", 2, 1, 0)]
    request = {"model": table(rows, "reward", terminal_states=[2]), "criterion": HORIZON, "start": 0}
    result = bounds(**request, policy={"state": [1], "action": ["leave"]}, seed=1)
    assert result.interval[1] >= 0.9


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
