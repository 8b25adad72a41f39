"""Labels of states, actions and the like: text or integers, where `1`, `"1"` and `"1.0"` are one."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count, repeat
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import IntArray, LabelArray, as_labels

Label = Annotated[int, Field(ge=-(2**63), lt=2**63)] | str

# How pandas and `numpy.savetxt` write a whole number. `1.10` and `1.1` stay apart: they may be versions.
WHOLE_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})\.0+|-?[0-9]\.[0-9]{6,18}e\+(?:0[0-9]|1[0-4])")


def plain_label(label: object) -> str:
    """Return the text by which labels are compared."""
    text = str(label)
    is_whole = "." in text and WHOLE_DECIMAL.fullmatch(text) and float(text).is_integer()
    return str(int(float(text))) if is_whole else text


class Coded(NamedTuple):
    """A column of labels: row i holds `labels[codes[i]]`, and labels come in order of first appearance."""

    labels: LabelArray
    codes: IntArray


def encode(column: LabelArray | Sequence[Any]) -> Coded:
    if isinstance(column, np.ndarray) and _are_integers(column):
        return _encode_integers(column)
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    distinct, codes = number_cells(cells)
    if set(map(type, distinct)) == {str} and "." not in "".join(distinct):
        return Coded(np.array(distinct, dtype=object), codes)
    texts, text_codes = number_cells(list(map(plain_label, distinct)))
    first_spellings = [distinct[code] for code in np.unique(text_codes, return_index=True)[1].tolist()]
    # An integer past 64 bits could not be stored, and its text is the same label.
    labels = [
        text if isinstance(label, int) and not -(2**63) <= label < 2**63 else label
        for text, label in zip(texts, first_spellings, strict=True)
    ]
    return Coded(as_labels(labels), text_codes[codes])


def number_cells(cells: Sequence[Any]) -> tuple[list[Any], IntArray]:
    """Return the distinct cells in order of first appearance, and each cell's index among them."""
    code_of: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(code_of.__getitem__, cells), dtype=np.int32, count=len(cells))
    return list(code_of), codes


def _are_integers(array: LabelArray) -> bool:
    """Whether there are labels, and all fit in 64 bits with a sign."""
    return len(array) > 0 and (array.dtype.kind == "i" or (array.dtype.kind == "u" and array.max() < 2**63))


def _span(integers: IntArray) -> int:
    """Return the length of an array that these could index, or 0 if it would be mostly empty."""
    high = int(integers.max())
    return high + 1 if high <= 4 * len(integers) and integers.min() >= 0 else 0


def _encode_integers(column: IntArray) -> Coded:
    if span := _span(column):
        slots = column
    else:
        distinct, slots = np.unique(column, return_inverse=True)
        span = len(distinct)
    first_rows = np.full(span, len(column), dtype=np.int32)
    np.minimum.at(first_rows, slots, np.arange(len(column), dtype=np.int32))
    first_rows = np.sort(first_rows[first_rows < len(column)])
    code_of = np.empty(span, dtype=np.int32)
    code_of[slots[first_rows]] = np.arange(len(first_rows))
    return Coded(column[first_rows].astype(np.int64), code_of[slots])


class LabelIndex:
    """Finds labels among distinct ones. Build it once and keep it: the first look-up indexes them."""

    def __init__(self, labels: LabelArray) -> None:
        self.labels = labels

    def find(self, wanted: LabelArray | Sequence[Any]) -> IntArray:
        """Return the position of each wanted label, or -1."""
        if isinstance(wanted, np.ndarray) and _are_integers(wanted) and self._has_integers:
            integers = wanted.astype(np.int64, copy=False)
            positions = self._likely_positions(integers)
            return np.where(self.labels[positions] == integers, positions, -1)
        cells = wanted.tolist() if isinstance(wanted, np.ndarray) else wanted
        positions = np.fromiter(map(self._by_text.get, map(str, cells), repeat(-1)), np.int64, len(cells))
        for index in np.flatnonzero(positions < 0).tolist():
            positions[index] = self._by_plain_text.get(plain_label(cells[index]), -1)
        return positions

    def _likely_positions(self, integers: IntArray) -> IntArray:
        """Return where each integer stands if it is a label, and any position if it is not."""
        if len(self._by_integer):
            return self._by_integer.take(integers, mode="clip")
        ordered, order = self._sorted
        return order.take(ordered.searchsorted(integers), mode="clip")

    @cached_property
    def _has_integers(self) -> bool:
        return _are_integers(self.labels)

    @cached_property
    def _by_integer(self) -> IntArray:
        positions = np.zeros(_span(self.labels), dtype=np.int64)
        if len(positions):
            positions[self.labels] = np.arange(len(self.labels))
        return positions

    @cached_property
    def _sorted(self) -> tuple[IntArray, IntArray]:
        order = np.argsort(self.labels)
        return self.labels[order].astype(np.int64), order

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return dict(zip(map(str, self.labels.tolist()), count()))

    @cached_property
    def _by_plain_text(self) -> dict[str, int]:
        return dict(zip(map(plain_label, self._by_text), self._by_text.values(), strict=True))
