"""Reads a table from a Parquet file, a column at a time."""

import os
from pathlib import Path

import polars as pl

from app.tables.headers import name_columns
from solvers.core.errors import InputError, quote
from solvers.core.limits import Size, check_size
from solvers.core.tables import Table

_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError)

# Otherwise Polars cannot even list the columns of a file in which one has a time zone such as +05:30.
os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")


def read_parquet(content: Path | bytes, limit: Size) -> Table:
    try:
        scan = pl.scan_parquet(content, glob=False)
        row_count, schema = scan.select(pl.len()).collect().item(), scan.collect_schema()
    except _FAILURES:
        raise InputError("The Parquet file is damaged or cut short. Write and send it again.") from None
    check_size(limit, row_count)
    headers, types = name_columns(schema.names()), schema.dtypes()
    columns = {index: _compact(scan, index, types[index]) for index in headers}
    blanks = pl.repeat(None, row_count, eager=True)
    table = Table.headed([(headers[index], blanks if c is None else c) for index, c in columns.items()])
    for (index, cells), header in zip(columns.items(), table.headers.values(), strict=True):
        if cells is None:
            table.source.refusals[header] = (
                f"The column {quote(header)}, of the type {quote(types[index])}, is damaged or holds more "
                "than plain values. Write it as numbers, text or dates."
            )
    return table


def _compact(scan: pl.LazyFrame, index: int, kind: pl.DataType) -> pl.Series | None:
    """Return a column, if it can be read, in a form that may be a quarter the size of its first."""
    if kind.is_nested():
        return None
    column = pl.nth(index).cast(pl.Categorical) if kind == pl.String else pl.nth(index)
    try:
        cells = scan.select(column).collect(engine="streaming").to_series()
        cells.head(1).to_list()  # An unknown time zone shows only now.
    except _FAILURES:
        return None
    return (cells.shrink_dtype() if cells.dtype.is_integer() else cells).rechunk()
