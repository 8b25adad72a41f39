"""Reads CSV as people save it: any usual separator, titles above, empty rows and spaces within."""

import csv
import unicodedata
from io import StringIO
from itertools import islice

import charset_normalizer
import polars as pl

from app.tables.headers import TOP_ROWS, filled, find_header, name_columns
from solvers.core.cells import decimal_mark
from solvers.core.errors import InputError
from solvers.core.tables import Table

_SEPARATORS = "\t;|,"
_CHARSETS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write.
_TOP_CHARACTERS = 2**20
# `="007"`, and the apostrophe in `'=x`, are how a cell is kept as text in a spreadsheet.
_WRAPPED = r"""^(?:=?"(.*)"|'([=+\-@].*))$"""
# A label such as the cell `0,1` says nothing about the decimal mark.
_LABELS = {"state", "next_state", "action", "scenario", "id", "underlying"}


def read_delimited(content: bytes, charset: str | None) -> Table:
    match = charset_normalizer.from_bytes(
        content, cp_isolation=[charset] if charset else _CHARSETS, threshold=9
    ).best()
    if match is None:
        raise InputError("The file is not text in a known encoding. Save it as CSV UTF-8.")
    # Composing accents makes one label of the two ways to store an é.
    text = unicodedata.normalize("NFC", str(match)).replace("\r\n", "\n").replace("\r", "\n")
    separator, header_row, header, header_lines = _layout(text[:_TOP_CHARACTERS])
    # One spare column shows the rows that have more cells than the header.
    schema = {str(index): pl.String for index in range(len(header) + 1)}
    try:
        frame = pl.read_csv(
            "".join(text.split("\n", header_lines)[header_lines:]).encode(),
            has_header=False,
            separator=separator,
            schema=schema,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )
    except pl.exceptions.PolarsError:
        raise InputError(_quoting_fault(text, separator)) from None
    cells = pl.all().str.strip_chars().str.replace(_WRAPPED, "${1}${2}").replace("", None)
    frame = frame.select(cells).with_row_index("row", offset=header_row + 2)
    frame = frame.filter(pl.any_horizontal(pl.exclude("row").is_not_null()))
    for row in frame["row"].filter(frame[str(len(header))].is_not_null()).head(1):
        raise InputError(
            f"Row {row} of the file has more cells than the header's {len(header)}. "
            f"Put quotes around a cell that holds {separator!r}."
        )
    columns = {name: frame[str(index)] for index, name in name_columns(header).items()}
    sample = pl.concat(
        [column.head(TOP_ROWS) for name, column in columns.items() if name not in _LABELS]
        or [pl.Series([], dtype=pl.String)]
    )
    return Table(columns, frame["row"].to_numpy(), decimal_mark(sample), may_use_commas=separator == ";")


def _layout(top: str) -> tuple[str, int, list[str], int]:
    """Return the separator that gives the widest header, that header's row, its cells and its last line."""
    layouts = []
    for separator in _SEPARATORS:
        reader = csv.reader(StringIO(top), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, reader.line_num) for row in islice(reader, TOP_ROWS)]
            index = find_header([row for row, _ in rows])
        except (csv.Error, InputError):
            continue
        header, line = rows[index]
        # Split at the wrong mark, decimal commas would make a "header" out of a row of data.
        names = filled([cell for cell in header if not any(mark in cell for mark in "\t;|")])
        layouts.append((names, (separator, index, header, line)))
    if not layouts:
        raise InputError("The file holds no table. It needs a row of column names, then the data.")
    return max(layouts, key=lambda layout: layout[0])[1]


def _quoting_fault(text: str, separator: str) -> str:
    rows_read = 0
    try:
        for _ in csv.reader(StringIO(text), delimiter=separator, strict=True):
            rows_read += 1
    except csv.Error:
        return f"Row {rows_read + 1} of the file has a stray quotation mark. Close it, or double it."
    return "The file has a stray quotation mark. Put quotes around that cell, and double the mark."
