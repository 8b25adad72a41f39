"""The `outcome` of an evaluation: what is asked, and what is answered."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import FloatArray, Floats, FloatTable
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.core.result import Record
from solvers.core.spec import Confidence, Seed, Spec
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.measures import flows
from solvers.mdp.models.criteria import FiniteHorizon, Total
from solvers.mdp.models.specs import Model, with_own_outcomes
from solvers.mdp.policies.outcome.binning import binned
from solvers.mdp.policies.outcome.process import Process
from solvers.mdp.policies.outcome.sampling import sampled
from solvers.mdp.problem import Policy, Problem, Randomised

_PERIODS = 20
# In standard deviations: the default tolerance, and the proven bound beyond which sampling says more.
_TOLERANCE, _LOOSEST = 0.01, 0.04
# Beside the values, this is rounding. No tolerance is finer by default.
_FINEST = 1e-9


class OutcomeRequest(Spec):
    """Asks for the distribution of the total from `start`: discounted, and with the terminal value."""

    levels: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        default=[0.05, 0.5, 0.95], min_length=1, max_length=200, description="Of the quantiles and the CVaR."
    )
    tolerance: float | None = Field(
        default=None, gt=0, description="The error to allow in those. By default a hundredth of `std`."
    )
    periods: int | None = Field(
        default=None, ge=0, description="The last period of `state_shares`. By default the horizon, or 20."
    )
    confidence: Confidence = Field(description="If the totals are sampled, that all the bands hold.")
    seed: Seed


class Histogram(Record):
    edges: Floats = Field(description="The totals between which the bars lie. The far tails are left out.")
    probabilities: Floats = Field(description="That of each bar.")


class Bands(Record):
    paths: int = Field(description="How many totals were drawn.")
    confidence: float = Field(description="The probability that all these bands hold.")
    quantiles: FloatTable = Field(description="A low and a high for each level. Null where none is known.")
    cvar: FloatTable = Field(description="Likewise.")


class Outcome(Record):
    mean: float = Field(description="The mean of the total from `start`, in reward or cost.")
    std: float = Field(description="Its standard deviation, from linear equations.")
    levels: list[float] = Field(description="As asked.")
    quantiles: list[float] = Field(description="For each level α, the least x with P(total ≤ x) ≥ α.")
    cvar: list[float] = Field(
        description="The mean of the bad tail from there: the top 1 − α of costs, or the bottom α of rewards."
    )
    error_bound: float | None = Field(
        description="Proven, on every quantile and CVaR. Null if the model was too large, and so sampled."
    )
    bands: Bands | None = Field(default=None, description="If it was sampled, what holds instead.")
    tolerance: float = Field(description="The error that was to be reached.")
    converged: bool = Field(description="Whether `error_bound`, or every band, is within that.")
    histogram: Histogram = Field(description="The shape of the distribution.")
    state_shares: FloatTable = Field(
        description="`[period][state]`: the probability of being there. What ended by `done` is in none."
    )


def check_outcome(problem: Problem, policy: Policy, start: FloatArray, asked: OutcomeRequest) -> None:
    """Refuse what can be refused before the work."""
    model, criterion = problem.model, problem.criterion
    if isinstance(criterion, FiniteHorizon) and (asked.periods or 0) > criterion.horizon:
        raise InputError(f"Should be at most the horizon, {criterion.horizon}", "/outcome/periods")
    check_size("result_values", (_periods(problem, asked) + 1) * model.state_count, "/outcome/periods")
    if isinstance(criterion, Total):
        for state in np.flatnonzero(~problem.surely_ends(policy) & (start > 0))[:1]:
            raise InputError(
                f"From the state {quote(model.states[state])} the policy may never end, so under `total` it "
                "has no `outcome`. Use a discount or a finite horizon.",
                "/outcome",
            )


def outcome_of(
    problem: Problem, spec: Model, policy: Policy, own: Optimum, start: FloatArray, asked: OutcomeRequest
) -> Outcome:
    process, levels = _process(problem, spec, policy, own, start), np.array(asked.levels)
    std, floor = process.std, _FINEST * float(np.abs(process.values_at(0)) @ start) + 4 * own.error_bound
    tolerance, bands, bound = asked.tolerance or max(_TOLERANCE * std, floor), None, None
    with progress.portion(0, 0.5):
        proven = binned(process, max(tolerance, floor / 4), _LOOSEST * std)
    if proven:
        totals = proven.totals
        bound = error = proven.error_bound(levels, std)
    else:
        with progress.portion(0.5, 1):
            sample = sampled(process, max(tolerance, floor), asked.seed)
        totals, ends = sample.totals, np.array(sample.bands(levels, std, asked.confidence))
        error = float(
            np.abs(ends - np.array([totals.quantiles(levels), totals.cvar(levels)])[..., None]).max()
        )
        ends[np.isinf(ends)] = np.nan
        bands = Bands(paths=len(totals.amounts), confidence=asked.confidence, quantiles=ends[0], cvar=ends[1])
    edges, probabilities = totals.histogram(levels)
    shares = [start, *(flow.following for flow in flows(problem, policy, start, _periods(problem, asked)))]
    return Outcome(
        mean=process.mean + 0.0,
        std=std,
        levels=asked.levels,
        quantiles=(totals.quantiles(levels) + 0.0).tolist(),
        cvar=(totals.cvar(levels) + 0.0).tolist(),
        error_bound=bound,
        bands=bands,
        tolerance=tolerance,
        converged=error <= tolerance,
        histogram=Histogram(edges=edges, probabilities=probabilities),
        state_shares=np.ascontiguousarray(problem.model.shown(np.array(shares))),
    )


def _periods(problem: Problem, asked: OutcomeRequest) -> int:
    usual = problem.criterion.horizon if isinstance(problem.criterion, FiniteHorizon) else _PERIODS
    return usual if asked.periods is None else asked.periods


def _process(problem: Problem, spec: Model, policy: Policy, own: Optimum, start: FloatArray) -> Process:
    model, criterion = problem.model, problem.criterion
    is_taken = np.zeros(model.pair_count + 1, dtype=bool)
    for time in range(len(own.pairs) if own.pairs.ndim == 2 else 1):
        stage = problem.policy_at(time, policy)
        pairs = np.flatnonzero(stage.shares) if isinstance(stage, Randomised) else stage
        is_taken[problem.pairs_from(time, pairs)] = True
    may_act = ~model.is_terminal & (problem.surely_ends(policy) if isinstance(criterion, Total) else True)
    values = model.in_user_sign(np.nan_to_num(own.values)) * may_act
    problem = replace(problem, model=with_own_outcomes(spec, criterion, model, is_taken[:-1]))
    return Process(problem, policy, start, values, own.error_bound, may_act)
