"""Where a Markov chain (a model with one pair for each state) spends its time, with a proven error.

The long run has two parts: the probability of settling in each closed class, and the shares within each.
Either is iterated and then proven by its residual r, or else found by state reduction.

- Visits to the transient states that leave a residual r misplace at most Σ|r| of the probability.
- A class's shares are off by at most Σ|r(s)|·m(s) on any set of states, where m(s) is the mean time from s to
  one chosen state, since m bounds the relative values of being in that set. A small residual alone proves
  nothing: regions that are 1e12 steps apart could divide the time in any way.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.exact.linear.solver import LinearSolver
from solvers.mdp.exact.long_run.state_reduction import stationary_weights
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.rows import Rows

# Iteration is accepted if it proves this bound. A tighter one sends more chains to slower state reduction.
_TOLERANCE = 5e-7
# Iterative refinement ends at this relative residual, which is about rounding, or after so many solves.
_PRECISION, _MOST_CORRECTIONS = 1e-15, 30
# Stands in for 1 in a singular solve. Nearer to 1 rounds more, and further takes more corrections.
_SETTLING_DISCOUNT = 1 - 1e-9
# In products, the time that exactness is worth: state reduction comes before iteration up to the first, and
# after it up to the second.
_CHEAP_WORK, _MOST_WORK = 3e7, 1e10


class LongRun(NamedTuple):
    shares: FloatArray
    error_bound: float  # On the share of any set of states.


class _Moves(NamedTuple):
    """The moves between different states. Staying put takes the rest, so that each row sums to exactly 1."""

    matrix: sparse.csr_array
    leaving: FloatArray
    precision: float  # The relative error of an entry, or of a sum along a row.

    @classmethod
    def of(cls, chain: FiniteMdp) -> "_Moves":
        sources = chain.pair_states[chain.outcome_pairs]
        moves = (chain.successors != sources) & (chain.probabilities > 0)
        entries = chain.probabilities[moves], (sources[moves], chain.successors[moves])
        matrix = sparse.csr_array(entries, shape=(chain.state_count, chain.state_count))
        return cls(matrix, matrix.sum(axis=1), EPSILON * (chain.longest_row + 2))

    def among(self, states: IntArray) -> "_Moves":
        if len(states) == len(self.leaving):
            return self
        return _Moves(self.matrix[states][:, states], self.leaving[states], self.precision)

    def classes(self) -> IntArray:
        """Number the closed classes, each terminal state being one, with -1 for a transient state."""
        count, components = csgraph.connected_components(self.matrix, connection="strong")
        sources = np.repeat(components, np.diff(self.matrix.indptr))
        is_closed = np.bincount(sources[sources != components[self.matrix.indices]], minlength=count) == 0
        return np.asarray(np.where(is_closed, np.cumsum(is_closed) - 1, -1)[components])

    def steps(self) -> sparse.csr_array:
        return self.matrix + sparse.diags_array(np.maximum(1 - self.leaving, 0), format="csr")

    def net_inflow(self, weights: FloatArray) -> FloatArray:
        return np.asarray(weights @ self.matrix - weights * self.leaving)

    def inflow_rounding(self, weights: FloatArray) -> FloatArray:
        term_counts = np.bincount(self.matrix.indices, minlength=len(weights))
        flows = weights @ self.matrix + weights * self.leaving
        return np.asarray((self.precision + EPSILON * term_counts) * flows)

    def reduced(self, classes: IntArray, most_work: float) -> LongRun | None:
        if (found := stationary_weights(self.matrix, classes, most_work)) is None:
            return None
        return LongRun(_normalized(found[0], classes), found[1] + self.precision * len(classes))


def expected_visits(chain: FiniteMdp, weights: FloatArray, discount: float) -> FloatArray:
    """Return the discounted number of steps taken from each state. Endless counts are given as 0."""
    moves, visits = _Moves.of(chain), np.zeros(len(weights))
    counted = np.flatnonzero(~chain.is_terminal if discount < 1 else moves.classes() < 0)
    if len(counted):
        visits[counted] = _visits(moves.among(counted), weights[counted], discount)
    return visits


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # An iteration that fails proves nothing.
def long_run_distribution(chain: FiniteMdp, start: FloatArray) -> LongRun | None:
    """Return the limit of the share of time spent in each state, or None if it cannot be proven.

    A terminal state keeps what reaches it.
    """
    moves = _Moves.of(chain)
    reached = np.flatnonzero(_is_reached(moves, start))
    moves = moves.among(reached)
    classes = moves.classes()
    closed = np.flatnonzero(classes >= 0)
    settling = _settling(moves, classes, start[reached] / start.sum())
    within = settling and _stationary(moves.among(closed), classes[closed])
    if settling is None or within is None:
        return None
    shares = np.zeros(len(start))
    shares[reached[closed]] = settling.shares[classes[closed]] * within.shares
    return LongRun(shares, settling.error_bound + within.error_bound + EPSILON * (len(start) + 4))


def _is_reached(moves: _Moves, start: FloatArray) -> BoolArray:
    if start.all():
        return start > 0
    steps = csgraph.dijkstra(moves.matrix, indices=np.flatnonzero(start), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(steps))


def _settling(moves: _Moves, classes: IntArray, start: FloatArray) -> LongRun | None:
    """Return the probability of settling in each class."""
    count, closed, passing = int(classes.max()) + 1, np.flatnonzero(classes >= 0), np.flatnonzero(classes < 0)
    at_once = np.bincount(classes[closed], start[closed]).astype(np.float64)
    if count == 1 or not len(passing):
        return LongRun(at_once if count > 1 else np.ones(1), 0.0)
    members = sparse.csr_array((np.ones(len(closed)), (closed, classes[closed])), (len(classes), count))
    inner, arrivals = moves.among(passing), moves.matrix[passing] @ members
    visits = _visits(inner, start[passing], 1.0)
    residual = np.abs(start[passing] + inner.net_inflow(visits)) + inner.inflow_rounding(visits)
    if (bound := float(residual.sum()) + moves.precision) <= _TOLERANCE:
        return LongRun(at_once + visits @ arrivals, bound)
    # Let each class last one step, and then start again: the classes share the time as they do the arrivals.
    restarting = sparse.block_array(
        [
            [inner.matrix, arrivals, None],
            [None, None, sparse.csr_array(np.ones((count, 1)))],
            [sparse.csr_array(start[None, passing]), sparse.csr_array(at_once[None]), None],
        ],
        format="csr",
    )
    groups = np.repeat([0, 1, 0], [len(passing), count, 1])
    found = _Moves(restarting, restarting.sum(axis=1), moves.precision).reduced(groups, _MOST_WORK)
    return found and found._replace(shares=found.shares[groups == 1])


def _stationary(moves: _Moves, classes: IntArray) -> LongRun | None:
    """Return each state's share of its class."""
    if (found := moves.reduced(classes, _CHEAP_WORK)) is not None:
        return found
    system, solver = _inflow_system(moves, _SETTLING_DISCOUNT), LinearSolver()
    shares, last_size = _normalized(np.ones(len(classes)), classes), math.inf
    for _ in range(_MOST_CORRECTIONS):
        residual = moves.net_inflow(shares)
        size = float(np.abs(residual).max())
        if not _PRECISION * shares.max() < size < last_size / 2:
            break
        shares = _normalized(np.abs(shares + solver.solve(system, residual, 1e-6 * size)), classes)
        last_size = size
    if np.isfinite(shares).all():
        residual = np.abs(moves.net_inflow(shares)) + moves.inflow_rounding(shares)
        bound = float(np.bincount(classes, residual * _times_to_likeliest(moves, classes, shares)).max())
        if bound <= _TOLERANCE:
            return LongRun(shares, bound)
    return moves.reduced(classes, _MOST_WORK)


