"""A sweep's lead figure over what was varied, and where each of an MDP's policies holds."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap

from app.pages.plots.chart import COLORS, Chart, count_on, distinct_labels, label
from app.pages.summaries.sweeps import Course, value_text
from app.pages.summary import spaced
from app.text import printable
from solvers.core.arrays import FloatArray, IntArray
from solvers.sweeps import Sweep

_MOST_POINTS, _MOST_MARKED, _MOST_CELLS, _MOST_NAMED = 1000, 40, 300, 24
_BAND = (
    "The band is each variant's interval or error, or else two standard errors. It may be too thin to see."
)


def sweep(result: Sweep, request: Any) -> Iterator[Chart]:
    course = Course.of(result)
    if np.isnan(course.values).all():
        return
    policies = np.array([row.policy or np.nan for row in result.rows], dtype=float)
    has_policies = np.nanmax(policies, initial=0) > 1
    numbers = {
        pointer: np.array(cells, dtype=float)
        for pointer, cells in course.varied.items()
        if all(type(cell) in (int, float) for cell in cells)
    }
    others = [
        list(map(value_text, cells)) for pointer, cells in course.varied.items() if pointer not in numbers
    ]
    if len(numbers) == 2 and not others and (plane := _Plane(numbers)).is_filled:
        yield plane.heat_map(course)
        if has_policies:
            yield plane.policy_map(policies)
    elif len(numbers) == 1 and len(others) <= 1 and len(set(*others)) <= len(COLORS):
        [(pointer, positions)] = numbers.items()
        groups = np.array(others[0] if others else [""] * len(positions))
        yield _lines(course, printable(pointer, 60), positions, groups)
        if has_policies:
            yield _policy_ranges(policies, printable(pointer, 60), positions, groups)
    else:
        yield _by_row(result, course)


def _members(groups: np.ndarray, positions: FloatArray) -> Iterator[tuple[str, IntArray]]:
    names = list(dict.fromkeys(groups.tolist()))
    for name, shown in zip(names, distinct_labels(names), strict=True):
        rows = np.flatnonzero(groups == name)
        yield shown, rows[np.argsort(positions[rows], kind="stable")]


def _lines(course: Course, pointer: str, positions: FloatArray, groups: np.ndarray) -> Chart:
    chart = Chart(f"The {course.name}", _BAND, x=pointer, y=course.name)
    for name, rows in _members(groups, positions):
        rows = rows[spaced(len(rows), _MOST_POINTS)]
        marker = "o" if len(rows) <= _MOST_MARKED else ""
        [line] = chart.axes.plot(positions[rows], course.values[rows], marker=marker, label=name)
        band = positions[rows], course.low[rows], course.high[rows]
        chart.axes.fill_between(*band, color=line.get_color(), alpha=0.2, linewidth=0)
    chart.legend()
    return chart


def _policy_ranges(policies: FloatArray, pointer: str, positions: FloatArray, groups: np.ndarray) -> Chart:
    caption = (
        "Each bar spans the variants that share a policy. The change lies somewhere in the gap to the next."
    )
    chart = Chart("Where each policy holds", caption, x=pointer, y="policy")
    for color, (name, rows) in zip(COLORS, _members(groups, positions), strict=False):
        rows = rows[~np.isnan(policies[rows])]
        starts = np.flatnonzero(np.diff(policies[rows], prepend=0))
        shown = spaced(len(starts), _MOST_CELLS)
        firsts, lasts = rows[starts[shown]], rows[np.append(starts[1:], len(rows))[shown] - 1]
        ends = np.column_stack([positions[firsts], positions[lasts], np.full(len(shown), np.nan)]).ravel()
        chart.axes.plot(ends, np.repeat(policies[firsts], 3), "s-", color=color, lw=5, alpha=0.8, label=name)
    count_on(chart.axes.yaxis)
    chart.legend()
    return chart


def _by_row(result: Sweep, course: Course) -> Chart:
    rows = spaced(len(result.rows), _MOST_POINTS)
    chart = Chart(f"The {course.name}", _BAND.replace("band", "bar"), x="variant, in order", y=course.name)
    errors = np.abs([course.values - course.low, course.high - course.values])[:, rows]
    chart.axes.errorbar(rows + 1, course.values[rows], errors, fmt="o", ms=4 if len(rows) < 100 else 2)
    count_on(chart.axes.xaxis)
    if len(rows) <= _MOST_NAMED and any(row.id is not None for row in result.rows):
        chart.axes.set_xticks(
            rows + 1, distinct_labels([row.id for row in result.rows]), rotation=45, ha="right"
        )
    return chart


class _Plane:
    """The first pointer runs across, and the second up."""

    def __init__(self, numbers: dict[str, FloatArray]) -> None:
        self._pointers = [printable(pointer, 60) for pointer in numbers]
        self._across, self._up = (np.unique(cells, return_inverse=True) for cells in numbers.values())
        self.is_filled = len(self._across[0]) * len(self._up[0]) <= 2 * len(self._up[1])

    def heat_map(self, course: Course) -> Chart:
        chart, mesh = self._shaded(f"The {course.name}", "A blank cell has no figure.", course.values)
        chart.figure.colorbar(mesh, label=label(course.name))
        return chart

    def policy_map(self, policies: FloatArray) -> Chart:
        count = int(np.nanmax(policies))
        shades = ListedColormap([COLORS[index % len(COLORS)] for index in range(min(count, 1000))])
        caption = "Cells of one colour share a policy" + (
            ", though colours repeat." if count > len(COLORS) else "."
        )
        chart, mesh = self._shaded(
            "Where each policy holds", caption, policies, cmap=shades, vmin=0.5, vmax=count + 0.5
        )
        count_on(chart.figure.colorbar(mesh, label="policy").ax.yaxis)
        return chart

    def _shaded(self, title: str, caption: str, by_row: FloatArray, **style: Any) -> tuple[Chart, Any]:
        (xs, columns), (ys, rows) = self._across, self._up
        cells = np.full((len(ys), len(xs)), np.nan)
        cells[rows, columns] = by_row
        across, up = spaced(len(xs), _MOST_CELLS), spaced(len(ys), _MOST_CELLS)
        chart = Chart(title, caption, x=self._pointers[0], y=self._pointers[1])
        chart.axes.grid(False)
        shown = xs[across], ys[up], cells[np.ix_(up, across)]
        return chart, chart.axes.pcolormesh(*shown, shading="nearest", rasterized=True, **style)
