"""Reads a sheet's columns whole, keeping the first fault of each row in place of raising it."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.columns import distinct_cells
from solvers.core.errors import InputError, quote
from solvers.core.tables import Table

# As a fraction: 10,000%.
_LARGEST_PERCENTAGE = 100


class Plausible(NamedTuple):
    """The largest fraction that is taken at its word without a percent sign."""

    alone: float
    # For three cells in four, in a column of three or more.
    throughout: float
    # In a column that has thus shown itself to be in percent.
    among_percentages: float


VOLATILITIES, RATES = Plausible(5.0, 5.0, 1.0), Plausible(1.0, 0.2, 0.1)
# A curve has one unit, so one high rate speaks for all.
CURVE_RATES = Plausible(0.2, 0.2, 0.1)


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

    def add_by_value(self, rows: IntArray, values: FloatArray, message: Callable[[float], str]) -> None:
        """Give each row the message for its value. Equal values share one, which saves memory."""
        if len(rows):
            distinct, codes = np.unique(values, return_inverse=True)
            self.add(rows, np.array(list(map(message, distinct)), dtype=object)[codes])

    def adopt(self, others: "Faults", among: BoolArray | bool = True) -> None:
        rows = np.flatnonzero(~others.is_clear & among)
        self.add(rows, others.messages[rows])


class ColumnReader:
    """Each method returns a column, with `default` for blanks. A row without a value holds NaN."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.faults = Faults(len(table))
        self._distinct: dict[str, tuple[list[object], IntArray]] = {}

    def numbers(self, name: str, default: float | None = None) -> FloatArray:
        if name not in self.table:
            return self._filled(None, default)
        numbers, faults = self.table.read_numbers(name, ratios=False)
        self.faults.add(np.array(list(faults), dtype=int), np.array(list(faults.values()), dtype=object))
        return self._filled(numbers, default)

    def fractions(
        self, name: str, plausible: Plausible, default: float | None = None, hint: str = ""
    ) -> FloatArray:
        """Read fractions, refusing those that surely mean a percentage but lack its sign."""
        values = self.numbers(name)
        sizes = np.abs(values)
        if (sizes > plausible.throughout).any():
            is_bare = sizes > _LARGEST_PERCENTAGE
            if self.table.header(name) not in self.table.source.percentages:
                texts, codes = self.texts(name)
                is_bare |= ~np.array([text.endswith("%") for text in texts])[codes]
            count = np.count_nonzero(sizes > 0)
            is_large, is_high = (is_bare & (sizes > most) for most in (plausible.alone, plausible.throughout))
            if 2 * is_large.sum() > count or 4 * is_high.sum() >= 3 * count >= 9:
                is_large = is_bare & (sizes > plausible.among_percentages)
            reason = (
                "but it is a fraction: write 20% as 0.2 or as 20%. "
                f"If the column is in percent, {self.remedy(f'{name}_percent', name)}.{hint}"
            )
            self.refuse(is_large, name, values, reason)
        return self._filled(values, default)

    def remedy(self, new: str, name: str) -> str:
        """Say how to give a column another name, such as one that states its unit."""
        source = self.table.source
        if not source.is_dataset:
            return f"name it {quote(new)}"
        header = self.table.header(name)
        others = {role: mapped for role, mapped in source.map.items() if mapped != header}
        return f'put "columns": {json.dumps(others | {new: header}, ensure_ascii=False)} beside "dataset"'

    def words(
        self, name: str, meanings: Mapping[str, float], default: str | None, spellings: Mapping[str, str] = {}
    ) -> FloatArray:
        """Read words in any case, their first letters or other `spellings`, as the numbers that they mean."""
        blank = meanings.get(default or "")
        if name not in self.table:
            return self._filled(None, blank)
        texts, codes = self.texts(name)
        found = np.full(len(texts), np.nan)
        faults = {}
        for code, text in enumerate(texts):
            typed = spellings.get(text.lower(), text.lower()).removesuffix("s").removesuffix(".")
            meant = [number for word, number in meanings.items() if typed and word.startswith(typed)]
            if meant:
                found[code] = meant[0]
            elif text:
                faults[code] = f"but should be {' or '.join(meanings)}."
        self.add_faults(name, faults)
        return self._filled(found[codes], blank)

    def texts(self, name: str) -> tuple[list[str], IntArray]:
        """Return a column's distinct cells as trimmed text, and each row's index among them."""
        cells, codes = self.distinct(name)
        return ["" if cell is None or cell != cell else str(cell).strip() for cell in cells], codes

    def require(self, name: str, values: FloatArray) -> FloatArray:
        self.faults.add(np.isnan(values), f"{quote(name)} is empty. Fill it in, or give it in `defaults`.")
        return values

    def refuse(self, is_bad: BoolArray, name: str, values: FloatArray, reason: str) -> None:
        rows = np.flatnonzero(is_bad & self.faults.is_clear)
        self.faults.add_by_value(rows, values[rows], lambda value: f"{quote(name)} is {value:g}, {reason}")

    def raise_any_fault(self) -> None:
        for row in np.flatnonzero(~self.faults.is_clear):
            raise InputError(f"In {self.table.row_name(int(row))}, {self.faults.messages[row]}")

    def distinct(self, name: str) -> tuple[list[object], IntArray]:
        """Return a column's distinct cells, as numbers, text or None, and each row's index among them."""
        if name not in self._distinct:
            self._distinct[name] = distinct_cells(self.table.column(name))
        return self._distinct[name]

    def add_faults(self, name: str, reasons: Mapping[int, str]) -> None:
        """Refuse the rows that hold some of a column's distinct cells, each given by its index."""
        if reasons:
            cells, codes = self.distinct(name)
            by_code = np.full(len(cells), None, dtype=object)
            for code, reason in reasons.items():
                by_code[code] = f"{quote(name)} is {quote(str(cells[code]).strip())}, {reason}"
            rows = np.flatnonzero(np.isin(codes, list(reasons)))
            self.faults.add(rows, by_code[codes[rows]])

    def _filled(self, values: FloatArray | None, default: float | None) -> FloatArray:
        blank = np.nan if default is None else default
        return (
            np.full(len(self.table), blank) if values is None else np.where(np.isnan(values), blank, values)
        )
