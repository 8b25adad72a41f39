"""Evaluates one policy after another, by the cheapest means that suits the chains seen so far."""

from typing import Literal

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.band import bandwidth, narrow_places, solve_banded
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.krylov import Preconditioned, following_order
from solvers.mdp.exact.sweeps import by_sweeps

# A dense solve that costs no more than this many sweeps is taken at once.
_DENSE_SWEEPS = 20
# Ordering, factorising and a few products cost about this many sweeps, and more for long rows.
_KRYLOV_SWEEPS = 40
_WIDEST_BAND = 24
# Factors count as exact if they misplace at most this much probability for each state.
_EXACT = 0.01
_MOST_PRODUCTS = 400
# A sparse factorisation is a last resort, if states × bandwidth² is at most this.
_AFFORDABLE_BAND = 1e11


class LinearSolver:
    """Plain sweeps win on a chain that mixes fast. Once they are slow, it takes the first of these that fits:

    1. a band, in the states' own order;
    2. Krylov steps, if following the chain makes the factors exact;
    3. a band, after renumbering;
    4. Krylov steps in order of value, since a good policy moves towards higher values.
    """

    def __init__(self, means: Literal["any", "direct", "iterative"] = "any", pauses: bool = False) -> None:
        """If it `pauses`, it stops short on finding that sweeps are slow, for the caller to think again."""
        self.means, self.pauses = means, pauses
        self.is_slow = self.is_inexact = self.has_factorised = self._is_renumbered = False
        self._places: IntArray | None = None
        self._order: IntArray | None = None

    def solve(
        self, chain: Chain, right_side: FloatArray, target: float, values: FloatArray | None = None
    ) -> FloatArray:
        """Solve (I − γP)·x = b, until the width of the residual is at most `target`."""
        krylov_sweeps = _KRYLOV_SWEEPS + chain.outcome_count / len(right_side)
        is_cheap = chain.dense_cost <= (krylov_sweeps if self.is_slow else _DENSE_SWEEPS) * chain.sweep_cost
        if self.means == "direct" or (self.means == "any" and is_cheap):
            self.has_factorised = True
            return chain.solve_directly(right_side)
        if self.is_slow:
            self.has_factorised = True
            return self._by_factors(chain, right_side, target, values)
        solution, residual = by_sweeps(chain, right_side, target, patience=krylov_sweeps)
        if residual is None:
            return solution
        self.is_slow = True
        if self.pauses:
            return solution
        return solution + self.solve(chain, residual, target, None if values is None else values + solution)

    def _by_factors(
        self, chain: Chain, right_side: FloatArray, target: float, values: FloatArray | None
    ) -> FloatArray:
        system = None
        if not self.is_inexact:
            if self._places is None:
                self._places = np.arange(len(right_side), dtype=np.int32)
            width = bandwidth(chain.rows, chain.pairs, self._places, _WIDEST_BAND)
            if width > _WIDEST_BAND and (
                self._is_renumbered or (system := self._exact_factors(chain)) is None
            ):
                self._places, self._is_renumbered = narrow_places(chain), True
                width = bandwidth(chain.rows, chain.pairs, self._places, _WIDEST_BAND)
                self.is_inexact = width > _WIDEST_BAND
            if width <= _WIDEST_BAND:
                return solve_banded(chain, self._places, width, right_side)
        if system is None:
            order = following_order(chain) if values is None else np.argsort(-values).astype(np.int32)
            system = Preconditioned(chain.packed(), order)
        solution, left = system.solve(right_side, target, _MOST_PRODUCTS)
        enough = max(target, chain.width(right_side.min(), right_side.max()) / 10)
        if left <= enough and np.isfinite(solution).all():
            return solution
        size = len(right_side)
        if size * bandwidth(chain.rows, chain.pairs, narrow_places(chain), size) ** 2 <= _AFFORDABLE_BAND:
            return chain.solve_directly(right_side)
        return by_sweeps(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9)[0]

    def _exact_factors(self, chain: Chain) -> Preconditioned | None:
        """The last policy's order often suits this one too."""
        chain = chain.packed()  # The search hops from row to row, and packed rows stay in the cache.
        if self._order is not None and (system := Preconditioned(chain, self._order)).dropped <= _EXACT:
            return system
        system = Preconditioned(chain, following_order(chain))
        self._order = system.order if system.dropped <= _EXACT else None
        return None if self._order is None else system
