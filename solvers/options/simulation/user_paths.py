"""Prices on the user's own paths: half to fit a rule, and half to value it.

They cannot branch, so no dual can check the rule. Its shortfall is what it is seen to lose on the held-out
paths: to fits that give more weight to every column, or to itself with more paths. A fit on n paths loses
about c/n, so it still loses as much as it gained over a fit on n/2.
"""

from dataclasses import replace

import numpy as np

from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.options.deal import Deal
from solvers.options.simulation.extrapolation import bias_beyond_noise
from solvers.options.simulation.features.parts import PartsBasis
from solvers.options.simulation.grid import make_grid
from solvers.options.simulation.legs import Leg, Priced, combine, measure
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.simulation.tails import can_pay
from solvers.regression.formula_basis import MINOR_COST
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.sampling import SampleMean, section_count, sectioned
from solvers.stopping.screening import telling_coordinates

STREAM = Stream(0, quasi_random=False, antithetic=False)
_ONE_GRID = np.ones((1, 1))
# With fewer paid than this, a sample of which most paths pay nothing does not show its own error.
_LEAST_PAID = 10


def price_on_given_paths(
    deal: Deal, settings: FitSettings, out_of_sample: bool, target: float | None, seed: int
) -> Priced:
    """Without a `target`, the paths' own standard error is one."""
    shortfall, bias = None, 0.0
    can_split = out_of_sample or path_count(deal) >= 4
    if can_split:
        fitted, held_out = shuffled(deal, seed, parts=2)
        leg, mean, shortfall = _checked_fit(fitted, held_out, settings, target)
    if not out_of_sample:
        leg, in_sample = _in_sample(deal, settings, seed)
        if can_split:  # A rule that has seen the held-out paths gains on them by its foresight.
            bias = bias_beyond_noise((_value(leg, held_out).samples - mean.samples)[None])
        mean = in_sample
    check_paid(leg.simulated, mean)
    priced = Priced(leg, mean, bias, shortfall, target)
    return priced._replace(target=target or priced.std_error)


def path_count(deal: Deal) -> int:
    return 0 if deal.path_values is None else len(deal.path_values)


def shuffled(deal: Deal, seed: int, parts: int) -> list[Deal]:
    """Deal the paths at random into equal parts, since their order may mean something."""
    if deal.path_values is None or len(deal.path_values) < 2 * parts:
        raise InputError(
            f"Should hold at least {2 * parts} paths: a standard error needs two, and so does a fit.",
            "/market/values",
        )
    order = np.random.default_rng(seed).permutation(len(deal.path_values))
    return [replace(deal, path_values=deal.path_values[rows]) for rows in np.array_split(order, parts)]


def screened(deal: Deal) -> Simulated:
    """Give a leading place in the basis to the columns that tell of later payoffs."""
    simulated = Simulated.of(deal, make_grid(deal), controlled=False)
    costs = np.array(simulated.basis.layout.costs)
    telling = telling_coordinates(simulated.problem, STREAM, path_count(deal), costs == MINOR_COST)
    costs[telling] = 1 + (np.arange(len(telling)) > 1)
    return _with_costs(simulated, costs)


def fit(simulated: Simulated, settings: FitSettings, share: float = 1.0) -> Leg:
    return Leg(
        simulated, train(simulated.problem, settings, STREAM, int(share * path_count(simulated.deal)))[0]
    )


def check_paid(simulated: Simulated, mean: SampleMean) -> None:
    paid, deal = round(mean.paid_share * mean.paths) - 1, simulated.deal
    is_rare = paid < min(_LEAST_PAID, mean.paths / _LEAST_PAID)
    if is_rare and not payoff_now(deal) and can_pay(deal, simulated.scaled):
        raise InputError(
            f"The option pays on {paid} of the {mean.paths:,} paths that are priced, too few to show its "
            "value or that value's error. Send more paths, or describe the market by a model.",
            "/market/values",
        )


def _checked_fit(
    fitted: Deal, held_out: Deal, settings: FitSettings, target: float | None
) -> tuple[Leg, SampleMean, Estimate]:
    """Return a rule, its value and its shortfall. A rival that gains more than the target takes its place."""
    first = screened(fitted)
    leg = fit(first, settings)
    mean = _value(leg, held_out)
    if not first.problem.can_stop[1:-1].any():
        return leg, mean, Estimate(value=0.0, std_error=0.0)
    plain = FitSettings(has_martingale=False, scatters=False)
    assert isinstance(first.basis, PartsBasis)
    usual = np.array([coordinate.cost for coordinate in first.basis.coordinates])
    choices = {tuple(np.minimum(usual, most).tolist()) for most in (1, 2, MINOR_COST)}
    choices = (
        choices - {first.basis.layout.costs} if settings == plain else choices | {first.basis.layout.costs}
    )
    rivals = [fit(_with_costs(first, np.array(costs)), plain) for costs in sorted(choices)]
    means = [_value(rival, held_out) for rival in rivals]
    for rival, rivals_mean in zip(rivals, means, strict=True):
        gain = rivals_mean.estimate.value - mean.estimate.value
        if settings == plain and gain > (target or mean.estimate.std_error):
            leg, mean = rival, rivals_mean
    gains = [Estimate.of(rivals_mean.samples - mean.samples) for rivals_mean in means]
    gains.append(Estimate.of(mean.samples - _value(fit(leg.simulated, settings, 0.5), held_out).samples))
    most = max(gains, key=lambda gain: gain.value)
    return leg, mean, Estimate(value=max(most.value, 0.0), std_error=most.std_error)


def _in_sample(deal: Deal, settings: FitSettings, seed: int) -> tuple[Leg, SampleMean]:
    def valued(simulated: Simulated) -> tuple[Leg, SampleMean]:
        policy, outcome = train(simulated.problem, settings, STREAM, path_count(simulated.deal))
        leg = Leg(simulated, policy)
        return leg, combine([leg], _ONE_GRID, [SampleMean.of(outcome, STREAM.grouped(0))])

    leg, mean = valued(screened(shuffled(deal, seed, parts=1)[0]))
    if settings.iterates_values and mean.paths >= 4:
        sections = shuffled(deal, seed, section_count(mean.paths))
        mean = sectioned(mean, [valued(leg.simulated.moved(section))[1] for section in sections])
    return leg, mean


def _value(leg: Leg, paths: Deal) -> SampleMean:
    return measure([Leg(leg.simulated.moved(paths), leg.policy)], _ONE_GRID, STREAM, path_count(paths))


def _with_costs(simulated: Simulated, costs: np.ndarray) -> Simulated:
    layout = simulated.basis.layout._replace(costs=tuple(costs.tolist()))
    return simulated.with_basis(simulated.basis.model_copy(update={"layout": layout}))
