"""Reads a table from an xlsx workbook."""

import datetime
import unicodedata
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import openpyxl

from app.tables.headers import TOP_ROWS, filled, find_header, name_columns, usual_names
from solvers.core.errors import InputError, quote
from solvers.core.tables import Table


def read_workbook(file: IO[bytes], sheet: str | None) -> Table:
    """Read the named sheet, or else the first visible one with a table, passing over a cover's notes."""
    unfamiliar = []
    try:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        chosen = [s for s in sheets if (s.title == sheet if sheet else s.sheet_state == "visible")]
        for worksheet in chosen:
            worksheet.reset_dimensions()  # Some programs state them wrongly.
            rows = worksheet.iter_rows(values_only=True)
            top = list(islice(rows, TOP_ROWS))
            if sum(filled(row) > 0 for row in top) > 1 and usual_names(top[find_header(top)]):
                return _table(top, rows)
            if sum(filled(row) > 1 for row in top) > 1:
                unfamiliar.append((top, rows))
        if unfamiliar:
            return _table(*unfamiliar[0])
    except (InputError, MemoryError):
        raise
    except Exception:  # openpyxl has no error type of its own for a damaged part.
        raise InputError("The file cannot be read as an xlsx workbook. Save and send it again.") from None
    titles = ", ".join(quote(worksheet.title) for worksheet in sheets[:12])
    place = f"a sheet called {quote(sheet)}" if sheet else "any sheet"
    raise InputError(f"The workbook has no table on {place}. Its sheets are {titles}.")


def _table(top: list[Any], rest: Iterator[Any]) -> Table:
    header_row = find_header(top)
    names = name_columns(top[header_row])
    records = {}
    for number, row in enumerate(chain(top[header_row + 1 :], rest), header_row + 2):
        record = [_cell(row[index]) if index < len(row) else None for index in names]
        if any(cell is not None for cell in record):
            records[number] = record
    columns = {name: [record[i] for record in records.values()] for i, name in enumerate(names.values())}
    return Table(columns, np.array(list(records), dtype=np.int64))


def _cell(value: Any) -> Any:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    if value is None or type(value) in (int, float):
        return value
    return unicodedata.normalize("NFC", str(value)).strip() or None