def _times_to_likeliest(moves: _Moves, classes: IntArray, shares: FloatArray) -> FloatArray:
    """Bound the mean time from each state to the likeliest of its class; infinity if that fails.

    Any m ≥ 0 that falls by at least c > 0 a step, on average, gives the bound m/c. Such an m comes from the
    relative values of a cost that is paid everywhere but at the goal, which mix as fast as the chain does.
    """
    highest, goals = np.zeros(classes.max() + 1), np.zeros(classes.max() + 1, dtype=np.int64)
    np.maximum.at(highest, classes, shares)
    likeliest = np.flatnonzero(shares == highest[classes])
    goals[classes[likeliest]] = likeliest
    costs, times = np.ones(len(classes)), np.zeros(len(classes))
    costs[goals] -= 1 / highest
    system, solver = _chain_of(moves.steps(), 1.0, is_absorbing=False), LinearSolver()
    residual, last_span = costs, math.inf
    while 0.5 < (span := system.span(residual)) < last_span / 2:
        times = times + solver.solve(system, residual, 0.25)
        times = np.maximum(times - times[goals][classes], 0)
        residual, last_span = costs + moves.matrix @ times - moves.leaving * times, span
    onward, own = moves.matrix @ times, moves.leaving * times
    least_fall = np.delete(own - onward - moves.precision * (own + onward), goals).min(initial=1)
    return times / least_fall if least_fall > 0 else np.full(len(times), np.inf)


def _normalized(weights: FloatArray, classes: IntArray) -> FloatArray:
    return weights / np.bincount(classes, weights)[classes]


def _chain_of(matrix: sparse.csr_array, discount: float, is_absorbing: bool) -> Chain:
    return Chain.by_state(Rows.of_matrix(matrix), np.zeros(matrix.shape[0], bool), discount, is_absorbing)


def _inflow_system(moves: _Moves, discount: float) -> Chain:
    return replace(_chain_of(moves.steps().T.tocsr(), discount, is_absorbing=True), is_transposed=True)


def _visits(moves: _Moves, weights: FloatArray, discount: float) -> FloatArray:
    """Solve x = weights + γ·Pᵀx."""
    visits, system, solver = weights.copy(), _inflow_system(moves, discount), LinearSolver()
    for _ in range(_MOST_CORRECTIONS):
        residual = weights + discount * moves.net_inflow(visits) - (1 - discount) * visits
        size = float(np.abs(residual).max())
        if not size > 10 * _PRECISION * visits.max():
            break
        visits += solver.solve(system, residual, 1e-8 * size)
    return np.maximum(visits, 0)
