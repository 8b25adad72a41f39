"""A fitted stopping policy, and what it earns along paths."""

from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.result import Record
from solvers.regression import Fitted
from solvers.stopping.expansion import Expansion
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.state_block import StateBlock

# Stopped paths are carried along until fewer than this share are alive: dropping them has a cost too.
_LIVE_SHARE = 0.75


class Stage(Record):
    """The policy at one date. It stops where the reward is positive and its margin is."""

    surface: Expansion = Field(description="The value of continuing, and the martingale of the next step.")
    has_martingale: bool = Field(description="Whether `surface` has terms in the shocks.")
    noise: float = Field(description="Standard deviation of a path's return from here, per unit of scale.")
    margin: Expansion | None = Field(default=None, description="Reward less continuation, where it matters.")
    continuation: Fitted | None = Field(default=None, description="A chosen regressor's continuation value.")
    log_odds: Fitted | None = Field(
        default=None, description="A classifier's log-odds that stopping is best."
    )

    def value_and_increment(self, block: StateBlock) -> tuple[Singles, Singles]:
        """Return the rough value of continuing, and the martingale's increment."""
        layout = block.layout if self.has_martingale else block.layout.without_shocks()
        return self.surface.evaluate(layout, block.description)

    def increments(self, block: StateBlock) -> Singles:
        if self.has_martingale:
            return self.value_and_increment(block)[1]
        return np.zeros(block.states.shape[1], np.float32)

    def margins(self, block: StateBlock) -> Singles:
        """Return what stopping gains over continuing, where it pays. A classifier's has only that sign."""
        if self.margin is not None:
            smooth = self.margin.evaluate(block.layout.without_shocks(), block.description)[0]
            return smooth + self.margin.slope * block.reward if self.margin.slope else smooth
        if self.continuation is not None:
            return block.less_on_paying(self.continuation.predict(block.paying_inputs), block.reward)
        if self.log_odds is not None:
            odds = self.log_odds.predict(block.paying_inputs)
            return block.less_on_paying(-odds, np.zeros_like(block.reward))
        return block.reward - self.value_and_increment(block)[0]

    def decide(self, block: StateBlock, can_stop: bool) -> tuple[BoolArray, Singles]:
        """Return where the policy stops, and the fitted value of doing as it does."""
        rough = np.maximum(self.surface.steady_value(block.layout, block.description), 0)
        if not can_stop:
            return np.zeros(len(rough), bool), rough
        reward, margins = block.reward, self.margins(block)
        stops = (reward > 0) & (margins > 0)
        held = np.maximum(rough, reward) if self.log_odds else np.where(reward > 0, reward - margins, rough)
        return stops, np.where(stops, reward, held)


class Policy(Record):
    stages: list[Stage] = Field(description="One for each date but the last.")
    paths: int = Field(description="How many paths it was fitted on.")


class Outcome(NamedTuple):
    """Each path's reward less the martingale up to its stop, and how many paths stopped at each date."""

    returns: Singles
    stops: IntArray
    # Under a tilt, the sum of those paths' weights.
    weighted_stops: FloatArray | None = None
    # The part of the mean return that is due to the problem's bonus.
    bonus: float = 0.0


class PathStarts(NamedTuple):
    """Paths that set out from `states` at the rising dates `origins`, having chosen to continue there."""

    ids: PathIds
    states: Singles
    origins: IntArray


def follow(
    problem: StoppingProblem, policy: Policy, stream: Stream, starts: PathStarts, end: int | None = None
) -> Outcome:
    """Return unbiased samples of the policy's value. Paths that reach an `end` get the fitted value there."""
    source = problem.source
    first, end = int(starts.origins[0]), problem.last if end is None else end
    stops = np.zeros(problem.last + 1, np.int64)
    live = _LivePaths(starts)
    for step, due in enumerate(np.searchsorted(starts.origins, range(first, end), side="right"), first):
        travelled = live.admit(due)
        if live.live_count == 0:
            continue
        stage = policy.stages[step]
        block = StateBlock.of(problem, step, live.states, partial(source.draw, step, stream, live.ids, first))
        increments = stage.increments(block)
        may_stop = travelled if problem.can_stop[step] else 0
        reward, margins = (block.reward, stage.margins(block)) if may_stop else (increments,) * 2
        stops[step] = _settle(reward, margins, increments, may_stop, live.earned, live.is_live)
        live.states = source.advance(step, live.states, block.noise)
        live.release(stops[step])
    if live.live_count:
        final = fitted_values(problem, policy, end, live.states) * live.is_live
        if end == problem.last:
            stops[end] = np.count_nonzero(problem.is_paid(live.states, final) & live.is_live)
        live.earned += final
    return Outcome(live.returns(), stops)


