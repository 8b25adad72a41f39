"""The method `auto`: policy iteration that evaluates roughly while the policy changes, and takes shortcuts.

These choices only save time. The bound comes from the last backup, however its values were found.
"""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.algorithms.policy_evaluation import Evaluating
from solvers.mdp.exact.auto.action_search import climb
from solvers.mdp.exact.auto.gauss_seidel import flow, outward_order
from solvers.mdp.exact.graphs import Arrivals
from solvers.mdp.exact.methods import Method

# An evaluation cuts the residual to the share of states that changed, within these limits.
_LOOSEST_CUT, _TIGHTEST_CUT = 0.1, 1e-3
# Shares of the states that change their action in one backup.
_MANY_CHANGES, _FEW_CHANGES, _VERY_FEW_CHANGES = 0.02, 0.05, 1e-3
# A policy counts as in flux for at most so many iterations, and only on a model too large to solve densely.
_MOST_FLUX, _FEWEST_STATES = 30, 150
# It climbs where states have this many actions, for at most this many rounds between backups.
_MANY_ACTIONS, _MOST_CLIMBS = 24, 12
# An iteration stalls if it leaves this share of the residual. So many of them are dear, if Krylov steps are.
_STALLED, _MANY_ITERATIONS = 0.5, 5


class Adapting(Evaluating):
    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        super().__init__(bellman, method, is_anchored)
        self.action_count = bellman.model.pair_count / bellman.model.state_count
        self.may_climb = not is_anchored and self.action_count >= _MANY_ACTIONS
        self.is_plain = not (self.may_climb or self.is_averaging or bellman.nature is not None)
        self.next_flow, self.flow_count = 2, 0
        self.idle_count, self.best_width, self.last_change_count = 0, np.inf, 0

    @property
    def name(self) -> str:
        if self.method.type != "auto":
            return self.method.type
        return "policy_iteration" if self.solver.has_factorised else "modified_policy_iteration"

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        self.idle_count = 0 if history[-1] < self.best_width else self.idle_count + 1
        self.best_width = min(self.best_width, history[-1])
        is_creeping, self.last_change_count = self._is_creeping(step, history), step.change_count
        values, followed, pairs = step.values, step.backed_up, step.pairs
        if is_creeping and (order := self._flow_order(step, len(history))) is not None:
            floor = followed if self.is_anchored else values + step.low / (1 - self.bellman.discount)
            flowed, pairs, has_slipped = flow(self.bellman, order, pairs, floor, target)
            self.may_be_done = True
            if self.is_anchored or not has_slipped:
                return flowed, pairs
            # The values rose unevenly from their floor, so only the policy is kept.
            followed = self.follow(values, pairs)
        change_count = step.change_count if len(history) > 1 else len(pairs)
        cut = self._cut(change_count)
        if self._is_in_flux(step, len(history)):
            self.may_be_done, most, aim = False, 2 * self.action_count + 2, cut * history[-1]
            correction, _ = self.solver.sweeper.solve(self.chain(pairs), followed - values, aim, most=most)
            return values + correction, pairs
        # If sweeps turn out slow, the next backup shows whether news creeps, which calls for a flow instead.
        self.solver.pauses = self.is_plain and not self.is_anchored and step.change_count > 0
        values, pairs = self.evaluate(values, followed, pairs, cut, target)
        self.may_be_done |= self.solver.is_exact and step.change_count <= _VERY_FEW_CHANGES * len(pairs)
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

    def _is_in_flux(self, step: Step, iteration: int) -> bool:
        """Whether so much still changes that a policy is worth only a few sweeps, even if they are slow."""
        size = len(step.pairs)
        is_early = iteration <= _MOST_FLUX and not self.solver.is_slow
        is_large = self.is_plain and not self.is_anchored and size >= _FEWEST_STATES
        return is_large and is_early and step.change_count > _MANY_CHANGES * size

    def _is_creeping(self, step: Step, history: list[float]) -> bool:
        """Whether news moves by a few states an iteration: neither the residual nor the changes die down."""
        count, last_count = step.change_count, self.last_change_count
        if not self.is_plain or len(history) < self.next_flow or not count:
            return False
        if self.is_anchored and self.solver.is_inexact:
            return True  # Each policy is evaluated in full here, which costs as much as a flow.
        if count < last_count or history[-1] < _STALLED * history[-2]:
            return False
        if self.solver.is_inexact and len(history) >= _MANY_ITERATIONS:
            return True
        is_likely = not self.solver.is_exact and (self.solver.is_slow or count > 2 * last_count)
        return count <= 2 + (_FEW_CHANGES if is_likely else _VERY_FEW_CHANGES) * len(step.pairs)

    def _flow_order(self, step: Step, iteration: int) -> IntArray | None:
        """Try in turn the order of distance and that of value, at ever longer intervals.

        Anchored values are those of a policy that ends, so their order comes first.
        """
        self.flow_count += 1
        self.next_flow = iteration + 2**self.flow_count
        if self.flow_count % 2 != self.is_anchored:
            return outward_order(Arrivals.of(self.bellman.model), step)
        return np.argsort(-step.backed_up)

    def _cut(self, change_count: int) -> float:
        """Rough evaluations could cycle, so each iteration without progress tightens them.

        Without a discount, they could also make a policy that never ends look best.
        """
        share = min(max(change_count / self.bellman.model.state_count, _TIGHTEST_CUT), _LOOSEST_CUT)
        return share * 0.8**self.idle_count if change_count and not self.is_anchored else 0.0
