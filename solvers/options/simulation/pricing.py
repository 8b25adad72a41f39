"""Prices by regression.

An American price is extrapolated from two Bermudan grids, since a grid's shortfall is proportional to its
step: twice the value on the fine grid, less that with half the dates, on the same paths.
"""

import math
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.core.random_normals import Stream
from solvers.options.deal import Deal
from solvers.options.simulation.greeks import bumped_greeks, refit_count, run_count
from solvers.options.simulation.grid import Grid, american_dates, american_grids, make_grid
from solvers.options.simulation.methods import Lsm, Simulation, TsitsiklisVanRoy
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.simulation.rule import FittedRule
from solvers.options.simulation.scene import typical_price
from solvers.options.simulation.user_paths import path_count, shuffled
from solvers.options.valuation import Greeks, Valuation
from solvers.stopping import effort
from solvers.stopping.policy import Policy
from solvers.stopping.sampling import (
    PILOT_PATHS,
    Tally,
    grouped_for,
    measure_to,
    paths_for_rare,
    policy_value,
    within_reach,
)
from solvers.stopping.training import Recipe, train

_DEFAULT_TARGET = 2e-4
# As a share of the money unit. Single precision cannot promise much less.
_LEAST_TARGET = 2e-6
# The share of the standard error that the rule's own shortfall is meant to stay within.
_AIMED_LOSS = 0.5
_LEAST_GREEK_PATHS = 2**17
_QUICK_PATHS, _QUICK_DATES = 200_000, 500
# An in-sample fit holds about 8·√dates bytes for each component of each path: at most about 4 GB.
_MOST_IN_SAMPLE = 2**29


class _Leg(NamedTuple):
    """One grid's part in a price."""

    weight: float
    simulated: Simulated
    policy: Policy


def price_by_simulation(
    deal: Deal, method: Lsm | TsitsiklisVanRoy, *, seed: int, greeks: bool
) -> tuple[Valuation, FittedRule]:
    pricer = _Pricer(deal, method, seed)
    with progress.portion(0, 0.3 if greeks else 1):
        tally = pricer.value()
    estimate, paid = tally.estimate, payoff_now(deal)
    exercises = paid > 0 and paid * (1 + 1e-12) >= estimate.value
    finest = pricer.legs[0]
    with progress.portion(0.3, 1):
        sensitivities = pricer.greeks(tally.paths, exercises) if greeks else None
    rule = FittedRule.of(finest.simulated, finest.policy, pricer.recipe.scatters)
    valuation = Valuation(
        price=paid if exercises else max(estimate.value, 0.0),
        std_error=0.0 if exercises else estimate.std_error,
        method=method.type,
        converged=exercises or estimate.std_error <= pricer.target,
        paths=tally.paths,
        greeks=sensitivities,
        boundary=rule.boundary(),
        exercise_probabilities=finest.simulated.probabilities(None if exercises else tally.stops),
    )
    return valuation, rule


def check(deal: Deal, method: Simulation, greeks: bool) -> None:
    """Refuse what can be refused before any work."""
    if deal.path_values is not None:
        if greeks:
            raise InputError(
                "Your own paths come with no model whose inputs could be moved, so they have no Greeks. "
                "Price paths that were simulated from moved inputs, and take the difference.",
                "/greeks",
            )
    elif method.paths:
        steps = len(_weighted_grids(deal, None)[0][1].times) - 1
        numbers = method.paths * deal.asset_count
        check_size("path_dates", numbers * steps * (run_count(deal) if greeks else 1), "/method/paths")
        if not method.out_of_sample and numbers * (math.sqrt(steps) + 4) > _MOST_IN_SAMPLE:
            raise InputError(
                "Too many to fit on at once. Use fewer, or price `out_of_sample`.", "/method/paths"
            )


def is_quick(deal: Deal, method: Simulation) -> bool:
    """Whether the method's size is the default or small, on few dates of one plain asset."""
    is_small = (
        method.target_std_error is None and (method.paths or 0) <= _QUICK_PATHS and method.regressor is None
    )
    dates = 2 * american_dates(deal) if deal.is_american else len(deal.exercise_times)
    is_plain = deal.asset_count == 1 and not deal.is_asian and deal.market.type != "heston"
    return is_small and is_plain and method.control_variate and dates <= _QUICK_DATES


