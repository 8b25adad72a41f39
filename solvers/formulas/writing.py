"""Writes a tree back as text, so that a part of a formula can be stored and read again."""

from solvers.formulas.nodes import Node, fold

_INFIXES = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "mod": "%",
    "power": "**",
    "matmul": "@",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "logical_and": "and",
    "logical_or": "or",
}
_CALLS = {"minimum": "min", "maximum": "max"}
_PREFIXES = {"negative": "-", "logical_not": "not "}


def write(root: Node) -> str:
    """Return a text with the same value, which can stand as an operand without more brackets."""
    return fold(root, _write)[root]


def _write(node: Node, operands: list[str]) -> str:
    match node.operation:
        case "constant":
            return f"({node.detail.tolist()!r})"
        case "name":
            return str(node.detail)
        case "spread":
            return operands[0]
        case "join":
            stars = ["*" * len(operand.shape) for operand in node.operands]
            return f"[{', '.join(map(str.__add__, stars, operands))}]"
        case "slice":
            return f"{operands[0]}[{', '.join(map(_write_index, node.detail))}]"
        case "look_up":
            return f"{operands[0]}[{':, ' * node.detail}{operands[1]}]"
        case name if name in _INFIXES:
            return f"({operands[0]} {_INFIXES[name]} {operands[1]})"
        case name if name in _PREFIXES:
            return f"({_PREFIXES[name]}{operands[0]})"
    return f"{_CALLS.get(node.operation, node.operation)}({', '.join(operands)})"


def _write_index(index: int | slice) -> str:
    if isinstance(index, slice):
        return ":".join("" if end is None else str(end) for end in (index.start, index.stop, index.step))
    return str(index)
