"""Orders of a chain's states in which its matrix is cheap to factorise."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csgraph

from solvers.core.arrays import BoolArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import kernel
from solvers.mdp.exact.linear.chain import Chain
from solvers.mdp.models.rows import Rows, outcomes_of


class Ordered(NamedTuple):
    """A chain in an order of elimination. Row i is `pairs[i]`, and state s is row `places[s]`."""

    rows: Rows
    pairs: IntArray
    discount: float
    is_absorbing: bool
    places: IntArray

    @classmethod
    def of(cls, chain: Chain, order: IntArray) -> Self:
        return cls(
            chain.rows, chain.pairs.take(order), chain.safe_discount, chain.is_absorbing, places_in(order)
        )


def narrow_order(chain: Chain) -> IntArray:
    """Put each state near its neighbours, by reverse Cuthill-McKee."""
    rows = chain.rows_by_state()
    links = rows._replace(probabilities=np.ones(len(rows.successors), dtype=bool))
    order = csgraph.reverse_cuthill_mckee(links.matrix(len(chain.pairs)))
    return np.ascontiguousarray(order, np.int32)


def following_order(chain: Chain) -> IntArray:
    """Put each state after its successors, as far as cycles allow."""
    size = len(chain.pairs)
    order, path = np.empty(size, dtype=np.int32), np.empty(size, dtype=np.int32)
    _depth_first(chain.rows_by_state(), order, path, np.ones(size, dtype=bool))
    return order


def places_in(order: IntArray) -> IntArray:
    places = np.empty(len(order), dtype=np.int32)
    _invert(np.ascontiguousarray(order, np.int32), places)
    return places


@kernel()
def _invert(order: IntArray, places: IntArray) -> None:
    for place in range(len(order)):
        places[unsigned(order[place])] = place


@kernel()
def _depth_first(rows: Rows, order: IntArray, path: IntArray, is_new: BoolArray) -> None:
    """List the states as a depth-first search leaves them. It goes first where the chain most likely does."""
    count = 0
    for root in range(len(order)):
        depth = 0 if is_new[root] else -1
        path[0] = root
        while depth >= 0:
            state, likeliest, probability = unsigned(path[depth]), -1, 0.0
            is_new[state] = False
            for outcome in outcomes_of(rows, state):
                successor = rows.successors[outcome]
                # A product, since a branch on the order of the successors would often miss.
                candidate = rows.probabilities[outcome] * is_new[unsigned(successor)]
                likeliest = successor if candidate > probability else likeliest
                probability = max(candidate, probability)
            if likeliest >= 0:
                depth += 1
                path[depth] = likeliest
            else:
                order[count] = state
                count += 1
                depth -= 1
