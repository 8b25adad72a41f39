"""Importance sampling for an information relaxation: how to draw the rare steps that foresight gains from.

With V the optimum, W the penalty's values and Δ = V − W, a path's total is Δ(start) plus the sum of its
increments, penalised reward + γ·Δ(s') − Δ(s), each discounted to time 0. Along the optimal policy they have
mean 0. So foresight gains from an increment above 0, or from avoiding one below 0 on an optimal action. The
size of either, past a threshold, is its importance.

The proposal picks each action in proportion to the expected importance Q ahead of it, and draws the noise in
proportion to the importance that it then meets (Doob's h-transform). The density of such noise is the
proposal's mean importance on it, over the mean on all noise.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.models.rows import Rows
from solvers.mdp.problem import Problem


class Increments(NamedTuple):
    first_pair: IntArray
    rows: Rows
    start: int
    optimal_pairs: IntArray  # By time and state.
    # An increment is the sum of these three, which are discounted to time 0.
    of_pairs: FloatArray  # By time and pair.
    of_arrivals: FloatArray  # By time and next state.
    outcome_rewards: FloatArray  # Times the entry of `discounts`, unless empty.
    discounts: FloatArray

    @classmethod
    def of(cls, problem: Problem, start: int, optimum: Optimum, penalty_values: FloatArray | None) -> Self:
        """`penalty_values` is W, by time and state. Without it, foresight is free."""
        model, criterion = problem.model, problem.criterion
        assert isinstance(criterion, FiniteHorizon)
        discounts = criterion.discount ** np.arange(criterion.horizon + 1.0)
        values, penalty = (
            np.nan_to_num(optimum.values),
            None if penalty_values is None else np.nan_to_num(penalty_values),
        )
        is_by_outcome = penalty is None and model.outcome_rewards is not None
        of_pairs = np.full((criterion.horizon, model.pair_count), -np.inf)  # For those of other periods.
        for time, row in enumerate(of_pairs):
            stage = problem.at(time)
            if penalty is not None:
                worth = stage.pair_values(penalty[time + 1])
            else:
                worth = 0 * stage.model.rewards if is_by_outcome else stage.model.rewards
            pairs = problem.pairs_from(time, np.arange(len(worth)))
            row[pairs] = discounts[time] * (worth - values[time, stage.model.pair_states])
        deltas, paid = (
            values - (0 if penalty is None else penalty),
            model.paid if is_by_outcome else np.empty(0),
        )
        of_arrivals = (discounts[:, None] * deltas)[1:]
        return cls(model.first_pair, model.rows, start, optimum.pairs, of_pairs, of_arrivals, paid, discounts)


class Proposal(NamedTuple):
    threshold: float  # Only an increment's size beyond this counts.
    least_probability: float  # A less likely outcome is passed over.
    pair_importance: FloatArray  # Q, by time and pair.
    importance: FloatArray  # By time and state, the mean of Q under the proposal's own choice.
    sums: FloatArray  # Likewise, the sum of Q.

    @classmethod
    def of(cls, increments: Increments, threshold: float, least_probability: float) -> Self:
        horizon, state_count = increments.of_arrivals.shape
        by_state = np.zeros((horizon + 1, state_count)), np.zeros((horizon, state_count))
        proposal = cls(threshold, least_probability, np.empty_like(increments.of_pairs), *by_state)
        _look_ahead(increments, proposal)
        return proposal


@inline
def increment(increments: Increments, time: int, pair: int, outcome: int) -> float:
    successor = unsigned(increments.rows.successors[unsigned(outcome)])
    amount = increments.of_pairs[time, unsigned(pair)] + increments.of_arrivals[time, successor]
    if len(increments.outcome_rewards):
        amount += increments.discounts[time] * increments.outcome_rewards[unsigned(outcome)]
    return float(amount)


@inline
def excess(amount: float, is_optimal: bool, threshold: float) -> float:
    return max((abs(amount) if is_optimal else amount) - threshold, 0.0)


@inline
def _outcome_importance(
    increments: Increments, proposal: Proposal, time: int, state: int, pair: int, outcome: int
) -> tuple[float, float]:
    """Return an outcome's own importance, and that after it, each times its probability."""
    probability = increments.rows.probabilities[outcome]
    if probability < proposal.least_probability:
        return 0.0, 0.0
    is_optimal = pair == increments.optimal_pairs[time, state]
    own = excess(increment(increments, time, pair, outcome), is_optimal, proposal.threshold)
    return probability * own, probability * proposal.importance[time + 1, increments.rows.successors[outcome]]


@kernel(reorder=False)
def _look_ahead(increments: Increments, proposal: Proposal) -> None:
    first_pair, first_outcome = increments.first_pair, increments.rows.first_outcome
    for time in range(len(proposal.sums) - 1, -1, -1):
        for state in range(len(first_pair) - 1):
            for pair in range(first_pair[state], first_pair[state + 1]):
                ahead = 0.0
                for outcome in range(first_outcome[pair], first_outcome[pair + 1]):
                    own, later = _outcome_importance(increments, proposal, time, state, pair, outcome)
                    ahead += own + later
                proposal.pair_importance[time, pair] = ahead
                proposal.sums[time, state] += ahead
            for pair in range(first_pair[state], first_pair[state + 1]):
                share = choice(proposal, time, state, pair)
                proposal.importance[time, state] += share * proposal.pair_importance[time, pair]


@inline
def choice(proposal: Proposal, time: int, state: int, pair: int) -> float:
    """Return the probability that the proposal takes a pair."""
    ahead = proposal.pair_importance[time, unsigned(pair)]
    return float(ahead / proposal.sums[time, unsigned(state)]) if ahead > 0 else 0.0


@kernel(reorder=False)
def tilt(increments: Increments, proposal: Proposal, picks: FloatArray, noise: FloatArray) -> None:
    """Move each path's noise into the outcomes that `picks` choose, until one is chosen for its own sake."""
    for path in range(len(picks)):
        state = increments.start
        for time in range(noise.shape[1]):
            state, low, width = _pick(increments, proposal, time, state, picks[path, time])
            noise[path, time] = low + width * noise[path, time]
            if state < 0:
                break


@kernel(reorder=False)
def _pick(
    increments: Increments, proposal: Proposal, time: int, state: int, pick: float
) -> tuple[int, float, float]:
    """Return the next state, or -1 to tilt no further, and the start and width of the outcome's noise."""
    rows, left = increments.rows, pick * proposal.importance[time, state]
    for pair in range(increments.first_pair[state], increments.first_pair[state + 1]):
        share, low = choice(proposal, time, state, pair), 0.0
        for outcome in range(rows.first_outcome[pair], rows.first_outcome[pair + 1]):
            own, later = _outcome_importance(increments, proposal, time, state, pair, outcome)
            if left < share * (own + later):
                following = -1 if left < share * own else rows.successors[outcome]
                return following, low, rows.probabilities[outcome]
            left, low = left - share * (own + later), low + rows.probabilities[outcome]
    return -1, 0.0, 1.0
