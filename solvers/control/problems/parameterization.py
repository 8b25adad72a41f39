"""The coordinates in which policies and values are fitted.

A parameterization turns a state into features, a policy's raw outputs into a feasible action, and a fitted
number into a state's value. Any raw output gives a feasible action, so no fit has to learn the constraints.
"""

from abc import ABC, abstractmethod

import numpy as np
from pydantic import Field

from solvers.control.problems.feasibility import FeasibleSet
from solvers.control.problems.model import Model
from solvers.core.arrays import FloatArray, Floats
from solvers.core.result import Record
from solvers.regression.network import Array, Backend

# Raw outputs that are logarithms or log-odds stay within this. More would round an action onto its limit.
LOGIT_REACH = 25.0


class Parameterization(ABC):
    # The typical size of a change in each raw output, and the share of it by which training explores.
    units: FloatArray
    exploration = 0.8
    # Whether raw outputs are the actions themselves, so that `units` should follow their spread.
    is_direct = False
    # Whether the actions keep every path, whatever its noise, from all limits and undefined payoffs.
    is_safe = False
    settings: "Scales | None" = None

    def __init__(self, model: Model) -> None:
        self.model = model
        self.feasible = FeasibleSet(model)
        self.free_actions = model.actions.size  # Any after these follow from them.

    @abstractmethod
    def features(self, x: Array, xp: Backend = np) -> Array: ...

    @abstractmethod
    def states(self, features: Array, xp: Backend = np) -> Array:
        """Return states that have these features, and at which `value` is the fitted number itself."""

    def value(self, t: Array, x: Array, fitted: Array, xp: Backend = np) -> Array:
        return fitted

    @abstractmethod
    def limits(self, t: Array, x: Array, xp: Backend = np) -> tuple[Array, Array]:
        """Return the range to which raw outputs are clipped."""

    @abstractmethod
    def action(self, t: Array, x: Array, clipped: Array, xp: Backend = np) -> tuple[Array, Array]:
        """Return the feasible action, and what the constraints took off the one that was asked for."""

    @abstractmethod
    def repair(self, t: float, x: FloatArray, a: FloatArray) -> FloatArray:
        """Return a feasible action near `a`: the same, if that is feasible."""

    @abstractmethod
    def first_guesses(self) -> list[FloatArray]:
        """Return some constant raw outputs, the best of which starts the search."""

    def clip(self, t: Array, x: Array, raw: Array, xp: Backend = np) -> Array:
        return xp.clip(raw, *self.limits(t, x, xp))

    def act(self, t: Array, x: Array, raw: Array, xp: Backend = np) -> Array:
        return self.action(t, x, self.clip(t, x, raw, xp), xp)[0]


class Scales(Record):
    """What was learnt of a problem's scales before any fit."""

    action_units: Floats = Field(description="The typical size of each action, in its own units.")
    is_soft: bool = Field(description="Whether a payoff is undefined at or just beyond an action's limit.")
    warps: Floats = Field(description="For each state, the size above which it is seen in logarithms, or 0.")


class FormulaParameterization(Parameterization):
    """Raw outputs are the actions, clipped to their limits.

    Where a payoff such as log(c) is undefined at a limit (`is_soft`), raw outputs are the log-odds of
    an action's place between its limits (or the logarithm of its distance from the only one), and states
    that stay positive are seen in logarithms.
    """

    def __init__(self, model: Model, settings: Scales) -> None:
        super().__init__(model)
        self.settings: Scales = settings
        self.is_direct = not settings.is_soft
        self.units = settings.action_units if self.is_direct else np.ones(model.actions.size)
        self._is_warped = settings.warps > 0
        self._warps = np.where(self._is_warped, settings.warps, 1.0)

    def features(self, x: Array, xp: Backend = np) -> Array:
        return xp.where(self._is_warped, xp.arcsinh(x / self._warps), x) if self._is_warped.any() else x

    def states(self, features: Array, xp: Backend = np) -> Array:
        if not self._is_warped.any():
            return features
        return xp.where(self._is_warped, self._warps * xp.sinh(features * self._is_warped), features)

    def limits(self, t: Array, x: Array, xp: Backend = np) -> tuple[Array, Array]:
        if self.is_direct:
            return self.feasible.limits(t, x, xp)
        reach = xp.full((len(x), len(self.units)), LOGIT_REACH)
        return -reach, reach

    def action(self, t: Array, x: Array, clipped: Array, xp: Backend = np) -> tuple[Array, Array]:
        asked = clipped if self.is_direct else self._softened(t, x, clipped, xp)
        a = self.feasible.project(t, x, asked, self.settings.action_units, self.settings.is_soft, xp)
        return a, asked - a

    def repair(self, t: float, x: FloatArray, a: FloatArray) -> FloatArray:
        within = np.clip(a, *self.feasible.limits(t, x))
        return np.asarray(self.feasible.project(t, x, within, self.settings.action_units, is_soft=False))

    def first_guesses(self) -> list[FloatArray]:
        if not self.is_direct:
            return [offset * self.units for offset in (0, -2, -4, -7, 3)]
        neutral = neutral_action(self.feasible, self.model)
        return [neutral + share * self.units for share in (0, 0.1, -0.1, 1e-3, 1, -1, 4, 16)]

    def _softened(self, t: Array, x: Array, raw: Array, xp: Backend) -> Array:
        low, high = self.feasible.limits(t, x, xp)
        has_low, has_high = xp.isfinite(low), xp.isfinite(high)
        low, high = xp.where(has_low, low, 0), xp.where(has_high, high, 0)
        units, odds = self.settings.action_units, xp.exp(raw)
        above_low = low + xp.where(has_high, (high - low) * odds / (1 + odds), units * odds)
        return xp.where(has_low, above_low, xp.where(has_high, high - units / odds, units * raw))


def neutral_action(feasible: FeasibleSet, model: Model) -> FloatArray:
    """Return the action nearest to 0 that is within its limits at the start."""
    return np.asarray(np.clip(0.0, *feasible.limits(0.0, model.initial[None]))[0])
