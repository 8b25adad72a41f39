"""How each method gets from one backup to the values for the next."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes
from solvers.mdp.bellman import Bellman, Step
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.climbing import climb
from solvers.mdp.exact.flow import flow, outward_order
from solvers.mdp.exact.graphs import Arrivals, with_one_class
from solvers.mdp.exact.linear_solver import LinearSolver
from solvers.mdp.exact.methods import Method, ModifiedPolicyIteration, PolicyIteration, ValueIteration
from solvers.mdp.exact.sweeps import by_sweeps

# Without a discount, sweeps keep part of the old values, so that a periodic chain converges too.
_DAMPING = 0.7
_MOST_REPLIES = 50
# While the policy changes, `auto` cuts the residual to the share of states that changed, within these limits.
_LOOSEST_CUT, _TIGHTEST_CUT = 0.1, 1e-3
# It climbs where states have this many actions, for at most this many rounds between backups.
_MANY_ACTIONS, _MOST_CLIMBS = 24, 12
# It looks for a flow when an iteration leaves this share of the residual, and either the iterations have been
# many and dear, or few states change their action: fewer still, if the chain seems to mix fast.
_STALLED, _MANY_ITERATIONS, _FEW_CHANGES, _VERY_FEW_CHANGES = 0.5, 5, 0.02, 1e-3


class Advance:
    """Value iteration, and what the other methods share."""

    is_sweeping = True

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        self.bellman, self.method, self.is_anchored = bellman, method, is_anchored
        self.is_averaging = bellman.discount == 1 and not is_anchored
        self.damping = _DAMPING if self.is_averaging else 1.0
        self.has_aimed_at_target = False

    @staticmethod
    def of(bellman: Bellman, method: Method, is_anchored: bool) -> "Advance":
        kinds = {ValueIteration: Advance, ModifiedPolicyIteration: _Sweeping, PolicyIteration: _Evaluating}
        return kinds.get(type(method), _Adapting)(bellman, method, is_anchored)

    @property
    def name(self) -> str:
        return self.method.type

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        if self.damping == 1:
            return step.backed_up, step.pairs
        return step.values + self.damping * (step.backed_up - step.values), step.pairs

    def prepare(self, values: FloatArray, pairs: IntArray, target: float) -> tuple[FloatArray, IntArray]:
        """Do what is worth doing before a full backup."""
        return values, pairs

    def chain(self, pairs: IntArray) -> Chain:
        return Chain.of(self.bellman.rows, pairs, self.bellman.discount, self.is_anchored)

    def follow(self, values: FloatArray, pairs: IntArray, worth: FloatArray | None = None) -> FloatArray:
        """Back up by a fixed policy, whose pairs' `worth` may be known."""
        worth = self.bellman.pair_values(values, pairs) if worth is None else worth
        return np.where(pairs < 0, self.bellman.discount * values, worth)


class _Sweeping(Advance):
    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        assert isinstance(self.method, ModifiedPolicyIteration)
        count, values, pairs = self.method.sweeps, step.backed_up, step.pairs
        if self.bellman.nature is None:
            residual = values - step.values
            correction, _ = by_sweeps(
                self.chain(pairs), residual, target / 2, most=count, damping=self.damping
            )
            return step.values + correction, pairs
        for _ in range(count):
            values = self.follow(values, pairs)
        return values, pairs


