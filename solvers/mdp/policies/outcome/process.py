"""The Markov reward process of a policy, with each outcome's own payoff. All is in the user's sign."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.mdp.models.criteria import Discounted, FiniteHorizon, Total, discount_of
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, offsets
from solvers.mdp.problem import Policy, Problem, Randomised, Stationary

# The variance is found to this share of that of one step.
_PRECISION = 1e-10
# Payoffs with up to so many decimal places are tried as multiples of one amount.
_DECIMALS = 6


class Moves(NamedTuple):
    """One period, with a row for each state. One that takes no action stays, and pays nothing."""

    rows: Rows
    paid: FloatArray  # By outcome.
    has_ended: BoolArray  # By state.

    @classmethod
    def of(cls, model: FiniteMdp, policy: Stationary, may_act: BoolArray) -> "Moves":
        pairs = np.flatnonzero(policy.shares) if isinstance(policy, Randomised) else policy[policy >= 0]
        pairs = pairs[may_act[model.pair_states[pairs]]]
        own = model.with_pairs(pairs)
        owners, chances = own.pair_states[own.outcome_pairs], own.probabilities
        if isinstance(policy, Randomised):
            chances = chances * policy.shares[pairs][own.outcome_pairs]
        idle, kept = np.flatnonzero(own.is_terminal), np.flatnonzero(chances)
        owners = np.append(owners[kept], idle)
        order = np.argsort(owners, kind="stable")
        successors, chances, paid = (
            np.append(by_outcome[kept], np.broadcast_to(filling, len(idle)))[order]
            for by_outcome, filling in ((own.successors, idle), (chances, 1.0), (own.paid, 0.0))
        )
        rows = Rows.of(offsets(np.bincount(owners)), successors, chances)
        return cls(rows, model.in_user_sign(paid), ~may_act)

    def means(self, by_outcome: FloatArray) -> FloatArray:
        return np.add.reduceat(self.rows.probabilities * by_outcome, self.rows.first_outcome[:-1])

    def variances(self, later: FloatArray) -> FloatArray:
        """Return by state the variance of one step's payoff plus the `later` value of where it leads."""
        worth, first = self.paid + later.take(self.rows.successors), self.rows.first_outcome
        # Measured from each row's first outcome, a sure total has a variance of exactly 0.
        worth -= np.repeat(worth[first[:-1]], np.diff(first))
        return self.means((worth - np.repeat(self.means(worth), np.diff(first))) ** 2)


@dataclass(frozen=True, eq=False)
class Process:
    problem: Problem
    policy: Policy
    start: FloatArray
    values: FloatArray  # The policy's own, by state or by time and state, with 0 where there is none.
    error: float  # On those.
    may_act: BoolArray  # Not the terminal states, nor under `total` those that may never end.

    @property
    def discount(self) -> float:
        return discount_of(self.problem.criterion)

    @property
    def horizon(self) -> int | None:
        criterion = self.problem.criterion
        return criterion.horizon if isinstance(criterion, FiniteHorizon) else None

    def moves(self, time: int) -> Moves:
        return self._moves(time) if time and self.varies else self._first_moves

    def values_at(self, time: int) -> FloatArray:
        return self.values if self.horizon is None else self.values[time]

    @cached_property
    def mean(self) -> float:
        return float(self.start @ self.values_at(0))

    @cached_property
    def std(self) -> float:
        """By the law of total variance, step by step (Sobel)."""
        discount = self.discount
        if self.horizon is None:
            variances = self._summed(self.moves(0).variances(discount * self.values), discount**2)
        else:
            variances = np.zeros(len(self.start))
            for time in reversed(range(self.horizon)):
                moves = self.moves(time)
                variances = discount**2 * moves.means(variances.take(moves.rows.successors))
                variances += moves.variances(discount * self.values[time + 1])
        first = self.values_at(0) - self.values_at(0)[self.start.argmax()]
        return math.sqrt(max(self.start @ (variances + (first - self.start @ first) ** 2), 0))

    @cached_property
    def duration(self) -> float:
        """Under `total`, the mean number of steps."""
        return float(self.start @ self._summed(self.may_act.astype(np.float64), 1.0))

    @cached_property
    def lattice(self) -> float:
        """The largest amount of which every total is a whole multiple, or 0."""
        if self.discount < 1:
            return 0.0
        divisor, times = 0, range(self.horizon or 1) if self.varies else [0]
        for paid in (*(self.moves(time).paid for time in times), self.values_at(-1) * bool(self.horizon)):
            scaled = np.unique(paid) * 10.0**_DECIMALS
            if np.abs(scaled).max() > 2**62 or not np.allclose(scaled, scaled.round(), rtol=1e-14, atol=0):
                return 0.0
            divisor = math.gcd(divisor, int(np.gcd.reduce(scaled.round().astype(np.int64))))
        return divisor / 10.0**_DECIMALS

    def cut(self, allowed: float) -> int | None:
        """Return the steps after which the rest is within `allowed` of its mean. None: only once it ends."""
        if not isinstance(self.problem.criterion, Discounted):
            return self.horizon
        if not self.discount or self._range <= allowed:
            return 1
        return math.ceil((math.log(allowed) - math.log(self._range)) / math.log(self.discount))

    def cut_error(self, steps: int) -> float:
        """Bound how far a total moves if all that follows so many steps is replaced by its mean."""
        return self.discount**steps * self._range if isinstance(self.problem.criterion, Discounted) else 0.0

    @cached_property
    def _range(self) -> float:
        return float(np.ptp(self.moves(0).paid)) / (1 - self.discount) + self.error

    @cached_property
    def varies(self) -> bool:
        policy = self.policy
        is_steady = isinstance(policy, Randomised) or (isinstance(policy, np.ndarray) and policy.ndim == 1)
        return self.problem.model.times is not None or not is_steady

    @cached_property
    def _first_moves(self) -> Moves:
        return self._moves(0)

    def _moves(self, time: int) -> Moves:
        return Moves.of(self.problem.at(time).model, self.problem.policy_at(time, self.policy), self.may_act)

    def _summed(self, amounts: FloatArray, discount: float) -> FloatArray:
        """Return the expected sum of some amounts by state, over an endless future."""
        moves, model = self.moves(0), self.problem.model
        acting = np.flatnonzero(self.may_act).astype(np.int32)
        rows, first_pair = moves.rows.of_pairs(acting), offsets(self.may_act)
        chain = FiniteMdp(model.states, model.actions, first_pair, 0 * acting, rows, -amounts[acting], -1.0)
        criterion = Discounted(discount=discount) if discount < 1 else Total()
        if not amounts.any():
            return amounts
        # A state that is seldom reached may have far larger amounts than those that count.
        problem, size = Problem(chain, criterion), float(amounts.max())
        sums = -problem.solve(_PRECISION * size).values
        if (mean := float(self.start @ sums)) < size / 100:
            sums = -problem.solve(_PRECISION * abs(mean), start=-sums).values
        return sums
