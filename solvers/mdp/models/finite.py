"""The one form of a finite model: a sparse row of outcomes for each pair of a state and an action."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import LabelIndex, encode
from solvers.core.limits import check_size
from solvers.mdp.models.rows import Rows, for_kernels, means, members, offsets

EPSILON = float(np.finfo(np.float64).eps)
SUM_TOLERANCE = 1e-6  # Admits probabilities that were rounded to print. More would admit typing errors.
# The arrays that a model may have by pair and by outcome, and what each holds where it does not apply.
_BY_PAIR = {"times": -1, "event_rates": 0.0, "reward_rates": 0.0}
_BY_OUTCOME = {"outcome_rewards": 0.0, "deviations": 0.0, "rises": 0.0, "counts": np.nan}
_ARRAY_TYPES = dict.fromkeys(["first_pair", "pair_actions", "times"], np.int32) | dict.fromkeys(
    ["rewards", "outcome_rewards", "deviations", "rises"], np.float64
)


class Amounts(NamedTuple):
    """A payoff or a measure."""

    means: FloatArray  # By pair.
    error: float = 0.0  # What rounding may have done to any of them.


@dataclass(frozen=True, eq=False)
class FiniteMdp:
    """State s owns the pairs `first_pair[s]:first_pair[s + 1]`. One with no pair is terminal, and worth 0.

    Rewards are always maximised: costs are negated, and `sign` (1 or -1) restores the user's units.
    Two outcomes of a pair may share a successor, and a probability may be 0. A model whose pairs share
    their `rows` has no other array by outcome.
    """

    states: LabelArray
    actions: LabelArray
    first_pair: IntArray
    pair_actions: IntArray  # By pair, an index into `actions`.
    rows: Rows
    rewards: FloatArray  # By pair, the mean over its outcomes.
    sign: float = 1.0
    reward_error: float = 0.0  # What rounding may have done to those means, unless `outcome_rewards` says.
    roundings: int = 0  # How many more of them each probability has had, in merging or uniformising.
    measures: Mapping[str, Amounts] = field(default_factory=dict)
    outcome_rewards: FloatArray | None = None  # None unless the outcomes of some pair differ in reward.
    deviations: FloatArray | None = None  # By outcome, how far its probability may be off.
    rises: FloatArray | None = None  # Likewise upward, where that differs.
    counts: FloatArray | None = None  # By outcome, how often it was seen: NaN if its probability was stated.
    times: IntArray | None = None  # By pair, the one period in which it holds, or -1: see `Periods`.
    # In continuous time, by pair: events and reward per unit of time. Only `rewards` are by event.
    event_rates: FloatArray | None = None
    reward_rates: FloatArray | None = None
    has_end: bool = False  # Whether the last state is the one that `done` leads to, which no user sees.
    attribute_source: Callable[[], FloatArray] | None = None
    horizon_values: FloatArray | None = None  # By state, the model's own reward at the end of a horizon.
    # Labels of the states that were removed, which tables written for the whole model may still name.
    blocked_states: LabelArray = field(default_factory=lambda: np.empty(0, dtype=object))
    blocked_pairs: frozenset[tuple[str, str]] = frozenset()  # Likewise, as text.

    def __post_init__(self) -> None:
        for name, dtype in _ARRAY_TYPES.items():
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, for_kernels(array, dtype))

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
            rows=Rows.of_matrix(matrix, bool(matrix.has_canonical_format)),
            rewards=sign * amounts,
            sign=sign,
            deviations=None if deviations is None else _numbers(deviations, "/deviations", matrix.nnz),
            attribute_source=None if features is None else features.copy,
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

    @property
    def is_end(self) -> BoolArray:
        return np.asarray(np.arange(self.state_count) >= self.state_count - self.has_end)

    @cached_property
    def pair_states(self) -> IntArray:
        return np.repeat(np.arange(self.state_count, dtype=np.int32), np.diff(self.first_pair))

    @cached_property
    def outcome_count(self) -> int:
        return self.rows.outcome_count()

    @cached_property
    def own_rows(self) -> Rows:
        """A row for each pair. Shared rows take far more memory so, and kernels read `rows` instead."""
        return self.rows.expanded()

    @property
    def first_outcome(self) -> IntArray:
        return self.own_rows.first_outcome

    @property
    def successors(self) -> IntArray:
        return self.own_rows.successors

    @property
    def probabilities(self) -> FloatArray:
        return self.own_rows.probabilities

    @property
    def outcome_pairs(self) -> IntArray:
        return np.repeat(np.arange(self.pair_count, dtype=np.int32), np.diff(self.first_outcome))

    @property
    def paid(self) -> FloatArray:
        """Each outcome's own reward."""
        return self.rewards[self.outcome_pairs] if self.outcome_rewards is None else self.outcome_rewards

    @cached_property
    def longest_row(self) -> int:
        return int((self.rows.first_outcome[1:] - self.rows.first_outcome[:-1]).max(initial=1))

    @property
    def precision(self) -> float:
        """The relative error of a pair's mean.

        Each term of a row adds half a unit in the last place: to the mean, and twice to the sum's defect.
        """
        return EPSILON * (1.5 * (self.longest_row + self.roundings) + 2)

    @cached_property
    def state_index(self) -> LabelIndex:
        return LabelIndex(self.shown(self.states))

    @cached_property
    def attributes(self) -> FloatArray | None:
        """A row of numbers for each state, by which states can be compared."""
        return None if self.attribute_source is None else self.attribute_source()

    def shown(self, by_state: Any) -> Any:
        """Leave the end state out of an array. A number, or None, stays as it is."""
        return by_state[..., :-1] if self.has_end and np.ndim(by_state) else by_state

    def padded(self, by_shown_state: FloatArray) -> FloatArray:
        """Give the end state a 0."""
        return np.append(by_shown_state, 0.0) if self.has_end else by_shown_state

    def matrix(self) -> sparse.csr_array:
        """Return a copy of the probabilities: a row for each pair, and a column for each state."""
        return self.rows.matrix(self.state_count).copy()

    def means(self, values: ArrayLike) -> FloatArray:
        """Return each pair's mean of some values by state."""
        return means(self.rows, for_kernels(values, np.float64), np.empty(self.pair_count))

    def pair_name(self, pair: int) -> str:
        state, action = self.states[self.pair_states[pair]], self.actions[self.pair_actions[pair]]
        when = "" if self.times is None or self.times[pair] < 0 else f" at time {self.times[pair]}"
        return f"state {quote(state)}, action {quote(action)}{when}"

    def action_labels(self, pairs: IntArray) -> LabelArray:
        """Return the action of each pair, or None for -1."""
        if pairs.min(initial=0) >= 0:
            return np.asarray(self.actions.take(self.pair_actions.take(pairs)))
        labels = np.append(self.actions.astype(object), np.array([None]))
        return labels.take(np.append(self.pair_actions, np.int32(-1)).take(pairs))

    def pair_keys(self, states: IntArray | None = None, actions: IntArray | None = None) -> IntArray:
        """Give each state and action one number: by default those of the pairs. An action of -1 gets -1."""
        if states is None or actions is None:
            return self.pair_states.astype(np.int64) * len(self.actions) + self.pair_actions
        return np.where(actions < 0, -1, states.astype(np.int64) * len(self.actions) + actions)

    def find_pairs(self, states: IntArray, actions: IntArray, times: IntArray | None = None) -> IntArray:
        """Return the pair of each state and action, both given by index, or -1 where there is none.

        Where pairs have times, it is the one that holds at each of `times`, or else one of any time.
        """
        keys, wanted = self.pair_keys(), self.pair_keys(states, actions)
        if self.times is None or times is None:
            return LabelIndex(keys).find(wanted)
        span = int(max(self.times.max(initial=0), times.max(initial=0))) + 2
        index = LabelIndex(keys * span + self.times + 1)
        own = index.find(wanted * span + times + 1)
        return np.where(own < 0, index.find(wanted * span), own)

    def with_pairs(self, pairs: IntArray, first_pair: IntArray | None = None) -> Self:
        """Keep these pairs, given in rising order unless `first_pair` groups them.

        A state that is left with none becomes terminal.
        """
        if first_pair is None:
            if len(pairs) == self.pair_count:
                return self
            first_pair = offsets(np.bincount(self.pair_states[pairs], minlength=self.state_count))
        taken = {name: array[pairs] for name, array in self._arrays(_BY_PAIR).items()}
        if by_outcome := self._arrays(_BY_OUTCOME):
            outcomes = members(self.first_outcome, pairs)[1]
            taken |= {name: array[outcomes] for name, array in by_outcome.items()}
        return replace(
            self,
            first_pair=first_pair,
            pair_actions=self.pair_actions[pairs],
            rows=self.rows.of_pairs(pairs),
            rewards=self.rewards[pairs],
            measures={name: Amounts(means[pairs], error) for name, (means, error) in self.measures.items()},
            **taken,
        )

    def followed_by(self, other: "FiniteMdp") -> Self:
        """Add another model's pairs after these. They are in no state, until `with_pairs` groups them all."""
        parts: list[FiniteMdp] = [self, other]
        if self.outcome_rewards is not None or other.outcome_rewards is not None:
            parts = [replace(part, outcome_rewards=part.paid) for part in parts]
        joined: dict[str, Any] = {}
        for fills, size in ((_BY_PAIR, "pair_count"), (_BY_OUTCOME, "outcome_count")):
            arrays = [part._arrays(fills) for part in parts]
            for name in arrays[0].keys() | arrays[1].keys():
                joined[name] = np.concatenate(
                    [
                        own.get(name, np.full(getattr(part, size), fills[name]))
                        for part, own in zip(parts, arrays, strict=True)
                    ]
                )
        rows = self.own_rows if joined.keys() & _BY_OUTCOME.keys() else self.rows
        measures = {}
        for name, own in self.measures.items():
            added = other.measures.get(name, Amounts(np.zeros(other.pair_count)))
            measures[name] = Amounts(np.append(own.means, added.means), max(own.error, added.error))
        return replace(
            self,
            pair_actions=np.append(self.pair_actions, other.pair_actions),
            rows=rows.followed_by(other.own_rows),
            rewards=np.append(self.rewards, other.rewards),
            measures=measures,
            **joined,
        )

    def with_more_pairs(self, added: "FiniteMdp", is_kept: BoolArray | bool = True) -> Self:
        """Add the pairs of a model of the same states, in order of action, which breaks ties."""
        both = replace(self, actions=added.actions).followed_by(added)
        owners = np.append(self.pair_states, added.pair_states)
        kept = np.flatnonzero(
            np.append(np.broadcast_to(is_kept, self.pair_count), np.ones(added.pair_count, bool))
        )
        order = kept[np.argsort(both.pair_keys(owners, both.pair_actions)[kept], kind="stable")]
        return both.with_pairs(order, offsets(np.bincount(owners[kept], minlength=self.state_count)))

    def with_end(self) -> Self:
        """Add the state that `done` leads to. Its label is a copy, by which nothing finds it."""
        if self.has_end:
            return self
        source, final = self.attribute_source, self.horizon_values
        return replace(
            self,
            states=np.append(self.states, self.states[-1:]),
            first_pair=np.append(self.first_pair, self.pair_count),
            has_end=True,
            attribute_source=None if source is None else lambda: np.pad(source(), [(0, 1), (0, 0)], "mean"),
            horizon_values=None if final is None else np.append(final, 0.0),
        )

    def _arrays(self, names: Mapping[str, object]) -> dict[str, Any]:
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def leading_to(self, successors: IntArray, **changes: Any) -> Self:
        """Give each outcome another successor."""
        return replace(self, rows=Rows.of(self.first_outcome, successors, self.probabilities), **changes)

    def ending_at(self, is_last: BoolArray) -> Self:
        """Make these states terminal."""
        counts = np.diff(self.first_pair)
        return self.with_pairs(np.flatnonzero(np.repeat(~is_last, counts)), offsets(counts * ~is_last))

    def following(self, pairs: IntArray) -> Self:
        """Return the Markov chain of a policy, which has a pair or -1 for each state."""
        return self.with_pairs(pairs[pairs >= 0])

    def with_rewards(self, rewards: FloatArray | float, error: float = 0.0) -> Self:
        rewards = rewards if isinstance(rewards, np.ndarray) else np.full(self.pair_count, rewards)
        return replace(self, rewards=rewards, reward_error=error, outcome_rewards=None)

    def payoff(self) -> Amounts:
        paid = 0.0 if self.outcome_rewards is None else float(np.abs(self.outcome_rewards).max(initial=0))
        return Amounts(self.rewards, self.reward_error + self.precision * paid)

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
        return replace(self, rows=self.rows._replace(probabilities=probabilities), deviations=deviations)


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
