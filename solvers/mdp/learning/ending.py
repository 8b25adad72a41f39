"""Without a discount, a loop that pays nothing ties with moving on, so a greedy policy may never end."""

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.graphs import with_detours
from solvers.mdp.models.finite import FiniteMdp

# How far an action may fall short of the best and still count as tied, as shares of the largest value.
_TIES = (0.0, 1e-9, 1e-6, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


def prefer_ending(model: FiniteMdp, scores: FloatArray, pairs: IntArray) -> IntArray:
    """Change the greedy `pairs` where they never end, to the most nearly tied ones that do."""
    shortfalls = scores[pairs[model.pair_states]] - scores
    size = float(np.abs(np.nan_to_num(scores[pairs[pairs >= 0]])).max(initial=0))
    return with_detours(model, pairs, (shortfalls <= tie * size for tie in _TIES))
