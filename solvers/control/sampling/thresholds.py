"""What a problem's formulas show of its rare events, on paths that come nowhere near them.

A loss such as `1e8 * (sum(fail) >= 3)` is 0 on nearly every path, but its *margin*, sum(fail) − 3, says which
paths come closest. There is a margin at each comparison, `min`, `max` and `abs`, at each point where a
function is undefined, and at each limit. A *deviation* is how far a part of a formula is from its usual
value. It shows an event once that has happened, even where the policy's action hides it from the total.
"""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.paths import Paths, breached
from solvers.control.sampling.importance_sampling import TINY
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.formulas.nodes import COMPARISONS, REDUCTIONS, Node, walk

# An event is rare below this probability. More would search for events that ordinary paths sample well.
RARE = 0.03
# The rows of two deviations: 1 on a path that breaks a limit, and that of the total.
BREACH, TOTAL = 0, 1
# Ways across one margin that are searched apart. Each takes a share of the paths.
_MOST_BRANCHES = 12
_SWITCHES = COMPARISONS | {"maximum", "minimum"}
# For each side, the comparisons whose outcome has already changed when the operands are equal.
_CHANGED_AT_EQUALITY = {
    1: COMPARISONS - {"greater", "less_equal"},
    -1: COMPARISONS - {"less", "greater_equal"},
}
# These may stay as they are until their operand has gone some way, but nothing says how far.
_FLAT = {"floor", "ceil", "floor_divide", "look_up", "prod", "min", "max"}
_ACROSS_ENTRIES = {*REDUCTIONS, "matmul", "slice", "look_up"}


