"""The quotient of a model by its end components of zero reward, for the total criterion.

Bellman's equation has one solution once every improper policy loses without limit. So each loop that is free
is collapsed to one state, as in de Alfaro's thesis.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, quote
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.exact.criteria.constant_gain import solve_components
from solvers.mdp.exact.graphs import end_components, proper_policy, safe_pairs
from solvers.mdp.exact.methods import Auto
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, offsets

# A loop whose rewards cancel to within this many roundings counts as free. More would hide a real, tiny gain.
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
        cls,
        model: FiniteMdp,
        is_kept: BoolArray,
        enders: IntArray,
        paid: FloatArray,
        leaders: IntArray | None = None,
    ) -> Self:
        """Keep some pairs, and let the `enders` be `paid` to end at once, in a new last state.

        A state that is not its own entry of `leaders` hands its pairs to that one, and steps there for free.
        """
        states = np.arange(model.state_count)
        leaders = states if leaders is None else leaders
        followers = np.flatnonzero(leaders != states)
        starts, rewards = np.append(followers, enders), np.append(np.zeros(len(followers)), paid)
        targets = np.append(leaders[followers], np.full(len(enders), model.state_count))
        count = len(starts)
        longer = FiniteMdp(
            states=np.append(model.states, model.states[-1:]),
            actions=model.actions,
            first_pair=model.first_pair,
            pair_actions=np.append(model.pair_actions, np.zeros(count, dtype=np.int32)),
            rows=model.rows.followed_by(Rows.of(np.arange(count + 1), targets, np.ones(count), True)),
            rewards=np.append(model.rewards, rewards),
            reward_error=model.payoff().error,
            roundings=model.roundings,
        )
        owners = np.append(np.where(is_kept, leaders[model.pair_states], -1), starts)
        order = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        first_pair = offsets(np.bincount(owners[order], minlength=model.state_count + 1))
        return cls(longer.with_pairs(order, first_pair), np.where(order < model.pair_count, order, -1))


class EndComponentQuotient:
    """`collapsed` has the model's optimum, less `potential`, and each of its loops has a negative gain.

    - A free loop from which no terminal state is sure to be reached may rest there, for 0.
    - States that can neither end nor rest are cut off, with the pairs that risk them.
    - A potential turns loops whose rewards cancel into free ones.
    - A free loop acts as one state: its members step to one of them, which owns all their ways out.
    """

    def __init__(self, model: FiniteMdp) -> None:
        self.model = model
        self.potential, cancels = _cancelling_loops(model)
        self.is_finite, self.proper_pairs = proper_policy(model)
        self._rewired: Rewired | None = None
        self.collapsed = model
        if self.is_finite.all() and not cancels.any() and model.rewards.all():
            return
        loops, self._rests = end_components(model, (model.rewards == 0) & ~self.is_finite[model.pair_states])
        resting = np.flatnonzero(loops >= 0)
        if len(resting):
            self.is_finite, _ = proper_policy(model, model.is_terminal | (loops >= 0))
        is_safe = safe_pairs(model, ~self.is_finite)
        if cancels.any():
            shaped, errors = Bellman(model, 1.0).shaped(self.potential)
            model = shaped.with_rewards(np.where(cancels, 0.0, shaped.rewards), float(errors.max()))
        loops, self._stays = end_components(model, (model.rewards == 0) & is_safe)
        inside = np.flatnonzero(loops >= 0)
        leader_of = np.zeros(model.state_count, dtype=np.int32)
        leader_of[loops[inside]] = inside
        self._leaders = np.where(loops >= 0, leader_of[loops], np.arange(model.state_count))
        # The first of a loop's resting states stands for them all.
        enders, first = np.unique(self._leaders[resting], return_index=True)
        paid = -self.potential[resting[first]]
        self._rewired = Rewired.of(model, is_safe & ~self._stays, enders, paid, self._leaders)
        self.collapsed = self._rewired.model
        _, self.proper_pairs = proper_policy(self.collapsed)

    def collapse(self, values: FloatArray) -> FloatArray:
        values = np.nan_to_num(values - self.potential)
        return np.where(self.collapsed.is_terminal, 0.0, np.resize(values, self.collapsed.state_count))

    def values(self, collapsed_values: FloatArray) -> FloatArray:
        return np.where(self.is_finite, collapsed_values[: len(self.potential)] + self.potential, np.nan)

    def pairs(self, collapsed_pairs: IntArray) -> IntArray:
        """The members of a free loop walk to the one whose way out was chosen."""
        if self._rewired is None:
            return collapsed_pairs
        model = self.model
        chosen = self._rewired.original(collapsed_pairs[:-1])
        pairs = np.full(model.state_count, -1, dtype=np.int32)
        pairs[model.pair_states[chosen[chosen >= 0]]] = chosen[chosen >= 0]
        if not self._stays.any():
            return pairs
        rests = np.flatnonzero(self._rests & (chosen[self._leaders] < 0)[model.pair_states])
        pairs[model.pair_states[rests]] = rests
        _, walks = proper_policy(model, pairs >= 0, self._stays)
        return np.where(pairs >= 0, pairs, walks)


def _cancelling_loops(model: FiniteMdp) -> tuple[FloatArray, BoolArray]:
    """Refuse a loop that gains. Return a potential, and the pairs of the loops that it shows to be free."""
    none = np.zeros(model.state_count), np.zeros(model.pair_count, dtype=bool)
    if model.rewards.max(initial=0) <= 0:
        return none
    components, stays = end_components(model)
    is_suspect = np.isin(components, components[model.pair_states[stays & (model.rewards > 0)]])
    if not is_suspect.any():
        return none
    stays &= is_suspect[model.pair_states]
    within = solve_components(model, np.where(is_suspect, components, -1), stays, Auto(), 0.0)
    slack = _CANCELLING * within.errors
    for state in np.flatnonzero(within.gains > slack)[:1]:
        raise InputError(
            f"The total is unbounded: from the state {quote(model.states[state])} a policy can go on "
            f"for ever at a {model.objective} of {model.sign * within.gains[state]:.6g} per step. "
            "Use the average criterion, or a discount.",
            "/criterion",
        )
    is_level = is_suspect & (within.gains >= -slack)
    if not is_level.any():
        return none
    potential = np.where(is_level, within.values, 0.0)
    shaped, _ = Bellman(model, 1.0).shaped(potential)
    is_free = stays & is_level[model.pair_states] & (shaped.rewards >= -2 * slack[model.pair_states])
    return potential, end_components(model, is_free)[1]
