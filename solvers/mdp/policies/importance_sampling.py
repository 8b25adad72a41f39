"""What each outcome adds to a path of an information relaxation, and how to draw the rare, large ones.

Each step is charged reward + γ·W(s') less its mean. With V the optimum and Δ = V − W, a path's total is then
Δ(start) plus the sum of its surprises, charged reward + γ·Δ(s') − Δ(s), each discounted to time 0. Along the
optimal policy they have mean 0. So foresight gains from a surprise above 0, or from avoiding one below 0 on
an optimal action: the size of either is its stake.

Stakes beyond the ordinary are sampled by importance. A guide picks each action in proportion to the expected
stakes Q ahead of it, and draws the noise in proportion to the stakes that it then meets (Doob's h-transform).
The density of such noise is the guide's mean stakes on it, over their mean on all noise.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.backup.rows import Rows
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.problem import Problem


class Surprises(NamedTuple):
    first_pair: IntArray
    rows: Rows
    start: int
    optimal_pairs: IntArray  # By time and state.
    # A surprise is the sum of these three, which are discounted to time 0.
    of_pairs: FloatArray  # By time and pair.
    of_arrivals: FloatArray  # By time and next state.
    outcome_rewards: FloatArray  # Times the entry of `discounts`, unless empty.
    discounts: FloatArray

    @classmethod
    def of(cls, problem: Problem, start: int, optimum: Optimum, charges: FloatArray | None) -> Self:
        """`charges` is W, by time and state. Without it, foresight is free."""
        model, criterion = problem.model, problem.criterion
        assert isinstance(criterion, FiniteHorizon)
        discounts = criterion.discount ** np.arange(criterion.horizon + 1.0)
        of_pairs, paid = -optimum.values[:-1].take(model.pair_states, axis=1), np.empty(0)
        if charges is not None:
            for time, row in enumerate(of_pairs):
                row += problem.pair_values(charges[time + 1])
        elif model.outcome_rewards is None:
            of_pairs += model.rewards
        else:
            paid = model.outcome_rewards
        of_pairs *= discounts[:-1, None]
        of_arrivals = (discounts[:, None] * (optimum.values - (0 if charges is None else charges)))[1:]
        return cls(
            model.first_pair, Rows.of(model), start, optimum.pairs, of_pairs, of_arrivals, paid, discounts
        )


class Guide(NamedTuple):
    threshold: float  # Only what a stake has beyond this counts.
    least_probability: float  # A less likely outcome is passed over.
    pair_stakes: FloatArray  # Q, by time and pair.
    stakes: FloatArray  # By time and state, the mean of Q under the guide's own choice.
    sums: FloatArray  # Likewise, the sum of Q.

    @classmethod
    def of(cls, surprises: Surprises, threshold: float, least_probability: float) -> Self:
        horizon, state_count = surprises.of_arrivals.shape
        by_state = np.zeros((horizon + 1, state_count)), np.zeros((horizon, state_count))
        guide = cls(threshold, least_probability, np.empty_like(surprises.of_pairs), *by_state)
        _look_ahead(surprises, guide)
        return guide


@inline
def surprise(surprises: Surprises, time: int, pair: int, outcome: int) -> float:
    successor = unsigned(surprises.rows.successors[unsigned(outcome)])
    amount = surprises.of_pairs[time, unsigned(pair)] + surprises.of_arrivals[time, successor]
    if len(surprises.outcome_rewards):
        amount += surprises.discounts[time] * surprises.outcome_rewards[unsigned(outcome)]
    return float(amount)


@inline
def stake(amount: float, is_optimal: bool, threshold: float) -> float:
    return max((abs(amount) if is_optimal else amount) - threshold, 0.0)


@inline
def _stakes_of(
    surprises: Surprises, guide: Guide, time: int, state: int, pair: int, outcome: int
) -> tuple[float, float]:
    """Return an outcome's own stake, and those after it, each times its probability."""
    probability = surprises.rows.probabilities[outcome]
    if probability < guide.least_probability:
        return 0.0, 0.0
    is_optimal = pair == surprises.optimal_pairs[time, state]
    own = stake(surprise(surprises, time, pair, outcome), is_optimal, guide.threshold)
    return probability * own, probability * guide.stakes[time + 1, surprises.rows.successors[outcome]]


@kernel(reorder=False)
def _look_ahead(surprises: Surprises, guide: Guide) -> None:
    first_pair, first_outcome = surprises.first_pair, surprises.rows.first_outcome
    for time in range(len(guide.sums) - 1, -1, -1):
        for state in range(len(first_pair) - 1):
            for pair in range(first_pair[state], first_pair[state + 1]):
                ahead = 0.0
                for outcome in range(first_outcome[pair], first_outcome[pair + 1]):
                    own, later = _stakes_of(surprises, guide, time, state, pair, outcome)
                    ahead += own + later
                guide.pair_stakes[time, pair] = ahead
                guide.sums[time, state] += ahead
            for pair in range(first_pair[state], first_pair[state + 1]):
                guide.stakes[time, state] += choice(guide, time, state, pair) * guide.pair_stakes[time, pair]


@inline
def choice(guide: Guide, time: int, state: int, pair: int) -> float:
    """Return the probability that the guide takes a pair."""
    ahead = guide.pair_stakes[time, unsigned(pair)]
    return float(ahead / guide.sums[time, unsigned(state)]) if ahead > 0 else 0.0


@kernel(reorder=False)
def steer(surprises: Surprises, guide: Guide, picks: FloatArray, noise: FloatArray) -> None:
    """Move each path's noise into the outcomes that `picks` choose, until one is chosen for its stake."""
    for path in range(len(picks)):
        state = surprises.start
        for time in range(noise.shape[1]):
            state, low, width = _pick(surprises, guide, time, state, picks[path, time])
            noise[path, time] = low + width * noise[path, time]
            if state < 0:
                break


@kernel(reorder=False)
def _pick(surprises: Surprises, guide: Guide, time: int, state: int, pick: float) -> tuple[int, float, float]:
    """Return the next state, or -1 to steer no further, and the start and width of the outcome's noise."""
    rows, left = surprises.rows, pick * guide.stakes[time, state]
    for pair in range(surprises.first_pair[state], surprises.first_pair[state + 1]):
        share, low = choice(guide, time, state, pair), 0.0
        for outcome in range(rows.first_outcome[pair], rows.first_outcome[pair + 1]):
            own, later = _stakes_of(surprises, guide, time, state, pair, outcome)
            if left < share * (own + later):
                return (
                    -1 if left < share * own else rows.successors[outcome],
                    low,
                    rows.probabilities[outcome],
                )
            left, low = left - share * (own + later), low + rows.probabilities[outcome]
    return -1, 0.0, 1.0
