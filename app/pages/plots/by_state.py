"""Plots along the list of states, for a few of them or for millions."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

from app.pages.plots.chart import Chart, count_on, label, spaced
from app.pages.plots.maps import shade_actions
from app.pages.plots.scales import Scale
from solvers.core.arrays import FloatArray, LabelArray
from solvers.core.labels import encode

_MOST_POINTS, _MOST_MARKED, _BINS = 1000, 40, 250
_MOST_BARS = 12
_MOST_PIXELS = 300


def amounts(title: str, unit: str, states: Scale, series: Mapping[str, FloatArray]) -> Chart:
    chart = Chart(title, y=unit)
    axes, order = chart.axes, np.argsort(states.positions, kind="stable")
    positions, width = states.positions[order], 0.8 / len(series)
    for index, (name, by_state) in enumerate(series.items()):
        ordered, style = by_state[order], "--" if index else "-"
        if states.is_named:
            axes.bar(positions - 0.4 + (index + 0.5) * width, ordered, width, label=name)
        elif len(order) <= _MOST_POINTS:
            marker = "o" if len(order) <= _MOST_MARKED else ""
            axes.plot(positions, ordered, style, marker=marker, markersize=3, label=name)
        else:
            starts = spaced(len(order), _BINS + 1)[:-1]
            sums = (
                np.add.reduceat(terms, starts) for terms in (np.nan_to_num(ordered), 1.0 - np.isnan(ordered))
            )
            [line] = axes.plot(positions[starts], np.divide(*sums), style, label=name)
            low, high = np.fmin.reduceat(ordered, starts), np.fmax.reduceat(ordered, starts)
            axes.fill_between(positions[starts], low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            chart.caption = f"The mean and the range of each run of about {len(order) // _BINS:,} states. "
    states.mark(axes.xaxis)
    if len(series) > 1:
        chart.legend()
    return chart


def actions(title: str, states: Scale, policies: Mapping[str, LabelArray]) -> Chart:
    """Mark each state's action under the first policy with a dot, and under any other with a ring."""
    if len(states.labels) > _MOST_POINTS:
        return _action_shares(title, next(iter(policies.values())))
    chart = Chart(title, "The action in each state. ")
    scale, positions = Scale.of_actions(np.stack([policy.astype(object) for policy in policies.values()]))
    size = np.clip(200 / len(states.labels), 2, 6)
    for index, (name, taken) in enumerate(zip(policies, positions, strict=True)):
        ring = {"markersize": size * 1.9, "markerfacecolor": "none"} if index else {"markersize": size}
        chart.axes.plot(states.positions, taken, "o", label=name, markeredgewidth=size / 5, **ring)
    states.mark(chart.axes.xaxis)
    scale.mark(chart.axes.yaxis)
    if len(policies) > 1:
        chart.legend()
    return chart


def actions_in_time(states: Scale, policy: LabelArray) -> Chart:
    chart = Chart("Policy", "The action in each state at each time. ", x="time")
    order = np.argsort(states.positions, kind="stable")
    is_even = len(np.unique(np.diff(states.positions[order]))) <= 1
    if not is_even:  # The rows of an image are evenly spaced.
        states = Scale("state", states.labels, np.arange(len(order), dtype=float), False)
        order = np.arange(len(order))
    shown = policy[np.ix_(spaced(len(policy), _MOST_PIXELS), order[spaced(len(order), _MOST_PIXELS)])]
    low, high = states.positions[order[[0, -1]]]
    half = (high - low) / (2 * len(order) - 2) if high > low else 0.5
    extent = (-0.5, len(policy) - 0.5, low - half, high + half)
    shade_actions(chart, shown.T, {"extent": extent, "origin": "lower", "aspect": "auto"})
    count_on(chart.axes.xaxis)
    states.mark(chart.axes.yaxis)
    return chart


def _action_shares(title: str, policy: LabelArray) -> Chart:
    taken = encode(policy[policy != None])  # noqa: E711
    counts = np.bincount(taken.codes)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_BARS][::-1]
    caption = f"The {_MOST_BARS} commonest of {len(counts):,} actions. " if len(counts) > _MOST_BARS else ""
    chart = Chart(title, caption, x="share of the states that take it", y="action")
    names = [label(action) for action in taken.labels[commonest]]
    chart.axes.barh(range(len(names)), counts[commonest] / len(policy), tick_label=names)
    chart.axes.xaxis.set_major_formatter(PercentFormatter(1))
    return chart
