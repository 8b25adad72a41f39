"""Without a discount, a loop that pays nothing ties with moving on, so a greedy policy may never end."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.graphs import ending_policy
from solvers.mdp.models.finite import FiniteMdp

# How far an action may fall short of the best and still count as tied, as shares of the largest value.
_TIES = (0.0, 1e-9, 1e-6, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


def prefer_ending(model: FiniteMdp, scores: FloatArray, pairs: IntArray) -> IntArray:
    """Change the greedy `pairs` where they never end, to the most nearly tied ones that do."""
    is_chosen = np.zeros(model.pair_count, dtype=bool)
    is_chosen[pairs[pairs >= 0]] = True
    is_settled = ending_policy(model, None, is_chosen)[0]
    if is_settled.all():
        return pairs
    shortfalls = scores[pairs[model.pair_states]] - scores
    size = float(np.abs(np.nan_to_num(scores[is_chosen])).max(initial=0))
    for tie in _TIES:
        is_settled, changes = ending_policy(model, is_settled, shortfalls <= tie * size)
        pairs = np.where(changes < 0, pairs, changes)
        if is_settled.all():
            break
    return pairs
