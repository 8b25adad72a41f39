"""Reads a formula's text into a tree. Python's parser supplies the grammar; nothing is ever executed."""

import ast
import difflib
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import pairwise

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.formulas.building import Builder, fault_at
from solvers.formulas.nodes import REDUCTIONS, Node, Shape, describe, walk

LONGEST_TEXT = 4_000
DEEPEST_NESTING = 120

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
}
_OF_ONE_VALUE = ["abs", "exp", "log", "sqrt", "floor", "ceil", "sin", "cos", "tanh"]
_ARGUMENT_COUNTS = dict.fromkeys([*_OF_ONE_VALUE, *sorted(REDUCTIONS)], 1) | {"where": 3, "clip": 3}
_STRAY_CHARACTER = re.compile(r"[^\w +\-*/%@<>=!&|()\[\],.:]")
# A number that runs into a word, as in `2x`.
_GLUED_NUMBER = re.compile(r"(?<!\w)\d[\d_.]*+(?:[eE][+-]?\d[\d_]*+)?+[^\W\d]")


def read(text: str, shapes: Mapping[str, Shape], parameters: Mapping[str, FloatArray]) -> Node:
    if len(text) > LONGEST_TEXT:
        raise InputError(
            f"A formula may have at most {LONGEST_TEXT:,} characters. Use vectors to shorten it."
        )
    line = re.sub(r"\s", " ", text)
    if stray := _STRAY_CHARACTER.search(line):
        advice = "Write a power with '**'." if stray[0] == "^" else "Remove it."
        raise fault_at(stray.start() + 1, f"{stray[0]!a} has no meaning in a formula. {advice}")
    if glued := _GLUED_NUMBER.search(line):
        raise fault_at(glued.start() + 1, "an operator is missing after this number. Write 2 * x, not 2x.")
    reader = _Reader(line, shapes, parameters)
    try:
        tree = ast.parse(line.lstrip(), mode="eval")
    except SyntaxError as error:
        position = reader.indent + error.offset if error.offset else len(line) + 1
        raise fault_at(position, f"this is not an expression ({error.msg[:80]}).") from None
    except (RecursionError, MemoryError):
        raise fault_at(1, "the formula is nested too deeply. Simplify it.") from None
    root = reader.read(tree.body)
    for node in walk(root):
        if node.is_constant and not np.isfinite(node.detail).all():
            raise fault_at(node.position, "this overflows or is undefined: it is not a finite number.")
    return root


def _choices(name: str, known: Iterable[str]) -> str:
    known = list(known)
    close = difflib.get_close_matches(name[:60], known, n=1)
    listed = ", ".join(known[:20]) or "none"
    return f"Did you mean {quote(close[0])}?" if close else f"Those known here are: {listed}."


