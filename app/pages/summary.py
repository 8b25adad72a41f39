"""An answer in plain words and small tables. The report and the command line both show it."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from app.text import printable
from solvers.core import errors
from solvers.core.arrays import IntArray
from solvers.core.estimates import Estimate
from solvers.core.result import Columns

MOST_ROWS = 50
_ROWS_OF_LONG_TABLE = 10
_MOST_COLUMNS = 14
_LONGEST_CELL = 240
_MOST_LISTED = 5
_MISSING = "–"
# A difference below this share of a number is rounding, and is not worth its digits.
_FINEST = 1e-9


class SummaryTable(BaseModel):
    title: str = Field(description="What the table shows.")
    columns: list[str] = Field(description="The names of the columns.")
    is_numeric: list[bool] = Field(description="For each column, whether it holds numbers.")
    rows: list[list[str]] = Field(description="The cells as text, with numbers rounded for reading.")
    note: str = Field(description="How to read the table, and what it leaves out.")

    @classmethod
    def of(
        cls,
        title: str,
        columns: Columns,
        note: str = "",
        rows: IntArray | None = None,
        longest: int = _LONGEST_CELL,
    ) -> "SummaryTable":
        """Show the chosen `rows`. By default, show a short table whole, and the start of a long one."""
        row_count, notes = max(map(len, columns.values()), default=0), [note] if note else []
        if rows is None:
            rows = np.arange(row_count if row_count <= MOST_ROWS else _ROWS_OF_LONG_TABLE)
            notes += [f"The first {len(rows)} of {row_count:,} rows."] * (len(rows) < row_count)
        kept = {
            name: [cells[row] for row in rows.tolist()]
            for name, cells in islice(columns.items(), _MOST_COLUMNS)
        }
        if len(kept) < len(columns):
            notes.append(f"The first {len(kept)} of {len(columns):,} columns.")
        return cls(
            title=printable(title, _LONGEST_CELL),
            columns=[printable(name, _LONGEST_CELL) for name in kept],
            is_numeric=[any(isinstance(cell, Real) for cell in cells) for cells in kept.values()],
            rows=[
                list(row)
                for row in zip(*(_column_text(cells, longest) for cells in kept.values()), strict=True)
            ],
            note=" ".join(notes),
        )


class Summary(BaseModel):
    """A result in plain words."""

    answer: str = Field(description="The answer, in one sentence.")
    warnings: list[str] = Field([], description="What fell short, such as a tolerance that was not reached.")
    comparison: list[str] = Field(
        [], description="For a derived job, sentences on how it differs from its parent."
    )
    certificate: list[str] = Field([], description="Sentences on how good the answer is, and why.")
    tables: list[SummaryTable] = Field([], description="The main figures. Long tables are cut.")
    columns: list[str] = Field([], description="For each table of the request, which column served as what.")


def number(value: float, digits: int = 6) -> str:
    """Round to significant digits, but never within the whole part of an everyday amount."""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:,.{digits}g}".replace("e-0", "e-").replace("e+", "e")


def ceiling(bound: float) -> str:
    """Round a bound up to two digits, so that what is printed still holds."""
    return number(_rounded(bound, _second_digit(bound), ROUND_CEILING), 2)


def interval_text(low: float, high: float) -> str:
    """Write an interval to two digits of its width, rounded outwards so that it still holds."""
    if low == high:
        return number(low, 15)
    size = max(abs(low), abs(high))
    place = min(_second_digit(max(high - low, size * _FINEST)), _second_digit(size) - 2)
    ends = _rounded(low, place, ROUND_FLOOR), _rounded(high, place, ROUND_CEILING)
    return f"between {_to_place(ends[0], place)} and {_to_place(ends[1], place)}"


def estimate_text(estimate: Estimate) -> str:
    """Write `value ± standard error`, to the digits that the error leaves meaningful."""
    value, error = estimate.value, estimate.std_error
    if error <= abs(value) * _FINEST:
        return number(value)
    place = _second_digit(error)
    return f"{_to_place(value, place)} ± {_to_place(error, place)}"


def percent(share: float) -> str:
    """Write a share to three digits, or as many more as keep a near miss from reading 100%."""
    digits = next((digits for digits in range(3, 9) if f"{100 * share:.{digits}g}" != "100"), 3)
    return f"{number(100 * share, digits)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spoken(name: str) -> str:
    """Turn a field's or a method's name into words."""
    return " ".join(word.upper() if word in ("lp", "adp") else word for word in name.split("_"))


def listed(labels: Sequence[Any] | np.ndarray, most: int = _MOST_LISTED) -> str:
    """Name the first few labels, and count the rest."""
    return printable(errors.listed(labels, most))


def spaced(count: int, most: int) -> IntArray:
    """Return at most this many positions, evenly spread, with the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _second_digit(size: float) -> int:
    """Return the power of ten at which a number's second digit stands."""
    return Decimal(size).adjusted() - 1


def _rounded(value: float, place: int, direction: str) -> float:
    return float(Decimal(repr(float(value))).quantize(Decimal(1).scaleb(place), direction))


def _to_place(value: float, place: int) -> str:
    if place >= -10 and abs(value) < 1e15:
        return f"{round(value, -place) + 0.0:,.{max(-place, 0)}f}"
    return number(value, max(_second_digit(value) + 2 - place, 1))


def _column_text(cells: list[Any], longest: int) -> list[str]:
    """Give a column's numbers the same decimal places, so that they line up."""
    sizes = [abs(cell) for cell in cells if isinstance(cell, float) and cell == cell and cell]
    is_even = bool(sizes) and 1e-3 <= max(sizes) < 1e15
    places = max(5 - math.floor(math.log10(max(sizes))), 0) if is_even else 0
    while places and all(round(size, places) == round(size, places - 1) for size in sizes):
        places -= 1

    def text(cell: Any) -> str:
        if cell is None or cell != cell:
            return _MISSING
        if not isinstance(cell, float):
            return printable(cell, longest)
        is_lost = 0 < abs(cell) < 10.0**-places
        return f"{cell + 0.0:,.{places}f}" if is_even and not is_lost else number(cell, 3 if is_even else 6)

    return [text(cell) for cell in cells]
