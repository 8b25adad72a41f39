"""Exact MDPs: `auto` beside QuantEcon's best-tuned method, and the cost of tables, look-ups and uncertainty.

`python -m benchmarks.mdp [small] [SEED] [WORD ...]` runs the rows whose names hold one of the words. With
`small`, the families have a tenth of their size, so that fixed costs count. Draws count up from the seed.
"""

import itertools
import math
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.harness import show, timed
from benchmarks.mdp_draws import draw, hazard_grid
from benchmarks.mdp_families import FAMILIES, Pairs, random_sparse
from solvers.core import progress
from solvers.mdp import FiniteMdp, solve
from solvers.mdp.request import ProblemRequest

TOLERANCE = 1e-6
# QuantEcon's settings, in the order tried. None is policy iteration, and 0 is value iteration.
SWEEP_COUNTS = (20, None, 5, 100, 500, 0)
# Its sparse LU would take minutes on these.
UNSTRUCTURED = ("random sparse", "Garnet", "taxi", "restless bandit")
DRAW_COUNT, FIRST_SEED = 48, 81_000
# Snell's own methods that `auto` is set beside. Value iteration is never faster than both.
NAMED = "modified_policy_iteration", "policy_iteration"


def discounted(discount: float) -> dict[str, object]:
    return {"type": "discounted", "discount": discount}


def peer_seconds(name: str, pairs: Pairs, guess: float) -> tuple[float, str, np.ndarray]:
    """Time the fastest setting that reaches the tolerance. One that cannot win is cut short.

    Also return the peer's own values, to a hundredth of that tolerance.
    """
    from quantecon.markov import DiscreteDP

    if name == "dense":
        size = pairs.transitions.shape[1]
        peer = DiscreteDP(
            pairs.rewards.reshape(size, -1), pairs.transitions.data.reshape(size, -1, size), pairs.discount
        )
    else:
        peer = DiscreteDP(pairs.rewards, pairs.transitions, pairs.discount, pairs.states, pairs.actions)
    # Rounding can keep one method from ever stopping, and a slow change the other.
    truth = None
    for method, most in itertools.cycle([("mpi", 2000), ("pi", 5)]):
        found = peer.solve(method, truth, epsilon=TOLERANCE / 50, k=20, max_iter=most)
        truth = found.v
        if found.num_iter < most:
            break

    def run(sweeps: int | None, most: int) -> np.ndarray:
        method = "pi" if sweeps is None else "mpi"
        return np.asarray(peer.solve(method, epsilon=2 * TOLERANCE, k=sweeps or 0, max_iter=most).v)

    best, winner = math.inf, None
    while winner is None:
        for sweeps in SWEEP_COUNTS:
            if sweeps is None and name.startswith(UNSTRUCTURED):
                continue
            each = timed(lambda sweeps=sweeps: run(sweeps, 2), 1, warm_up=False)[0] / 2
            most = math.ceil(2 * min(best, guess) / each) + 1
            seconds, values = timed(lambda sweeps=sweeps, most=most: run(sweeps, most), 1, warm_up=False)
            if seconds < best and np.abs(values - truth).max() <= 1.1 * TOLERANCE:
                best, winner = seconds, (sweeps, most)
        guess *= 4
    seconds = min(best, timed(lambda: run(*winner), 1 if best > 0.3 else 5, warm_up=False)[0])
    return seconds, "PI" if winner[0] is None else f"MPI k={winner[0]}", truth


def against_peer(name: str, pairs: Pairs, target: float, with_named: bool = False) -> float:
    request = {"model": pairs.model(), "criterion": discounted(pairs.discount)}
    seconds, result = timed(lambda: solve(**request), 3)
    peer, method, truth = peer_seconds(name, pairs, 6 * seconds)
    error, ratio = np.abs(result.values - truth).max(), peer / seconds
    figure = f"{seconds * 1e3:.1f} ms, error {error:.0e}; {method}: {ratio:.1f}×"
    lag = seconds / min(named_seconds(request, each, seconds) for each in NAMED) if with_named else 0
    is_met = ratio >= target and lag <= 1.3 and error <= TOLERANCE and result.converged
    show(name, figure + f"; {lag:.2f} of the best named" * (lag > 0), f"≥ {target}×", is_met)
    return ratio


def named_seconds(request: dict, method: str, enough: float) -> float:
    """Time one of Snell's methods, or return infinity once it has taken twice as long as is `enough`."""

    def run() -> None:
        deadline = time.perf_counter() + 2 * enough

        def watch(*_: object) -> None:
            if time.perf_counter() > deadline:
                raise TimeoutError

        with progress.monitoring(watch):
            solve(**request, method={"type": method})

    try:
        return timed(run, 3, warm_up=False)[0]
    except TimeoutError:
        return math.inf


def show_mean(name: str, ratios: list[float], target: float) -> None:
    if len(ratios) > 1:
        mean = statistics.geometric_mean(ratios)
        show(
            name,
            f"{mean:.1f}× in geometric mean, at worst {min(ratios):.1f}×",
            f"≥ {target}×",
            mean >= target,
        )


def tiny_table(scale: float) -> None:
    transitions = {
        "state": [0, 0, 0, 1, 1, 1, 2, 2, 2],
        "action": [0, 0, 1] * 3,
        "next_state": [0, 1, 0, 0, 2, 0, 0, 2, 0],
        "probability": [0.1, 0.9, 1.0] * 3,
        "reward": [0, 0, 0, 0, 0, 1, 4, 4, 2],
    }
    model = {"type": "table", "transitions": transitions}
    seconds, _ = timed(lambda: solve(model=model, criterion=discounted(0.9)), 200)
    show("a table of 3 states, parsed and solved", f"{seconds * 1e3:.2f} ms", "< 1 ms", seconds < 1e-3)


