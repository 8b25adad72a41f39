"""The names that a contract's formulas see, and their values on a date.

A call of `bond(T)` is read as one more name, whose value the market works out when a formula first needs it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.formulas import Formula
from solvers.formulas.nodes import Node, Shape, dependence, fold, walk
from solvers.markets.dates import SAME_TIME

_CALL = re.compile(r"(?<![\w.])bond\s*\(")


class Seen(dict[str, Any]):
    """Values by name, some of which are worked out on demand."""

    work_out: Callable[["Seen", str], Any]

    def __missing__(self, name: str) -> Any:
        self[name] = self.work_out(self, name)
        return self[name]


class Scope:
    def __init__(self, shapes: Mapping[str, Shape], parameters: Mapping[str, FloatArray], has_bonds: bool):
        self.shapes, self._parameters, self._has_bonds = {**shapes, "t": (), "i": ()}, parameters, has_bonds
        # The maturities of each name that stands for a call of `bond`.
        self.maturities: dict[str, Formula] = {}
        # The values, by date, of each name that `tabulated` made.
        self.tables: dict[str, FloatArray] = {}
        self._call_names: dict[str, str] = {}
        self._constants: list[FloatArray] = []

    def parse(self, text: object, pointer: str, *more: str, shape: Shape | None = ()) -> Formula:
        """Read a formula or a number, which may also see the numbers named in `more`."""
        text = str(text)
        while self._has_bonds and (calls := list(_CALL.finditer(text))):
            text = self._without_call(text, calls[-1], pointer)
        shapes = self.shapes | dict.fromkeys(more, ())
        formula = Formula.parse(text, shapes, self._parameters, shape=shape, pointer=pointer)
        self._constants += [np.ravel(node.detail) for node in walk(formula.root) if node.is_constant]
        return formula

    def snapped(self, times: FloatArray) -> FloatArray:
        """Move each time onto any number in the formulas that differs from it only by rounding."""
        numbers = np.unique(np.concatenate([[np.inf], *self._constants]))
        nearest = numbers[np.searchsorted(numbers, times - SAME_TIME)]
        return np.where(nearest < times + SAME_TIME, nearest, times)

    def tabulated(self, formula: Formula, dates: Mapping[str, FloatArray]) -> Formula:
        """Put a name in place of each number that the date alone settles, such as `k[i]`."""
        varies = dependence(formula.root, formula.names - dates.keys())

        def visit(node: Node, operands: list[Node]) -> Node:
            if varies[node] or node.shape or not operands:
                return replace(node, operands=tuple(operands))
            name = f"by date {len(self.tables)}"
            self.tables[name] = np.broadcast_to(
                formula.part(node).evaluate_unchecked(dates), dates["t"].shape
            )
            return Node("name", (), (), name)

        return formula.part(fold(formula.root, visit)[formula.root])

    def _without_call(self, text: str, call: re.Match[str], pointer: str) -> str:
        """Put a name in the call's place. Every character keeps its position, for errors."""
        depths = np.cumsum([(letter == "(") - (letter == ")") for letter in text[call.end() :]])
        if -1 not in depths:
            raise InputError(f"At character {call.end()}: this bracket is never closed.", pointer)
        end = call.end() + int(np.argmax(depths == -1))
        argument = text[call.end() : end]
        if argument not in self._call_names:
            maturities = self.parse(" " * call.end() + argument, pointer, shape=None)
            if len(maturities.shape) > 1:
                raise InputError(f"At character {call.end()}: bond takes a number or a vector.", pointer)
            name = self._call_names[argument] = f"bond_{len(self._call_names)}"
            if name in self.shapes or name in self._parameters:
                raise InputError(f"The name '{name}' is kept for calls of bond. Rename yours.", pointer)
            self.maturities[name], self.shapes[name] = maturities, maturities.shape
        return (
            text[: call.start()] + self._call_names[argument].ljust(end + 1 - call.start()) + text[end + 1 :]
        )
