"""The Bellman backup: (TV)(s) = max over a of r(s,a) + γ·E V(s').

A robust model swaps only the expectation. A terminal state counts as staying put for no reward, so that
T(V + c) = TV + γc holds for every model.

An action that cannot win is skipped. Since its value was last computed, it has risen by at most γ times
the largest rise of V; while that ceiling is below the best value so far, its row is not even read.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.kernels import inline, kernel
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.robust.nature import Nature, add_shifts, robust_mean
from solvers.mdp.robust.sets import Uncertainty
from solvers.mdp.rows import Rows, in_blocks, mean_value, unsigned

OVERFLOW = "The values overflow. Rescale the rewards or costs to smaller numbers."
# Covers underflow, which relative bounds do not.
_TINY = 1e-305
_NO_PAIRS = np.empty(0, dtype=np.int32)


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
        self.model, self.discount, self.rows = model, float(discount), Rows.of(model)
        uncertain_count = int(model.first_pair[uncertain_states or -1])
        self.nature = None if uncertainty is None else Nature.of(model, uncertainty, uncertain_count)
        # Half a unit in the last place for each term of a row: in its mean, and twice in its sum's defect.
        self.precision = EPSILON * (1.5 * model.longest_row + 2) * (4 if self.nature else 1)
        self.reward_error = _TINY
        if model.outcome_rewards is not None:
            self.reward_error += self.precision * float(np.abs(model.outcome_rewards).max(initial=0))
        is_reward_known = self.nature is None or model.outcome_rewards is None
        # Where nature moves the reward too, it is inside the expectation.
        self.rewards = model.rewards if is_reward_known else np.zeros(model.pair_count)
        self._ceilings = model.rewards.copy() if is_reward_known else np.full(model.pair_count, math.inf)
        self._drift = 0.0
        self._last_values = np.zeros(model.state_count)

    def myopic(self) -> tuple[FloatArray, IntArray]:
        """Return each state's largest reward and the pair that pays it: the backup of 0, for free."""
        values, pairs = np.zeros(self.model.state_count), np.empty(self.model.state_count, dtype=np.int32)
        _richest(self.model.first_pair, self.model.rewards, values, pairs)
        return values, pairs

    def backup(
        self, values: FloatArray, pairs: IntArray | None = None, *, ranks: bool = False, holds: bool = False
    ) -> Step:
        """Each state keeps its entry of `pairs` unless another gains more than rounding, or it `holds`.

        With `ranks`, also find each state's best other pair and how far it falls short.
        """
        model, values = self.model, np.ascontiguousarray(values, dtype=np.float64)
        rise, size, checksum = _advance(values, self._last_values)
        if not math.isfinite(checksum):
            raise InputError(OVERFLOW, "/model")
        rounding = self.precision * size + self.reward_error
        self._drift += self.discount * rise
        self._drift += 2 * rounding + 4 * EPSILON * (abs(self._drift) + abs(rise))
        pairs = self.myopic()[1] if pairs is None else pairs.astype(np.int32)
        backed_up, margins = np.empty(len(values)), np.empty(len(values) if ranks else 0)
        runners_up = np.empty(len(values), dtype=np.int32) if ranks else _NO_PAIRS
        tie = math.inf if holds else rounding

        def run(first: int, last: int) -> tuple[float, float, int]:
            return _back_up(
                *(model.first_pair, self.rows, self.rewards, self._own_nature(), self.discount, values),
                *(self._ceilings, self._drift, tie, pairs, backed_up, runners_up, margins, first, last),
            )

        lows, highs, changes = zip(*in_blocks(run, len(values), self._work(model.pair_count)), strict=True)
        low, high = min(lows), max(highs)
        rounding += 3 * EPSILON * (size + max(high, -low))
        if not math.isfinite(rounding + high - low):
            raise InputError(OVERFLOW, "/model")
        ranking = (runners_up, margins) if ranks else (None, None)
        return Step(values, backed_up, pairs, low, high, rounding, size, sum(changes), *ranking)

    def pair_values(self, values: FloatArray, pairs: IntArray | None = None) -> FloatArray:
        """Return r + γ·E V for these pairs (by default, all), with NaN for -1."""
        return self._reply(values, np.arange(self.model.pair_count) if pairs is None else pairs, None)

    def reply(self, values: FloatArray, pairs: IntArray) -> tuple[FloatArray, Rows]:
        """Return the pairs' values, and their rows with the probabilities that nature gives them."""
        rows = gather(self.rows, pairs)
        return self._reply(values, pairs, rows), rows

    def shaped(self, values: FloatArray) -> tuple[FiniteMdp, FloatArray]:
        """Return the nominal model whose optimum is this one's less `values`, and its rewards' errors.

        Its rewards, r + γ·E V − V(s), are summed from differences of values, so their rounding does not
        grow with the values themselves.
        """
        model = self.model
        rewards, sizes = np.empty(model.pair_count), np.empty(model.pair_count)
        arguments = model.first_pair, self.rows, model.rewards, self.discount, values, rewards, sizes
        in_blocks(lambda first, last: _shape(*arguments, first, last), len(values), len(model.successors))
        errors = self.precision * sizes + 3 * EPSILON * (np.abs(model.rewards) + np.abs(rewards))
        return replace(model, rewards=rewards, outcome_rewards=None), errors + self.reward_error

    def _reply(self, values: FloatArray, pairs: IntArray, replies: Rows | None) -> FloatArray:
        values, pairs = np.ascontiguousarray(values, np.float64), np.ascontiguousarray(pairs, np.int32)
        worth = np.empty(len(pairs))
        replies = replies or Rows(_NO_PAIRS, _NO_PAIRS, np.empty(0), False)

        def run(first: int, last: int) -> None:
            nature = self._own_nature()
            _value_pairs(
                self.rows, self.rewards, nature, self.discount, values, pairs, worth, replies, first, last
            )

        in_blocks(run, len(pairs), self._work(len(pairs)))
        return worth

    def _own_nature(self) -> Nature | None:
        return None if self.nature is None else self.nature.for_thread()

    def _work(self, pair_count: int) -> int:
        outcome_count = len(self.rows.successors) * pair_count // max(self.model.pair_count, 1)
        return outcome_count * (4 if self.nature else 1)


