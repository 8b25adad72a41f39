"""Two bounds, their sampling errors, and the interval between them."""

from collections.abc import Iterator
from typing import Any

from app.pages.plots.chart import BLUE, GREEN, INK, ORANGE, Chart
from app.pages.summary import percent
from solvers.core.estimates import Bounds, quantile
from solvers.mdp import MdpBounds


def bracket(result: Bounds, unit: str, own: str = "the policy", optimum: float | None = None) -> Chart:
    """`unit` is `cost` where the policy's own value is the upper bound."""
    confidence = percent(result.confidence)
    caption = f"Bars are each estimate's {confidence} interval. The optimum is within the shaded band."
    chart = Chart("The bounds", caption, x=unit, height=1.7)
    chart.widen()
    axes, sources = chart.axes, [own, "foresight"][:: -1 if unit == "cost" else 1]
    axes.axvspan(*result.interval, color=GREEN, alpha=0.13, linewidth=0)
    for height, (side, color) in enumerate([(result.lower, BLUE), (result.upper, ORANGE)]):
        reach = quantile(result.confidence) * side.std_error
        axes.errorbar(side.value, height, xerr=reach, color=color, marker="o", markersize=6, capsize=4)
    axes.set_yticks([0, 1], [f"lower:\n{sources[0]}", f"upper:\n{sources[1]}"])
    axes.locator_params(axis="x", nbins=3)  # Bounds have many digits.
    axes.set_ylim(-0.6, 1.6)
    if optimum is not None:
        axes.axvline(optimum, color=INK, linestyle=":", linewidth=1.2)
        chart.caption += " The dotted line is its exact value."
    return chart


def of_mdp(result: MdpBounds, request: Any) -> Iterator[Chart]:
    yield bracket(result, result.objective, optimum=result.optimal_value)
