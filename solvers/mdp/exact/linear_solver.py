"""Evaluates one policy after another, by the cheapest means that has been converging."""

import math

import numpy as np
from scipy.sparse import csgraph

from solvers.core.arrays import FloatArray
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.krylov import Preconditioned, following_order

# Costs are in outcomes swept. A sweep also pays for each state, and for the call.
_STATE_COST = 3
_CALL_COST = 4000
# A dense solve that costs no more than this many sweeps is taken at once.
_DENSE_SWEEPS = 20
# Ordering, factorising and a few products cost about this many sweeps, and more for long rows.
_KRYLOV_SWEEPS = 40
# Sweeps are judged over this many, and are slow if each leaves more than this share of the residual.
_WINDOW = 4
_SLOW_RATE = 0.88
_MOST_PRODUCTS = 400
# A sparse factorisation is a last resort, if states × bandwidth² is at most this.
_AFFORDABLE_BAND = 1e11


class LinearSolver:
    """Starts with plain sweeps, which win on a chain that mixes fast. Once they are slow, it factorises."""

    def __init__(self, may_be_direct: bool = True) -> None:
        self.may_be_direct = may_be_direct
        self.has_factorised = False
        self._is_slow = False
        self._needs_direct = False

    def solve(self, chain: Chain, right_side: FloatArray, target: float) -> FloatArray:
        """Solve (I − γP)·x = b, until the width of the residual is at most `target`."""
        size = len(right_side)
        sweep_cost = chain.outcome_count + _STATE_COST * size + _CALL_COST
        krylov_sweeps = _KRYLOV_SWEEPS + chain.outcome_count / size
        affordable_sweeps = 2 * krylov_sweeps if self._is_slow else _DENSE_SWEEPS
        if self.may_be_direct and (self._needs_direct or chain.dense_cost <= affordable_sweeps * sweep_cost):
            self.has_factorised = True
            return chain.solve_directly(right_side)
        if self._is_slow:
            self.has_factorised = True
            return self._by_krylov(chain, right_side, target)
        solution, residual = by_sweeps(chain, right_side, target, patience=krylov_sweeps)
        if residual is None:
            return solution
        self._is_slow = True
        return solution + self.solve(chain, residual, target)

    def _by_krylov(self, chain: Chain, right_side: FloatArray, target: float) -> FloatArray:
        solution, width = Preconditioned(chain, following_order(chain)).solve(
            right_side, target, _MOST_PRODUCTS
        )
        if (
            width <= max(target, chain.width(right_side.min(), right_side.max()) / 10)
            and np.isfinite(solution).all()
        ):
            return solution
        if _is_narrow(chain):
            self._needs_direct = True
            return chain.solve_directly(right_side)
        return by_sweeps(chain, right_side, target, most=_MOST_PRODUCTS, damping=0.9)[0]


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
