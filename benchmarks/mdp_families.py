"""Families of discounted models, as the arrays that both Snell and its peers take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from solvers.mdp import FiniteMdp


class Pairs(NamedTuple):
    states: np.ndarray
    actions: np.ndarray
    transitions: sparse.csr_array
    rewards: np.ndarray
    discount: float

    def model(self) -> FiniteMdp:
        return FiniteMdp.from_pairs(self.states, self.actions, self.transitions, self.rewards)


def from_arrays(
    successors: np.ndarray, probabilities: np.ndarray, rewards: np.ndarray, discount: float
) -> Pairs:
    """Take arrays by state, action and outcome. A reward of NaN marks an action that is not offered."""
    states, actions = np.nonzero(~np.isnan(rewards))
    shape = (*rewards.shape, successors.shape[-1])
    columns, entries = (
        np.broadcast_to(array, shape)[states, actions] for array in (successors, probabilities)
    )
    starts = np.arange(len(states) + 1, dtype=np.int32) * shape[-1]
    matrix = sparse.csr_array(
        (entries.ravel(), columns.ravel().astype(np.int32), starts), (len(states), shape[0])
    )
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return Pairs(states, actions, matrix, rewards[states, actions], discount)


def renumbered(pairs: Pairs) -> Pairs:
    places = np.random.default_rng(0).permutation(pairs.transitions.shape[1])
    order = np.argsort(places[pairs.states], kind="stable")
    matrix = pairs.transitions[order][:, np.argsort(places)].sorted_indices()
    return Pairs(
        places[pairs.states][order], pairs.actions[order], matrix, pairs.rewards[order], pairs.discount
    )


def random_sparse(size: int, actions: int = 10, branching: int = 10, discount: float = 0.99) -> Pairs:
    generator = np.random.default_rng(0)
    successors = generator.integers(size, size=(size, actions, branching))
    probabilities = generator.dirichlet(np.ones(branching), (size, actions))
    return from_arrays(successors, probabilities, generator.random((size, actions)), discount)


def dense(size: int) -> Pairs:
    generator = np.random.default_rng(0)
    weights = generator.random((size, 20, size))
    return from_arrays(
        np.arange(size), weights / weights.sum(2, keepdims=True), generator.random((size, 20)), 0.95
    )


def grid(side: int, slip: float = 0.2, discount: float = 0.999, walls: float = 0.0) -> Pairs:
    """Each move costs 1, until the far corner."""
    row, column = np.divmod(np.arange(side**2), side)
    moves = [(-1, 0), (1, 0), (0, -1), (0, 1)]
    targets = np.stack(
        [(row + i).clip(0, side - 1) * side + (column + j).clip(0, side - 1) for i, j in moves], 1
    )
    is_wall = np.random.default_rng(0).random(side**2) < walls
    is_wall[-1] = False
    targets = np.where(is_wall[targets], np.arange(side**2)[:, None], targets)
    rewards = np.full((side**2, 4), -1.0)
    targets[-1], rewards[-1] = side**2 - 1, 0.0
    return from_arrays(targets[:, None], (1 - slip) * np.eye(4) + slip / 4, rewards, discount)


def inventory(levels: int) -> Pairs:
    """Orders arrive at once, demand is Poisson, and unmet demand is lost."""
    demands = np.arange(levels // 8)
    chances = stats.poisson.pmf(demands, levels / 25)
    chances /= chances.sum()
    orders = np.arange(levels // 5)
    stock = np.arange(levels)[:, None] + orders
    left = np.maximum(stock[..., None] - demands, 0)
    profit = 8 * (stock - left @ chances) - 0.1 * (left @ chances) - 2 * orders - 20 * (orders > 0)
    return from_arrays(left.clip(max=levels - 1), chances, np.where(stock < levels, profit, np.nan), 0.99)


def queue(size: int) -> Pairs:
    """A birth-death queue with four service rates."""
    length, rates = np.arange(size)[:, None], np.array([0.2, 0.35, 0.45, 0.6])
    successors = (length + np.array([-1, 0, 1])).clip(0, size - 1)[:, None]
    chances = np.column_stack([rates, 0.6 - rates, np.full(4, 0.4)])
    return from_arrays(successors, chances, -(length / 1000 + 5 * rates**2), 0.999)


def tandem(side: int, discount: float = 0.995) -> Pairs:
    """Two queues in a row, each served slowly or fast."""
    first, second = np.divmod(np.arange(side**2), side)
    passes = (first > 0) & (second < side - 1)
    steps = [side * (first < side - 1), (1 - side) * passes, -1 * (second > 0), 0 * first]
    rates = np.array([[0.2, 0.2], [0.2, 0.35], [0.35, 0.2], [0.35, 0.35]])
    chances = np.column_stack([np.full(4, 0.28), rates, 0.72 - rates.sum(1)])
    costs = (first + 2 * second)[:, None] / 10 + 20 * (rates**2).sum(1)
    return from_arrays((np.arange(side**2)[:, None] + np.stack(steps, 1))[:, None], chances, -costs, discount)


def replacement(size: int) -> Pairs:
    """An engine wears by up to two steps a period, until it is replaced."""
    wear = np.arange(size)
    successors = (np.stack([wear, 0 * wear], 1)[..., None] + np.arange(3)).clip(max=size - 1)
    costs = np.column_stack([20 * wear / size, np.full(size, 500.0)])
    return from_arrays(successors, np.array([0.35, 0.6, 0.05]), -costs, 0.9995)


def growth(size: int) -> Pairs:
    """Deterministic optimal growth: the action is the next period's capital."""
    capital = np.linspace(1e-3, 2, size)
    consumption = capital[:, None] ** 0.65 - capital
    utility = np.log(np.where(consumption > 0, consumption, np.nan))
    return from_arrays(np.arange(size)[:, None], np.ones(1), utility, 0.95)


