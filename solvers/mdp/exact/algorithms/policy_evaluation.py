"""How each method gets from one backup to the values for the next."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.graphs import closed_classes, leading_to
from solvers.mdp.exact.linear.chain import Chain, centred
from solvers.mdp.exact.linear.solver import LinearSolver
from solvers.mdp.exact.linear.sweeps import Sweeper
from solvers.mdp.exact.methods import Method, ModifiedPolicyIteration, PolicyIteration
from solvers.mdp.models.finite import EPSILON

# Without a discount, sweeps keep part of the old values, so that a periodic chain converges too.
_DAMPING = 0.7
_MOST_REPLIES = 50
# Each reply of nature is evaluated at most this closely, as a share of the residual.
_REPLY_CUT = 1e-3
# A closed class may only tie, unless it promises this many times the residual that an evaluation left.
_CLEAR_LEAD = 1e3
# One solve can be off by ε / (1 − γ)² times the rewards. With 1 − γ below this, a second corrects it.
_TINY_LEAK = 5e-8


class Advance:
    """Value iteration, and what the other methods share."""

    is_sweeping = True

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        self.bellman, self.method, self.is_anchored = bellman, method, is_anchored
        self.is_averaging = bellman.discount == 1 and not is_anchored
        self.damping = _DAMPING if self.is_averaging else 1.0
        self.may_be_done = False  # Whether the next backup is likely to be the last.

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


class Sweeping(Advance):
    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        super().__init__(bellman, method, is_anchored)
        self.sweeper = Sweeper()

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        assert isinstance(self.method, ModifiedPolicyIteration)
        count, values, pairs = self.method.sweeps, step.backed_up, step.pairs
        if self.bellman.nature is None:
            residual = values - step.values
            correction, _ = self.sweeper.solve(
                self.chain(pairs), residual, target / 2, most=count, damping=self.damping
            )
            return step.values + correction, pairs
        for _ in range(count):
            values = self.follow(values, pairs)
        return values, pairs


class Evaluating(Advance):
    is_sweeping = False

    def __init__(self, bellman: Bellman, method: Method, is_anchored: bool) -> None:
        super().__init__(bellman, method, is_anchored)
        self.solver = LinearSolver(method.evaluation if isinstance(method, PolicyIteration) else "any")
        self._last_pairs: IntArray | None = None

    def __call__(self, step: Step, history: list[float], target: float) -> tuple[FloatArray, IntArray]:
        return self.evaluate(step.values, step.backed_up, step.pairs, 0.0, target)

    def evaluate(
        self, values: FloatArray, followed: FloatArray, pairs: IntArray, cut: float, target: float
    ) -> tuple[FloatArray, IntArray]:
        """Cut the residual, `followed - values`, to that share of its width, or to the target."""
        if self.is_averaging:
            pairs, is_unsure = self._with_one_class(values, pairs, followed - values)
            self._last_pairs, followed = pairs.copy(), self.follow(values, pairs)
            if is_unsure:
                cut, target = 0.0, target / _CLEAR_LEAD
        bellman, chain, residual = self.bellman, self.chain(pairs), followed - values
        aim = max(target / 2, cut * chain.width(*extremes(residual))) if cut else target / 2
        self.may_be_done = aim <= target
        if bellman.nature is None:
            values = values + self.solver.solve(chain, residual, aim, followed)
            if 0 < 1 - bellman.discount < _TINY_LEAK:
                values = centred(values)
                values += self.solver.solve(chain, self.follow(values, pairs) - values, target / 2, values)
            return values, pairs
        # Against a fixed policy nature faces a decision problem of its own, and runs policy iteration on it.
        for turn in range(_MOST_REPLIES):
            worth, rows = bellman.reply(values, pairs)
            residual = self.follow(values, pairs, worth) - values
            width = float(np.ptp(residual))
            if turn and not width > 2 * aim:
                break
            chain = Chain.by_state(rows, pairs < 0, bellman.discount, is_anchored=False)
            values = values + self.solver.solve(chain, residual, max(aim, _REPLY_CUT * width), values)
            values -= values.mean()
        return values, pairs

    def _with_one_class(
        self, values: FloatArray, pairs: IntArray, promise: FloatArray
    ) -> tuple[IntArray, bool]:
        """Lead every state to one closed class, since classes of unequal gain have no relative values.

        Moving to another class undoes the work on the ways there, so iteration would cycle among classes
        that tie. Those with no clear lead get their last pairs back. Also say if there were any.
        """
        model, last = self.bellman.model, self._last_pairs
        classes, is_unsure = closed_classes(model, pairs), False
        while (classes[classes >= 0] != classes.max()).any():
            best = np.where(classes >= 0, promise, -np.inf).argmax()
            if (
                last is None
                or (pairs == last)[classes >= 0].all()
                or promise[best] > self._clear_lead(values, last)
            ):
                return leading_to(model, pairs, classes == classes[best]), is_unsure
            pairs, is_unsure = np.where(classes >= 0, last, pairs), True
            classes = closed_classes(model, pairs)
        return pairs, is_unsure

    def _clear_lead(self, values: FloatArray, pairs: IntArray) -> float:
        """Return a residual that beats the gain of these pairs, however roughly they were evaluated."""
        low, high = extremes(self.follow(values, pairs), values)
        return high + _CLEAR_LEAD * (high - low + EPSILON * float(np.abs(values).max()))
