"""The `bounds` task: a price from below by a fitted rule, and from above by duality."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.errors import InputError
from solvers.core.estimates import Bounds, Estimate, quantile
from solvers.core.random_normals import Stream
from solvers.core.result import Decisions
from solvers.core.spec import Confidence, Seed, Spec
from solvers.core.task import Task
from solvers.options.dates import DatedRequest
from solvers.options.deal import Deal
from solvers.options.markets import Binomial, Paths
from solvers.options.resolve import OptionRequest, resolve
from solvers.options.simulation.allowance import allowance, convex_payoff
from solvers.options.simulation.grid import Grid, make_grid
from solvers.options.simulation.methods import ChosenRegressor
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.simulation.rule import FittedRule
from solvers.options.simulation.user_paths import path_count, shuffled
from solvers.options.valuation import ExerciseBoundary, ExerciseProbabilities, ResolvedTimes, read_time
from solvers.stopping import duals, effort
from solvers.stopping.bracket import Bracket, Martingale, bracket, plus
from solvers.stopping.policy import Policy
from solvers.stopping.sampling import GROUPS, PILOT_PATHS, Tally, policy_value
from solvers.stopping.training import Recipe, train

_DEFAULT_WIDTH = 2e-3
_AIMED_SHARE = 0.97
# As shares of the money unit: the least default width, and what single precision may be off by.
_LEAST_WIDTH = 1e-5
_ROUNDING = 5e-7
# An American option gets the fewest dates, within these limits, whose allowance is this share of the width.
_AMERICAN_DATES = (32, 1024)
_ALLOWANCE_SHARE = 0.6
# The share of the width that the bias of Heston's time steps is kept within.
_STEP_BIAS_SHARE = 0.05
# The cost of nested paths grows with exercise dates × steps × assets. Past this, `auto` does not nest.
_MOST_NESTING = 2e6


class AutoMartingale(Spec):
    """`policy`, unless there are too many dates to nest; then `value_function`."""

    type: Literal["auto"] = "auto"


class PolicyMartingale(Spec):
    """Andersen-Broadie: the fitted rule's own value, by nested simulation. The tightest."""

    type: Literal["policy"] = "policy"


class ValueFunctionMartingale(Spec):
    """Rogers and Haugh-Kogan: the fitted value, with inner paths that end at the next exercise date."""

    type: Literal["value_function"] = "value_function"


class NoMartingale(Spec):
    """Perfect foresight: loose, but it needs no inner paths."""

    type: Literal["none"] = "none"


class OptionBoundsRequest(OptionRequest):
    """An option whose price is to be bounded."""

    target_width: float | None = Field(
        default=None,
        gt=0,
        description="How narrow `interval` should be, in money. By default 0.2% of the price.",
    )
    martingale: AutoMartingale | PolicyMartingale | ValueFunctionMartingale | NoMartingale = Field(
        default=AutoMartingale(),
        discriminator="type",
        description="What the upper bound charges for foresight.",
    )
    regressor: ChosenRegressor = None
    confidence: Confidence
    seed: Seed

    def check(self, deal: Deal) -> None:
        if isinstance(self.market, Binomial):
            raise InputError(
                "A binomial market is solved exactly, and needs no bounds. Use `price`.", "/market/type"
            )
        if isinstance(self.market, Paths) and self.martingale.type != "none" and not deal.is_european:
            raise InputError(
                "This martingale needs inner paths, but your own paths cannot be branched. Use "
                '{"type": "none"} for the perfect-foresight bound, or describe the market by a model.',
                "/martingale",
            )
        if deal.is_american:
            convex_payoff(deal)

    def grid(self, deal: Deal, american_dates: int) -> Grid:
        return make_grid(deal, american_dates, self.target_width and _STEP_BIAS_SHARE * self.target_width)


