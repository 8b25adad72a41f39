"""What a policy comes to from a start: its value, its measures, and where it is in each period."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.graphs import end_components, may_reach
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon, Total
from solvers.mdp.models.finite import EPSILON, Amounts, FiniteMdp
from solvers.mdp.models.rows import add_arrivals
from solvers.mdp.problem import Policy, Problem, Randomised, Stationary


class Measured(NamedTuple):
    value: float  # NaN if it adds up for ever.
    error: float  # On that, and on each entry by period.
    by_period: FloatArray | None = None


class Flow(NamedTuple):
    """One period under a policy."""

    model: FiniteMdp
    pairs: IntArray  # Those of that model which are taken.
    weights: FloatArray  # The probability of taking each.
    following: FloatArray  # That of being in each state in the next period.


def start_value(problem: Problem, found: Optimum, start: FloatArray) -> Measured:
    """Return the mean value at time 0, or the mean gain, in rewards."""
    worth = problem.scenario_mean(found.values if found.gain is None else found.gain)
    worth = np.broadcast_to(worth[0] if np.ndim(worth) == 2 else worth, start.shape)[start > 0]
    # NumPy sums by halves, so that each term is rounded at most about log₂ n + 16 times.
    rounding = EPSILON * (np.log2(len(worth)) * 2 + min(len(worth) - 1, 16)) * float(np.abs(worth).max())
    return Measured(float((start[start > 0] * worth).sum()), found.error_bound + rounding)


def measure(problem: Problem, policy: Policy, start: FloatArray, tolerance: float) -> dict[str, Measured]:
    """Return each of the model's measures."""
    measures, criterion = problem.model.measures, problem.criterion
    if not measures or not isinstance(criterion, FiniteHorizon):
        return {name: _endless(problem, policy, each, start, tolerance) for name, each in measures.items()}
    by_period, term_count = np.empty((len(measures), criterion.horizon)), 0
    for time, (model, pairs, weights, _) in enumerate(flows(problem, policy, start, criterion.horizon)):
        by_period[:, time] = [each.means[pairs] @ weights for each in model.measures.values()]
        term_count += (
            min(len(pairs) * model.longest_row, model.outcome_count) + 3 * model.longest_row + model.roundings
        )
    discounts, found = criterion.discount ** np.arange(criterion.horizon), {}
    for (name, (means, error)), amounts in zip(measures.items(), by_period, strict=True):
        error += EPSILON * term_count * float(np.abs(means).max(initial=0))
        found[name] = Measured(float(discounts @ amounts), error * float(discounts.sum()), amounts)
    return found


def flows(problem: Problem, policy: Policy, start: FloatArray, count: int) -> Iterator[Flow]:
    """Carry the states' probabilities forward (Chapman-Kolmogorov). A terminal state keeps its own."""
    copies = 1 if problem.scenarios is None else len(problem.scenarios.names)
    keeps_scenario = problem.scenarios is not None and problem.scenarios.redraw == "on_move"
    shares = np.tile(start / copies, (copies, 1))
    for time in range(count):
        model, own = problem.at(time).model, problem.policy_at(time, policy)
        pairs, scenarios, weights = _taken(model, own, shares)
        following = np.where(model.is_terminal, shares.sum(axis=0), 0.0)
        add_arrivals(model.rows, pairs, weights, following)
        shares = np.zeros_like(shares)
        if keeps_scenario:
            stays = model.matrix()[pairs, model.pair_states[pairs]]
            np.add.at(shares, (scenarios, model.pair_states[pairs]), weights * stays)
        shares += (following - shares.sum(axis=0)) / copies
        yield Flow(model, pairs, weights, following)


def _taken(model: FiniteMdp, policy: Stationary, shares: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """From probabilities by scenario and state, return pairs, their scenarios and their probabilities."""
    if isinstance(policy, Randomised):
        scenarios, pairs = np.nonzero(weights := shares[:, model.pair_states] * policy.shares)
        return pairs.astype(np.int32), scenarios, weights[scenarios, pairs]
    scenarios, states = np.nonzero(shares * (policy >= 0))
    return (
        np.broadcast_to(policy, shares.shape)[scenarios, states].astype(np.int32),
        scenarios,
        shares[scenarios, states],
    )


def _endless(
    problem: Problem, policy: Policy, amounts: Amounts, start: FloatArray, tolerance: float
) -> Measured:
    if isinstance(problem.criterion, Total):
        augmented = problem.paying(amounts).following(policy)
        chain = augmented.model
        pays = np.bincount(chain.pair_states[chain.rewards != 0], minlength=chain.state_count) > 0
        is_endless = augmented.lower_marks(may_reach(chain, pays & (end_components(chain)[0] >= 0)))
        is_endless = np.asarray(is_endless.reshape(-1, len(start)).any(axis=0))
        if start[is_endless].any():
            return Measured(np.nan, np.inf)
        amounts = amounts._replace(means=np.where(is_endless[problem.model.pair_states], 0.0, amounts.means))
    return start_value(problem, problem.paying(amounts).evaluate(policy, tolerance, may_rest=True), start)
