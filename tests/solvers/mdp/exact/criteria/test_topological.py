import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from solvers.core.threads import using_threads
from solvers.mdp import FiniteMdp, solve
from tests.solvers.mdp.oracles import discounted


def protocol(seed, size, retry_share):
    """States lead on to later ones or stay, but some may fail and go back. The last one is terminal."""
    generator = np.random.default_rng(seed)
    states = np.repeat(np.arange(size - 1), 2)
    onward = np.minimum(states[:, None] + generator.integers(1, 40, (len(states), 2)), size - 1)
    back = np.where(generator.random(len(states)) < retry_share, np.maximum(states - 200, 0), states)
    chances = generator.dirichlet([4, 4, 1], len(states))
    numbers = generator.permutation(size)
    successors = numbers[np.column_stack([onward, back])]
    rows = np.repeat(np.arange(len(states)), 3)
    moves = sparse.csr_array((chances.ravel(), (rows, successors.ravel())), (len(states), size))
    rewards, actions = generator.normal(size=len(states)), np.arange(len(states)) % 2
    return FiniteMdp.from_pairs(numbers[states], actions, moves, rewards, terminal_states=[numbers[-1]])


def earned(model, actions):
    """Return a policy's totals by sparse LU, and the most that one change of action would gain."""
    acting = np.flatnonzero(~model.is_terminal)
    pairs, moves = model.first_pair[acting] + actions[acting].astype(int), model.matrix()
    values = np.zeros(model.state_count)
    values[acting] = spsolve(
        (sparse.eye_array(len(acting)) - moves[pairs][:, acting]).tocsc(), model.rewards[pairs]
    )
    return values, (model.rewards + moves @ values - values[model.pair_states]).max()


@pytest.mark.parametrize(("size", "retry_share"), [(3000, 0), (3000, 0.002), (60, 0.3), (300, 0.05)])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-8])
def test_the_bound_covers_the_values_and_the_policy(size, retry_share, tolerance):
    for seed in range(3):
        model = protocol(seed, size, retry_share)
        result = solve(model=model, criterion={"type": "total"}, tolerance=tolerance)
        assert result.converged and "topological_sweeps" in result.techniques
        assert result.iterations == 1 or retry_share
        best, gain = earned(
            model, solve(model=model, criterion={"type": "total"}, method={"type": "policy_iteration"}).policy
        )
        assert gain < 1e-10
        for values in best, earned(model, result.policy)[0]:
            assert np.abs(result.values - values).max() <= result.error_bound + 1e-11


def test_a_slow_loop_is_left_to_policy_iteration():
    size, states = 2000, np.arange(1, 1999)
    moves = sparse.diags_array([0.5, 0.5], offsets=[0, 2], shape=(size - 2, size))
    model = FiniteMdp.from_pairs(
        states, 0 * states, moves, costs=np.ones(size - 2), terminal_states=[0, size - 1]
    )
    result = solve(model=model, criterion={"type": "total"}, tolerance=1e-2)
    assert result.method == "policy_iteration" and "factorisation" in result.techniques
    assert result.values[1:-1] == pytest.approx(states * (size - 1 - states), abs=result.error_bound)


@pytest.mark.parametrize("criterion", [{"type": "total"}, discounted(0.999)], ids=["total", "discounted"])
def test_threads_change_no_digit(criterion):
    model, results = protocol(0, 80_000, 0.03), []
    for count in 1, 2, 5:
        with using_threads(count):
            results.append(solve(model=model, criterion=criterion).dump())
    assert results[0] == results[1] == results[2]
