"""What learning needs where there is no discount.

Step sizes need an estimate of how many steps make up a total. And a loop that pays nothing ties with moving
on, so a greedy policy may never end.
"""

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.mdp.exact.graphs import made_proper
from solvers.mdp.learning.q_learning import QTable
from solvers.mdp.models.criteria import Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.problem import Problem

_LONGEST = 1e9  # Step sizes for a longer horizon would not fall within any run.
# Shares of the largest value within which actions tie, in turn. Finer steps lose less, in more searches.
_TIES = (0.0, 1e-9, 1e-6, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1)


def quickest_end(model: FiniteMdp) -> float:
    """Return the mean steps of the quickest way to end, from the state that is furthest from one."""
    counting = Problem(model.with_rewards(-1.0), Total())
    with progress.portion(0, 0):
        return -float(np.nan_to_num(counting.solve(tolerance=1.0).values).min())


def steps_to_earn(model: FiniteMdp, rewards: FloatArray, table: QTable, is_finite: BoolArray) -> float:
    """Return the fewest steps in which the greedy policy could earn its largest value.

    The `rewards` are by outcome: beside a mean reward near 0, mere noise would pass for a long run.
    """
    acts = is_finite & ~model.is_terminal
    by_pair = np.maximum.reduceat(np.abs(rewards), model.first_outcome[:-1])
    reward = float(by_pair[table.greedy_pairs(model)[0, acts]].max(initial=0))
    return min(float(np.abs(table.values[0, acts]).max()) / reward, _LONGEST) if reward else 0.0


def prefer_proper(model: FiniteMdp, scores: FloatArray, pairs: IntArray) -> IntArray:
    """Change the greedy `pairs` where they never end, to the most nearly tied ones that do."""
    shortfalls = scores[pairs[model.pair_states]] - scores
    size = float(np.abs(np.nan_to_num(scores[pairs[pairs >= 0]])).max(initial=0))
    return made_proper(model, pairs, (shortfalls <= tie * size for tie in _TIES))
