"""Chains that very rarely pass between their states, against rational arithmetic and closed forms."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from solvers.mdp import Evaluation, FiniteMdp, evaluate, solve
from solvers.mdp.exact.long_run import distribution
from solvers.mdp.exact.long_run.distribution import long_run_distribution
from tests.solvers.mdp.oracles import discounted

AVERAGE = {"type": "average"}


def chain_of(moves):
    """Staying put takes the rest of each row."""
    size, moves = moves.shape[0], sparse.csr_array(moves)
    moves = moves + sparse.diags_array(np.maximum(1 - moves.sum(axis=1), 0))
    return FiniteMdp.from_pairs(np.arange(size), np.zeros(size, int), moves, np.zeros(size))


def rare_rows(generator, count, size, scales):
    rows = np.zeros((count, size))
    for row in rows:
        successors = generator.choice(size, generator.integers(1, 4), replace=False)
        row[successors] = generator.choice(scales, len(successors)) * generator.integers(
            1, 4, len(successors)
        )
    return rows / rows.sum(axis=1, keepdims=True)


def rational_limit(moves):
    """Return the limit of ε·(ε·I + I − P)⁻¹, from an ε far below any product of the probabilities."""
    size, leak = len(moves), Fraction(1, 10**150)
    rates = np.array([[Fraction(p) for p in row] for row in moves - np.diag(np.diag(moves))])
    system = np.hstack([np.diag(rates.sum(axis=1) + leak) - rates, np.eye(size, dtype=int) * leak])
    for pivot in range(size):
        system[pivot] /= system[pivot, pivot]
        for row in np.flatnonzero((system[:, pivot] != 0) & (np.arange(size) != pivot)):
            system[row] -= system[row, pivot] * system[pivot]
    return system[:, size:].astype(float)


@pytest.mark.parametrize("cheap_work", [0, 1e6])
@pytest.mark.parametrize("seed", range(25))
def test_the_long_run_is_within_its_bound(seed, cheap_work, monkeypatch):
    monkeypatch.setattr(distribution, "_CHEAP_WORK", cheap_work)
    generator = np.random.default_rng(seed)
    moves = rare_rows(generator, 7, 7, [1, 1, 1e-4, 1e-9, 1e-17])
    moves[: seed % 3] = np.eye(7)[: seed % 3]
    start = np.ones(7) if seed % 2 else np.eye(7)[6]
    shares, bound = long_run_distribution(chain_of(moves - np.diag(np.diag(moves))), start)
    assert np.abs(shares - start / start.sum() @ rational_limit(moves)).max() <= bound <= 1e-6


def thrashing_queues(count, places, limit, arrival=0.15, fast=0.35, slow=0.1):
    """Each is served slowly past the limit, so it is either nearly empty or nearly full for very long."""
    rises, falls = np.full(places - 1, arrival), np.where(np.arange(1, places) <= limit, fast, slow)
    one = sparse.diags_array([rises / count, falls / count], offsets=[1, -1])
    moves, shares = one, (law := softmax(np.append(0, np.cumsum(np.log(rises / falls)))))
    for _ in range(count - 1):
        moves, shares = sparse.kronsum(moves, one), np.kron(shares, law)
    return chain_of(moves), shares


@pytest.mark.parametrize(
    "shape", [(2, 121, 45), (2, 150, 200), (3, 14, 6, 0.02, 0.9, 0.001), (2, 80, 39, 1e-9, 0.9, 1e-18)]
)
def test_the_long_run_of_thrashing_queues(shape):
    chain, shares = thrashing_queues(*shape)
    result = evaluate(model=chain, criterion=discounted(0.5), policy={"0": 0})
    assert np.abs(result.long_run_distribution - shares).sum() / 2 <= result.long_run_error_bound <= 1e-6


def two_regions(size, link):
    """Moves within each region mix fast and evenly. One leaks three times as much as the other."""
    generator = np.random.default_rng(0)
    within = sum(sparse.eye_array(size, format="csr")[generator.permutation(size)] for _ in range(4)) / 5
    across = sparse.coo_array(([link], ([0], [0])), (size, size))
    return chain_of(sparse.block_array([[within, 3 * across], [across, within]]))


def test_regions_that_are_ages_apart_are_split_rightly_or_not_at_all():
    request = {"criterion": discounted(0.5), "policy": {"0": 0}}
    for size, link in [(500, 1e-15), (10_000, 0.01)]:
        result = evaluate(model=two_regions(size, link), **request)
        assert abs(result.long_run_distribution[:size].sum() - 0.25) <= result.long_run_error_bound <= 1e-6
    result = Evaluation.load(*evaluate(model=two_regions(10_000, 1e-15), **request).dump())
    assert (result.long_run_distribution, result.long_run_error_bound) == (None, None)
    assert "so long" in result.long_run_reason
    assert "long_run_share" not in result.table()


def test_the_split_between_two_ends_that_take_ages_to_reach():
    """From the middle of a well, the gambler's ruin at odds of 3 to 1, with one end a step further."""
    places = np.arange(2001)
    rises, falls = np.where(places <= 1000, 0.3, 0.1), np.where(places <= 1000, 0.1, 0.3)
    rises[0] = falls[-1] = 0
    resistances = softmax(np.append(0, np.cumsum(np.log(falls[1:-1] / rises[1:-1]))))
    chain = chain_of(sparse.diags_array([rises[:-1], falls[1:]], offsets=[1, -1]))
    shares, bound = long_run_distribution(chain, 1.0 * (places == 1000))
    assert abs(shares[-1] - resistances[:1000].sum()) <= bound <= 1e-6
    assert shares[0] + shares[-1] == pytest.approx(1)


def check_average(rows, rewards, size):
    """The last state is terminal, and each other has two actions."""
    states, actions = np.divmod(np.arange(len(rows)), 2)
    model = FiniteMdp.from_pairs(states, actions, rows, rewards, terminal_states=[size - 1])
    result, gains = solve(model=model, criterion=AVERAGE), {}
    for policy in itertools.product(range(2), repeat=size - 1):
        pairs = 2 * np.arange(size - 1) + policy
        gains[policy] = rational_limit(np.vstack([rows[pairs], np.eye(size)[-1]]))[:, :-1] @ rewards[pairs]
    assert np.abs(result.gain - np.max(list(gains.values()), axis=0)).max() <= result.error_bound + 1e-15
    assert np.abs(result.gain - gains[tuple(result.policy[:-1])]).max() <= result.error_bound + 1e-15
    return result


@pytest.mark.parametrize("seed", range(15))
def test_the_policy_earns_the_gain(seed):
    generator = np.random.default_rng(seed)
    rows = rare_rows(generator, 8, 5, [1, 1e-3, 1e-8])
    rows[np.arange(8), np.arange(8) // 2] += generator.choice([0, 1e4], 8)
    check_average(rows / rows.sum(axis=1, keepdims=True), generator.integers(-2, 3, 8) * 1.0, 5)


@pytest.mark.parametrize("leak", [1e-7, 1e-9, 1e-12])
def test_a_slow_leak_is_not_taken_for_the_same_gain(leak):
    """Lingering pays well and seems to keep the gain, but is sure to end with none."""
    rows = np.array([[1 - leak, 0, leak], [1 - 1e-5, 1e-8, 1e-5 - 1e-8], [0, 1, 0], [0, 1, 0]])
    result = check_average(rows, np.array([1.0, 2.0, 1.5, 1.0]), 3)
    assert result.policy[0] == 1
    assert result.converged or leak < 1e-10
