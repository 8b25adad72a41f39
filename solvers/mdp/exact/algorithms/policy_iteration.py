"""Policy iteration (Howard): take the policy π that is greedy for V, and then solve V = T_π V."""

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.exact.algorithms.iteration import Iteration, Run
from solvers.mdp.exact.algorithms.policy_evaluation import PolicyEvaluator
from solvers.mdp.exact.linear.solver import Means


def policy_iteration(iteration: Iteration, values: FloatArray, pairs: IntArray | None, means: Means) -> Run:
    evaluator = PolicyEvaluator(iteration, means)
    step = iteration.backup(values, pairs)
    while not iteration.is_done(step):
        values, pairs, _ = evaluator.evaluate(step.values, step.backed_up, step.pairs, iteration.target)
        step = iteration.backup(values, pairs, may_be_last=True)
    return iteration.result(step, "policy_iteration")
