"""Solves a chain exactly when, in some order, every state moves only to its near neighbours."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.mdp.exact.chain import Chain
from solvers.mdp.rows import Rows, gather, unsigned


def narrow_places(chain: Chain) -> IntArray:
    """Give each state a place near those of its neighbours, by reverse Cuthill-McKee."""
    rows, size = gather(chain.rows, chain.pairs), len(chain.pairs)
    links = np.ones(len(rows.successors), dtype=bool), rows.successors, rows.first_outcome
    return places_in(csgraph.reverse_cuthill_mckee(sparse.csr_array(links, shape=(size, size))))


def places_in(order: IntArray) -> IntArray:
    places = np.empty(len(order), dtype=np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    return places


def solve_banded(chain: Chain, places: IntArray, width: int, right_side: FloatArray) -> FloatArray:
    band, solution = np.zeros((len(places), 2 * width + 1)), np.empty(len(places))
    solution[places] = chain.centred(right_side)
    _fill(chain.rows, chain.pairs, chain.safe_discount, chain.is_anchored, places, band)
    _eliminate(band, solution)
    return solution[places]


@kernel()
def bandwidth(rows: Rows, pairs: IntArray, places: IntArray, limit: int) -> int:
    """Return how many places the longest move spans, or any span past the limit."""
    width = 0
    for state, pair in enumerate(pairs):
        if pair >= 0:
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                width = max(width, abs(places[unsigned(rows.successors[outcome])] - places[state]))
        if width > limit:
            break
    return width


@kernel()
def _fill(
    rows: Rows, pairs: IntArray, discount: float, is_anchored: bool, places: IntArray, band: FloatArray
) -> None:
    """Entry (i, j) of I − γP goes to `band[i, width + j − i]`."""
    width = band.shape[1] // 2
    for state, pair in enumerate(pairs):
        row = places[state]
        band[row, width] = 1.0 if pair >= 0 or is_anchored else 1 - discount
        if pair >= 0:
            for outcome in range(unsigned(rows.first_outcome[pair]), unsigned(rows.first_outcome[pair + 1])):
                slot = width + places[unsigned(rows.successors[outcome])] - row
                band[unsigned(row), unsigned(slot)] -= discount * rows.probabilities[outcome]


@kernel()
def _eliminate(band: FloatArray, solution: FloatArray) -> None:
    """Gaussian elimination, which needs no row swaps since the matrix is diagonally dominant."""
    size, width = len(solution), band.shape[1] // 2
    for row in range(size):
        for gap in range(min(width, row), 0, -1):
            above, factor = unsigned(row - gap), band[row, unsigned(width - gap)]
            if factor != 0:
                for slot in range(width + 1, 2 * width + 1):
                    band[row, unsigned(slot - gap)] -= factor * band[above, unsigned(slot)]
                solution[row] -= factor * solution[above]
        scale = 1 / band[row, width]
        for slot in range(width + 1, 2 * width + 1):
            band[row, unsigned(slot)] *= scale
        solution[row] *= scale
    for row in range(size - 1, -1, -1):
        total = solution[unsigned(row)]
        for gap in range(min(width, size - 1 - row), 0, -1):
            total -= band[unsigned(row), unsigned(width + gap)] * solution[unsigned(row + gap)]
        solution[unsigned(row)] = total
