"""A control problem on flat vectors, always as rewards to maximise.

Arrays hold a state's or an action's entries on their last axis; the axes before it are a batch, and
broadcast. `xp` is `numpy` or `jax.numpy`.
"""

import math
from collections.abc import Callable, Container, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.formulas import Formula, FormulaProblem
from solvers.formulas.layout import Layout
from solvers.formulas.nodes import dependence
from solvers.formulas.system import System
from solvers.regression.network import Array, Backend

_KINKS = {"abs", "maximum", "minimum"}
_STEPS = {"floor", "ceil", "mod", "floor_divide"}


class Nodes(NamedTuple):
    """A rule Ê for the expectation over one period's noise."""

    noise: dict[str, Array]  # [state, node, *shape]
    weights: Array  # [state, node]


class Model:
    def __init__(self, problem: FormulaProblem, system: System | None = None) -> None:
        """`system`, if given, is the problem's with other payoffs."""
        self.problem = problem
        self.system = system = system or problem.resolve()
        self.horizon, self.discount = problem.horizon, problem.discount
        self.sign = 1.0 if system.maximizes else -1.0
        self.states, self.actions = Layout(system.state), Layout(system.actions)
        self.noise = system.noise
        self.initial: FloatArray = self.states.join({name: v.initial for name, v in system.state.items()})

    def step(
        self, t: Array, x: Array, a: Array, w: Mapping[str, Array], xp: Backend = np
    ) -> tuple[Array, Array]:
        """Return the reward and the next state."""
        values = {"t": t, **self.states.split(x), **self.actions.split(a), **w}
        following = {name: formula.evaluate(values, xp) for name, formula in self.system.next.items()}
        return self.sign * self.system.payoff.evaluate(values, xp), self.states.join(following, xp)

    def terminal(self, x: Array, xp: Backend = np) -> Array:
        values = {"t": float(self.horizon), **self.states.split(x)}
        return self.sign * self.system.terminal_payoff.evaluate(values, xp)

    def lookahead(
        self,
        t: Array,
        x: Array,
        a: Array,
        nodes: Nodes,
        next_value: Callable[[Array], Array],
        xp: Backend = np,
    ) -> Array:
        """Return Ê[reward + β next_value(next state)] for each row of `x` and `a`."""
        reward, following = self.step(t, x[:, None], a[:, None], nodes.noise, xp)
        return (nodes.weights * (reward + self.discount * next_value(following))).sum(axis=1)

    def has_variables_of(self, other: "Model") -> bool:
        return (
            self.states.entry_names == other.states.entry_names
            and self.actions.entry_names == other.actions.entry_names
        )

    def kinks(self, formula: Formula) -> list[Formula]:
        """Return the parts of a formula, such as max(x, 0), that bend sharply as the actions change."""
        moved = dependence(formula.root, self.controlled)
        return [formula.part(node) for node in moved if moved[node] and node.operation in _KINKS]

    @cached_property
    def controlled(self) -> frozenset[str]:
        """The actions, and the state variables that they move. The noise alone decides the others."""
        names = set(self.system.actions)
        for _ in self.system.next:
            names |= {name for name, formula in self.system.next.items() if formula.names & names}
        return frozenset(names)

    @cached_property
    def has_jumps(self) -> bool:
        """Whether a small change of an action could make a payoff jump, unseen by any gradient."""
        return self._jumps_with(self.controlled)

    @cached_property
    def has_corners(self) -> bool:
        """Whether the best action may often be a limit, or the point of a kink such as that of abs(a)."""
        if self.system.constraints or np.isfinite([self.actions.low, self.actions.high]).any():
            return True
        moved = dependence(self.system.payoff.root, self.system.actions)
        return any(moved[node] and node.operation in _KINKS for node in moved)

    @cached_property
    def is_continuous(self) -> bool:
        """Whether nothing jumps with any state, action or noise."""
        return not self._jumps_with({*self.system.state, *self.system.actions, *self.noise.variables})

    @cached_property
    def is_controlled(self) -> BoolArray:
        """For each entry of the state, whether the actions move it."""
        return self.entries_of(self.controlled)

    @cached_property
    def enforceable(self) -> list[str]:
        """The state variables whose next value the actions decide, so that these can keep their limits."""
        actions, noise = self.system.actions.keys(), self.noise.variables.keys()
        uses = {name: formula.names for name, formula in self.system.next.items()}
        return [name for name in uses if uses[name] & actions and not uses[name] & noise]

    def entries_of(self, names: Container[str]) -> BoolArray:
        """Say of each entry of the state whether it belongs to one of these variables."""
        state = self.system.state
        return np.repeat([name in names for name in state], [each.size for each in state.values()])

    @cached_property
    def width(self) -> int:
        """How many numbers the parts of the formulas hold, in one period of one path."""
        return sum(math.prod(node.shape[:1]) for formula in self._formulas for node in formula.nodes)

    @cached_property
    def path_count(self) -> float:
        """How many paths the noise can take."""
        with np.errstate(over="ignore"):
            return float(np.float64(self.noise.outcome_count) ** self.horizon)

    @cached_property
    def has_gradient(self) -> BoolArray:
        """For each entry of the state, whether derivatives along paths give the slope of the value."""
        return (self.is_controlled & (not self.has_jumps)) | self.is_continuous

    @cached_property
    def scales_noise(self) -> bool:
        """Whether the actions change the size of the noise, as holdings do that of returns."""
        for formula in self._formulas:
            moved = dependence(formula.root, self.controlled)
            noisy = dependence(formula.root, self.noise.variables)
            products = (node.operands for node in moved if node.operation in ("multiply", "matmul"))
            if any((moved[p] and noisy[q]) or (noisy[p] and moved[q]) for p, q in products):
                return True
        return False

    @property
    def _formulas(self) -> list[Formula]:
        return [self.system.payoff, self.system.terminal_payoff, *self.system.next.values()]

    def _jumps_with(self, names: Container[str]) -> bool:
        for formula in self._formulas:
            for node, uses in (used := dependence(formula.root, names)).items():
                is_step = uses and (node.is_condition or node.operation in _STEPS)
                if is_step or (node.operation == "look_up" and used[node.operands[1]]):
                    return True
        return False
