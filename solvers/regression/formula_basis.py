"""Coordinates for a regression, taken from the parts of the formulas that its targets come from.

A value that stems from a payoff bends where the payoff does, and depends most on what the payoff depends on.
So the coordinates are, in this order and without any that repeats earlier ones:

1. the difference across each comparison, `abs`, `max` or `min`, and the smooth parts of the payoffs;
2. the leading entries, sorted, of each vector under a `max` or a `min`;
3. sums, means and products of vectors;
4. every variable of the state, so that none is lost.

A coordinate's cost is what each of its powers adds to the degree of a basis function. Coordinates are data:
a stored fit keeps them, and so its meaning, whatever later becomes of this choice.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.result import Record
from solvers.formulas import Formula
from solvers.formulas.nodes import COMPARISONS, Node, Shape, dependence, fold
from solvers.formulas.syntax import LONGEST_TEXT
from solvers.formulas.writing import write

# More would leave too low a degree for any.
_MOST_PARTS, _MOST_VECTORS, _SORTED_ENTRIES = 8, 2, 5
# Beside a sort, or among more than a few, a variable of the state is only a correction.
_FEW_VARIABLES, MINOR_COST = 3, 6
# Callers wrap a part in a little more text.
_LONGEST_PART = LONGEST_TEXT - 200
# A coordinate repeats others if they leave this share of its variance unexplained.
_REPEATED = 1e-6
# As a share of its spread. Narrower suits a jump, and wider a plain strike.
_KINK_WIDTH = 0.6
_MOST_BARRIERS, _BARRIER_WIDTH = 2, 0.25
_LARGEST = 1e30
# Up to this length, a vector is sorted faster by swaps that run over all points at once.
_SHORT_VECTOR, _TILE = 16, 256

_EXTREMES = {"max": 1, "maximum": 1, "min": -1, "minimum": -1}
_SWITCHES = COMPARISONS | {"where", "abs", "floor", "ceil", "floor_divide", "mod", "look_up"}
_SUMS = {"sum", "mean", "prod", "matmul"}


class Coordinate(Record):
    formula: str = Field(description="A number, or with `rank` a vector.")
    rank: int = Field(default=0, description="Takes the k-th greatest entry, or for −k the k-th least.")
    width: float | None = Field(default=None, description="If given, x becomes arcsinh(x/width).")
    is_kink: bool = Field(default=False, description="Whether values bend at x = 0, so the width shrinks.")
    cost: int = Field(default=1, description="What each power adds to the degree of a basis function.")


class Parts(NamedTuple):
    """The texts of some formulas' parts. A vector comes with 1 under a `max`, and −1 under a `min`."""

    kinks: list[str]
    smooth: list[str]
    vectors: list[tuple[str, int]]
    sums: list[str]

    @staticmethod
    def can_hold(text: str) -> bool:
        return len(text) <= _LONGEST_PART

    def where(self, is_kept: Callable[[str], bool]) -> "Parts":
        kinks, smooth, sums = (list(filter(is_kept, texts)) for texts in (self.kinks, self.smooth, self.sums))
        return Parts(kinks, smooth, [vector for vector in self.vectors if is_kept(vector[0])], sums)


class CoordinateMap:
    """Evaluates coordinates on a batch of values."""

    def __init__(self, coordinates: Sequence[Coordinate], shapes: Mapping[str, Shape]) -> None:
        self._coordinates, self._shapes = coordinates, shapes

    def __call__(self, values: Mapping[str, Any], resolution: float = 1.0) -> Iterator[FloatArray]:
        """Yield a row for each coordinate. Kinks are seen more finely by the factor `resolution`."""
        for coordinate, row in zip(self._coordinates, self.plain(values), strict=True):
            if coordinate.width is None:
                yield row
            else:
                width = coordinate.width * (resolution if coordinate.is_kink else 1.0)
                yield np.arcsinh((row / width).astype(np.float32))

    def plain(self, values: Mapping[str, Any]) -> Iterator[FloatArray]:
        """Yield the rows before their arcsinh. A part is 0 where it is undefined, under a `where` say."""
        found = self._parts(values)
        found = {text: _sorted(part) if self._formulas[text].shape else part for text, part in found.items()}
        for coordinate in self._coordinates:
            row, rank = found[coordinate.formula], coordinate.rank
            row = row[-rank - (rank < 0)] if rank else row
            is_sound = float(np.vdot(row, row)) < _LARGEST**2
            yield row if is_sound else np.nan_to_num(row).clip(-_LARGEST, _LARGEST)

    @np.errstate(all="ignore")
    def _parts(self, values: Mapping[str, Any]) -> dict[str, FloatArray]:
        found = {text: formula.evaluate_unchecked(values) for text, formula in self._formulas.items()}
        for text, formula in self._formulas.items():
            if found[text].ndim <= len(formula.shape):  # The same at every point, and so without their axis.
                found[text] = formula.evaluate(values)
        return found

    @cached_property
    def _formulas(self) -> dict[str, Formula]:
        texts = dict.fromkeys(coordinate.formula for coordinate in self._coordinates)
        return {text: Formula.parse(text, self._shapes, shape=None) for text in texts}


