"""The method `auto`: modified policy iteration that chooses how to evaluate each policy, and how closely.

It evaluates roughly while the policy changes, as an inexact Newton method does. Where changes spread slowly
it runs Gauss-Seidel, and among many ordered actions it searches between backups. It decides from counts and
residuals, never from the clock. Its choices only save time: the bound comes from the last backup.
"""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Step
from solvers.mdp.exact.algorithms.iteration import Iteration, Run
from solvers.mdp.exact.algorithms.policy_evaluation import Evaluated, PolicyEvaluator
from solvers.mdp.exact.auto.action_search import search_actions, suits_search
from solvers.mdp.exact.auto.gauss_seidel import gauss_seidel, has_goal, outward_order

# An evaluation cuts the residual to the share of states that changed, within these limits. A looser one
# takes more backups, and a tighter one is wasted on a policy that is about to change.
_LOOSEST_CUT, _TIGHTEST_CUT = 0.1, 1e-3
# An iteration stalls if it leaves this share of the residual and of the changes of action. So many in a row
# cost as much as Gauss-Seidel, which may not help.
_STALLED, _MANY_STALLS = 0.7, 3
# More rounds of local search between backups risk refining a local optimum.
_MOST_SEARCHES = 12


def auto(iteration: Iteration, values: FloatArray, pairs: IntArray | None) -> Run:
    rules, may_be_last = _Rules(iteration, values), False
    if pairs is not None and rules.may_search:
        size = float(np.abs(values).max())
        rounding = iteration.bellman.precision * size + iteration.bellman.reward_error
        target = max(iteration.goal(rounding, size), rounding)
        values, pairs, may_be_last = rules.search(values, pairs, target)
    step = iteration.backup(values, pairs, may_be_last)
    while not iteration.is_done(step):
        step = iteration.backup(*rules.advance(step))
    return iteration.result(
        step, "policy_iteration" if rules.solver.has_solved else "modified_policy_iteration"
    )


class _Rules:
    def __init__(self, iteration: Iteration, values: FloatArray) -> None:
        self.iteration, self.bellman, self.is_absorbing = iteration, iteration.bellman, iteration.is_absorbing
        self.evaluator = PolicyEvaluator(iteration)
        self.solver = self.evaluator.solver
        self.may_search = not self.is_absorbing and suits_search(self.bellman, values)
        is_special = self.bellman.nature is not None or self.bellman.rows.sharing is not None
        self.is_plain = not (self.may_search or iteration.is_averaging or is_special)
        self.change_count = self.stall_count = self.gauss_seidel_count = 0

    def advance(self, step: Step) -> Evaluated:
        """Go from one backup to the values for the next."""
        target, size, turn = self.iteration.target, len(step.pairs), len(self.iteration.history)
        if self._spreads_slowly(step) and (order := self._gauss_seidel_order(step)) is not None:
            self.iteration.techniques["gauss_seidel"] += 1
            return Evaluated(*gauss_seidel(self.bellman, order, step, self.is_absorbing, target), True)
        change_count = step.change_count if turn > 1 else size
        # The first policy is a guess, and the next backup shows whether Gauss-Seidel would do better.
        may_defer = self.is_plain and not self.is_absorbing and turn == 1
        found = self.evaluator.evaluate(
            step.values, step.backed_up, step.pairs, target, self._cut(change_count), may_defer
        )
        if self.may_search and change_count:
            return self.search(found.values, found.pairs, target)
        is_settled = self.solver.is_exact and step.change_count <= _TIGHTEST_CUT * size
        return found._replace(is_on_target=True) if is_settled else found

    def search(self, values: FloatArray, pairs: IntArray, target: float) -> Evaluated:
        """Run policy iteration with a local search in place of the full backup."""
        pairs = pairs.copy()
        for turn in range(_MOST_SEARCHES):
            self.iteration.techniques["action_search"] += 1
            is_still = not search_actions(self.bellman, values, pairs) and turn > 0
            backed_up, cut = self.bellman.policy_backup(values, pairs), 0.0 if is_still else _LOOSEST_CUT
            values, pairs, is_on_target = self.evaluator.evaluate(values, backed_up, pairs, target, cut)
            if is_still:
                break
        return Evaluated(values, pairs, is_on_target)

    def _spreads_slowly(self, step: Step) -> bool:
        """Whether neither the changes of action nor the residual die down. Call it once for each backup."""
        history, last_count, self.change_count = self.iteration.history, self.change_count, step.change_count
        if not (self.is_plain and step.change_count and len(history) > 1):
            return False
        stalls = step.change_count >= _STALLED * last_count and history[-1] >= _STALLED * history[-2]
        # Without a discount each policy is evaluated in full, which by iteration costs as much.
        stalls |= self.is_absorbing and self.solver.is_inexact
        # Exact solves do well enough, unless a change creeps by a few states at a time.
        stalls &= not self.solver.is_exact or step.change_count <= 2 + _TIGHTEST_CUT * len(step.pairs)
        self.stall_count = self.stall_count + 1 if stalls else 0
        if stalls and not self.gauss_seidel_count and has_goal(self.bellman.model, step):
            return True
        return self.stall_count >= _MANY_STALLS * max(self.gauss_seidel_count, 1)

    def _gauss_seidel_order(self, step: Step) -> IntArray | None:
        """Try in turn the order of distance and that of value.

        In an absorbing chain the values are those of a proper policy, so their order comes first.
        """
        self.gauss_seidel_count, self.stall_count = self.gauss_seidel_count + 1, 0
        if self.gauss_seidel_count % 2 != self.is_absorbing:
            return outward_order(self.bellman.model, step)
        return np.argsort(-step.backed_up)

    def _cut(self, change_count: int) -> float:
        """Rough evaluations could cycle, so each iteration without progress tightens them.

        Without a discount, they could also make a policy that never ends look best.
        """
        share = min(max(change_count / self.bellman.model.state_count, _TIGHTEST_CUT), _LOOSEST_CUT)
        return share * 0.8**self.iteration.idle_count if change_count and not self.is_absorbing else 0.0
