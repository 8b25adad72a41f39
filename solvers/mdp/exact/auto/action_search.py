"""Policy improvement by local search along each state's list of actions. No proof rests on it.

Where actions are amounts (to order, to save), Q(s, ·) often has one peak, which a few looks find.
"""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.backup.kernels import Terms, pair_value
from solvers.mdp.backup.nature import Nature
from solvers.mdp.models.rows import in_blocks, members

# An estimate of a state's looks, which decides only whether threads repay their start.
_USUAL_LOOKS = 10
# A search beats a full backup from this many actions a state.
_MANY_ACTIONS = 24
# So many states are sampled. Actions are in some order if at most this share of theirs are peaks: in none,
# a third are.
_SAMPLED, _FEW_PEAKS = 8, 0.15


def suits_search(bellman: Bellman, values: FloatArray) -> bool:
    """Whether states have many actions, whose values run smoothly along the list."""
    model = bellman.model
    if model.pair_count < _MANY_ACTIONS * model.state_count:
        return False
    states = np.arange(1, 2 * _SAMPLED, 2) * model.state_count // (2 * _SAMPLED)
    rises = np.diff(bellman.pair_values(values, members(model.first_pair, states)[1])) > 0
    return bool(np.count_nonzero(rises[:-1] & ~rises[1:]) <= _FEW_PEAKS * len(rises))


def search_actions(bellman: Bellman, values: FloatArray, pairs: IntArray) -> int:
    """Move each state's entry of `pairs` to a local maximum. Return how many states moved."""
    tie = 4 * bellman.precision * float(np.abs(values).max())

    def run(first: int, last: int) -> int:
        return _search(bellman.terms, bellman.own_nature(), values, pairs, tie, first, last)

    return sum(in_blocks(run, len(pairs), bellman.work(_USUAL_LOOKS * len(pairs))))


@kernel(reorder=False)
def _search(
    terms: Terms,
    nature: Nature | None,
    values: FloatArray,
    pairs: IntArray,
    tie: float,
    first: int,
    last: int,
) -> int:
    """The stride doubles after each gain, and halves after a failure in both directions."""
    moved_count = 0
    for state in range(first, last):
        pair, stride, failures = pairs[state], 1, 0
        best = pair_value(terms, nature, pair, values) if pair >= 0 else 0.0
        while pair >= 0 and failures < 2:
            trial = pair + stride
            value = -np.inf
            if terms.first_pair[state] <= trial < terms.first_pair[state + 1]:
                value = pair_value(terms, nature, trial, values)
            if value > best + tie:
                pair, best, stride, failures = trial, value, 2 * stride, 0
            elif abs(stride) > 1:
                stride = np.sign(stride)
            else:
                stride, failures = -stride, failures + 1
        moved_count += pair != pairs[state]
        pairs[state] = pair
    return moved_count