def _sorted(vectors: FloatArray) -> FloatArray:
    """Turn `[point, entry]` into `[rank, point]`, from the least up."""
    if vectors.shape[1] > _SHORT_VECTOR:
        return np.sort(vectors).T
    rows = vectors.T.copy()
    _sort_columns(rows)
    return rows


@kernel()
def _sort_columns(rows: FloatArray) -> None:
    """Insertion sort as a network: the same swaps for every point."""
    for start in range(0, rows.shape[1], _TILE):
        for last in range(1, len(rows)):
            for place in range(last, 0, -1):
                lesser, greater = rows[place - 1, start : start + _TILE], rows[place, start : start + _TILE]
                for point in range(len(lesser)):
                    first, second = lesser[point], greater[point]
                    lesser[point], greater[point] = min(first, second), max(first, second)


def parts_of(formulas: Sequence[Formula], state: Sequence[str]) -> Parts:
    """Take the formulas apart, keeping what depends on the names in `state`."""
    parts = Parts([], [], [], [])
    for formula in formulas:
        _collect(formula.root, dependence(formula.root, state), parts)
    kinks, smooth, sums = (
        [text for text in dict.fromkeys(texts) if len(text) <= _LONGEST_PART][:_MOST_PARTS]
        for texts in (parts.kinks, parts.smooth, parts.sums)
    )
    vectors = [vector for vector in dict.fromkeys(parts.vectors) if len(vector[0]) <= _LONGEST_PART]
    return Parts(kinks, smooth, vectors[:_MOST_VECTORS], sums)


def choose_coordinates(
    parts: Parts, variables: Sequence[str], shapes: Mapping[str, Shape], sample: Mapping[str, Any]
) -> list[Coordinate]:
    """Choose among the parts and the `variables`, such as `s[2]`, on a `sample` of the values to be met."""
    candidates = [Coordinate(formula=text, is_kink=True) for text in parts.kinks + parts.smooth]
    candidates += _sorted_entries(parts, shapes)
    candidates += [Coordinate(formula=text, cost=2) for text in parts.sums]
    state_cost = MINOR_COST if parts.vectors or len(variables) > _FEW_VARIABLES else 1
    candidates += [Coordinate(formula=text, cost=state_cost) for text in variables]
    return _select(candidates, parts, shapes, sample) or [Coordinate(formula=variables[0])]


def choose_for_state(
    parts: Parts,
    barriers: Sequence[str],
    memory: Sequence[str],
    sums: Sequence[str],
    variables: Sequence[str],
    shapes: Mapping[str, Shape],
    sample: Mapping[str, Any],
) -> list[Coordinate]:
    """Choose for a value that has a step's noise averaged out, so that it bends less than a payoff does.

    Sorted entries come first, then `memory`, then `sums` of a market's factors. The payoffs' parts count only
    where nothing is sorted, and the state is too large for polynomials in it alone. Last come the distances
    to `barriers`, seen finely.
    """
    candidates = _sorted_entries(parts, shapes) if len(variables) > 1 else []
    candidates += [Coordinate(formula=text) for text in [*memory, *sums]]
    if len(variables) > 2 and not parts.vectors and not sums:
        candidates += [Coordinate(formula=text, is_kink=True) for text in parts.smooth + parts.kinks]
        candidates += [Coordinate(formula=text, cost=2) for text in parts.sums]
    cost = MINOR_COST if len(variables) > _FEW_VARIABLES else 2 if any(c.rank for c in candidates) else 1
    chosen = _select(
        candidates + [Coordinate(formula=text, cost=cost) for text in variables], parts, shapes, sample
    )
    edges = [Coordinate(formula=text, is_kink=True, cost=2) for text in barriers if len(chosen) > 1]
    edges = _select(edges, Parts([*barriers], [], [], []), shapes, sample)[:_MOST_BARRIERS]
    # The arcsinh of a price is nearly its logarithm. That of a factor around 0 would only squeeze its tails.
    rows = CoordinateMap(chosen, shapes).plain(sample)
    return [
        coordinate if coordinate.is_kink or row.min() >= 0 else coordinate.model_copy(update={"width": None})
        for coordinate, row in zip(chosen, rows, strict=True)
    ] + [edge.model_copy(update={"width": (edge.width or 1) * _BARRIER_WIDTH}) for edge in edges]