def savings(size: int) -> Pairs:
    """A household picks its next assets, and its income follows a chain of five levels."""
    income, assets = np.exp(np.linspace(-0.5, 0.5, 5)), np.linspace(0, 20, size)
    persistence = 0.9 * np.eye(5) + 0.02
    consumption = (1.03 * assets[:, None] + income).reshape(-1, 1) - assets
    utility = np.log(np.where(consumption > 0, consumption, np.nan))
    return from_arrays(
        5 * np.arange(size)[:, None] + np.arange(5), np.tile(persistence, (size, 1))[:, None], utility, 0.96
    )


def forest(size: int) -> Pairs:
    """Wait, at the risk of fire, or cut."""
    age = np.arange(size)
    successors = np.stack(
        [np.column_stack([0 * age, (age + 1).clip(max=size - 1)]), np.zeros((size, 2), int)], 1
    )
    rewards = np.column_stack([4.0 * (age == size - 1), (age > 0) + 1.0 * (age == size - 1)])
    return from_arrays(successors, np.array([0.1, 0.9]), rewards, 0.99)


def ring(size: int) -> Pairs:
    """Random rewards on a ring, with random steps to near neighbours."""
    generator = np.random.default_rng(0)
    successors = (np.arange(size)[:, None, None] + generator.integers(-5, 6, (size, 5, 4))) % size
    return from_arrays(
        successors, generator.dirichlet(np.ones(4), (size, 5)), generator.random((size, 5)), 0.99
    )


def river(size: int) -> Pairs:
    """Drift down to a small reward, or swim up to a large one."""
    successors = (np.arange(size)[:, None] + np.array([-1, 0, 1])).clip(0, size - 1)[:, None]
    rewards = np.zeros((size, 2))
    rewards[0, 0], rewards[-1, 1] = 0.005, 1
    return from_arrays(successors, np.array([[1, 0, 0], [0.05, 0.6, 0.35]]), rewards, 0.999)


def job_search(size: int) -> Pairs:
    """The first states hold an offer to refuse or take, and the others a job that may end."""
    wages, offers = np.linspace(10, 60, size), np.arange(size)
    chances = stats.betabinom.pmf(offers, size - 1, 20, 10)
    rows, rewards = np.zeros((2 * size, 2, 2 * size)), np.full((2 * size, 2), np.nan)
    rows[:size, 0, :size], rows[offers, 1, size + offers] = chances, 1
    rows[size:, 0, :size], rows[size + offers, 0, size + offers] = 0.05 * chances, 0.95
    rewards[:size, 0], rewards[:size, 1], rewards[size:, 0] = 25, wages, wages
    return from_arrays(np.arange(2 * size), rows, rewards, 0.99)


