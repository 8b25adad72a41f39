"""The tree of a parsed formula, and the one walk that every reading of it uses."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Shape: TypeAlias = tuple[int, ...]
Output = TypeVar("Output")

COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
CONNECTIVES = {"logical_and", "logical_or", "logical_not"}
REDUCTIONS = {"sum", "mean", "prod", "min", "max"}
LINEAR = {"add", "subtract", "negative", "spread", "join", "slice", "sum", "mean"}


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One operation. Equal parts of a formula are one node, so `is` compares them.

    `operation` is the name of a NumPy function, or one of:

    - `constant` and `name`, whose `detail` is the array or the name;
    - `spread`: a number, about to meet a vector or a matrix of `shape`;
    - `join`: numbers and vectors, end to end;
    - `slice`: `detail` is a fixed index or slice for each axis;
    - `look_up`: the second operand indexes the axis `detail` of the first.
    """

    operation: str
    operands: tuple["Node", ...]
    shape: Shape
    detail: Any = None
    position: int = 1

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def is_condition(self) -> bool:
        return self.operation in COMPARISONS or self.operation in CONNECTIVES


def walk(root: Node) -> Iterator[Node]:
    """Yield each node once, after its operands."""
    seen: set[Node] = set()
    waiting = [(root, False)]
    while waiting:
        node, is_ready = waiting.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            waiting += [(node, True), *((operand, False) for operand in reversed(node.operands))]


def fold(root: Node, visit: Callable[[Node, list[Output]], Output]) -> dict[Node, Output]:
    """Return `visit(node, the outputs of its operands)` for every node."""
    outputs: dict[Node, Output] = {}
    for node in walk(root):
        outputs[node] = visit(node, [outputs[operand] for operand in node.operands])
    return outputs


def dependence(root: Node, names: Container[str]) -> dict[Node, bool]:
    """Say of each node whether it uses any of `names`."""
    return fold(root, lambda node, uses: any(uses) or (node.operation == "name" and node.detail in names))


def describe(shape: Shape) -> str:
    if len(shape) == 2:
        return f"a {shape[0]}×{shape[1]} matrix"
    return f"a vector of {shape[0]}" if shape else "a number"
