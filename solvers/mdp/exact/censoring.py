"""Stationary distributions by state reduction (Grassmann, Taksar and Heyman), where moves are local.

One state after another is taken out, and the moves into it go on to where it leads. Nothing is subtracted, so
each share is exact but for rounding, even if the chain takes 1e100 steps to pass from one region to another.
A residual cannot tell how such regions divide the time.
"""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.mdp.exact.orders import places_in

# The limits on states × bandwidth², and on states × bandwidth.
_MOST_WORK, _MOST_ENTRIES = 1e8, 1e7
_TINY = 1e-300


def stationary_weights(moves: sparse.csr_array, classes: IntArray) -> FloatArray | None:
    """Return each state's share of its closed class, up to a factor for the class, or None if too dear."""
    size, entries = len(classes), moves.tocoo()
    entries.eliminate_zeros()
    # Outermost states go first, so that no move has to span a stretch that is all but impassable.
    order = csgraph.reverse_cuthill_mckee(entries.tocsr())[::-1]
    places = places_in(order)
    rows, distances = places[entries.row], places[entries.col] - places[entries.row]
    width = int(np.abs(distances).max(initial=0))
    if size * width**2 > _MOST_WORK or size * width > _MOST_ENTRIES:
        return None
    band, logs, is_first = np.zeros((size, 2 * width + 1)), np.zeros(size), np.zeros(size, dtype=bool)
    np.add.at(band, (rows, width + distances), entries.data)
    is_first[np.unique(classes[order], return_index=True)[1]] = True
    _censor(band, logs)
    _restore(band, is_first, logs)
    logs, peaks = logs[places], np.full(classes.max() + 1, -np.inf)
    np.maximum.at(peaks, classes, logs)
    return np.asarray(np.exp(logs - peaks[classes]))


@kernel()
def _censor(band: FloatArray, leaving: FloatArray) -> None:
    """Take the states out, last first, noting each one's chance of `leaving` for those that remain.

    The move from i to j is at `band[i, width + j - i]`.
    """
    width = band.shape[1] // 2
    for state in range(len(band) - 1, -1, -1):
        leaving[state] = max(band[state, :width].sum(), _TINY)
        for back in range(1, min(width, state) + 1):
            share = band[state - back, width + back] / leaving[state]
            if share > 0:
                for slot in range(width):
                    band[state - back, slot + back] += share * band[state, slot]


@kernel(reorder=False)
def _restore(band: FloatArray, is_first: BoolArray, logs: FloatArray) -> None:
    """Put the states back, replacing each chance of leaving by the logarithm of the weight that it balances.

    Weights themselves could underflow in a valley between two peaks.
    """
    width = band.shape[1] // 2
    for state in range(len(band)):
        inflow = -math.inf
        for back in range(1, min(width, state) + 1):
            chance = band[state - back, width + back]
            if chance > 0:
                inflow = np.logaddexp(inflow, logs[state - back] + math.log(chance / logs[state]))
        logs[state] = 0.0 if is_first[state] else inflow
