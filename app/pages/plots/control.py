"""A control policy: what it does in a state, how its paths run, and how it was trained."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from app.pages.plots.bounds import bracket
from app.pages.plots.chart import BLUE, GREY, INK, ORANGE, Chart, count_on, label
from app.pages.summaries.control import objective
from app.pages.summary import spaced
from solvers.control import ControlBounds, ControlSolution
from solvers.control.results import PathSummary
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError

_MOST_OF_A_ROLE, _MOST_SLICED = 2, 6
_SLICE_POINTS, _SLICE_PERIODS, _MOST_PERIODS = 41, 3, 300


def solution(result: ControlSolution, request: Any) -> Iterator[Chart]:
    yield from _policy(result)
    yield from _paths(result)
    passes = {number: value for number, value in enumerate(result.history, 1) if value is not None}
    if len(passes) > 1:
        caption = "On common paths, with bars of one standard error. The best pass is kept."
        chart = Chart("Training", caption, x="pass", y=f"expected {objective(result)}")
        values, errors = zip(*((value.value, value.std_error) for value in passes.values()), strict=True)
        chart.axes.errorbar(list(passes), values, errors, marker="o", capsize=2)
        count_on(chart.axes.xaxis)
        yield chart


def bounds(result: ControlBounds, request: Any) -> Iterator[Chart]:
    yield bracket(result, objective(result))
    if "formulas" not in (request["policy"] or {}):  # `act` would show the solved policy, not the user's.
        yield from _policy(result)
    yield from _paths(result)


def _runs(result: ControlSolution | ControlBounds, role: str) -> list[PathSummary]:
    return [run for run in result.trajectories if run.role == role]


def _paths(result: ControlSolution | ControlBounds) -> Iterator[Chart]:
    for role, color in (("state", BLUE), ("action", ORANGE)):
        runs = _runs(result, role)
        for run in runs[:_MOST_OF_A_ROLE]:
            caption = "The mean, the middle 90% of paths, and a few of them."
            if len(runs) > _MOST_OF_A_ROLE:
                caption += f" One of the {role}'s {len(runs)} entries."
            chart = Chart(f"Paths of the {role} {label(run.name)}", caption, x="period", y=label(run.name))
            periods = spaced(len(run.mean), _MOST_PERIODS)
            chart.axes.fill_between(
                periods, run.low[periods], run.high[periods], color=color, alpha=0.15, lw=0
            )
            chart.axes.plot(periods, run.samples[:, periods].T, color=GREY, linewidth=0.6)
            chart.axes.plot(periods, run.mean[periods], color=color, marker="o" if len(periods) < 20 else "")
            count_on(chart.axes.xaxis)
            yield chart


def _policy(result: ControlSolution | ControlBounds) -> Iterator[Chart]:
    """Plot the action's first entry against the entry of the state that moves it most."""
    states, action = _runs(result, "state"), _runs(result, "action")[0]
    slices = [_slices(result, entry) for entry in range(min(len(states), _MOST_SLICED))]
    entry = int(np.argmax([sum(np.ptp(amounts) for _, amounts in each.values()) for each in slices]))
    if not slices[entry]:
        return
    caption = "What to do in the states that are likely in each period."
    if len(states) > 1:
        caption += " The other state variables are at their means."
    chart = Chart("The policy", caption, x=label(states[entry].name), y=label(action.name))
    for period, (points, amounts) in slices[entry].items():
        chart.axes.plot(points, amounts, label=f"period {period}")
    chart.axes.plot(states[entry].mean[0], action.mean[0], "o", color=INK, label="now")
    chart.legend()
    yield chart


def _slices(result: ControlSolution | ControlBounds, entry: int) -> dict[int, tuple[FloatArray, list[float]]]:
    """For a few periods, return an entry of the state over the range of its paths, and the action there."""
    states = _runs(result, "state")
    low, high, slices = states[entry].low, states[entry].high, {}
    periods = np.flatnonzero(low[:-1] < high[:-1])
    for period in periods[spaced(len(periods), _SLICE_PERIODS)].tolist():
        asked = np.tile([run.mean[period] for run in states], (_SLICE_POINTS, 1))
        asked[:, entry] = np.linspace(low[period], high[period], _SLICE_POINTS)
        with suppress(InputError):  # The means together need not make a feasible state.
            actions = result.act(asked.tolist(), period).actions
            slices[period] = asked[:, entry], [np.ravel(next(iter(each.values())))[0] for each in actions]
    return slices
