"""Completes the square in a sum with cross terms, such as `x**2 + x*a + a**2`, to show its curvature."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.formulas.building import Builder
from solvers.formulas.nodes import LINEAR, Node, fold, walk
from solvers.formulas.operations import compute

# The form is dense, and factoring it takes time as the cube of its entries.
_MOST_ENTRIES = 500
# An affine term's slopes are read at a step so long that its constant costs them no digits.
_LONG_STEP = 2.0**200


class _Product(NamedTuple):
    """sum(weights * left * right), where `left` and `right` are affine in the names."""

    weights: FloatArray
    left: Node
    right: Node


def completed(
    terms: list[tuple[int, Node]], is_known: Callable[[Node], bool], build: Builder, position: int
) -> list[tuple[int, Node]] | None:
    """Restate signed terms without products of two unknowns, if their quadratic part is semidefinite.

    With z the unknowns u and then k, the known names and 1, that part is zᵀFz = ±|Gz|² + k · Mz.
    """
    found = [_products(term, np.array(float(sign))) for sign, term in terms]
    products = [product for each in found for product in each or ()]
    if all(left is right or is_known(left) or is_known(right) for _, left, right in products):
        return None
    parts = (node for _, left, right in products for side in (left, right) for node in walk(side))
    names = sorted(dict.fromkeys(node for node in parts if node.operation == "name"), key=is_known)
    size, free = _width(names) + 1, _width([name for name in names if not is_known(name)])
    if size > _MOST_ENTRIES:
        return None
    with np.errstate(all="ignore"):
        form = _form(products, names)
    if not np.isfinite(form).all() or not (signed := signed_root(form[:free, :free])):
        return None
    sign, root = signed
    factor = np.hstack([root, np.linalg.lstsq(root.T, sign * form[:free, free:])[0]])
    rest = (form - sign * factor.T @ factor)[free:]
    rest[:, :free] *= 2
    pieces = [*names, build.constant(1, position)]
    z = build.make("join", pieces, (size,), position)
    k = build.make("join", list(filter(is_known, pieces)), (size - free,), position)
    rotated, linear = (build.product(build.constant(each, position), z, position) for each in (factor, rest))
    squares = build.elementwise("power", [rotated, build.constant(2, position)], position)
    return [
        (sign, build.reduction("sum", squares, position)),
        (1, build.reduction("sum", build.elementwise("multiply", [k, linear], position), position)),
        *(term for term, each in zip(terms, found, strict=True) if each is None),
    ]


def signed_root(form: FloatArray) -> tuple[int, FloatArray] | None:
    """Return s and R with uᵀ form u = s · |R u|², if the form is semidefinite up to rounding."""
    # On a unit diagonal, rounding is judged for each entry of u in its own units.
    units = np.sqrt(np.abs(form.diagonal()))
    units[units == 0] = 1
    with np.errstate(all="ignore"):
        balanced = (form / 2 + form.T / 2) / units / units[:, None]
    if not np.isfinite(balanced).all():
        return None
    weights, axes = np.linalg.eigh(balanced)
    weights[np.abs(weights) <= 4 * len(weights) * np.finfo(np.float64).eps * np.abs(weights).max()] = 0
    for sign in (1, -1):
        if (sign * weights >= 0).all():
            return sign, (axes * np.sqrt(sign * weights)).T * units
    return None


def _products(node: Node, weights: FloatArray) -> list[_Product] | None:
    """Write sum(weights * node) as products of affine terms, if it is a sum of such."""
    if len(node.shape) > 1:
        return None
    weights = np.broadcast_to(weights, node.shape) if node.shape else np.asarray(weights.sum())
    match node.operation, node.operands:
        case "add" | "subtract", (left, right):
            first = _products(left, weights)
            second = first and _products(right, weights if node.operation == "add" else -weights)
            return first + second if first and second else None
        case "negative", (operand,):
            return _products(operand, -weights)
        case "sum" | "spread", (operand,):
            return _products(operand, weights)
        case "mean", (operand,):
            return _products(operand, weights / operand.shape[0])
        case "multiply", (number, other) if number.is_constant:
            return _products(other, weights * number.detail)
        case "multiply", (other, number) if number.is_constant:
            return _products(other, weights * number.detail)
        case "multiply", (left, right) if _is_affine(left) and _is_affine(right):
            return [_Product(weights, left, right)]
        case "power", (base, power) if power.is_constant and (power.detail == 2).all() and _is_affine(base):
            return [_Product(weights, base, base)]
    return None


def _is_affine(root: Node) -> bool:
    """Whether a term is linear in the names, known or not, with constant coefficients."""
    return all(
        not node.operands
        or node.operation in LINEAR
        or (node.operation in ("multiply", "matmul") and any(each.is_constant for each in node.operands))
        for node in walk(root)
    )


def _form(products: list[_Product], names: list[Node]) -> FloatArray:
    """Return the symmetric F for which the products add up to zᵀFz, where z is the names and then 1."""
    size = _width(names)
    steps = _LONG_STEP * np.eye(size + 1, size)
    columns = np.split(steps, np.cumsum([_width([name]) for name in names])[:-1], axis=1)
    values = {name: each.reshape(-1, *name.shape) for name, each in zip(names, columns, strict=True)}

    def visit(node: Node, operands: list[Any]) -> Any:
        return values[node] if node in values else compute(node, operands)

    def coefficients(affine: Node) -> FloatArray:
        rows = np.reshape(fold(affine, visit)[affine], (size + 1, -1))
        return np.vstack([(rows[:-1] - rows[-1]) / _LONG_STEP, rows[-1]])

    form = np.zeros((size + 1, size + 1))
    for weights, *sides in products:
        left, right, scales = np.broadcast_arrays(*map(coefficients, sides), weights)
        form += (scales * left) @ right.T
    return form / 2 + form.T / 2


def _width(names: list[Node]) -> int:
    return sum(name.shape[0] if name.shape else 1 for name in names)
