"""Tables: named columns, whether they came as JSON, as arrays, as a data frame or from a file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from solvers.core import columns as raw
from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.cells import DecimalMark, currencies, read_numbers
from solvers.core.columns import Column
from solvers.core.errors import InputError, listed, quote
from solvers.core.headers import column_name
from solvers.core.labels import Coded, encode
from solvers.core.sources import Source
from solvers.core.spec import DatasetReference

_SPACERS = str.maketrans("", "", "_.[]")
_AMBIGUOUS = "whose separator could mark decimals or thousands. Write it as 1234 or as 1.2340."


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are converted when asked for, since only the reader knows that `007` is a label.

    Asking for a column notes it in `source`, from which a result learns what served as what.
    """

    columns: Mapping[str, Column]
    # For a file: the row in which each record stands, and what its cells show of its decimal mark.
    file_rows: IntArray | None = None
    decimal_mark: DecimalMark = None
    may_use_commas: bool = False
    # Each column's header as its author typed it, where that is not its name.
    headers: Mapping[str, str] = field(default_factory=dict)
    # Shared by all the tables that are made from one.
    source: Source = field(default_factory=Source)

    @classmethod
    def parse(cls, data: Any) -> "Table":
        """Accept a list of row objects, a mapping of equal-length columns, or a data frame."""
        if isinstance(data, Table):
            return data
        given = raw.columns_of(data)
        if len({len(cells) for _, cells in given}) > 1:
            lengths = ", ".join(f"{quote(column_name(name))} has {len(cells)}" for name, cells in given[:8])
            raise InputError(f"Columns should be of equal length, but {lengths}.")
        table = cls.headed(given)
        if raw.is_frame(data):
            from solvers.core.units import with_plain_names

            return with_plain_names(table)
        if table.source.repeated:
            raise InputError("Two columns have the same name, apart from case or spaces. Rename one.")
        return table

    @classmethod
    def headed(cls, given: Sequence[tuple[str, Column]], **fields: Any) -> Self:
        """Name columns after their headers. A second `Bid` becomes `Bid.1`, as it does in pandas."""
        columns: dict[str, Column] = {}
        headers: dict[str, str] = {}
        repeats: dict[str, int] = {}
        for typed, cells in given:
            first = name = column_name(typed)
            header = typed
            while name in columns:
                repeats[first] = repeats.get(first, 0) + 1
                name, header = f"{first}.{repeats[first]}", f"{typed}.{repeats[first]}"
            columns[name], headers[name] = cells, header
        repeated = {headers[name] for name in repeats}
        source = Source(repeated=repeated, numbers_file_rows="file_rows" in fields)
        return cls(columns, headers=headers, source=source, **fields)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def has_any(self, *names: str) -> bool:
        return any(name in self.columns for name in names)

    def header(self, name: str) -> str:
        return self.headers.get(name, name)

    def unread(self) -> list[str]:
        """Return the names of the columns that nothing has asked for yet."""
        used = set(self.source.roles.values())
        return [name for name in self.columns if self.header(name) not in used]

    def unnoted(self) -> Self:
        """Return the table for a look at its cells that does not count as reading them."""
        return replace(self, source=Source(numbers_file_rows=self.source.numbers_file_rows))

    def preview(self, count: int) -> Self:
        """Return the first rows, for such a look."""
        return self.unnoted().take(np.arange(min(len(self), count)))

    def selected(self, names: Mapping[str, str]) -> Self:
        """Return the table whose column `new` is this one's `names[new]`."""
        columns = {new: self.columns[old] for new, old in names.items()}
        return replace(self, columns=columns, headers={new: self.header(old) for new, old in names.items()})

    def without(self, *names: str) -> Self:
        return self.selected({name: name for name in self.columns if name not in names})

    def with_column(self, name: str, cells: Column, origin: str) -> Self:
        """Add or replace a column, whose cells were worked out from those of the column `origin`."""
        headers = {**self.headers, name: self.header(origin)}
        return replace(self, columns={**self.columns, name: cells}, headers=headers)

    def find(self, alias: str) -> str | None:
        """Return the name of the column that is spelled so, apart from underscores, dots and brackets."""
        return alias if alias in self else self._by_letters.get(alias.translate(_SPACERS))

    @cached_property
    def _by_letters(self) -> dict[str, str]:
        return {name.translate(_SPACERS): name for name in self.columns}

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Give columns their usual names, unless a column or the map has them. The first alias wins."""
        usual: dict[str, str] = {}
        for alias, new in names.items():
            if not (new in self or new in self.source.map or new in usual.values()) and (
                old := self.find(alias)
            ):
                usual.setdefault(old, new)
        return self.selected({usual.get(name, name): name for name in self.columns}) if usual else self

    def mapped(self, headers: Mapping[str, str | None]) -> Self:
        """Apply a dataset's map, which gives the header of the column to serve under each name, or none."""
        known = {name: name for name in self.columns} | {column_name(h): n for n, h in self.headers.items()}
        chosen: dict[str, str] = {}
        for role, header in headers.items():
            if header is None:
                continue
            if (name := known.get(column_name(header))) is None:
                found = listed([self.header(name) for name in self.columns])
                raise InputError(f"The file has no column {quote(header)}. It has: {found}.", "/columns")
            chosen[column_name(role)] = name
            if self.header(name) in self.source.repeated and f"{name}.1" in self:
                chosen[f"{column_name(role)}.1"] = f"{name}.1"
        self.source.is_dataset = True
        for role in map(column_name, headers):
            self.source.map[role] = self.header(chosen[role]) if role in chosen else None
        names: dict[str, str] = {}
        for name in self.columns:
            roles = [role for role, old in chosen.items() if old == name]
            if not roles and name in self.source.map:
                self.source.set_aside.append(self.header(name))
            else:
                names |= dict.fromkeys(roles or [name], name)
        return self.selected(names)

    def take(self, rows: IntArray | BoolArray) -> Self:
        """Return some of the rows, which errors still name as they were numbered."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = {name: raw.gather(cells, rows) for name, cells in self.columns.items()}
        return replace(
            self, columns=columns, file_rows=rows + 1 if self.file_rows is None else self.file_rows[rows]
        )

    def require(self, *wanted: str | tuple[str, ...], remedy: str = "", taken: Sequence[str] = ()) -> None:
        """Refuse the table for all the columns that it lacks. Any one name of a tuple will do.

        The columns that are `taken` for something else are not suggested in their place.
        """
        choices = [(names,) if isinstance(names, str) else names for names in wanted]
        if missing := [names for names in choices if not any(name in self for name in names)]:
            known = {*taken, *(name for names in choices for name in names)}
            spare = [self.header(name) for name in self.unread() if name not in known]
            raise self.source.lacks(
                missing, list(dict.fromkeys(map(self.header, self.columns))), spare, remedy
            )

    def row_name(self, row: int) -> str:
        """Name a record as its author would: by the file's own row, or counting from 1."""
        number = row + 1 if self.file_rows is None else self.file_rows[row]
        return f"row {number} of the file" if self.source.numbers_file_rows else f"row {number}"

    def column(self, name: str) -> Column:
        """Return a column as it is held, and note that it served as `name`."""
        self.require(name)
        self.source.note(name, self.header(name))
        return self.columns[name]

    def cells(self, name: str) -> LabelArray:
        """Return a column as given, in an array of objects, with None for a blank."""
        column = self.column(name)
        if isinstance(column, np.ndarray):
            return column.astype(object)
        return np.fromiter(raw.as_list(column), dtype=object, count=len(column))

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

    def read_numbers(self, name: str, ratios: bool = True) -> tuple[FloatArray, dict[int, str]]:
        """Return a column's numbers, NaN where a cell is blank or unreadable, and the faults by row.

        Without `ratios`, `1/3` is a fault: among expiries or strikes it would be a date or a spread.
        """
        column = self.column(name)
        numbers = raw.plain_numbers(column)
        if numbers is not None and not np.isinf(numbers).any():
            return numbers, {}
        floats = {}
        if isinstance(column, list):
            # A true number is kept apart, since it says nothing of the decimal mark in the text beside it.
            floats = {row: c for row, c in enumerate(column) if isinstance(c, float) and math.isfinite(c)}
            column = [None if row in floats else cell for row, cell in enumerate(column)]
        text = raw.as_text(column)
        if name in ("cost", "reward") and len(signs := currencies(text)) > 1:  # These are added up.
            raise InputError(f"{quote(name)} mixes the currencies {listed(signs)}. Convert them to one.")
        numbers, is_ambiguous = read_numbers(text, self.decimal_mark, self.may_use_commas, ratios)
        rows = np.flatnonzero(~np.isfinite(numbers))
        faults = {
            row: f"{quote(name)} is {quote(cell)}, "
            + (_AMBIGUOUS if is_ambiguous[row] else "which is not a finite number.")
            for row, cell in zip(rows.tolist(), text.gather(rows), strict=True)
            if cell and not cell.isspace()
        }
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
        numbers[list(floats)] = list(floats.values())
        return numbers, faults

    def labels(self, name: str) -> Coded:
        """Return a column of labels, which are whole numbers or text, and never blank."""
        column = self.column(name)
        if not isinstance(column, list | np.ndarray):
            if not raw.fits_numpy(column):
                coded = raw.encode_text(column)
                for code in np.flatnonzero(coded.labels == "") if coded.labels.dtype == object else ():
                    raise self._bad_label(name, int(np.argmax(coded.codes == code)), None)
                return coded
            column = column.to_numpy()
        if isinstance(column, np.ndarray):
            if column.dtype.kind == "f" and raw.are_whole(column):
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
        return {name: c if isinstance(c, np.ndarray) else raw.as_list(c) for name, c in self.columns.items()}

    def _label(self, name: str, row: int, cell: Any) -> int | str:
        if isinstance(cell, str) and cell:
            return str(cell)
        is_whole = isinstance(cell, float) and abs(cell) < raw.EXACT_INTEGERS and cell % 1 == 0
        if is_whole or (isinstance(cell, int | np.integer) and not isinstance(cell, bool)):
            return int(cell)
        if self.source.numbers_file_rows and cell is not None:
            return str(cell)  # A workbook's 2.5 is the label that its CSV would give.
        raise self._bad_label(name, row, cell)

    def _bad_label(self, name: str, row: int, cell: object) -> InputError:
        shown = "empty" if cell is None or cell == "" else quote(cell)
        return InputError(f"In {self.row_name(row)}, {quote(name)} is {shown}. Give text or a whole number.")


def is_table(value: object) -> bool:
    """Whether a field that may also be a list or an object was given as a table of some other kind."""
    return isinstance(value, Table | DatasetReference) or raw.is_frame(value)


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
