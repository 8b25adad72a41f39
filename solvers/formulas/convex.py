"""Evaluates a formula on CVXPY, so that its verdict on the curvature holds for the formula as written.

CVXPY reads `x**3`, `x**-2` and `1/x` as if x ≥ 0, which would cut away decisions that are allowed and so
spoil a bound. Here the sign of such a base must follow from the stated limits or constraints. `log`, `sqrt`
and fractional powers need no proof, since below 0 the formula has no value either, unless a `where` drops it.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.formulas.building import Builder, fault_at
from solvers.formulas.formula import Formula
from solvers.formulas.nodes import Node, Shape, fold, walk
from solvers.formulas.operations import batch_of, compute
from solvers.formulas.rewriting import Rewriter, signed_terms

Limits = Mapping[str, tuple[FloatArray, FloatArray]]

# An exponent with a larger denominator would take too many second-order cones, and gets a power cone.
_LARGEST_DENOMINATOR = 16
# Reading a tree takes several of Python's 1,000 stack frames for each level.
_DEEPEST_TREE = 130
_ELEMENTWISE = {
    "add": lambda left, right: left + right,
    "subtract": lambda left, right: left - right,
    "negative": lambda operand: -operand,
    "multiply": cp.multiply,
    "maximum": cp.maximum,
    "minimum": cp.minimum,
    "abs": cp.abs,
    "exp": cp.exp,
}
_NO_CURVATURE = (
    "this part is not provably convex or concave in the state and the actions. Build it from sums, "
    "squares, abs, max, min, exp, log and powers of linear terms, times known numbers of one sign."
)


def express(
    formula: Formula, values: Mapping[str, Any], limits: Limits, constraints: Sequence[Formula] = ()
) -> Any:
    """Return a formula as an affine, convex or concave CVXPY expression, or say why it is none of these.

    The unknowns are those `values` that are CVXPY expressions; the others are arrays. There may be one batch
    axis. `limits` and `constraints` are what the caller guarantees of the unknowns.
    """
    shapes = {name: shape for name, shape in formula.shapes.items() if name in values}
    for constraint in constraints:
        shapes |= {name: shape for name, shape in constraint.shapes.items() if name in values}
    batch = np.broadcast_shapes(*(batch_of(values[name], shape) for name, shape in shapes.items()))
    rewriter = Rewriter([name for name in shapes if isinstance(values[name], cp.Expression)])
    facts = [slack.root for each in constraints if each.names <= shapes.keys() for slack in each.slacks()]
    with located(formula.pointer), np.errstate(all="ignore"):
        root = rewriter.rewrite(formula.root)
        if fold(root, lambda node, depths: 1 + max(depths, default=0))[root] > _DEEPEST_TREE:
            raise InputError("This is nested too deeply for CVXPY. Use vectors and sum to shorten it.")
        signs = _Signs(rewriter, {name: values[name] for name in shapes}, batch, shapes, limits, facts)
        reading = _Reading(rewriter, values, batch, signs, _droppable(root))
        return cp.reshape(reading.operand(root, formula.shape), batch + formula.shape, order="C")


def _droppable(root: Node) -> set[Node]:
    branches = [branch for node in walk(root) if node.operation == "where" for branch in node.operands[1:]]
    return set(walk(Node("join", tuple(branches), ())))


class _Reading:
    """A node that holds unknowns becomes an expression with a row for each member of the batch."""

    def __init__(
        self,
        rewriter: Rewriter,
        values: Mapping[str, Any],
        batch: Shape,
        signs: "_Signs | None",
        droppable: set[Node],
    ) -> None:
        self._is_known = rewriter.is_known
        self._values = values
        self._rows = batch[0] if batch else 1
        self._signs = signs
        self._droppable = droppable
        self._outputs: dict[Node, Any] = {}

    def operand(self, node: Node, shape: Shape) -> Any:
        """Return a node's value with one row for each member of the batch, and the columns of `shape`."""
        columns = shape[0] if shape else 1
        if self._is_known(node):
            numbers = self._numbers(node)
            return np.broadcast_to(numbers if node.shape else numbers[..., None], (self._rows, columns))
        expression = self._output(node)
        return expression if expression.shape[1] == columns else expression @ np.ones((1, columns))

    def _numbers(self, node: Node) -> FloatArray:
        numbers = np.asarray(self._output(node), dtype=np.float64)
        if not (node in self._droppable or np.isfinite(numbers).all()):
            raise fault_at(node.position, "this overflows or is undefined on some path.")
        return np.nan_to_num(numbers, posinf=0.0, neginf=0.0)

    def _output(self, node: Node) -> Any:
        if node not in self._outputs:
            if not self._is_known(node):
                self._outputs[node] = self._expression(node) if len(node.shape) < 2 else None
                if self._outputs[node] is None or not self._outputs[node].is_dcp():
                    raise fault_at(node.position, _NO_CURVATURE)
            elif node.operation == "name":
                self._outputs[node] = np.asarray(self._values[node.detail], dtype=np.float64)
            else:
                self._outputs[node] = compute(node, [self._output(operand) for operand in node.operands])
        return self._outputs[node]

    def _expression(self, node: Node) -> Any:
        match node.operation, node.operands:
            case "name", _:
                table = cp.reshape(self._values[node.detail], (-1, *(node.shape or (1,))), order="C")
                return table if table.shape[0] == self._rows else np.ones((self._rows, 1)) @ table
            case "spread", (number,):
                return self.operand(number, node.shape)
            case operation, operands if operation in _ELEMENTWISE:
                return _ELEMENTWISE[operation](*(self.operand(operand, node.shape) for operand in operands))
            case "sum" | "mean" | "min" | "max" as operation, (vector,):
                return getattr(cp, operation)(self._output(vector), axis=1, keepdims=True)
            case "log", (operand,):
                return cp.log(self._in_domain(node, operand))
            case "sqrt", (operand,):
                return self._power(node, operand, 0.5)
            case "power", (base, exponent):
                return self._any_power(node, base, exponent)
            case "where", (condition, first, second) if self._is_known(condition):
                mask = (self.operand(condition, node.shape) != 0).astype(np.float64)
                chosen = cp.multiply(mask, self.operand(first, node.shape))
                return chosen + cp.multiply(1 - mask, self.operand(second, node.shape))
            case "matmul", (left, right) if self._is_known(left) or self._is_known(right):
                return self._linear_map(left, right)
            case "join", pieces:
                return cp.hstack([self.operand(piece, piece.shape) for piece in pieces])
            case "slice", (vector,):
                return self._output(vector)[:, np.atleast_1d(np.arange(vector.shape[0])[node.detail])]
            case "look_up", (vector, index) if self._is_known(index):
                is_chosen = self.operand(index, ()) == np.arange(vector.shape[0])
                if node in self._droppable or is_chosen.any(axis=1).all():
                    return cp.sum(cp.multiply(is_chosen * 1.0, self._output(vector)), axis=1, keepdims=True)
        return None

    def _linear_map(self, left: Node, right: Node) -> Any:
        known, unknown = (left, right) if self._is_known(left) else (right, left)
        vectors = self._output(unknown)
        if len(known.shape) == 1:
            return cp.sum(cp.multiply(self.operand(known, known.shape), vectors), axis=1, keepdims=True)
        matrices = self._numbers(known) if known is left else self._numbers(known).swapaxes(-1, -2)
        if matrices.ndim == 2:
            return vectors @ matrices.T
        stacked = sparse.block_diag(list(np.broadcast_to(matrices, (self._rows, *matrices.shape[1:]))))
        return cp.reshape(stacked @ cp.vec(vectors, order="C"), (self._rows, -1), order="C")

    def _any_power(self, node: Node, base: Node, exponent: Node) -> Any:
        if self._is_known(base):
            bases = self.operand(base, node.shape)
            if not (bases > 0).all():
                return None
            return cp.exp(cp.multiply(np.log(bases), self.operand(exponent, node.shape)))
        if self._is_known(exponent) and np.ptp(exponents := self._numbers(exponent)) == 0:
            return self._power(node, base, float(exponents.flat[0]))
        return None

    def _power(self, node: Node, base: Node, exponent: float) -> Any:
        if exponent == 0.5 and (vector := _squared_vector(base)):
            return cp.reshape(cp.norm(self._output(vector), 2, axis=1), (self._rows, 1), order="C")
        bases, sign = self.operand(base, node.shape), 1.0
        if exponent in (0, 1):
            return bases if exponent else cp.Constant(np.ones(bases.shape))
        if not exponent.is_integer():
            self._in_domain(node, base)
        elif exponent > 0 and exponent % 2 == 0:
            bases = bases if exponent == 2 else cp.abs(bases)
        elif not self._has_sign(base, 1):
            if not self._has_sign(base, -1):
                raise fault_at(
                    node.position,
                    f"a power of {exponent:g}{' (a division)' * (exponent == -1)} is convex or concave only "
                    "where its base keeps one sign, and the stated limits do not show that it does. "
                    "Give the variables a `min` of 0, or add the constraint that the base is at least 0.",
                )
            bases, sign = -bases, (-1.0) ** exponent
        is_simple = Fraction(exponent).limit_denominator(_LARGEST_DENOMINATOR) == exponent
        is_simple &= abs(exponent) <= _LARGEST_DENOMINATOR
        # CVXPY knows a square to be defined everywhere only by a whole exponent.
        return sign * cp.power(bases, 2 if exponent == 2 else exponent, approx=is_simple)

    def _in_domain(self, node: Node, operand: Node) -> Any:
        if node in self._droppable and not self._has_sign(operand, 1):
            raise fault_at(
                node.position,
                "inside `where`, this needs a value of at least 0, which the stated limits do not show. "
                "Give the variables a `min` of 0, or add that constraint.",
            )
        return self.operand(operand, node.shape)

    def _has_sign(self, node: Node, sign: int) -> bool:
        if self._signs:
            return self._signs.proves(node, sign)
        return bool((sign * self._output(node)).is_nonneg())


