"""Reads a table from an xlsx workbook, with calamine."""

import datetime
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError  # noqa: N812

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from app.tables.headers import TOP_ROWS, USUAL_NAMES, filled, find_header, known_names, name_columns
from app.tables.markup import Cell, SheetMarkup
from solvers.core.columns import EXACT_INTEGERS, Column, are_whole
from solvers.core.errors import InputError, quote
from solvers.core.limits import Size, check_size, exceeds
from solvers.core.tables import Table
from solvers.core.units import split_unit

_DAMAGE = (CalamineError, BadZipFile, ZlibError, ParseError, LookupError, StopIteration, EOFError)
# Calamine holds the whole rectangle around a sheet's cells, at 32 bytes a place.
_MOST_EMPTY_PLACES = 30_000_000


def read_workbook(file: IO[bytes], sheet: str | None, limit: Size, mapped: Collection[str]) -> Table:
    """Read the named sheet, or else the first visible one with a table, passing over a cover's notes."""
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [found for found in book.sheets_metadata if found.typ == SheetTypeEnum.WorkSheet]
        chosen = [s for s in sheets if (s.name == sheet if sheet else s.visible == SheetVisibleEnum.Visible)]
        unfamiliar = None
        with ZipFile(file) as archive:
            for candidate in chosen:
                grid = _Grid.of(book, candidate.name, SheetMarkup(archive, candidate.name), limit)
                top = grid.cells[:TOP_ROWS].tolist()
                counts = [filled(row) for row in top if filled(row)]
                is_long = len(counts) > 1 or (counts and any(grid.markup.uncalculated()))
                if is_long and known_names(top[find_header(top, mapped)], mapped or USUAL_NAMES):
                    return grid.table(mapped)
                if sum(count > 1 for count in counts) > 1:
                    unfamiliar = unfamiliar or grid
            if unfamiliar:
                return unfamiliar.table(mapped)
    except _DAMAGE:
        raise InputError("The file cannot be read as an xlsx workbook. Save and send it again.") from None
    titles = ", ".join(quote(found.name) for found in sheets[:12])
    place = f"a sheet called {quote(sheet)}" if sheet else "any sheet"
    raise InputError(f"The workbook has no table on {place}. Its sheets are {titles}.")


@dataclass(frozen=True)
class _Grid:
    """A sheet's values from A1 on, with None for an empty cell."""

    title: str
    cells: NDArray[Any]
    markup: SheetMarkup

    @classmethod
    def of(cls, book: CalamineWorkbook, title: str, markup: SheetMarkup, limit: Size) -> "_Grid":
        last = markup.last_cell()
        if exceeds(limit, last.row - TOP_ROWS) and exceeds(limit, (count := markup.filled_rows()) - TOP_ROWS):
            check_size(limit, count - 1)
        places = (last.row + 1) * (last.column + 1)
        if places > _MOST_EMPTY_PLACES and places - markup.value_count() > _MOST_EMPTY_PLACES:
            raise InputError(
                f"The sheet {quote(title)} reaches as far as {last}, but is mostly empty. "
                "Delete the stray cells far from its table."
            )
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        (bottom, right), (_, left) = sheet.end or (-1, -1), sheet.start or (0, 0)
        cells = np.empty((bottom + 1, right + 1), dtype=object)
        if cells.size:
            # Kept as lists, the rows would cost more in garbage collection than in all the rest of this.
            values = chain.from_iterable(sheet.iter_rows(preserve_errors=True, empty_as_none=True))
            cells[:, left:] = np.fromiter(values, dtype=object).reshape(bottom + 1, -1)
        # A merged cell stands in each row that it spans, unless that is empty.
        for first, end in markup.merged():
            for row in cells[first.row + 1 : end.row + 1]:
                if first.column <= right and any(cell is not None for cell in row):
                    row[first.column] = cells[first]
        return cls(title, cells, markup)

    def table(self, mapped: Collection[str]) -> Table:
        header_row = find_header(self.cells[:TOP_ROWS].tolist(), mapped)
        names = name_columns(list(map(_value, self.cells[header_row])))
        records, percent_rows = self.cells[header_row + 1 :], self.markup.percent_rows()
        columns, percentages = [], set()
        is_filled = np.zeros(len(records), dtype=bool)
        for index, header in names.items():
            cells, shown = records[:, index].tolist(), percent_rows.get(index)
            if shown and split_unit(header)[1] == "%":
                cells = [_as_percent(c) if row in shown else c for row, c in enumerate(cells, header_row + 1)]
            elif shown and all(
                r in shown and type(c) is float for r, c in enumerate(cells, header_row + 1) if c
            ):
                percentages.add(header)
            column = _column(cells)
            is_dense = isinstance(column, np.ndarray) or None not in column
            if not is_filled.all():
                is_filled |= is_dense or [cell is not None for cell in column]
            columns.append((header, column))
        table = Table.headed(columns, file_rows=np.arange(len(records)) + header_row + 2)
        table.source.percentages = percentages
        headers = dict(zip(names, table.headers.values(), strict=True))
        table.source.refusals = self._refusals(headers, header_row)
        if table.source.refusals and not is_filled.any():
            raise InputError(next(iter(table.source.refusals.values())))
        return table if is_filled.all() else table.take(is_filled)

    def _refusals(self, headers: dict[int, str], header_row: int) -> dict[str, str]:
        """Name the first formula of each column that has no value."""
        refusals: dict[str, str] = {}
        for first, last in self.markup.uncalculated():
            if first.row <= header_row <= last.row:
                raise InputError(self._never_calculated(first))
            for index in range(first.column, last.column + 1) if last.row > header_row else ():
                if index in headers and headers[index] not in refusals:
                    refusals[headers[index]] = self._never_calculated(first)
        return refusals

    def _never_calculated(self, cell: Cell) -> str:
        return (
            f"The formula in cell {cell} of the sheet {quote(self.title)} was never calculated. Open the "
            "workbook in Excel and save it, or write values in place of formulas."
        )


def _column(cells: list[Any]) -> Column:
    kinds = set(map(type, cells))
    if kinds == {float} and are_whole(numbers := np.fromiter(cells, np.float64, len(cells))):
        return numbers.astype(np.int64)
    if kinds <= {float, type(None)}:
        return cells
    if kinds == {str} and "".join(cells).isascii():
        return [cell.strip() or None for cell in cells]
    if kinds & {bool, CellError}:  # As a key, True would be 1.0.
        return list(map(_value, cells))
    return list(map({cell: _value(cell) for cell in set(cells)}.__getitem__, cells))


def _as_percent(cell: Any) -> Any:
    """Give the 0.7 that a cell shows as 70% its sign, or a % in the header would scale it once more."""
    return f"{Decimal(repr(cell)).scaleb(2):.20f}%" if type(cell) is float else cell


def _value(cell: Any) -> Any:
    if cell is None or type(cell) is float:
        return int(cell) if cell is not None and cell.is_integer() and abs(cell) < EXACT_INTEGERS else cell
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    text = str(cell.value if isinstance(cell, CellError) else cell)
    return unicodedata.normalize("NFC", text).strip() or None
