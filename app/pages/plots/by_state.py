"""Plots along the list of states, for a few of them or for millions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from app.pages.plots.chart import COLORS, Chart, count_on, label, spaced
from app.pages.plots.maps import shade_actions
from app.pages.plots.scales import Scale
from solvers.core.arrays import FloatArray, IntArray, LabelArray

_MOST_POINTS, _MOST_MARKED, _MOST_PIXELS, _RUNS = 1000, 40, 300, 250


def amounts(title: str, unit: str, states: Scale, series: Mapping[str, FloatArray]) -> Chart:
    chart = Chart(title, y=unit)
    axes, order = chart.axes, states.order
    positions, width = states.positions[order], 0.7 / len(series)
    for index, (name, by_state) in enumerate(series.items()):
        ordered, style = by_state[order], "--" if index else "-"
        if states.is_named:
            axes.bar(positions + (index - (len(series) - 1) / 2) * width, ordered, width, label=name)
        elif len(order) <= _MOST_POINTS:
            marker = "o" if len(order) <= _MOST_MARKED else ""
            axes.plot(positions, ordered, style, marker=marker, markersize=3, label=name)
        else:
            starts = _run_starts(states)
            [line] = axes.plot(positions[starts], _run_means(ordered, starts), style, label=name)
            low, high = np.fmin.reduceat(ordered, starts), np.fmax.reduceat(ordered, starts)
            axes.fill_between(positions[starts], low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            chart.caption = f"The mean and the range of each run of about {starts[1]:,} states. "
    states.mark(axes.xaxis)
    if len(series) > 1:
        chart.legend()
    return chart


def actions(title: str, states: Scale, policies: Mapping[str, LabelArray]) -> Chart:
    """Mark each state's action under the first policy with a dot, and under any other with a ring."""
    if len(states.labels) > _MOST_POINTS:
        return _actions_by_run(title, states, next(iter(policies.values())))
    chart = Chart(title, "The action in each state. ")
    scale, positions = Scale.of_actions(np.stack([policy.astype(object) for policy in policies.values()]))
    size = np.clip(200 / len(states.labels), 2, 6)
    for index, (name, taken) in enumerate(zip(policies, positions, strict=True)):
        ring: dict[str, Any] = (
            {"markersize": size * 1.9, "markerfacecolor": "none"} if index else {"markersize": size}
        )
        chart.axes.plot(states.positions, taken, "o", label=name, markeredgewidth=size / 5, **ring)
    states.mark(chart.axes.xaxis)
    scale.mark(chart.axes.yaxis)
    if len(policies) > 1:
        chart.legend()
    return chart


def actions_in_time(states: Scale, policy: LabelArray) -> Chart:
    chart = Chart("Policy", "The action in each state at each time. ", x="time")
    if np.diff(states.positions[states.order], 2).any():  # The rows of an image are evenly spaced.
        states = Scale.as_listed(states.labels, "state")
    order = states.order
    shown = policy[np.ix_(spaced(len(policy), _MOST_PIXELS), order[spaced(len(order), _MOST_PIXELS)])]
    low, high = states.positions[order[[0, -1]]]
    half = (high - low) / (2 * len(order) - 2) if high > low else 0.5
    extent = (-0.5, len(policy) - 0.5, low - half, high + half)
    shade_actions(chart, shown.T, {"extent": extent, "origin": "lower", "aspect": "auto"})
    count_on(chart.axes.xaxis)
    states.mark(chart.axes.yaxis)
    return chart


def _actions_by_run(title: str, states: Scale, policy: LabelArray) -> Chart:
    scale, taken = Scale.of_actions(policy)
    if scale.is_numeric and len(scale.labels) > len(COLORS):
        return amounts(title, scale.name, states, {scale.name: taken})
    starts, ordered = _run_starts(states), taken[states.order]
    counts = np.bincount(np.searchsorted(scale.positions[scale.order], ordered))[: len(scale.labels)]
    commonest = scale.order[np.argsort(-counts, kind="stable")[: len(COLORS)]]
    caption = f"The share of each run of about {starts[1]:,} states that takes each action. "
    if len(commonest) < len(counts):
        caption += f"Only the {len(commonest)} commonest of {len(counts):,} are shown."
    chart = Chart(title, caption, y="share of states")
    shares = [_run_means(1.0 * (ordered == position), starts) for position in scale.positions[commonest]]
    layers = chart.axes.stackplot(states.positions[states.order[starts]], shares, alpha=0.75, linewidth=0)
    chart.axes.yaxis.set_major_formatter(PercentFormatter(1))
    states.mark(chart.axes.xaxis)
    chart.legend(layers, map(label, scale.labels[commonest]))
    return chart


def _run_starts(states: Scale) -> IntArray:
    return spaced(len(states.labels), _RUNS + 1)[:-1]


def _run_means(ordered: FloatArray, starts: IntArray) -> FloatArray:
    is_known = ~np.isnan(ordered)
    return np.add.reduceat(np.where(is_known, ordered, 0), starts) / np.add.reduceat(1.0 * is_known, starts)