class _Signs:
    """Proves a term to be at least 0 by the rules of signs: as it is, or with one slack taken off."""

    def __init__(
        self,
        rewriter: Rewriter,
        values: Mapping[str, Any],
        batch: Shape,
        shapes: Mapping[str, Shape],
        limits: Limits,
        slacks: list[Node],
    ) -> None:
        self._rewriter = rewriter
        self._slacks = list(slacks)
        stand_ins, build = dict(values), Builder()
        for name, value in values.items():
            if isinstance(value, cp.Expression):
                low, high = map(np.asarray, limits.get(name, (-np.inf, np.inf)))
                is_positive = bool((low >= 0).all())
                is_negative = bool((high <= 0).all()) and not is_positive
                stand_ins[name] = cp.Variable(value.shape, nonneg=is_positive, nonpos=is_negative)
                variable = build.make("name", [], shapes[name], 1, name)
                for limit, order in ((low, 1), (high, -1)):
                    if np.isfinite(limit).all():
                        sides = [variable, build.constant(limit, 1)][::order]
                        self._slacks.append(build.elementwise("subtract", sides, 1))
        self._reading = _Reading(rewriter, stand_ins, batch, None, set())

    @cached_property
    def _rewritten_slacks(self) -> list[Node]:
        return [self._rewriter.rewrite(slack) for slack in self._slacks]

    def proves(self, node: Node, sign: int) -> bool:
        for taken in [[], *(signed_terms(slack, -1) for slack in self._rewritten_slacks)]:
            try:
                rest = self._rewriter.total(signed_terms(node, sign) + taken)
                if cp.Expression.cast(self._reading.operand(rest, rest.shape)).is_nonneg():
                    return True
            except InputError:
                continue  # This slack has another shape, or no curvature: it proves nothing.
        return False


def _squared_vector(node: Node) -> Node | None:
    """Return v, if the node is sum(v**2)."""
    if node.operation == "sum" and node.operands[0].operation == "power":
        vector, exponent = node.operands[0].operands
        if exponent.is_constant and (exponent.detail == 2).all():
            return vector
    return None
