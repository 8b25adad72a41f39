"""Settles one date. Given what going on is worth at each level, G, the date is worth

    V(level) = max over moves of  cash(move, level) + max(holder, min(issuer, G(level + move))).

A trigger is both sides' payoff at once. Arrays are `[level, point]`; without a level they have one row.
"""

from typing import Any, NamedTuple

import numpy as np

from solvers.contracts.engine.deal import ENDINGS, Payments
from solvers.contracts.engine.levels import Moves
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.random_normals import Singles

# Points that a kernel takes at a time, so that the rows of nearby levels stay in the fastest cache.
_TILE = 256


class Decision(NamedTuple):
    """What the rule does at each point."""

    # The level reached, as an index, and what the move or the date paid.
    level: IntArray
    cash: FloatArray
    # 0 to go on, or 1 more than the place in `ENDINGS`; and what that is worth.
    ending: IntArray
    worth: FloatArray


def settle(payments: Payments, moves: Moves | None, going: Any) -> Any:
    going = _limited(payments, going)
    if moves is None:
        return payments.cash + going
    values = np.empty(going.shape, np.float32)
    _take_best(_cash(payments, going, np.float32), np.ascontiguousarray(going, np.float32), *moves, values)
    return values


def settle_bounds(payments: Payments, moves: Moves | None, fitted: Any, futures: FloatArray) -> FloatArray:
    """Settle on the paths' own `futures`: the lower bound's, and then the upper bound's.

    For the lower the holder follows the fit, and the issuer sees ahead. For the upper they change places.
    """
    if moves is not None:
        futures, values = _limited(payments, futures), np.zeros(futures.shape)
        guide = np.ascontiguousarray(_limited(payments, fitted), np.float64)
        _move_on_both(_cash(payments, guide, np.float64), guide, futures, *moves, values)
        return values
    floor, cap = _limits(payments)
    lower = np.where(_exercises(floor, cap, fitted), floor, np.minimum(cap, futures[0]))
    upper = np.maximum(floor, np.where((cap < fitted) | (cap <= floor), cap, futures[1]))
    return np.asarray(payments.cash + np.array([lower, upper]))


def decide(payments: Payments, moves: Moves | None, fitted: Any, levels: IntArray) -> Decision:
    """Follow the fit from one level at each point."""
    worth, cash = _limited(payments, fitted), payments.cash
    ending = np.zeros(len(levels), np.int8)
    if moves is not None:
        guide, reached = np.ascontiguousarray(worth, np.float64), np.empty_like(levels)
        cash, worth = np.empty((2, len(levels)))
        _move_from(_cash(payments, guide, np.float64), guide, levels, *moves, reached, cash, worth)
        levels = reached
    else:
        floor, cap = _limits(payments)
        ending[cap < fitted[0]] = ENDINGS.index("issuer") + 1
        ending[_exercises(floor, cap, fitted[0])] = ENDINGS.index("holder") + 1
        worth = worth[0]
    if payments.is_triggered is not False:
        ending[payments.is_triggered] = ENDINGS.index("trigger") + 1
    return Decision(levels, cash, ending, worth)


def _exercises(floor: Any, cap: Any, fitted: Any) -> Any:
    """The holder goes on at a tie, unless the contract could not be worth more."""
    return (floor > fitted) | (floor >= cap)


def _limits(payments: Payments) -> tuple[Any, Any]:
    floor, cap = payments.floor, payments.cap
    return np.float64(-np.inf) if floor is None else floor, np.float64(np.inf) if cap is None else cap


def _limited(payments: Payments, going: Any) -> Any:
    going = going if payments.cap is None else np.minimum(going, payments.cap)
    return going if payments.floor is None else np.maximum(going, payments.floor)


def _cash(payments: Payments, going: Any, precision: type) -> Any:
    """Return the cash flows with a column for each point. One row may serve every move, or every level."""
    cash = np.empty((*payments.cash.shape[:2], going.shape[1]), precision)
    cash[...] = payments.cash
    return cash


@inline
def _row_of(cash: Any, level: int, target: int, least: int) -> tuple[int, int]:
    return min(target - level - least, cash.shape[0] - 1), min(level, cash.shape[1] - 1)


@kernel()
def _take_best(
    cash: Singles, going: Singles, first: IntArray, last: IntArray, viable: Any, least: int, values: Singles
) -> None:
    """Set each value to the most of cash + going over the moves, or to 0 at a level that has none."""
    for start in range(0, going.shape[1], _TILE):
        for level in range(len(going)):
            best = values[level, start : start + _TILE]
            is_first = True
            for target in range(first[level], last[level] + 1):
                if not viable[target]:
                    continue
                paid = cash[_row_of(cash, level, target, least)][start:]
                after = going[target, start:]
                if is_first:
                    for point in range(len(best)):
                        best[point] = paid[point] + after[point]
                else:
                    for point in range(len(best)):
                        best[point] = max(best[point], paid[point] + after[point])
                is_first = False
            if is_first:
                for point in range(len(best)):
                    best[point] = 0


@inline
def _best_target(
    cash: Any, going: Any, level: int, point: int, first: Any, last: Any, viable: Any, least: int
) -> int:
    """Return the best level to move to, the nearest of any that tie, or −1 if there is none."""
    chosen, most = -1, -np.inf
    for target in range(first[level], last[level] + 1):
        if viable[target]:
            value = cash[(*_row_of(cash, level, target, least), point)] + going[target, point]
            if value > most or (value == most and abs(target - level) < abs(chosen - level)):
                chosen, most = target, value
    return chosen


@kernel()
def _move_on_both(
    cash: FloatArray,
    fitted: FloatArray,
    futures: FloatArray,
    first: IntArray,
    last: IntArray,
    viable: Any,
    least: int,
    values: FloatArray,
) -> None:
    """From every level, move as the fit says for the lower bound, and as the future says for the upper."""
    for bound in range(2):
        guide = futures[bound] if bound else fitted
        for level in range(len(fitted)):
            for point in range(fitted.shape[1]):
                target = _best_target(cash, guide, level, point, first, last, viable, least)
                if target >= 0:
                    paid = cash[(*_row_of(cash, level, target, least), point)]
                    values[bound, level, point] = paid + futures[bound, target, point]


@kernel()
def _move_from(
    cash: FloatArray,
    fitted: FloatArray,
    levels: IntArray,
    first: IntArray,
    last: IntArray,
    viable: Any,
    least: int,
    reached: IntArray,
    paid: FloatArray,
    worth: FloatArray,
) -> None:
    for point, level in enumerate(levels):
        target = _best_target(cash, fitted, level, point, first, last, viable, least)
        reached[point] = target
        paid[point] = cash[(*_row_of(cash, level, target, least), point)]
        worth[point] = fitted[target, point]