def alternatives(
    model: FiniteMdp, values: FloatArray, pairs: IntArray, is_allowed: BoolArray
) -> tuple[IntArray, FloatArray | None]:
    """Return each state's best allowed pair other than its own, and how far that falls short, undiscounted."""
    kept = np.flatnonzero(is_allowed)
    held = np.where(pairs < 0, -1, np.searchsorted(kept, pairs))
    step = Bellman(model.with_pairs(kept), 1.0).backup(values, held, ranks=True, holds=True)
    return np.append(kept, -1)[step.runners_up], step.margins


def gather(rows: Rows, pairs: IntArray) -> Rows:
    """Copy some rows end to end, with an empty one for -1."""
    pairs, first_outcome = np.ascontiguousarray(pairs, np.int32), np.empty(len(pairs) + 1, dtype=np.int32)
    count = _count_outcomes(rows, pairs, first_outcome)
    copy = Rows(first_outcome, np.empty(count, dtype=np.int32), np.empty(count), rows.is_sorted)
    in_blocks(lambda first, last: _copy_rows(rows, pairs, copy, first, last), len(pairs), count)
    return copy


@inline
def pair_value(
    rows: Rows, rewards: FloatArray, nature: Nature | None, pair: int, values: FloatArray, discount: float
) -> float:
    if nature is None:
        return float(rewards[unsigned(pair)] + discount * mean_value(rows, pair, values))
    return float(rewards[unsigned(pair)] + robust_mean(rows, nature, pair, values, discount))