class _Reader:
    def __init__(self, line: str, shapes: Mapping[str, Shape], parameters: Mapping[str, FloatArray]) -> None:
        self.indent = len(line) - len(line.lstrip())
        self._bytes = line.lstrip().encode()
        self._shapes = shapes
        self._parameters = parameters
        self._build = Builder()
        self._depth = 0

    def read(self, tree: ast.expr) -> Node:
        position = self.indent + len(self._bytes[: tree.col_offset].decode()) + 1
        self._depth += 1
        if self._depth > DEEPEST_NESTING:
            raise fault_at(
                position, f"the formula is nested over {DEEPEST_NESTING} deep. Use vectors and sum."
            )
        node = self._convert(tree, position)
        self._depth -= 1
        return node

    def _convert(self, tree: ast.expr, position: int) -> Node:
        match tree:
            case ast.Constant(value=int() | float() as number):
                return self._build.constant(number if number <= sys.float_info.max else np.inf, position)
            case ast.Name(id=name):
                return self._name(name, position)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.read(tree.operand)
            case ast.UnaryOp():
                return self._operator(tree.op, [self.read(tree.operand)], position)
            case ast.BinOp(op=ast.MatMult()):
                return self._build.product(self.read(tree.left), self.read(tree.right), position)
            case ast.BinOp():
                return self._operator(tree.op, [self.read(tree.left), self.read(tree.right)], position)
            case ast.BoolOp():
                return self._chain(_OPERATORS[type(tree.op)], map(self.read, tree.values), position)
            case ast.Compare():
                pairs = zip(tree.ops, pairwise(map(self.read, [tree.left, *tree.comparators])), strict=True)
                tests = [self._operator(operator, list(pair), position) for operator, pair in pairs]
                return self._chain("logical_and", tests, position)
            case ast.IfExp():
                parts = [self.read(part) for part in (tree.test, tree.body, tree.orelse)]
                return self._build.elementwise("where", parts, position)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, tree.args, position)
            case ast.List(elts=[_, *_]):
                return self._list(tree.elts, position)
            case ast.Subscript():
                indices = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
                return self._subscript(self.read(tree.value), indices, position)
        part = self._bytes[tree.col_offset : tree.end_col_offset].decode()
        raise fault_at(
            position,
            f"{quote(part)} is not allowed. A formula holds numbers, names, arithmetic, comparisons, "
            "lists, indexing and calls such as max(x, 0).",
        )

    def _name(self, name: str, position: int) -> Node:
        if name in self._parameters:
            return self._build.constant(self._parameters[name], position)
        if name in self._shapes:
            return self._build.make("name", [], self._shapes[name], position, name)
        choices = _choices(name, [*self._shapes, *self._parameters])
        raise fault_at(position, f"the name {quote(name)} is unknown. {choices}")

    def _operator(self, operator: ast.AST, operands: list[Node], position: int) -> Node:
        if type(operator) not in _OPERATORS:
            raise fault_at(position, "this operator is not allowed. Use + - * / // % ** @ or a comparison.")
        # Python would read `x > 0 & y > 0` as `x > (0 & y) > 0`.
        if isinstance(operator, ast.BitAnd | ast.BitOr) and not all(o.is_condition for o in operands):
            raise fault_at(position, "'&' and '|' join comparisons in brackets. Write 'and' or 'or'.")
        return self._build.elementwise(_OPERATORS[type(operator)], operands, position)

    def _chain(self, operation: str, operands: Iterable[Node], position: int) -> Node:
        """Combine operands by halves, so that a long chain makes a shallow tree."""
        operands = list(operands)
        if len(operands) == 1:
            return operands[0]
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        return self._build.elementwise(
            operation, [self._chain(operation, h, position) for h in halves], position
        )

    def _call(self, name: str, arguments: list[ast.expr], position: int) -> Node:
        if name not in _ARGUMENT_COUNTS:
            raise fault_at(
                position, f"the function {quote(name)} is unknown. {_choices(name, _ARGUMENT_COUNTS)}"
            )
        operands = [self.read(argument) for argument in arguments]
        if name in ("min", "max") and len(operands) > 1:
            return self._chain(f"{name}imum", operands, position)
        if len(operands) != (count := _ARGUMENT_COUNTS[name]):
            raise fault_at(position, f"{name} takes {count} value{'s' * (count > 1)}, not {len(operands)}.")
        if name == "clip":
            raised = self._chain("maximum", operands[:2], position)
            return self._chain("minimum", [raised, operands[2]], position)
        if name in REDUCTIONS:
            return self._build.reduction(name, operands[0], position)
        return self._build.elementwise(name, operands, position)

    def _list(self, items: list[ast.expr], position: int) -> Node:
        is_starred = [isinstance(item, ast.Starred) for item in items]
        pieces = [self.read(item.value if isinstance(item, ast.Starred) else item) for item in items]
        if [len(piece.shape) for piece in pieces] == is_starred:
            size = sum(piece.shape[0] if piece.shape else 1 for piece in pieces)
            return self._build.make("join", pieces, (size,), position)
        is_row = [len(piece.shape) == 1 and piece.shape == pieces[0].shape for piece in pieces]
        if all(is_row) and all(piece.is_constant for piece in pieces) and not any(is_starred):
            return self._build.constant([piece.detail for piece in pieces], position)
        raise fault_at(
            position,
            "a list holds numbers and starred vectors, as in [*x[1:], a], or equal rows of constants.",
        )

    def _subscript(self, array: Node, indices: list[ast.expr], position: int) -> Node:
        if not 0 < len(indices) <= len(array.shape):
            raise fault_at(position, f"{describe(array.shape)} cannot be indexed in this way.")
        axis = 0
        for index in indices:
            before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
            chosen = self._index(index, length, position)
            kept = (len(range(length)[chosen]),) if isinstance(chosen, slice) else ()
            if isinstance(chosen, Node):
                array = self._build.make("look_up", [array, chosen], before + after, position, axis)
            else:
                detail = (*[slice(None)] * len(before), chosen, *[slice(None)] * len(after))
                array = self._build.make("slice", [array], before + kept + after, position, detail)
            axis += len(kept)
        return array

    def _index(self, tree: ast.expr, length: int, position: int) -> int | slice | Node:
        if isinstance(tree, ast.Slice):
            parts = tree.lower, tree.upper, tree.step
            ends = [_whole(self.read(part), position) if part else None for part in parts]
            if ends[2] == 0 or not range(length)[slice(*ends)]:
                raise fault_at(position, f"this slice picks none of the {length} entries.")
            return slice(*ends)
        node = self.read(tree)
        if not node.is_constant and not node.shape:
            return node
        if not -length <= (index := _whole(node, position)) < length:
            raise fault_at(position, f"the index {index} is outside the range from 0 to {length - 1}.")
        return index % length


def _whole(node: Node, position: int) -> int:
    if node.shape or not node.is_constant or not (abs(node.detail) < 2**31 and node.detail % 1 == 0):
        raise fault_at(position, "an index is one whole number, and the ends of a slice are constant ones.")
    return int(node.detail)
