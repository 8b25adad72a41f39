"""Writes tables as CSV, or as the sheets of a workbook."""

import math
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from itertools import chain, count, islice
from numbers import Real
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from solvers.core.result import Columns

if TYPE_CHECKING:
    import polars as pl

# A spreadsheet would run text that starts so as a formula.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^-\d+(?:\.\d+)?(?:e[+-]?\d+)?$"
_BLOCK = 65_536  # Rows converted at once: more are quicker, and take more memory.
# Excel's limits. It keeps 15 digits of a number.
SHEET_ROWS, SHEET_COLUMNS = 1_048_576, 16_384
_EXACT_INTEGERS = 10**15
_WIDEST = 48


def _blocks(columns: Columns) -> Iterator[list[Any]]:
    """Yield the columns a block of rows at a time, so that a long table needs little more memory."""
    for start in range(0, max(1, *map(len, columns.values())), _BLOCK):
        yield [cells[start : start + _BLOCK] for cells in columns.values()]


def csv_parts(columns: Columns) -> Iterator[bytes]:
    import polars as pl

    names = _as_text(pl.Series(list(columns), dtype=pl.String))
    for index, block in enumerate(_blocks(columns)):
        output = BytesIO()
        frame = pl.DataFrame(dict(zip(names, map(_series, block), strict=True)))
        frame.write_csv(output, include_header=not index)
        yield output.getvalue()


def _series(cells: Any) -> "pl.Series":
    import polars as pl

    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return pl.Series(cells, nan_to_null=True)
    # NaN, which marks a missing number, is the one value that differs from itself.
    text = [None if cell is None or cell != cell else str(cell) for cell in cells]
    return _as_text(pl.Series(text, dtype=pl.String))


def _as_text(text: "pl.Series") -> "pl.Series":
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text)


class Sheet(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]


def sheets_of(title: str, columns: Columns) -> Iterator[Sheet]:
    """Yield a table as one sheet, or as several if it is wider than Excel allows."""
    names = list(columns)
    for start in range(0, len(names), SHEET_COLUMNS):
        kept = {name: columns[name] for name in names[start : start + SHEET_COLUMNS]}
        yield Sheet(title, list(kept), _rows(kept))


def _rows(columns: Columns) -> Iterator[Sequence[Any]]:
    for block in _blocks(columns):
        yield from zip(*(c.tolist() if isinstance(c, np.ndarray) else c for c in block), strict=True)


def write_workbook(file: IO[bytes], sheets: Iterable[Sheet], scratch: str) -> None:
    """Rows past Excel's last go on in further sheets, such as `Result (2)`, each under the same header."""
    import xlsxwriter

    with xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}) as book:
        # Without its hidden apostrophe, text such as `=A1` would become a formula once its cell is edited.
        plain, bold = (book.add_format({"quote_prefix": True, "bold": is_bold}) for is_bold in (False, True))
        for sheet in sheets:
            rows = iter(sheet.rows)
            top = list(islice(rows, min(100, SHEET_ROWS - 1)))
            while True:
                titles = (sheet.title if number == 1 else f"{sheet.title} ({number})" for number in count(1))
                page = book.add_worksheet(next(t for t in titles if not book.get_worksheet_by_name(t)))
                page.freeze_panes(1, 0)
                for index, name in enumerate(sheet.header):
                    texts = [
                        name,
                        *(row[index] for row in top if index < len(row) and isinstance(row[index], str)),
                    ]
                    page.set_column(index, index, min(max(12, *map(len, texts)) + 2, _WIDEST))
                _write_row(page, 0, sheet.header, bold)
                for index, row in enumerate(islice(chain(top, rows), SHEET_ROWS - 1), 1):
                    _write_row(page, index, row, plain)
                if not (top := list(islice(rows, min(100, SHEET_ROWS - 1)))):
                    break


def _write_row(page: Any, row: int, cells: Sequence[Any], text_format: Any) -> None:
    for column, cell in enumerate(cells):
        if isinstance(cell, float):
            if math.isfinite(cell):
                page.write_number(row, column, cell)
        elif isinstance(cell, bool | np.bool_):
            page.write_boolean(row, column, bool(cell))
        elif isinstance(cell, Real) and abs(float(cell)) < _EXACT_INTEGERS:
            page.write_number(row, column, cell)
        elif cell is not None:
            page.write_string(row, column, str(cell), text_format)
