"""The Bellman backup: (TV)(s) = max over a of r(s,a) + γ·E V(s').

A robust model swaps only the expectation. A terminal state counts as staying put for no reward, so that
T(V + c) = TV + γc holds for every model.
"""

import copy
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.intrinsics import extremes
from solvers.mdp.backup.action_elimination import back_up_eliminating
from solvers.mdp.backup.kernels import Backup, Terms, back_up_all, maximise, shape, value_pairs
from solvers.mdp.backup.nature import Nature
from solvers.mdp.backup.pool import Pool
from solvers.mdp.models.finite import EPSILON, Amounts, FiniteMdp
from solvers.mdp.models.rows import LONG_ROW, Rows, gather, in_blocks
from solvers.mdp.models.uncertainty_sets import Uncertainty

# Covers underflow, which relative bounds do not.
_TINY = 1e-305
# Action elimination reads fewer rows, but in an order that the processor cannot foresee. On short rows it
# pays only with prefetching: where they outgrow the cache, are this long, and a state has at most so many.
_CACHED_OUTCOMES, _SCATTERED_ROW, _SCANNED_ACTIONS = 1_000_000, 4.5, 64
# While more than this share of states change their action, a third or so of the rows may win, at random.
# Reading them all is then faster than choosing, unless rows are long.
_SETTLING = 0.02
_NO_ROWS = Rows.of([], [], [])


def check_finite(size: float) -> None:
    if not math.isfinite(size):
        raise InputError("The values overflow. Rescale the rewards or costs to smaller numbers.", "/model")


