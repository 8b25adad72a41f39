"""Finds the header of a sheet, below any title."""

from collections.abc import Sequence
from typing import Any

from solvers.core.errors import InputError, quote
from solvers.core.tables import column_name

# How far down a header is looked for.
TOP_ROWS = 200


def filled(row: Sequence[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def find_header(rows: Sequence[Sequence[Any]]) -> int:
    """Return the first row that is nearly as full as the fullest, since titles and notes are sparse."""
    counts = [0 if row and str(row[0]).startswith("# ") else filled(row) for row in rows[:TOP_ROWS]]
    if not any(counts):
        raise InputError("The file holds no table: its first rows are empty.")
    return next(index for index, count in enumerate(counts) if count > 0.67 * (max(counts) - 0.5))


def name_columns(header: Sequence[Any]) -> dict[int, str]:
    """Return each column's name by position, leaving out the columns that have none."""
    names = {index: column_name(str(cell)) for index, cell in enumerate(header) if filled([cell])}
    seen = set()
    for name in names.values():
        if name in seen:
            raise InputError(f"Two columns of the file are called {quote(name)}. Rename or remove one.")
        seen.add(name)
    return names
