"""The rows of a table that met errors, grouped by their cause."""

import re
from collections.abc import Iterable

import numpy as np

from app.pages.summary import SummaryTable

_MOST_CAUSES, _MOST_NAMED = 40, 300  # In all. Past these, the CSV is the place to look.
# A figure, or a cell that is quoted after its column's name, differs from row to row while the cause stays.
_PARTICULARS = re.compile(r"(?<= is )'.*?'(?=[,.])|(?<![\w'/])-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?")


def by_cause(faults: Iterable[tuple[str, str]], noun: str) -> SummaryTable:
    """Take each row's error, and the words by which its author would know the row."""
    groups: dict[str, list[tuple[str, str]]] = {}
    causes: dict[str, str] = {}
    for error, name in faults:
        cause = causes.get(error) or causes.setdefault(error, _PARTICULARS.sub("…", error))
        groups.setdefault(cause, []).append((error, name))
    commonest = sorted(groups.items(), key=lambda group: -len(group[1]))[:_MOST_CAUSES]
    columns: dict[str, list[object]] = {"cause": [], "count": [], noun: []}
    room = _MOST_NAMED
    for position, (_, members) in reversed(list(enumerate(commonest, 1))):
        names = [name for _, name in members[: room // position]]
        room -= len(names)
        more = [f"and {len(members) - len(names):,} more"] * (len(names) < len(members))
        is_alike = all(error == members[0][0] for error, _ in members)
        cells = members[0][0] if is_alike else f"{members[0][0]} (The first of these; their figures differ.)"
        for cells_of, cell in zip(
            columns.values(), (cells, len(members), "; ".join(names + more)), strict=True
        ):
            cells_of.insert(0, cell)
    note = f"The {len(commonest)} commonest of {len(groups):,} causes." * (len(commonest) < len(groups))
    return SummaryTable.of("Errors", columns, note, rows=np.arange(len(commonest)), longest=100 * _MOST_NAMED)
