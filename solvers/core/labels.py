"""Labels of states, actions and the like: strings or integers, where `1` and `"1"` are the same."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import IntArray, LabelArray, as_labels

Label = Annotated[int, Field(ge=-(2**63), lt=2**63)] | str


class Coded(NamedTuple):
    """A column of labels: row i holds `labels[codes[i]]`, and labels come in order of first appearance."""

    labels: LabelArray
    codes: IntArray


def encode(column: LabelArray | Sequence[Any]) -> Coded:
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu" and len(column) and column.max() < 2**63:
        return _encode_integers(column)
    cells = column.tolist() if isinstance(column, np.ndarray) else column
    code_of = dict.fromkeys(cells, 0)
    first_spelling: dict[str, tuple[int, Any]] = {}
    for cell in code_of:
        code_of[cell] = first_spelling.setdefault(str(cell), (len(first_spelling), cell))[0]
    codes = np.fromiter(map(code_of.__getitem__, cells), dtype=np.int32, count=len(cells))
    # An integer past 64 bits could not be stored, and its text is the same label.
    labels = [
        text if isinstance(label, int) and not -(2**63) <= label < 2**63 else label
        for text, (_, label) in first_spelling.items()
    ]
    return Coded(as_labels(labels), codes)


def _encode_integers(column: IntArray) -> Coded:
    low, high = int(column.min()), int(column.max())
    if low >= 0 and high <= 4 * len(column):
        candidates, slots = np.arange(high + 1), column  # Dense enough to index by, with no sort.
    else:
        candidates, slots = np.unique(column, return_inverse=True)
    first_row = np.full(len(candidates), len(column), dtype=np.int32)
    np.minimum.at(first_row, slots, np.arange(len(column), dtype=np.int32))
    order = np.argsort(first_row, kind="stable")[: np.count_nonzero(first_row < len(column))]
    code_of = np.empty(len(candidates), dtype=np.int32)
    code_of[order] = np.arange(len(order))
    return Coded(candidates[order].astype(np.int64), code_of[slots])


class LabelIndex:
    """Finds labels among distinct ones. Build it once and keep it: the first look-up indexes them."""

    def __init__(self, labels: LabelArray) -> None:
        self.labels = labels

    def find(self, wanted: LabelArray | Sequence[Any]) -> IntArray:
        """Return the position of each wanted label, or -1."""
        is_integer = isinstance(wanted, np.ndarray) and wanted.dtype.kind in "iu"
        if is_integer and self.labels.dtype.kind in "iu" and len(self.labels):
            slots = np.searchsorted(self._sorted[0], wanted).clip(max=len(self.labels) - 1)
            return np.where(self._sorted[0][slots] == wanted, self._sorted[1][slots], -1)
        cells = wanted.tolist() if isinstance(wanted, np.ndarray) else wanted
        return np.array([self._by_text.get(str(cell), -1) for cell in cells], dtype=np.int64)

    @cached_property
    def _sorted(self) -> tuple[IntArray, IntArray]:
        order = np.argsort(self.labels, kind="stable")
        return self.labels[order], order

    @cached_property
    def _by_text(self) -> dict[str, int]:
        return {str(label): position for position, label in enumerate(self.labels.tolist())}