class OptionBounds(Bounds):
    """Bounds on an option's price, in money, and the exercise rule that earns the lower one."""

    martingale: Martingale = Field(description="The martingale that ran.")
    allowance: float = Field(
        description="For an American option, the most that exercise between the simulated dates can add, "
        "in money. It is part of `upper` and of `gap`."
    )
    paths: int = Field(description="How many paths `lower` is the mean of.")
    outer_paths: int = Field(description="How many paths the dual bound is the mean of.")
    exercise_probabilities: ExerciseProbabilities = Field(
        description="The chance that the fitted rule exercises at each date."
    )
    boundary: ExerciseBoundary | None = Field(
        description="Where it exercises, for a put or call on one asset."
    )
    times: ResolvedTimes = Field(description="The request's times, in years from now.")
    calendar: DatedRequest = Field(exclude=True, description="Turns the dates given to `act` into years.")
    rule: FittedRule = Field(exclude=True, description="Answers `act`.")

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """Say `stop` or `continue` at a time (years or a date; now by default), with each state's value."""
        return self.rule.act(states, read_time(time, self.calendar, self.times))


@Task
def bounds(request: OptionBoundsRequest, parent: OptionBounds | None) -> OptionBounds:
    """Bound one option's price from both sides, with an interval that holds the true value."""
    deal = resolve(request)
    is_given = deal.path_values is not None
    recipe = Recipe(request.regressor, has_martingale=not is_given, scatters=not is_given)
    # Perfect foresight means no martingale at all, and the European value is one.
    controlled = request.martingale.type != "none" and deal.expiry > 0
    simulated = Simulated.of(deal, request.grid(deal, _AMERICAN_DATES[0]), controlled)
    martingale, width = _martingale(request, simulated), request.target_width
    if deal.expiry == 0:
        nothing = Estimate(value=0.0, std_error=0.0)
        found = Bracket(Tally(np.zeros(1), np.zeros(1), 0), nothing, nothing, Policy(stages=[], paths=0), 0)
    elif is_given:
        found = _on_given_paths(simulated, recipe, request.seed)
    else:
        simulated, found, width = _sized(request, simulated, recipe)
        martingale = _martingale(request, simulated)
    return _in_money(request, simulated, found, martingale, width)


def _martingale(request: OptionBoundsRequest, simulated: Simulated) -> Martingale:
    problem = simulated.problem
    if simulated.deal.path_values is not None:
        return "none"
    if request.martingale.type != "auto":
        return request.martingale.type
    nesting = problem.can_stop.sum() * problem.last * problem.source.width
    return "policy" if nesting <= _MOST_NESTING else "value_function"


def _sized(
    request: OptionBoundsRequest, simulated: Simulated, recipe: Recipe
) -> tuple[Simulated, Bracket, float]:
    """Get a rough price, and from it the width, an American option's grid, and the bounds on that grid."""
    deal, unit, stream = simulated.deal, simulated.scene.money_unit, Stream(request.seed)

    def first_fit(on: Simulated) -> tuple[Policy, Tally]:
        with progress.portion(0, 0.05):
            policy, _ = train(
                on.problem, recipe, stream.child(0), effort.first_fitted_paths(on.problem, recipe)
            )
            return policy, policy_value(on.problem, policy)(stream.child(1), PILOT_PATHS)

    policy, pilot = first_fit(simulated)
    held = Estimate.of(simulated.in_money(pilot.samples))
    price = max(held.value - 3 * held.std_error, payoff_now(deal))
    width = request.target_width or _default_width(price, unit)
    if deal.is_american and (dates := _american_dates(simulated, price, width)) > _AMERICAN_DATES[0]:
        simulated = Simulated.of(deal, request.grid(deal, dates), simulated.scene.nets_european)
        policy, pilot = first_fit(simulated)
    spare = _allowance(simulated, price) / unit
    # A width that the allowance rules out is not worth many paths.
    left = width / unit - spare - 2 * _rounding(simulated)
    for_grid = _AIMED_SHARE * max(left if left > spare / 8 else spare, _ROUNDING)
    with progress.portion(0.05, 1):
        martingale, reach = _martingale(request, simulated), quantile(request.confidence, GROUPS)
        found = bracket(
            simulated.problem, recipe, martingale, stream.child(2), policy, pilot, for_grid, reach
        )
    return simulated, found, width


