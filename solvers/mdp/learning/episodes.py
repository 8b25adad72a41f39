"""A model used as a simulator: where episodes begin, how long they last, and where an action leads."""

import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline
from solvers.mdp.models.criteria import Average, Criterion, Discounted, FiniteHorizon, discount_of
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import State, find_state
from solvers.mdp.models.rows import drawn_outcome

# The uniform numbers that a step may use. They are drawn in blocks that repay a call, yet stay in cache.
_DRAW, DRAW_BLOCK = np.dtype([("start", float), ("action", float), ("outcome", float)]), 2**14
# Short episodes keep every state's share of the visits fair, and long ones get further from a fixed start.
_RANDOM_START_LENGTH, _SHORTEST_FIXED_START_LENGTH = 10, 50
# Under `total` the number of states stands in for the horizon, up to this. More makes runs long and noisy.
_LONGEST_GUESSED_HORIZON = 100
_LARGEST_VALUE = 1e290  # Leaves room below overflow.

Start = Annotated[
    State | None,
    Field(description="The state in which each episode begins. By default, a random one."),
]
EpisodeLength = Annotated[
    Annotated[int, Field(ge=1, le=10**12)] | None,
    Field(
        description="Steps after which an episode is cut and a new one begins. By default 10 from random "
        "states, and more from `start`.",
    ),
]
Steps = Annotated[
    Annotated[int, Field(ge=1, le=10**12)] | None,
    Field(description="Moves to simulate. By default it grows with the model and the horizon."),
]


class Simulator(NamedTuple):
    """Estimates are kept by period. Only a finite horizon has more than one, and there time advances."""

    first_pair: IntArray
    first_outcome: IntArray
    successors: IntArray
    cumulative: FloatArray  # The running sum of all the probabilities, from 0.
    starts: IntArray
    start_periods: int
    periods: int
    tick: int  # What a step adds to the period: 1 or 0.
    episode_length: int
    discount: float

    @classmethod
    def of(
        cls, model: FiniteMdp, criterion: Criterion, starts: IntArray | None, episode_length: int | None
    ) -> "Simulator":
        """Without `starts`, episodes begin in any state that acts, and in any period."""
        periods, is_timed = period_count(criterion), isinstance(criterion, FiniteHorizon)
        # Long enough to wander over the model, but not past what discounting leaves of the future.
        reach = math.ceil(10 * min(model.state_count, _discounted_steps(criterion)))
        from_start = periods if is_timed else max(_SHORTEST_FIXED_START_LENGTH, reach)
        return cls(
            first_pair=model.first_pair,
            first_outcome=model.first_outcome,
            successors=model.successors,
            cumulative=np.concatenate([[0.0], model.probabilities.cumsum()]),
            starts=np.flatnonzero(~model.is_terminal) if starts is None else starts,
            start_periods=periods if starts is None else 1,
            periods=periods,
            tick=int(is_timed),
            episode_length=episode_length or (_RANDOM_START_LENGTH if starts is None else from_start),
            discount=float(discount_of(criterion)),
        )


def find_start(model: FiniteMdp, start: State | None, pointer: str) -> IntArray | None:
    """Return the one state that `start` names, if any."""
    if model.is_terminal.all():
        raise InputError("Every state is terminal, so there is nothing to learn.", "/model")
    if start is None:
        return None
    state = find_state(model, start, pointer)
    if model.is_terminal[state]:
        raise InputError(f"The state {quote(model.states[state])} is terminal. Start from another.", pointer)
    return np.array([state])


def period_count(criterion: Criterion) -> int:
    return criterion.horizon if isinstance(criterion, FiniteHorizon) else 1


def effective_horizon(model: FiniteMdp, criterion: Criterion) -> float:
    """Return about how many steps of reward make up a value."""
    if isinstance(criterion, FiniteHorizon):
        return min(criterion.horizon, _discounted_steps(criterion))
    steps = _discounted_steps(criterion)
    return steps if math.isfinite(steps) else min(model.state_count, _LONGEST_GUESSED_HORIZON)


def _discounted_steps(criterion: Criterion) -> float:
    discount = discount_of(criterion)
    return round(1 / (1 - discount), 9) if discount < 1 else math.inf


def neutral_value(model: FiniteMdp, criterion: Criterion) -> float:
    """Return the number nearest 0 that the range of the rewards allows a value to be."""
    if not isinstance(criterion, Discounted) or model.is_terminal.any():
        return 0.0
    return float(np.clip(0.0, model.rewards.min(), model.rewards.max())) / (1 - criterion.discount)


def stages(steps: int, count: int) -> list[int]:
    """Cut a run into lengths that grow, since estimates change most at first."""
    ends = np.unique(np.ceil(steps * np.linspace(0, 1, count + 1) ** 2).astype(np.int64))
    return [int(length) for length in np.diff(ends)]


def refuse_average(criterion: Criterion) -> None:
    if isinstance(criterion, Average):
        raise InputError(
            "Learning needs a discounted, finite_horizon or total criterion. For the long run, use a "
            "discount near 1, or solve the model exactly.",
            "/criterion/type",
        )


def refuse_overflow(steps: int, rewards: FloatArray, initial: FloatArray) -> None:
    """An update adds at most one reward to the largest estimate, so this keeps them all finite."""
    if not steps * float(np.abs(rewards).max()) + float(np.abs(initial).max()) < _LARGEST_VALUE:
        raise InputError("The values would overflow. Rescale the rewards or costs to smaller numbers.")


def uniform_draws(generator: np.random.Generator, steps: int) -> Iterator[np.ndarray]:
    for done in range(0, steps, DRAW_BLOCK):
        yield generator.random(3 * min(DRAW_BLOCK, steps - done)).view(_DRAW)


@inline
def begin(simulator: Simulator, draw: float) -> tuple[int, int]:
    """Return the period and the state in which an episode begins."""
    scaled = draw * simulator.start_periods
    period = int(scaled)
    return period, simulator.starts[int((scaled - period) * len(simulator.starts))]


@inline
def sample_outcome(simulator: Simulator, pair: int, draw: float) -> int:
    return drawn_outcome(simulator.first_outcome, simulator.cumulative, pair, draw)


@inline
def is_over(simulator: Simulator, period: int, state: int, age: int) -> bool:
    is_terminal = simulator.first_pair[unsigned(state)] == simulator.first_pair[unsigned(state + 1)]
    return bool(is_terminal or period == simulator.periods or age == simulator.episode_length)
