"""Plots along the list of states, for a few of them or for millions."""

from collections.abc import Mapping

import numpy as np
from matplotlib.ticker import PercentFormatter

from app.pages.plots.chart import COLORS, Chart, count_on, distinct_labels
from app.pages.plots.maps import shade_actions
from app.pages.plots.scales import Scale
from app.pages.summary import spaced
from solvers.core.arrays import FloatArray, IntArray, LabelArray

_MOST_POINTS, _MOST_MARKED, _MOST_PIXELS, _RUNS = 1000, 40, 300, 250
_MOST_MARKED_CHANGES = 8


def amounts(
    title: str, unit: str, states: Scale, series: Mapping[str, FloatArray], from_zero: bool = False
) -> Chart:
    chart = Chart(title, y=unit)
    axes, order = chart.axes, states.order
    positions, width = states.positions[order], 0.7 / len(series)
    for index, (name, by_state) in enumerate(series.items()):
        ordered, style = by_state[order], "--" if index else "-"
        if states.is_named or (from_zero and np.ptp(positions) < _MOST_MARKED):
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
    if from_zero:
        axes.set_ylim(bottom=0)
    states.mark(axes.xaxis)
    if len(series) > 1:
        chart.legend()
    return chart


def actions(title: str, states: Scale, policies: Mapping[str, LabelArray]) -> Chart:
    """Mark each state's action under the first policy with a dot, and under any other with a ring."""
    count = len(states.labels)
    if count > _MOST_POINTS:
        scale, taken = Scale.of_actions(next(iter(policies.values())))
        if len(scale.labels) <= len(COLORS):
            return _action_shares(title, states, scale, taken)
    shown = states.order[spaced(count, _MOST_POINTS)]
    chart = Chart(title, "" if count == len(shown) else f"{len(shown):,} of the states, evenly spread.")
    scale, positions = Scale.of_actions(np.stack([each[shown].astype(object) for each in policies.values()]))
    size = np.clip(200 / len(shown), 2, 6)
    for index, (name, taken) in enumerate(zip(policies, positions, strict=True)):
        width, fill = (1.9 * size, "none") if index else (size, "full")
        chart.axes.plot(
            states.positions[shown], taken, "o", ms=width, mew=size / 5, fillstyle=fill, label=name
        )
    changes = np.flatnonzero(np.diff(np.nan_to_num(positions, nan=-1)).any(axis=0)) + 1
    is_threshold = count == len(shown) and 0 < len(changes) <= _MOST_MARKED_CHANGES
    states.mark(chart.axes.xaxis, shown[changes] if is_threshold else None)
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


def _action_shares(title: str, states: Scale, scale: Scale, taken: FloatArray) -> Chart:
    starts, ordered = _run_starts(states), taken[states.order]
    caption = f"The share of each run of about {starts[1]:,} states that takes each action."
    chart = Chart(title, caption, y="share of states")
    shares = [_run_means(1.0 * (ordered == action), starts) for action in scale.positions[scale.order]]
    layers = chart.axes.stackplot(states.positions[states.order[starts]], shares, alpha=0.75, linewidth=0)
    chart.axes.yaxis.set_major_formatter(PercentFormatter(1))
    states.mark(chart.axes.xaxis)
    chart.legend(layers, distinct_labels(scale.labels[scale.order]))
    return chart


def _run_starts(states: Scale) -> IntArray:
    return spaced(len(states.labels), _RUNS + 1)[:-1]


def _run_means(ordered: FloatArray, starts: IntArray) -> FloatArray:
    is_known = ~np.isnan(ordered)
    return np.add.reduceat(np.where(is_known, ordered, 0), starts) / np.add.reduceat(1.0 * is_known, starts)
