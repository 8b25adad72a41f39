"""What the engine needs to know of an optimal stopping problem.

It works on blocks of paths in single precision, with paths along the last axis of every array, so
rewards and states should be scaled to about 1. Sums over paths are taken in double precision.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.stopping.tilting import PathsAtDate, Tilt

# Blocks hold about this many numbers in each array, within these counts of paths. Threads trade
# Python's lock between kernels, so in smaller blocks they would mostly wait for each other.
_BLOCK_NUMBERS = 2**18
_BLOCK_PATHS = (2**12, 2**16)


class Shock(NamedTuple):
    """How to expand a shock: in Hermite polynomials up to `order`, with coefficients of lower degree
    by `cost`. Order 1 needs only a mean of zero given the state; higher ones need a standard normal.
    """

    order: int
    cost: int
    # Whether the other shocks span this one, so that its first order would add nothing.
    is_spanned: bool = False


class Layout(NamedTuple):
    """What a power of each coordinate adds to the degree of a basis function, and the shocks' expansions."""

    costs: tuple[int, ...]
    shocks: tuple[Shock, ...]

    def without_shocks(self) -> "Layout":
        return Layout(self.costs, ())


class Description(NamedTuple):
    """States as a fit sees them: value/`scale` is a smooth, bounded function of `coordinates`."""

    coordinates: Singles
    scale: Singles
    shocks: Singles


class Features(Protocol):
    @property
    def layout(self) -> Layout: ...

    def describe(self, step: int, states: Singles, noise: Singles) -> Description:
        """Describe states, and the noise that will move them. Only the shocks may depend on the noise."""

    def inputs(self, states: Singles, describe: Callable[[], Description]) -> Singles:
        """Return what a regressor of the user's choice is given, calling `describe` only if that needs it."""


class Reward(Protocol):
    def __call__(self, step: int, states: Singles) -> Singles:
        """Return what stopping pays, discounted to date 0. Nobody stops for 0 or less: lapsing pays 0."""


def walk(
    source: PathSource,
    last: int,
    tilt: Tilt | None,
    stream: Stream,
    ids: PathIds,
    states: Singles,
    first: int = 0,
) -> Iterator[PathsAtDate]:
    """Yield paths at each date after `first`, under the tilt if there is one."""
    if tilt is not None:
        yield from tilt.walk(source, stream, ids, states, first)
        return
    for step in range(first, last):
        states = source.advance(step, states, source.draw(step, stream, ids, first))
        yield PathsAtDate(step + 1, states, np.empty((0, len(ids))), 0.0)


@dataclass(frozen=True, eq=False)
class StoppingProblem:
    """Find the greatest mean reward over stopping times after date 0.

    Every path ends at the last date; `can_stop` says at which others it may.
    """

    source: PathSource
    reward: Reward
    features: Features
    can_stop: BoolArray
    # If `reward` is net of a martingale, what it was before. That says who is paid at the last date.
    gross_reward: Reward | None = None
    # Never negative. Upper bounds hold even if stopping pays so much more; policies do not see it.
    bonus: Reward | None = None
    # The share of the usual limit on work that each fit and each run may take.
    budget: float = 1.0
    # Whether the reward has kinks or jumps where it is positive.
    has_kinks: bool = False
    # Sends paths to where a rare reward is.
    tilt: Tilt | None = None

    @property
    def last(self) -> int:
        return len(self.can_stop) - 1

    def next_exercise(self, step: int) -> int:
        """Return the first date after `step` at which a path may stop."""
        return step + 1 + int(self.can_stop[step + 1 :].argmax())

    def walk(self, stream: Stream, ids: PathIds, states: Singles, first: int = 0) -> Iterator[PathsAtDate]:
        return walk(self.source, self.last, self.tilt, stream, ids, states, first)

    def weights(self, motion: FloatArray, time: float) -> FloatArray:
        """Return the likelihood ratios of paths that `walk` has brought so far."""
        return np.ones(motion.shape[1]) if self.tilt is None else self.tilt.weights(motion, time)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        """Return states for a fit to start from: around the start, or where the tilt leads."""
        if self.tilt is None:
            return self.source.scatter(stream, ids)
        return deque(self.walk(stream, ids, self.source.start(ids)), maxlen=1)[0].states

    def final_reward(self, states: Singles) -> Singles:
        return np.maximum(self.reward(self.last, states), 0)

    def final_bonus(self, states: Singles) -> Singles:
        """Return the part of the bonus that is left at the last date, where a path may also lapse."""
        if self.bonus is None:
            return np.zeros(states.shape[1], np.float32)
        gross = (self.gross_reward or self.reward)(self.last, states)
        return np.asarray(np.maximum(self.bonus(self.last, states) + np.minimum(gross, 0), 0))

    def is_paid(self, states: Singles, final_reward: Singles) -> BoolArray:
        """Return which paths stop at the last date, rather than lapse."""
        return (final_reward if self.gross_reward is None else self.gross_reward(self.last, states)) > 0

    @property
    def block_size(self) -> int:
        fitting = 1 << ((_BLOCK_NUMBERS // self.source.width).bit_length() - 1)
        return min(max(fitting, _BLOCK_PATHS[0]), _BLOCK_PATHS[1])
