"""Bounds the reward of every policy by a solved policy's value plus its duality gap."""

from typing import NamedTuple

import numpy as np

from solvers.control.duality.information_relaxation import Gap, InformationRelaxation
from solvers.control.duality.inner_problem import InnerProblem
from solvers.control.policies.evaluation import Measurement, Precision, measure
from solvers.control.policies.policy import StoredPolicy
from solvers.control.problems.kinds import Problem
from solvers.control.problems.portfolio import InvestmentProblem
from solvers.control.problems.scale_detection import first_guess, parameterize
from solvers.control.training.fitting import fit
from solvers.control.training.methods import ControlMethod
from solvers.core import progress
from solvers.core.estimates import Estimate


class Certificate(NamedTuple):
    own: Measurement  # Of the solved policy.
    bound: Estimate
    gap: Gap  # Of the policy behind the bound.
    is_frictionless: bool


def check_convex(problem: Problem, seed: np.random.SeedSequence) -> None:
    """Refuse a problem that has no provable bound, before any training."""
    rng = np.random.default_rng(seed)
    coordinates = parameterize(problem, rng)
    paths = first_guess(coordinates, rng)[1]
    usable = np.flatnonzero(np.isfinite(paths.rewards).all(axis=0))[:2]
    InnerProblem(coordinates.model, paths.only(usable))


def certify(
    stored: StoredPolicy,
    method: ControlMethod,
    is_penalised: bool,
    precision: Precision,
    sample_factor: int,
    seed: np.random.SeedSequence,
) -> Certificate:
    policies = [stored.policy]
    if is_penalised and isinstance(stored.problem, InvestmentProblem) and stored.problem.trading_cost:
        # Without costs the same holdings leave more to consume, so that optimum is a bound too.
        with progress.portion(0, 0.2):
            policies.append(fit(stored.problem.replace(trading_cost=0), method, seed.spawn(1)[0])[0].policy)
    with progress.portion(0.2, 0.3):
        measured = [measure(policy, policy.act, precision, *seed.spawn(1)) for policy in policies]
    duals = [
        InformationRelaxation(policy, each.events, is_penalised, sample_factor, *seed.spawn(1))
        for policy, each in zip(policies, measured, strict=True)
    ]
    pilots = [own.reward + dual.pilot.estimate for own, dual in zip(measured, duals, strict=True)]
    chosen = int(np.argmin([bound.value for bound in pilots]))
    with progress.portion(0.3, 1):
        is_within_reach = duals[chosen].pilot.estimate.value < precision.width
        gap = duals[chosen].measure(precision.aim if is_within_reach else np.inf)
    return Certificate(measured[0], measured[chosen].reward + gap.estimate, gap, is_frictionless=chosen > 0)
