"""Finds the header of a sheet, below any title, and tells a column's name from its unit."""

import re
from collections.abc import Sequence
from typing import Any

from solvers.core.errors import InputError
from solvers.core.headers import column_name

# How far down a header is looked for.
TOP_ROWS = 200
LABEL_NAMES = {
    *("state", "action", "next_state", "idstatefrom", "idaction", "idstateto", "scenario", "cluster"),
    *("id", "underlying", "path"),
}
# Names that tell a header from a title. A table need not use any of them.
USUAL_NAMES = LABEL_NAMES | {
    *("probability", "reward", "cost", "value", "time"),
    *("type", "spot", "strike", "expiry", "volatility", "price", "amount", "rate", "tenor"),
}
CURRENCY_SIGNS = "$€£¥"
CURRENCY_CODES = (
    *("USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "HKD"),
    *("SGD", "INR", "KRW", "SEK", "NOK", "DKK", "PLN", "BRL", "MXN", "ZAR"),
)
# Any other unit, such as `(days)` or `($000)`, would change the numbers, and so stays in the name.
_MONEY = rf"[{CURRENCY_SIGNS}]|{'|'.join(CURRENCY_CODES)}"
_UNIT = rf"%|{_MONEY}|years?|yrs"
_BRACKETED = re.compile(rf"(.+?) ?[(\[] ?(?:in )?({_UNIT})(?: ?p\.?a\.?| per year)? ?[)\]]", re.IGNORECASE)
# A cost or a reward is for one step of the model, whatever its author calls that step.
_STEPS = "step|period|day|week|month|quarter|year"
_PER_STEP = re.compile(
    rf"(cost|reward) ?[(\[] ?(?:in )?({_MONEY})(?: per | ?/ ?)(?:{_STEPS}) ?[)\]]", re.IGNORECASE
)
_LAST_SIGN = re.compile(rf"(.*?\w)(?: in|,)? ?([%{CURRENCY_SIGNS}])")


def split_unit(header: str) -> tuple[str, str | None]:
    """Return a column's name without its unit, and that unit."""
    text = " ".join(header.split())
    parts = _BRACKETED.fullmatch(text) or _PER_STEP.fullmatch(text) or _LAST_SIGN.fullmatch(text)
    return (column_name(parts[1]), parts[2]) if parts else (column_name(header), None)


def filled(row: Sequence[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in row)


def usual_names(row: Sequence[Any]) -> int:
    words = (cell for cell in row if isinstance(cell, str) and cell.lstrip()[:1].isalpha())
    return len(USUAL_NAMES & {split_unit(word)[0] for word in words})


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
    """Return each column's header by position, leaving out the columns that have none."""
    return {index: str(cell).strip() for index, cell in enumerate(header) if filled([cell])}
