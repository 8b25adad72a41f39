"""From a problem to a stored policy: the one entry to training."""

import numpy as np

from solvers.control.policies.policy import Policy, QuadraticNetwork, StoredPolicy
from solvers.control.problems.kinds import Problem
from solvers.control.problems.scale_detection import parameterize
from solvers.control.training.exogenous import train_apart
from solvers.control.training.methods import ControlMethod, ControlRegression
from solvers.control.training.passes import Training


def fit(
    problem: Problem,
    method: ControlMethod,
    seed: np.random.SeedSequence,
    earlier: StoredPolicy | None = None,
    sample_factor: int = 1,
) -> tuple[StoredPolicy, Training]:
    """Train a policy, starting from an earlier one if its networks have the right shape."""
    scale_seed, seed = seed.spawn(2)
    coordinates, start = parameterize(problem, np.random.default_rng(scale_seed)), None
    if earlier is not None and _suits(earlier, problem, Policy(coordinates, []), method):
        # Periods are matched by the time that is left.
        offset = len(earlier.stages) - problem.horizon
        stages = [earlier.stages[max(t + offset, 0)] for t in range(problem.horizon)]
        stages = [stage.model_copy(update={"nodes": None, "exogenous": None}) for stage in stages]
        start = Policy(coordinates, stages)
    training = train_apart(coordinates, method, seed, start, sample_factor)
    stages = list(training.policy.stages.values())
    return StoredPolicy(problem=problem, settings=coordinates.settings, stages=stages), training


def _suits(earlier: StoredPolicy, problem: Problem, new: Policy, method: ControlMethod) -> bool:
    old, stage = earlier.policy, earlier.stages[0]
    return (
        earlier.problem.type == problem.type
        and old.model.has_variables_of(new.model)
        and old.coordinates.is_direct == new.coordinates.is_direct
        and np.allclose(
            old.coordinates.features(new.model.initial), new.coordinates.features(new.model.initial)
        )
        and [len(bias) for bias in stage.policy.biases[:-1]] == method.layers
        and isinstance(stage.value, QuadraticNetwork) != isinstance(method, ControlRegression)
    )
