"""A chain's smiles and prices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from app.pages.plots.chart import COLORS, Chart, distinct_labels
from app.pages.summary import number, spaced, spoken
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.labels import number_cells
from solvers.options.chains.result import ChainColumns, ChainPrices

_MOST_ROWS, _MOST_UNDERLYINGS = 2400, 12
_TITLES = {"implied_volatility": "The smile", "price": "Prices"}


def chain(result: ChainPrices, request: Any) -> Iterator[Chart]:
    """Each underlying has its own chart, since the strikes of two are not comparable."""
    rows = result.rows
    names, codes = number_cells(rows.underlying.tolist())
    _, groups = number_cells([str(name).casefold() if name else None for name in names])
    firsts, codes = np.unique(groups, return_index=True)[1], groups[codes]
    counts = np.bincount(codes, ~np.isnan(rows.price) | ~np.isnan(rows.implied_volatility))
    drawn = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_UNDERLYINGS)])
    for group, name in zip(
        drawn, distinct_labels(names[first] or "" for first in firsts[drawn]), strict=True
    ):
        for column, title in _TITLES.items():
            figures = getattr(rows, column)
            if not len(known := np.flatnonzero(~np.isnan(figures) & (codes == group))):
                continue
            shown = known[spaced(len(known), _MOST_ROWS // max(len(drawn), 2))]
            caption = "▼ is a put and ▲ a call." + f" {len(shown):,} of {len(known):,} are shown." * (
                len(shown) < len(known)
            )
            if group == drawn[-1] and (left_out := np.count_nonzero(counts) - len(drawn)):
                caption += f" {left_out:,} underlyings with fewer rows are not drawn."
            chart = Chart(f"{title}: {name}" if name else title, caption, x="strike", y=spoken(column))
            _by_strike(chart, rows, figures, shown[np.argsort(rows.strike[shown])])
            if column == "implied_volatility":
                chart.axes.yaxis.set_major_formatter(PercentFormatter(1))
            yield chart
            if len(drawn) > 1:
                break


def _by_strike(chart: Chart, rows: ChainColumns, figures: FloatArray, shown: IntArray) -> None:
    expiries, axes = np.unique(rows.expiry[shown]), chart.axes
    shades = ScalarMappable(Normalize(expiries[0], expiries[-1]))
    for side, marker in (("put", "v"), ("call", "^")):
        of_side = shown[rows.type[shown] == side]
        if len(expiries) > len(COLORS):
            colors = shades.to_rgba(rows.expiry[of_side])
            axes.scatter(rows.strike[of_side], figures[of_side], 14, colors, marker=marker, linewidths=0)
            continue
        for expiry, color in zip(expiries, COLORS, strict=False):
            group = of_side[rows.expiry[of_side] == expiry]
            is_curve = np.diff(rows.strike[group]).all()
            axes.plot(
                rows.strike[group], figures[group], marker, color=color, ls="-" if is_curve else "", lw=1
            )
    if len(expiries) > len(COLORS):
        chart.figure.colorbar(shades, ax=axes, label="years to expiry")
    else:
        names = [f"{number(expiry, 3)} year{'s' * (expiry != 1)}" for expiry in expiries.tolist()]
        chart.legend([Line2D([], [], color=color) for color in COLORS[: len(names)]], names)
