"""How a learner chooses its next action, given what it thinks each is worth."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline
from solvers.core.spec import Spec
from solvers.core.vector_math import exp


class Rule(NamedTuple):
    """Boltzmann's, if `temperature` is positive. Else a random action, by `scale` or `epsilon`."""

    epsilon: float = 0.0
    scale: float = 0.0
    temperature: float = 0.0


class AutoExploration(Spec):
    """`epsilon_greedy` at 0.5. From a fixed `start`, half of the steps head for the least tried actions."""

    type: Literal["auto"] = "auto"

    def rule(self, rewards: FloatArray) -> Rule:
        return EpsilonGreedyExploration().rule(rewards)


class GreedyExploration(Spec):
    """Always the action that looks best. It explores only as far as the initial values are optimistic."""

    type: Literal["greedy"] = "greedy"

    def rule(self, rewards: FloatArray) -> Rule:
        return Rule()


class UniformExploration(Spec):
    """Every action with equal probability."""

    type: Literal["uniform"] = "uniform"

    def rule(self, rewards: FloatArray) -> Rule:
        return Rule(epsilon=1.0)


class EpsilonGreedyExploration(Spec):
    """A random action with a fixed probability, and else the one that looks best."""

    type: Literal["epsilon_greedy"] = "epsilon_greedy"
    epsilon: float = Field(default=0.5, ge=0, le=1, description="The probability of a random action.")

    def rule(self, rewards: FloatArray) -> Rule:
        return Rule(epsilon=self.epsilon)


class VisitCountExploration(Spec):
    """A random action with the probability min(1, scale / n) on a state's n-th visit."""

    type: Literal["visit_count"] = "visit_count"
    scale: float = Field(
        default=10_000.0, ge=0, description="The visits to a state during which its actions are all random."
    )

    def rule(self, rewards: FloatArray) -> Rule:
        return Rule(scale=self.scale)


class BoltzmannExploration(Spec):
    """Each action with a probability proportional to exp(value / temperature)."""

    type: Literal["boltzmann"] = "boltzmann"
    temperature: float | None = Field(
        default=None,
        ge=1e-300,
        description="In the units of reward or cost. By default, the range of the rewards.",
    )

    def rule(self, rewards: FloatArray) -> Rule:
        return Rule(temperature=self.temperature or max(float(np.ptp(rewards)), 1e-300))


Exploration = Annotated[
    AutoExploration
    | GreedyExploration
    | UniformExploration
    | EpsilonGreedyExploration
    | VisitCountExploration
    | BoltzmannExploration,
    Field(discriminator="type"),
]


@inline
def choose(rule: Rule, scores: FloatArray, best: float, visits: int, draw: float, scratch: FloatArray) -> int:
    """Return an index into `scores`, whose largest is `best`, by one uniform `draw`. Ties break at random."""
    if rule.temperature > 0:
        return _softmax_choice(scores, best, rule.temperature, draw, scratch)
    epsilon = min(rule.scale / visits, 1.0) if rule.scale > 0 else rule.epsilon
    if draw < epsilon:
        return min(int(draw / epsilon * len(scores)), len(scores) - 1)
    return greedy_choice(scores, best, (draw - epsilon) / (1 - epsilon))


@inline
def greedy_choice(scores: FloatArray, best: float, draw: float) -> int:
    ties = 0
    for index in range(len(scores)):
        ties += scores[index] == best
    to_skip = min(int(draw * ties), ties - 1) if ties > 1 else 0
    for index in range(len(scores)):
        if scores[index] == best:
            if to_skip == 0:
                return index
            to_skip -= 1
    return 0


@inline
def _softmax_choice(
    scores: FloatArray, best: float, temperature: float, draw: float, weights: FloatArray
) -> int:
    # Measured from the best score, the weights cannot overflow, and one of them is 1.
    for index in range(len(scores)):
        weights[index] = exp(max((scores[index] - best) / temperature, -700.0))
    total = 0.0
    for index in range(len(scores)):
        total += weights[index]
    remaining = (1 - draw) * total
    for index in range(len(scores) - 1):
        remaining -= weights[index]
        if remaining <= 0:
            return index
    return len(scores) - 1
