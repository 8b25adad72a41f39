"""Evaluates one policy after another, by the cheapest means that has been converging."""

import math
from typing import Literal

import numpy as np
from scipy.sparse import csgraph

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.krylov import Preconditioned, following_order

# A dense solve that costs no more than this many sweeps is taken at once.
_DENSE_SWEEPS = 20
# Ordering, factorising and a few products cost about this many sweeps, and more for long rows.
_KRYLOV_SWEEPS = 40
# Sweeps are judged over this many, and are slow if each leaves more than this share of the residual.
_WINDOW = 4
_SLOW_RATE = 0.88
_MOST_PRODUCTS = 400
_EXACT = 0.01
# A sparse factorisation is a last resort, if states × bandwidth² is at most this.
_AFFORDABLE_BAND = 1e11


class LinearSolver:
    """Starts with plain sweeps, which win on a chain that mixes fast. Once they are slow, it factorises."""

    def __init__(self, means: Literal["any", "direct", "iterative"] = "any") -> None:
        self.means = means
        self.has_factorised = False
        self.is_slow = False
        self._order: IntArray | None = None
        self.is_inexact = False
        self.pauses = False

    def solve(
        self, chain: Chain, right_side: FloatArray, target: float, values: FloatArray | None = None
    ) -> FloatArray:
        """Solve (I − γP)·x = b, until the width of the residual is at most `target`.

        A good policy moves towards higher `values`, so they suggest an order of elimination.
        """
        krylov_sweeps = _KRYLOV_SWEEPS + chain.outcome_count / len(right_side)
        is_cheap = chain.dense_cost <= (krylov_sweeps if self.is_slow else _DENSE_SWEEPS) * chain.sweep_cost
        if self.means == "direct" or (self.means == "any" and is_cheap):
            self.has_factorised = True
            return chain.solve_directly(right_side)
        if self.is_slow:
            self.has_factorised = True
            return self._by_krylov(chain, right_side, target, values)
        solution, residual = by_sweeps(chain, right_side, target, patience=krylov_sweeps)
        if residual is None:
            return solution
        self.is_slow = True
        if self.pauses:
            return solution
        return solution + self.solve(chain, residual, target, None if values is None else values + solution)

    def _by_krylov(
        self, chain: Chain, right_side: FloatArray, target: float, values: FloatArray | None
    ) -> FloatArray:
        solution, width = self._preconditioned(chain, values).solve(right_side, target, _MOST_PRODUCTS)
        enough = max(target, chain.width(right_side.min(), right_side.max()) / 10)
        if width <= enough and np.isfinite(solution).all():
            return solution
        if _is_narrow(chain):
            return chain.solve_directly(right_side)
        return by_sweeps(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9)[0]

    def _preconditioned(self, chain: Chain, values: FloatArray | None) -> Preconditioned:
        """Keep to an order that follows the chain for as long as one makes the factors all but exact."""
        if self._order is not None and (system := Preconditioned(chain, self._order)).dropped <= _EXACT:
            return system
        if not self.is_inexact or values is None:
            self._order = following_order(chain)
            if (system := Preconditioned(chain, self._order)).dropped <= _EXACT or values is None:
                return system
        self._order, self.is_inexact = None, True
        return Preconditioned(chain.packed(), np.argsort(-values).astype(np.int32))


def by_sweeps(
    chain: Chain,
    right_side: FloatArray,
    target: float,
    *,
    most: float = math.inf,
    patience: float = math.inf,
    damping: float = 1.0,
) -> tuple[FloatArray, FloatArray | None]:
    """Sum the series Σ (γP)ᵏ·b. If it is slow and would take over `patience` more sweeps, also return the residual."""
    chain = chain.packed()
    term, low, high = right_side, float(right_side.min()), float(right_side.max())
    if not chain.is_anchored:
        term = term - (low / 2 + high / 2)
    total, shift, widths = damping * term, 0.0, [chain.width(low, high)]
    while widths[-1] > target and len(widths) <= most:
        term, low, high = chain.sweep(term, total, shift, damping)
        widths.append(chain.width(low, high))
        shift = 0.0 if chain.is_anchored else (low + high) / 2 * (damping * chain.discount + 1 - damping)
        if len(widths) > 2 * _WINDOW and widths[-1] > target and patience < math.inf:
            rate = min(widths[-1] / widths[-1 - _WINDOW], 1) ** (1 / _WINDOW)
            if rate > _SLOW_RATE and widths[-1] * rate**patience > target:
                return total - term, term
    return total, None


def _is_narrow(chain: Chain) -> bool:
    matrix = chain.matrix()
    places = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    rows, columns = matrix.nonzero()
    return len(places) * float(np.abs(places[rows] - places[columns]).max()) ** 2 <= _AFFORDABLE_BAND
