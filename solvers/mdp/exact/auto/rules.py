"""The method `auto`: modified policy iteration that chooses how to evaluate each policy, and how closely.

It evaluates roughly while the policy changes, as an inexact Newton method does. Where changes spread slowly
it runs Gauss-Seidel, and among many actions it searches between backups. These choices only save time: the
bound comes from the last backup, however its values were found.
"""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Step
from solvers.mdp.exact.algorithms.iteration import Iteration, Run
from solvers.mdp.exact.algorithms.policy_evaluation import Evaluated, PolicyEvaluator
from solvers.mdp.exact.auto.action_search import search_actions
from solvers.mdp.exact.auto.gauss_seidel import gauss_seidel, outward_order

# An evaluation cuts the residual to the share of states that changed, within these limits. A looser one
# takes more backups, and a tighter one is wasted on a policy that is about to change.
_LOOSEST_CUT, _TIGHTEST_CUT = 0.1, 1e-3
# Shares of the states that change their action in one backup. Above the first, a policy is worth only a few
# sweeps. Below the others, Gauss-Seidel may gain more than its renumbering costs.
_MANY_CHANGES, _FEW_CHANGES, _VERY_FEW_CHANGES = 0.02, 0.05, 1e-3
# A few sweeps stop paying after so many iterations, and on a model so small that a dense solve is as cheap.
_MOST_UNSETTLED, _FEWEST_STATES = 30, 150
# A search beats a full backup from this many actions a state. More rounds risk refining a local optimum.
_MANY_ACTIONS, _MOST_SEARCHES = 24, 12
# An iteration stalls if it leaves this share of the residual. So many by BiCGStab outweigh Gauss-Seidel.
_STALLED, _MANY_ITERATIONS = 0.5, 5


def auto(iteration: Iteration, values: FloatArray, pairs: IntArray | None) -> Run:
    rules, may_be_last = _Rules(iteration), False
    if pairs is not None and rules.may_search:
        size = float(np.abs(values).max())
        rounding = iteration.bellman.precision * size + iteration.bellman.reward_error
        target = max(iteration.goal(rounding, size), rounding)
        values, pairs, may_be_last = rules.search(values, pairs, target)
    step = iteration.backup(values, pairs, may_be_last)
    while not iteration.is_done(step):
        step = iteration.backup(*rules.advance(step))
    has_factorised = rules.solver.has_factorised
    return iteration.result(step, "policy_iteration" if has_factorised else "modified_policy_iteration")


class _Rules:
    def __init__(self, iteration: Iteration) -> None:
        self.iteration, self.bellman, self.is_absorbing = iteration, iteration.bellman, iteration.is_absorbing
        self.evaluator = PolicyEvaluator(iteration)
        self.solver = self.evaluator.solver
        self.action_count = self.bellman.model.pair_count / self.bellman.model.state_count
        self.may_search = not self.is_absorbing and self.action_count >= _MANY_ACTIONS
        is_special = self.bellman.nature is not None or self.bellman.rows.sharing is not None
        self.is_plain = not (self.may_search or iteration.is_averaging or is_special)
        self.next_gauss_seidel, self.gauss_seidel_count, self.last_change_count = 2, 0, 0

    def advance(self, step: Step) -> Evaluated:
        """Go from one backup to the values for the next."""
        history, target = self.iteration.history, self.iteration.target
        spreads_slowly, self.last_change_count = self._spreads_slowly(step), step.change_count
        values, backed_up, pairs = step.values, step.backed_up, step.pairs
        if spreads_slowly and (order := self._gauss_seidel_order(step)) is not None:
            floor = backed_up if self.is_absorbing else values + step.low / (1 - self.bellman.discount)
            swept, pairs, is_misordered = gauss_seidel(self.bellman, order, pairs, floor, target)
            if self.is_absorbing or not is_misordered:
                return Evaluated(swept, pairs, True)
            # The values rose unevenly from their floor, so only the policy is kept.
            backed_up = self.bellman.policy_backup(values, pairs)
        change_count = step.change_count if len(history) > 1 else len(pairs)
        cut = self._cut(change_count)
        if self._is_unsettled(step):
            aim, count = cut * history[-1], 2 * self.action_count + 2
            return Evaluated(self.evaluator.sweep(values, backed_up, pairs, aim, count), pairs, False)
        # If sweeps turn out slow, the next backup shows whether Gauss-Seidel would do better than a solve.
        may_defer = self.is_plain and not self.is_absorbing and step.change_count > 0
        found = self.evaluator.evaluate(values, backed_up, pairs, target, cut, may_defer)
        if self.may_search and change_count:
            return self.search(found.values, found.pairs, target)
        is_settled = self.solver.is_exact and step.change_count <= _VERY_FEW_CHANGES * len(pairs)
        return found._replace(is_on_target=True) if is_settled else found

    def search(self, values: FloatArray, pairs: IntArray, target: float) -> Evaluated:
        """Run policy iteration with a local search in place of the full backup."""
        pairs = pairs.copy()
        for turn in range(_MOST_SEARCHES):
            is_still = not search_actions(self.bellman, values, pairs) and turn > 0
            backed_up, cut = self.bellman.policy_backup(values, pairs), 0.0 if is_still else _LOOSEST_CUT
            values, pairs, is_on_target = self.evaluator.evaluate(values, backed_up, pairs, target, cut)
            if is_still:
                break
        return Evaluated(values, pairs, is_on_target)

    def _is_unsettled(self, step: Step) -> bool:
        """Whether so much still changes that a policy is worth only a few sweeps, even if they are slow."""
        size = len(step.pairs)
        is_early = len(self.iteration.history) <= _MOST_UNSETTLED and not self.solver.is_slow
        is_large = self.is_plain and not self.is_absorbing and size >= _FEWEST_STATES
        return is_large and is_early and step.change_count > _MANY_CHANGES * size

    def _spreads_slowly(self, step: Step) -> bool:
        """Whether a few states change in each iteration, and neither they nor the residual die down."""
        count, last_count, history = step.change_count, self.last_change_count, self.iteration.history
        if not self.is_plain or len(history) < self.next_gauss_seidel or not count:
            return False
        if self.is_absorbing and self.solver.is_inexact:
            return True  # Each policy is evaluated in full here, which costs as much as Gauss-Seidel.
        if count < last_count or history[-1] < _STALLED * history[-2]:
            return False
        if self.solver.is_inexact and len(history) >= _MANY_ITERATIONS:
            return True
        is_likely = not self.solver.is_exact and (self.solver.is_slow or count > 2 * last_count)
        return count <= 2 + (_FEW_CHANGES if is_likely else _VERY_FEW_CHANGES) * len(step.pairs)

    def _gauss_seidel_order(self, step: Step) -> IntArray | None:
        """Try in turn the order of distance and that of value, at ever longer intervals.

        In an absorbing chain the values are those of a proper policy, so their order comes first.
        """
        self.gauss_seidel_count += 1
        self.next_gauss_seidel = len(self.iteration.history) + 2**self.gauss_seidel_count
        if self.gauss_seidel_count % 2 != self.is_absorbing:
            return outward_order(self.bellman.model, step)
        return np.argsort(-step.backed_up)

    def _cut(self, change_count: int) -> float:
        """Rough evaluations could cycle, so each iteration without progress tightens them.

        Without a discount, they could also make a policy that never ends look best.
        """
        share = min(max(change_count / self.bellman.model.state_count, _TIGHTEST_CUT), _LOOSEST_CUT)
        return share * 0.8**self.iteration.idle_count if change_count and not self.is_absorbing else 0.0
