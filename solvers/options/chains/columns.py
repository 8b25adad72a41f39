"""Reads a sheet's columns whole, keeping the first fault of each row in place of raising it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import encode
from solvers.core.tables import Table
from solvers.options.chains.request import ChainRequest
from solvers.options.chains.typed_dates import NEEDS_TODAY, date_of_number, read_date
from solvers.options.dates import year_fractions

LONGEST_EXPIRY = 100.0
_TOP_ROWS = 20
# As a fraction: 10,000%.
_LARGEST_PERCENTAGE = 100


class Plausible(NamedTuple):
    """The largest fraction that is taken at its word without a percent sign."""

    alone: float
    # When most of its column is beyond that, and so is surely in percent.
    among_percentages: float


VOLATILITIES, RATES = Plausible(5.0, 1.0), Plausible(1.0, 0.1)


class Faults:
    """Why each row has no answer; None while it has one."""

    def __init__(self, count: int) -> None:
        self.messages: LabelArray = np.full(count, None, dtype=object)
        self.is_clear: BoolArray = np.ones(count, dtype=bool)

    def add(self, rows: BoolArray | IntArray, messages: str | LabelArray) -> None:
        """Give rows one message, or one each, unless they have one already."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        is_new = self.is_clear[rows]
        self.messages[rows[is_new]] = messages if isinstance(messages, str) else messages[is_new]
        self.is_clear[rows] = False

    def adopt(self, others: "Faults", among: BoolArray | bool = True) -> None:
        rows = np.flatnonzero(~others.is_clear & among)
        self.add(rows, others.messages[rows])


class ColumnReader:
    """Each method returns a column, with `default` for blanks. A row without a value holds NaN."""

    def __init__(self, table: Table, calendar: ChainRequest) -> None:
        self.table = table
        self.calendar = calendar
        self.faults = Faults(len(table))

    def numbers(self, name: str, default: float | None = None) -> FloatArray:
        if name not in self.table:
            return self._filled(None, default)
        numbers, faults = self.table.read_numbers(name)
        self.faults.add(np.array(list(faults), dtype=int), np.array(list(faults.values()), dtype=object))
        return self._filled(numbers, default)

    def fractions(self, name: str, plausible: Plausible, default: float | None = None) -> FloatArray:
        """Read fractions, refusing those that surely mean a percentage but lack its sign."""
        values = self.numbers(name)
        sizes = np.abs(values)
        if (sizes > plausible.alone).any():
            texts, codes = self.texts(name)
            is_bare = ~np.array([text.endswith("%") for text in texts])[codes] | (sizes > _LARGEST_PERCENTAGE)
            is_large = is_bare & (sizes > plausible.alone)
            if 2 * is_large.sum() > np.count_nonzero(sizes > 0):
                is_large = is_bare & (sizes > plausible.among_percentages)
            self.refuse(is_large, name, values, "but it is a fraction: write 20% as 0.2 or as 20%.")
        return self._filled(values, default)

    def words(self, name: str, meanings: Mapping[str, float], default: str | None) -> FloatArray:
        """Read words in any case, or their first letters, as the numbers that they stand for."""
        blank = meanings.get(default or "")
        if name not in self.table:
            return self._filled(None, blank)
        texts, codes = self.texts(name)
        found = np.full(len(texts), np.nan)
        faults = {}
        for code, text in enumerate(texts):
            typed = text.lower().removesuffix("s").removesuffix(".")
            meant = [number for word, number in meanings.items() if typed and word.startswith(typed)]
            if meant:
                found[code] = meant[0]
            elif text:
                faults[code] = f"{quote(name)} is {quote(text)}, but should be {' or '.join(meanings)}."
        self._add_by_code(faults, codes)
        return self._filled(found[codes], blank)

    def times(self, name: str, default: float | None = None) -> FloatArray:
        """Read years from now, dates or tenors."""
        if name not in self.table:
            return self._filled(None, default)
        # Dates are few and read one by one; years may all differ, and are read at once.
        top = replace(self.table, columns={name: self.table.columns[name][:_TOP_ROWS]})
        if (np.abs(top.read_numbers(name)[0]) <= LONGEST_EXPIRY).all():
            years = self.table.read_numbers(name)[0]
            if (np.abs(years) <= LONGEST_EXPIRY).all():
                return years
        cells, codes = self._distinct(name)
        years, unread = replace(self.table, columns={name: cells}).read_numbers(name)
        today, order = self.calendar.valuation_date, self.calendar.date_order
        dates = {code: read_date(str(cells[code]), today, order) for code in unread}
        dates |= {int(code): date_of_number(years[code]) for code in np.flatnonzero(years > LONGEST_EXPIRY)}
        if today is None:
            dates = {code: NEEDS_TODAY if isinstance(found, date) else found for code, found in dates.items()}
        else:
            known = {code: found for code, found in dates.items() if isinstance(found, date)}
            days = np.array(list(known.values()), dtype="datetime64[D]")
            years = years.copy()
            years[list(known)] = year_fractions(today, days, self.calendar.day_count)
        reasons = {code: found for code, found in dates.items() if isinstance(found, str)}
        self._add_by_code(
            {c: f"{quote(name)} is {quote(cells[c])}, {why}" for c, why in reasons.items()}, codes
        )
        return self._filled(years[codes], default)

    def texts(self, name: str) -> tuple[list[str], IntArray]:
        """Return a column's distinct cells as trimmed text, and each row's index among them."""
        cells, codes = self._distinct(name)
        return ["" if cell is None or cell != cell else str(cell).strip() for cell in cells], codes

    def require(self, name: str, values: FloatArray) -> FloatArray:
        self.faults.add(np.isnan(values), f"{quote(name)} is empty. Fill it in, or give it in `defaults`.")
        return values

    def refuse(self, is_bad: BoolArray, name: str, values: FloatArray, reason: str) -> None:
        rows = np.flatnonzero(is_bad & self.faults.is_clear)
        messages = [f"{quote(name)} is {value:g}, {reason}" for value in values[rows]]
        self.faults.add(rows, np.array(messages, dtype=object))

    def raise_any_fault(self) -> None:
        for row in np.flatnonzero(~self.faults.is_clear):
            raise InputError(f"In {self.table.row_name(int(row))}, {self.faults.messages[row]}")

    def _distinct(self, name: str) -> tuple[list[object], IntArray]:
        column = self.table.column(name)
        if isinstance(column, np.ndarray):
            cells = (column.astype("datetime64[D]") if column.dtype.kind == "M" else column).tolist()
        else:
            cells = column if isinstance(column, list) else column.to_list()
        if not set(map(type, cells)) <= {str, int, float, type(None)}:
            cells = [cell if type(cell) in (int, float, type(None)) else str(cell) for cell in cells]
        coded = encode(cells)
        return coded.labels.tolist(), coded.codes

    def _add_by_code(self, messages: Mapping[int, str], codes: IntArray) -> None:
        if messages:
            by_code = np.full(codes.max() + 1, None, dtype=object)
            by_code[list(messages)] = list(messages.values())
            rows = np.flatnonzero(np.isin(codes, list(messages)))
            self.faults.add(rows, by_code[codes[rows]])

    def _filled(self, values: FloatArray | None, default: float | None) -> FloatArray:
        blank = np.nan if default is None else default
        return (
            np.full(len(self.table), blank) if values is None else np.where(np.isnan(values), blank, values)
        )