def greedy(model: FiniteMdp, scores: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return each state's highest score and its first pair with that score: 0 and -1 if it has none."""
    values, pairs = np.empty(model.state_count), np.empty(model.state_count, dtype=np.int32)
    maximise(model.first_pair, scores, values, pairs)
    return values, pairs


@dataclass(frozen=True, eq=False)
class Step:
    """One backup of `values`. The residual, `backed_up - values`, lies between `low` and `high`."""

    values: FloatArray
    backed_up: FloatArray
    pairs: IntArray
    low: float
    high: float
    rounding: float  # How far any backed-up value or residual may be from the exact one.
    size: float  # The largest absolute value.
    change_count: int
    runners_up: IntArray | None = None
    margins: FloatArray | None = None


class Bellman:
    def __init__(
        self,
        model: FiniteMdp,
        discount: float,
        uncertainty: Uncertainty | None = None,
        uncertain_states: int | None = None,
    ) -> None:
        """Only the first `uncertain_states` states (by default, all) are open to the uncertainty."""
        self.model, self.discount, self.rows = model, float(discount), model.rows
        uncertain_count = int(model.first_pair[uncertain_states or -1])
        self.nature = None if uncertainty is None else Nature.of(model, uncertainty, uncertain_count)
        slack = 1 if self.nature is None else 4
        self.precision, self.reward_error = slack * model.precision, slack * model.payoff().error + _TINY
        is_reward_known = self.nature is None or model.outcome_rewards is None
        # Where nature moves the reward too, it is inside the expectation.
        rewards = model.rewards if is_reward_known else np.zeros(model.pair_count)
        self._pool = Pool.of(model)
        outcome_count = model.pair_count if self._pool else model.outcome_count
        self._always_eliminates = outcome_count >= LONG_ROW * model.pair_count or self.nature is not None
        is_scattered = outcome_count >= max(_CACHED_OUTCOMES, _SCATTERED_ROW * model.pair_count)
        self._prefetches = is_scattered and model.pair_count <= _SCANNED_ACTIONS * model.state_count
        bounds = np.empty(0)
        if self._always_eliminates or self._prefetches:
            bounds = model.rewards.copy() if is_reward_known else np.full(model.pair_count, math.inf)
        self.terms = Terms(model.first_pair, self.rows, rewards, self.discount, bounds)
        self._change_count = model.state_count
        self._drift = 0.0
        self._last_values = np.zeros(model.state_count)

    def paying(self, rewards: Amounts, discount: float) -> "Bellman":
        """Return the backup of a nominal model with other rewards, at a fraction of the cost of a new one.

        Only its `terms` have them: its `model` stays this one's.
        """
        other, keeps_bounds = copy.copy(self), len(self.terms.upper_bounds) > 0
        bounds = rewards.means.copy() if keeps_bounds else self.terms.upper_bounds
        other.discount, other.reward_error = discount, rewards.error + _TINY
        other.terms = self.terms._replace(rewards=rewards.means, discount=discount, upper_bounds=bounds)
        other._drift, other._last_values = 0.0, np.zeros(self.model.state_count)
        return other

    def backup(
        self, values: FloatArray, pairs: IntArray | None = None, *, ranks: bool = False, holds: bool = False
    ) -> Step:
        """Each state keeps its entry of `pairs` unless another gains more than rounding, or it `holds`.

        With `ranks`, also find each state's best other pair and how far it falls short.
        """
        model, values = self.model, np.ascontiguousarray(values, dtype=np.float64)
        rise, size = extremes(values, self._last_values)[1], max(map(abs, extremes(values)))
        self._last_values[:] = values
        rounding = self.precision * size + self.reward_error
        self._drift += self.discount * rise
        self._drift += 2 * rounding + 4 * EPSILON * (abs(self._drift) + abs(rise))
        check_finite(4 * self._drift + 4 * size)
        pairs = greedy(model, model.rewards)[1] if pairs is None else pairs.astype(np.int32)
        ranked_count = len(values) if ranks else 0
        ranking = np.empty(ranked_count, np.int32), np.empty(ranked_count)
        tie = math.inf if holds else rounding
        terms, read = self._pooled(values)
        backup = Backup(read, self._drift, tie, np.empty(len(values)), pairs, *ranking)
        is_settling = self._change_count <= _SETTLING * len(values)
        eliminates = self._always_eliminates or (is_settling and self._prefetches)

        def run(first: int, last: int) -> int:
            if eliminates:
                return back_up_eliminating(terms, self.own_nature(), self._prefetches, backup, first, last)
            return back_up_all(terms, backup, first, last)

        work = model.pair_count if self._pool else self.work(model.pair_count)
        self._change_count = sum(in_blocks(run, len(values), work))
        low, high = extremes(backup.backed_up, values)
        rounding += 3 * EPSILON * (size + max(high, -low))
        check_finite(rounding + high - low)
        found = ranking if ranks else (None, None)
        return Step(values, backup.backed_up, pairs, low, high, rounding, size, self._change_count, *found)

    def policy_backup(self, values: FloatArray, pairs: IntArray) -> FloatArray:
        """Return T_π V = r_π + γ·P_π V, for the policy π that takes these pairs."""
        return np.where(pairs < 0, self.discount * values, self.pair_values(values, pairs))

    def pair_values(self, values: FloatArray, pairs: IntArray | None = None) -> FloatArray:
        """Return r + γ·E V for these pairs (by default, all), with NaN for -1."""
        return self._reply(values, np.arange(self.model.pair_count) if pairs is None else pairs, _NO_ROWS)

    def reply(self, values: FloatArray, pairs: IntArray) -> tuple[FloatArray, Rows]:
        """Return the pairs' values, and their rows with the probabilities that nature gives them."""
        rows = gather(self.rows, pairs)
        return self._reply(values, pairs, rows), rows

    def shaped(self, values: FloatArray) -> tuple[FiniteMdp, FloatArray]:
        """Return the model whose optimum is this nominal one's less `values`, and its rewards' errors.

        This is potential-based shaping (Ng, Harada and Russell). The rewards r + γ·E V − V(s) are summed
        from differences of values, so their rounding does not grow with the values themselves.
        """
        model = self.model
        rewards, sizes = np.empty(model.pair_count), np.empty(model.pair_count)
        in_blocks(partial(shape, self.terms, values, rewards, sizes), len(values), model.outcome_count)
        errors = self.precision * sizes + 3 * EPSILON * (np.abs(model.rewards) + np.abs(rewards))
        return model.with_rewards(rewards), errors + self.reward_error

    def _reply(self, values: FloatArray, pairs: IntArray, replies: Rows) -> FloatArray:
        values, pairs = np.ascontiguousarray(values, np.float64), np.ascontiguousarray(pairs, np.int32)
        worth = np.empty(len(pairs))
        terms, values = (
            self._pooled(values) if 2 * len(pairs) > self.model.pair_count else (self.terms, values)
        )

        def run(first: int, last: int) -> None:
            value_pairs(terms, self.own_nature(), values, pairs, worth, replies, first, last)

        in_blocks(run, len(pairs), self.work(len(pairs)))
        return worth

    def _pooled(self, values: FloatArray) -> tuple[Terms, FloatArray]:
        """Return the terms and values that take each shared mean only once."""
        if self._pool is None:
            return self.terms, values
        return self.terms._replace(rows=self._pool.look_ups), self._pool.after(values)

    def own_nature(self) -> Nature | None:
        """Return nature with scratch space for one thread."""
        return None if self.nature is None else self.nature.for_thread()

    def work(self, pair_count: int) -> int:
        """Return what so many pairs cost to value, in outcomes."""
        outcome_count = self.model.outcome_count * pair_count // max(self.model.pair_count, 1)
        return outcome_count * (4 if self.nature else 1)


def alternatives(
    model: FiniteMdp, values: FloatArray, pairs: IntArray, is_allowed: BoolArray | None = None
) -> tuple[IntArray, FloatArray | None]:
    """Return each state's best allowed pair but for its own, and its undiscounted shortfall."""
    if is_allowed is None or is_allowed.all():
        step = Bellman(model, 1.0).backup(values, pairs, ranks=True, holds=True)
        assert step.runners_up is not None
        return step.runners_up, step.margins
    kept = np.flatnonzero(is_allowed)
    held = np.where(pairs < 0, -1, np.searchsorted(kept, pairs))
    step = Bellman(model.with_pairs(kept), 1.0).backup(values, held, ranks=True, holds=True)
    return np.append(kept, -1)[step.runners_up], step.margins
