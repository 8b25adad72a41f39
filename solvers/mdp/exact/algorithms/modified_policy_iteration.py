"""Modified policy iteration (Puterman and Shin): take the greedy policy π, and then V ← (T_π)ᵐ·TV."""

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.algorithms.iteration import Iteration, Run
from solvers.mdp.exact.algorithms.policy_evaluation import PolicyEvaluator


def modified_policy_iteration(
    iteration: Iteration, values: FloatArray, pairs: IntArray | None, sweeps: int
) -> Run:
    evaluator = PolicyEvaluator(iteration)
    step = iteration.backup(values, pairs)
    while not iteration.is_done(step):
        values = evaluator.sweep(step.values, step.backed_up, step.pairs, iteration.target / 2, sweeps)
        step = iteration.backup(values, step.pairs)
    return iteration.result(step, "modified_policy_iteration")
