"""Tables: named columns, whether they came as JSON, as arrays or from a file."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from solvers.core.arrays import FloatArray, IntArray, LabelArray
from solvers.core.cells import DecimalMark, read_numbers
from solvers.core.errors import InputError, quote
from solvers.core.labels import Coded, encode
from solvers.core.spec import DatasetReference

if TYPE_CHECKING:
    import polars as pl

Column: TypeAlias = "list[Any] | np.ndarray[Any, Any] | pl.Series"

_MOST_COLUMNS = 10_000
# Past this, a floating-point number has lost digits.
_EXACT_INTEGERS = 2**53
_INTEGER = r"^(?:0|-?[1-9][0-9]{0,17})$"
_AMBIGUOUS = "whose separator could mark decimals or thousands. Write it as 1234 or as 1.2340."


def column_name(header: str) -> str:
    """Spell a header the way the contract does: `Next State` is `next_state`."""
    return re.sub(r"[\s_-]+", "_", header.strip().lower())


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are converted when asked for, since only the reader knows that `007` is a label."""

    columns: Mapping[str, Column]
    # For a file: the row in which each record stands, and what its cells show of its decimal mark.
    file_rows: IntArray | None = None
    decimal_mark: DecimalMark = None
    may_use_commas: bool = False

    @classmethod
    def parse(cls, data: Any) -> "Table":
        """Accept a list of row objects, or a mapping of equal-length columns."""
        if isinstance(data, Table):
            return data
        if isinstance(data, list):
            data = _transpose(data)
        if not isinstance(data, Mapping):
            raise InputError('Should be a list of rows, an object of columns, or {"dataset": id}')
        if "dataset" in data and len(data) == 1:
            raise InputError("Should be the id that POST /v1/datasets returned", "/dataset")
        columns = {column_name(str(name)): _column(cells, name) for name, cells in data.items()}
        if len(columns) < len(data):
            raise InputError("Two columns have the same name, apart from case or spaces. Rename one.")
        if len({len(cells) for cells in columns.values()}) > 1:
            lengths = ", ".join(
                f"{quote(name)} has {len(cells)}" for name, cells in list(columns.items())[:8]
            )
            raise InputError(f"Columns should be of equal length, but {lengths}.")
        return cls(columns)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Give columns their usual names, where no column has that name already."""
        usual = {old: new for old, new in names.items() if new not in self}
        return replace(self, columns={usual.get(name, name): cells for name, cells in self.columns.items()})

    def require(self, *names: str) -> None:
        missing = [name for name in names if name not in self]
        if missing:
            found = ", ".join(map(quote, list(self.columns)[:12])) or "none"
            raise InputError(f"The table needs the column {', '.join(map(quote, missing))}. It has: {found}.")

    def row_name(self, row: int) -> str:
        """Name a record as its author would: by the file's own row, or counting from 1."""
        return f"row {row + 1}" if self.file_rows is None else f"row {self.file_rows[row]} of the file"

    def cells(self, name: str) -> LabelArray:
        """Return a column as given, in an array of objects, with None for a blank."""
        self.require(name)
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            return column.astype(object)
        cells = column if isinstance(column, list) else column.to_list()
        return np.fromiter(cells, dtype=object, count=len(cells))

    def numbers(self, name: str, blank: float | None = None) -> FloatArray:
        """Return a column of finite numbers. An empty cell is an error, unless `blank` stands in for it."""
        numbers, faults = self.read_numbers(name)
        for row, fault in faults.items():
            raise InputError(f"In {self.row_name(row)}, {fault}")
        is_blank = np.isnan(numbers)
        if not is_blank.any():
            return numbers
        if blank is None:
            raise InputError(
                f"In {self.row_name(int(is_blank.argmax()))}, {quote(name)} is empty. Fill it in."
            )
        return np.where(is_blank, blank, numbers)

    def read_numbers(self, name: str) -> tuple[FloatArray, dict[int, str]]:
        """Return a column's numbers, NaN where a cell is blank or unreadable, and the faults by row."""
        self.require(name)
        column = self.columns[name]
        numbers = _plain_numbers(column)
        if numbers is not None and not np.isinf(numbers).any():
            return numbers, {}
        floats = {}
        if isinstance(column, list):
            # A true number is kept apart, since it says nothing of the decimal mark in the text beside it.
            floats = {row: c for row, c in enumerate(column) if isinstance(c, float) and math.isfinite(c)}
            column = [None if row in floats else cell for row, cell in enumerate(column)]
        text = _text(column)
        numbers, is_ambiguous = read_numbers(text, self.decimal_mark, self.may_use_commas)
        rows = np.flatnonzero(
            ~np.isfinite(numbers) & (text.str.strip_chars() != "").fill_null(False).to_numpy()
        )
        faults = {
            int(row): f"{quote(name)} is {quote(cell)}, "
            + (_AMBIGUOUS if is_ambiguous[row] else "which is not a finite number.")
            for row, cell in zip(rows, text.gather(rows), strict=True)
        }
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
        numbers[list(floats)] = list(floats.values())
        return numbers, faults

    def labels(self, name: str) -> Coded:
        """Return a column of labels, which are whole numbers or text, and never blank."""
        self.require(name)
        column = self.columns[name]
        if not isinstance(column, list | np.ndarray):
            if column.has_nulls() or not _fits_numpy(column):
                text = _text(column)
                for row in text.fill_null("").eq("").arg_true().head(1):
                    raise self._bad_label(name, row, None)
                return _encode_text(text)
            column = column.to_numpy()
        if isinstance(column, np.ndarray):
            if column.dtype.kind == "f" and _are_whole(column):
                column = column.astype(np.int64)
            if column.dtype.kind in "iu":
                return encode(column)
            column = column.tolist()
        if set(map(type, column)) <= {int, str}:
            coded = encode(column)
            if "" not in coded.labels.tolist():
                return coded
        return encode([self._label(name, row, cell) for row, cell in enumerate(column)])

    def plain(self) -> dict[str, Any]:
        return {
            name: c if isinstance(c, list | np.ndarray) else c.to_list() for name, c in self.columns.items()
        }

    def _label(self, name: str, row: int, cell: Any) -> int | str:
        if isinstance(cell, str) and cell:
            return str(cell)
        is_whole = isinstance(cell, float) and abs(cell) < _EXACT_INTEGERS and cell % 1 == 0
        if is_whole or (isinstance(cell, int | np.integer) and not isinstance(cell, bool)):
            return int(cell)
        if self.file_rows is not None and cell is not None:
            return str(cell)  # A workbook's 2.5 is the label that its CSV would give.
        raise self._bad_label(name, row, cell)

    def _bad_label(self, name: str, row: int, cell: object) -> InputError:
        shown = "empty" if cell is None or cell == "" else quote(cell)
        return InputError(f"In {self.row_name(row)}, {quote(name)} is {shown}. Give text or a whole number.")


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


