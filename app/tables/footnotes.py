"""Drops the notes that people write under a table."""

from dataclasses import replace

import numpy as np

from app.tables.headers import filled
from solvers.core.tables import Table


def without_footnotes(table: Table) -> Table:
    """Drop the last rows if an empty row sets them apart and each is a lone cell of words."""
    rows = table.file_rows
    if rows is None or len(table.columns) < 2:
        return table
    end = len(table)
    while end > 1 and _is_note(table, end - 1):
        end -= 1
    # A lone cell that touches the table may be a record with cells missing, which deserves its error.
    gaps = np.flatnonzero(np.diff(rows[end - 1 :]) > 1)
    if not len(gaps):
        return table
    end += int(gaps[0])
    return replace(
        table, columns={name: cells[:end] for name, cells in table.columns.items()}, file_rows=rows[:end]
    )


def _is_note(table: Table, row: int) -> bool:
    first, *others = (cells[row] for cells in table.columns.values())
    words = [word for word in str(first).split() if any(map(str.isalpha, word))]
    return len(words) > 1 and not filled(others)
