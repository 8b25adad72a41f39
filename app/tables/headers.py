"""Finds the header of a sheet, below any title."""

from collections.abc import Collection, Sequence
from typing import Any

from solvers.core.errors import InputError
from solvers.core.units import LABEL_NAMES, split_unit

# How far down a header is looked for: further allows longer titles, and slows every file.
TOP_ROWS = 200
# Names that tell a header from a title. A table need not use any of them.
USUAL_NAMES = LABEL_NAMES | {
    *("probability", "reward", "cost", "value", "time"),
    *("type", "spot", "strike", "expiry", "volatility", "price", "amount", "rate", "tenor"),
    *("bid", "ask", "strike_price", "expiration", "option_type", "contract_symbol"),
}


def filled(row: Sequence[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def known_names(row: Sequence[Any], names: Collection[str]) -> int:
    words = (cell for cell in row if isinstance(cell, str) and cell.lstrip()[:1].isalpha())
    return len({split_unit(word)[0] for word in words}.intersection(names))


def find_header(rows: Sequence[Sequence[Any]], mapped: Collection[str]) -> int:
    """Return the row with the most usual or mapped names, or else the first full one: titles are sparse."""
    rows = [() if row and str(row[0]).startswith("# ") else row for row in rows[:TOP_ROWS]]
    widest = max(map(filled, rows), default=0)
    if not widest:
        raise InputError("The file holds no table: its first rows are empty.")

    def likeness(index: int) -> tuple[int, bool]:
        names = known_names(rows[index], USUAL_NAMES.union(mapped))
        is_full = filled(rows[index]) > 0.67 * (widest - 0.5)
        return names if is_full or names > 1 else 0, is_full  # A title may be one such word.

    return max(range(len(rows)), key=likeness)


def name_columns(header: Sequence[Any]) -> dict[int, str]:
    """Return each column's header by position, leaving out the columns that have none."""
    return {index: str(cell).strip() for index, cell in enumerate(header) if filled([cell])}
