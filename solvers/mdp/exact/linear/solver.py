"""Evaluates one policy after another, by the cheapest means that suits the chains seen so far."""

from collections import Counter
from collections.abc import Callable
from typing import Literal

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.linear.bicgstab import Preconditioned
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.gaussian_elimination import eliminate
from solvers.mdp.exact.linear.orders import following_order, narrow_order, places_in
from solvers.mdp.exact.linear.periodic import Phases
from solvers.mdp.exact.linear.substitution import substitute
from solvers.mdp.exact.linear.sweeps import Sweeper

# A dense solve that costs no more than this many sweeps is taken at once, though fewer might have done.
_DENSE_SWEEPS = 20
# BiCGStab is taken to need as many products as it last did, at first these, and its set-up so many more.
_FIRST_PRODUCTS, _SETUP_PRODUCTS = 6, 4
# A product costs as much as a sweep of rows that are this many outcomes longer.
_PRODUCT_ROW_COST = 8
# So many products cost as much as the search for a narrow order. Without a discount, expect more.
_MANY_PRODUCTS = 25
# A sweep of shared rows, which stay in the cache, is this many times cheaper beside it.
_SHARED_ADVANTAGE = 4
# An exact solve may cost this many sweeps, and one more for each outcome of a row. An order for it is sought
# once each sweep leaves this share of the residual, since the search costs about as much as BiCGStab.
_EXACT_SWEEPS, _SLOW_RATE = 40, 0.88
# A rate is measured again once this share of the states has changed its action. Less costs more sweeps.
_ANOTHER_CHAIN = 0.2
# After so many products BiCGStab is taken to have failed. More would delay the fallback.
_MOST_PRODUCTS = 400
# The fallback is sparse LU, which is exact, if states × bandwidth² is at most this; or else cheap sweeps.
_AFFORDABLE_BAND = 1e11

Means = Literal["any", "direct", "iterative"]
# Takes a chain, a right side and a budget of work. Returns the exact solution, or None if that is too costly.
_Attempt = Callable[[Chain, FloatArray, float], FloatArray | None]


