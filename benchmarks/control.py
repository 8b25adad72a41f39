"""Certified control: `python -m benchmarks.control [ten] [hundred] [stocks] [costs]`.

Each row is one whole run in a fresh process, so that importing JAX and compiling are counted.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import show, timed, unit


class Case(NamedTuple):
    title: str
    problem: dict[str, Any]
    width: float  # The target, as a share of the value or, for a portfolio, of certainty-equivalent wealth.
    units: float | None


def linear_quadratic(size: int) -> dict[str, Any]:
    return {
        "type": "formula",
        "horizon": 10,
        "state": {"x": {"initial": 1, "size": size}},
        "actions": {"a": {"size": size}},
        "noise": {"w": {"type": "normal", "std": 0.5, "size": size}},
        "next": {"x": "x + 0.2 * mean(x) + a + w"},
        "cost": "sum(x**2) + sum(a**2)",
        "terminal_cost": "sum(x**2)",
    }


def riccati_cost(size: int) -> float:
    """Solve the mean direction, which grows by 1.2 a period, and the others, which stay as they are."""
    growth, curvature, noise_cost = np.array([1.2, 1.0]), np.ones(2), 0.0
    for _ in range(10):
        noise_cost += 0.25 * float(curvature @ [1, size - 1])
        curvature = 1 + growth**2 * curvature / (1 + curvature)
    return float(size * curvature[0] + noise_cost)


def portfolio(trading_cost: float) -> dict[str, Any]:
    means, spreads = np.linspace(1.05, 1.11, 10), np.linspace(0.15, 0.3, 10)
    return {
        "type": "investment_consumption",
        "horizon": 10,
        "discount": 0.95,
        "risk_free": 1.02,
        "risk_aversion": 3,
        "trading_cost": trading_cost,
        "returns": {"type": "lognormal", "mean": means, "log_std": spreads, "correlation": 0.3},
    }


CASES = {
    "ten": Case("control: linear-quadratic, 10 dimensions", linear_quadratic(10), 1e-4, 120),
    "hundred": Case("control: linear-quadratic, 100 dimensions", linear_quadratic(100), 1e-4, 350),
    "stocks": Case("control: ten stocks", portfolio(0.0), 3e-3, 240),
    "costs": Case("control: ten stocks, 0.5% trading cost", portfolio(0.005), 1e-2, None),
}


def certify(problem: dict[str, Any]) -> tuple[list[float], str]:
    import jax

    from solvers.control import bounds

    found = bounds(problem=problem, seed=1)
    return found.certainty_equivalents or found.interval, jax.default_backend()


def run(case: Case) -> None:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as fresh:
        seconds, ((low, high), device) = timed(
            lambda: fresh.submit(certify, case.problem).result(), repeats=1, warm_up=False
        )
    width, units = (high - low) / abs(high), seconds / unit()
    met = width <= case.width and units <= (case.units or np.inf)
    if case.problem["type"] == "formula":
        # One interval in twenty misses by chance, so allow twice its reach: about four standard errors.
        met &= abs(riccati_cost(case.problem["state"]["x"]["size"]) - (low + high) / 2) <= high - low
    target = f"{case.width:.2%}" + (f" in {case.units:g} units" if case.units else "")
    show(
        case.title,
        f"width {100 * width:.2g}% in {seconds:.1f} s on the {device}, {units:.0f} units",
        target,
        met,
    )


def main() -> None:
    for name in sys.argv[1:] or CASES:
        run(CASES[name])


if __name__ == "__main__":
    main()
