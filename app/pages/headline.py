"""The one figure that a person looks for first, of the several that a result has."""

from typing import NamedTuple

from app.pages.summary import counted, interval_text, number, spoken
from solvers.core.result import Figures

_WORDS = {"interval": "optimum", "gain": "long-run mean", "certainty_equivalents": "certainty equivalent"}
_COUNTED = {"variant_count": "variant", "row_count": "option"}


class Headline(NamedTuple):
    name: str
    value: float
    low: float  # Of its error band.
    high: float


def lead_name(figures: Figures) -> str | None:
    return next((name for name, figure in figures.items() if not isinstance(figure, bool)), None)


def headline(figures: Figures, name: str) -> Headline | None:
    """The band is the interval, or else the proven or estimated error, or else two standard errors."""
    if (figure := figures.get(name)) is None:
        return None
    words = _WORDS.get(name, spoken(name))
    if isinstance(figure, list):
        return Headline(words, sum(figure) / 2, *sorted(figure))
    if "interval" in figures and name in ("price", "start_value", "gain"):
        return Headline(words, figure, *figures["interval"])
    reach = 0.0
    if name in ("price", "value"):
        reach = figures.get("error_estimate") or 2 * figures.get("std_error", 0.0)
    elif name in ("start_value", "gain"):
        reach = figures.get("error_bound", 0.0)
    return Headline(words, figure, figure - reach, figure + reach)


def headline_text(figures: Figures | None) -> str:
    if not figures or (name := lead_name(figures)) is None or (lead := headline(figures, name)) is None:
        return ""
    if name in _COUNTED:
        words = [counted(figures[name], _COUNTED[name])]
    elif isinstance(figures[name], list):
        words = [f"{lead.name} {interval_text(lead.low, lead.high)}"]
    else:
        words = [f"{lead.name} {number(lead.value)}"]
    if figures.get("error_count"):
        words.append(counted(figures["error_count"], "error"))
    return ", ".join([*words, "short of its target"] if figures.get("converged") is False else words)
