"""Makes nodes: checks their shapes, works out those that are constant, and shares equal ones."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from solvers.core.errors import InputError
from solvers.formulas.nodes import Node, Shape, describe
from solvers.formulas.operations import compute

LONGEST_VECTOR = 1_000
# A constant is held once, not for each path or state, so it may be a life table or ten years of hours.
LONGEST_CONSTANT = 100_000
# Numbers that one evaluation of a formula may compute.
MOST_WORK = 10_000_000
# A product of matrices does about this many multiplications in the time of one elementwise operation.
_PRODUCT_SPEED = 50


def fault_at(position: int, detail: str) -> InputError:
    return InputError(f"At character {position}: {detail}")


class Builder:
    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}
        self._work = 0

    def constant(self, value: Any, position: int) -> Node:
        array = np.asarray(value, dtype=np.float64)
        self._charge(array.size, position)
        key = (array.shape, array.tobytes())
        return self._nodes.setdefault(key, Node("constant", (), array.shape, array, position))

    def make(
        self, operation: str, operands: list[Node], shape: Shape, position: int, detail: Any = None
    ) -> Node:
        key = (operation, *operands, shape, repr(detail))
        if key not in self._nodes:
            is_constant = bool(operands) and all(operand.is_constant for operand in operands)
            if max(shape, default=0) > (longest := LONGEST_CONSTANT if is_constant else LONGEST_VECTOR):
                raise fault_at(position, f"this vector may have at most {longest:,} entries.")
            self._charge(max(math.prod(each) for each in [shape, *(o.shape for o in operands)]), position)
            node = Node(operation, tuple(operands), shape, detail, position)
            if is_constant:
                with np.errstate(all="ignore"):
                    value = compute(node, [compute(operand, []) for operand in operands])
                node = self.constant(np.broadcast_to(value, shape), position)
            self._nodes[key] = node
        return self._nodes[key]

    def elementwise(self, operation: str, operands: list[Node], position: int) -> Node:
        """Apply an operation to equal shapes, where a number may stand for any shape."""
        shapes = list(dict.fromkeys(operand.shape for operand in operands if operand.shape))
        if len(shapes) > 1:
            raise fault_at(position, f"{describe(shapes[0])} cannot be combined with {describe(shapes[1])}.")
        shape = shapes[0] if shapes else ()
        operands = [
            o if o.shape == shape or o.is_constant else self.make("spread", [o], shape, o.position)
            for o in operands
        ]
        return self.make(operation, operands, shape, position)

    def product(self, left: Node, right: Node, position: int) -> Node:
        if not left.shape or not right.shape or left.shape[-1] != right.shape[0]:
            raise fault_at(
                position,
                f"'@' cannot multiply {describe(left.shape)} by {describe(right.shape)}. "
                "It takes vectors and matrices whose inner sizes agree; '*' multiplies numbers.",
            )
        shape = left.shape[:-1] + right.shape[1:]
        self._charge(math.prod(shape) * right.shape[0] // _PRODUCT_SPEED, position)
        return self.make("matmul", [left, right], shape, position)

    def reduction(self, operation: str, operand: Node, position: int) -> Node:
        return self.make(operation, [operand], (), position) if operand.shape else operand

    def _charge(self, work: int, position: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise fault_at(position, f"the formula computes more than {MOST_WORK:,} numbers. Simplify it.")
