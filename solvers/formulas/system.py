"""A problem with its formulas parsed and its numbers worked out: what solvers work on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.formulas.distributions import JointNoise
from solvers.formulas.formula import Formula
from solvers.formulas.nodes import Shape
from solvers.formulas.quantities import Parameters


@dataclass(frozen=True, eq=False)
class Variable:
    """A state variable or an action. The arrays have its shape, and a missing limit is infinite."""

    shape: Shape
    low: FloatArray
    high: FloatArray
    initial: FloatArray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class System:
    """One period: `payoff` and `next` use the state, the actions, the noise and the period `t`.

    `payoff` and `terminal_payoff` keep the user's sign. The conditions in `constraints` use no noise;
    they include any limit of an action that moves with the state.
    """

    parameters: Parameters
    state: dict[str, Variable]
    actions: dict[str, Variable]
    noise: JointNoise
    next: dict[str, Formula]
    maximizes: bool
    payoff: Formula
    terminal_payoff: Formula
    constraints: list[Formula]
    horizon: int | None

    def parse(self, text: str, shape: Shape | None = (), pointer: str = "") -> Formula:
        """Read a further formula of the state and the period."""
        return Formula.parse(text, self.terminal_payoff.shapes, self.parameters, shape=shape, pointer=pointer)

    def parse_rule(self, texts: Mapping[str, str], pointer: str) -> dict[str, Formula]:
        """Read a user's policy, which has a formula for each action."""
        for name in sorted(texts.keys() ^ self.actions.keys()):
            fault = "is not an action" if name in texts else "needs a formula"
            raise InputError(f"{quote(name)} {fault}. Give one formula for each action.", pointer)
        return {
            name: self.parse(texts[name], each.shape, f"{pointer}/{name}")
            for name, each in self.actions.items()
        }

    @property
    def limits(self) -> dict[str, tuple[FloatArray, FloatArray]]:
        """The stated range of every name."""
        return (
            {name: (each.low, each.high) for name, each in (self.state | self.actions).items()}
            | {name: each.limits for name, each in self.noise.variables.items()}
            | ({"t": (np.array(0.0), np.array(float(self.horizon)))} if self.horizon else {})
        )
