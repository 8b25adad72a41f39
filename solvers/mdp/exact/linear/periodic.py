"""Solves a periodic chain, such as one with seasons, by Gauss-Seidel sweeps from its last phase to its first.

Plain sweeps converge on it only as fast as γᵏ does. One sweep in this order takes p steps at once, and leaves
a residual in the last phase alone. The constant part c of that residual is the slow mode, and its effect is
known: c·(γᵏ − 1)/(1 − γᵖ) on a state k steps before the last phase. The rest falls as fast as p steps mix.
"""

import math
from functools import partial

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes, unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.models.rows import Rows, in_blocks, mean_value, offsets, outcomes_of, successor_of

# With two phases, or a few states in each, factorising does better.
_SHORTEST_PERIOD, _FEWEST_STATES = 3, 200
# Sweeps are given up if their rate so far would need more than this many.
_MOST_SWEEPS = 100


class Phases:
    """The states of phase k are `order[first[k]:first[k + 1]]`, and move to those of the next."""

    def __init__(self, phases: IntArray, period: int) -> None:
        self.period, self.first = period, offsets(np.bincount(phases, minlength=period))
        self.order = np.argsort(phases.astype(np.min_scalar_type(period)), kind="stable").astype(np.int32)
        self.phases = phases

    @classmethod
    def of(cls, chain: Chain) -> "Phases | None":
        """Return None unless the chain is periodic."""
        size = len(chain.pairs)
        if chain.is_absorbing or size < _SHORTEST_PERIOD * _FEWEST_STATES or chain.pairs.min() < 0:
            return None
        parents, leads = np.arange(size, dtype=np.int32), np.zeros(size, dtype=np.int32)
        period = _period(chain.rows, chain.pairs, parents, leads)
        return cls(leads % period, period) if _SHORTEST_PERIOD <= period <= size / _FEWEST_STATES else None

    def solve(self, chain: Chain, right_side: FloatArray, target: float) -> FloatArray | None:
        """Return None if the chain mixes too slowly."""
        right_side, solution = chain.centred(right_side), np.zeros(len(right_side))
        opening = self.order[: self.first[1]]
        spans: list[float] = []
        while not spans or spans[-1] > target:
            before = solution.take(opening)
            for phase in reversed(range(self.period)):
                states = self.order[self.first[phase] : self.first[phase + 1]]
                update = partial(
                    _update, chain.rows, chain.pairs, chain.discount, right_side, solution, states
                )
                in_blocks(update, len(states), chain.outcome_count // self.period)
            low, high = extremes(solution.take(opening), before)
            spans.append(high - low)
            if (
                len(spans) > 3
                and not spans[-1] * (spans[-1] / spans[-3]) ** ((_MOST_SWEEPS - len(spans)) / 2) <= target
            ):
                return None
        powers = chain.discount ** np.arange(self.period)
        # (γᵏ − 1)/(1 − γᵖ) as a ratio of sums, which holds without a discount too.
        effects = -(np.cumsum(powers) - powers)[::-1] / powers.sum()
        solution += (chain.discount * (low + high) / 2 * effects).take(self.phases)
        return solution

    def fit(self, chain: Chain) -> bool:
        """Whether another policy has these phases too."""
        check = partial(_keeps_phases, chain.rows, chain.pairs, self.phases, self.period)
        return all(in_blocks(check, len(chain.pairs), chain.outcome_count))


@kernel()
def _period(rows: Rows, pairs: IntArray, parents: IntArray, leads: IntArray) -> int:
    """Return the greatest common divisor of the cycles' lengths, by union-find. `leads` become the phases.

    A state's lead is how many steps it comes after its parent.
    """
    period = 0
    for state in range(len(pairs)):
        for outcome in outcomes_of(rows, pairs[state]):
            successor = successor_of(rows, pairs[state], outcome)
            root, own_root = _root(parents, leads, successor), _root(parents, leads, state)
            slack = leads[unsigned(state)] + 1 - leads[unsigned(successor)]
            if root != own_root:
                parents[unsigned(max(root, own_root))] = min(root, own_root)
                leads[unsigned(max(root, own_root))] = slack if root > own_root else -slack
            elif slack and abs(slack) != period:
                period = math.gcd(period, slack)
                if period < _SHORTEST_PERIOD:
                    return period
    for state in range(len(pairs)):
        _root(parents, leads, state)
    return period


@inline
def _root(parents: IntArray, leads: IntArray, state: int) -> int:
    """Make the root the parent of the state and of all between them, and return it."""
    root, total = state, 0
    while parents[unsigned(root)] != root:
        root, total = parents[unsigned(root)], total + leads[unsigned(root)]
    while parents[unsigned(state)] != root:
        parent, lead = parents[unsigned(state)], leads[unsigned(state)]
        parents[unsigned(state)], leads[unsigned(state)] = root, total
        state, total = parent, total - lead
    return root


@kernel()
def _keeps_phases(rows: Rows, pairs: IntArray, phases: IntArray, period: int, first: int, last: int) -> bool:
    keeps = True
    for state in range(first, last):
        following = phases[state] + 1 if phases[state] + 1 < period else 0
        for outcome in outcomes_of(rows, pairs[state]):
            keeps &= phases[unsigned(successor_of(rows, pairs[state], outcome))] == following
    return keeps


@kernel(reorder=False)
def _update(
    rows: Rows,
    pairs: IntArray,
    discount: float,
    right_side: FloatArray,
    solution: FloatArray,
    states: IntArray,
    first: int,
    last: int,
) -> None:
    for position in range(first, last):
        state = unsigned(states[position])
        solution[state] = right_side[state] + discount * mean_value(rows, pairs[state], solution)
