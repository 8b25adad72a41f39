"""A block of paths at one date."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.core.random_normals import Singles
from solvers.stopping.problem import Description, Features, Reward, StoppingProblem

Value = TypeVar("Value")


class _Once(Generic[Value]):
    """Like `cached_property`, which before Python 3.12 makes all threads share one lock."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class StateBlock:
    """States at a date. What is asked of them is computed once, the noise of the coming step included."""

    def __init__(
        self,
        reward: Reward,
        features: Features,
        step: int,
        states: Singles,
        draw: Callable[[], Singles] | None = None,
    ) -> None:
        """Without a way to `draw` their noise, the states can only be valued."""
        self._reward, self._features, self._draw = reward, features, draw
        self.layout, self.step, self.states = features.layout, step, states

    @classmethod
    def of(
        cls, problem: StoppingProblem, step: int, states: Singles, draw: Callable[[], Singles] | None = None
    ) -> Self:
        return cls(problem.reward, problem.features, step, states, draw)

    def first(self, count: int) -> Self:
        """Return the first states, which can only be valued unless they are all there are."""
        if count >= self.states.shape[1]:
            return self
        return type(self)(self._reward, self._features, self.step, self.states[:, :count].copy())

    @_Once
    def noise(self) -> Singles:
        return np.zeros_like(self.states) if self._draw is None else self._draw()

    @_Once
    def reward(self) -> Singles:
        return self._reward(self.step, self.states)

    @_Once
    def description(self) -> Description:
        return self._features.describe(self.step, self.states, self.noise)

    @_Once
    def inputs(self) -> Singles:
        return self._features.inputs(self.states, lambda: self.description)

    @_Once
    def paying(self) -> IntArray:
        """The paths on which stopping would pay."""
        return (self.reward > 0).nonzero()[0]

    @_Once
    def paying_inputs(self) -> FloatArray:
        """Their inputs, by path and then feature, as regressors take them."""
        return self.of_paying(self.inputs).T

    def of_paying(self, rows: Singles) -> FloatArray:
        """Return the paying paths' part of each row, in double precision."""
        gathered = np.empty((len(rows), len(self.paying)))
        _gather(rows, self.paying, gathered)
        return gathered

    def less_on_paying(self, amounts: FloatArray, minuend: Singles) -> Singles:
        """Return `minuend`, less an amount for each paying path."""
        difference = minuend.copy()
        _subtract_at(difference, self.paying, amounts)
        return difference


@kernel()
def _gather(rows: Singles, paths: IntArray, gathered: FloatArray) -> None:
    for index in range(len(rows)):
        row, part = rows[index], gathered[index]
        for slot in range(len(paths)):
            part[slot] = row[unsigned(paths[slot])]


@kernel()
def _subtract_at(values: Singles, paths: IntArray, amounts: FloatArray) -> None:
    for slot in range(len(paths)):
        values[unsigned(paths[slot])] -= amounts[slot]
