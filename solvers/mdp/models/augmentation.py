"""State augmentation: a problem with a draw before each decision, as an ordinary model that any method fits.

The draw is of a scenario, of a randomised policy's action, or of both. Each step becomes two, each with the
discount √γ. A node is a state together with what was drawn. It earns the reward and moves to a post-decision
state, which makes the next draw; a move that keeps its scenario goes to one of that scenario.

With scenarios, the linear program of this model is the augmented LP.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, offsets
from solvers.mdp.models.scenarios import ScenarioRewards


@dataclass(frozen=True, eq=False)
class Unaugmented:
    """A problem with no draw: the model as it is."""

    model: FiniteMdp
    steps: ClassVar[int] = 1  # How many of the model's steps make one of the problem's.

    @property
    def node_count(self) -> int:
        return self.model.state_count

    def lift(self, values: FloatArray, discount: float) -> FloatArray:
        return values

    def lift_pairs(self, pairs: IntArray) -> IntArray:
        return pairs

    def spread(self, weights: FloatArray) -> FloatArray:
        """Share each state's weight among its nodes."""
        return weights

    def by_state(self, visits: FloatArray) -> FloatArray:
        """Sum the visits of each state's nodes."""
        return visits

    def shares_by_state(self, shares: FloatArray) -> FloatArray:
        return shares

    def lower(self, values: FloatArray) -> FloatArray:
        return values

    def lower_pairs(self, pairs: IntArray) -> IntArray:
        return pairs

    def lift_marks(self, is_marked: BoolArray) -> BoolArray:
        """Mark the nodes of the marked states, and the post-decision states that lead to any."""
        return self.lift(is_marked.astype(np.float64), 1.0) > 0

    def lower_marks(self, is_marked: BoolArray) -> BoolArray:
        """Mark the states that have a marked node."""
        return self.lower(is_marked.astype(np.float64)) > 0

    def following(self, pairs: IntArray) -> Self:
        """Keep only one pair of each state."""
        return replace(self, model=self.model.following(pairs))


@dataclass(frozen=True, eq=False)
class Augmented(Unaugmented):
    """The nodes come first, scenario by scenario, and then the post-decision states."""

    shape: tuple[int, ...]  # Of the problem's own values.
    states: IntArray  # By node.
    means: sparse.csr_array  # From the nodes to the problem's own values.
    draws: sparse.csr_array  # From the nodes to the post-decision states.
    sources: IntArray  # By a node's pair, the problem's own pair.
    steps: ClassVar[int] = 2

    @classmethod
    def of(
        cls, model: FiniteMdp, scenarios: ScenarioRewards | None, shares: FloatArray | None = None
    ) -> Self:
        """With `shares`, the probability of each pair under a policy, a node stands for one chosen pair."""
        size, count = model.state_count, 1 if scenarios is None else len(scenarios.names)
        if shares is None:
            pairs, states = np.arange(model.pair_count), np.arange(size)
            pair_counts, weights = np.diff(model.first_pair), np.ones(size)
        else:
            pairs, ends = np.flatnonzero(shares), np.flatnonzero(model.is_terminal)
            states = np.append(model.pair_states[pairs], ends)
            pair_counts = 1 * (np.arange(len(states)) < len(pairs))
            weights = np.append(shares[pairs], np.ones(len(ends)))
        mean = sparse.csr_array((weights, (states, np.arange(len(states)))), shape=(size, len(states)))
        means = sparse.kron(sparse.eye_array(count), mean, format="csr")
        draws = sparse.hstack([mean / count] * count, format="csr")
        sources, states = np.tile(pairs, count), np.tile(states, count)
        nodes = model.with_pairs(sources, offsets(np.tile(pair_counts, count)))
        targets, rewards, paid = nodes.successors, nodes.rewards, nodes.outcome_rewards
        if scenarios is not None:
            rewards, owners = scenarios.rewards[:, pairs].ravel(), nodes.outcome_pairs
            if paid is not None:
                paid = np.where(scenarios.is_listed[:, pairs].ravel()[owners], rewards[owners], paid)
            if scenarios.redraw == "on_move":
                stays = targets == model.pair_states[sources][owners]
                targets = targets + stays * size * (1 + owners // max(len(pairs), 1))
                draws = sparse.vstack([draws, means], format="csr")
        draw_count = draws.shape[0]
        drawing = FiniteMdp(
            states=np.resize(model.states, draw_count),
            actions=model.actions,
            first_pair=np.arange(draw_count + 1),
            pair_actions=np.zeros(draw_count),
            rows=Rows.of_matrix(draws),
            rewards=np.zeros(draw_count),
        )
        nodes = nodes.leading_to(len(states) + targets, rewards=rewards, outcome_rewards=paid)
        augmented = replace(
            nodes.followed_by(drawing),
            states=np.append(model.states[states], drawing.states),
            first_pair=np.append(nodes.first_pair, len(sources) + drawing.first_pair[1:]),
            has_end=False,
            attribute_source=None,
            horizon_values=None,
        )
        return cls(augmented, (size,) if scenarios is None else (count, size), states, means, draws, sources)

    @property
    def node_count(self) -> int:
        return len(self.states)

    def lift(self, values: FloatArray, discount: float) -> FloatArray:
        """Give each node its state's value in its scenario, and each post-decision state that of its draw."""
        nodes = self.means.T.sign() @ np.broadcast_to(values, self.shape).ravel()
        return np.append(nodes, discount * (self.draws @ nodes))

    def lift_pairs(self, pairs: IntArray) -> IntArray:
        pairs = np.broadcast_to(pairs, self.shape).reshape(-1, self.shape[-1])
        shifted = pairs + len(self.sources) // len(pairs) * np.arange(len(pairs))[:, None]
        draw_pairs = self.model.first_pair[self.node_count : -1]
        return np.append(np.where(pairs < 0, -1, shifted), draw_pairs).astype(np.int32)

    def spread(self, weights: FloatArray) -> FloatArray:
        return np.append(weights @ self.draws[: len(weights)], np.zeros(self.draws.shape[0]))

    def by_state(self, visits: FloatArray) -> FloatArray:
        return np.bincount(self.states, visits[: self.node_count], self.shape[-1]).astype(np.float64)

    def shares_by_state(self, shares: FloatArray) -> FloatArray:
        # Half the time in a class that goes on is spent at its post-decision states.
        return self.by_state(np.where(self.model.is_terminal, shares, 2 * shares))

    def lower(self, values: FloatArray) -> FloatArray:
        means = (self.means @ values[..., : self.node_count].T).T
        return np.ascontiguousarray(means).reshape(*values.shape[:-1], *self.shape)

    def lower_pairs(self, pairs: IntArray) -> IntArray:
        own_pairs = np.append(self.sources, -1)[pairs[..., : self.node_count]]
        return own_pairs.reshape(*pairs.shape[:-1], *self.shape)
