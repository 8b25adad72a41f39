"""The pairs that a formula model allows, and which of them are alike in some parts of its formulas."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import quote
from solvers.core.labels import encode
from solvers.formulas import Formula
from solvers.mdp.models.expansion.combinations import MOST_COMBINATIONS, Axis, Combinations
from solvers.mdp.models.rows import check_rows

_NONE = MOST_COMBINATIONS  # No combination has this number.


class Pairs(Combinations):
    """The combinations of a state, a period if formulas use it, and an action."""

    def __init__(
        self,
        states: Combinations,
        period: dict[str, Axis],
        actions: Combinations,
        conditions: Iterable[Formula],
    ) -> None:
        super().__init__(states.axes | period | actions.axes)
        check_rows(self.count, "/actions")
        self.states, self.actions = states, actions
        self.is_allowed: BoolArray = np.ones([1] * len(self.shape), dtype=bool)
        for condition in conditions:
            self.is_allowed = self.is_allowed & (self.evaluate(condition) != 0)
        self._firsts: dict[tuple[int, ...], IntArray] = {}

    @cached_property
    def _mask(self) -> BoolArray | None:
        return None if self.is_allowed.all() else np.broadcast_to(self.is_allowed, self.shape).ravel()

    def by_pair(self, array: np.ndarray) -> np.ndarray:
        """List an array's entries for the allowed pairs, in order."""
        flat = np.broadcast_to(array, self.shape).flatten()
        return flat if self._mask is None else flat[self._mask]

    @cached_property
    def counts(self) -> IntArray:
        """How many pairs each state has."""
        if self._mask is None:
            return np.full(self.states.count, self.count // self.states.count)
        return np.asarray(np.count_nonzero(self._mask.reshape(self.states.count, -1), axis=1))

    def first_where(self, holds: BoolArray) -> IntArray:
        """Return the number of the first allowed pair for which this holds, if there is one."""
        first = np.where(holds, self._first(holds.shape), _NONE).min(keepdims=True).ravel()
        return np.asarray(first[first < _NONE])

    def largest(self, array: FloatArray | float) -> float:
        """Return the most that a number of at least 0 comes to for any allowed pair."""
        if not isinstance(array, np.ndarray):
            return array
        return float(array.max(where=self._first(array.shape) < _NONE, initial=0))

    def alike(self, parts: Iterable[Formula]) -> tuple[IntArray, IntArray]:
        """Group the allowed pairs that agree in some parts. Return each group's first, and the groups."""
        keys, span = np.zeros([1] * len(self.shape), dtype=np.int64), 1
        for codes, count in sorted(
            (_coded(self.evaluate(part)) for part in parts), key=lambda each: each[0].size
        ):
            if span * count >= 2**62:
                distinct, packed = encode(keys.ravel())
                keys, span = packed.reshape(keys.shape).astype(np.int64), len(distinct)
            keys, span = keys * count + codes, span * count
        first = self._first(keys.shape)
        is_live, groups = first < _NONE, np.zeros(keys.shape, dtype=np.int32)
        distinct, codes = encode(keys[is_live])
        firsts = np.full(len(distinct), _NONE, dtype=np.int32)
        np.minimum.at(firsts, codes, first[is_live])
        order, ranks = np.argsort(firsts, kind="stable"), np.empty_like(firsts)
        ranks[order] = np.arange(len(order))
        groups[is_live] = ranks[codes]
        return firsts[order], groups

    def situation(self, number: int) -> str:
        state, action = (quote(self.label(number, each.axes)) for each in (self.states, self.actions))
        return f"With state {state}, action {action}" + (
            f", {self.label(number, 't')}" if "t" in self.axes else ""
        )

    def _first(self, shape: tuple[int, ...]) -> IntArray:
        """For each entry of an array of this shape, return the first allowed pair that it holds for."""
        if shape not in self._firsts:
            names = self.varying(np.broadcast_shapes(shape, self.is_allowed.shape))
            numbers = np.where(
                self.is_allowed, self.numbered({name: self.strides[name] for name in names}), _NONE
            )
            others = tuple(dimension for dimension, size in enumerate(shape) if size == 1)
            self._firsts[shape] = numbers.min(axis=others, keepdims=True)
        return self._firsts[shape]


@np.errstate(invalid="ignore", over="ignore")
def _coded(values: FloatArray) -> tuple[IntArray, int]:
    """Give equal values equal codes, from 0 to below a count. Whole numbers need no sorting for that."""
    low, high = values.min(), values.max()
    if high - low < 4 * values.size and (values == np.rint(values)).all():
        return (values - low).astype(np.int64), int(high - low) + 1
    distinct, codes = np.unique(values, return_inverse=True)
    return codes.reshape(values.shape), len(distinct)
