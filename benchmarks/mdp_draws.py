"""Seeded draws of discounted MDPs from eight classes, to time `auto` on models that it was not tuned on.

A seed fixes the class, the size (0.1 to 3 million transitions), the discount (0.9 to 0.999), the parameters,
and whether the states and each state's actions come in a random order.
"""

import numpy as np
from scipy import sparse, spatial, stats

from benchmarks.mdp_families import Pairs, from_arrays

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # Successors, probabilities and rewards.


def battery(generator: np.random.Generator, size: float) -> Arrays:
    """Charge or discharge against a price that reverts to its mean."""
    power, width = generator.integers(1, 6), generator.choice([3, 5, 7])
    side = int((size / (2 * power + 1) / width) ** 0.5)
    charge, price = np.divmod(np.arange(side * side)[:, None], side)
    bought = np.arange(-power, power + 1)
    pull = 0.5 + generator.uniform(0.1, 0.6) * (0.5 - price[..., None] / side)
    later = (price[..., None] + np.arange(width) - width // 2).clip(0, side - 1)
    paid = bought * np.exp(2 * price / side) * np.where(bought > 0, 1, generator.uniform(0.75, 0.95))
    fits = (charge + bought >= 0) & (charge + bought < side)
    successors = (charge + bought)[..., None] * side + later
    return successors, stats.binom.pmf(np.arange(width), width - 1, pull), np.where(fits, -paid, np.nan)


def backorders(generator: np.random.Generator, size: float) -> Arrays:
    """Order stock while the demand switches between a few regimes."""
    regimes, most, orders = generator.integers(2, 5), generator.integers(6, 16), generator.integers(5, 30)
    levels = max(int(size / (regimes**2 * most * orders)), 40)
    stock, regime = np.divmod(np.arange(levels * regimes)[:, None], regimes)
    order, (demand, following) = 3 * np.arange(orders), np.divmod(np.arange(most * regimes), regimes)
    switches = np.eye(regimes) + generator.uniform(0, 0.1, (regimes, regimes))
    chances = (
        stats.binom.pmf(demand, most - 1, generator.uniform(0.2, 0.8, regimes)[regime])
        * switches[regime, following]
    )
    successors = ((stock + order)[..., None] - demand).clip(0, levels - 1) * regimes + following
    held = stock - levels // 4
    costs = generator.uniform(5, 60) * (order > 0) + 0.05 * np.maximum(held, -generator.uniform(3, 15) * held)
    return successors, (chances / chances.sum(axis=1, keepdims=True))[:, None], -costs


def hospital_beds(generator: np.random.Generator, size: float) -> Arrays:
    """Admit or divert each of two kinds of patient, who stay for different times."""
    side = int((size / 20) ** 0.5)
    counts = np.stack(np.divmod(np.arange(side * side), side), axis=-1)[:, None]
    admits = np.stack(np.divmod(np.arange(4), 2), axis=-1) * (counts.sum(axis=-1, keepdims=True) < side - 1)
    arrivals, leavings = (
        generator.uniform(0.1, 0.25, 2) * admits,
        generator.uniform(0.1, 0.25, 2) * counts / side,
    )
    moves = np.concatenate([arrivals, np.broadcast_to(leavings, arrivals.shape)], axis=-1)
    successors = (np.arange(side * side)[:, None, None] + [side, 1, -side, -1, 0]).clip(0, side * side - 1)
    crowding = generator.uniform(0.5, 3) * (counts.sum(axis=-1) / side) ** 3
    chances = np.concatenate([moves, 1 - moves.sum(axis=-1, keepdims=True)], axis=-1)
    return successors, chances, arrivals @ generator.uniform(1, 10, 2) - crowding


def sailing(generator: np.random.Generator, size: float) -> Arrays:
    """Sail to a harbour in a wind that veers. A leg takes longer the nearer it is to the wind."""
    side = int((size / 192) ** 0.5)
    x, y, wind = (axis.reshape(-1, 1) for axis in np.indices((side, side, 8)))
    angles, harbour = np.arange(8) * np.pi / 4, generator.integers(side * side)
    east, north = (
        (place + np.rint(part(angles)).astype(int)).clip(0, side - 1)
        for place, part in ((x, np.cos), (y, np.sin))
    )
    is_home, veering = x * side + y == harbour, generator.uniform(0.05, 0.3)
    cell = np.where(is_home, harbour, east * side + north)
    times = 1 + generator.uniform(1, 5) * (1 + np.cos(angles - wind * np.pi / 4)) ** 2
    successors = 8 * cell[..., None] + (wind[..., None] + [-1, 0, 1]) % 8
    return successors, np.array([veering, 1 - 2 * veering, veering]), np.where(is_home, 0.0, -times)


def epidemic(generator: np.random.Generator, size: float) -> Arrays:
    """Choose how far to cut contacts, as people fall ill, recover and lose their immunity."""
    steps = generator.integers(3, 9)
    side = int((size / 4 / steps) ** 0.5)
    ill, immune = np.divmod(np.arange(side * side)[:, None], side)
    cut = np.linspace(0, 0.9, steps)
    infections = generator.uniform(1, 2) * (1 - cut) * (ill + 1) * (2 * side - ill - immune) / (2 * side) ** 2
    rates = np.broadcast_arrays(infections * (ill < side - 1), 0.3 * ill / side, 0.1 * immune / side)
    moves = np.stack(rates, axis=-1) / 1.5
    places = [(ill + 1, immune), (ill - 1, immune + 1), (ill, immune - 1), (ill, immune)]
    successors = np.stack([a.clip(0, side - 1) * side + b.clip(0, side - 1) for a, b in places], axis=-1)
    chances = np.concatenate([moves, 1 - moves.sum(axis=-1, keepdims=True)], axis=-1)
    return successors, chances, -generator.uniform(5, 30) * ill / side - cut**2


def restless_bandit(generator: np.random.Generator, size: float) -> Arrays:
    """Serve one of a few customers. Each grows keener while it waits, or is lost."""
    count = generator.integers(2, 5)
    side = int((size / count / (count + 1)) ** (1 / count))
    moods = np.indices([side] * count).reshape(count, -1).T[:, None]
    later = np.where(np.eye(count, dtype=bool), moods // 3, np.minimum(moods + 1, side - 1))
    kept = 1 - np.eye(count + 1, count, dtype=int)
    successors = (later[:, :, None] * kept) @ side ** np.arange(count)[::-1]
    risks = generator.uniform(0.01, 0.1, count)
    return (
        successors,
        np.append(risks, 1 - risks.sum()),
        generator.uniform(1, 3, count) * np.sqrt(moods[:, 0]),
    )


def taxi(generator: np.random.Generator, size: float) -> Arrays:
    """Cruise along the streets of a town. A fare takes the cab to one of a few busy places."""
    streets, places = generator.integers(3, 7), generator.integers(1, 5)
    points = generator.random((int(size / streets / (places + 1)), 2))
    lengths, ends = (each[:, 1:] for each in spatial.KDTree(points).query(points, streets + 1))
    hails = generator.uniform(0.01, 0.15) * generator.random(len(points))[ends, None] / places
    goals = generator.choice(generator.integers(len(points), size=50), (len(points), places))[ends]
    chances = np.concatenate([1 - places * hails, np.repeat(hails, places, axis=-1)], axis=-1)
    fares = 100 * (chances[..., 1:] * np.linalg.norm(points[goals] - points[ends][:, :, None], axis=-1)).sum(
        axis=-1
    )
    return np.concatenate([ends[..., None], goals], axis=-1), chances, fares - 20 * lengths


def reservoir(generator: np.random.Generator, size: float) -> Arrays:
    """Release water month by month, with seasonal inflows and prices."""
    releases, width = generator.integers(5, 40), generator.integers(4, 16)
    levels = max(int(size / (12 * releases * width)), 3 * releases)
    month, level = np.divmod(np.arange(12 * levels)[:, None], levels)
    unit, season = max(levels // (4 * releases), 1), np.sin(month * np.pi / 6 + generator.uniform(0, 6))
    release = unit * np.arange(releases)
    inflows = np.arange(width) * max(unit * releases // width, 1)
    successors = ((month + 1) % 12 * levels)[..., None] + ((level - release)[..., None] + inflows).clip(
        0, levels - 1
    )
    earned = (1 - 0.4 * season) * np.sqrt(release / unit) * (0.5 + level / levels)
    chances = stats.binom.pmf(np.arange(width), width - 1, 0.45 + 0.3 * season[..., None])
    return successors, chances, np.where(release <= level, earned, np.nan)


CLASSES = battery, backorders, hospital_beds, sailing, epidemic, restless_bandit, taxi, reservoir


def draw(seed: int) -> tuple[str, Pairs]:
    generator, build = np.random.default_rng(seed), CLASSES[seed % len(CLASSES)]
    size, discount = 10 ** generator.uniform(5, 6.5), 1 - 10 ** generator.uniform(-3, -1)
    is_renumbered, is_unordered = generator.random(2) < 0.3
    states, actions, moves, rewards, _ = from_arrays(*build(generator, size), discount)
    numbers = generator.permutation(moves.shape[1]) if is_renumbered else np.arange(moves.shape[1])
    order = np.lexsort((generator.random(len(states)) if is_unordered else actions, numbers[states]))
    states, moves = numbers[states[order]], sparse.csr_array(moves[order][:, np.argsort(numbers)])
    moves.sort_indices()
    pairs = Pairs(
        states, np.arange(len(states)) - np.searchsorted(states, states), moves, rewards[order], discount
    )
    name = (
        build.__name__.replace("_", " ")
        + ", renumbered" * bool(is_renumbered)
        + ", unordered" * bool(is_unordered)
    )
    return name, pairs


def hazard_grid(is_renumbered: bool, seed: int, side: int = 300) -> Pairs:
    """Cross a slippery floor to its far corner. A step costs 1, or 5 on a random tenth of the cells."""
    generator = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(side * side)[:, None, None], side)
    heading = (np.arange(4)[:, None] + [0, 1, 3]) * np.pi / 2
    down, across = np.rint([np.cos(heading), np.sin(heading)]).astype(int)
    successors = (row + down).clip(0, side - 1) * side + (column + across).clip(0, side - 1)
    costs = np.where(generator.random(side * side) < 0.1, 5.0, 1.0)
    successors[-1], costs[-1] = side * side - 1, 0
    order = generator.permutation(side * side) if is_renumbered else np.arange(side * side)
    rewards = np.repeat(-costs[order, None], 4, axis=1)
    return from_arrays(np.argsort(order)[successors[order]], np.array([0.8, 0.1, 0.1]), rewards, 0.999)
