"""What each operation computes, on NumPy or on `jax.numpy`.

An array holds a node's own axes last. Any axes before them are a batch, of paths say, and broadcast.
True is 1 and false is 0. What is undefined, such as `log(-1)` or an index out of range, is NaN.
"""

from types import ModuleType
from typing import Any

import numpy as np

from solvers.formulas.nodes import REDUCTIONS, Node, Shape

# Whole powers up to this are left to repeated multiplication, which is quicker and rounds a little more.
_LARGEST_MULTIPLIED_POWER = 64


def compute(node: Node, operands: list[Any], xp: ModuleType = np) -> Any:
    match node.operation:
        case "constant":
            return node.detail if node.shape else float(node.detail)
        case "spread":
            number = operands[0]
            return number[(..., *[None] * len(node.shape))] if np.ndim(number) else number
        case "where":
            return xp.where(operands[0] != 0, *operands[1:])
        case "power":
            return _power(node.operands[1], operands[0], operands[1], xp)
        case "sqrt" if xp is not np:
            return _root(operands[0], 0.5, xp)
        case "matmul":
            return _product(node, operands[0], operands[1], xp)
        case "join":
            return _join(node, operands, xp)
        case "slice":
            return operands[0][(..., *node.detail)]
        case "look_up":
            return _look_up(node, operands[0], xp.asarray(operands[1]), xp)
        case name if name in REDUCTIONS:
            return getattr(xp, name)(operands[0], axis=tuple(range(-len(node.operands[0].shape), 0)))
    result = getattr(xp, node.operation)(*operands)
    return xp.where(result, 1.0, 0.0) if node.is_condition else result


def batch_of(array: Any, shape: Shape) -> Shape:
    full: Shape = np.shape(array)
    return full[: len(full) - len(shape)]


def _power(exponent_node: Node, base: Any, exponent: Any, xp: ModuleType) -> Any:
    if not (exponent_node.is_constant and isinstance(exponent, float)):
        return xp.power(base, exponent)
    if exponent.is_integer() and abs(exponent) <= _LARGEST_MULTIPLIED_POWER:
        return xp.asarray(base) ** int(exponent)
    return xp.power(base, exponent) if xp is np or exponent.is_integer() else _root(base, exponent, xp)


def _root(base: Any, exponent: float, xp: ModuleType) -> Any:
    """A fractional power whose gradient stays finite where the base is negative, and `where` drops it."""
    safe = xp.where(base < 0, 1.0, base)
    return xp.where(base < 0, np.nan, xp.sqrt(safe) if exponent == 0.5 else safe**exponent)


def _product(node: Node, left: Any, right: Any, xp: ModuleType) -> Any:
    match [len(operand.shape) for operand in node.operands]:
        case [1, 1]:
            return xp.sum(left * right, axis=-1)
        case [2, 1]:
            return right @ left.T if left.ndim == 2 else (left @ right[..., None])[..., 0]
        case [1, 2] if right.ndim > 2:
            return (left[..., None, :] @ right)[..., 0, :]
    return left @ right


def _join(node: Node, pieces: list[Any], xp: ModuleType) -> Any:
    shapes = [operand.shape for operand in node.operands]
    batch = np.broadcast_shapes(*map(batch_of, pieces, shapes))
    full = [xp.broadcast_to(piece, batch + shape) for piece, shape in zip(pieces, shapes, strict=True)]
    return xp.concatenate([piece if piece.ndim > len(batch) else piece[..., None] for piece in full], axis=-1)


def _look_up(node: Node, array: Any, index: Any, xp: ModuleType) -> Any:
    rank = len(node.operands[0].shape)
    array = xp.moveaxis(xp.asarray(array), node.detail - rank, -rank)
    is_valid = (index >= 0) & (index < array.shape[-rank]) & (index == xp.floor(index))
    position = xp.where(is_valid, index, 0).astype(np.int32)
    if array.ndim == rank:
        found = array[position]
    else:
        batch = np.broadcast_shapes(array.shape[:-rank], position.shape)
        position = xp.broadcast_to(position, batch).reshape(batch + (1,) * rank)
        array = xp.broadcast_to(array, batch + array.shape[-rank:])
        found = xp.take_along_axis(array, position, axis=-rank).squeeze(-rank)
    return xp.where(is_valid[(..., *[None] * len(node.shape))], found, np.nan)
