"""Drops the notes that people write under a table."""

from dataclasses import replace

from app.tables.headers import filled
from solvers.core.tables import Table

# As in `Downloaded from … as of …`, which no one would take for a label.
_SENTENCE_WORDS = 5


def without_footnotes(table: Table) -> Table:
    """Drop the last rows if each is a lone cell of words, from an empty row or a whole sentence on."""
    rows = table.file_rows
    if rows is None or len(table.columns) < 2:
        return table
    first = len(table)
    while first > 1 and _lone_words(table, first - 1) > 1:
        first -= 1
    # A few words that touch the table may be a record with cells missing, which deserves its error.
    for end in range(first, len(table)):
        if rows[end] - rows[end - 1] > 1 or _lone_words(table, end) >= _SENTENCE_WORDS:
            columns = {name: cells[:end] for name, cells in table.columns.items()}
            return replace(table, columns=columns, file_rows=rows[:end])
    return table


def _lone_words(table: Table, row: int) -> int:
    """Count the words in a row's first cell, if that is its only one."""
    first, *others = (cells[row] for cells in table.columns.values())
    return 0 if filled(others) else sum(any(map(str.isalpha, word)) for word in str(first).split())
