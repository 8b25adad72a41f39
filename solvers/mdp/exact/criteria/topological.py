"""Topological value iteration (Dai and Goldsmith), for totals in a model that is acyclic or nearly so.

Strongly connected components are solved one by one, each after those that it leads to. A lone state takes one
backup. A larger component takes Gauss-Seidel sweeps, in the order in which a depth-first search left it.

Let ρⱼ be the most probability with which any policy is still inside after j moves against that order, and
m = Σ ρⱼ ≤ (ρ₁ + … + ρₖ)/(1 − ρₖ). If m is finite, every policy ends. If the last sweep then changed no value
by more than δ, both the optimum and the greedy policy are within δ·m of the values.
"""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.intrinsics import extremes, unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.algorithms.iteration import COARSEST
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.rows import ROW_COST, Rows, outcomes_of

# Policy iteration and its proof cost about as much as sweeping so many outcomes: for each outcome, for each
# state, and to start. Below the last, sweeps also go on to full precision.
_OUTCOME_WORK, _STATE_WORK, _SETUP_WORK = 8, 150, 1e5
# A component is given up after so many sweeps in a row whose rate would not finish it within that work.
# One that leaves this share of the probability inside counts thrice: some policy may well stay for ever.
_PATIENCE, _STUCK = 6, 0.999
# ρ is followed until it is this low, which is expected once its mean over the states is the second.
_MOST_INSIDE, _MEAN_INSIDE = 0.8, 0.2
_SOLVED = 2**31 - 1


class _Model(NamedTuple):
    first_pair: IntArray
    rows: Rows
    rewards: FloatArray


class _Solution(NamedTuple):
    """By state."""

    values: FloatArray
    pairs: IntArray
    steps: FloatArray  # A bound on the mean number of backups whose rounding a value has taken in.
    insides: FloatArray  # The probabilities behind ρ, and 0 outside the component in hand.


def solve_topologically(
    model: FiniteMdp, is_open: BoolArray, values: FloatArray, pairs: IntArray, tolerance: float
) -> Optimum | None:
    """The states that are not open keep these values and pairs. Return None if it is slow or unfit."""
    if model.rows.sharing is not None:
        return None
    size = model.state_count
    own = _Model(model.first_pair, model.rows, model.rewards)
    order, ends, *scratch = np.empty((7, size + 1), dtype=np.int32)
    count = _find_components(own, np.where(is_open, np.int32(0), np.int32(_SOLVED)), order, ends, *scratch)
    found = _Solution(values.copy(), pairs.astype(np.int32), np.zeros(size), np.zeros(size))
    budget = _OUTCOME_WORK * model.outcome_count + _STATE_WORK * size + _SETUP_WORK
    error, least_leaving, sweep_count = _solve(own, order, ends[: count + 1], found, tolerance / 2, budget)
    largest = max(map(abs, extremes(found.values)))
    if not math.isfinite(error + largest):
        return None
    rounding = 4 * model.precision * largest + model.payoff().error / least_leaving
    bound = (error + rounding * float(found.steps.max())) * (1 + 8 * EPSILON)
    if bound > tolerance:
        return None
    techniques = Counter(topological_sweeps=sweep_count)
    return Optimum(found.values, found.pairs, bound, sweep_count, "value_iteration", techniques=techniques)


@kernel(reorder=False)
def _find_components(
    model: _Model,
    lowest: IntArray,
    order: IntArray,
    ends: IntArray,
    path: IntArray,
    cursors: IntArray,
    numbers: IntArray,
    bases: IntArray,
    pending: IntArray,
) -> int:
    """Tarjan's algorithm. Component c is `order[ends[c]:ends[c + 1]]`. Return how many there are.

    `lowest` is 0 for a state that is new, and then the lowest number that it is known to reach.
    """
    first_pair, rows, _ = model
    number = count = top = ends[0] = 0
    for root in range(len(lowest)):
        depth, entered = -1, root if lowest[root] == 0 else -1
        while depth >= 0 or entered >= 0:
            if entered >= 0:
                depth, number = depth + 1, number + 1
                path[depth], numbers[depth], bases[depth], lowest[entered] = entered, number, top, number
                cursors[depth], entered = rows.first_outcome[first_pair[entered]], -1
            state = unsigned(path[depth])
            low, stop = lowest[state], rows.first_outcome[unsigned(first_pair[state + unsigned(1)])]
            for outcome in range(unsigned(cursors[depth]), unsigned(stop)):
                reached = (
                    lowest[unsigned(rows.successors[outcome])] if rows.probabilities[outcome] else _SOLVED
                )
                if reached == 0:
                    cursors[depth], entered = outcome, rows.successors[outcome]
                    break
                low = min(low, reached)
            lowest[state] = low
            if entered < 0:
                pending[top], top = state, top + 1
                if low == numbers[depth]:
                    for place in range(top - bases[depth]):
                        member = order[ends[count] + place] = pending[bases[depth] + place]
                        lowest[unsigned(member)] = _SOLVED
                    ends[count + 1], top, count = ends[count] + top - bases[depth], bases[depth], count + 1
                depth -= 1
    return count


