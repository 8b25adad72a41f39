"""Gauss-Seidel value iteration with over-relaxation, for a model that moves to a goal. No proof rests on it.

The states are renumbered nearest to the goal first, so that P is mostly lower triangular, and one sweep in
place carries a change from the goal to them all. Only moves in the upper triangle see old values. If a row
sums to u there, those are expected to change as its state does, which over-relaxes it by 1 / (1 − u).
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes, signed, unsigned
from solvers.core.kernels import kernel
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.graphs import Predecessors
from solvers.mdp.exact.linear.orders import places_in
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.rows import Rows, gather, in_blocks, members, outcomes_of, scattered_mean

# The goal is the states whose value is in this top share of the span. More blurs the order.
_GOAL_SHARE = 0.01
# Where every state is within this many steps of the goal, renumbering costs more than plain sweeps.
SHALLOW = 24
# Sweeps of a fixed policy are cheaper than improvements, but are wasted once it is out of date.
_SWEEPS_PER_ROUND = 8
# A linear solve is the faster way on after so many rounds, or once at most this share of states switch action
# and yet two rounds leave over this share of the change.
_MOST_ROUNDS, _SETTLED, _SLOW = 40, 0.002, 0.5
# The floor leaves this share of the residuals below 0. Fewer start further off, and more may hide the goal.
_FLOOR_LEVEL = 0.03
# Past this u a state is not over-relaxed: more can diverge.
_MOST_UPPER = 0.4
# The share of u that over-relaxation uses: nearer to 1 converges faster, if at all.
_RELAXATION = 0.9
_SMALLEST_PIVOT = 1e-13  # Keeps a state that only stays put from dividing by 0.


class _Renumbered(NamedTuple):
    """The model in the new order, without its diagonal: a pair is worth reward + Σ weight·V."""

    first_pair: IntArray
    rows: Rows
    rewards: FloatArray
    upper_sums: FloatArray
    # The same two by state, for its best pair.
    own_rewards: FloatArray
    own_upper_sums: FloatArray


def outward_order(model: FiniteMdp, step: Step) -> IntArray | None:
    """Order the states by their distance from those that are worth most, unless all are near."""
    low, high = extremes(step.backed_up)
    is_goal = step.backed_up >= high - _GOAL_SHARE * (high - low)
    order, depths = Predecessors.of(model).search(is_goal)
    return None if depths[order[-1]] < SHALLOW else np.append(order, np.flatnonzero(depths < 0))


def has_goal(model: FiniteMdp, step: Step) -> bool:
    """Whether some state is terminal, or the best one stays where it is."""
    if step.pairs.min() < 0:
        return True
    best = int(step.backed_up.argmax())
    return bool((gather(model.rows, step.pairs[best : best + 1]).successors == best).all())


def gauss_seidel(
    bellman: Bellman, order: IntArray, step: Step, is_absorbing: bool, target: float
) -> tuple[FloatArray, IntArray]:
    """Raise the values from a floor, and improve the step's pairs, until they settle."""
    floor, held = step.backed_up, step.pairs
    if not is_absorbing:
        residual = step.backed_up - step.values
        floor = step.values + np.quantile(residual, _FLOOR_LEVEL) / (1 - bellman.discount)
    size = len(order)
    first_pair, sources = members(bellman.model.first_pair, order)
    places = places_in(order)
    rows, rewards = gather(bellman.rows, sources)._replace(is_sorted=False), bellman.terms.rewards[sources]
    model = _Renumbered(first_pair, rows, rewards, np.empty(len(sources)), np.empty(size), np.empty(size))
    in_blocks(partial(_renumber, model, places, bellman.discount), size, len(rows.successors))

    pairs = np.where(held < 0, -1, held - bellman.model.first_pair[:-1] + first_pair[places])[order]
    values, own_upper = floor[order], model.own_upper_sums
    rounding = 4 * EPSILON * float(np.abs(values).max())
    # The floor has the rounding of a residual, over 1 − γ. That must not decide the first round's ties.
    tie = 4 * rounding / (1 - bellman.discount if bellman.discount < 1 else 1)
    relaxation, changes = _RELAXATION, [math.inf]
    for turn in range(_MOST_ROUNDS + 1):
        change, switch_count = _improve(model, values, pairs, 4 * rounding if turn else tie)
        if relaxation and not change < 4 * min(changes):
            # Over-relaxation can diverge, and plain sweeps cannot.
            values[:], relaxation, changes = floor[order], 0.0, [math.inf]
            change, switch_count = _improve(model, values, pairs, 4 * rounding)
        # What a settled policy leaves to converge is a loop, which a linear solve closes faster.
        is_settled = switch_count < _SETTLED * size and change > _SLOW * changes[-2:][0]
        is_done = change <= max(target / 2, 4 * rounding) or turn == _MOST_ROUNDS
        if is_done or is_settled:
            break
        changes.append(change)
        factors = 1 / (1 - relaxation * own_upper * (own_upper < _MOST_UPPER))
        _sweep_policy(gather(rows, pairs), model.own_rewards, factors, values)
    pairs = np.append(sources, -1)[pairs[places]].astype(np.int32)
    return values[places], pairs


@kernel()
def _renumber(model: _Renumbered, places: IntArray, discount: float, first: int, last: int) -> None:
    """Also fold the discount and the probability of staying put into the weights."""
    first_pair, rows, rewards, upper_sums, _, _ = model
    for state in range(first, last):
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            stay, upper = 0.0, 0.0
            for outcome in outcomes_of(rows, pair):
                successor = rows.successors[outcome] = places[unsigned(rows.successors[outcome])]
                stay += rows.probabilities[outcome] if successor == state else 0.0
                upper += rows.probabilities[outcome] if successor > state else 0.0
            scale = 1 / max(1 - discount * stay, _SMALLEST_PIVOT)
            for outcome in outcomes_of(rows, pair):
                rows.probabilities[outcome] *= 0.0 if rows.successors[outcome] == state else discount * scale
            rewards[pair] *= scale
            upper_sums[pair] = upper * discount * scale


@kernel(reorder=False)
def _improve(model: _Renumbered, values: FloatArray, pairs: IntArray, tie: float) -> tuple[float, int]:
    """Back up in place, and note each state's best pair: on a tie, the one of least u.

    Return the largest change of value, and how many states switch pair.
    """
    first_pair, rows, rewards, upper_sums, own_rewards, own_upper = model
    change, switch_count = 0.0, 0
    for state in range(len(values)):
        best_pair, best = -1, -math.inf
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            value = rewards[pair] + scattered_mean(rows, pair, values) - tie * upper_sums[pair]
            best_pair += (signed(pair) - best_pair) * ((value > best) | (best_pair < 0))
            best = max(value, best)
        best = best + tie * upper_sums[unsigned(best_pair)] if best_pair >= 0 else 0.0
        change = max(change, abs(best - values[state]))
        switches = best_pair != pairs[state]
        pairs[state], values[state] = best_pair, best
        own_rewards[state] = rewards[unsigned(best_pair)] if best_pair >= 0 else 0.0
        own_upper[state] = upper_sums[unsigned(best_pair)] if best_pair >= 0 else 0.0
        switch_count += switches
    return change, switch_count


@kernel(reorder=False)
def _sweep_policy(rows: Rows, rewards: FloatArray, factors: FloatArray, values: FloatArray) -> None:
    for _ in range(_SWEEPS_PER_ROUND):
        for state in range(len(values)):
            residual = rewards[state] + scattered_mean(rows, state, values) - values[state]
            values[state] += factors[state] * residual
