"""The `bounds` task: a price from below by a fitted rule, and from above by duality."""

import math
from dataclasses import replace

import numpy as np

from solvers.core import progress
from solvers.core.estimates import Estimate, interval, quantile
from solvers.core.random_normals import Stream
from solvers.core.task import Task
from solvers.options.deal import Deal
from solvers.options.resolve import resolve
from solvers.options.simulation.allowance import WaitingBonus
from solvers.options.simulation.bounds_specs import OptionBounds, OptionBoundsRequest
from solvers.options.simulation.extrapolation import LONGER_STEPS, bias_share
from solvers.options.simulation.fitted_rule import FittedRule
from solvers.options.simulation.grid import Grid, make_grid, step_bias
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.simulation.scaled_deal import typical_price
from solvers.options.simulation.tails import check_weighted, tilt_for
from solvers.options.simulation.user_paths import STREAM, check_paid, fit, path_count, screened, shuffled
from solvers.options.valuation import ResolvedTimes, calendar_of, terms_of
from solvers.stopping import duals, path_budget
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.policy import Policy
from solvers.stopping.primal_dual import PrimalDual, primal_dual
from solvers.stopping.problem import StoppingProblem
from solvers.stopping.refinement import Martingale
from solvers.stopping.sampling import GROUPS, PILOT_PATHS, SampleMean, policy_value

# As a share of the price. Half of it would take four times the paths.
_DEFAULT_WIDTH = 2e-3
# A width that nobody asked for is worth this share of the usual limit on work.
_DEFAULT_BUDGET = 0.25
# Aiming just inside the width costs 6% more paths, and spares a near miss.
_AIMED_SHARE = 0.97
# As a share of the money unit, the least default width.
_LEAST_WIDTH = 1e-5
# An American option gets the fewest dates, within these limits, whose allowance is this share of the width.
_AMERICAN_DATES = (32, 1024)
_ALLOWANCE_SHARE = 0.6
# The outer paths, and the bits of the inner ones, of a first look at the allowance.
_FIRST_DUAL = (4096, 4)
# The share of the width that the bias of Heston's time steps is kept within.
_STEP_BIAS_SHARE = 0.05
# A measured bias counts so many times, which covers one that falls only as the step does.
_BIAS_CAUTION = 2.5
# The cost of nested paths grows with exercise dates × steps × assets. Past this, `auto` does not nest.
_MOST_NESTING = 2e6


@Task
def bounds(request: OptionBoundsRequest, parent: OptionBounds | None) -> OptionBounds:
    """Bound one option's price from both sides, with an interval that holds the true value."""
    deal = resolve(request)
    is_given = not deal.is_modelled
    settings = FitSettings(request.regressor, has_martingale=not is_given, scatters=not is_given)
    # Perfect foresight means no martingale at all, and the European value is one.
    controlled = request.martingale.type != "none" and deal.expiry > 0
    tilt = tilt_for(deal, controlled, request.seed)
    simulated = Simulated.of(deal, _grid(deal, _AMERICAN_DATES[0], request.target_width), controlled, tilt)
    martingale, width, bias = _martingale(request, simulated), request.target_width, 0.0
    if deal.expiry == 0:
        nothing = Estimate(value=0.0, std_error=0.0)
        found = PrimalDual(
            SampleMean(np.zeros(1), np.zeros(1), 0), nothing, nothing, Policy(stages=[], paths=0), 0
        )
    elif is_given:
        simulated, found = _on_given_paths(deal, settings, request.seed)
    else:
        simulated, found, width, bias = _sized(request, simulated, settings)
        martingale = _martingale(request, simulated)
    return _in_money(request, simulated, found, martingale, width, bias)


def _grid(deal: Deal, american_dates: int, width: float | None, fineness: float = 1.0) -> Grid:
    return make_grid(deal, american_dates, width and _STEP_BIAS_SHARE * width / typical_price(deal), fineness)


def _martingale(request: OptionBoundsRequest, simulated: Simulated) -> Martingale:
    problem = simulated.problem
    if not simulated.deal.is_modelled:
        return "none"
    if request.martingale.type != "auto":
        return request.martingale.type
    nesting = problem.can_stop.sum() * problem.last * problem.source.width
    return "policy" if nesting <= _MOST_NESTING else "value_function"


