"""An MDP's measures against their limits, and the distribution of a policy's total."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.pages.plots.chart import BLUE, GREEN, INK, ORANGE, Chart, count_on, distinct_labels, label
from app.pages.summaries.limits import Use, uses
from app.pages.summary import percent, spaced
from solvers.mdp import Evaluation, Solution

_MOST_MEASURES, _MOST_PERIODS, _MOST_LEVELS, _MOST_STATES = 4, 1000, 5, 4


def by_period(result: Solution, request: Any) -> Iterator[Chart]:
    """Draw each measure over time, those with limits first."""
    limited = [use for use in uses(result, request) if use.period is not None]
    measures = result.measures or {}
    for name in list(dict.fromkeys([use.measure for use in limited] + list(measures)))[:_MOST_MEASURES]:
        if (amounts := measures[name].by_period) is None:
            return
        chart = _periods(f"{label(name)} by period", "Expected amounts, undiscounted.", "amount")
        shown = spaced(len(amounts), _MOST_PERIODS)
        chart.axes.stairs(amounts[shown], np.append(shown, len(amounts)) - 0.5, fill=True, alpha=0.75)
        own = [use for use in limited if use.measure == name]
        for side, color, ends in (
            ("max", ORANGE, [u.most for u in own]),
            ("min", GREEN, [u.least for u in own]),
        ):
            lines = np.array(
                [(end, use.period) for end, use in zip(ends, own, strict=True) if end is not None]
            )
            if len(lines):
                chart.axes.hlines(lines[:, 0], lines[:, 1] - 0.5, lines[:, 1] + 0.5, color, label=side)
        chart.legend()
        yield chart
        if any(use.price for use in own):
            yield _prices(name, own, result.objective)


def _prices(name: str, own: list[Use], objective: str) -> Chart:
    caption = f"The change in {objective} for each unit by which that period's limit rises."
    chart = _periods(f"What more {label(name)} buys", caption, "shadow price")
    chart.axes.bar([use.period or 0 for use in own], [use.price for use in own], color=GREEN)
    return chart


def outcome(result: Evaluation) -> Iterator[Chart]:
    if (found := result.outcome) is None:
        return
    caption = "The dashed line is the mean, and the others are quantiles."
    chart = Chart("The total", caption, x=f"total {result.objective} from the start", y="probability")
    chart.axes.stairs(found.histogram.probabilities, found.histogram.edges, fill=True, color=BLUE, alpha=0.75)
    chart.axes.axvline(found.mean, color=INK, linestyle="--", linewidth=1)
    for place, index in enumerate(spaced(len(found.levels), _MOST_LEVELS), 1):
        chart.axes.axvline(found.quantiles[index], color=f"C{place}", label=percent(found.levels[index]))
    chart.legend()
    yield chart
    if len(shares := found.state_shares) > 1:
        chart = _periods("Where the process is", "The likeliest states, period by period.", "probability")
        likeliest = np.sort(np.argsort(-shares.sum(axis=0), kind="stable")[:_MOST_STATES])
        shown = spaced(len(shares), _MOST_PERIODS)
        lines = chart.axes.plot(shown, shares[:, likeliest][shown])
        chart.legend(lines, distinct_labels(result.states[likeliest]))
        yield chart


def _periods(title: str, caption: str, unit: str) -> Chart:
    chart = Chart(title, caption, x="period", y=unit)
    count_on(chart.axes.xaxis)
    return chart
