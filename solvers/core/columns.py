"""A table's columns as they arrive, from lists, arrays or data frames, and their plain conversions."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import WHOLE_DECIMAL, Coded, encode, number_cells, plain_label

if TYPE_CHECKING:
    import polars as pl

Column: TypeAlias = "list[Any] | np.ndarray[Any, Any] | pl.Series"

_MOST_COLUMNS = 10_000
# Past this, a floating-point number has lost digits.
EXACT_INTEGERS = 2**53
_INTEGER = r"^(?:0|-?[1-9][0-9]{0,17})$"


def is_frame(data: object) -> bool:
    """Whether this is a data frame of pandas or Polars, neither of which need be imported to tell."""
    return any(kind.__name__ in ("DataFrame", "LazyFrame") for kind in type(data).__mro__)


def columns_of(data: Any) -> list[tuple[str, Column]]:
    """Return the headers and columns of a list of rows, a mapping of columns or a data frame."""
    if is_frame(data):
        return _of_pandas(data) if hasattr(data, "iloc") else [(c.name, c) for c in data.lazy().collect()]
    if isinstance(data, list):
        data = _transpose(data)
    if not isinstance(data, Mapping):
        raise InputError('Should be a list of rows, an object of columns, or {"dataset": id}')
    if "dataset" in data and data.keys() <= {"dataset", "columns"}:
        raise InputError("Should be text: the `id` that the upload of a dataset returned", "/dataset")
    return [(str(header), _column(cells, header)) for header, cells in data.items()]


def _of_pandas(frame: Any) -> list[tuple[str, Column]]:
    import polars as pl

    def column(series: Any) -> Column:
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
            return pl.Series(series.to_numpy(), nan_to_null=True)
        cells: list[Any] = series.astype(object).where(series.notna(), None).tolist()
        return cells

    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return [(str(header), column(series)) for header, series in frame.reset_index(levels).items()]


def _transpose(rows: list[Any]) -> dict[str, list[Any]]:
    if not all(map(isinstance, rows, repeat(dict))):
        index = next(index for index, row in enumerate(rows) if not isinstance(row, dict))
        raise InputError("Should be an object with one member for each column", f"/{index}")
    cell_count = sum(map(len, rows))
    if rows and cell_count == len(rows) * len(rows[0]):
        with suppress(KeyError):  # Most often, every row has the names of the first.
            return {name: [row[name] for row in rows] for name in rows[0]}
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names) > _MOST_COLUMNS or len(names) * len(rows) > 20 * cell_count:
        raise InputError("The rows should share their column names, but most have names of their own.")
    return {name: [row.get(name) for row in rows] for name in names}


def _column(cells: Any, name: object) -> Column:
    if isinstance(cells, list | tuple | range):
        # As an array, a column of numbers is quick to check, to encode and to store.
        if cells and not isinstance(cells[0], str) and (types := set(map(type, cells))) <= {int, float}:
            with suppress(OverflowError):
                return np.fromiter(cells, np.float64 if float in types else np.int64, len(cells))
        return list(cells)
    if hasattr(cells, "__array__") and np.ndim(cells) == 1:
        return np.asarray(cells)
    raise InputError(f"The column {quote(name)} should be a list.")


def as_list(column: Column) -> list[Any]:
    if isinstance(column, np.ndarray):
        column = (column.astype("datetime64[s]") if column.dtype.kind == "M" else column).tolist()
    return column if isinstance(column, list) else column.to_list()


def gather(column: Column, rows: "np.ndarray[Any, Any]") -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column[rows]


def plain_numbers(column: Column) -> FloatArray | None:
    """Return a column that holds only numbers and blanks, with NaN for a blank."""
    if isinstance(column, list):
        if set(map(type, column)) <= {int, float, type(None)}:
            with suppress(OverflowError):
                return np.array(column, dtype=np.float64)
        return None
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False) if column.dtype.kind in "iuf" else None
    return column.cast(float).to_numpy() if column.dtype.is_numeric() else None


def are_whole(numbers: FloatArray) -> bool:
    return bool((np.abs(numbers) < EXACT_INTEGERS).all() and (numbers == np.rint(numbers)).all())


def fits_numpy(column: "pl.Series") -> bool:
    """Whether the cells are whole numbers that NumPy holds exactly."""
    import polars as pl

    if column.has_nulls() or not column.dtype.is_numeric():
        return False
    if column.dtype.is_float():
        return are_whole(column.to_numpy())
    return column.dtype not in (pl.Decimal, pl.Int128, pl.UInt128)


def as_text(column: Column) -> "pl.Series":
    """Spell each cell as a spreadsheet shows it: a typed column's 2.50 is `2.5`, and its 1.0 is `1`."""
    import polars as pl

    if isinstance(column, pl.Series):
        if column.dtype.is_float() or column.dtype == pl.Decimal:
            text = (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)
            return text.str.replace(r"\.0*$|(\.\d*?)0+$", "${1}")
        # Polars cannot spell durations, bytes that are no text, or times in a zone such as +05:30.
        if not str(getattr(column.dtype, "time_zone", "")).startswith(("+", "-")):
            with suppress(pl.exceptions.PolarsError):
                return column.cast(pl.String)
    return pl.Series([None if cell is None else str(cell) for cell in column], dtype=pl.String)


def distinct_cells(column: Column) -> tuple[list[object], IntArray]:
    """Return the distinct cells, as numbers, text or None, and each row's index among them."""
    if isinstance(column, list | np.ndarray):
        column = as_list(column)
        if not set(map(type, column)) <= {str, int, float, type(None)}:
            column = [cell if type(cell) in (int, float, type(None)) else str(cell) for cell in column]
        return number_cells(column)
    distinct, codes = _number_text(column)
    return [cell or None for cell in distinct.to_list()], codes


def _number_text(column: "pl.Series") -> tuple["pl.Series", IntArray]:
    import polars as pl

    if column.dtype == pl.Categorical and len(column) and not column.has_nulls():
        return as_text(column.unique(maintain_order=True)), encode(column.to_physical().to_numpy()).codes
    text = as_text(column).fill_null("")
    distinct = text.unique(maintain_order=True)
    return distinct, text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int32)


def encode_text(column: "pl.Series") -> Coded:
    """Code cells by their text, which is empty for a blank. If all are whole numbers, they are integers."""
    import polars as pl

    distinct, codes = _number_text(column)
    is_integer = distinct.str.contains(_INTEGER)
    if is_integer.all():
        return Coded(distinct.cast(pl.Int64).to_numpy(), codes)
    if not distinct.str.contains(f"^(?:{WHOLE_DECIMAL.pattern})$").any():
        return Coded(distinct.to_numpy(), codes)
    plain = pl.Series(list(map(plain_label, distinct)), dtype=pl.String)
    labels, merged = encode(
        plain.cast(pl.Int64).to_numpy() if plain.str.contains(_INTEGER).all() else distinct.to_list()
    )
    return Coded(labels, merged[codes])
