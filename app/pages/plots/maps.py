"""Maps of models whose states lie in a plane: the city, or a formula with two state variables."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch

from app.pages.plots.chart import COLORS, INK, Chart, count_on, distinct_labels, label
from app.pages.plots.scales import Scale
from app.pages.summary import spaced
from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.mdp.models.grid import MOVES, cell_positions
from solvers.mdp.models.variables import Variables

_MOST_PIXELS, _MOST_ARROWS, _MOST_NUMBERED, _MOST_EXITS, _MOST_TICKS = 200, 24, 16, 500, 7
_NO_STATE, _RED = "#6b7280", "#d11a2a"
_ARROW: dict[str, Any] = {"pivot": "middle", "headwidth": 4.5, "headlength": 4, "headaxislength": 3.6}
_EXIT: dict[str, Any] = {"ls": "", "marker": "*", "ms": 11, "color": _RED, "mec": "white", "clip_on": False}
# The darkest blues would hide the arrows.
_SHADES = ListedColormap(colormaps["YlGnBu"](np.linspace(0, 0.68, 128))).with_extremes(bad=_NO_STATE)
_PALETTE = [*colormaps["Set3"](range(8)), *colormaps["tab20"](range(1, 14, 2))]


@dataclass(frozen=True, eq=False)
class Plane:
    """`cells` holds the state at each row and column, or -1. A large plane keeps some, `strides` apart."""

    names: tuple[str, str]
    cells: IntArray
    corner: IntArray
    strides: IntArray
    exits: IntArray | None  # Only a city has them.
    points: tuple[FloatArray | None, ...] = (
        None,
        None,
    )  # Those of a real grid, which are drawn evenly apart.

    @classmethod
    def of(cls, states: LabelArray, model: Any) -> Self | None:
        points: list[FloatArray | None] = [None, None]
        if model["type"] == "grid":
            names, places = ("row", "column"), cell_positions(states)
            corner, size = np.zeros(2, dtype=np.int64), np.array([model["rows"], model["columns"]])
        elif model["type"] == "formula" and (two := Variables.of(states)) and len(two.entries) == 2:
            names, numbers = (label(two.entries[0]), label(two.entries[1])), two.values(states)
            places = numbers.astype(np.int64)
            for axis, column in enumerate(numbers.T):
                distinct, ranks = np.unique(column, return_inverse=True)
                if (distinct % 1).any() or np.ptp(distinct) > 2 * len(distinct):
                    points[axis], places[:, axis] = distinct, ranks
            corner, size = places.min(axis=0), np.ptp(places, axis=0) + 1
        else:
            return None
        strides = -(-size // _MOST_PIXELS)
        slots = tuple(((places - corner) // strides).T)
        cells = np.full(-(-size // strides), -1)
        cells[slots] = np.arange(len(states))
        exits = None
        if model["type"] == "grid":
            # A block that lacks a line's worth of cells is drawn as a wall, so that no thin wall is lost.
            heights, widths = (
                np.diff([*range(0, side, stride), side]) for side, stride in zip(size, strides, strict=True)
            )
            lacking = np.outer(heights, widths) - np.bincount(
                np.ravel_multi_index(slots, cells.shape), minlength=cells.size
            ).reshape(cells.shape)
            cells[lacking >= np.minimum.outer(heights, widths)] = -1
            exits = np.reshape(model["exits"][:_MOST_EXITS], (-1, 2))
            exits = exits[np.isin(exits @ [size[1], 1], places @ [size[1], 1])]  # A blocked one is no state.
        return cls(names, cells, corner, strides, exits, tuple(points))

    def amounts(self, title: str, unit: str, by_state: FloatArray, is_count: bool = False) -> Chart:
        """Shade each cell by a number. Counts go on a logarithmic scale, where 0 is grey."""
        norm = LogNorm(1, max(by_state.max(), 10)) if is_count else None
        chart, image = self._shaded(title, by_state, cmap=_SHADES, norm=norm)
        chart.figure.colorbar(image, label=unit, format="%g" if is_count else None)
        return chart

    def groups(self, title: str, by_state: IntArray) -> Chart:
        shades = ListedColormap(_PALETTE).with_extremes(bad=_NO_STATE)
        colors = len(_PALETTE)
        chart, _ = self._shaded(title, by_state % colors, cmap=shades, vmin=-0.5, vmax=colors - 0.5)
        if max(self.cells.shape) <= _MOST_NUMBERED:
            for place in np.argwhere(self.cells >= 0):
                row, column = self.corner + place
                group = by_state[self.cells[tuple(place)]]
                chart.axes.text(column, row, group, size=7.5, ha="center", va="center", in_layout=False)
        return chart

    def actions(self, title: str, policy: LabelArray) -> Chart:
        chart = self._chart(title)
        shade_actions(chart, np.append(policy, [None])[self.cells], self._placement)
        return chart

    def add_arrows(self, chart: Chart, policy: LabelArray, is_wrong: BoolArray) -> None:
        steps = -(-np.array(self.cells.shape) // _MOST_ARROWS)
        cells = self.cells[:: steps[0], :: steps[1]]
        side = "width" if cells.shape[1] >= cells.shape[0] else "height"
        cell_size = 1 / max(cells.shape)  # As a share of that side.
        for move, (down, right) in MOVES.items():
            places = np.argwhere((cells >= 0) & (policy[cells] == move))
            rows, columns = (places * steps * self.strides).T
            colors = np.where(is_wrong[cells[tuple(places.T)]], _RED, INK)
            size = {"scale": 1 / (0.62 * cell_size), "width": min(0.07 * cell_size, 0.008)}
            if len(places):
                chart.axes.quiver(
                    columns, rows, right, -down, color=colors, units=side, scale_units=side, **size, **_ARROW
                )

    @property
    def _placement(self) -> dict[str, Any]:
        low = self.corner - 0.5
        high = low + np.array(self.cells.shape) * self.strides
        if self.exits is None:
            return {"extent": (low[1], high[1], low[0], high[0]), "origin": "lower", "aspect": "auto"}
        is_strip = max(self.cells.shape) > 8 * min(self.cells.shape)
        return {"extent": (low[1], high[1], high[0], low[0]), "aspect": "auto" if is_strip else "equal"}

    def _chart(self, title: str) -> Chart:
        caption = f"One cell in {self.strides.prod():,} is shown. " if self.strides.max() > 1 else ""
        rows, columns = self.cells.shape
        height = 3 if self.exits is None else np.clip(2.8 * rows / columns + 0.6, 2, 3.6)
        chart = Chart(title, caption, x=self.names[1], y=self.names[0], height=height)
        chart.axes.grid(False)
        for axis, points in zip((chart.axes.yaxis, chart.axes.xaxis), self.points, strict=True):
            count_on(axis)
            if points is not None:
                shown = spaced(len(points), _MOST_TICKS)
                axis.set_ticks(shown, [f"{point:.3g}" for point in points[shown]])
        return chart

    def _shaded(self, title: str, by_state: np.ndarray, **style: Any) -> tuple[Chart, Any]:
        chart = self._chart(title)
        image = chart.axes.imshow(
            np.where(self.cells < 0, np.nan, by_state[self.cells]), **self._placement, **style
        )
        if self.exits is not None:
            rows, columns = self.exits.T
            chart.axes.plot(columns, rows, scalex=False, scaley=False, **_EXIT)
        return chart, image


def shade_actions(chart: Chart, policy: LabelArray, placement: dict[str, Any]) -> None:
    """Colour a table of actions: each in its own colour if they are few, or else along a colour bar."""
    scale, positions = Scale.of_actions(policy)
    chart.axes.grid(False)
    if np.isnan(positions).any():
        chart.caption += "Grey states take no action. "
    if len(scale.labels) > (2 if scale.is_numeric else len(COLORS)):
        image = chart.axes.imshow(positions, cmap=_SHADES, **placement)
        scale.mark(chart.figure.colorbar(image).ax.yaxis)
        return
    order = scale.order
    ranks = np.where(np.isnan(positions), np.nan, np.searchsorted(scale.positions[order], positions))
    shades = ListedColormap(COLORS).with_extremes(bad=_NO_STATE)
    chart.axes.imshow(ranks, cmap=shades, vmin=-0.5, vmax=len(COLORS) - 0.5, alpha=0.75, **placement)
    chart.legend(
        [Patch(color=color, alpha=0.75) for color in COLORS[: len(order)]],
        distinct_labels(scale.labels[order]),
    )
