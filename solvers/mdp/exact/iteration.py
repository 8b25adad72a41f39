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
from solvers.mdp.bellman import Bellman, Step
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.linear_solver import LinearSolver, by_sweeps
from solvers.mdp.exact.methods import Auto, Method, ModifiedPolicyIteration, PolicyIteration, ValueIteration

# Without a discount, sweeps keep part of the old values, so that a periodic chain converges too.
_DAMPING = 0.7
# While the policy still changes, `auto` cuts the residual by the share of states that changed, within these limits.
_LOOSEST_CUT, _TIGHTEST_CUT = 0.1, 1e-3
_MOST_REPLIES = 50
# A residual within this many roundings may have stopped falling for good.
_NEAR_ROUNDING = 1e3
_MOST_WINDOWS = 100


@dataclass(frozen=True, eq=False)
class Run:
    step: Step
    history: list[float]
    method: str

    @property
    def is_at_rounding(self) -> bool:
        return self.history[-1] <= _NEAR_ROUNDING * self.step.rounding


def iterate(
    bellman: Bellman,
    method: Method,
    goal: Callable[[Step], float],
    values: FloatArray,
    pairs: IntArray | None = None,
    *,
    is_anchored: bool = False,
    ranks: bool = False,
) -> Run:
    """Iterate until the residual is no wider than `goal`, or can get no narrower.

    Unless terminal states anchor them, values matter only up to a constant. They are kept centred on 0,
    which keeps their rounding small.
    """
    advance = _Advance(bellman, method, is_anchored)
    watch = _Watch(len(values), advance.is_sweeping)
    expects_end = False
    with np.errstate(over="ignore", invalid="ignore"):
        while True:
            if not is_anchored:
                values = values - (values.max() / 2 + values.min() / 2)
            step = bellman.backup(values, pairs, ranks=ranks and expects_end)
            width = max(step.high, -step.low) if is_anchored else step.high - step.low
            target = max(goal(step), step.rounding / 2)
            if watch.should_stop(step, width, target):
                break
            aim = max(target / 2, width * advance.cut(step, len(watch.history), watch.idle_count))
            values, pairs = advance(step, aim), step.pairs
            expects_end = aim <= target and not advance.is_sweeping
    if ranks and step.margins is None:
        step = bellman.backup(values, step.pairs, ranks=True)
    return Run(step, watch.history, advance.name)


class _Advance:
    """Moves from one backup to the values for the next."""

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        self.bellman, self.method, self.is_anchored = bellman, method, is_anchored
        self.is_sweeping = isinstance(method, ValueIteration | ModifiedPolicyIteration)
        self.damping = _DAMPING if bellman.discount == 1 and not is_anchored else 1.0
        self.solver = LinearSolver(may_be_direct=not isinstance(method, PolicyIteration))

    @property
    def name(self) -> str:
        if not isinstance(self.method, Auto):
            return self.method.type
        return "policy_iteration" if self.solver.has_factorised else "modified_policy_iteration"

    def cut(self, step: Step, iteration: int, idle_count: int) -> float:
        """The share of the residual that the evaluation may leave. Rough ones could cycle, so idling tightens it."""
        if not isinstance(self.method, Auto) or (iteration > 1 and not step.change_count):
            return 0.0
        share = step.change_count / len(step.pairs) if iteration > 1 else 1.0
        return min(max(share, _TIGHTEST_CUT), _LOOSEST_CUT) * 0.8**idle_count

    def __call__(self, step: Step, aim: float) -> FloatArray:
        bellman, values, pairs = self.bellman, step.values, step.pairs
        if isinstance(self.method, ValueIteration):
            return step.backed_up if self.damping == 1 else values + self.damping * (step.backed_up - values)
        if bellman.nature is None:
            chain = Chain.of(bellman.rows, pairs, bellman.discount, self.is_anchored)
            return values + self._solve(chain, step.backed_up - values, aim)
        is_terminal = pairs < 0
        if isinstance(self.method, ModifiedPolicyIteration):
            values = step.backed_up
            for _ in range(self.method.sweeps):
                values = np.where(is_terminal, bellman.discount * values, bellman.pair_values(values, pairs))
            return values
        # Against a fixed policy nature faces a decision problem of its own, and runs policy iteration on it.
        for turn in range(_MOST_REPLIES):
            worth, rows = bellman.reply(values, pairs)
            residual = np.where(is_terminal, bellman.discount * values, worth) - values
            if turn and np.ptp(residual) <= 2 * aim:
                break
            values = values + self._solve(
                Chain.by_state(rows, is_terminal, bellman.discount, False), residual, aim
            )
            values -= values.mean()
        return values

    def _solve(self, chain: Chain, residual: FloatArray, aim: float) -> FloatArray:
        if isinstance(self.method, ModifiedPolicyIteration):
            return by_sweeps(chain, residual, aim, most=self.method.sweeps, damping=self.damping)[0]
        if isinstance(self.method, PolicyIteration) and self.method.evaluation == "direct":
            return chain.solve_directly(residual)
        return self.solver.solve(chain, residual, aim)


class _Watch:
    """Reports progress, and ends the loop: at the target, at the limit of floating point, or when hopeless."""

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
