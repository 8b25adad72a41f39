"""Policy evaluation. From any V, the values of a policy π are V + x, where (I − γP_π)·x = T_π V − V.

Against a fixed policy nature faces a decision problem of its own, and runs policy iteration on it (Hoffman
and Karp). Under the average criterion the policy is first made unichain.
"""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes
from solvers.mdp.backup.nature import MOST_REPLIES
from solvers.mdp.exact.algorithms.iteration import DAMPING, Iteration
from solvers.mdp.exact.graphs import end_components, made_proper
from solvers.mdp.exact.linear.chain import Chain, centred
from solvers.mdp.exact.linear.solver import LinearSolver, Means
from solvers.mdp.models.finite import EPSILON

# Each reply of nature is evaluated to this share of the residual. Less wastes work on replies that change.
_REPLY_CUT = 1e-3
# A closed class wins only by this many times an evaluation's residual. Less could cycle; more is slower.
_CLEAR_LEAD = 1e3
# One solve can be off by ε / (1 − γ)² times the rewards. With 1 − γ below this, a second is worth its time.
_NEARLY_UNDISCOUNTED = 5e-8


class Evaluated(NamedTuple):
    values: FloatArray
    pairs: IntArray
    is_on_target: bool  # If so, the next backup may be the last.


class PolicyEvaluator:
    """Its methods take V, the `backed_up` values T_π V, and the pairs of π."""

    def __init__(self, iteration: Iteration, means: Means = "any") -> None:
        self.bellman, self.solver = iteration.bellman, LinearSolver(means, iteration.techniques)
        self.is_absorbing, self.is_averaging = iteration.is_absorbing, iteration.is_averaging
        self._last_pairs: IntArray | None = None

    def sweep(
        self, values: FloatArray, backed_up: FloatArray, pairs: IntArray, target: float, count: float
    ) -> FloatArray:
        """Evaluate in part: apply T_π up to `count` more times, or until the residual is within `target`."""
        self.solver.techniques["sweeps"] += 1
        if self.bellman.nature is not None:
            for _ in range(int(count)):
                backed_up = self.bellman.policy_backup(backed_up, pairs)
            return backed_up
        chain, residual = self._chain(pairs), backed_up - values
        damping = DAMPING if self.is_averaging else 1.0
        return values + self.solver.sweeper.solve(chain, residual, target, most=count, damping=damping)[0]

    def evaluate(
        self,
        values: FloatArray,
        backed_up: FloatArray,
        pairs: IntArray,
        target: float,
        cut: float = 0.0,
        may_defer: bool = False,
    ) -> Evaluated:
        """Bring the residual down to the target, or only to the share `cut` of its span if that is more."""
        bellman, solver = self.bellman, self.solver
        if self.is_averaging:
            pairs, is_unsure = self._with_one_class(values, pairs, backed_up - values)
            self._last_pairs, backed_up = pairs.copy(), bellman.policy_backup(values, pairs)
            if is_unsure:
                cut, target = 0.0, target / _CLEAR_LEAD
        chain, residual = self._chain(pairs), backed_up - values
        aim = max(target / 2, cut * chain.span(residual)) if cut else target / 2
        if bellman.nature is not None:
            return Evaluated(self._against_nature(values, pairs, aim), pairs, aim <= target)
        values = values + solver.solve(chain, residual, aim, backed_up, may_defer)
        if 0 < 1 - bellman.discount < _NEARLY_UNDISCOUNTED:
            values = centred(values)
            residual = bellman.policy_backup(values, pairs) - values
            values += solver.solve(chain, residual, target / 2, values, may_defer)
        return Evaluated(values, pairs, aim <= target)

    def _chain(self, pairs: IntArray) -> Chain:
        return Chain.of(self.bellman.rows, pairs, self.bellman.discount, self.is_absorbing)

    def _against_nature(self, values: FloatArray, pairs: IntArray, target: float) -> FloatArray:
        for turn in range(MOST_REPLIES):
            worth, rows = self.bellman.reply(values, pairs)
            residual = np.where(pairs < 0, self.bellman.discount * values, worth) - values
            span = float(np.ptp(residual))
            if turn and not span > 2 * target:
                break
            chain = Chain.by_state(rows, pairs < 0, self.bellman.discount, is_absorbing=False)
            values = values + self.solver.solve(chain, residual, max(target, _REPLY_CUT * span), values)
            values -= values.mean()
        return values

    def _with_one_class(
        self, values: FloatArray, pairs: IntArray, residual: FloatArray
    ) -> tuple[IntArray, bool]:
        """Lead every state to one closed class, since classes of unequal gain have no relative values.

        Moving to another class undoes the work on the ways there, so iteration would cycle among classes
        that tie. Those with no clear lead get their last pairs back. Also say if there were any.
        """
        model, last = self.bellman.model, self._last_pairs
        classes, is_unsure = end_components(model.following(pairs))[0], False
        while (classes[classes >= 0] != classes.max()).any():
            best = np.where(classes >= 0, residual, -np.inf).argmax()
            has_moved = (pairs != last)[classes >= 0].any()
            if last is None or not has_moved or residual[best] > self._clear_lead(values, last):
                return made_proper(model, pairs, [None], classes == classes[best]), is_unsure
            pairs, is_unsure = np.where(classes >= 0, last, pairs), True
            classes = end_components(model.following(pairs))[0]
        return pairs, is_unsure

    def _clear_lead(self, values: FloatArray, pairs: IntArray) -> float:
        """Return a residual that beats the gain of these pairs, however roughly they were evaluated."""
        low, high = extremes(self.bellman.policy_backup(values, pairs), values)
        return high + _CLEAR_LEAD * (high - low + EPSILON * float(np.abs(values).max()))
