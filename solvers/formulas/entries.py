"""Breaks a formula of vectors into one for each entry, whose names are all numbers: `x[0]`, `x[1]`.

A part then uses only the entries that it needs, which is what lets a large model be built from small tables.
"""

from collections.abc import Container, Iterator

from solvers.formulas.building import Builder
from solvers.formulas.formula import Formula
from solvers.formulas.nodes import Node, Shape, dependence, fold

# Any other operation that gives a vector works entry by entry.
_MIXING = {"matmul", "look_up", "slice"}


def entry_names(name: str, shape: Shape) -> list[str]:
    return [f"{name}[{index}]" for index in range(shape[0])] if shape else [name]


def with_entry_names(formula: Formula) -> Formula:
    return formula.part(_Splitter().renamed(formula.root))


def by_entry(formula: Formula, size: int | None = None) -> list[Formula]:
    """Return a formula for each of `size` entries, by default its own. A number stands for them all."""
    splitter = _Splitter()
    root = splitter.renamed(formula.root)
    if len(root.shape) == 2:  # A condition on a matrix holds where its least entry does.
        root = splitter.build.reduction("min", root, root.position)
    size = size or (root.shape[0] if root.shape else 1)
    return [formula.part(splitter.entry(root, index)) for index in range(size)]


def known_parts(formula: Formula, unknowns: Container[str]) -> Iterator[Formula]:
    """Yield the largest parts that are numbers and use no unknown. With those, they settle the formula."""
    is_unknown, waiting = dependence(formula.root, unknowns), [formula.root]
    seen = set(waiting)
    for node in waiting:
        if is_unknown[node] or node.shape:
            waiting += [operand for operand in dict.fromkeys(node.operands) if operand not in seen]
            seen.update(node.operands)
        elif not node.is_constant:
            yield formula.part(node)


class _Splitter:
    def __init__(self) -> None:
        self.build = Builder()
        self._entries: dict[tuple[Node, int], Node] = {}

    def renamed(self, root: Node) -> Node:
        return fold(root, self._rename)[root]

    def entry(self, node: Node, index: int) -> Node:
        if (node, index) not in self._entries:
            self._entries[node, index] = self._entry(node, index) if node.shape else node
        return self._entries[node, index]

    def _rename(self, node: Node, operands: list[Node]) -> Node:
        make, position = self.build.make, node.position
        if node.is_constant:
            return node
        if node.operation == "name":
            pieces = [make("name", [], (), position, name) for name in entry_names(node.detail, node.shape)]
        elif node.operation == "slice" and len(operands[0].shape) == 1:
            chosen = range(operands[0].shape[0])[node.detail[0]]
            pieces = [self.entry(operands[0], index) for index in (chosen if node.shape else [chosen])]
        else:
            return make(node.operation, operands, node.shape, position, node.detail)
        return make("join", pieces, node.shape, position) if node.shape else pieces[0]

    def _entry(self, node: Node, index: int) -> Node:
        if node.is_constant:
            return self.build.constant(node.detail[index], node.position)
        if node.operation == "spread":
            return node.operands[0]
        if node.operation in _MIXING:
            return self.build.make("slice", [node], (), node.position, (index,))
        if node.operation == "join":
            places = [
                (piece, own) for piece in node.operands for own in range(piece.shape[0] if piece.shape else 1)
            ]
            return self.entry(*places[index])
        operands = [self.entry(operand, index) for operand in node.operands]
        return self.build.make(node.operation, operands, (), node.position)