def gambler(goal: int) -> Pairs:
    """Stake any amount on an unfair coin, to reach the goal before ruin."""
    capital, stakes = np.arange(goal + 1)[:, None], np.arange(1, goal // 2 + 1)
    room = np.minimum(capital, goal - capital)
    successors = (capital[..., None] + (stakes * (room > 0))[..., None] * np.array([1, -1])).clip(0, goal)
    rewards = np.where(stakes <= room.clip(min=1), 0.4 * (capital + stakes == goal), np.nan)
    return from_arrays(successors, np.array([0.4, 0.6]), rewards, 0.999)


def batch_queue(size: int) -> Pairs:
    """Up to five are served in a period, and arrivals are Poisson."""
    length, served, arrivals = np.arange(size)[:, None], np.arange(6), np.arange(12)
    chances = stats.poisson.pmf(arrivals, 3)
    successors = (np.maximum(length - served, 0)[..., None] + arrivals).clip(max=size - 1)
    return from_arrays(successors, chances / chances.sum(), -(length / 100 + served**2 / 4), 0.995)


def tree(size: int) -> Pairs:
    """Random rewards for steps to a child or the parent. A leaf's child is the root."""
    node = np.arange(size)[:, None]
    children = 2 * node + np.array([1, 2])
    successors = np.hstack([children * (children < size), (node - 1).clip(min=0) // 2])[:, None]
    return from_arrays(successors, 0.7 * np.eye(3) + 0.1, np.random.default_rng(0).random((size, 3)), 0.99)


def stopping(size: int) -> Pairs:
    """Hold a perpetual put on a random walk, or exercise it and stay in the last state."""
    level = np.arange(size)
    successors, rewards = np.full((size + 1, 2, 2), size), np.zeros((size + 1, 2))
    successors[:size, 0] = (level[:, None] + np.array([-1, 1])).clip(0, size - 1)
    rewards[:size, 1] = np.maximum(1 - np.exp(20 * level / size - 10), 0)
    return from_arrays(successors, np.array([0.5, 0.5]), rewards, 0.9999)


def fishery(size: int) -> Pairs:
    """Harvest a share of the stock. The rest grows logistically, by a random factor."""
    stock = np.arange(size)[:, None]
    left = np.linspace(0, 1, 30) * stock
    grown = (left + 0.6 * left * (1 - left / size))[..., None] * np.linspace(0.8, 1.2, 5)
    chances = np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    return from_arrays(grown.round().clip(0, size - 1).astype(int), chances, np.sqrt(stock - left), 0.97)


def with_random_rewards(pairs: Pairs) -> Pairs:
    by_state = np.random.default_rng(1).random(pairs.transitions.shape[1])
    return pairs._replace(rewards=by_state[pairs.states])


# Each takes a scale, which is 1 at full size.
FAMILIES: dict[str, Callable[[float], Pairs]] = {
    "random sparse": lambda scale: random_sparse(int(100_000 * scale)),
    "slippery grid": lambda scale: grid(int(300 * scale**0.5)),
    "inventory": lambda scale: inventory(int(500 * scale**0.5)),
    "queue": lambda scale: queue(int(100_000 * scale)),
    "dense": lambda scale: dense(int(1000 * scale**0.5)),
    "renumbered queue": lambda scale: renumbered(queue(int(100_000 * scale))),
    "renumbered grid": lambda scale: renumbered(grid(int(200 * scale**0.5))),
    "maze": lambda scale: grid(int(200 * scale**0.5), slip=0, discount=0.99, walls=0.2),
    "tandem queues": lambda scale: tandem(int(150 * scale**0.5)),
    "replacement": lambda scale: replacement(int(20_000 * scale)),
    "growth": lambda scale: growth(int(1500 * scale**0.5)),
    "savings": lambda scale: savings(int(400 * scale**0.5)),
    "Garnet": lambda scale: random_sparse(int(50_000 * scale), actions=5, branching=2),
    "forest": lambda scale: forest(int(100_000 * scale)),
    "ring": lambda scale: ring(int(50_000 * scale)),
    "river": lambda scale: river(int(5000 * scale)),
    "job search": lambda scale: job_search(int(1000 * scale**0.5)),
    "gambler": lambda scale: gambler(int(1000 * scale**0.5)),
    "batch queue": lambda scale: batch_queue(int(20_000 * scale)),
    "tree": lambda scale: tree(int(65_000 * scale)),
    "stopping": lambda scale: stopping(int(20_000 * scale)),
    "fishery": lambda scale: fishery(int(10_000 * scale)),
    "bumpy grid": lambda scale: with_random_rewards(grid(int(200 * scale**0.5), discount=0.99)),
    "deterministic graph": lambda scale: random_sparse(int(100_000 * scale), actions=4, branching=1),
}
