"""Control problems whose optimum is known by other means."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr
from scipy.stats import binom, norm


def linear_quadratic(size=1, horizon=3, scale=1.0, discount=1.0, **changes):
    return {
        "type": "formula",
        "horizon": horizon,
        "discount": discount,
        "state": {"x": {"initial": scale, "size": size}},
        "actions": {"a": {"size": size}},
        "noise": {"w": {"type": "normal", "std": 0.5 * scale, "size": size}},
        "next": {"x": "x + 0.2 * mean(x) + a + w"},
        "cost": "sum(x**2) + sum(a**2)",
        "terminal_cost": "sum(x**2)",
    } | changes


def regulator(**changes):
    """Two periods of x′ = x + a + w. As it stands its optimum is 2.225, and without `w` it is 1.6."""
    return linear_quadratic(horizon=2, next={"x": "x + a + w"}) | changes


def accident(chance):
    return {"type": "discrete", "values": [0, 1, 0], "probabilities": [0.5, chance, 0.5 - chance]}


def riccati(size=1, horizon=3, scale=1.0, discount=1.0):
    """Return the optimal cost of `linear_quadratic`, and the gain K of a = −Kx in each period."""
    identity = np.eye(size)
    drift, curvature, constant, gains = identity + 0.2 / size, identity, 0.0, []
    for _ in range(horizon):
        later = discount * curvature
        gains.insert(0, np.linalg.solve(identity + later, later @ drift))
        constant = discount * constant + 0.25 * np.trace(later)
        curvature = identity + drift.T @ later @ (drift - gains[0])
    return scale**2 * (curvature.sum() + constant), gains


def one_stock(**changes):
    return {
        "type": "investment_consumption",
        "horizon": 3,
        "discount": 0.95,
        "risk_free": 1.02,
        "risk_aversion": 3,
        "returns": {"type": "discrete", "values": [1.25, 0.9]},
    } | changes


def merton(risk_aversion=3, wealth=1.0, largest_share=1.0):
    """Return the optimal utility of `one_stock`, and the first consumption."""
    power = 1 - risk_aversion

    def mean_utility(share):
        return np.mean((1.02 + share * (np.array([1.25, 0.9]) - 1.02)) ** power) / power

    share = minimize_scalar(lambda s: -mean_utility(s), bounds=(0, largest_share), options={"xatol": 1e-10}).x
    ratio = (0.95 * power * mean_utility(share)) ** (1 / risk_aversion)
    annuity = sum(ratio**period for period in range(4))
    return annuity**risk_aversion * wealth**power / power, wealth / annuity


def inventory(horizon, fixed_cost=0):
    ordering = f"where(order > 0, {fixed_cost}, 0) + " if fixed_cost else ""
    return {
        "type": "formula",
        "horizon": horizon,
        "state": {"stock": {"initial": 0}},
        "actions": {"order": {"min": 0}},
        "noise": {"demand": {"type": "normal", "mean": 100, "std": 20}},
        "next": {"stock": "stock + order - demand"},
        "cost": ordering + "max(stock + order - demand, 0) + 4 * max(demand - stock - order, 0)",
    }


def inventory_optimum(horizon, fixed_cost=0):
    """Solve `inventory` by backward induction on a fine grid."""
    stock = np.linspace(-600, 600, 1201)
    moves = _gaussian_moves(stock, stock - 100, 20)
    costs = np.zeros_like(stock)
    for _ in range(horizon):
        stocked = moves @ (np.maximum(stock, 0) + 4 * np.maximum(-stock, 0) + costs)
        costs = np.minimum(stocked, fixed_cost + np.minimum.accumulate(stocked[::-1])[::-1])
    return costs[600]


def storage(horizon):
    return {
        "type": "formula",
        "horizon": horizon,
        "state": {"level": {"initial": 1, "min": 0, "max": 2}, "price": {"initial": 50}},
        "actions": {"charge": {"min": -1, "max": 1}},
        "noise": {"shock": {"type": "normal", "std": 10}},
        "next": {"level": "level + charge", "price": "50 + 0.7 * (price - 50) + shock"},
        "reward": "-price * charge - 2 * abs(charge)",
    }


def storage_optimum(horizon):
    """Solve `storage` on a grid of prices. Its payoff is linear between whole levels, so those suffice."""
    price = np.linspace(-40, 140, 721)
    moves = _gaussian_moves(price, 50 + 0.7 * (price - 50), 10)
    values = np.zeros((3, len(price)))
    for _ in range(horizon):
        later = values @ moves.T
        options = [
            [
                later[after] - price * (after - level) - 2 * abs(after - level)
                for after in range(3)
                if abs(after - level) < 2
            ]
            for level in range(3)
        ]
        values = np.array([np.max(each, axis=0) for each in options])
    return values[1, 360]


def _gaussian_moves(grid, means, std):
    edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
    return np.diff(ndtr((edges - means[:, None]) / std), axis=1)


def failures(chance, size=None):
    return {"type": "discrete", "values": [0, 1], "probabilities": [1 - chance, chance], "size": size}


def insurance(noise, event, probability, horizon=1):
    """Return a problem of covering a loss whose mean is 50 in each period, and its optimum: half cover."""
    return {
        "type": "formula",
        "horizon": horizon,
        "state": {"x": {"initial": 0}},
        "actions": {"a": {"min": 0, "max": 1}},
        "noise": noise,
        "next": {"x": "x"},
        "cost": f"100 + 50 * a**2 + {50 / probability} * (1 - a) * ({event})",
    }, 137.5 * horizon


def suppliers():
    return insurance({"fail": failures(0.001, 20)}, "sum(fail) >= 3", binom.sf(2, 20, 0.001))


def final_loss(horizon, noise, following, loss, mean, initial=0):
    """Return a problem with a loss of mean 10 at the horizon, which no action changes, and its optimum."""
    return {
        "type": "formula",
        "horizon": horizon,
        "state": {"x": {"initial": initial}},
        "actions": {"a": {}},
        "noise": noise,
        "next": {"x": following},
        "reward": "-1 - (a - 0.5)**2",
        "terminal_reward": f"-{10 / mean} * ({loss})",
    }, -horizon - 10


def normal_excess(level, std):
    """Return E max(X − level, 0) for a normal X of mean 0."""
    return std * norm.pdf(level / std) - level * ndtr(-level / std)


def reserve():
    return final_loss(12, {"w": {"type": "normal"}}, "x + w", "max(-x, 0)", normal_excess(13, 12**0.5), 13)


def spares():
    """Return a problem of buying spares for 20 parts, and its optimum, which is at a whole number."""
    counts = np.arange(21)
    shortages = np.maximum(counts - counts[:, None], 0) @ binom.pmf(counts, 20, 0.01)
    return {
        "type": "formula",
        "horizon": 1,
        "state": {"x": {"initial": 0}},
        "actions": {"a": {"min": 0, "max": 20}},
        "noise": {"fail": failures(0.01, 20)},
        "next": {"x": "x"},
        "cost": "5 * a + 1e7 * max(sum(fail) - a, 0)",
    }, (5 * counts + 1e7 * shortages).min()
