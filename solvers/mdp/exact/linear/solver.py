"""Evaluates one policy after another, by the cheapest means that suits the chains seen so far."""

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
# BiCGStab costs about this many sweeps, and more for long rows. No other solver may spend more than that.
_KRYLOV_SWEEPS = 40
# A sweep of shared rows, which stay in the cache, is this many times cheaper beside it.
_SHARED_ADVANTAGE = 4
# After so many products BiCGStab is taken to have failed. More would delay the fallback.
_MOST_PRODUCTS = 400
# The fallback is sparse LU, which is exact, if states × bandwidth² is at most this; or else cheap sweeps.
_AFFORDABLE_BAND = 1e11

Means = Literal["any", "direct", "iterative"]
# Takes a chain, a right side and a budget of work. Returns the exact solution, or None if that is too costly.
_Attempt = Callable[[Chain, FloatArray, float], FloatArray | None]


class LinearSolver:
    """Plain sweeps win on a chain that mixes fast.

    Once they are slow, it sweeps a periodic chain phase by phase. For any other it looks for an order in
    which it factorises with little fill: the states' own, its reverse, one that follows the chain, or one
    that keeps neighbours close. Failing those, it takes BiCGStab steps in order of value, since a good policy
    moves towards higher values.
    """

    def __init__(self, means: Means = "any") -> None:
        self.means, self.sweeper = means, Sweeper()
        self.is_slow = self.has_factorised = False
        self._phases: Phases | None = None
        self._attempts: list[_Attempt] = [_in_own_order, _in_reverse, _along_chain, _InNarrowOrder()]

    @property
    def is_exact(self) -> bool:
        """Whether the chains so far could be factorised cheaply."""
        return self.has_factorised and not self.is_inexact

    @property
    def is_inexact(self) -> bool:
        """Whether every order has been tried in vain."""
        return not self._attempts

    def solve(
        self,
        chain: Chain,
        right_side: FloatArray,
        target: float,
        values: FloatArray | None = None,
        may_defer: bool = False,
    ) -> FloatArray:
        """Solve (I − γP)·x = b, until the span of the residual is at most `target`.

        If it `may_defer`, it stops short on first finding sweeps slow, before any search for an order.
        """
        dense_sweeps = chain.dense_cost / chain.sweep_cost if self.means == "any" else np.inf
        krylov_sweeps = _KRYLOV_SWEEPS + chain.outcome_count / len(right_side)
        if self.means == "direct" or (dense_sweeps <= _DENSE_SWEEPS and not self.is_slow):
            self.has_factorised = True
            return chain.solve_directly(right_side)
        swept, may_defer = np.zeros(0), may_defer and not self.is_slow
        if not self.is_slow:
            swept, residual = self.sweeper.solve(chain, right_side, target, patience=krylov_sweeps)
            if residual is None:
                return swept
            self.is_slow, self._phases = True, Phases.of(chain)
        elif self._phases and not self._phases.fit(chain):
            self._phases = Phases.of(chain)
        if self._phases and (solution := self._phases.solve(chain, right_side, target)) is not None:
            return solution
        self._phases = None
        if chain.rows.sharing is not None:
            swept, residual = self.sweeper.solve(
                chain, right_side, target, patience=_SHARED_ADVANTAGE * krylov_sweeps
            )
            if residual is None:
                return swept
            chain = chain.unshared()
        budget = min(dense_sweeps, krylov_sweeps) * chain.sweep_cost
        while self._attempts:
            if may_defer and self._attempts[0] is _along_chain:
                return swept
            if (solution := self._attempts[0](chain, right_side, budget)) is not None:
                self.has_factorised = True
                return solution
            del self._attempts[0]
        self.has_factorised = True
        if dense_sweeps <= krylov_sweeps:
            return chain.solve_directly(right_side)
        order = following_order(chain) if values is None else np.argsort(-values).astype(np.int32)
        return _by_krylov(Preconditioned(chain.packed(), order), right_side, target)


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


def _by_krylov(system: Preconditioned, right_side: FloatArray, target: float) -> FloatArray:
    chain = system.chain
    solution, left = system.solve(right_side, target, _MOST_PRODUCTS)
    enough = max(target, chain.span(right_side) / 10)
    if left <= enough and np.isfinite(solution).all():
        return solution
    places, entries = places_in(narrow_order(chain)), chain.matrix().tocoo()
    bandwidth = float(np.abs(places[entries.row] - places[entries.col]).max())
    if len(right_side) * bandwidth**2 <= _AFFORDABLE_BAND:
        return chain.solve_directly(right_side)
    return Sweeper().solve(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9)[0]
