"""Gauss-Seidel iteration for a model whose states flow towards a goal. No proof rests on it.

The states are renumbered downstream first, so one sweep in place carries news from the goal to them all.
Only the moves that slip back upstream see old values. Those are expected to change as the state itself
does, which over-relaxes its update by 1 / (1 − slip).
"""

import math

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import signed, unsigned
from solvers.core.kernels import kernel
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.backup.rows import Rows, gather, in_blocks, scattered_mean
from solvers.mdp.exact.graphs import Arrivals
from solvers.mdp.exact.linear.orders import places_in
from solvers.mdp.models.finite import EPSILON, members

# News starts from the states whose residual is within this share of the residuals' width from the largest.
_CREST = 0.1
# Where every state is within this many steps of those, plain sweeps spread it as fast.
SHALLOW = 24
_SWEEPS_PER_ROUND = 8
_MOST_ROUNDS = 40
# Rounds end when at most this share of states switch action, yet over this share of the change remains.
_SETTLED, _SLOW = 0.002, 0.5
# There is no flow if more probability than this slips back, in the mean or at one state.
_MOST_MEAN_SLIP, _MOST_SLIP = 0.3, 0.4
_RELAXATION = 0.9
_SMALLEST_PIVOT = 1e-13


def outward_order(arrivals: Arrivals, step: Step) -> IntArray | None:
    """Order the states by their distance from those whose values rise most, unless all are near."""
    crest = np.flatnonzero(step.backed_up - step.values >= step.high - _CREST * (step.high - step.low))
    order, depths = arrivals.search(crest, arrivals.moves)
    return None if depths[order[-1]] < SHALLOW else np.append(order, np.flatnonzero(depths < 0))


def flow(
    bellman: Bellman, order: IntArray, held: IntArray, floor: FloatArray, target: float
) -> tuple[FloatArray, IntArray, bool]:
    """Raise the values from a `floor` below the optimum, and improve `held`, until they settle or slip.

    Also say if they slipped.
    """
    size = len(order)
    first_pair, sources = members(bellman.model.first_pair, order)
    places = places_in(order)
    rows, rewards = gather(bellman.rows, sources)._replace(is_sorted=False), bellman.rewards[sources]
    slips = np.empty(len(sources))
    arguments = first_pair, rows, rewards, slips, places, bellman.discount
    in_blocks(lambda first, last: _renumber(*arguments, first, last), size, len(rows.successors))

    pairs = np.where(held < 0, -1, held - bellman.model.first_pair[:-1] + first_pair[places])[order]
    values, (own_rewards, own_slips) = floor[order], np.empty((2, size))
    rounding = 4 * EPSILON * float(np.abs(values).max())
    # The floor has the rounding of a residual, over 1 − γ. That must not decide the first round's ties.
    tie = 4 * rounding / (1 - bellman.discount if bellman.discount < 1 else 1)
    relaxation, changes = _RELAXATION, [math.inf]
    arrays = first_pair, rows, rewards, slips, values, pairs, own_rewards, own_slips
    for turn in range(_MOST_ROUNDS + 1):
        change, switch_count, switched_slip = _improve(*arrays, 4 * rounding if turn else tie)
        if relaxation and not change < 4 * min(changes):
            # Over-relaxation can diverge, and plain sweeps cannot.
            values[:], relaxation, changes = floor[order], 0.0, [math.inf]
            change, switch_count, switched_slip = _improve(*arrays, 4 * rounding)
        # What a settled policy leaves to converge is a loop, which a linear solve closes faster.
        is_settled = switch_count < _SETTLED * size and change > _SLOW * changes[-1]
        is_done = change <= max(target / 2, 4 * rounding) or turn == _MOST_ROUNDS
        # States that the news has not reached may slip, so long as it reaches many that do not.
        is_advancing = switch_count >= _SETTLED * size and switched_slip <= _MOST_MEAN_SLIP * switch_count
        is_slipping = own_slips.mean() > _MOST_MEAN_SLIP and not is_advancing
        if is_done or is_settled or is_slipping:
            break
        changes.append(change)
        strides = 1 / (1 - relaxation * own_slips * (own_slips < _MOST_SLIP))
        _follow(gather(rows, pairs), own_rewards, strides, values, _SWEEPS_PER_ROUND)
    return values[places], np.append(sources, -1)[pairs[places]].astype(np.int32), is_slipping and not is_done


@kernel()
def _renumber(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    slips: FloatArray,
    places: IntArray,
    discount: float,
    first: int,
    last: int,
) -> None:
    """Also fold in the discount and the chance of staying put: a pair is worth reward + Σ weight·V."""
    for state in range(first, last):
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            start, stop = unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + unsigned(1)])
            stay, slip = 0.0, 0.0
            for outcome in range(start, stop):
                successor = rows.successors[outcome] = places[unsigned(rows.successors[outcome])]
                stay += rows.probabilities[outcome] if successor == state else 0.0
                slip += rows.probabilities[outcome] if successor > state else 0.0
            scale = 1 / max(1 - discount * stay, _SMALLEST_PIVOT)
            for outcome in range(start, stop):
                rows.probabilities[outcome] *= 0.0 if rows.successors[outcome] == state else discount * scale
            rewards[pair] *= scale
            slips[pair] = slip * discount * scale


@kernel(reorder=False)
def _improve(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    slips: FloatArray,
    values: FloatArray,
    pairs: IntArray,
    own_rewards: FloatArray,
    own_slips: FloatArray,
    tie: float,
) -> tuple[float, int, float]:
    """Back up in place, and note each state's best pair: on a tie, the one that slips least.

    Return the largest change of value, how many states switch pair, and the sum of their new slips.
    """
    change, switch_count, switched_slip = 0.0, 0, 0.0
    for state in range(len(values)):
        best_pair, best = -1, -math.inf
        for pair in range(unsigned(first_pair[state]), unsigned(first_pair[state + 1])):
            value = rewards[pair] + scattered_mean(rows, pair, values) - tie * slips[pair]
            best_pair += (signed(pair) - best_pair) * ((value > best) | (best_pair < 0))
            best = max(value, best)
        best = best + tie * slips[unsigned(best_pair)] if best_pair >= 0 else 0.0
        change = max(change, abs(best - values[state]))
        switches = best_pair != pairs[state]
        pairs[state], values[state] = best_pair, best
        own_rewards[state] = rewards[unsigned(best_pair)] if best_pair >= 0 else 0.0
        own_slips[state] = slips[unsigned(best_pair)] if best_pair >= 0 else 0.0
        switch_count += switches
        switched_slip += switches * own_slips[state]
    return change, switch_count, switched_slip


@kernel(reorder=False)
def _follow(rows: Rows, rewards: FloatArray, strides: FloatArray, values: FloatArray, count: int) -> None:
    for _ in range(count):
        for state in range(len(values)):
            values[state] += strides[state] * (
                rewards[state] + scattered_mean(rows, state, values) - values[state]
            )
