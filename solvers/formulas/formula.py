"""A formula: parsed once, then evaluated on NumPy or JAX as often as needed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.formulas.building import Builder
from solvers.formulas.nodes import Node, Shape, describe, walk
from solvers.formulas.operations import batch_of, compute
from solvers.formulas.syntax import LONGEST_TEXT, read

FormulaText = Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT)]

# For each comparison, its slacks: left − right (1), right − left (−1), or both.
_SLACK_ORDERS = {"greater": [1], "greater_equal": [1], "less": [-1], "less_equal": [-1], "equal": [1, -1]}
# NumPy builds arrays to broadcast shapes, which is slow beside a small formula.
_broadcast_shapes = lru_cache(np.broadcast_shapes)


@dataclass(frozen=True, eq=False)
class Formula:
    root: Node
    # The shapes of the names that the formula may use, and of its value.
    shapes: Mapping[str, Shape]
    shape: Shape
    # Where the formula stands in its spec, for errors.
    pointer: str = ""

    @classmethod
    def parse(
        cls,
        text: str,
        shapes: Mapping[str, Shape],
        parameters: Mapping[str, FloatArray] | None = None,
        *,
        shape: Shape | None = (),
        pointer: str = "",
    ) -> Self:
        """Read a formula over some names, whose value must have `shape` (any, if that is None).

        A number stands for a vector of equal entries, and a vector of one entry for a number.
        """
        with located(pointer):
            root = read(text, shapes, parameters or {})
            if shape is not None and root.shape == (1,) != shape:
                root = Builder().reduction("sum", root, root.position)
            if shape is not None and root.shape not in (shape, ()):
                advice = "" if shape else " Reduce it with sum(…), or index it."
                raise InputError(f"Should give {describe(shape)}, but gives {describe(root.shape)}.{advice}")
        return cls(root, shapes, root.shape if shape is None else shape, pointer)

    @cached_property
    def nodes(self) -> list[Node]:
        """Every part, after its operands."""
        return list(walk(self.root))

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that the value depends on. Parameters are constants by now."""
        return frozenset(node.detail for node in self.nodes if node.operation == "name")

    @cached_property
    def width(self) -> int:
        """The most numbers that one step of an evaluation holds for each member of a batch."""
        return max(1 if node.is_constant else math.prod(node.shape) for node in self.nodes)

    def evaluate(self, values: Mapping[str, Any], xp: ModuleType = np) -> Any:
        """Return the value, with `xp` as `numpy` or `jax.numpy`. It is NaN where it is undefined.

        Each of `values` has its name's shape, after any batch axes. These broadcast against each other
        and lead the result, which may be a view of an input: copy it before writing to it.
        """
        result = xp.asarray(self.evaluate_nodes(values, xp)[self.root])
        if self.root.shape != self.shape:
            result = result[(..., *[None] * len(self.shape))]
        batches = (batch_of(values[name], shape) for name, shape in self.shapes.items() if name in values)
        full = _broadcast_shapes(*batches) + self.shape
        return result if result.shape == full else xp.broadcast_to(result, full)

    def evaluate_nodes(self, values: Mapping[str, Any], xp: ModuleType = np) -> dict[Node, Any]:
        """Return the value of every part. Each has only the batch axes of the names that it uses."""
        arrays = {name: xp.asarray(values[name]) for name in self.names}
        with np.errstate(all="ignore"):
            floats = {
                name: array if array.dtype.kind == "f" else array * 1.0 for name, array in arrays.items()
            }
            return dict(zip(self.nodes, self._run(floats, xp), strict=True))

    def evaluate_unchecked(self, values: Mapping[str, Any]) -> Any:
        """Return the value on NumPy, with only the axes that it varies along: quicker on a small batch.

        `values` must be floats. NumPy's warnings of undefined values are the caller's to silence.
        """
        return np.asarray(self._run(values, np)[-1])

    def _run(self, values: Mapping[str, Any], xp: ModuleType) -> list[Any]:
        constants, steps = self._program
        found = constants.copy()
        for place, node, operands in steps:
            found[place] = (
                compute(node, [found[each] for each in operands], xp) if operands else values[node.detail]
            )
        return found

    @cached_property
    def _program(self) -> tuple[list[Any], list[tuple[int, Node, list[int]]]]:
        """The constants' values by node, and the other nodes in order, with their operands' places."""
        places = {node: place for place, node in enumerate(self.nodes)}
        constants = [compute(node, []) if node.is_constant else None for node in places]
        steps = [(place, node, [places[each] for each in node.operands]) for node, place in places.items()]
        return constants, [step for step in steps if not step[1].is_constant]

    def slacks(self) -> list[Self]:
        """Restate comparisons as formulas that must be at least 0. A strict one is taken as closed."""
        build, slacks, waiting = Builder(), [], [self.root]
        for node in waiting:
            if node.operation in ("logical_and", "spread"):
                waiting += [operand for operand in node.operands if operand not in waiting]
            elif node.operation in _SLACK_ORDERS:
                for order in _SLACK_ORDERS[node.operation]:
                    sides = list(node.operands[::order])
                    slacks.append(self.part(build.elementwise("subtract", sides, node.position)))
            elif not (node.is_constant and node.detail.all()):
                raise InputError(
                    "Should be an inequality or an equality in the state or the actions, such as 'a <= x'.",
                    self.pointer,
                )
        return slacks

    def part(self, node: Node) -> Self:
        """Return another tree over the same names."""
        return replace(self, root=node, shape=node.shape)
