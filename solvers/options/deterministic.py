"""Prices one option without sampling, by the quickest method that is accurate for it."""

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.grids.binomial_tree import Tree
from solvers.options.grids.methods import (
    by_finite_differences,
    finite_difference_error,
    finite_difference_greeks,
    lattice_error,
    lattice_greeks,
    on_lattice,
)
from solvers.options.grids.two_factor.method import TARGET, Grids, plane_greeks, price_on_plane
from solvers.options.grids.two_factor.scope import Scope
from solvers.options.payoffs import plain_payoff
from solvers.options.resolve import OptionRequest
from solvers.options.rules import GridRule, HestonRule, PlainRule, PlaneRule, TreeRule
from solvers.options.valuation import BOUNDARY_TIMES, ExerciseThresholds, Greeks, Valuation
from solvers.options.vanilla import heston
from solvers.options.vanilla.american import (
    EUROPEAN,
    FIXED_TIME,
    GRID,
    as_puts,
    fixed_time_errors,
    measures,
    routes,
)
from solvers.options.vanilla.boundary_equation import SCHEMES, boundary_series
from solvers.options.vanilla.closed_form import GREEK_NAMES, PRICE, THETA, Vanillas

# One option can afford a finer grid than each row of a chain.
_EFFORT = 3.0
# Two schemes for the integral equation may agree by chance, closer than this share of the strike or spot.
_SCHEME_FLOOR = 2e-8


def by_best_method(terms: OptionRequest, deal: Deal, greeks: bool) -> tuple[Valuation, PlainRule | GridRule]:
    options = Vanillas.of(deal)
    route = _route(deal, options)
    if route != GRID:
        return _by_formula(terms, deal, options, route, greeks)
    priced = by_finite_differences(deal, _EFFORT, with_history=True)
    rule = GridRule.of(terms, priced.solution)
    valuation = Valuation(
        price=priced.price,
        error_estimate=finite_difference_error(priced),
        method="finite_difference",
        greeks=_greeks(*finite_difference_greeks(priced)) if greeks else None,
        boundary=rule.boundary,
    )
    return valuation, rule


def by_transform(terms: OptionRequest, deal: Deal, greeks: bool) -> tuple[Valuation, HestonRule]:
    found, error = heston.measures(deal, float(deal.spots[0]), *deal.market.variances_now())
    valuation = Valuation(
        price=found[PRICE],
        error_estimate=error,
        method="characteristic_function",
        greeks=_greeks(found) if greeks else None,
    )
    return valuation, HestonRule.model_construct(terms=terms)


def by_plane(terms: OptionRequest, deal: Deal, scope: Scope, greeks: bool) -> tuple[Valuation, PlaneRule]:
    grids = Grids(deal, scope)
    priced = price_on_plane(grids)
    valuation = Valuation(
        price=priced.price,
        error_estimate=priced.error,
        method="finite_difference",
        converged=priced.error <= TARGET * scope.scale,
        greeks=plane_greeks(grids, priced) if greeks else None,
    )
    return valuation, PlaneRule.model_construct(terms=terms)


def by_lattice(terms: OptionRequest, deal: Deal, steps: int, greeks: bool) -> tuple[Valuation, GridRule]:
    solution = on_lattice(deal, steps, with_history=True)
    rule = GridRule.of(terms, solution)
    valuation = Valuation(
        price=solution.value,
        error_estimate=lattice_error(solution, steps),
        method="lattice",
        greeks=_greeks(*lattice_greeks(deal, steps, solution.value)) if greeks else None,
        boundary=rule.boundary,
    )
    return valuation, rule


def by_tree(terms: OptionRequest, tree: Tree, greeks: bool) -> tuple[Valuation, TreeRule]:
    with progress.portion(0.0, 0.4):
        level, is_whole = tree.level_at(0, tree.deal.spots)
    price = float(level.values[0])
    with progress.portion(0.4, 0.6):
        error = 0.0 if is_whole else tree.grid_error(price)
    with progress.portion(0.6, 0.8):
        thresholds = _thresholds(tree)
    with progress.portion(0.8, 0.8):
        found = _greeks(tree.measures(price)) if greeks else None
    valuation = Valuation(
        price=price, error_estimate=error, method="lattice", greeks=found, thresholds=thresholds
    )
    return valuation, TreeRule.model_construct(terms=terms)


def _thresholds(tree: Tree) -> ExerciseThresholds | None:
    payoff = plain_payoff(tree.deal)
    if payoff is None or payoff.strike < LEAST_PRICE or tree.deal.is_european:
        return None
    by_scenario = tree.thresholds(payoff)
    average = tree.averaged().thresholds(payoff) if len(tree.moves) > 1 else by_scenario
    return ExerciseThresholds(times=tree.times(), by_scenario=by_scenario, average_model=average[:, 0])


def _route(deal: Deal, options: Vanillas) -> int:
    route = int(routes(options)[0]) if plain_payoff(deal) else GRID
    is_always_open = deal.is_american and deal.exercise_times[0] == 0
    return route if route == EUROPEAN or is_always_open or deal.is_expiring else GRID


def _by_formula(
    terms: OptionRequest, deal: Deal, options: Vanillas, route: int, greeks: bool
) -> tuple[Valuation, PlainRule]:
    series, error = np.empty(0), 0.0
    if route < 0:
        found = measures(options, np.array([route]), greeks)[:, 0]
        if route == FIXED_TIME:
            error = float(fixed_time_errors(options)[0])
        if greeks and deal.is_expiring and terms.option.exercise.type == "american":
            # An instant earlier it would have been exercised, if waiting cost anything.
            found[THETA] = min(found[THETA], 0.0)
    else:
        # The scheme that a chain would use serves to estimate the error of the next finer one.
        coarser = min(route, len(SCHEMES) - 2)
        route = coarser + 1
        found = measures(options, np.array([route]), greeks)[:, 0]
        error = abs(found[PRICE] - measures(options, np.array([coarser]), False)[PRICE, 0])
        error += _SCHEME_FLOOR * max(deal.spots[0], options.strikes[0])
        series = boundary_series(as_puts(options), SCHEMES[route])
    rule = PlainRule.model_construct(terms=terms, route=route, series=series)
    times = deal.expiry * BOUNDARY_TIMES if deal.is_american else deal.exercise_times
    valuation = Valuation(
        price=found[PRICE],
        error_estimate=error,
        method="closed_form" if route < 0 else "integral_equation",
        greeks=_greeks(found) if greeks else None,
        boundary=None if deal.is_european else rule.boundary(options, times),
    )
    return valuation, rule


def _greeks(found: FloatArray, errors: FloatArray | None = None) -> Greeks:
    errors = np.zeros_like(found) if errors is None else errors
    named = zip(GREEK_NAMES, found[PRICE + 1 :], errors[PRICE + 1 :], strict=True)
    return Greeks(**{name: Estimate(value=value + 0.0, std_error=error) for name, value, error in named})