class _Pricer:
    def __init__(self, deal: Deal, method: Lsm | TsitsiklisVanRoy, seed: int) -> None:
        self._deal, self._method = deal, method
        is_given = deal.path_values is not None
        self.recipe = Recipe(
            regressor=method.regressor,
            has_martingale=method.control_variate and not is_given,
            iterates_values=isinstance(method, TsitsiklisVanRoy),
            classifies=isinstance(method, Lsm) and method.exercise_rule == "logistic",
            scatters=method.out_of_sample and not is_given,
        )
        self._stream = Stream(seed, method.quasi_random and not is_given, method.antithetic and not is_given)
        self.target = method.target_std_error or math.inf
        self.legs: list[_Leg] = []
        self._parts = [
            (weight, Simulated.of(deal, grid, method.control_variate and deal.expiry > 0))
            for weight, grid in _weighted_grids(deal, method.target_std_error)
        ]
        self._finest = self._parts[0][1]

    def value(self) -> Tally:
        """Fit the legs, and return samples of the price, in money."""
        method, problem = self._method, self._finest.problem
        if self._deal.expiry == 0:
            self.legs = [_Leg(1.0, self._finest, Policy(stages=[], paths=0))]
            return Tally(np.zeros(1), np.zeros(1), 0)
        if self._deal.path_values is not None:
            return self._on_given_paths()
        if not method.out_of_sample and method.paths:
            return self._in_sample(self._stream, method.paths)
        first_paths = min(effort.first_fitted_paths(problem, self.recipe), method.paths or math.inf)
        with progress.portion(0, 0.1):
            pilot = self._in_sample(self._stream.child(0), int(first_paths))
        if not method.out_of_sample:
            self.target = self._target_for(pilot)
            most = effort.most_fitted_paths(problem, self.recipe)
            return measure_to(
                self.target, self._in_sample, self._stream.child(1), pilot, most, paths_for_rare(pilot)
            )
        pilot = self._afresh(self._stream.child(1), PILOT_PATHS)
        target, most = self._target_for(pilot), self._most_paths(1)
        with progress.portion(0.1, 0.4):
            if self._refine(within_reach(target, pilot, most)):
                pilot = self._afresh(self._stream.child(3), PILOT_PATHS)
        with progress.portion(0.4, 1):
            if method.paths:
                return self._afresh(self._stream.child(4), method.paths)
            self.target = target
            return measure_to(target, self._afresh, self._stream.child(4), pilot, most, paths_for_rare(pilot))

    def greeks(self, priced_paths: int, exercises: bool) -> Greeks:
        def revalue(deal: Deal, start: float, moves_rule: bool) -> FloatArray:
            if exercises or deal.expiry == 0:
                return np.array([payoff_now(deal)])
            legs = [leg._replace(simulated=leg.simulated.moved(deal, start)) for leg in self.legs]
            if moves_rule:
                with progress.portion(0, 0):
                    legs = [self._refitted(leg) for leg in legs]
            most = max(self._most_paths(run_count(deal)), PILOT_PATHS)
            paths = self._method.paths or min(max(priced_paths, _LEAST_GREEK_PATHS), most)
            return _measure(legs, self._stream.child(5), paths).samples

        return bumped_greeks(self._finest, revalue)

    def _refitted(self, leg: _Leg) -> _Leg:
        """Fit a moved leg again, unless the work allows only a much poorer rule than it has."""
        problem, fits = leg.simulated.problem, len(self.legs) * refit_count(self._deal)
        paths = min(leg.policy.paths, effort.most_fitted_paths(problem, self.recipe, fits))
        if 2 * paths < min(leg.policy.paths, effort.first_fitted_paths(problem, self.recipe)):
            return leg
        return leg._replace(policy=train(problem, self.recipe, self._stream.child(6), paths)[0])

    def _target_for(self, pilot: Tally) -> float:
        price = max(pilot.estimate.value - 2 * pilot.estimate.std_error, payoff_now(self._deal))
        default = max(_DEFAULT_TARGET * price, _LEAST_TARGET * self._finest.scene.money_unit)
        return self._method.target_std_error or default

    def _most_paths(self, runs: int) -> int:
        return effort.most_paths(
            self._finest.problem, runs * len(self.legs) * effort.regressor_cost(self.recipe)
        )

    def _refine(self, target: float) -> bool:
        before, tolerance = self.legs, _AIMED_LOSS * target / self._finest.scene.money_unit
        self.legs = []
        stream, most = self._stream.child(2), self._method.paths
        for leg in before:
            policy = effort.refined(leg.simulated.problem, self.recipe, stream, leg.policy, tolerance, most)
            self.legs.append(leg._replace(policy=policy))
        return self.legs[0].policy is not before[0].policy

    def _afresh(self, stream: Stream, paths: int) -> Tally:
        return _measure(self.legs, stream, paths)

    def _in_sample(self, stream: Stream, paths: int) -> Tally:
        """Fit the legs, and value them on the paths of the fit."""
        self.legs, tallies = [], []
        fitting = grouped_for(stream, paths)
        for weight, simulated in self._parts:
            policy, outcome = train(simulated.problem, self.recipe, fitting, paths)
            self.legs.append(_Leg(weight, simulated, policy))
            tallies.append(Tally.of(outcome, fitting))
        return _combine(self.legs, tallies)

    def _on_given_paths(self) -> Tally:
        stream = self._stream
        parts = shuffled(self._deal, stream.seed, parts=2 if self._method.out_of_sample else 1)
        self._parts = [(1.0, self._finest.moved(parts[0]))]
        fitted = self._in_sample(stream, path_count(parts[0]))
        if not self._method.out_of_sample:
            return fitted
        self.legs = [self.legs[0]._replace(simulated=self._finest.moved(parts[1]))]
        return self._afresh(stream, path_count(parts[1]))


def _weighted_grids(deal: Deal, target: float | None) -> list[tuple[float, Grid]]:
    """Return the finest grid first."""
    tolerance = target and _AIMED_LOSS * target / typical_price(deal)
    if not deal.is_american or deal.path_values is not None:
        return [(1.0, make_grid(deal, tolerance=tolerance))]
    return list(zip((2.0, -1.0), american_grids(deal, tolerance), strict=True))


def _measure(legs: list[_Leg], stream: Stream, paths: int) -> Tally:
    return _combine(legs, [policy_value(leg.simulated.problem, leg.policy)(stream, paths) for leg in legs])


def _combine(legs: list[_Leg], tallies: list[Tally]) -> Tally:
    """On each grid the holder takes the better of holding and exercising now, and only then do grids mix."""
    paid, total = payoff_now(legs[0].simulated.deal), np.zeros_like(tallies[0].samples)
    for leg, tally in zip(legs, tallies, strict=True):
        held = leg.simulated.in_money(tally.samples)
        total += leg.weight * (paid if paid > 0 and paid >= held.mean() else held)
    return tallies[0]._replace(samples=total)
