"""Finds the header of a sheet, below any title."""

from collections.abc import Sequence
from typing import Any

from solvers.core.errors import InputError, quote
from solvers.core.tables import column_name

# How far down a header is looked for.
TOP_ROWS = 200
LABEL_NAMES = {
    *("state", "action", "next_state", "idstatefrom", "idaction", "idstateto", "scenario", "cluster"),
    *("id", "underlying", "path"),
}
# Names that tell a header from a title. A table need not use any of them.
_USUAL_NAMES = LABEL_NAMES | {
    *("probability", "reward", "cost", "value", "time"),
    *("type", "spot", "strike", "expiry", "volatility", "price", "amount"),
}


def filled(row: Sequence[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def usual_names(row: Sequence[Any]) -> int:
    return len(_USUAL_NAMES & {column_name(cell) for cell in row if isinstance(cell, str)})


def find_header(rows: Sequence[Sequence[Any]]) -> int:
    """Return the row with the most usual names, or else the first full one, since titles are sparse."""
    rows = [() if row and str(row[0]).startswith("# ") else row for row in rows[:TOP_ROWS]]
    widest = max(map(filled, rows), default=0)
    if not widest:
        raise InputError("The file holds no table: its first rows are empty.")

    def likeness(index: int) -> tuple[int, bool]:
        names, is_full = usual_names(rows[index]), filled(rows[index]) > 0.67 * (widest - 0.5)
        return names if is_full or names > 1 else 0, is_full  # A title may be one such word.

    return max(range(len(rows)), key=likeness)


def name_columns(header: Sequence[Any]) -> dict[int, str]:
    """Return each column's name by position, leaving out the columns that have none."""
    names = {index: column_name(str(cell)) for index, cell in enumerate(header) if filled([cell])}
    seen = set()
    for name in names.values():
        if name in seen:
            raise InputError(f"Two columns of the file are called {quote(name)}. Rename or remove one.")
        seen.add(name)
    return names
