"""Turns a solved policy into a bound on the reward of every policy."""

from typing import NamedTuple

import numpy as np

from solvers.control.duality import Dual, Gap
from solvers.control.methods import ControlMethod
from solvers.control.policy import Problem, StoredPolicy
from solvers.control.portfolio import InvestmentProblem
from solvers.control.relaxation import Relaxation
from solvers.control.simulation import measure
from solvers.control.solving import fit
from solvers.control.survey import charted, first_guess
from solvers.core import progress
from solvers.core.estimates import Estimate


class Certificate(NamedTuple):
    reward: Estimate  # The solved policy's, on `paths` fresh paths.
    paths: int
    bound: Estimate
    gap: Gap  # Of the policy behind the bound.
    is_frictionless: bool


def check_convex(problem: Problem, seed: np.random.SeedSequence) -> None:
    """Refuse a problem that has no provable bound, before any training."""
    rng = np.random.default_rng(seed)
    chart = charted(problem, rng)
    paths = first_guess(chart, rng)[1]
    usable = np.flatnonzero(np.isfinite(paths.rewards).all(axis=0))[:2]
    Relaxation(chart.model, type(paths)(*(array[:, usable] for array in paths)))


def certify(
    stored: StoredPolicy,
    method: ControlMethod,
    is_penalised: bool,
    seed: np.random.SeedSequence,
    paths: int | None,
    aim: float,
) -> Certificate:
    """`aim` is the standard error that the request's target width calls for."""
    policies = [stored.policy]
    if is_penalised and isinstance(stored.problem, InvestmentProblem) and stored.problem.trading_cost:
        # Without costs the same holdings leave more to consume, so that optimum is a bound too.
        with progress.portion(0, 0.2):
            policies.append(
                fit(stored.problem.replace(trading_cost=0), method, seed.spawn(1)[0], None)[0].policy
            )
    with progress.portion(0.2, 0.3):
        measured = [measure(policy, policy.act, seed.spawn(1)[0], paths, aim) for policy in policies]
    duals = [Dual(policy, is_penalised, seed.spawn(1)[0]) for policy in policies]
    chosen = int(
        np.argmin(
            [reward.value + dual.pilot.mean() for (reward, _), dual in zip(measured, duals, strict=True)]
        )
    )
    with progress.portion(0.3, 1):
        gap = duals[chosen].measure(aim)
    base = measured[chosen][0]
    bound = Estimate(
        value=base.value + gap.estimate.value, std_error=np.hypot(base.std_error, gap.estimate.std_error)
    )
    return Certificate(*measured[0], bound, gap, is_frictionless=chosen > 0)
