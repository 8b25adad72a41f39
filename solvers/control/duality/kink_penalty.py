"""The part of a penalty that is charged exactly, since a straight line fits it badly.

A payoff such as max(stock − demand, 0) is flat or steep, never curved, so the least error in a linear penalty
pays a decision maker with foresight to go far. Let G be the payoff, plus the next period's kinked terms in
the state alone. G − ÊG has mean 0 under any policy, and charging it puts ÊG in place of G: an average over
some nodes, which is still concave, and nearly smooth.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from solvers.control.problems.model import Model, Nodes
from solvers.core.arrays import FloatArray
from solvers.formulas import Formula
from solvers.formulas.rewriting import Rewriter, signed_terms
from solvers.regression.network import Array, Backend


@dataclass(frozen=True)
class Kinks:
    """A payoff in two parts, in the user's sign."""

    model: Model
    of_state: Formula  # The kinked terms that use only the state and the period.
    rest: Formula

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """Split the payoff, unless no noise moves any kink."""
        system = model.system
        payoff, noises = system.payoff, model.noise.variables.keys()
        terms = [(sign, payoff.part(term)) for sign, term in signed_terms(payoff.root)]
        of_state = [
            (s, term.root) for s, term in terms if model.kinks(term) and term.names <= {"t", *system.state}
        ]
        rest = [(sign, term.root) for sign, term in terms if (sign, term.root) not in of_state]
        is_state_noisy = any(formula.names & noises for formula in system.next.values())
        is_moved_by_state = is_state_noisy and (of_state or model.kinks(system.terminal_payoff))
        if not (is_moved_by_state or any(kink.names & noises for kink in model.kinks(payoff))):
            return None
        total = Rewriter(model.controlled).total
        return cls(model, payoff.part(total(of_state)), payoff.part(total(rest)))

    def reward(self, t: Array, x: Array, xp: Backend = np) -> Array:
        """Return the reward of the terms in the state alone."""
        return self.model.sign * self.of_state.evaluate({"t": t, **self.model.states.split(x)}, xp)

    def lookahead(self, t: Array, x: Array, a: Array, nodes: Nodes, is_last: bool, xp: Backend = np) -> Array:
        """Return Σ weight · G over the nodes."""
        next_value = partial(self.model.terminal, xp=xp) if is_last else partial(self.reward, t + 1, xp=xp)
        return self.model.lookahead(t, x, a, nodes, next_value, xp)

    def slopes(self, t: int, x: FloatArray, a: FloatArray, nodes: Nodes) -> list[FloatArray]:
        """Return the gradients of `lookahead` in x and in a."""
        with jax.enable_x64(True):
            return list(map(np.asarray, self._gradient(float(t), x, a, nodes, t + 1 == self.model.horizon)))

    @cached_property
    def _gradient(self) -> Any:
        lookahead = partial(self.lookahead, xp=jnp)
        gradient = jax.grad(lambda *arguments: lookahead(*arguments).sum(), argnums=(1, 2))
        return jax.jit(gradient, static_argnums=4)
