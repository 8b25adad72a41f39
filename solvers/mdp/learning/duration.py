"""How many steps make up a total. With no discount to say so, step sizes need an estimate of it."""

from dataclasses import replace

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray
from solvers.mdp.learning.q_learning import QTable
from solvers.mdp.models.criteria import Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.problem import Problem

_LONGEST = 1e9


def quickest_end(model: FiniteMdp) -> float:
    """Return the mean steps of the quickest way to end, from the state that is furthest from one."""
    counting = Problem(replace(model, rewards=-np.ones(model.pair_count), outcome_rewards=None), Total())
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