@kernel(reorder=False)
def _solve(
    model: _Model, order: IntArray, ends: IntArray, found: _Solution, tolerance: float, budget: float
) -> tuple[float, float, int]:
    """Return the error of stopping, the least probability of leaving a state, and the most sweeps."""
    cyclic_count = 0
    for component in range(len(ends) - 1):
        cyclic_count += ends[component + 1] - ends[component] > 1
    error, least_leaving, most_sweeps, work = 0.0, 1.0, 1, 0.0
    for component in range(len(ends) - 1):
        states = order[ends[component] : ends[component + 1]]
        inherited, depth, cost = 0.0, 0.0, 0.0
        for state in states:
            found.insides[state] = 1.0
        for state in states:
            before, within, leaving, length = _survey(model, found, state)
            found.steps[state] = 1 + within
            inherited, depth = max(inherited, before), max(depth, 1 + within)
            least_leaving, cost = min(least_leaving, leaving), cost + length + ROW_COST
        if least_leaving == 0:
            return math.inf, 1.0, 0
        returns, change, sweep_count = 0.0, 0.0, 1
        if len(states) == 1:
            _back_up(model, found, states[0], False)
        else:
            spare, most = (_SETUP_WORK - work) / cost, (budget - work) / cost
            returns, change, sweep_count = _iterate(
                model, found, states, tolerance / cyclic_count, spare, most
            )
            if math.isinf(returns):
                return math.inf, 1.0, 0
            error, work = error + change * returns, work + cost * sweep_count
            most_sweeps = max(most_sweeps, sweep_count)
        for state in states:
            found.steps[state], found.insides[state] = inherited + depth * (1 + returns), 0.0
    return error, least_leaving, most_sweeps


@inline
def _survey(model: _Model, found: _Solution, state: int) -> tuple[float, float, float, int]:
    """Return the most steps of a successor outside the component, and their highest mean inside it; the least
    probability of leaving the state, which is 0 if it must stay or gains by that; and its work."""
    first_pair, rows, rewards = model
    outside, inside, least, length = 0.0, 0.0, 2.0, 0
    for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
        leaving = within = 0.0
        for outcome in outcomes_of(rows, pair):
            successor = unsigned(rows.successors[outcome])
            leaving += rows.probabilities[outcome] * (rows.successors[outcome] != state)
            steps, is_inside = found.steps[successor], found.insides[successor]
            outside = max(outside, steps * (1 - is_inside))
            within += rows.probabilities[outcome] * steps * is_inside
            length += 1
        inside = max(inside, within / leaving) if within else inside
        least = min(least, leaving) if leaving or rewards[pair] > 0 else least
    return outside, inside, least if least < 2 else 0.0, length


@inline
def _back_up(model: _Model, found: _Solution, state: int, tracks: bool) -> float:
    """Solve for the state's own stays, and pass over a pair that only stays. Return the change of value."""
    first_pair, rows, rewards = model
    best_pair, best, most_inside = -1, -math.inf, 0.0
    for pair in range(first_pair[unsigned(state)], first_pair[unsigned(state + 1)]):
        value, inside, leaving = rewards[unsigned(pair)], 0.0, 0.0
        for outcome in outcomes_of(rows, pair):
            successor = rows.successors[outcome]
            chance = rows.probabilities[outcome] * (successor != state)
            value, leaving = value + chance * found.values[unsigned(successor)], leaving + chance
            inside += chance * found.insides[unsigned(successor)] if tracks else 0.0
        if leaving != 1:
            value, inside = (value / leaving, inside / leaving) if leaving else (-math.inf, 0.0)
        best_pair += (pair - best_pair) * (value > best)
        best, most_inside = max(best, value), max(most_inside, inside)
    change = abs(best - found.values[unsigned(state)])
    found.values[unsigned(state)], found.pairs[unsigned(state)] = best, best_pair
    if tracks:
        found.insides[unsigned(state)] = most_inside
    return float(change)


@kernel(reorder=False)
def _iterate(
    model: _Model, found: _Solution, states: IntArray, target: float, spare: float, most: float
) -> tuple[float, float, int]:
    """Sweep a component to the target, and for `spare` sweeps past it. Return m, δ and the sweeps made.

    m is infinite if that would take more than the `most` sweeps.
    """
    returns, inside, inside_sum, count = math.inf, 1.0, 0.0, 0
    distance, slow_count = 1 / _MEAN_INSIDE, 0
    while count < most and slow_count < _PATIENCE:
        tracks, earlier, count = inside > _MOST_INSIDE, distance, count + 1
        change = size = mass = 0.0
        if tracks:
            inside = 0.0
            for state in states:
                change = max(change, _back_up(model, found, state, True))
                inside, mass = max(inside, found.insides[state]), mass + found.insides[state]
                size = max(size, abs(found.values[state]))
            inside_sum += inside
            # That margin is far more than these probabilities could have been rounded.
            returns = inside_sum / (0.999 - inside) if inside <= _MOST_INSIDE else math.inf
        else:
            for state in states:
                change = max(change, _back_up(model, found, state, False))
                size = max(size, abs(found.values[state]))
        floor = 4 * EPSILON * size
        aim = max(min(target, COARSEST * size) / returns, floor)
        if math.isfinite(returns) and change <= (floor if count < spare else aim):
            return returns, change, count
        distance = mass / len(states) / _MEAN_INSIDE if inside > _MOST_INSIDE else change / aim
        is_slow = distance * min(distance / earlier, 1) ** (most - count) > 1 and count >= spare
        is_stuck = inside > _MOST_INSIDE and distance > _STUCK * earlier
        slow_count = slow_count + 1 + 2 * is_stuck if is_slow else 0
    return math.inf, 0.0, count
