"""Runs the iterative algorithm that a method names."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.exact.algorithms.iteration import Iteration, Run
from solvers.mdp.exact.algorithms.modified_policy_iteration import modified_policy_iteration
from solvers.mdp.exact.algorithms.policy_iteration import policy_iteration
from solvers.mdp.exact.algorithms.value_iteration import value_iteration
from solvers.mdp.exact.auto.rules import auto
from solvers.mdp.exact.methods import Auto, Method, ModifiedPolicyIteration, PolicyIteration, ValueIteration


@np.errstate(over="ignore", invalid="ignore")  # The backup refuses values that overflow.
def iterate(
    bellman: Bellman,
    method: Method,
    goal: Callable[[float, float], float],
    values: FloatArray,
    pairs: IntArray | None = None,
    *,
    is_absorbing: bool = False,
    ranks: bool = False,
    widest: float = math.inf,
) -> Run:
    """Start from `values` and `pairs`. A linear program's values are polished by `auto`."""
    is_sweeping = isinstance(method, ValueIteration | ModifiedPolicyIteration)
    iteration = Iteration(bellman, goal, is_absorbing, is_sweeping, ranks, widest)
    match method:
        case ValueIteration():
            return value_iteration(iteration, values, pairs)
        case PolicyIteration():
            return policy_iteration(iteration, values, pairs, method.evaluation)
        case ModifiedPolicyIteration():
            return modified_policy_iteration(iteration, values, pairs, method.sweeps)
    run = auto(iteration, values, pairs)
    return run if isinstance(method, Auto) else replace(run, method=method.type)