def _sized(
    request: OptionBoundsRequest, simulated: Simulated, settings: FitSettings
) -> tuple[Simulated, PrimalDual, float, float]:
    """Get a rough price, and from it the width, the grid, the bounds on that grid, and its measured bias."""
    deal, unit, stream = simulated.deal, simulated.scaled.money_unit, Stream(request.seed)

    def first_fit(on: Simulated) -> tuple[Policy, SampleMean]:
        with progress.portion(0, 0.05):
            policy, _ = train(
                on.problem, settings, stream.child(0), path_budget.first_fitted_paths(on.problem, settings)
            )
            return policy, policy_value(on.problem, policy)(stream.child(1), PILOT_PATHS)

    policy, pilot = first_fit(simulated)
    held = Estimate.of(simulated.in_money(pilot.samples))
    price = max(held.value - 3 * held.std_error, payoff_now(deal))
    width = request.target_width or _default_width(price, unit)
    dates, spare = _AMERICAN_DATES[0], 0.0
    if deal.is_american:
        dates, spare = _american_dates(simulated, policy, stream.child(3), width / unit)
    grid = _grid(deal, dates, width)
    if dates > _AMERICAN_DATES[0] or len(grid.times) > len(simulated.scaled.times):
        simulated = Simulated.of(deal, grid, simulated.scaled.nets_european, simulated.problem.tilt)
        policy, pilot = first_fit(simulated)
    unavoidable = spare + 2 * _unsampled_error(simulated, price) / unit
    left = width / unit - unavoidable
    # A width that is ruled out already is not worth many paths.
    for_grid = _AIMED_SHARE * (left if left > unavoidable / 8 else unavoidable)
    problem = replace(_with_bonus(simulated), budget=1.0 if request.target_width else _DEFAULT_BUDGET)
    with progress.portion(0.05, 1):
        martingale, reach = _martingale(request, simulated), quantile(request.confidence, GROUPS)
        found = primal_dual(
            problem, settings, martingale, stream.child(2), policy, pilot, for_grid, reach, spare
        )
    bias, longer = 0.0, _grid(deal, dates, width, LONGER_STEPS)
    if share := bias_share(Grid(simulated.scaled.times, problem.can_stop), longer):
        coarse = Simulated.of(deal, longer, simulated.scaled.nets_european, problem.tilt)
        value = policy_value(coarse.problem, first_fit(coarse)[0])(stream.child(4), found.lower.paths)
        change = value.estimate - found.lower.estimate
        bias = _BIAS_CAUTION * share * unit * max(abs(change.value) - change.std_error, 0.0)
    return simulated, found, width, bias


def _default_width(price: float, unit: float) -> float:
    return max(_DEFAULT_WIDTH * price, _LEAST_WIDTH * unit)


def _with_bonus(simulated: Simulated) -> StoppingProblem:
    """Return the problem whose upper bound holds the deal's value, even if that is American."""
    if not simulated.deal.is_american:
        return simulated.problem
    return replace(simulated.problem, bonus=WaitingBonus(simulated.deal, simulated.scaled))


def _american_dates(simulated: Simulated, policy: Policy, stream: Stream, width: float) -> tuple[int, float]:
    """Measure the allowance on the fewest dates. Return the dates to use, and the allowance on those."""
    (least, most), (paths, bits) = _AMERICAN_DATES, _FIRST_DUAL
    excess = duals.excess(_with_bonus(simulated), policy, bits, is_nested=False)
    on_one_date = least * excess(stream, paths).bonus
    affordable = min(most, math.sqrt(_MOST_NESTING) / simulated.problem.source.width)
    dates = max(math.ceil(min(on_one_date / (_ALLOWANCE_SHARE * width), affordable)), least)
    return dates, on_one_date / dates


def _on_given_paths(deal: Deal, settings: FitSettings, seed: int) -> tuple[Simulated, PrimalDual]:
    """Fit on half of the paths. Both bounds use the other half, so their gap is measured path by path."""
    fitted, priced = shuffled(deal, seed, parts=2)
    simulated, policy = fit(screened(fitted), settings)
    problem, count = simulated.moved(priced).problem, path_count(priced)
    lower, upper = policy_value(problem, policy)(STREAM, count), duals.foresight(problem)(STREAM, count)
    check_paid(simulated, lower)
    return simulated, PrimalDual(
        lower, upper.estimate, Estimate.of(upper.samples - lower.samples), policy, count
    )


def _unsampled_error(simulated: Simulated, price: float, measured_bias: float = 0.0) -> float:
    """Return what single precision and the time steps may be off by, in money."""
    expected_bias = step_bias(simulated.deal, simulated.scaled.times) * typical_price(simulated.deal)
    return simulated.rounding(price) + max(expected_bias, measured_bias)


def _in_money(
    request: OptionBoundsRequest,
    simulated: Simulated,
    found: PrimalDual,
    martingale: Martingale,
    width: float | None,
    bias: float,
) -> OptionBounds:
    """The engine's bounds are on the value of holding. Add exercise now."""
    deal, unit, paid = simulated.deal, simulated.scaled.money_unit, payoff_now(simulated.deal)
    lower, upper = (
        Estimate(value=float(simulated.in_money(np.array([side.value]))[0]), std_error=side.std_error * unit)
        for side in (found.lower.estimate, found.upper)
    )
    gap = Estimate(value=found.gap.value * unit, std_error=found.gap.std_error * unit)
    check_weighted(simulated.problem.tilt, lower, width or 0.0)
    unsampled = _unsampled_error(simulated, upper.value, bias)
    count = min(len(found.lower.samples), GROUPS)
    ends = interval(lower, upper, request.confidence, count, (unsampled, unsampled))
    low, high = (max(end, paid) for end in ends)
    exact = Estimate(value=paid, std_error=0.0)
    exercises = paid > 0 and paid >= lower.value
    if exercises:
        lower, upper = exact, upper if upper.value > paid else exact
        gap = upper - lower
    rule = FittedRule.of(terms_of(request), simulated, found.policy, scattered=deal.is_modelled)
    return OptionBounds(
        lower=lower,
        upper=upper,
        gap=gap,
        interval=[low, high],
        confidence=request.confidence,
        converged=high - low <= (width or _default_width(low, unit)),
        martingale=martingale,
        allowance=min(found.bonus * unit, max(gap.value, 0.0)),
        paths=found.lower.paths,
        outer_paths=found.outer_paths,
        exercise_probabilities=simulated.probabilities(None if exercises else found.lower.stops),
        boundary=rule.boundary(),
        times=ResolvedTimes.of(deal),
        calendar=calendar_of(request),
        rule=rule,
    )