@kernel(reorder=False)
def _back_up(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    nature: Nature | None,
    discount: float,
    values: FloatArray,
    ceilings: FloatArray,
    drift: float,
    tie: float,
    pairs: IntArray,
    backed_up: FloatArray,
    runners_up: IntArray,
    margins: FloatArray,
    first: int,
    last: int,
) -> tuple[float, float, int]:
    """Back up a range of states. Return the least and greatest residual, and how many change pair."""
    ranks = len(margins) > 0
    low, high, change_count = math.inf, -math.inf, 0
    for state in range(unsigned(first), unsigned(last)):
        held_pair, rival_pair, rival = pairs[state], -1, -math.inf
        held = discount * values[state]
        if held_pair >= 0:
            held = pair_value(rows, rewards, nature, held_pair, values, discount)
            ceilings[unsigned(held_pair)] = held - drift
        second_pair, second = held_pair, held
        bar = -math.inf if ranks else held - drift
        for pair in range(first_pair[state], first_pair[state + unsigned(1)]):
            if ceilings[unsigned(pair)] > bar and pair != held_pair:
                value = pair_value(rows, rewards, nature, pair, values, discount)
                ceilings[unsigned(pair)] = value - drift
                if ranks and min(value, rival) > second:
                    second_pair, second = (rival_pair, rival) if value > rival else (pair, value)
                if value > rival:
                    rival_pair, rival = pair, value
                bar = (min(rival, second) if ranks else max(rival, held)) - drift
        changes = rival - held > tie
        if changes:
            pairs[state] = rival_pair
            change_count += 1
        if ranks:
            runners_up[state] = second_pair if changes else rival_pair
            margin = rival - second if changes else max(held - rival, 0.0)
            margins[state] = margin if rival_pair >= 0 else math.nan
        backed_up[state] = max(held, rival)
        low = min(low, backed_up[state] - values[state])
        high = max(high, backed_up[state] - values[state])
    return low, high, change_count


@kernel(reorder=False)
def _value_pairs(
    rows: Rows,
    rewards: FloatArray,
    nature: Nature | None,
    discount: float,
    values: FloatArray,
    pairs: IntArray,
    worth: FloatArray,
    replies: Rows,
    first: int,
    last: int,
) -> None:
    for position in range(first, last):
        pair = pairs[position]
        worth[position] = pair_value(rows, rewards, nature, pair, values, discount) if pair >= 0 else math.nan
        if nature is not None:  # noqa: SIM102  (numba drops the branch only if this test stands alone.)
            if len(replies.first_outcome) and pair >= 0:
                start, stop = replies.first_outcome[position], replies.first_outcome[position + 1]
                add_shifts(rows, nature, pair, replies.probabilities[start:stop])


@kernel(reorder=False)
def _shape(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    discount: float,
    values: FloatArray,
    shaped: FloatArray,
    sizes: FloatArray,
    first: int,
    last: int,
) -> None:
    """shaped = r − (1 − γ)·V(s) + γ·Σ p·(V(s') − V(s)), and `sizes` sums the sizes of that sum's terms."""
    for state in range(first, last):
        leak = (1 - discount) * values[state]
        for pair in range(first_pair[state], first_pair[state + 1]):
            mean, size = 0.0, 0.0
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                term = rows.probabilities[outcome] * (
                    values[unsigned(rows.successors[outcome])] - values[state]
                )
                mean += term
                size += abs(term)
            shaped[pair] = rewards[pair] - leak + discount * mean
            sizes[pair] = size


@kernel()
def _advance(values: FloatArray, last_values: FloatArray) -> tuple[float, float, float]:
    """Remember the values. Return their largest rise and size, and a sum that is finite if they all are."""
    rise, size, checksum = -math.inf, 0.0, 0.0
    for state in range(len(values)):
        rise = max(rise, values[state] - last_values[state])
        size = max(size, abs(values[state]))
        checksum += 0.0 * values[state]
        last_values[state] = values[state]
    return rise, size, checksum


@kernel()
def _richest(first_pair: IntArray, rewards: FloatArray, values: FloatArray, pairs: IntArray) -> None:
    for state in range(len(pairs)):
        best_pair, best = -1, -math.inf
        for pair in range(first_pair[state], first_pair[state + 1]):
            if rewards[unsigned(pair)] > best:
                best_pair, best = pair, rewards[unsigned(pair)]
        pairs[state], values[state] = best_pair, best if best_pair >= 0 else 0.0


@kernel()
def _count_outcomes(rows: Rows, pairs: IntArray, first_outcome: IntArray) -> int:
    count = first_outcome[0] = 0
    for position in range(len(pairs)):
        pair = pairs[position]
        if pair >= 0:
            count += rows.first_outcome[pair + 1] - rows.first_outcome[pair]
        first_outcome[position + 1] = count
    return count


@kernel()
def _copy_rows(rows: Rows, pairs: IntArray, copy: Rows, first: int, last: int) -> None:
    for position in range(first, last):
        source = unsigned(rows.first_outcome[max(pairs[position], 0)])
        for target in range(
            unsigned(copy.first_outcome[position]), unsigned(copy.first_outcome[position + 1])
        ):
            copy.successors[target] = rows.successors[source]
            copy.probabilities[target] = rows.probabilities[source]
            source += unsigned(1)
