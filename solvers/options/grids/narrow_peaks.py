"""Finds peaks of a payoff formula that are too narrow for a grid to see.

A formula can single out a narrow range of prices only by comparing or subtracting there. So the places to
look are the roots of each difference in it.
"""

from collections.abc import Iterator

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.formulas import Formula
from solvers.formulas.building import Builder
from solvers.formulas.nodes import COMPARISONS, dependence, walk
from solvers.options.payoffs import Sections, payoff_formula
from solvers.options.terms import FormulaPayoff

# Enough to reach double precision from a cell.
_BISECTIONS = 50
# A root is looked at, and so are the prices this share of it to either side.
_BESIDE = np.array([-1e-12, 0.0, 1e-12])
# A spike stands this many times higher above its two neighbours than the payoff varies beyond them.
_PROMINENCE = 8
_NEIGHBOURS = np.array([-3.0, -1.0, 1.0, 3.0])


def find_spikes(
    sections: Sections, prices: FloatArray, fixed_width: float, moving_width: float
) -> Iterator[tuple[float, float]]:
    """Yield the price and the width of peaks among the rows of `prices` that are narrower than that width.

    The widths that are given are shares of the price, for a peak that stays in place and for one that moves.
    """
    for difference in _differences(sections):
        rows, roots = _roots(difference, sections, prices)
        width = moving_width if "t" in difference.names else fixed_width
        at_root, around = (
            sections.take(rows).paid(np.outer(roots, 1 + shifts))
            for shifts in (_BESIDE, width / 2 * _NEIGHBOURS)
        )
        height = at_root.max(axis=1) * (1 - 1e-9) - around[:, 1:3].max(axis=1)
        for root in roots[height > _PROMINENCE * np.abs(np.diff(around))[:, [0, 2]].max(axis=1)]:
            yield root, width * root


def _differences(sections: Sections) -> list[Formula]:
    assert isinstance(sections.payoff, FormulaPayoff)
    formula, build = payoff_formula(sections.payoff.formula, sections.held.shape[1]), Builder()
    moves = dependence(formula.root, ["s"])
    nodes = [node for node in walk(formula.root) if moves[node] and not node.shape]
    differences = [node for node in nodes if node.operation in ("add", "subtract", "log")]
    differences += [
        build.elementwise("subtract", list(node.operands), node.position)
        for node in nodes
        if node.operation in COMPARISONS
    ]
    return [formula.part(node) for node in differences]


def _roots(difference: Formula, sections: Sections, prices: FloatArray) -> tuple[IntArray, FloatArray]:
    is_above = sections.evaluate(difference, prices) > 0
    rows, cells = np.nonzero(np.diff(is_above))
    lows, highs, starts_above = prices[rows, cells], prices[rows, cells + 1], is_above[rows, cells]
    crossed = sections.take(rows)
    for _ in range(_BISECTIONS if len(rows) else 0):
        middles = (lows + highs) / 2
        is_before = (crossed.evaluate(difference, middles[:, None])[:, 0] > 0) == starts_above
        lows, highs = np.where(is_before, middles, lows), np.where(is_before, highs, middles)
    return rows, lows
