"""What the iterative algorithms share: the backup with its residual d = TV − V, and the rule for stopping.

They differ only in how much of the greedy policy's correction, (I − γP)⁻¹·d, they add to V between backups.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.linear.chain import centred, residual_span
from solvers.mdp.exact.optimum import Optimum

# Beside tiny rewards any tolerance is loose, so the residual must also be this small beside the values.
COARSEST = 1e-4
# Without a discount, a sweep keeps part of the old values (Schweitzer's aperiodicity transformation). Nearer
# to 1 suits a chain that mixes, and nearer to 0.5 a periodic one.
DAMPING = 0.7
# Within this many roundings, a residual may have stopped falling for good. More ends sooner, less tightly.
_NEAR_ROUNDING = 1e3
# A run ends if its rate so far would not reach the target in this many windows. More waits longer for that.
_MOST_WINDOWS = 100
# A total of so many rewards leaves too few digits to compare actions by. It gets only a few iterations.
_MOST_STEPS, _FEW_ITERATIONS = 1e12, 2


@dataclass(frozen=True, eq=False)
class Run:
    step: Step
    history: list[float]
    method: str
    techniques: Counter[str]

    @property
    def is_at_rounding(self) -> bool:
        return self.step.high - self.step.low <= _NEAR_ROUNDING * self.step.rounding

    def optimum(self, values: FloatArray, bound: float) -> Optimum:
        step, history = self.step, self.history
        return Optimum(
            values,
            step.pairs,
            bound,
            len(history),
            self.method,
            history,
            None,
            step.runners_up,
            step.margins,
            self.techniques,
        )


@dataclass(eq=False)
class Iteration:
    """One run of an algorithm, which ends once the residual is within its target or can get no narrower."""

    bellman: Bellman
    goal: Callable[[float, float], float]  # The target, from the rounding and the size of the values.
    is_absorbing: bool  # Whether terminal states fix the values. If not, they matter only up to a constant.
    is_sweeping: bool  # Whether iterations are cheap and many.
    ranks: bool  # Whether the last backup is to find runners-up.
    widest: float  # A wider residual ends the run, with its best step so far.

    def __post_init__(self) -> None:
        self.is_averaging = self.bellman.discount == 1 and not self.is_absorbing
        self.history: list[float] = []  # The span of each residual.
        self.techniques: Counter[str] = Counter()  # How often each ran between backups.
        self.target = math.inf
        self.idle_count = 0  # Iterations since the residual was last at its narrowest.
        self._settled_count = 0  # Iterations since the policy last changed.
        self._narrowest = self._narrowest_before = self._least_error = math.inf
        largest_reward = float(self.bellman.model.rewards.max(initial=0)) if self.is_absorbing else 0.0
        self._highest = _MOST_STEPS * largest_reward or math.inf

    def backup(self, values: FloatArray, pairs: IntArray | None, may_be_last: bool = False) -> Step:
        """Return TV and the greedy policy, which keeps to `pairs` on a tie."""
        values = values if self.is_absorbing else centred(values)  # That keeps their rounding small.
        step = self.bellman.backup(values, pairs, ranks=self.ranks and may_be_last)
        self.history.append(residual_span(step.low, step.high, self.is_absorbing))
        self.target = max(self.goal(step.rounding, step.size), step.rounding / 2)
        if (error := self.history[-1] + 2 * step.rounding) <= self._least_error:
            self._best_step, self._least_error = step, error
        return step

    def is_done(self, step: Step) -> bool:
        """Call this once after each backup."""
        span = self.history[-1]
        if span <= self.target or self._has_stalled(step, span) or span > self.widest:
            return True
        is_late = len(self.history) > _FEW_ITERATIONS
        return bool(is_late and step.size > self._highest and step.values.max() > self._highest)

    def result(self, step: Step, method: str) -> Run:
        step = step if self.history[-1] <= self.target else self._best_step
        if self.ranks and step.margins is None:
            step = self.bellman.backup(step.values, step.pairs, ranks=True)
        return Run(step, self.history, method, self.techniques)

    def _has_stalled(self, step: Step, span: float) -> bool:
        self.idle_count = 0 if span < self._narrowest else self.idle_count + 1
        self._settled_count = 0 if step.change_count else self._settled_count + 1
        self._narrowest = min(self._narrowest, span)
        remaining = math.log(self._narrowest) - math.log(self.target)
        done = math.log(self.history[0]) - math.log(self._narrowest)
        progress.report(done / (done + abs(remaining) + 1), "iterating")
        # A change may take an iteration for each state that it crosses, and leave the residual as it is.
        window = (10_000 if self.is_sweeping else 300) + 2 * len(step.values)
        if len(self.history) % window == 0:
            before, self._narrowest_before = min(self._narrowest_before, self.history[0]), self._narrowest
            windows_left = _MOST_WINDOWS - len(self.history) // window
            if (math.log(before) - math.log(self._narrowest)) * windows_left <= abs(remaining):
                return True
        if span <= _NEAR_ROUNDING * step.rounding:
            return self.idle_count >= (200 if self.is_sweeping else 4)
        return not self.is_sweeping and min(self.idle_count, self._settled_count) >= 10
