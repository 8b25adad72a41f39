"""Restates a formula so that disciplined convex programming (Grant, Boyd and Ye) can see its curvature.

Its rules know `x**2` but no product of unknowns, so `k*x*x`, `a*(p - k*a)`, `x @ x` and `x @ Q @ x`
become squares here, and so do sums with cross terms. Each rewrite keeps the value wherever the formula
has one.
"""

from collections import Counter
from collections.abc import Collection
from functools import reduce
from itertools import product

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.formulas.building import Builder
from solvers.formulas.nodes import REDUCTIONS, Node, fold
from solvers.formulas.squares import completed, signed_root

# A product of sums is multiplied out only into this few terms, since nested products would explode.
_MOST_TERMS = 16
_STRUCTURAL = {"name", "join", "slice", "look_up", *REDUCTIONS}


def signed_terms(node: Node, sign: int = 1) -> list[tuple[int, Node]]:
    """Return the terms of a sum, each with its sign."""
    match node.operation, node.operands:
        case "add", (left, right):
            return signed_terms(left, sign) + signed_terms(right, sign)
        case "subtract", (left, right):
            return signed_terms(left, sign) + signed_terms(right, -sign)
        case "negative", (operand,):
            return signed_terms(operand, -sign)
        case "spread", (operand,):
            return signed_terms(operand, sign)
    return [(sign, node)]


class Rewriter:
    """Equal parts of all the formulas that one rewriter has seen are one node."""

    def __init__(self, unknowns: Collection[str]) -> None:
        self._unknowns = unknowns
        self._build = Builder()
        self._is_known: dict[Node, bool] = {}
        self._position = 1

    def rewrite(self, root: Node) -> Node:
        return fold(root, self._visit)[root]

    def is_known(self, node: Node) -> bool:
        if node not in self._is_known:
            is_unknown = node.operation == "name" and node.detail in self._unknowns
            self._is_known[node] = not is_unknown and all(map(self.is_known, node.operands))
        return self._is_known[node]

    def total(self, terms: list[tuple[int, Node]]) -> Node:
        """Add signed terms up, with those that cancel left out and the known ones first."""
        counts: Counter[Node] = Counter()
        for sign, term in sorted(terms, key=lambda each: not self.is_known(each[1])):
            counts[term] += sign
        parts = [self._apply("multiply", self._number(n), term) for term, n in counts.items() if n]
        return reduce(lambda left, right: self._apply("add", left, right), parts, self._number(0))

    def _visit(self, node: Node, operands: list[Node]) -> Node:
        self._position = node.position
        restated = self._restate(node, operands)
        if restated.shape or restated.operation not in ("add", "subtract", "sum", "mean"):
            return restated
        terms = completed(signed_terms(restated), self.is_known, self._build, self._position)
        return self.total(terms) if terms else restated

    def _restate(self, node: Node, operands: list[Node]) -> Node:
        match node.operation, operands:
            case "constant", _:
                return self._number(node.detail)
            case "spread", [number]:
                return number
            case "multiply", [left, right]:
                return self._multiply(left, right)
            case "divide", [left, right] if not (self.is_known(left) and self.is_known(right)):
                return self._multiply(left, self._apply("power", right, self._number(-1)))
            case "matmul", [left, right]:
                if node.shape or self.is_known(left) or self.is_known(right):
                    return self._build.product(left, right, node.position)
                return self._dot(left, right)
            case operation, _ if operation in _STRUCTURAL:
                return self._build.make(operation, operands, node.shape, node.position, node.detail)
        return self._apply(node.operation, *operands)

    def _multiply(self, left: Node, right: Node) -> Node:
        if not (self.is_known(left) or self.is_known(right)):
            if power := self._as_power(left, right):
                return power
            pairs = list(
                product(signed_terms(left)[: _MOST_TERMS + 1], signed_terms(right)[: _MOST_TERMS + 1])
            )
            if 1 < len(pairs) <= _MOST_TERMS:
                terms = [(s * t, term) for (s, u), (t, v) in pairs if (term := self._as_power(u, v))]
                if len(terms) == len(pairs) and (expanded := self.total(terms)).shape == (
                    left.shape or right.shape
                ):
                    return expanded
        return self._apply("multiply", left, right)

    def _as_power(self, left: Node, right: Node) -> Node | None:
        """Return a product as known factors times a power of one unknown, if it is one."""
        factors = self._factors(left) + self._factors(right)
        parts = [factor for factor in factors if self.is_known(factor)]
        exponents: dict[Node, float] = {}
        for base, exponent in (_whole_power(factor) for factor in factors if not self.is_known(factor)):
            exponents[base] = exponents.get(base, 0) + exponent
        if len(exponents) > 1:
            return None
        parts += [self._apply("power", base, self._number(exponent)) for base, exponent in exponents.items()]
        return reduce(lambda first, second: self._apply("multiply", first, second), parts)

    def _factors(self, node: Node) -> list[Node]:
        if node.operation != "spread" and (
            self.is_known(node) or node.operation not in ("multiply", "negative")
        ):
            return [node]
        sign = [self._number(-1)] if node.operation == "negative" else []
        return sign + [factor for operand in node.operands for factor in self._factors(operand)]

    def _dot(self, left: Node, right: Node) -> Node:
        """With `left` = A u and `right` = B u, AᵀB = ±RᵀR gives ±sum((R u)**2)."""
        (left_numbers, first, base), (right_numbers, second, other) = self._peel(left), self._peel(right)
        if base is other and left is not right and not (first is None and second is None):
            identity = np.eye(base.shape[0])
            with np.errstate(all="ignore"):
                form = (identity if first is None else first).T @ (identity if second is None else second)
            if signed := signed_root(form):
                sign, root = signed
                rotated = self._build.product(self._number(root), base, self._position)
                squares = self._apply("power", rotated, self._number(2))
                parts = [self._number(sign), *left_numbers, *right_numbers]
                scale = reduce(lambda one, another: self._apply("multiply", one, another), parts)
                return self._apply("multiply", scale, self._build.reduction("sum", squares, self._position))
        return self._build.reduction("sum", self._multiply(left, right), self._position)

    def _peel(self, node: Node) -> tuple[list[Node], FloatArray | None, Node]:
        """Write a vector as known numbers times a constant matrix (None for none) times another vector."""
        factors = self._factors(node)
        numbers = [factor for factor in factors if self.is_known(factor) and not factor.shape]
        rest = [factor for factor in factors if factor not in numbers]
        if len(rest) > 1:
            return [], None, node
        if rest[0].operation == "matmul":
            left, right = rest[0].operands
            if left.is_constant or right.is_constant:
                matrix, vector = (left.detail, right) if left.is_constant else (right.detail.T, left)
                if len(vector.shape) == 1:
                    more, inner, base = self._peel(vector)
                    return numbers + more, matrix if inner is None else matrix @ inner, base
        return numbers, None, rest[0]

    def _apply(self, operation: str, *operands: Node) -> Node:
        return self._build.elementwise(operation, list(operands), self._position)

    def _number(self, value: float | FloatArray) -> Node:
        return self._build.constant(value, self._position)


def _whole_power(node: Node) -> tuple[Node, float]:
    if node.operation == "power":
        base, exponent = node.operands
        if exponent.is_constant and not exponent.shape and exponent.detail > 0 and exponent.detail % 1 == 0:
            return base, float(exponent.detail)
    return node, 1.0
