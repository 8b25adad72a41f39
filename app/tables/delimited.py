"""Reads CSV as people save it: any usual separator, titles above, empty rows and spaces within."""

import csv
import re
import unicodedata
from collections.abc import Collection, Iterator
from io import StringIO
from itertools import accumulate, islice
from typing import IO

import charset_normalizer
import polars as pl

from app.tables.headers import TOP_ROWS, USUAL_NAMES, filled, find_header, known_names, name_columns
from solvers.core.cells import decimal_mark
from solvers.core.errors import InputError
from solvers.core.headers import column_name
from solvers.core.limits import Size, check_size, exceeds
from solvers.core.tables import Table
from solvers.core.units import LABEL_NAMES

_SEPARATORS = "\t;|,"
_CHARSETS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write.
_TOP_CHARACTERS = 2**20  # Searched for the header. More would allow wider files, and slow all long ones.
_BLOCK_BYTES = 2**22
_SAMPLE_ROWS = 50_000  # More would find columns that repeat less often, and read those rows twice.
_FILLED_LINE = re.compile(rb"(\w)[^\r\n]*")
_QUOTED = re.compile(rb'"[^"]*"')
# A line of counts, then lines of state, choice, next state and probability.
_PRISM = re.compile(r"(?:#.*\n){0,9}\d+ \d+(?: \d+)?\n\d+ \d+(?: \d+)? [\d.eE-]+(?: \w+)?(?:\n|$)")
# `="007"`, and the apostrophe in `'=x`, are how a cell is kept as text in a spreadsheet.
_WRAPPED = r"""^(?:=?"(.*)"|'([=+\-@].*))$"""


def read_delimited(file: IO[bytes], charset: str | None, limit: Size, mapped: Collection[str]) -> Table:
    _check_length(file, limit)
    text = _decode(file.read(), charset)
    if _PRISM.match(text):
        raise InputError(
            "The file looks like a PRISM .tra, which has no header and no rewards. Give a CSV with the "
            "columns state, action, next_state, probability, and reward or cost."
        )
    separator, header_row, header, header_lines = _layout(text[:_TOP_CHARACTERS], mapped)
    body = "".join(text.split("\n", header_lines)[header_lines:]).encode()
    del text
    first_row = header_row + 2
    # One spare column shows the rows that have more cells than the header.
    try:
        frame = _split(body, separator, len(header) + 1)
    except pl.exceptions.PolarsError:
        frame = _split(_requoted(body.decode(), separator, first_row).encode(), separator, len(header) + 1)
    frame = frame.with_row_index("row", offset=first_row)
    for row in frame["row"].filter(frame[str(len(header))].is_not_null()).head(1):
        raise InputError(
            f"Row {row} of the file has more cells than the header's {len(header)}. "
            f"Put quotes around a cell that holds {separator!r}."
        )
    names = name_columns(header)
    frame = frame.filter(pl.any_horizontal(pl.col(str(index)).is_not_null() for index in names))
    columns = [(name, frame[str(index)]) for index, name in names.items()]
    # A label such as the cell `0,1` says nothing about the decimal mark.
    numeric = (cells for name, cells in columns if column_name(name) not in LABEL_NAMES)
    sample = pl.Series([cell for cells in numeric for cell in cells.head(TOP_ROWS)], dtype=pl.String)
    return Table.headed(
        columns,
        file_rows=frame["row"].to_numpy(),
        decimal_mark=decimal_mark(sample),
        may_use_commas=separator == ";",
    )


def _check_length(file: IO[bytes], limit: Size) -> None:
    """Refuse a file that surely has too many rows, without holding it. A task counts the others exactly."""
    lines = sum(max(block.count(b"\n"), block.count(b"\r")) for block in _blocks(file))
    if exceeds(limit, lines - TOP_ROWS):
        # Empty rows are no records, and a cell in quotes may run over several lines.
        counts = (len(_FILLED_LINE.findall(_QUOTED.sub(b"_", block))) for block in _blocks(file))
        if any(exceeds(limit, count - TOP_ROWS) for count in accumulate(counts)):
            check_size(limit, lines - 1)
    file.seek(0)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        yield block + file.readline(_BLOCK_BYTES)


def _decode(content: bytes, charset: str | None) -> str:
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=[charset] if charset else _CHARSETS, threshold=9
    )
    # Bytes are not valid UTF-8 by accident, however odd a label such as `≥5` looks to the ranking.
    match = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
    if match is None or "\0" in str(match)[:100]:
        raise InputError("The file is not text in a known encoding. Save it as CSV UTF-8.")
    # Composing accents makes one label of the two ways to store an é.
    return unicodedata.normalize("NFC", str(match)).replace("\r\n", "\n").replace("\r", "\n")


def _layout(top: str, mapped: Collection[str]) -> tuple[str, int, list[str], int]:
    """Return the separator that gives the likeliest header, and its row, its cells and its last line."""
    layouts = []
    for separator in _SEPARATORS:
        reader = csv.reader(StringIO(top), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(row, reader.line_num) for row in islice(reader, TOP_ROWS)]
            index = find_header([row for row, _ in rows], mapped)
        except (csv.Error, InputError):
            continue
        header, line = rows[index]
        # Split at the wrong mark, decimal commas would make a "header" out of a row of data.
        names = filled([cell for cell in header if not any(mark in cell for mark in "\t;|")])
        likeness = known_names(header, USUAL_NAMES.union(mapped)), names
        layouts.append((likeness, (separator, index, header, line)))
    if not layouts:
        raise InputError("The file holds no table. It needs a row of column names, then the data.")
    return max(layouts, key=lambda layout: layout[0])[1]


def _split(body: bytes, separator: str, width: int) -> pl.DataFrame:
    """Return the cells as trimmed text. A long column that repeats itself is coded, at a quarter the size."""
    cells = pl.scan_csv(
        body,
        has_header=False,
        separator=separator,
        schema={str(index): pl.String for index in range(width)},
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    ).select(pl.all().str.strip_chars().str.replace(_WRAPPED, "${1}${2}").replace("", None))
    if len(body) < _BLOCK_BYTES:
        return cells.collect()
    top = cells.head(_SAMPLE_ROWS).collect()
    repeating = [column.name for column in top if 2 * column.n_unique() < len(column)]
    return cells.with_columns(pl.col(repeating).cast(pl.Categorical)).collect(engine="streaming")


def _requoted(text: str, separator: str, first_row: int) -> str:
    """Put quotes around a cell such as `12" pipe`, which a spreadsheet reads and Polars does not."""
    output = StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    row = first_row
    try:
        for cells in csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=True):
            writer.writerow(cells)
            row += 1
    except csv.Error:
        raise InputError(
            f"Row {row} of the file has a stray quotation mark. Close it, or double it."
        ) from None
    return output.getvalue()
