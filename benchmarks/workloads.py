"""A request for every task and method, at any size. No solver was tuned on these."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Json = dict[str, Any]


class Workload(NamedTuple):
    kind: str
    # Takes the size: 1 is a usual one, and 10 is ten times the input.
    request: Callable[[float], Json]
    is_linear: bool = True


def fleet(size: float) -> Json:
    """A vehicle that wears by random jumps, and may be run, serviced or replaced: 6,000 rows at size 1."""
    levels = int(500 * size)
    generator = np.random.default_rng(7)
    state, action, jump = (axis.ravel() for axis in np.indices((levels, 3, 4)))
    origin = np.choose(action, [state, state // 2, 0])
    probability = generator.dirichlet(np.full(4, 5), 3 * levels).ravel()
    columns = {
        "state": state,
        "action": action,
        "next_state": np.minimum(
            origin + jump * generator.integers(1, levels // 25 + 2, len(state)), levels - 1
        ),
        "probability": probability,
        "deviation": probability / 4,
        "cost": 10 * (origin / levels) ** 2 + np.choose(action, [0, 4, 11]),
    }
    attributes = {"state": np.arange(levels), "wear": np.arange(levels) / levels}
    return {"type": "table", "transitions": columns, "attributes": attributes}


def warehouse(size: float) -> Json:
    side = int(40 * size**0.5)
    shelves = [[row, column] for row in range(2, side, 4) for column in range(side) if column % 9]
    return {
        "type": "grid",
        "rows": side,
        "columns": side,
        "exits": [[0, 0]],
        "blocked": shelves,
        "slip": 0.15,
    }


DISCOUNTED = {"type": "discounted", "discount": 0.97}
SEASON = {"type": "finite_horizon", "horizon": 24}


def on_fleet(kind: str, is_linear: bool = True, **fields: Any) -> Workload:
    return Workload(kind, lambda size: {"model": fleet(size), "criterion": DISCOUNTED} | fields, is_linear)


def with_rule(kind: str, **fields: Any) -> Workload:
    def request(size: float) -> Json:
        wear = np.arange(int(500 * size))
        rule = {"state": wear, "action": np.where(wear > 300 * size, 2, 0)}
        return {"model": fleet(size), "criterion": DISCOUNTED, "policy": rule} | fields

    return Workload(kind, request)


def option(market: Json, payoff: Json | None = None, count: int | None = 12) -> Json:
    exercise = {"type": "bermudan", "count": count} if count else {"type": "american"}
    contract = {
        "payoff": {"type": "put", "strike": 105} | (payoff or {}),
        "expiry": 1.5,
        "exercise": exercise,
    }
    return {"option": contract, "market": market, "seed": 1}


STOCK = {"type": "black_scholes", "spot": 100, "volatility": 0.27, "rate": 0.04, "dividend_yield": 0.01}
BASKET = STOCK | {"spot": [100, 95, 110], "volatility": [0.2, 0.3, 0.25], "correlation": 0.4}
HESTON = {"type": "heston", "spot": 100, "variance": 0.05, "mean_reversion": 2, "long_run_variance": 0.06}
HESTON |= {"vol_of_vol": 0.5, "correlation": -0.6, "rate": 0.04}


def simulated(market: Json, payoff: Json | None = None, paths: int = 50_000, **method: Any) -> Workload:
    def request(size: float) -> Json:
        return option(market, payoff) | {"method": {"type": "lsm", "paths": int(paths * size)} | method}

    return Workload("options.price", request)


def bounded(market: Json, payoff: Json | None = None, **fields: Any) -> Workload:
    """Ten times the work buys a width smaller by √10."""
    return Workload(
        "options.bounds", lambda size: option(market, payoff) | {"target_width": 0.03 / size**0.5} | fields
    )


def sheet(size: float, **defaults: Any) -> Json:
    generator, count = np.random.default_rng(7), int(400 * size)
    rows = {
        "strike": generator.uniform(70, 130, count).round(),
        "expiry": generator.integers(1, 25, count) / 12,
        "volatility": generator.uniform(0.15, 0.5, count),
        "type": generator.choice(["put", "call"], count).tolist(),
    }
    return {"rows": rows, "defaults": {"spot": 100, "rate": 0.04, "dividend_yield": 0.02} | defaults}


def reservoir(kind: str, **fields: Any) -> Workload:
    def request(size: float) -> Json:
        problem = {
            "type": "formula",
            "horizon": int(3 * size),
            "state": {"level": {"initial": 40}},
            "actions": {"release": {"min": 0}},
            "noise": {"rain": {"type": "normal", "mean": 10, "std": 3}},
            "next": {"level": "level - release + rain"},
            "cost": "(level - 50)**2 + 4 * (release - 10)**2",
        }
        return {"problem": problem, "seed": 1} | fields

    return Workload(kind, request)


def learning(size: float) -> Json:
    return {"model": fleet(0.2), "criterion": DISCOUNTED, "steps": int(1e6 * size), "seed": 1}


def approximation(**method: Any) -> Workload:
    return on_fleet("mdp.approximate", method=method, seed=1)


_PLAIN_METHODS = ("auto", "value_iteration", "policy_iteration", "modified_policy_iteration")
_REGRESSORS = ("polynomial", "laguerre", "kernel_basis", "nearest_neighbors", "kernel", "local_polynomial")
_CLUSTERS = {"type": "kmeans", "clusters": 20}
_CURVE = {"times": [0.5, 2], "rates": [0.035, 0.042]}
_DIVIDENDS = [{"time": 0.4, "amount": 1.5}, {"time": 1.4, "amount": 1.5}]
_TREE = {"type": "binomial", "spot": 100, "up": [1.05, 1.1], "rate": 0.04}

WORKLOADS = {
    **{f"solve, {name}": on_fleet("mdp.solve", method={"type": name}) for name in _PLAIN_METHODS},
    "solve, linear_program": on_fleet("mdp.solve", False, method={"type": "linear_program"}),
    "solve, finite horizon": on_fleet("mdp.solve", criterion=SEASON),
    "solve, average": on_fleet("mdp.solve", criterion={"type": "average"}),
    "solve, total on a grid": Workload(
        "mdp.solve", lambda size: {"model": warehouse(size), "criterion": {"type": "total"}}, False
    ),
    "solve, interval": on_fleet("mdp.solve", uncertainty={"type": "interval"}),
    "solve, budget": on_fleet("mdp.solve", uncertainty={"type": "budget", "budget": 2}),
    "solve, l1": on_fleet("mdp.solve", uncertainty={"type": "l1", "radius": 0.1}),
    "evaluate": with_rule("mdp.evaluate"),
    "mdp bounds": with_rule("mdp.bounds", criterion=SEASON, start=0, paths=200, seed=1),
    "approximate, k-means": approximation(type="aggregation", clustering=_CLUSTERS),
    "approximate, support vectors": on_fleet(
        "mdp.approximate", False, method={"type": "aggregation", "clustering": {"type": "support_vector"}}
    ),
    "approximate, LP": approximation(type="approximate_lp", clustering=_CLUSTERS),
    "approximate, forward ADP": approximation(type="forward_adp"),
    "learn": Workload("mdp.learn", learning),
    "price, integral equation": Workload(
        "options.price", lambda size: option(STOCK, count=None) | {"greeks": True}
    ),
    "price, finite differences": Workload(
        "options.price", lambda size: option(STOCK | {"dividends": _DIVIDENDS}, count=int(12 * size))
    ),
    "price, lattice": Workload(
        "options.price",
        lambda size: option(STOCK, count=None) | {"method": {"type": "lattice", "steps": int(2000 * size)}},
        False,
    ),
    "price, scenario tree": Workload(
        "options.price", lambda size: option(_TREE | {"period": 1.5 / int(20 * size)}, count=None), False
    ),
    "price, lsm": simulated(STOCK),
    "price, tsitsiklis_van_roy": simulated(STOCK, type="tsitsiklis_van_roy"),
    "price, basket": simulated(BASKET, {"on": "mean"}),
    "price, Heston": simulated(HESTON),
    "price, Asian": simulated(STOCK, {"on": "running_average"}),
    **{
        f"price, {name}": simulated(STOCK, paths=10_000, regressor={"type": name})
        for name in (*_REGRESSORS, "recursive_least_squares", "neural")
    },
    "bounds, policy": bounded(BASKET, {"on": "min"}),
    "bounds, value_function": bounded(STOCK, martingale={"type": "value_function"}),
    "chain": Workload("options.chain", sheet),
    "chain, curve and dividends": Workload(
        "options.chain", lambda size: sheet(size, rate=_CURVE, dividends=_DIVIDENDS)
    ),
    **{
        f"control, {name}": reservoir("control.solve", method={"type": name})
        for name in ("auto", "regression", "policy_gradient")
    },
    "control bounds": reservoir("control.bounds"),
}