def shuffled_table(size: int) -> dict[str, object]:
    pairs, generator = random_sparse(size), np.random.default_rng(0)
    outcomes = pairs.transitions.tocoo()
    order = generator.permutation(outcomes.nnz)
    rows = outcomes.row[order]
    columns = {"state": pairs.states[rows], "action": pairs.actions[rows], "reward": pairs.rewards[rows]}
    columns |= {"next_state": outcomes.col[order], "probability": outcomes.data[order]}
    return {"type": "table", "transitions": columns}


def large_table(scale: float) -> None:
    small, large = (shuffled_table(int(size * scale)) for size in (10_000, 100_000))
    short, _ = timed(lambda: solve(model=small, criterion=discounted(0.99)), 3)
    long, _ = timed(lambda: solve(model=large, criterion=discounted(0.99)), 3)
    tracemalloc.start()
    solve(model=large, criterion=discounted(0.99))
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    figure = f"{long:.2f} s, {long / short:.1f}× a million; {peak:.0f} MB beyond its columns"
    show("a shuffled table of 10 million transitions", figure, "≤ 15×", long <= 15 * short)


def act(scale: float) -> None:
    side = int(1000 * scale**0.5)
    model = {"type": "grid", "rows": side, "columns": side, "exits": [[0, 0]]}
    result = solve(model=model, criterion={"type": "total"})
    seconds, decisions = timed(lambda: result.act(["7,9", "0,1"]), 100)
    is_right = decisions.values.tolist() == [16, 1]
    show("act on a million states", f"{seconds * 1e3:.3f} ms", "< 5 ms", seconds < 5e-3 and is_right)


def uncertain(pairs: Pairs) -> FiniteMdp:
    model = pairs.model()
    return replace(model, deviations=model.probabilities / 2)


def robust_sweep(scale: float) -> None:
    """Every pair is valued, at values that move as those of value iteration do."""
    model = uncertain(random_sparse(int(20_000 * scale)))

    def per_sweep(uncertainty: dict[str, object] | None) -> list[float]:
        bellman = (
            ProblemRequest(model=model, criterion=discounted(0.95), uncertainty=uncertainty).problem().bellman
        )
        values, seconds = np.zeros(model.state_count), []
        for _ in range(21):
            started = time.perf_counter()
            worth = bellman.pair_values(values)
            seconds.append(time.perf_counter() - started)
            values = worth.reshape(len(values), -1).max(axis=1)
        return seconds[1:]

    nominal = statistics.mean(per_sweep(None))
    for uncertainty in ({"type": "interval"}, {"type": "l1", "radius": 0.2}):
        ratios = np.array(per_sweep(uncertainty)) / nominal
        figure = f"{ratios.mean():.1f} nominal sweeps, over 20; the dearest {ratios.max():.1f}"
        show(f"a robust sweep, {uncertainty['type']}", figure, "≤ 6", ratios.mean() <= 6)


def budget(scale: float) -> None:
    size = int(60 * scale**0.25)
    request = {"model": uncertain(random_sparse(size, 4, 2 * size)), "criterion": discounted(0.95)}
    request["uncertainty"] = {"type": "budget", "budget": 3, "stance": "best"}
    seconds, result = timed(lambda: solve(**request))
    program, check = timed(lambda: solve(**request, method={"type": "linear_program"}), 1, warm_up=False)
    agrees = np.abs(result.values - check.values).max() <= 2 * TOLERANCE
    figure = f"{seconds * 1e3:.1f} ms; its LP {program:.2f} s: {program / seconds:.0f}×"
    show("a budgeted model of 60 states", figure, "≥ 100×", program >= 100 * seconds and agrees)
    request["model"] = uncertain(random_sparse(int(100_000 * scale), 4))
    request["uncertainty"] = {"type": "budget", "budget": 3}
    seconds, result = timed(lambda: solve(**request), 1, warm_up=False)
    figure = f"{seconds:.2f} s, bound {result.error_bound:.0e}"
    show("a budgeted model of 100,000 states", figure, "converges", result.converged)


OTHERS: dict[str, Callable[[float], None]] = {
    "tiny table": tiny_table,
    "large table": large_table,
    "act": act,
    "robust sweep": robust_sweep,
    "budget": budget,
}


def main() -> None:
    words = [word for word in sys.argv[1:] if word != "small" and not word.isdecimal()]
    seed = next((int(word) for word in sys.argv[1:] if word.isdecimal()), FIRST_SEED)
    scale = 0.1 if "small" in sys.argv else 1.0

    def is_wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    if is_wanted("draws"):
        show_mean("draws", [against_peer(*draw(seed + index), 1.5, True) for index in range(DRAW_COUNT)], 3)
    for name, is_renumbered in ("hazard grid", False), ("renumbered hazard grid", True):
        if is_wanted(name):
            against_peer(name, hazard_grid(is_renumbered, seed), 4)
    wanted = [name for name in FAMILIES if is_wanted(f"families: {name}")]
    show_mean("families", [against_peer(name, FAMILIES[name](scale), 2) for name in wanted], 4.5)
    for name, run in OTHERS.items():
        if is_wanted(name):
            run(scale)


if __name__ == "__main__":
    main()
