"""Rewires a model for the total criterion, until every way of never ending loses without limit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.exact.criteria.constant_gain import solve_components
from solvers.mdp.exact.graphs import end_components, ending_policy, risks
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.finite import FiniteMdp, offsets

# A loop whose rewards cancel to within this many roundings counts as free.
_CANCELLING = 16


@dataclass(frozen=True, eq=False)
class Rewired:
    """A model made from another. Pair p was `sources[p]` there, or is new if that is -1."""

    model: FiniteMdp
    sources: IntArray

    def original(self, pairs: IntArray) -> IntArray:
        return np.append(self.sources, -1)[pairs]

    @classmethod
    def of(
        cls, model: FiniteMdp, owners: IntArray, starts: IntArray, targets: IntArray, rewards: FloatArray
    ) -> Self:
        """Give each pair to its entry of `owners` (-1 drops it), and add a sure move from each of `starts`.

        One more terminal state comes last, for the new moves to end in.
        """
        count = len(starts)
        longer = FiniteMdp(
            states=np.append(model.states, model.states[-1:]),
            actions=model.actions,
            first_pair=model.first_pair,
            pair_actions=np.append(model.pair_actions, np.zeros(count, dtype=np.int32)),
            first_outcome=np.append(model.first_outcome, model.first_outcome[-1] + 1 + np.arange(count)),
            successors=np.append(model.successors, targets),
            probabilities=np.append(model.probabilities, np.ones(count)),
            rewards=np.append(model.rewards, rewards),
            is_sorted=model.is_sorted,
        )
        owners = np.append(owners, starts)
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        first_pair = offsets(np.bincount(owners[order], minlength=model.state_count + 1))
        return cls(longer.with_pairs(order, first_pair), np.where(order < model.pair_count, order, -1))

    @classmethod
    def with_endings(
        cls, model: FiniteMdp, is_kept: BoolArray, starts: IntArray, rewards: FloatArray
    ) -> Self:
        """Keep some pairs, and let some states end at once for these rewards."""
        owners = np.where(is_kept, model.pair_states, -1)
        return cls.of(model, owners, starts, np.full(len(starts), model.state_count), rewards)


class Untangled:
    """The `core` has the model's optimum, less `potential`, and each of its loops has a negative gain.

    - A free loop from which no terminal state is sure to be reached may rest there, for 0.
    - States that can neither end nor rest are cut off, with the pairs that risk them.
    - A potential turns loops whose rewards cancel into free ones.
    - A free loop acts as one state: its members step to one of them, which owns all their ways out.
    """

    def __init__(self, model: FiniteMdp) -> None:
        self.model = model
        self.reward_error = Bellman(model, 1.0).reward_error
        self.potential, cancels = _cancelling_loops(model)
        self.is_finite, self.ending_pairs = ending_policy(model)
        self._rewired: Rewired | None = None
        self.core = model
        if self.is_finite.all() and not cancels.any() and model.rewards.all():
            return
        loops, self._rests = end_components(model, (model.rewards == 0) & ~self.is_finite[model.pair_states])
        resting = np.flatnonzero(loops >= 0)
        if len(resting):
            self.is_finite, _ = ending_policy(model, model.is_terminal | (loops >= 0))
        self.is_safe = self.is_finite[model.pair_states] & ~risks(model, ~self.is_finite)
        if cancels.any():
            shaped, errors = Bellman(model, 1.0).shaped(self.potential)
            model = replace(shaped, rewards=np.where(cancels, 0.0, shaped.rewards))
            self.reward_error = float(errors.max())
        self._loops, self._stays = end_components(model, (model.rewards == 0) & self.is_safe)
        inside = np.flatnonzero(self._loops >= 0)
        leader_of = np.zeros(model.state_count, dtype=np.int32)
        leader_of[self._loops[inside]] = inside
        self._leaders = np.where(self._loops >= 0, leader_of[self._loops], np.arange(model.state_count))
        followers = inside[self._leaders[inside] != inside]
        # The first of a loop's resting states stands for them all.
        resting = resting[np.unique(self._leaders[resting], return_index=True)[1]]
        self._rewired = Rewired.of(
            model,
            np.where(self.is_safe & ~self._stays, self._leaders[model.pair_states], -1),
            np.append(followers, self._leaders[resting]),
            np.append(self._leaders[followers], np.full(len(resting), model.state_count)),
            np.append(np.zeros(len(followers)), -self.potential[resting]),
        )
        self.core = self._rewired.model
        _, self.ending_pairs = ending_policy(self.core)

    def to_core(self, values: FloatArray) -> FloatArray:
        values = np.nan_to_num(values - self.potential)
        return np.where(self.core.is_terminal, 0.0, np.resize(values, self.core.state_count))

    def values(self, core_values: FloatArray) -> FloatArray:
        return np.where(self.is_finite, core_values[: len(self.potential)] + self.potential, np.nan)

    def pairs(self, core_pairs: IntArray) -> IntArray:
        """The members of a free loop walk to the one whose way out was chosen."""
        if self._rewired is None:
            return core_pairs
        model = self.model
        chosen = self._rewired.original(core_pairs[:-1])
        pairs = np.full(model.state_count, -1, dtype=np.int32)
        pairs[model.pair_states[chosen[chosen >= 0]]] = chosen[chosen >= 0]
        if not self._stays.any():
            return pairs
        rests = np.flatnonzero(self._rests & (chosen[self._leaders] < 0)[model.pair_states])
        pairs[model.pair_states[rests]] = rests
        _, walks = ending_policy(model, pairs >= 0, self._stays)
        return np.where(pairs >= 0, pairs, walks)


def _cancelling_loops(model: FiniteMdp) -> tuple[FloatArray, BoolArray]:
    """Refuse a loop that gains. Return a potential, and the pairs of the loops that it shows to be free."""
    none = np.zeros(model.state_count), np.zeros(model.pair_count, dtype=bool)
    if model.rewards.max(initial=0) <= 0:
        return none
    components, stays = end_components(model, np.ones(model.pair_count, dtype=bool))
    is_suspect = np.isin(components, components[model.pair_states[stays & (model.rewards > 0)]])
    if not is_suspect.any():
        return none
    stays &= is_suspect[model.pair_states]
    staying = solve_components(model, np.where(is_suspect, components, -1), stays, Auto(), 0.0)
    slack = _CANCELLING * staying.errors
    for state in np.flatnonzero(staying.gains > slack)[:1]:
        raise InputError(
            f"The total is unbounded: from the state {quote(model.states[state])} a policy can go on "
            f"for ever at a {model.objective} of {model.sign * staying.gains[state]:.6g} per step. "
            "Use the average criterion, or a discount.",
            "/criterion",
        )
    is_level = is_suspect & (staying.gains >= -slack)
    if not is_level.any():
        return none
    potential = np.where(is_level, staying.values, 0.0)
    shaped, _ = Bellman(model, 1.0).shaped(potential)
    is_free = stays & is_level[model.pair_states] & (shaped.rewards >= -2 * slack[model.pair_states])
    return potential, end_components(model, is_free)[1]
