"""Turns a solved policy into a bound on the reward of every policy."""

from typing import NamedTuple

import numpy as np

from solvers.control.duality import Dual, Gap
from solvers.control.methods import ControlMethod
from solvers.control.policy import Problem, StoredPolicy
from solvers.control.portfolio import InvestmentProblem
from solvers.control.relaxation import Relaxation
from solvers.control.simulation import Measurement, Precision, added, measure
from solvers.control.solving import fit
from solvers.control.survey import charted, first_guess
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
    chart = charted(problem, rng)
    paths = first_guess(chart, rng)[1]
    usable = np.flatnonzero(np.isfinite(paths.rewards).all(axis=0))[:2]
    Relaxation(chart.model, paths.only(usable))


def certify(
    stored: StoredPolicy,
    method: ControlMethod,
    is_penalised: bool,
    precision: Precision,
    effort: int,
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
        Dual(policy, each.events, is_penalised, effort, *seed.spawn(1))
        for policy, each in zip(policies, measured, strict=True)
    ]
    chosen = int(
        np.argmin(
            [own.reward.value + dual.pilot.estimate.value for own, dual in zip(measured, duals, strict=True)]
        )
    )
    with progress.portion(0.3, 1):
        is_within_reach = duals[chosen].pilot.estimate.value < precision.width
        gap = duals[chosen].measure(precision.aim if is_within_reach else np.inf)
    return Certificate(
        measured[0], added(measured[chosen].reward, gap.estimate), gap, is_frictionless=chosen > 0
    )