class LinearSolver:
    """Plain sweeps go on while their measured rate says that they are the cheapest way to the target.

    A periodic chain is then swept phase by phase. For a slow one it looks for an order in which it factorises
    with little fill: the states' own, its reverse, one that follows the chain, or one that keeps neighbours
    close. Failing those, it takes BiCGStab steps in order of value, since a good policy moves towards higher
    values. `techniques` counts the uses of each.
    """

    def __init__(self, means: Means = "any", techniques: Counter[str] | None = None) -> None:
        self.means, self.sweeper = means, Sweeper()
        self.techniques: Counter[str] = Counter() if techniques is None else techniques
        self.is_exact = False  # Whether the last chain was factorised.
        # The share of the residual that a sweep left when last measured, and the pairs of that chain.
        self._rate, self._measured = 0.0, np.zeros(1, dtype=np.int32)
        self._phases: Phases | None = None
        self._may_be_periodic = True
        self._attempts: list[_Attempt] = [_in_own_order, _in_reverse, _along_chain]
        self._spare_attempts: list[_Attempt] = [_InNarrowOrder()]
        self._product_count = _FIRST_PRODUCTS

    @property
    def has_solved(self) -> bool:
        """Whether it has done more than sweep."""
        return bool(self.techniques.keys() & {"factorisation", "bicgstab"})

    @property
    def is_inexact(self) -> bool:
        return "bicgstab" in self.techniques and not self.is_exact

    def solve(
        self,
        chain: Chain,
        right_side: FloatArray,
        target: float,
        values: FloatArray | None = None,
        may_defer: bool = False,
    ) -> FloatArray:
        """Solve (I − γP)·x = b, until the span of the residual is at most `target`.

        If it `may_defer`, it stops short where it would have to take up BiCGStab.
        """
        dense_sweeps = chain.dense_cost / chain.sweep_cost if self.means == "any" else np.inf
        if self.means == "direct" or (dense_sweeps <= _DENSE_SWEEPS and self._rate < _SLOW_RATE):
            return self._exactly(chain.solve_directly(right_side))
        width, swept = chain.outcome_count / len(right_side), np.zeros(len(right_side))
        price = (_SETUP_PRODUCTS + self._product_count) * (1 + _PRODUCT_ROW_COST / max(width, 1))
        price *= 1 if chain.rows.sharing is None else _SHARED_ADVANTAGE
        if not (self.is_exact or self._phases) and self._may_sweep(chain, right_side, target, price):
            self._measured = chain.pairs.copy()
            self.techniques["sweeps"] += 1
            swept, rest, self._rate = self.sweeper.solve(chain, right_side, target, patience=price)
            if rest is None:
                return swept
            right_side = rest
        if self._rate >= _SLOW_RATE or chain.rows.sharing is not None:
            budget = min(dense_sweeps, _EXACT_SWEEPS + width) * chain.sweep_cost
            if (solution := self._by_structure(chain, right_side, target, budget)) is not None:
                return swept + solution
        self.is_exact, chain = False, chain.unshared()
        if may_defer and self._rate >= _SLOW_RATE:
            return swept
        if dense_sweeps <= price:
            return swept + self._exactly(chain.solve_directly(right_side))
        self.techniques["bicgstab"] += 1
        order = following_order(chain) if values is None else np.argsort(-values - swept).astype(np.int32)
        solution, self._product_count = _by_krylov(Preconditioned(chain, order), right_side, target)
        return swept + solution

    def _may_sweep(self, chain: Chain, right_side: FloatArray, target: float, count: float) -> bool:
        """Whether so many sweeps may reach the target, as far as the last measured rate tells."""
        if self._rate**count * chain.span(right_side) <= target:
            return True
        return bool(np.count_nonzero(chain.pairs != self._measured) > _ANOTHER_CHAIN * len(chain.pairs))

    def _by_structure(
        self, chain: Chain, right_side: FloatArray, target: float, budget: float
    ) -> FloatArray | None:
        """What fails on one chain is not tried on the next."""
        if self._may_be_periodic:
            phases = self._phases if self._phases and self._phases.fit(chain) else Phases.of(chain)
            if phases and (solution := phases.solve(chain, right_side, target)) is not None:
                self.techniques["periodic_sweeps"] += 1
                self._phases = phases
                return solution
            self._phases, self._may_be_periodic = None, False
        if self._product_count >= _MANY_PRODUCTS or chain.discount == 1:
            self._attempts, self._spare_attempts = self._attempts + self._spare_attempts, []
        chain = chain.unshared() if self._attempts else chain
        while self._attempts:
            if (solution := self._attempts[0](chain, right_side, budget)) is not None:
                return self._exactly(solution)
            del self._attempts[0]
        return None

    def _exactly(self, solution: FloatArray) -> FloatArray:
        self.is_exact = True
        self.techniques["factorisation"] += 1
        return solution


class _InNarrowOrder:
    """This order is costly to find, and the last policy's often suits this one too."""

    _order: IntArray | None = None

    def __call__(self, chain: Chain, right_side: FloatArray, budget: float) -> FloatArray | None:
        solution = None if self._order is None else eliminate(chain, self._order, right_side, budget)
        if solution is not None:
            return solution
        self._order = narrow_order(chain)
        return eliminate(chain, self._order, right_side, budget)


def _in_own_order(chain: Chain, right_side: FloatArray, budget: float) -> FloatArray | None:
    return eliminate(chain, np.arange(len(right_side), dtype=np.int32), right_side, budget)


def _in_reverse(chain: Chain, right_side: FloatArray, budget: float) -> FloatArray | None:
    return eliminate(chain, np.arange(len(right_side) - 1, -1, -1, dtype=np.int32), right_side, budget)


def _along_chain(chain: Chain, right_side: FloatArray, budget: float) -> FloatArray | None:
    solve = eliminate if chain.has_long_rows else substitute
    chain = chain.packed()
    return solve(chain, following_order(chain), right_side, budget)


def _by_krylov(system: Preconditioned, right_side: FloatArray, target: float) -> tuple[FloatArray, int]:
    """Also return the number of products."""
    chain = system.chain
    solution, left, count = system.solve(right_side, target, _MOST_PRODUCTS)
    enough = max(target, chain.span(right_side) / 10)
    if left <= enough and np.isfinite(solution).all():
        return solution, count
    places, entries = places_in(narrow_order(chain)), chain.matrix().tocoo()
    bandwidth = float(np.abs(places[entries.row] - places[entries.col]).max())
    if len(right_side) * bandwidth**2 <= _AFFORDABLE_BAND:
        return chain.solve_directly(right_side), count
    return Sweeper().solve(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9).solution, count
