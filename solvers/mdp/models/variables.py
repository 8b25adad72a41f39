"""The variables in a formula model's labels, such as `stock=3,due[0]=1,due[1]=0`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from solvers.core.arrays import FloatArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.headers import column_name
from solvers.core.tables import Table

NUMBER = r"-?[0-9]{1,15}(?:\.[0-9]+)?(?:e[-+][0-9]+)?"
LARGEST_WHOLE = 1e12
_ENTRY = re.compile(rf"([^\W\d]\w*(?:\[\d+\])?)={NUMBER}")


def number_label(number: float) -> str:
    return str(int(number)) if abs(number) <= LARGEST_WHOLE and number % 1 == 0 else f"{number:.12g}"


@dataclass(frozen=True)
class Variables:
    entries: list[str]  # A name for each number: `stock`, or `due[0]`.

    @classmethod
    def of(cls, labels: LabelArray) -> Self | None:
        """Return the variables that the first label names, if it is of that form."""
        matches = [_ENTRY.fullmatch(part) for part in str(labels[0]).split(",")] if len(labels) else []
        entries = [match[1] for match in matches if match]
        return cls(entries) if 0 < len(set(entries)) == len(matches) else None

    def values(self, labels: LabelArray) -> FloatArray:
        """Return a row of entries for each label, or of NaN where it has other variables or none."""
        import polars as pl

        pattern = ",".join(pl.escape_regex(entry) + f"=({NUMBER})" for entry in self.entries)
        texts = pl.Series(list(map(str, labels.tolist())), dtype=pl.String)
        return texts.str.extract_groups(f"^{pattern}$").struct.unnest().cast(pl.Float64).to_numpy()

    def label(self, given: Any) -> str:
        """Spell an object of the variables, or a flat list of their entries."""
        sizes = {name: len(list(own)) for name, own in groupby(entry.split("[")[0] for entry in self.entries)}
        if not isinstance(given, Mapping):
            numbers = _spelled(given, len(self.entries), "")
        elif set(given) == set(sizes):
            numbers = [n for name, size in sizes.items() for n in _spelled(given[name], size, f"/{name}")]
        else:
            raise InputError(f"Should have the members {', '.join(map(quote, sizes))}.")
        return ",".join(f"{entry}={number}" for entry, number in zip(self.entries, numbers, strict=True))

    def labelled(self, table: Table, name: str) -> Table:
        """Spell a column of labels from its objects or, if it is missing, from the variables' columns."""
        own = [column_name(entry) for entry in self.entries]
        if name in table:
            cells, origin = table.columns[name], name
            if not isinstance(cells, list) or not any(isinstance(cell, Mapping | list) for cell in cells):
                return table
        elif all(entry in table for entry in own):
            numbers, origin = np.column_stack([table.numbers(entry, np.nan) for entry in own]), own[0]
            cells = [None if np.isnan(row).all() else row.tolist() for row in numbers]
        else:
            return table
        labels = []
        for row, cell in enumerate(cells):
            try:
                labels.append(self.label(cell) if isinstance(cell, Mapping | list) else cell)
            except InputError as error:
                raise InputError(f"In {table.row_name(row)}, the {name} is wrong. {error}") from None
        return table.with_column(name, labels, origin)


def as_label(given: Any, labels: LabelArray) -> int | str:
    """Take a label as it is, or the variables of one that is like these."""
    if isinstance(given, str):
        return given
    if isinstance(given, Mapping | list | tuple | np.ndarray):
        if variables := Variables.of(labels):
            return variables.label(given)
    elif _is_number(given) and given % 1 == 0:
        return int(given)
    raise InputError("Should be a label: text or a whole number. Only a formula model has variables.")


def _is_number(number: Any) -> bool:
    return isinstance(number, int | float | np.integer | np.floating) and not isinstance(number, bool)


def _spelled(given: Any, size: int, pointer: str) -> list[str]:
    numbers = given.tolist() if isinstance(given, np.ndarray) else given
    numbers = numbers if isinstance(numbers, list | tuple) else [numbers]
    if len(numbers) != size or not all(_is_number(number) and abs(number) < 1e308 for number in numbers):
        raise InputError("Should be a number." if size == 1 else f"Should be {size} numbers.", pointer)
    # A table's label may hold a longer whole number than a formula model's can.
    return [str(number) if isinstance(number, int) else number_label(number) for number in numbers]
