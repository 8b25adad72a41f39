"""Long tables in a result's JSON, written in blocks of rows so that one row can be read alone.

The outline of a document is that document with the place of each such table in its stead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from solvers.core.arrays import LazyRows, to_json
from solvers.core.labels import number_cells
from solvers.core.threads import blocks

BLOCK_CELLS = 2**14  # More would shorten the outline, and slow the reading of a row.
_PLACE = "Rows"  # Where a user names a result's members, none of them is a list.
_GAP = b"\0"  # No JSON holds this byte.


@dataclass(frozen=True)
class StoredRows(LazyRows):
    file: IO[bytes]
    dtype: str
    shape: list[int]
    block_rows: int
    offsets: list[int]  # Of the bracket or comma before each block, and of the closing bracket.

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, row: int) -> NDArray[Any]:
        block, within = divmod(row, self.block_rows)
        cells: NDArray[Any] = self._block(block)[within]
        return cells

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        whole = np.empty(self.shape, self.dtype)
        for block, rows in enumerate(blocks(len(self), self.block_rows)):
            whole[rows] = self._block(block)
        return whole

    def _block(self, block: int) -> NDArray[Any]:
        start, end = self.offsets[block : block + 2]
        self.file.seek(start + 1)
        rows = orjson.loads(b"[" + self.file.read(end - start - 1) + b"]")
        if self.dtype != "object":
            return np.array(rows, self.dtype)
        labels, codes = number_cells(list(chain.from_iterable(rows)))  # Equal labels share one object.
        return np.array(labels, dtype=object)[codes].reshape(len(rows), -1)


def write_by_rows(document: Any, file: IO[bytes]) -> orjson.Fragment:
    """Write a document as JSON, and return its outline."""
    tables = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.ndim >= 2 and value.size > 1000:
            tables.append(value)
            return orjson.Fragment(_GAP)
        return value

    outline = to_json(_replaced(document, set_aside)).split(_GAP)
    file.write(outline[0])
    for index, table in enumerate(tables, 1):
        place = _write_table(table, file)
        file.write(outline[index])
        outline[index] = to_json({_PLACE: place}) + outline[index]
    return orjson.Fragment(b"".join(outline))


def read_by_rows(outline: Any, file: IO[bytes], lazily: bool) -> Any:
    """Return the document, with each table as an array or, if `lazily`, still in the file."""

    def table(value: Any) -> Any:
        if not (isinstance(value, dict) and isinstance(value.get(_PLACE), list)):
            return value
        rows = StoredRows(file, *value[_PLACE])
        return rows if lazily else np.asarray(rows)

    return _replaced(outline, table)


def _write_table(table: NDArray[Any], file: IO[bytes]) -> list[Any]:
    block_rows, offsets = max(BLOCK_CELLS // table[0].size, 1), [file.tell()]
    for rows in blocks(len(table), block_rows):
        file.write((b"," if rows.start else b"[") + to_json(table[rows])[1:-1])
        offsets.append(file.tell())
    file.write(b"]")
    return [table.dtype.name, table.shape, block_rows, offsets]


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    value = replace(value)
    if isinstance(value, dict):
        return {name: _replaced(member, replace) for name, member in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_replaced(item, replace) for item in value]
    return value
