"""A contract over its life: its level, where the rule acts, its endings and its exposure."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.pages.plots.bounds import bracket
from app.pages.plots.chart import BLUE, GREY, ORANGE, Chart, label
from app.pages.summaries.contracts import ENDINGS
from app.pages.summary import percent, spaced
from solvers.contracts import ContractValue

_MOST_POINTS = 750
_ACTIONS = {
    "trigger": "triggered",
    "holder": "the holder ends it",
    "issuer": "the issuer ends it",
    "increase": "the level rises",
    "decrease": "the level falls",
}


def value(result: ContractValue, request: Any) -> Iterator[Chart]:
    bounds = bracket(result, "value")
    bounds.axes.set_yticks([0, 1], ["lower: the holder\nfollows the rule", "upper: the holder\nsees ahead"])
    yield bounds
    shown = spaced(len(result.times), _MOST_POINTS)
    times, marker = result.times[shown], "o" if len(shown) < 30 else ""
    if result.levels:
        chart = Chart("The level", "Its mean, and the range of nine paths in ten.", "years", "level")
        chart.axes.fill_between(times, result.levels.low[shown], result.levels.high[shown], alpha=0.2, lw=0)
        chart.axes.plot(times, result.levels.mean[shown], color=BLUE, marker=marker)
        yield chart
    if result.regions.actions:
        yield _regions(result, shown)
    if sum(by_date.any() for _, by_date in result.endings) > 1:
        chart = Chart("Endings", "The chance that the contract has ended, in each way.", "years", "chance")
        for name, by_date in result.endings:
            if by_date.any():
                so_far = np.cumsum(by_date)[shown]
                chart.axes.step(times, so_far, where="post", marker=marker, label=ENDINGS[name])
        chart.legend()
        yield chart
    chart = Chart(
        "Exposure", "What is still to come to the holder, where that is positive.", "years", "money"
    )
    chart.axes.plot(times, result.exposure.mean[shown], color=BLUE, marker=marker, label="mean")
    quantile = f"{percent(request['exposure_quantile'])} quantile"
    chart.axes.plot(times, result.exposure.quantile[shown], color=ORANGE, marker=marker, label=quantile)
    chart.legend()
    yield chart
    chart = Chart("Cash flows", "Their mean so far, discounted to today.", "years", "money")
    chart.axes.step(times, np.cumsum(result.present_values)[shown], where="post", marker=marker)
    yield chart


def _regions(result: ContractValue, shown: Any) -> Chart:
    regions, times = result.regions, result.times[shown]
    caption = (
        "Where paths were seen to act on each date. Nine in ten of all paths lie between the dotted lines."
    )
    chart = Chart("The exercise region", caption, "years", label(regions.variable))
    for index, (name, band) in enumerate(regions.actions.items()):
        low, high, color = band.low[shown], band.high[shown], f"C{index}"
        width = float(np.clip(120 / len(times), 0.4, 6))
        chart.axes.vlines(times, low, high, color, alpha=0.55, linewidth=width, capstyle="projecting")
        chart.axes.plot([], [], color=color, alpha=0.55, linewidth=5, label=_ACTIONS[name])
    for side in (regions.market.low, regions.market.high):
        chart.axes.plot(times, side[shown], color=GREY, linestyle=":", linewidth=1)
    chart.legend()
    return chart
