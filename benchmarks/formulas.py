"""Large models in formulas: time from request to result, peak memory, and the same models in MDPax.

MDPax installs CUDA's libraries on Linux, so it is in no dependency group. To time it too, install it in an
environment of its own, and set `MDPAX_PYTHON` to that interpreter.
"""

import json
import os
import resource
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.harness import show, timed, unit
from solvers.mdp import solve

MOST_UNITS, MOST_GIGABYTES = 32, 1.2
MONTHLY_DEMAND = [2, 2, 3, 3, 4, 5, 6, 6, 5, 4, 3, 2]


def discounted(model: dict[str, Any], discount: float) -> dict[str, Any]:
    return {"model": {"type": "formula"} | model, "criterion": {"type": "discounted", "discount": discount}}


def perishables(life: int = 5) -> dict[str, Any]:
    """The model of De Moor and others, as MDPax states it: the oldest stock is sold first."""
    chances = np.diff(stats.gamma.cdf(np.arange(101) + 0.5, 4), prepend=0)
    left = [f"max(x[{age}] - max(d - sum(x[{age + 1}:]), 0), 0)" for age in range(life - 1)]
    model = {
        "state": {"x": {"size": life, "min": 0, "max": 10}},
        "actions": {"q": {"min": 0, "max": 10}},
        "noise": {"d": {"type": "discrete", "values": list(range(101)), "probabilities": chances.tolist()}},
        "next": {"x": f"[q, {', '.join(left)}]"},
        "cost": f"3 * q + 5 * max(d - sum(x), 0) + 7 * max(x[-1] - d, 0) + {' + '.join(left)}",
    }
    return discounted(model, 0.99)


def lead_time(periods: int, most: int, means: list[int]) -> dict[str, Any]:
    model = {
        "parameters": {"mu": means},
        "state": {
            "month": {"min": 0, "max": len(means) - 1},
            "s": {"min": 0, "max": most},
            "due": {"size": periods, "min": 0, "max": 7},
        },
        "actions": {"o": {"min": 0, "max": 7}},
        "noise": {"d": {"type": "poisson", "mean": "mu[month]", "max": 12}},
        "next": {
            "month": f"(month + 1) % {len(means)}",
            "s": f"min(max(s - d, 0) + due[0], {most})",
            "due": "[*due[1:], o]",
        },
        "cost": "max(s - d, 0) + 9 * max(d - s, 0) + 4 * (o > 0)",
    }
    return discounted(model, 0.98)


def savings(points: int = 1000) -> dict[str, Any]:
    model = {
        "parameters": {"grid": 50 * np.linspace(0, 1, points) ** 2},
        "state": {"a": {"values": "grid"}, "z": {"type": "ar1", "points": 9, "persistence": 0.9, "std": 0.2}},
        "actions": {"keep": {"values": "grid"}},
        "constraints": ["keep < 1.03 * a + exp(z)"],
        "next": {"a": "keep"},
        "reward": "-1 / (1.03 * a + exp(z) - keep)",
    }
    return discounted(model, 0.96)


# Each with its name in `mdpax_models.py`, and the least ratio to that.
MODELS = {
    "perishables, shelf life 5": (perishables, "perishables", 10),
    "seasonal inventory": (lambda: lead_time(4, 20, MONTHLY_DEMAND), "seasonal", 4),
    "inventory with a lead time of 5": (lambda: lead_time(5, 30, [4]), None, None),
    "savings on a grid of 1,000": (savings, None, None),
}


def run(name: str) -> tuple[float, float, np.ndarray, bool]:
    request = MODELS[name][0]()
    seconds, (values, converged) = timed(lambda: ((found := solve(**request)).values, found.converged), 3)
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, values, converged


def beside_mdpax(python: str, name: str, seconds: float, values: np.ndarray) -> None:
    _, peer_name, least = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "values.npy"
        command = [python, str(Path(__file__).with_name("mdpax_models.py")), str(peer_name), str(file)]
        done = subprocess.run(
            command, capture_output=True, check=True, env=os.environ | {"JAX_PLATFORMS": "cpu"}
        )
        peer, theirs = json.loads(done.stdout.splitlines()[-1]), np.load(file)
    # It stops on the span of the residual, so its values are off by a constant in each month.
    months = len(MONTHLY_DEMAND) if peer_name == "seasonal" else 1
    difference = np.ptp((values + theirs).reshape(months, -1), axis=1).max()
    figure = f"{peer:.1f} s: {peer / seconds:.0f}×; relative values differ by {difference:.0e}"
    show("  beside MDPax", figure, f"≥ {least}×", peer / seconds >= least and difference < 1e-3)


def main() -> None:
    for name, (_, peer_name, _) in MODELS.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:  # So that the peak is this model's.
            seconds, gigabytes, values, converged = process.submit(run, name).result()
        figure = f"{len(values):,} states: {seconds:.2f} s, {seconds / unit():.1f} units, {gigabytes:.2f} GB"
        is_met = converged and seconds <= MOST_UNITS * unit() and gigabytes <= MOST_GIGABYTES
        show(name, figure, f"≤ {MOST_UNITS}, {MOST_GIGABYTES} GB", is_met)
        if peer_name and (python := os.environ.get("MDPAX_PYTHON")):
            beside_mdpax(python, name, seconds, values)


if __name__ == "__main__":
    main()
