"""The one loop behind value iteration, policy iteration and everything between them.

Each turn backs up the values V, which gives the residual d = TV − V and a greedy policy. The methods
differ only in how much of that policy's correction, (I − γP)⁻¹·d, they then add to V.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.algorithms.policy_evaluation import Advance, Evaluating, Sweeping
from solvers.mdp.exact.auto.rules import Adapting
from solvers.mdp.exact.linear.chain import centred
from solvers.mdp.exact.methods import Method, ModifiedPolicyIteration, PolicyIteration, ValueIteration
from solvers.mdp.exact.optimum import Optimum

# A residual within this many roundings may have stopped falling for good.
_NEAR_ROUNDING = 1e3
_MOST_WINDOWS = 100
# A total of so many rewards leaves too few digits to compare actions by. It gets only a few turns.
_MOST_STEPS, _FEW_TURNS = 1e12, 2
# Beside tiny rewards any tolerance is loose, so the residual must also be this small beside the values.
COARSEST = 1e-4
_ADVANCES = {ValueIteration: Advance, ModifiedPolicyIteration: Sweeping, PolicyIteration: Evaluating}


@dataclass(frozen=True, eq=False)
class Run:
    step: Step
    history: list[float]
    method: str

    @property
    def is_at_rounding(self) -> bool:
        return self.step.high - self.step.low <= _NEAR_ROUNDING * self.step.rounding

    def optimum(self, values: FloatArray, bound: float) -> Optimum:
        step, history = self.step, self.history
        return Optimum(
            values, step.pairs, bound, len(history), self.method, history, None, step.runners_up, step.margins
        )


def iterate(
    bellman: Bellman,
    method: Method,
    goal: Callable[[float, float], float],
    values: FloatArray,
    pairs: IntArray | None = None,
    *,
    is_anchored: bool = False,
    ranks: bool = False,
    widest: float = math.inf,
) -> Run:
    """Iterate until the residual is within `goal(rounding, size of the values)`, or can get no narrower.

    Unless terminal states anchor them, values matter only up to a constant. They are kept centred on 0,
    which keeps their rounding small. A residual past `widest` ends the run, with its best step so far.
    """
    advance = _ADVANCES.get(type(method), Adapting)(bellman, method, is_anchored)
    watch = _Watch(len(values), advance.is_sweeping)
    least, highest = math.inf, math.inf
    if is_anchored and (richest := float(bellman.rewards.max(initial=0))) > 0:
        highest = _MOST_STEPS * richest
    with np.errstate(over="ignore", invalid="ignore"):
        if pairs is not None:
            size = float(np.abs(values).max())
            rounding = bellman.precision * size + bellman.reward_error
            values, pairs = advance.prepare(values, pairs, max(goal(rounding, size), rounding))
        while True:
            if not is_anchored:
                values = centred(values)
            step = bellman.backup(values, pairs, ranks=ranks and advance.may_be_done)
            width = max(step.high, -step.low) if is_anchored else step.high - step.low
            target = max(goal(step.rounding, step.size), step.rounding / 2)
            if width + 2 * step.rounding <= least:
                best, least = step, width + 2 * step.rounding
            if watch.should_stop(step, width, target) or width > widest:
                break
            if step.size > highest and len(watch.history) > _FEW_TURNS and values.max() > highest:
                break
            values, pairs = advance(step, watch.history, target)
    if width > target:
        step = best
    if ranks and step.margins is None:
        step = bellman.backup(step.values, step.pairs, ranks=True)
    return Run(step, watch.history, advance.name)


class _Watch:
    """Reports progress, and ends the loop: at the target, at floating point's limit, or when hopeless."""

    def __init__(self, state_count: int, is_sweeping: bool) -> None:
        self.history: list[float] = []
        self.idle_count = 0
        self._is_sweeping = is_sweeping
        # News may need a turn for each state to arrive, and the residual need not fall meanwhile.
        self._window = (10_000 if is_sweeping else 300) + 2 * state_count
        self._best = self._best_before = math.inf
        self._settled_count = 0

    def should_stop(self, step: Step, width: float, target: float) -> bool:
        self.history.append(width)
        if width <= target:
            return True
        self.idle_count = 0 if width < self._best else self.idle_count + 1
        self._settled_count = 0 if step.change_count else self._settled_count + 1
        self._best = min(self._best, width)
        remaining = math.log(self._best) - math.log(target)
        done = math.log(self.history[0]) - math.log(self._best)
        progress.report(done / (done + abs(remaining) + 1), "iterating")
        if len(self.history) % self._window == 0:
            before, self._best_before = min(self._best_before, self.history[0]), self._best
            windows_left = _MOST_WINDOWS - len(self.history) // self._window
            if (math.log(before) - math.log(self._best)) * windows_left <= abs(remaining):
                return True
        if width <= _NEAR_ROUNDING * step.rounding:
            return self.idle_count >= (200 if self._is_sweeping else 4)
        return not self._is_sweeping and min(self.idle_count, self._settled_count) >= 10
