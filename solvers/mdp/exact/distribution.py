"""Where a Markov chain (a model with one pair for each state) spends its time."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, FloatArray
from solvers.mdp.exact.censoring import stationary_weights
from solvers.mdp.exact.chain import Chain
from solvers.mdp.exact.graphs import end_components
from solvers.mdp.exact.linear_solver import LinearSolver
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.rows import Rows

_MOST_CORRECTIONS = 30
_PRECISION = 1e-14
# Keeps the solves for a stationary distribution, which are singular, well within floating point.
_SETTLING_DISCOUNT = 1 - 1e-9


def expected_visits(chain: FiniteMdp, weights: FloatArray, discount: float) -> FloatArray:
    """Return the discounted number of steps taken from each state. Endless counts are given as 0."""
    is_counted = ~chain.is_terminal if discount < 1 else _classes(chain) < 0
    return _visits(_inflows(chain, is_counted), weights, discount) * is_counted


def long_run_distribution(chain: FiniteMdp, start: FloatArray) -> FloatArray:
    """Return the limit of the share of time spent in each state. A terminal state keeps what reaches it."""
    classes = _classes(chain)
    is_closed = classes >= 0
    classes = np.where(is_closed, classes, 0)
    passing = _inflows(chain, ~is_closed)
    arrivals = _visits(passing, start, 1.0) * is_closed
    if not arrivals.any():
        # The way out is too unlikely for floating point, but is taken at last.
        steps = csgraph.dijkstra((passing > 0).T, indices=np.flatnonzero(start), min_only=True)
        arrivals = 1.0 * (steps == steps[is_closed].min()) * is_closed
    masses = np.bincount(classes, arrivals / arrivals.sum())

    def rescaled(shares: FloatArray) -> FloatArray:
        shares = np.abs(shares) * is_closed
        return np.asarray(
            shares * masses[classes] / np.maximum(np.bincount(classes, shares)[classes], 1e-300)
        )

    inflows, solver = _inflows(chain, is_closed), LinearSolver()
    closed, shares = np.flatnonzero(is_closed), np.zeros(len(start))
    if (weights := stationary_weights(inflows[closed][:, closed].T.tocsr(), classes[closed])) is not None:
        shares[closed] = weights
        return rescaled(shares)
    system, shares = _system(inflows, _SETTLING_DISCOUNT), rescaled(np.ones(len(start)))
    for _ in range(_MOST_CORRECTIONS):
        residual = (inflows @ shares - shares) * ~chain.is_terminal
        size = float(np.abs(residual).max())
        if size <= _PRECISION * shares.max():
            break
        shares = rescaled(shares + solver.solve(system, residual, 1e-6 * size))
    return shares


def _classes(chain: FiniteMdp) -> np.ndarray:
    """Number the closed classes, each terminal state being one, with -1 for a transient state."""
    classes, _ = end_components(chain, np.ones(chain.pair_count, dtype=bool))
    return np.where(chain.is_terminal, chain.state_count + np.arange(chain.state_count), classes)


def _inflows(chain: FiniteMdp, is_source: BoolArray) -> sparse.csr_array:
    """Return Pᵀ, with only the moves from these states."""
    sources = chain.with_pairs(np.flatnonzero(is_source[chain.pair_states]))
    by_state = replace(
        sources, first_outcome=sources.first_outcome[sources.first_pair], rewards=np.zeros(len(is_source))
    )
    return by_state.matrix().T.tocsr()


def _system(inflows: sparse.csr_array, discount: float) -> Chain:
    rows = Rows(inflows.indptr.astype(np.int32), inflows.indices.astype(np.int32), inflows.data, False)
    system = Chain.by_state(rows, np.zeros(inflows.shape[0], dtype=bool), discount, is_anchored=True)
    return replace(system, is_transposed=True)


def _visits(inflows: sparse.csr_array, weights: FloatArray, discount: float) -> FloatArray:
    """Solve x = weights + γ·Pᵀx."""
    visits, system, solver = weights.copy(), _system(inflows, discount), LinearSolver()
    for _ in range(_MOST_CORRECTIONS):
        residual = weights + discount * (inflows @ visits) - visits
        size = float(np.abs(residual).max())
        if size <= _PRECISION * visits.max():
            break
        visits += solver.solve(system, residual, 1e-8 * size)
    return np.maximum(visits, 0)
