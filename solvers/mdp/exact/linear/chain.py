"""The linear system of one policy, (I − γP)·x = b, and its solution by dense or sparse LU."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import extremes, unsigned
from solvers.core.kernels import kernel
from solvers.mdp.models.rows import LONG_ROW, ROW_COST, Rows, gather, outcomes_of, successor_of

# Without a discount the matrix may be singular, so these stand in for 1. Nearer to 1 rounds more, and further
# leaves more of the residual for the next solve.
_AVERAGING_DISCOUNT, _LARGEST_DISCOUNT = 1 - 1e-9, 1 - 1e-13
# These weigh one solver's time against another's, in outcomes swept. Dense LU does so many operations in the
# time of one, a call to a kernel costs so many, and sparse LU so many before it starts.
_DENSE_ADVANTAGE, _CALL_COST, _SPARSE_SETUP = 40, 6000, 400_000


@dataclass(frozen=True, eq=False)
class Chain:
    """State s moves by row `pairs[s]`; with -1 it is terminal.

    In an absorbing chain a terminal state stops. Otherwise it stays put, so that every row sums to 1: then
    x is wanted only up to a constant, and only the span of a residual matters.
    """

    rows: Rows
    pairs: IntArray
    discount: float
    is_absorbing: bool
    outcome_count: int
    is_by_state: bool = False  # Whether state s has row s, which is empty if it is terminal.
    is_transposed: bool = False  # Whether columns, not rows, sum to at most 1.

    @classmethod
    def of(cls, rows: Rows, pairs: IntArray, discount: float, is_absorbing: bool) -> "Chain":
        if rows.sharing is not None:  # Sweeps then read the policy's own rows and shifts in order.
            rows, pairs = (
                rows.of_pairs(pairs),
                np.where(pairs < 0, pairs, np.arange(len(pairs), dtype=np.int32)),
            )
        outcome_count = len(rows.successors) * len(pairs) // max(rows.row_count, 1)
        return cls(rows, pairs, discount, is_absorbing, outcome_count)

    @classmethod
    def by_state(cls, rows: Rows, is_terminal: np.ndarray, discount: float, is_absorbing: bool) -> "Chain":
        """Wrap rows that are already in order of state."""
        pairs = np.arange(len(is_terminal), dtype=np.int32)
        pairs[is_terminal] = -1
        return cls(rows, pairs, discount, is_absorbing, len(rows.successors), is_by_state=True)

    @property
    def safe_discount(self) -> float:
        is_singular = self.discount == 1 and not self.is_absorbing
        return _AVERAGING_DISCOUNT if is_singular else min(self.discount, _LARGEST_DISCOUNT)

    @property
    def dense_cost(self) -> float:
        """The work of a dense solve, in outcomes swept."""
        return len(self.pairs) ** 3 / _DENSE_ADVANTAGE + 4 * len(self.pairs) ** 2

    @property
    def has_long_rows(self) -> bool:
        return self.outcome_count >= LONG_ROW * len(self.pairs)

    @property
    def sweep_cost(self) -> float:
        is_vectorised = self.has_long_rows and self.rows.is_sorted
        return self.outcome_count / (3 if is_vectorised else 1) + ROW_COST * len(self.pairs) + _CALL_COST

    def span(self, residual: FloatArray) -> float:
        return residual_span(*extremes(residual), self.is_absorbing)

    def centred(self, right_side: FloatArray) -> FloatArray:
        """Take out a constant where it does not matter: it would grow by 1/(1 − γ) and swamp the rest."""
        return right_side if self.is_absorbing else centred(right_side)

    def rows_by_state(self) -> Rows:
        return self.rows if self.is_by_state else gather(self.rows, self.pairs)

    def packed(self) -> "Chain":
        """Return the chain with its short rows end to end, where a sweep reads no line of cache in vain."""
        return self if self.is_by_state or self.has_long_rows else self._gathered()

    def unshared(self) -> "Chain":
        """Return the chain with a row for each state, as factorising needs."""
        return self if self.rows.sharing is None else self._gathered()

    def _gathered(self) -> "Chain":
        return Chain.by_state(self.rows_by_state(), self.pairs < 0, self.discount, self.is_absorbing)

    def matrix(self) -> sparse.csr_array:
        """Return I − γP."""
        moves = self.rows_by_state().matrix(len(self.pairs))
        stays = (self.pairs < 0) & (not self.is_absorbing)
        return sparse.diags_array(1 - self.safe_discount * stays, format="csr") - self.safe_discount * moves

    def solve_directly(self, right_side: FloatArray) -> FloatArray:
        right_side = self.centred(right_side)
        if self.dense_cost <= _SPARSE_SETUP + 200 * self.outcome_count:
            matrix = np.zeros((len(right_side), len(right_side)))
            _fill(self.rows, self.pairs, self.safe_discount, self.is_absorbing, matrix)
            # The transpose is diagonally dominant by columns, so no rows are swapped.
            factors, pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
            return np.asarray(lapack.dgetrs(factors, pivots, right_side, trans=1)[0])
        from scipy.sparse.linalg import splu

        options = {"SymmetricMode": True}
        factors = splu(self.matrix().tocsc(), diag_pivot_thresh=0, options=options)
        return np.asarray(factors.solve(right_side))


def residual_span(low: float, high: float, is_absorbing: bool) -> float:
    """Measure a residual by its extremes: the span seminorm, or in an absorbing chain the maximum norm."""
    return max(high, -low) if is_absorbing else high - low


def centred(values: FloatArray) -> FloatArray:
    low, high = extremes(values)
    return values - (low / 2 + high / 2)


@kernel()
def _fill(rows: Rows, pairs: IntArray, discount: float, is_absorbing: bool, matrix: FloatArray) -> None:
    for state, pair in enumerate(pairs):
        matrix[state, state] = 1.0 if pair >= 0 or is_absorbing else 1 - discount
        if pair >= 0:
            for outcome in outcomes_of(rows, pair):
                matrix[state, unsigned(successor_of(rows, pair, outcome))] -= (
                    discount * rows.probabilities[outcome]
                )
