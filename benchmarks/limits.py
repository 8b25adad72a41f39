"""Constrained MDPs beside HiGHS on the occupancy program, and the distribution of a policy's total."""

import sys
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.harness import show, timed, unit
from solvers.mdp import FiniteMdp, evaluate, solve
from solvers.mdp.models.finite import Amounts

DISCOUNTED = {"type": "discounted", "discount": 0.95}
PATIENCE = 60.0  # Seconds, after which HiGHS is stopped.


def with_measures(successors: np.ndarray, chances: np.ndarray, costs: np.ndarray, **measures) -> FiniteMdp:
    """Arrays go by state and action, and then by outcome."""
    size, actions, width = successors.shape
    first = np.arange(size * actions + 1) * width
    moves = sparse.csr_array((chances.ravel(), successors.ravel(), first), (size * actions, size))
    moves.sum_duplicates()
    model = FiniteMdp.from_pairs(*np.divmod(np.arange(size * actions), actions), moves, costs=costs.ravel())
    return replace(model, measures={name: Amounts(1.0 * each.ravel()) for name, each in measures.items()})


def two_queues(size: int, generator: np.random.Generator) -> FiniteMdp:
    """Each server works slowly or fast. The limits are on each one's energy, and on long queues."""
    side = round(size**0.5)
    first, second, action = np.indices((side, side, 4)).reshape(3, side * side, 4)
    is_fast = action % 2, action // 2
    arrivals, slow, fast = generator.uniform([[0.13], [0.08], [0.22]], [[0.2], [0.14], [0.29]], (3, 2))
    services = [np.where(is_fast[queue], fast[queue], slow[queue]) for queue in range(2)]
    chances = np.stack(np.broadcast_arrays(*arrivals, *services, 1 - sum(arrivals) - sum(services)), axis=-1)
    steps = (1, 0), (0, 1), (-1, 0), (0, -1), (0, 0)
    successors = [(first + x).clip(0, side - 1) * side + (second + y).clip(0, side - 1) for x, y in steps]
    costs = (first**1.5 + generator.uniform(1, 2) * second**1.5) / side
    is_long = (first > side / 2) & (is_fast[0] == 1)
    return with_measures(np.stack(successors, axis=-1), chances, costs, a=is_fast[0], b=is_fast[1], c=is_long)


def random_moves(size: int, generator: np.random.Generator) -> FiniteMdp:
    costs, *measures = generator.random((4, size, 4))
    successors, chances = (
        generator.integers(0, size, (size, 4, 5)),
        generator.dirichlet(np.ones(5), (size, 4)),
    )
    return with_measures(successors, chances, costs, **dict(zip("abc", measures, strict=True)))


def wear(size: int, generator: np.random.Generator) -> FiniteMdp:
    """An asset wears, and each of three repairs undoes more of that, for more money."""
    level, action = np.indices((size, 4))
    kept = np.array([1, *np.sort(generator.uniform(0.1, 0.9, 2))[::-1], 0])[action]
    steps = np.sort(generator.integers(0, size // 8, 5))
    successors = ((level * kept).astype(int)[..., None] + steps).clip(max=size - 1)
    chances, spend = np.broadcast_to(generator.dirichlet(np.ones(5)), successors.shape), (1 - kept) ** 1.3
    return with_measures(successors, chances, 20 * (level / size) ** 2, spend=spend * (4 + 6 * level / size))


def request_for(model: FiniteMdp, criterion: dict, share: float = 0.85) -> dict:
    """Each limit is a share of what the policy without limits uses."""
    request = {"model": model, "criterion": criterion, "start": np.ones(model.state_count)}
    used = solve(**request).measures
    return request | {"limits": [{"measure": name, "max": share * used[name].value} for name in used]}


def by_highs(request: dict) -> float | None:
    model = request["model"]
    own = sparse.eye_array(model.state_count, format="csr")[model.pair_states]
    return linprog(
        -model.rewards,
        np.array([each.means for each in model.measures.values()]),
        [limit["max"] for limit in request["limits"]],
        (own - DISCOUNTED["discount"] * model.matrix()).T,
        np.full(model.state_count, 1 / model.state_count),
        method="highs-ipm",
        options={"time_limit": PATIENCE},
    ).fun


def main(seed: int) -> None:
    generator = np.random.default_rng(seed)
    for build in two_queues, random_moves:
        name, request = build.__name__.replace("_", " "), request_for(build(10_000, generator), DISCOUNTED)
        seconds, result = timed(lambda request=request: solve(**request), repeats=3)
        peer, optimum = timed(lambda request=request: by_highs(request), repeats=1, warm_up=False)
        check = "stopped" if optimum is None else f"apart by {abs(optimum - result.start_value):.0e}"
        figure = f"{seconds:.2f} s, {peer / seconds:.0f}× HiGHS ({peer:.0f} s, {check})"
        show(f"{name}, 10,000 states, 3 limits", figure, "5×", result.converged and peer >= 5 * seconds)
        in_units(f"{name}, 100,000 states, 3 limits", request_for(build(100_000, generator), DISCOUNTED), 120)
    request = request_for(wear(1000, generator), {"type": "finite_horizon", "horizon": 30, "discount": 0.97})
    limit = {"measure": "spend", "max": request["limits"][0]["max"] / 100, "periods": "each"}
    in_units("wear, 1,000 states, 30 limits by period", request | {"limits": [limit]}, 40)
    for size in 10, 100_000:
        request = {"model": random_moves(size, generator), "criterion": DISCOUNTED, "start": 0}
        request |= {"policy": solve(**request), "outcome": {"seed": 0}}
        seconds, result = timed(lambda request=request: evaluate(**request), repeats=1)
        how = "sampled" if result.outcome.bands else "proven"
        show(f"outcome, {size:,} states", f"{seconds:.2f} s, {how}, converged {result.converged}")


def in_units(name: str, request: dict, target: float) -> None:
    seconds, result = timed(
        lambda: solve(**request), repeats=1, warm_up=request["model"].state_count < 10_000
    )
    figure = f"{seconds:.2f} s, {seconds / unit():.0f} units"
    show(name, figure, f"{target} units", result.converged and seconds <= target * unit())


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4242)