def _default_width(price: float, unit: float) -> float:
    return max(_DEFAULT_WIDTH * price, _LEAST_WIDTH * unit)


def _american_dates(simulated: Simulated, price: float, width: float) -> int:
    """The allowance is proportional to the step, but for terms that make it smaller."""
    deal, most = simulated.deal, _AMERICAN_DATES[1]
    least_allowance = allowance(deal, simulated.scene, float(np.ptp(deal.exercise_times)) / most, price)
    affordable = min(most, math.sqrt(_MOST_NESTING) / simulated.problem.source.width)
    return math.ceil(min(most * least_allowance / (_ALLOWANCE_SHARE * width), affordable))


def _on_given_paths(simulated: Simulated, recipe: Recipe, seed: int) -> Bracket:
    """Fit on half of the paths. Both bounds use the other half, so their gap is measured path by path."""
    fitted, priced = shuffled(simulated.deal, seed, parts=2)
    stream, count = Stream(seed, quasi_random=False, antithetic=False), path_count(priced)
    policy, _ = train(simulated.moved(fitted).problem, recipe, stream, path_count(fitted))
    problem = simulated.moved(priced).problem
    lower, upper = policy_value(problem, policy)(stream, count), duals.foresight(problem)(stream, count)
    return Bracket(lower, upper.estimate, Estimate.of(upper.samples - lower.samples), policy, count)


def _rounding(simulated: Simulated) -> float:
    """Return what single precision may be off by. Without noise, the errors of the steps need not cancel."""
    if simulated.deal.expiry == 0:
        return 0.0
    steps, scene = simulated.problem.last, simulated.scene
    is_still = scene.model != "given" and scene.volatilities.min() * math.sqrt(scene.times[-1] / steps) < 1e-5
    return _ROUNDING + is_still * steps * float(np.finfo(np.float32).eps)


def _allowance(simulated: Simulated, price: float) -> float:
    if not simulated.deal.is_american:
        return 0.0
    step = float(np.diff(simulated.scene.times[simulated.problem.can_stop]).max())
    return allowance(simulated.deal, simulated.scene, step, price)


def _in_money(
    request: OptionBoundsRequest,
    simulated: Simulated,
    found: Bracket,
    martingale: Martingale,
    width: float | None,
) -> OptionBounds:
    """The engine's bounds are on the value of holding. Add exercise now, and the American allowance."""
    deal, unit, paid = simulated.deal, simulated.scene.money_unit, payoff_now(simulated.deal)
    reach = quantile(request.confidence, min(len(found.lower.samples), GROUPS))
    lower, upper = (
        Estimate(value=float(simulated.in_money(np.array([side.value]))[0]), std_error=side.std_error * unit)
        for side in (found.lower.estimate, found.upper)
    )
    gap = Estimate(value=found.gap.value * unit, std_error=found.gap.std_error * unit)
    rounding = _rounding(simulated) * max(unit, upper.value)
    low = max(lower.value - reach * lower.std_error - rounding, paid)
    high = max(upper.value + reach * upper.std_error + rounding, low)
    exact = Estimate(value=paid, std_error=0.0)
    exercises = paid > 0 and paid >= lower.value
    if exercises:
        lower, upper = exact, upper if upper.value > paid else exact
        gap = plus(upper, -lower)
    spare = Estimate(value=_allowance(simulated, high), std_error=0.0)
    rule = FittedRule.of(simulated, found.policy, scattered=deal.path_values is None)
    return OptionBounds(
        lower=lower,
        upper=plus(upper, spare),
        gap=plus(gap, spare),
        interval=[low, high + spare.value],
        confidence=request.confidence,
        converged=high + spare.value - low <= (width or _default_width(low, unit)),
        martingale=martingale,
        allowance=spare.value,
        paths=found.lower.paths,
        outer_paths=found.outer_paths,
        exercise_probabilities=simulated.probabilities(None if exercises else found.lower.stops),
        boundary=rule.boundary(),
        times=ResolvedTimes.of(deal),
        calendar=DatedRequest.parse(
            {"valuation_date": request.valuation_date, "day_count": request.day_count}
        ),
        rule=rule,
    )