def _plain_numbers(column: Column) -> FloatArray | None:
    if isinstance(column, list):
        if set(map(type, column)) <= {int, float, type(None)}:
            with suppress(OverflowError):
                return np.array(column, dtype=np.float64)
        return None
    if isinstance(column, np.ndarray):
        return column.astype(np.float64, copy=False) if column.dtype.kind in "iuf" else None
    return column.cast(float).to_numpy() if column.dtype.is_numeric() else None


def _are_whole(numbers: FloatArray) -> bool:
    return bool((np.abs(numbers) < _EXACT_INTEGERS).all() and (numbers == np.rint(numbers)).all())


def _fits_numpy(column: "pl.Series") -> bool:
    import polars as pl

    return column.dtype.is_numeric() and column.dtype not in (pl.Decimal, pl.Int128, pl.UInt128)


def _text(column: Column) -> "pl.Series":
    import polars as pl

    if isinstance(column, pl.Series):
        with suppress(pl.exceptions.PolarsError):  # Polars cannot spell durations, or bytes that are no text.
            return column.cast(pl.String)
    return pl.Series([None if cell is None else str(cell) for cell in column], dtype=pl.String)


def _encode_text(text: "pl.Series") -> Coded:
    import polars as pl

    distinct = text.unique(maintain_order=True)
    codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int32)
    if distinct.str.contains(_INTEGER).all():
        return Coded(distinct.cast(pl.Int64).to_numpy(), codes)
    return Coded(distinct.to_numpy(), codes)


def _table_schema(source: Any, handler: Any) -> core_schema.CoreSchema:
    def parse(data: Any, parse_reference: Any) -> Any:
        is_reference = isinstance(data, dict) and isinstance(data.get("dataset"), str)
        return (
            parse_reference(data) if is_reference or isinstance(data, DatasetReference) else Table.parse(data)
        )

    dump = core_schema.plain_serializer_function_ser_schema(
        lambda table: table.plain() if isinstance(table, Table) else table.model_dump()
    )
    reference = handler.generate_schema(DatasetReference)
    return core_schema.no_info_wrap_validator_function(parse, reference, serialization=dump)


def _table_json_schema(schema: Any, handler: Any) -> dict[str, Any]:
    rows = {"type": "array", "items": {"type": "object", "additionalProperties": True}}
    columns = {"type": "object", "additionalProperties": {"type": "array", "items": {}}}
    return {"anyOf": [rows, columns, handler(schema["schema"])]}


# The type of a spec's field. The service replaces a `DatasetReference` by its table before a solver runs.
TableField = Annotated[Table | DatasetReference, GetPydanticSchema(_table_schema, _table_json_schema)]


def loaded(table: Table | DatasetReference) -> Table:
    if isinstance(table, DatasetReference):
        raise InputError("Only the service holds datasets. In the library, pass rows or columns.")
    return table
