"""The one form of a finite model: a sparse row of outcomes for each pair of a state and an action."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import LabelIndex, encode
from solvers.core.limits import check_size

EPSILON = float(np.finfo(np.float64).eps)
SUM_TOLERANCE = 1e-6  # Admits probabilities that were rounded to print. More would admit typing errors.
_ARRAY_TYPES = {
    **dict.fromkeys(["first_pair", "pair_actions", "first_outcome", "successors"], np.int32),
    **dict.fromkeys(["probabilities", "rewards", "outcome_rewards", "deviations"], np.float64),
}


def offsets(counts: ArrayLike) -> IntArray:
    """Return where consecutive groups of these sizes start, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)


def members(first: IntArray, groups: IntArray) -> tuple[IntArray, IntArray]:
    """Return the offsets of some groups laid end to end, and the index of each of their members."""
    counts = first[groups + 1] - first[groups]
    starts = offsets(counts)
    return starts, np.repeat(first[groups] - starts[:-1], counts) + np.arange(starts[-1], dtype=np.int32)


@dataclass(frozen=True, eq=False)
class FiniteMdp:
    """State s owns the pairs `first_pair[s]:first_pair[s + 1]`, and pair p the outcomes
    `first_outcome[p]:first_outcome[p + 1]`. A state with no pair is terminal, and worth 0.

    Rewards are always maximised: costs are negated, and `sign` (1 or -1) restores the user's units.
    Two outcomes of a pair may share a successor, and a probability may be 0.
    """

    states: LabelArray
    actions: LabelArray
    first_pair: IntArray
    pair_actions: IntArray  # By pair, an index into `actions`.
    first_outcome: IntArray
    successors: IntArray
    probabilities: FloatArray
    rewards: FloatArray  # By pair, the mean over its outcomes.
    sign: float = 1.0
    outcome_rewards: FloatArray | None = None  # None unless the outcomes of some pair differ in reward.
    deviations: FloatArray | None = None  # By outcome, how far its probability may be off.
    attribute_source: Callable[[], FloatArray] | None = None
    horizon_values: FloatArray | None = None  # By state, the model's own reward at the end of a horizon.
    # Labels of the states that were removed, which tables written for the whole model may still name.
    blocked_states: LabelArray = field(default_factory=lambda: np.empty(0, dtype=object))
    blocked_pairs: frozenset[tuple[str, str]] = frozenset()  # Likewise, as text.
    # Whether successors rise strictly within each pair, so that a gapless run needs no index look-ups.
    is_sorted: bool = False

    def __post_init__(self) -> None:
        # Each other type or layout would compile every kernel again.
        for name, dtype in _ARRAY_TYPES.items():
            if (array := getattr(self, name)) is not None:
                array = np.ascontiguousarray(array, dtype)
                object.__setattr__(self, name, array if array.flags.writeable else array.copy())

    @classmethod
    def from_pairs(
        cls,
        states: ArrayLike,
        actions: ArrayLike,
        transitions: Any,
        rewards: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        *,
        terminal_states: Sequence[int] = (),
        deviations: ArrayLike | None = None,
        attributes: ArrayLike | None = None,
    ) -> Self:
        """Build a model from one row of `transitions` for each pair `states[i]`, `actions[i]`.

        States are numbered by the matrix's columns. `deviations` holds a number for each stored entry
        of the matrix in CSR order, and `attributes` a row for each state. Arrays are not copied.
        A reward of −∞, or a cost of ∞, leaves its pair out.
        """
        if (rewards is None) == (costs is None):
            raise InputError("Give either rewards or costs.")
        try:
            matrix = sparse.csr_array(transitions, dtype=np.float64)
            matrix.check_format()
            pair_count, state_count = matrix.shape
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Should be a matrix with a row for each pair: {error}", "/transitions"
            ) from None
        if not pair_count or not state_count:
            raise InputError("Should have at least one row and one column", "/transitions")
        owners = _indices(states, pair_count, state_count, "/states")
        labels, codes = encode(_indices(actions, pair_count, 2**63, "/actions"))
        ends = _indices(terminal_states, len(terminal_states), state_count, "/terminal_states")
        sign = 1.0 if costs is None else -1.0
        given, pointer = (np.asarray(rewards), "/rewards") if costs is None else (np.asarray(costs), "/costs")
        is_barred = given == -sign * np.inf
        amounts = _numbers(np.where(is_barred, 0, given) if np.any(is_barred) else given, pointer, pair_count)
        features = None if attributes is None else _numbers(attributes, "/attributes", state_count, 2)
        model = cls(
            states=np.arange(state_count),
            actions=labels,
            first_pair=offsets(np.bincount(owners, minlength=state_count)),
            pair_actions=codes,
            first_outcome=matrix.indptr,
            successors=matrix.indices,
            probabilities=matrix.data,
            rewards=sign * amounts,
            sign=sign,
            deviations=None if deviations is None else _numbers(deviations, "/deviations", matrix.nnz),
            attribute_source=None if features is None else features.copy,
            is_sorted=bool(matrix.has_canonical_format),
        )
        keys = owners * len(labels) + codes
        if len(ends) or is_barred.any() or (keys[1:] <= keys[:-1]).any():
            distinct, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
            if len(distinct) < pair_count:
                row = first_rows[counts.argmax()]
                raise InputError(f"State {owners[row]} has two rows for the action {labels[codes[row]]}.")
            order = np.argsort(owners, kind="stable")
            order = order[~np.isin(owners[order], ends) & ~is_barred[order]]
            model = model.with_pairs(order, offsets(np.bincount(owners[order], minlength=state_count)))
        model.require_actions(np.isin(model.states, ends))
        return model.checked()

    @property
    def state_count(self) -> int:
        return len(self.first_pair) - 1

    @property
    def objective(self) -> Literal["reward", "cost"]:
        return "reward" if self.sign > 0 else "cost"

    @property
    def pair_count(self) -> int:
        return len(self.rewards)

    @cached_property
    def is_terminal(self) -> BoolArray:
        return np.asarray(self.first_pair[1:] == self.first_pair[:-1])

    @cached_property
    def pair_states(self) -> IntArray:
        return np.repeat(np.arange(self.state_count, dtype=np.int32), np.diff(self.first_pair))

    @property
    def outcome_pairs(self) -> IntArray:
        return np.repeat(np.arange(self.pair_count, dtype=np.int32), np.diff(self.first_outcome))

    @cached_property
    def longest_row(self) -> int:
        return int((self.first_outcome[1:] - self.first_outcome[:-1]).max(initial=1))

    @cached_property
    def state_index(self) -> LabelIndex:
        return LabelIndex(self.states)

    @cached_property
    def attributes(self) -> FloatArray | None:
        """A row of numbers for each state, by which states can be compared."""
        return None if self.attribute_source is None else self.attribute_source()

    def matrix(self) -> sparse.csr_array:
        """Return a copy of the probabilities: a row for each pair, and a column for each state."""
        parts = self.probabilities, self.successors, self.first_outcome
        return sparse.csr_array(parts, shape=(self.pair_count, self.state_count), copy=True)

    def pair_name(self, pair: int) -> str:
        state, action = self.states[self.pair_states[pair]], self.actions[self.pair_actions[pair]]
        return f"state {quote(state)}, action {quote(action)}"

    def action_labels(self, pairs: IntArray) -> LabelArray:
        """Return the action of each pair, or None for -1."""
        is_none = pairs < 0
        if not is_none.any():
            return np.asarray(self.actions.take(self.pair_actions.take(pairs)))
        labels = np.full(pairs.shape, None)
        labels[~is_none] = self.actions.astype(object)[self.pair_actions[pairs[~is_none]]]
        return labels

    def find_pairs(self, states: IntArray, actions: IntArray) -> IntArray:
        """Return the pair of each state and action, both given by index, or -1 where there is none."""
        keys = self.pair_states.astype(np.int64) * len(self.actions) + self.pair_actions
        wanted = np.where(actions < 0, -1, states.astype(np.int64) * len(self.actions) + actions)
        return LabelIndex(keys).find(wanted)

    def with_pairs(self, pairs: IntArray, first_pair: IntArray | None = None) -> Self:
        """Keep these pairs, given in rising order unless `first_pair` groups them.

        A state that is left with none becomes terminal.
        """
        if first_pair is None:
            if len(pairs) == self.pair_count:
                return self
            first_pair = offsets(np.bincount(self.pair_states[pairs], minlength=self.state_count))
        first_outcome, outcomes = members(self.first_outcome, pairs)
        return replace(
            self,
            first_pair=first_pair,
            pair_actions=self.pair_actions[pairs],
            first_outcome=first_outcome,
            successors=self.successors[outcomes],
            probabilities=self.probabilities[outcomes],
            rewards=self.rewards[pairs],
            outcome_rewards=None if self.outcome_rewards is None else self.outcome_rewards[outcomes],
            deviations=None if self.deviations is None else self.deviations[outcomes],
        )

    def following(self, pairs: IntArray) -> Self:
        """Return the Markov chain of a policy, which has a pair or -1 for each state."""
        return self.with_pairs(pairs[pairs >= 0])

    def with_reward(self, reward: float) -> Self:
        return replace(self, rewards=np.full(self.pair_count, reward), outcome_rewards=None)

    def in_user_sign(self, values: Any) -> Any:
        # Subtracting from 0, where negating would not, keeps -0.0 out of results.
        return values if self.sign > 0 or values is None else 0.0 - values

    def paying(self, outcome_rewards: FloatArray) -> Self:
        """Give each outcome its own reward."""
        starts = self.first_outcome[:-1]
        is_repeated = outcome_rewards[1:] == outcome_rewards[:-1]
        is_repeated[starts[1:] - 1] = True
        if is_repeated.all():
            return replace(self, rewards=outcome_rewards[starts], outcome_rewards=None)
        means = np.add.reduceat(self.probabilities * outcome_rewards, starts)
        return replace(self, rewards=means, outcome_rewards=outcome_rewards)

    def require_actions(self, may_end: BoolArray) -> None:
        for state in np.flatnonzero(self.is_terminal & ~may_end)[:1]:
            raise InputError(
                f"The state {quote(self.states[state])} has no action. Give it one, or make it terminal."
            )

    def checked(self, normalize: bool = False) -> Self:
        """Refuse bad probabilities, and rescale those whose sum is near 1 (or any, if `normalize`)."""
        check_size("states", self.state_count)
        check_size("transitions", len(self.successors))
        if not self.pair_count:
            return self
        if not self.probabilities.min(initial=0) >= 0:
            pair = self.outcome_pairs[np.argmin(self.probabilities >= 0)]
            raise InputError(f"A probability of {self.pair_name(pair)} is negative or not a number.")
        counts = self.first_outcome[1:] - self.first_outcome[:-1]
        if not counts.all():
            raise InputError(f"The probabilities of {self.pair_name(int(counts.argmin()))} sum to 0, not 1.")
        with np.errstate(over="ignore"):
            sums = np.add.reduceat(self.probabilities, self.first_outcome[:-1])
        defects = np.abs(sums - 1)
        is_bad = (sums == 0) | np.isinf(sums) if normalize else defects > SUM_TOLERANCE * (1 + 1e-9)
        if is_bad.any():
            pair = int(is_bad.argmax())
            remedy = "" if normalize else ", or set `normalize` on a table to rescale them"
            raise InputError(
                f"The probabilities of {self.pair_name(pair)} sum to {sums[pair]:.10g}, not 1. "
                f"Correct them{remedy}."
            )
        if self.deviations is not None and self.deviations.min() < 0:
            pair = self.outcome_pairs[self.deviations.argmin()]
            raise InputError(f"A deviation of {self.pair_name(pair)} is negative.")
        if defects.max() <= EPSILON * self.longest_row / 2:
            return self
        probabilities, deviations = self.probabilities / np.repeat(sums, counts), self.deviations
        if deviations is not None:
            # A deviation is in units of probability already. Mending a rounding must not leave it too large.
            is_rounded = deviations <= probabilities * (1 + 2 * SUM_TOLERANCE)
            deviations = np.where(is_rounded, np.minimum(deviations, probabilities), deviations)
        return replace(self, probabilities=probabilities, deviations=deviations)


def _indices(given: ArrayLike, count: int, limit: int, pointer: str) -> IntArray:
    array = np.asarray(given)
    is_valid = array.shape == (count,) and (
        not count or (array.dtype.kind in "iu" and array.min() >= 0 and int(array.max()) < limit)
    )
    if not is_valid:
        raise InputError(f"Should be {count} whole numbers from 0 to {limit - 1}", pointer)
    return array.astype(np.int64, copy=False)


def _numbers(given: ArrayLike | None, pointer: str, count: int, depth: int = 1) -> FloatArray:
    array = np.asarray(given)
    if array.ndim != depth or len(array) != count or array.dtype.kind not in "iuf":
        raise InputError(f"Should be {count} {'rows of ' * (depth - 1)}numbers", pointer)
    if not np.isfinite(array).all():
        raise InputError("Should be a finite number", f"{pointer}/{np.argwhere(~np.isfinite(array))[0, 0]}")
    return array.astype(np.float64, copy=False)
