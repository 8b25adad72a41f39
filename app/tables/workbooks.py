"""Reads a table from an xlsx workbook."""

import datetime
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils import range_boundaries

from app.tables.headers import TOP_ROWS, filled, find_header, name_columns, split_unit, usual_names
from solvers.core.errors import InputError, quote
from solvers.core.tables import Table

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+[0-9]+:[A-Z]+[0-9]+)"')
# In a number format, a % that is quoted or escaped is mere text, and scales nothing.
_FORMAT_TEXT = re.compile(r'"[^"]*"|\\.')


def read_workbook(file: IO[bytes], sheet: str | None) -> Table:
    """Read the named sheet, or else the first visible one with a table, passing over a cover's notes."""
    unfamiliar = []
    try:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        chosen = [s for s in sheets if (s.title == sheet if sheet else s.sheet_state == "visible")]
        for worksheet in chosen:
            worksheet.reset_dimensions()  # Some programs state them wrongly.
            rows = _rows(worksheet)
            first_rows = list(islice(rows, TOP_ROWS))
            top = [[cell.value for cell in row] for row in first_rows]
            if sum(filled(row) > 0 for row in top) > 1 and usual_names(top[find_header(top)]):
                return _table(top, chain(first_rows, rows))
            if sum(filled(row) > 1 for row in top) > 1:
                unfamiliar.append((top, chain(first_rows, rows)))
        if unfamiliar:
            return _table(*unfamiliar[0])
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl has no error type of its own for a damaged part.
        raise InputError("The file cannot be read as an xlsx workbook. Save and send it again.") from None
    titles = ", ".join(quote(worksheet.title) for worksheet in sheets[:12])
    place = f"a sheet called {quote(sheet)}" if sheet else "any sheet"
    raise InputError(f"The workbook has no table on {place}. Its sheets are {titles}.")


def _rows(worksheet: Any) -> Iterator[list[Any]]:
    """Yield each row's cells. A merged cell stands in each row that it spans, unless that is empty."""
    # Only openpyxl's full mode lists merged cells, and that holds an object for each cell of the workbook.
    with worksheet._get_source() as source:
        merged = [range_boundaries(reference.decode()) for reference in _MERGED.findall(source.read())]
    last_rows = {(top, left): bottom for left, top, _, bottom in merged if top != bottom}
    spanning: dict[int, tuple[Any, Any]] = {}
    for number, cells in enumerate(worksheet.iter_rows(), 1):
        row = list(cells)
        if last_rows and any(cell.value is not None for cell in cells):
            spanning = {column: span for column, span in spanning.items() if number <= span[1]}
            for column, (cell, _) in spanning.items():
                row += [EMPTY_CELL] * (column - len(row))
                row[column - 1] = cell
            for column, cell in enumerate(cells, 1):
                if (number, column) in last_rows:
                    spanning[column] = cell, last_rows[number, column]
        yield row


def _table(top: list[list[Any]], rows: Iterator[list[Any]]) -> Table:
    header_row = find_header(top)
    names = name_columns(top[header_row])
    percentages = {index for index, name in names.items() if split_unit(name)[1] == "%"}
    records = {}
    for number, row in enumerate(islice(rows, header_row + 1, None), header_row + 2):
        cells = ((index, row[index] if index < len(row) else EMPTY_CELL) for index in names)
        record = [_as_shown(cell) if index in percentages else _value(cell.value) for index, cell in cells]
        if any(cell is not None for cell in record):
            records[number] = record
    columns = [(name, [record[i] for record in records.values()]) for i, name in enumerate(names.values())]
    return Table.headed(columns, file_rows=np.array(list(records), dtype=np.int64))


def _as_shown(cell: Any) -> Any:
    """Give the 0.7 that a cell shows as 70% its sign, or a % in the header would scale it once more."""
    if type(cell.value) in (int, float) and "%" in _FORMAT_TEXT.sub("", cell.number_format):
        return f"{Decimal(repr(cell.value)).scaleb(2):.20f}%"
    return _value(cell.value)


def _value(value: Any) -> Any:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if value is None or type(value) in (int, float):
        return value
    return unicodedata.normalize("NFC", str(value)).strip() or None
