"""Occupancy measures: how often a policy takes each pair. Rewards and measures are linear in them.

So a mixture of policies has the mixture of their occupancies, and the one policy that takes each action in
proportion to those does the same (Derman and Strauch). Mixing the actions' probabilities would not.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.mdp.exact.graphs import made_proper
from solvers.mdp.exact.long_run.distribution import expected_visits
from solvers.mdp.measures import flows
from solvers.mdp.models.criteria import Average, FiniteHorizon, discount_of
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.problem import Policy, Problem, Randomised, RandomisedPlan, Stationary

# An occupancy this small beside their sum is the rounding of a linear solve, and decides no action.
_NEGLIGIBLE = 1e-14


def occupancy(problem: Problem, pairs: IntArray, start: FloatArray) -> FloatArray:
    """Over an endless future, return by state the weight of its pair in the value or gain from `start`."""
    if not isinstance(problem.criterion, Average):
        return _visits(problem, pairs, start)
    if (long_run := problem.long_run(pairs, start)) is None:
        raise InputError(
            "A policy takes so long to pass between some of its states that its long-run amounts cannot be "
            "proven. Use a discount, or fewer states.",
            "/criterion",
        )
    return problem.step_rate * long_run.shares


def mixed_policies(
    problem: Problem, policies: Sequence[IntArray], weights: FloatArray, start: FloatArray, other: IntArray
) -> Iterator[Policy]:
    """Yield policies that may do what a mixture does. A state that it never reaches follows the `other`.

    Only under `average` is there more than one, and only there can they all fail.
    """
    model, criterion = problem.model, problem.criterion
    if isinstance(criterion, FiniteHorizon):
        by_time = []
        periods = zip(*(flows(problem, pairs, start, criterion.horizon) for pairs in policies), strict=True)
        for time, each in enumerate(periods):
            taken = _summed(each[0].model, weights, [(flow.pairs, flow.weights) for flow in each])
            by_time.append(_in_proportion(each[0].model, taken, problem.pairs_in(time, other[time])))
        yield RandomisedPlan(by_time)
        return
    taken = _summed(model, weights, [(pairs, occupancy(problem, pairs, start)) for pairs in policies])
    if not isinstance(criterion, Average):
        yield _in_proportion(model, taken, other)
        return
    is_kept = np.bincount(model.pair_states, taken, model.state_count) > 0
    yield _in_proportion(model, taken, made_proper(model, other, [None], is_kept | model.is_terminal))
    # Where the way decides which closed class the process settles in, mix the ways too (Kallenberg).
    ways = _summed(model, weights, [(pairs, _visits(problem, pairs, start)) for pairs in policies])
    yield _in_proportion(model, np.where(is_kept[model.pair_states], taken, ways), other)


def _visits(problem: Problem, pairs: IntArray, start: FloatArray) -> FloatArray:
    return expected_visits(problem.model.following(pairs), start, discount_of(problem.criterion))


def _summed(model: FiniteMdp, weights: FloatArray, each: list[tuple[IntArray, FloatArray]]) -> FloatArray:
    """Add up, by pair, the weighted occupancies of some lists of pairs."""
    taken = np.zeros(model.pair_count + 1)
    for weight, (pairs, own) in zip(weights, each, strict=True):
        taken[pairs] += weight * own
    return np.where(taken[:-1] > _NEGLIGIBLE * taken[:-1].sum(), taken[:-1], 0.0)


def _in_proportion(model: FiniteMdp, taken: FloatArray, other: IntArray) -> Stationary:
    pairs = np.flatnonzero(taken)
    states, chosen = model.pair_states[pairs], other.astype(np.int32)
    chosen[states] = pairs
    if (states[1:] > states[:-1]).all():
        return chosen
    shares = np.zeros(model.pair_count)
    shares[chosen[chosen >= 0]] = 1.0
    shares[pairs] = taken[pairs] / np.bincount(states, taken[pairs])[states]
    return Randomised(shares)