def _sorted_entries(parts: Parts, shapes: Mapping[str, Shape]) -> list[Coordinate]:
    return [
        Coordinate(formula=text, rank=sign * rank, cost=rank)
        for text, sign in parts.vectors
        for rank in range(1, min(Formula.parse(text, shapes, shape=None).shape[0], _SORTED_ENTRIES) + 1)
    ]


def _select(
    candidates: list[Coordinate], parts: Parts, shapes: Mapping[str, Shape], sample: Mapping[str, Any]
) -> list[Coordinate]:
    """Keep the candidates that repeat no earlier ones, and give each its width."""
    chosen: list[Coordinate] = []
    rows: list[FloatArray] = []
    kink_count = 0
    for candidate, row in zip(candidates, CoordinateMap(candidates, shapes).plain(sample), strict=True):
        is_smooth = candidate.formula in parts.smooth and candidate.formula not in parts.kinks
        # A payoff's own kink is at 0, where it begins to pay.
        is_kink = candidate.is_kink and not (is_smooth and row.min() * row.max() >= 0)
        if _repeats(row, rows, is_kink) or (candidate.is_kink and kink_count == _MOST_PARTS):
            continue
        kink_count += candidate.is_kink
        cost = 2 if candidate.is_kink and kink_count > 2 else candidate.cost
        width = float(np.ptp(np.quantile(row, [0.16, 0.84])) / 2 or row.std())
        width *= _KINK_WIDTH if is_kink else 1
        chosen.append(candidate.model_copy(update={"width": width, "is_kink": is_kink, "cost": cost}))
        rows.append(row)
    return chosen


def _repeats(row: FloatArray, earlier: list[FloatArray], is_kink: bool) -> bool:
    """A kink repeats a multiple of itself. Others repeat any linear mix, or anything in the same order."""
    if np.ptp(row) <= _REPEATED * np.abs(row).max():
        return True
    if is_kink:
        return any((row @ other) ** 2 > (1 - _REPEATED) * (row @ row) * (other @ other) for other in earlier)
    order = row.argsort()
    steps = [np.diff(other[order]) for other in earlier]
    if any((step > 0).all() or (step < 0).all() for step in steps):
        return True
    standard = np.array([(other - other.mean()) / other.std() for other in [row, *earlier]]).T
    if len(earlier) > len(row) / 2:  # So many would explain anything.
        return False
    residual = standard[:, 0] - standard[:, 1:] @ np.linalg.lstsq(standard[:, 1:], standard[:, 0])[0]
    return bool(residual.var() < _REPEATED)


def _collect(root: Node, moves: dict[Node, bool], parts: Parts) -> None:
    def switches(node: Node, below: list[bool]) -> bool:
        # The greatest of several moving numbers is a sorted entry, and counts as smooth.
        is_clipped = node.operation in ("maximum", "minimum") and not all(moves[o] for o in node.operands)
        return moves[node] and (any(below) or is_clipped or node.operation in _SWITCHES)

    is_rough, seen = fold(root, switches), set()

    def visit(node: Node, is_within_part: bool) -> None:
        if not moves[node] or node in seen:
            return
        seen.add(node)
        operands = list(node.operands)
        if not node.shape:
            if not (is_rough[node] or is_within_part):
                parts.smooth.append(write(node))
                is_within_part = True
            if node.operation in _EXTREMES:
                operands = _chained(node)
                is_within_part |= _add_extreme(node, operands, moves, parts)
            elif node.operation in COMPARISONS:
                parts.kinks.append(f"({write(operands[0])} - {write(operands[1])})")
            elif node.operation == "abs":
                parts.kinks.append(write(operands[0]))
            elif node.operation in _SUMS:
                parts.sums.append(write(node))
        for operand in operands:
            visit(operand, is_within_part or bool(node.shape))

    visit(root, False)


def _chained(node: Node) -> list[Node]:
    """Return the operands of `max(a, b, c)`, which is a tree of pairs."""
    is_link = [operand.operation == node.operation and not operand.shape for operand in node.operands]
    return [
        leaf
        for operand, links in zip(node.operands, is_link, strict=True)
        for leaf in (_chained(operand) if links else [operand])
    ]


def _add_extreme(node: Node, operands: list[Node], moves: dict[Node, bool], parts: Parts) -> bool:
    """Add the vector under a `max` or `min`, and its kinks at fixed levels. Say whether there is a vector."""
    sign, moving = _EXTREMES[node.operation], [operand for operand in operands if moves[operand]]
    extreme = write(moving[0])
    is_vector = len(moving) > 1 or len(moving[0].shape) == 1
    if is_vector:
        vector = f"[{', '.join(map(write, moving))}]" if len(moving) > 1 else extreme
        parts.vectors.append((vector, sign))
        extreme = f"{'max' if sign > 0 else 'min'}({vector})"
    parts.kinks.extend(f"({extreme} - {write(level)})" for level in operands if not moves[level])
    return is_vector
