"""Value iteration (Bellman): V ← TV. Under the average criterion, relative value iteration (White)."""

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.algorithms.iteration import DAMPING, Iteration, Run


def value_iteration(iteration: Iteration, values: FloatArray, pairs: IntArray | None) -> Run:
    step = iteration.backup(values, pairs)
    while not iteration.is_done(step):
        values = step.backed_up
        if iteration.is_averaging:
            values = step.values + DAMPING * (values - step.values)
        step = iteration.backup(values, step.pairs)
    return iteration.result(step, "value_iteration")
