"""How long a model in formulas takes to expand into sparse rows."""

import numpy as np

from benchmarks.harness import show, timed
from solvers.mdp.models.formula import FormulaModel

MOST_SECONDS = 5


def main(levels: int = 10_000, orders: int = 100) -> None:
    spec = FormulaModel.parse(
        {
            "state": {"stock": {"min": 0, "max": levels - 1}},
            "actions": {"order": {"min": 0, "max": orders - 1}},
            "noise": {"demand": {"type": "discrete", "values": list(range(10))}},
            "next": {"stock": f"clip(stock + order - demand, 0, {levels - 1})"},
            "reward": "8 * min(stock + order, demand) - where(order > 0, 4 + 2 * order, 0) - 0.1 * stock",
        }
    )
    seconds, model = timed(spec.build, repeats=3)
    on_hand = np.add.outer(np.arange(levels), np.arange(orders))
    is_right = np.array_equal(
        model.successors, (on_hand[..., None] - np.arange(10)).clip(0, levels - 1).ravel()
    )
    name = f"expand {model.pair_count:,} pairs of 10 outcomes"
    show(name, f"{seconds:.2f} s", f"under {MOST_SECONDS} s", is_right and seconds < MOST_SECONDS)


if __name__ == "__main__":
    main()
