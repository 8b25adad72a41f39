"""Interval arithmetic (Moore): limits that a formula cannot pass while its names stay within theirs."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from solvers.formulas.nodes import COMPARISONS, Node, fold

# The least and the greatest value of any entry.
Range = tuple[float, float]

_ANY = (-math.inf, math.inf)
# Each is monotone in either operand while the other is held, so its extremes are at the corners.
_AT_CORNERS = {"add", "subtract", "multiply", "negative", "minimum", "maximum"}
_AT_CORNERS |= {"exp", "log", "sqrt", "tanh", "floor", "ceil"} | (COMPARISONS - {"equal", "not_equal"})


def value_range(root: Node, ranges: Mapping[str, Range]) -> Range:
    def visit(node: Node, operands: list[Range]) -> Range:
        found = ranges[node.detail] if node.operation == "name" else _range(node, operands)
        return _ANY if np.isnan(found).any() else found

    with np.errstate(all="ignore"):
        return fold(root, visit)[root]


def _range(node: Node, operands: list[Range]) -> Range:
    match node.operation:
        case "constant":
            return float(node.detail.min()), float(node.detail.max())
        case "spread" | "slice" | "look_up" | "mean" | "min" | "max":
            return operands[0]
        case "join":
            return _hull(operands)
        case "sum":
            return _corners("multiply", [operands[0], (math.prod(node.operands[0].shape),) * 2])
        case "matmul":
            return _corners("multiply", [_corners("multiply", operands), (node.operands[1].shape[0],) * 2])
        case "where":
            (least, most), branches = operands[0], operands[1:]
            return branches[1] if least == most == 0 else branches[0] if least > 0 else _hull(branches)
        case "abs":
            return 0.0, max(map(abs, operands[0]))
        case "prod" | "power" if operands[0][0] >= 0:
            return 0.0, math.inf
        case "divide" if operands[1][0] > 0 or operands[1][1] < 0:
            return _corners("divide", operands)
        case "logical_and" if (0, 0) in operands:
            return 0.0, 0.0
        case name if name in _AT_CORNERS:
            return _corners(name, operands)
    return (0.0, 1.0) if node.is_condition else _ANY


def _hull(ranges: list[Range]) -> Range:
    return min(least for least, _ in ranges), max(most for _, most in ranges)


def _corners(operation: str, operands: list[Range]) -> Range:
    values = np.array([getattr(np, operation)(*corner) for corner in itertools.product(*operands)], float)
    if operation == "multiply":  # An infinite end stands for large numbers, and 0 times those is 0.
        values[np.isnan(values)] = 0
    return float(values.min()), float(values.max())
