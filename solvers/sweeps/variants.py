"""A sweep's variants: the values of each, by pointer."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, get_args

import numpy as np
import orjson

from solvers.core.errors import InputError, located, pointer_to, quote
from solvers.core.headers import column_name
from solvers.core.limits import check_size
from solvers.core.tables import Table, loaded
from solvers.sweeps.pointers import Base, Place
from solvers.sweeps.request import MOST_POINTERS, SweepRequest

_LABEL_COLUMNS = ("id", "name")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}


class Variants:
    def __init__(self, base: Base, request: SweepRequest, mapped: Mapping[str, str | None]) -> None:
        """`mapped` is the map of columns with which a file of rows was read, as it was typed."""
        self.places: dict[str, Place] = {}
        self.columns: dict[str, list[Any]] = {}
        self.shape: list[int] | None = None
        self.ids: list[Any] | None = None
        if request.vary:
            for pointer in request.vary:
                with located("/vary" + pointer_to(pointer)):
                    self._locate(base, pointer, request.vary)
            self.columns, self.shape = request.vary, list(map(len, request.vary.values()))
            self.count = math.prod(self.shape)
        elif request.rows is not None:
            with located("/rows"):
                self._read(base, loaded(request.rows), mapped)
        numbers_a_row = sum(np.mean(list(map(_size, cells))) for cells in self.columns.values())
        check_size("result_values", self.count * float(numbers_a_row))

    def values(self, index: int) -> dict[str, Any]:
        if self.shape is None:
            return {
                pointer: cells[index] for pointer, cells in self.columns.items() if cells[index] is not None
            }
        values = dict.fromkeys(self.columns)
        for pointer, cells in reversed(self.columns.items()):
            index, position = divmod(index, len(cells))
            values[pointer] = cells[position]
        return values

    def _locate(self, base: Base, pointer: str, pointers: Mapping[str, Any]) -> None:
        place = base.locate(pointer, pointers)
        for other in (other for other, known in self.places.items() if known.steps == place.steps):
            raise InputError(f"{quote(pointer)} and {quote(other)} name the same place. Remove one.")
        self.places[pointer] = place

    def _read(self, base: Base, table: Table, mapped: Mapping[str, str | None]) -> None:
        self.count = len(table)
        check_size("variants", self.count)
        typed, names = {column_name(role): role for role in mapped}, {}
        for name in table.columns:
            # A unit, as in `/market/rate (%)`, has been applied to the cells.
            header = table.header(name).strip()
            header = typed.get(name) or (
                header if column_name(header) == name else re.split(r" ?[(\[%]", header)[0]
            )
            if name in _LABEL_COLUMNS and self.ids is None:
                self.ids = [_cell(cell) for cell in table.cells(name)]
            elif header.startswith("/") or not mapped:
                table.column(name)  # Two columns of one name are refused here.
                names[header] = name
        if not (self.count and 0 < len(names) <= MOST_POINTERS):
            raise InputError(
                f"Should hold a row, and from 1 to {MOST_POINTERS:,} columns that are JSON Pointers."
            )
        for pointer, name in names.items():
            self._locate(base, pointer, names)
            self.columns[pointer] = _typed(table, name, self.places[pointer])


def _typed(table: Table, name: str, place: Place) -> list[Any]:
    """Read a column as what its place takes. A cell that is not that stays as it is, to spoil its own row."""
    cells = [_cell(cell) for cell in table.cells(name)]
    kinds = {kind for kind in [*place.types, type(place.value)] if isinstance(kind, type)}
    words: dict[str, Any] = {
        word: word for kind in place.types for word in get_args(kind) if isinstance(word, str)
    }
    words |= _FLAGS if bool in kinds else {}
    is_text = [isinstance(cell, str) for cell in cells]
    if kinds & {int, float} and any(is_text):
        texts = [cell if text else None for cell, text in zip(cells, is_text, strict=True)]
        numbers = table.with_column(name, texts, name).read_numbers(name)[0].tolist()
        cells = [cell if number != number else number for cell, number in zip(cells, numbers, strict=True)]
    is_whole = int in kinds and float not in kinds

    def typed(cell: Any) -> Any:
        if isinstance(cell, float) and is_whole and cell % 1 == 0 and abs(cell) < 2**53:
            return int(cell)
        if isinstance(cell, str) and cell.startswith(("[", "{")):
            with suppress(orjson.JSONDecodeError):
                return orjson.loads(cell)
        return words.get(column_name(cell), cell) if isinstance(cell, str) else cell

    return list(map(typed, cells))


def _cell(cell: Any) -> Any:
    if isinstance(cell, np.generic | np.ndarray):
        cell = cell.tolist()
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, str):
        return cell.strip() or None
    return None if cell != cell else cell if isinstance(cell, int | float | list | dict | None) else str(cell)


def _size(value: Any) -> float:
    if isinstance(value, list | dict):
        return 1 + sum(map(_size, value.values() if isinstance(value, dict) else value))
    return 1 + len(value) / 16 if isinstance(value, str) else 1
