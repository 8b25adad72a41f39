"""Evaluates one policy after another, by the cheapest means that suits the chains seen so far."""

from typing import Literal

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.elimination import eliminate
from solvers.mdp.exact.krylov import Preconditioned
from solvers.mdp.exact.orders import following_order, narrow_order, own_order, places_in, reverse_order
from solvers.mdp.exact.sweeps import by_sweeps

# A dense solve that costs no more than this many sweeps is taken at once.
_DENSE_SWEEPS = 20
# Ordering, factorising and a few products cost about this many sweeps, and more for long rows.
_KRYLOV_SWEEPS = 40
# Incomplete factors count as exact if they misplace at most this much probability for each state.
_EXACT = 0.01
_MOST_PRODUCTS = 400
# A sparse factorisation is a last resort, if states × bandwidth² is at most this.
_AFFORDABLE_BAND = 1e11


class LinearSolver:
    """Plain sweeps win on a chain that mixes fast.

    Once they are slow, it looks for an order in which the chain factorises with little fill: the states' own,
    its reverse, one that follows the chain, or one that keeps neighbours close. Failing those, it takes
    Krylov steps in order of value, since a good policy moves towards higher values.
    """

    def __init__(self, means: Literal["any", "direct", "iterative"] = "any", pauses: bool = False) -> None:
        """If it `pauses`, it stops short on finding that sweeps are slow, for the caller to think again."""
        self.means, self.pauses = means, pauses
        self.is_slow = self.has_factorised = False
        self._orderings = [own_order, reverse_order, following_order, narrow_order]
        self._order: IntArray | None = None
        self._is_incomplete = False

    @property
    def is_inexact(self) -> bool:
        """Whether every order has been tried in vain."""
        return not self._orderings

    def solve(
        self, chain: Chain, right_side: FloatArray, target: float, values: FloatArray | None = None
    ) -> FloatArray:
        """Solve (I − γP)·x = b, until the width of the residual is at most `target`."""
        dense_sweeps = chain.dense_cost / chain.sweep_cost if self.means == "any" else np.inf
        krylov_sweeps = _KRYLOV_SWEEPS + chain.outcome_count / len(right_side)
        if self.means == "direct" or (dense_sweeps <= _DENSE_SWEEPS and not self.is_slow):
            self.has_factorised = True
            return chain.solve_directly(right_side)
        if self.is_slow:
            self.has_factorised = True
            budget = min(dense_sweeps, krylov_sweeps) * chain.sweep_cost
            if (solution := self._in_good_order(chain, right_side, target, budget)) is not None:
                return solution
            if dense_sweeps <= krylov_sweeps:
                return chain.solve_directly(right_side)
            order = following_order(chain) if values is None else np.argsort(-values).astype(np.int32)
            return _by_krylov(Preconditioned(chain.packed(), order), right_side, target)
        solution, residual = by_sweeps(chain, right_side, target, patience=krylov_sweeps)
        if residual is None:
            return solution
        self.is_slow = True
        if self.pauses:
            return solution
        return solution + self.solve(chain, residual, target, None if values is None else values + solution)

    def _in_good_order(
        self, chain: Chain, right_side: FloatArray, target: float, budget: float
    ) -> FloatArray | None:
        """The last policy's order often suits this one too. An ordering that fails afresh is dropped."""
        while self._orderings:
            ordering, is_fresh = self._orderings[0], self._order is None
            order = self._order = ordering(chain) if self._order is None else self._order
            solution = None if self._is_incomplete else eliminate(chain, order, right_side, budget)
            if solution is not None:
                return solution
            # Trees and acyclic chains do not fill in either, but their entries lie too far apart for runs.
            if ordering is following_order and (system := Preconditioned(chain, order)).dropped <= _EXACT:
                self._is_incomplete = True
                return _by_krylov(system, right_side, target)
            self._order, self._is_incomplete = None, False
            if is_fresh:
                self._orderings.pop(0)
        return None


def _by_krylov(system: Preconditioned, right_side: FloatArray, target: float) -> FloatArray:
    chain = system.chain
    solution, left = system.solve(right_side, target, _MOST_PRODUCTS)
    enough = max(target, chain.width(*extremes(right_side)) / 10)
    if left <= enough and np.isfinite(solution).all():
        return solution
    places, entries = places_in(narrow_order(chain)), chain.matrix().tocoo()
    bandwidth = float(np.abs(places[entries.row] - places[entries.col]).max())
    if len(right_side) * bandwidth**2 <= _AFFORDABLE_BAND:
        return chain.solve_directly(right_side)
    return by_sweeps(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9)[0]
