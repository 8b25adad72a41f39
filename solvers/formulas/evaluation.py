"""Evaluates a formula on NumPy for callers that do so thousands of times, on small batches."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from solvers.formulas.formula import Formula
from solvers.formulas.nodes import Node, walk
from solvers.formulas.operations import compute

# For each formula: its constants' values by node, and its other nodes in order, with their operands' places.
_programs: WeakKeyDictionary[Formula, tuple[list[Any], list[tuple[int, Node, list[int]]]]] = (
    WeakKeyDictionary()
)


def evaluate(formula: Formula, values: Mapping[str, Any]) -> Any:
    """Return what `Formula.evaluate` would, with only those axes that the value varies along.

    `values` must be floats. NumPy's warnings of undefined values are the caller's to silence.
    """
    constants, steps = _programs.get(formula) or _programs.setdefault(formula, _program(formula.root))
    found = constants.copy()
    for place, node, operands in steps:
        found[place] = compute(node, [found[each] for each in operands]) if operands else values[node.detail]
    return np.asarray(found[-1])


def _program(root: Node) -> tuple[list[Any], list[tuple[int, Node, list[int]]]]:
    places = {node: place for place, node in enumerate(walk(root))}
    constants = [compute(node, []) if node.is_constant else None for node in places]
    steps = [(place, node, [places[each] for each in node.operands]) for node, place in places.items()]
    return constants, [step for step in steps if not step[1].is_constant]
