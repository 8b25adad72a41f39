"""Each way of solving one policy's chain, against a dense solve."""

import numpy as np
import pytest
from scipy import sparse

from benchmarks.mdp_families import FAMILIES
from solvers.mdp.exact.linear import orders
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.gaussian_elimination import eliminate
from solvers.mdp.exact.linear.substitution import substitute
from solvers.mdp.exact.linear.sweeps import Sweeper
from solvers.mdp.models.rows import Rows

DISCOUNT = 0.97


def chain_of(moves, is_absorbing=True):
    """A row of zeros is a terminal state."""
    matrix = sparse.csr_array(moves)
    rows = Rows(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data, False)
    return Chain.by_state(rows, matrix.sum(axis=1) == 0, DISCOUNT, is_absorbing)


def walk(size, steps):
    moves = np.zeros((size, size))
    for step in steps:
        moves[np.arange(size), (np.arange(size) + step).clip(0, size - 1)] += 1 / len(steps)
    return moves


def exact(moves, right_side):
    return np.linalg.solve(np.eye(len(moves)) - DISCOUNT * moves, right_side)


def own_order(chain):
    return np.arange(len(chain.pairs), dtype=np.int32)


def reverse_order(chain):
    return own_order(chain)[::-1].copy()


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("solve", [eliminate, substitute])
def test_a_solve_is_exact_in_any_order(seed, solve):
    generator = np.random.default_rng(seed)
    size = generator.integers(1, 16)
    weights = generator.random((size, size)) * (generator.random((size, size)) < 0.2)
    moves, right_side = weights / weights.sum(1, keepdims=True).clip(1e-9), generator.normal(size=size)
    order = generator.permutation(size).astype(np.int32)
    assert solve(chain_of(moves), order, right_side, np.inf) == pytest.approx(exact(moves, right_side))
    staying = moves + np.diag(moves.sum(1) == 0)
    relative = solve(chain_of(moves, is_absorbing=False), order, right_side, np.inf)
    assert np.ptp(relative - exact(staying, right_side)) < 1e-10


@pytest.mark.parametrize(
    ("steps", "is_shuffled", "cheap", "costly"),
    [
        ((-1, 2), False, own_order, None),
        ((1, -1000), False, reverse_order, own_order),
        ((-1, 1), True, orders.following_order, own_order),
        ((-3, -1, 2), True, orders.narrow_order, reverse_order),
    ],
)
def test_elimination_gives_up_on_an_order_that_fills_in(steps, is_shuffled, cheap, costly):
    generator = np.random.default_rng(0)
    numbers = generator.permutation(1000) if is_shuffled else np.arange(1000)
    moves, right_side = walk(1000, steps)[np.ix_(numbers, numbers)], generator.normal(size=1000)
    chain = chain_of(moves)
    budget = 10 * chain.sweep_cost
    assert eliminate(chain, cheap(chain), right_side, budget) == pytest.approx(exact(moves, right_side))
    assert costly is None or eliminate(chain, costly(chain), right_side, budget) is None


@pytest.mark.parametrize("name", ["tree", "deterministic graph", "renumbered queue"])
def test_substitution_along_the_chain_is_cheap_where_it_is_like_a_tree(name):
    pairs = FAMILIES[name](0.01)
    moves = pairs.transitions[pairs.actions == 0].toarray()
    chain, right_side = chain_of(moves), np.random.default_rng(0).normal(size=len(moves))
    solution = substitute(chain, orders.following_order(chain), right_side, 20 * chain.sweep_cost)
    assert solution == pytest.approx(exact(moves, right_side))


def test_substitution_gives_up_on_a_chain_without_structure():
    pairs = FAMILIES["random sparse"](0.005)
    chain = chain_of(pairs.transitions[pairs.actions == 0].toarray())
    assert substitute(chain, orders.following_order(chain), np.ones(500), np.inf) is None


def test_a_sweeper_follows_a_policy_that_changes():
    pairs, sweeper, generator = FAMILIES["Garnet"](0.002), Sweeper(), np.random.default_rng(0)
    rows, right_side = pairs.model().rows, generator.normal(size=100)
    for _ in range(3):
        policy = (5 * np.arange(100) + generator.integers(2, size=100)).astype(np.int32)
        solution = sweeper.solve(
            Chain.of(rows, policy, DISCOUNT, is_absorbing=True), right_side, 1e-12
        ).solution
        assert solution == pytest.approx(exact(pairs.transitions[policy].toarray(), right_side))


@pytest.mark.parametrize("is_absorbing", [False, True])
def test_sweeps_extrapolate_over_one_slow_mode(is_absorbing):
    sides = np.repeat([0, 1], 20)
    moves = np.where(sides[:, None] == sides, 0.98, 0.02) / 20
    right_side = 2.0 * sides - 1
    solution, residual, _ = Sweeper().solve(
        chain_of(moves, is_absorbing), right_side, 1e-9, most=12, patience=1000
    )
    assert residual is None
    assert np.ptp(solution - exact(moves, right_side)) < 1e-7
