"""A cheap way to improve a policy between full backups. It only saves time: no proof rests on it."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.kernels import kernel
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.backup.kernels import pair_value
from solvers.mdp.backup.nature import Nature
from solvers.mdp.backup.rows import Rows, in_blocks

_USUAL_LOOKS = 10


def climb(bellman: Bellman, values: FloatArray, pairs: IntArray) -> int:
    """Move each state's pair along its list of actions while that gains. Return how many states moved.

    Where actions are amounts (to order, to save), this finds the best of hundreds in a few looks.
    """
    model, tie = bellman.model, 4 * bellman.precision * float(np.abs(values).max())

    def run(first: int, last: int) -> int:
        terms = model.first_pair, bellman.rows, bellman.rewards, bellman.own_nature(), bellman.discount
        return _climb(*terms, values, pairs, tie, first, last)

    return sum(in_blocks(run, len(pairs), bellman.work(_USUAL_LOOKS * len(pairs))))


@kernel(reorder=False)
def _climb(
    first_pair: IntArray,
    rows: Rows,
    rewards: FloatArray,
    nature: Nature | None,
    discount: float,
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
        best = pair_value(rows, rewards, nature, pair, values, discount) if pair >= 0 else 0.0
        while pair >= 0 and failures < 2:
            trial = pair + stride
            value = -np.inf
            if first_pair[state] <= trial < first_pair[state + 1]:
                value = pair_value(rows, rewards, nature, trial, values, discount)
            if value > best + tie:
                pair, best, stride, failures = trial, value, 2 * stride, 0
            elif abs(stride) > 1:
                stride = np.sign(stride)
            else:
                stride, failures = -stride, failures + 1
        moved_count += pair != pairs[state]
        pairs[state] = pair
    return moved_count
