"""One chart in the reports' style, and its SVG."""

import warnings
from collections import Counter
from collections.abc import Iterable
from io import StringIO
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from app.text import printable

COLORS = ["#1f63b5", "#d9730d", "#1f8a5f", "#9b4dca", "#c43d4b", "#0e9aa7", "#8c6d31", "#d86fb0"]
BLUE, ORANGE, GREEN = COLORS[:3]
INK, GREY = "#1c2430", "#7b8594"
_HALF_WIDTH, _FULL_WIDTH = 4.2, 8.7  # Inches. At the first, text is 11 pixels high on a phone.
_LONGEST_LABEL, _KEY_LETTERS = 24, 68

# Set once: a temporary setting would be seen by other threads, and only reports draw in this process.
matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # A dollar in a user's label is a dollar.
        "svg.fonttype": "none",
        "font.size": 9,
        "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
        "text.color": INK,
        "axes.prop_cycle": cycler(color=COLORS),
        "axes.edgecolor": GREY,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
        "axes.formatter.limits": (-5, 8),
        "grid.color": "#e9ecf0",
        "legend.frameon": False,
        "legend.columnspacing": 1.2,
        "lines.linewidth": 1.6,
        "lines.markersize": 4,
        "image.interpolation": "none",
    }
)
# The browser draws the text, with fonts that have what Matplotlib's lack.
warnings.filterwarnings("ignore", "Glyph .* missing from")


class Plot(NamedTuple):
    title: str
    caption: str
    svg: str
    narrow_svg: str | None  # If it takes a whole row of the page, the same for a phone.


class Chart:
    def __init__(self, title: str, caption: str = "", x: str = "", y: str = "", height: float = 2.8) -> None:
        self._title, self.caption, self.is_wide = title, caption, False
        self.figure = Figure(figsize=(_HALF_WIDTH, height), layout="constrained")
        self.axes = self.figure.add_subplot(xlabel=x, ylabel=y)

    def widen(self) -> None:
        """Take a whole row of the page, in place of half."""
        self.is_wide = True

    def legend(self, handles: Iterable[Any] | None = None, labels: Iterable[str] = ()) -> None:
        """Put a key below the chart, where it hides nothing. By default it names what has a label."""
        if handles is None:
            handles, labels = self.axes.get_legend_handles_labels()
        names = list(labels)
        per_row = max(_KEY_LETTERS // (max(map(len, names), default=0) + 7), 1)
        if names:
            self.figure.legend(handles, names, loc="outside lower center", ncols=per_row)

    def plot(self) -> Plot:
        narrow = self._svg(_HALF_WIDTH)
        if self.is_wide:
            return Plot(self._title, self.caption, self._svg(_FULL_WIDTH), narrow)
        return Plot(self._title, self.caption, narrow, None)

    def _svg(self, width: float) -> str:
        self.figure.set_figwidth(width)
        output, metadata = StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
        self.figure.savefig(output, format="svg", metadata=metadata)
        document = output.getvalue()
        return document[document.index("<svg") :]


def label(text: object) -> str:
    """Return a user's label, fit for an axis or a key."""
    return printable(text, _LONGEST_LABEL)


def distinct_labels(texts: Iterable[object]) -> list[str]:
    """Return labels that can be told apart: long ones keep the stretch in which they differ."""
    whole = [printable(text) for text in texts]
    ordered = sorted(set(whole))
    # Each label parts from its likest, which is next to it in order, after so many letters.
    shared = [len(commonprefix(pair)) for pair in pairwise(ordered)]  # noqa: RUF071
    parting = dict(zip(ordered, map(max, [0, *shared], [*shared, 0]), strict=False))

    def cut(text: str) -> str:
        if len(text) <= _LONGEST_LABEL or parting[text] < _LONGEST_LABEL - 4:
            return label(text)
        start = min(parting[text] - 4, len(text) - (_LONGEST_LABEL - 7))
        return f"{text[:6]}…{printable(text[start:], _LONGEST_LABEL - 7)}"

    names = list(map(cut, whole))
    counts = Counter(dict(zip(whole, names, strict=True)).values())
    return [name if counts[name] == 1 else f"{name} ({position})" for position, name in enumerate(names, 1)]


def count_on(axis: Any) -> None:
    """Put ticks at whole numbers only."""
    axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