class _Evaluating(Advance):
    is_sweeping = False

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        super().__init__(bellman, method, is_anchored)
        self.solver = LinearSolver(method.evaluation if isinstance(method, PolicyIteration) else "any")

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        return self.evaluate(step.values, step.backed_up, step.pairs, 0.0, target)

    def evaluate(
        self, values: FloatArray, followed: FloatArray, pairs: IntArray, cut: float, target: float
    ) -> tuple[FloatArray, IntArray]:
        """Cut the residual, `followed - values`, to that share of its width, or to the target."""
        if self.is_averaging:
            pairs = with_one_class(self.bellman.model, pairs, followed - values)
            followed = self.follow(values, pairs)
        bellman, chain, residual = self.bellman, self.chain(pairs), followed - values
        aim = max(target / 2, cut * chain.width(*extremes(residual))) if cut else target / 2
        self.has_aimed_at_target = aim <= target
        if bellman.nature is None:
            return values + self.solver.solve(chain, residual, aim, followed), pairs
        # Against a fixed policy nature faces a decision problem of its own, and runs policy iteration on it.
        for turn in range(_MOST_REPLIES):
            worth, rows = bellman.reply(values, pairs)
            residual = self.follow(values, pairs, worth) - values
            width = float(np.ptp(residual))
            if turn and not width > 2 * aim:
                break
            chain = Chain.by_state(rows, pairs < 0, bellman.discount, is_anchored=False)
            values = values + self.solver.solve(chain, residual, max(aim, _TIGHTEST_CUT * width), values)
            values -= values.mean()
        return values, pairs


class _Adapting(_Evaluating):
    """Evaluates roughly while the policy still changes, and takes shortcuts where the model offers them."""

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        super().__init__(bellman, method, is_anchored)
        self.solver = LinearSolver(pauses=not is_anchored)
        self.may_climb = (
            not is_anchored and bellman.model.pair_count >= _MANY_ACTIONS * bellman.model.state_count
        )
        self.next_flow = np.inf if self.may_climb or self.is_averaging or bellman.nature is not None else 2
        self.flow_count = 0
        self.idle_count, self.best_width = 0, np.inf

    @property
    def name(self) -> str:
        if self.method.type != "auto":
            return self.method.type
        return "policy_iteration" if self.solver.has_factorised else "modified_policy_iteration"

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        self.idle_count = 0 if history[-1] < self.best_width else self.idle_count + 1
        self.best_width = min(self.best_width, history[-1])
        values, followed, pairs = step.values, step.backed_up, step.pairs
        change_count = step.change_count if len(history) > 1 else len(pairs)
        if self._is_stalled(step, history) and (order := self._flow_order(step, len(history))) is not None:
            floor = followed if self.is_anchored else values + step.low / (1 - self.bellman.discount)
            return flow(self.bellman, order, floor, target)
        values, pairs = self.evaluate(values, followed, pairs, self._cut(change_count), target)
        return self.prepare(values, pairs, target) if change_count else (values, pairs)

    def prepare(self, values: FloatArray, pairs: IntArray, target: float) -> tuple[FloatArray, IntArray]:
        pairs = pairs.copy() if self.may_climb else pairs
        for turn in range(_MOST_CLIMBS if self.may_climb else 0):
            is_still = not climb(self.bellman, values, pairs) and turn > 0
            values, pairs = self.evaluate(
                values, self.follow(values, pairs), pairs, 0.0 if is_still else _LOOSEST_CUT, target
            )
            if is_still:
                break
        return values, pairs

    def _is_stalled(self, step: Step, history: list[float]) -> bool:
        if len(history) < self.next_flow or not step.change_count or history[-1] < _STALLED * history[-2]:
            return False
        if self.solver.is_inexact and len(history) >= _MANY_ITERATIONS:
            return True
        few = _FEW_CHANGES if self.solver.is_slow else _VERY_FEW_CHANGES
        return step.change_count <= few * len(step.pairs)

    def _flow_order(self, step: Step, iteration: int) -> IntArray | None:
        """Try in turn the order of distance and that of value, at ever longer intervals."""
        self.flow_count += 1
        self.next_flow = iteration + 2**self.flow_count
        if self.flow_count % 2:
            return outward_order(Arrivals.of(self.bellman.model), step)
        return np.argsort(-step.backed_up)

    def _cut(self, change_count: int) -> float:
        """Rough evaluations could cycle, so each iteration without progress tightens them.

        Without a discount, they could also make a policy that never ends look best.
        """
        share = min(max(change_count / self.bellman.model.state_count, _TIGHTEST_CUT), _LOOSEST_CUT)
        return share * 0.8**self.idle_count if change_count and not self.is_anchored else 0.0