class Thresholds:
    def __init__(self, coordinates: Parameterization, ordinary: Paths, stressed: Paths, most: int) -> None:
        """Learn what is usual, and which thresholds are seldom crossed although noise moves their margins.

        To keep to about `most` margins, those of neighbouring periods and entries are joined.
        """
        self._coordinates = coordinates
        parts = self._parts(ordinary)
        self._usual = {node: _median(values) for node, values in parts.items()}
        self._usual_total = _median(ordinary.rewards.sum(axis=0)[:, None])
        self._flat = {
            node
            for node in parts
            if node.operation in _FLAT and _is_rare(parts[node] != self._usual[node]).all()
        }
        moved = dict(self._margins(stressed, self._parts(stressed)))
        rare = {
            key: np.flatnonzero(_is_rare(margins > 0) & _varies(np.vstack([margins, moved[key]])))
            for key, margins in self._margins(ordinary, parts)
        }
        rare = {key: columns for key, columns in rare.items() if len(columns)}
        each = max(1, most // max(len(rare), 1))
        self._blocks: dict[Hashable, list[IntArray]] = {
            key: np.array_split(columns, min(each, len(columns))) for key, columns in rare.items()
        }
        self.usual_margins = _median(self.read(ordinary)[0].T)

    def read(self, paths: Paths) -> tuple[FloatArray, FloatArray]:
        """Return margins, positive where a threshold is crossed, and deviations, as `[which, path]`."""
        parts = self._parts(paths)
        margins = [
            np.fmax.reduce(values[:, block], axis=1, initial=-np.inf)
            for key, values in self._margins(paths, parts)
            for block in self._blocks.get(key, ())
        ]
        deviations = [
            breached(self._coordinates, paths),
            np.abs(paths.rewards.sum(axis=0) - self._usual_total),
        ]
        deviations += [np.abs(values - self._usual[node]).sum(axis=1) for node, values in parts.items()]
        return np.reshape(margins, (-1, len(deviations[0]))), np.nan_to_num(deviations, posinf=0)

    def _parts(self, paths: Paths) -> dict[Node, FloatArray]:
        """Return the value of each part of each formula, as `[path, entry and period]`."""
        model, count = self._coordinates.model, paths.states.shape[1]
        system = model.system
        during = {"t": np.arange(float(model.horizon))[:, None], **model.noise.from_normals(paths.normals)}
        during |= model.states.split(paths.states[:-1]) | model.actions.split(paths.actions)
        final = {"t": float(model.horizon), **model.states.split(paths.states[-1:])}
        formulas = [(each, during, model.horizon) for each in (system.payoff, *system.next.values())]
        return {
            node: _by_path(np.broadcast_to(value, (periods, count, *node.shape)))
            for formula, values, periods in [*formulas, (system.terminal_payoff, final, 1)]
            for node, value in formula.evaluate_nodes(values).items()
            if len(node.shape) < 2
        }

    def _margins(self, paths: Paths, parts: dict[Node, FloatArray]) -> Iterator[tuple[Hashable, FloatArray]]:
        if self._coordinates.is_safe:
            return
        yield from self._limit_margins(paths)
        for node in parts:
            if not all(operand in parts for operand in node.operands) or self._is_of_one_draw(node):
                continue
            if self._is_joint(node):
                yield node, TINY * (parts[node] != 0) - self._distance(node, parts)
            for side in (1, -1):
                margins = self._margin(node, [parts[operand] for operand in node.operands], side)
                if margins is None:
                    continue
                branches = _branches(node, parts)
                for branch in range(max(len(branches), 1)):
                    is_taken = branches[branch] if branches else True
                    yield (node, side, branch), np.where(is_taken, margins, -np.inf)

    def _margin(self, node: Node, operands: list[FloatArray], side: int) -> FloatArray | None:
        if node.operation in _SWITCHES:
            left, right = (_widened(each, max(operand.shape[1] for operand in operands)) for each in operands)
            return np.asarray(side * (left - right) + TINY * (node.operation in _CHANGED_AT_EQUALITY[side]))
        if node.operation in ("abs", "log", "sqrt") or (node.operation == "power" and not _is_whole(node)):
            return side * operands[0]
        if node.operation == "divide":
            return side * operands[1]
        if node in self._flat:
            operand = operands[node.operation == "look_up"]
            total = operand.reshape(len(operand), -1, len(self._usual[node])).sum(axis=1)
            # This rises with the total, and is never crossed.
            return np.asarray(-np.exp(-np.arcsinh(side * total)))
        return None

    def _is_of_one_draw(self, node: Node) -> bool:
        """Whether each entry of a part follows one entry of the noise. Stress alone finds its tails."""
        names = {each.detail for each in walk(node) if each.operation == "name"} - {"t"}
        is_entrywise = all(each.operation not in _ACROSS_ENTRIES for each in walk(node))
        return is_entrywise and len(names) <= 1 and names <= self._coordinates.model.noise.variables.keys()

    def _is_joint(self, node: Node) -> bool:
        """Whether a part is 0 unless two things that are usually 0 happen together."""
        return node.operation in ("logical_and", "multiply") and not any(
            operand.is_constant or self._usual[operand].any() for operand in node.operands
        )

    def _distance(self, node: Node, parts: dict[Node, FloatArray]) -> FloatArray:
        """Return how far a part is from being other than 0: about 1 for each thing that has to happen."""
        width, distance = parts[node].shape[1], np.ones(1)
        if self._is_joint(node):
            distance = np.sum(
                [_widened(self._distance(each, parts), width) for each in node.operands], axis=0
            )
        elif node.operation in _SWITCHES:
            left, right = (_widened(parts[each], width) for each in node.operands)
            usual = np.subtract(*(_widened(self._usual[each][None], width) for each in node.operands))
            distance = 0.1 + np.abs((left - right) / np.where(usual, usual, np.inf))
        return np.asarray(distance * (parts[node] == 0))

    def _limit_margins(self, paths: Paths) -> Iterator[tuple[Hashable, FloatArray]]:
        model, feasible = self._coordinates.model, self._coordinates.feasible
        following, is_kept = paths.states[1:], model.entries_of(model.enforceable)
        yield "min", _by_path(np.where(is_kept, -np.inf, model.states.low - following))
        yield "max", _by_path(np.where(is_kept, -np.inf, following - model.states.high))
        low, high = np.swapaxes([feasible.limits(t, x) for t, x in enumerate(paths.states[:-1])], 0, 1)
        yield "actions", _by_path(low - high)


def _branches(switch: Node, parts: dict[Node, FloatArray]) -> list[BoolArray]:
    """A margin such as |x| − c or max(x) − c is crossed in several ways, which need a search each.

    Return where each way is the nearest, by the outermost part that makes such a choice.
    """
    inner = [
        node for node in walk(switch) if node is not switch and all(each in parts for each in node.operands)
    ]
    width = parts[switch].shape[1]
    for node in reversed(inner):
        operands = [parts[operand] for operand in node.operands]
        if node.operation in ("max", "min"):
            entries = operands[0].reshape(len(operands[0]), -1, parts[node].shape[1])
            count = min(entries.shape[1], _MOST_BRANCHES)
            ranked = entries if node.operation == "max" else -entries
            chosen = ranked.argmax(axis=1) * count // entries.shape[1]
            return [_widened(chosen == branch, width) for branch in range(count)]
        if _is_even(node):
            signs = operands[0]
        elif node.operation in ("maximum", "minimum") and not any(each.is_constant for each in node.operands):
            signs = np.subtract(*(_widened(each, parts[node].shape[1]) for each in operands))
        else:
            continue
        signs = signs if signs.shape[1] == width else signs.sum(axis=1, keepdims=True)
        return [signs >= 0, signs < 0]
    return []


def _by_path(values: Any) -> FloatArray:
    """Turn `[period, path, *entry]` into `[path, entry and period]`."""
    return np.asarray(np.moveaxis(values, 0, -1).reshape(values.shape[1], -1))


def _widened(values: Any, width: int) -> Any:
    """Let a number in each period stand for every entry."""
    return np.tile(values, width // values.shape[1])


def _median(values: FloatArray) -> FloatArray:
    """Return a middle one of the values in each column, with those that are undefined as the least."""
    return np.asarray(np.quantile(np.where(np.isnan(values), -np.inf, values), 0.5, axis=0, method="lower"))


def _is_rare(happens: Any) -> Any:
    return happens.mean(axis=0) < RARE


def _varies(margins: FloatArray) -> Any:
    finite = np.where(np.isfinite(margins), margins, np.nan)
    return np.fmax.reduce(finite) > np.fmin.reduce(finite)


def _is_whole(power: Node) -> bool:
    """Whether a power is defined for every base."""
    exponent = power.operands[1]
    return not exponent.is_constant or bool(np.all((exponent.detail >= 0) & (exponent.detail % 1 == 0)))


def _is_even(node: Node) -> bool:
    if node.operation == "power":
        return node.operands[1].is_constant and bool(np.all(node.operands[1].detail % 2 == 0))
    return node.operation == "abs" or (
        node.operation in ("multiply", "matmul") and len(set(node.operands)) == 1
    )
