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

_SUM_ROUNDINGS = 64  # NumPy sums by halves, so that a term is rounded at most about log₂ n + 16 times.


class Measured(NamedTuple):
    value: float  # NaN if it adds up for ever.
    error: float
    by_period: FloatArray | None = None
    period_errors: FloatArray | None = None

    def at(self, time: int) -> tuple[float, float]:
        """Return the amount in one period, or with -1 the total, and its error."""
        if time < 0 or self.by_period is None or self.period_errors is None:
            return self.value, self.error
        return self.by_period[time], self.period_errors[time]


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
    by_period, errors = np.empty((2, len(measures), criterion.horizon))
    term_count = 0  # The most roundings that any probability has had.
    for time, (model, pairs, weights, _) in enumerate(flows(problem, policy, start, criterion.horizon)):
        term_count += 3 * model.longest_row + model.roundings + _most_arrivals(model, pairs)
        for index, (means, error) in enumerate(model.measures.values()):
            terms = means.take(pairs) * weights
            by_period[index, time] = terms.sum()
            errors[index, time] = error + EPSILON * (term_count + _SUM_ROUNDINGS) * np.abs(terms).sum()
    discounts = criterion.discount ** np.arange(criterion.horizon)
    return {
        name: Measured(float(discounts @ amounts), float(discounts @ own), amounts, own)
        for name, amounts, own in zip(measures, by_period, errors, strict=True)
    }


def _most_arrivals(model: FiniteMdp, pairs: IntArray) -> int:
    """Return the most outcomes of these pairs that lead to one state."""
    arrivals, rows = np.zeros(model.state_count), model.rows
    add_arrivals(
        rows._replace(probabilities=np.ones(len(rows.successors))), pairs, np.ones(len(pairs)), arrivals
    )
    return int(arrivals.max())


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