def follow_plainly(
    problem: StoppingProblem,
    policy: Policy,
    stream: Stream,
    ids: PathIds,
    states: Singles,
    first: int = 0,
    end: int | None = None,
) -> Outcome:
    """Follow the policy from one date without its martingale, which is no guide far from the fitted paths."""
    end = problem.last if end is None else end
    returns, is_live = np.zeros(len(ids)), np.ones(len(ids), bool)
    stops, weighted_stops = np.zeros(problem.last + 1, np.int64), np.zeros(problem.last + 1)
    for step, moved, motion, time in problem.walk(stream, ids, states, first):
        if step < end and not problem.can_stop[step]:
            continue
        if step < end:
            block = StateBlock.of(problem, step, moved)
            paid, ends = block.reward, is_live & (block.reward > 0)
            ends &= ends.any() and policy.stages[step].margins(block) > 0
            is_paid = ends
        else:
            paid, ends = fitted_values(problem, policy, end, moved), is_live
            is_paid = ends & problem.is_paid(moved, paid) & (end == problem.last)
        weights = problem.weights(motion[:, ends], time)
        returns[ends] = paid[ends] * weights
        stops[step], weighted_stops[step] = is_paid.sum(), weights[is_paid[ends]].sum()
        is_live = is_live & ~ends
        if not is_live.any():
            break
    return Outcome(returns, stops, weighted_stops)


class _LivePaths:
    """The paths under way, packed together, and the returns of those that have left."""

    def __init__(self, starts: PathStarts) -> None:
        self._starts, self._admitted = starts, 0
        self._returns, self._slots = np.empty(len(starts.ids), np.float32), np.empty(0, np.int64)
        self.ids, self.states = starts.ids[:0], starts.states[:, :0]
        self.earned, self.is_live, self.live_count = np.empty(0, np.float32), np.empty(0, bool), 0

    def admit(self, due: int) -> int:
        """Append the starts before the index `due`, and return how many paths are ahead of them."""
        ahead, new = len(self.ids), slice(self._admitted, due)
        if count := due - self._admitted:
            self._slots = np.append(self._slots, np.arange(self._admitted, due))
            self.ids = np.append(self.ids, self._starts.ids[new])
            self.states = np.hstack([self.states, self._starts.states[:, new]])
            self.earned = np.append(self.earned, np.zeros(count, np.float32))
            self.is_live = np.append(self.is_live, np.ones(count, bool))
            self.live_count += count
            self._admitted = due
        return ahead

    def release(self, stopped: int) -> None:
        self.live_count -= stopped
        if self.live_count < _LIVE_SHARE * len(self.ids):
            self.returns()
            kept = np.flatnonzero(self.is_live)
            self._slots, self.ids, self.earned = self._slots[kept], self.ids[kept], self.earned[kept]
            self.states, self.is_live = self.states.take(kept, axis=1), np.ones(len(kept), bool)

    def returns(self) -> Singles:
        self._returns[self._slots] = self.earned
        return self._returns


def fitted_values(problem: StoppingProblem, policy: Policy, step: int, states: Singles) -> Singles:
    if step == problem.last:
        return problem.final_reward(states)
    block = StateBlock.of(problem, step, states)
    return policy.stages[step].decide(block, problem.can_stop[step])[1]


@kernel()
def _settle(
    reward: Singles, margins: Singles, increments: Singles, may_stop: int, earned: Singles, is_live: BoolArray
) -> int:
    """Pay and count the live paths that stop, of the first `may_stop`. Charge the others the increment."""
    zero = np.float32(0)
    count = np.int32(0)
    for path in range(len(earned)):
        paid = reward[path]
        charged = -increments[path]
        was_live = is_live[path]
        stops = was_live & (path < may_stop) & (paid > zero) & (margins[path] > zero)
        change = paid if stops else charged
        earned[path] += change if was_live else zero
        is_live[path] = was_live ^ stops
        count = np.int32(count + np.int32(stops))
    return int(count)
