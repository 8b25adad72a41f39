"""Sizes and runs the simulation of a price in a model market.

A first fit and a pilot give the target. The rule is fitted again until a dual finds its shortfall within that
target, and only then is it valued, on fresh paths.
"""

import math

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.random_normals import Stream
from solvers.options.deal import Deal
from solvers.options.simulation.extrapolation import Extrapolation, bias_beyond_noise
from solvers.options.simulation.greeks import bumped_greeks, refit_count, run_count
from solvers.options.simulation.legs import Leg, Priced, combine, measure
from solvers.options.simulation.methods import Simulation
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.simulation.scaled_deal import typical_price
from solvers.options.valuation import Greeks
from solvers.stopping import path_budget
from solvers.stopping.longstaff_schwartz import FitSettings, train
from solvers.stopping.policy import Policy
from solvers.stopping.sampling import (
    PILOT_PATHS,
    SampleMean,
    grouped_for,
    measure_to,
    paths_for_rare,
    section_count,
    sectioned,
    within_reach,
)
from solvers.stopping.shortfall import with_shortfall
from solvers.stopping.tilting import Tilt

# As shares of the price. Weighted paths, or an extrapolation in √Δ, need some 25 times the paths.
_DEFAULT_TARGET, _NOISY_TARGET = 2e-4, 1e-3
# As a share of the money unit. Single precision cannot promise much less.
_LEAST_TARGET = 2e-6
# The share of the target that the rule's shortfall, and the bias of the steps, are each meant to stay within.
_AIMED_LOSS = 0.5
# The steps' error is first measured to so many times the target. If it takes more than this share of the
# target, they are made so many times shorter, once.
_FIRST_LOOK, _STEPS_SHARE, _FINENESS = 2.5, 0.75, 2
# In sample, sampling leaves the rest of the target for the other errors.
_IN_SAMPLE_SHARE = 0.85
# A grid that weighs less in the price needs no check of its rule.
_SLIGHT_WEIGHT = 0.1
# Differences are noisier than the price, so a quick price still gets so many paths for them.
_LEAST_GREEK_PATHS = 2**17
# In sample no drift can be changed, so the paths must be this many times the payoff's kurtosis.
_PATHS_PER_KURTOSIS, _USUAL_PATHS = 64, 2**19


class Pricer:
    def __init__(
        self,
        deal: Deal,
        method: Simulation,
        settings: FitSettings,
        stream: Stream,
        tilt: Tilt | None,
        fineness: int = 1,
    ) -> None:
        self._deal, self._method, self._settings, self._stream = deal, method, settings, stream
        if tilt is not None and not method.out_of_sample:
            if _PATHS_PER_KURTOSIS * tilt.kurtosis > (method.paths or _USUAL_PATHS):
                raise InputError(
                    "This payoff owes its value to rare paths, which a fit does not meet. Leave this out.",
                    "/method/out_of_sample",
                )
            tilt = None
        target = method.target_std_error
        self._plan = Extrapolation.of(deal, target and _AIMED_LOSS * target / typical_price(deal), fineness)
        controlled, unfitted = method.control_variate and deal.expiry > 0, Policy(stages=[], paths=0)
        self._legs = [Leg(Simulated.of(deal, grid, controlled, tilt), unfitted) for grid in self._plan.grids]
        self._finest = self._legs[0].simulated

    def value(self, may_give_up: bool = False) -> Priced:
        """If it `may_give_up`, it ends as soon as the steps are seen to be too long for the target."""
        method, stream = self._method, self._stream
        if self._deal.expiry == 0:
            return Priced(self._legs[0], SampleMean(np.zeros(1), np.zeros(1), 0), 0.0, None, None)
        if not method.out_of_sample and method.paths:
            return self._priced(self._in_sample(stream, method.paths))
        paths = path_budget.first_fitted_paths(self._finest.problem, self._settings)
        if not method.out_of_sample:
            return self._sized_in_sample(self._in_sample(stream.child(0), paths))
        with progress.portion(0, 0.1):
            self._fit(stream.child(0), min(paths, method.paths or paths))
        first, pilot = self._legs[0].policy, self._afresh(stream.child(1), PILOT_PATHS)
        target = self._target_for(pilot)
        tolerance = within_reach(target, pilot, self._most_paths(1))
        with progress.portion(0.1, 0.3):
            self._refine(tolerance)
        if method.paths:
            return self._priced(self._afresh(stream.child(4), method.paths))
        with progress.portion(0.3, 0.5):
            shortfall = self._check(tolerance, pilot.paid_share, refits=True)
        if self._legs[0].policy is not first:
            pilot = self._afresh(stream.child(3), PILOT_PATHS)
        with progress.portion(0.5, 1):
            return self._measured(self._priced(pilot, shortfall, target), may_give_up)

    def needs_shorter_steps(self, priced: Priced) -> bool:
        """Whether the error of the steps keeps the price from a target that it could otherwise meet."""
        if priced.converged or priced.target is None or not priced.has_good_rule:
            return False
        best = priced.mean.estimate.std_error * math.sqrt(_FINENESS * priced.mean.paths / self._most_paths(1))
        is_spoiled = self._step_error(priced.mean) > _STEPS_SHARE * priced.target
        return self._method.out_of_sample and is_spoiled and best < priced.target

    def refined(self) -> "Pricer":
        stream, tilt = self._stream.child(8), self._finest.problem.tilt
        return Pricer(self._deal, self._method, self._settings, stream, tilt, _FINENESS)

    def _measured(self, priced: Priced, may_give_up: bool) -> Priced:
        """Give sampling what the other errors leave of the target. A first look tells what those are."""
        target, most, least = priced.target or 0.0, self._most_paths(1), paths_for_rare(priced.mean)
        for attempt in range(3):
            left = math.sqrt(max(target**2 - priced.bias**2, 0.0))
            if left < _AIMED_LOSS * target:  # The target is lost, and not worth many paths.
                left = max(target, priced.bias)
            if attempt == 0 and self._has_steps:
                left = _FIRST_LOOK * target
            elif attempt and priced.mean.estimate.std_error <= within_reach(left, priced.mean, most):
                break
            stream = self._stream.child(4, attempt)
            mean = measure_to(left, self._afresh, stream, priced.mean, most, least)
            target = max(target, self._target_for(mean))
            priced = self._priced(mean, priced.shortfall, target)
            if mean.paths >= most or (may_give_up and self.needs_shorter_steps(priced)):
                break
        return priced

    def greeks(self, priced_paths: int) -> Greeks:
        def revalue(deal: Deal, start: float, moves_rule: bool) -> FloatArray:
            if deal.expiry == 0:
                return np.array([[payoff_now(deal)]])
            legs = [leg._replace(simulated=leg.simulated.moved(deal, start)) for leg in self._legs]
            if moves_rule:
                with progress.portion(0, 0):
                    legs = [self._refitted(leg) for leg in legs]
            most = max(self._most_paths(run_count(deal)), PILOT_PATHS)
            paths = self._method.paths or min(max(priced_paths, _LEAST_GREEK_PATHS), most)
            mean = measure(legs, self._plan.weights, self._stream.child(5), paths)
            return np.vstack([mean.samples, mean.biases])

        return bumped_greeks(self._finest, revalue)

    def _priced(
        self,
        mean: SampleMean,
        shortfall: Estimate | None = None,
        target: float | None = None,
        foresight: float = 0.0,
    ) -> Priced:
        price = mean.estimate.value
        # A closed form is exact, and so is exercise now.
        is_known = self._finest.scaled.nets_european or mean.samples[0] == payoff_now(self._deal)
        is_exact = is_known and not np.ptp(mean.samples)
        # A rounding error is spread evenly within its limit.
        rounding = 0.0 if is_exact else self._finest.rounding(price) / math.sqrt(12)
        bias = math.hypot(0.0 if is_exact else self._step_error(mean), rounding, foresight)
        return Priced(self._legs[0], mean, bias, shortfall, target)

    def _step_error(self, mean: SampleMean) -> float:
        return math.hypot(bias_beyond_noise(mean.biases), self._plan.unmeasured_bias)

    @property
    def _has_steps(self) -> bool:
        return len(self._plan.weights) > 1 or self._plan.unmeasured_bias > 0

    def _target_for(self, pilot: SampleMean) -> float:
        price = max(pilot.estimate.value - 2 * pilot.estimate.std_error, payoff_now(self._deal))
        is_noisy = self._finest.problem.tilt is not None or self._plan.is_kinked
        share = _NOISY_TARGET if is_noisy else _DEFAULT_TARGET
        default = max(share * price, _LEAST_TARGET * self._finest.scaled.money_unit)
        return self._method.target_std_error or default

    def _most_paths(self, runs: int) -> int:
        lengths = [leg.simulated.problem.last for leg in self._legs]
        cost = runs * sum(lengths) / lengths[0] * path_budget.regressor_cost(self._settings)
        return path_budget.most_paths(self._finest.problem, cost)

    def _fit(self, stream: Stream, paths: int) -> list[SampleMean]:
        """Fit the legs, and return what each earns on the paths of its fit."""
        fitting = grouped_for(stream, paths)
        fits = [train(leg.simulated.problem, self._settings, fitting, paths) for leg in self._legs]
        self._legs = [leg._replace(policy=policy) for leg, (policy, _) in zip(self._legs, fits, strict=True)]
        return [SampleMean.of(outcome, fitting) for _, outcome in fits]

    def _refine(self, target: float) -> None:
        """Fit again on the paths that such a target usually takes."""
        tolerance, stream = _AIMED_LOSS * target / self._finest.scaled.money_unit, self._stream.child(2)
        for index, (simulated, policy) in enumerate(self._legs):
            refined = path_budget.refined(
                simulated.problem, self._settings, stream, policy, tolerance, self._method.paths
            )
            self._legs[index] = Leg(simulated, refined)

    def _check(self, target: float, paid_share: float, refits: bool) -> Estimate:
        """Return how far the rules' shortfalls could move the price, down or, by a negative weight, up."""
        unit, weights = self._finest.scaled.money_unit, self._plan.weights[0]
        tolerance, gaps = target / unit / weights.clip(min=0).sum(), np.zeros((len(weights), 2))
        for index in np.flatnonzero(np.abs(weights) > _SLIGHT_WEIGHT).tolist():
            (simulated, policy), stream = self._legs[index], self._stream.child(7, index)
            policy, gap = with_shortfall(
                simulated.problem, self._settings, stream, policy, paid_share, tolerance, refits
            )
            self._legs[index], gaps[index] = Leg(simulated, policy), (gap.value, gap.std_error)
        sides = (unit * side.clip(min=0)[:, None] * gaps for side in (weights, -weights))
        values, errors = max(sides, key=lambda side: side[:, 0].sum()).T
        return Estimate(value=float(values.sum()), std_error=float(np.linalg.norm(errors)))

    def _afresh(self, stream: Stream, paths: int) -> SampleMean:
        return measure(self._legs, self._plan.weights, stream, paths)

    def _in_sample(self, stream: Stream, paths: int) -> SampleMean:
        def valued(stream: Stream, paths: int) -> SampleMean:
            means = self._fit(stream, paths)
            return combine(self._legs, self._plan.weights, means)

        count = section_count(paths) * (self._settings.iterates_values and not self._deal.is_european)
        sections = [valued(stream.child(1, section), paths // count) for section in range(count)]
        whole = valued(stream, paths)
        return sectioned(whole, sections) if sections else whole

    def _sized_in_sample(self, pilot: SampleMean) -> Priced:
        """What the same rule earns on fresh paths shows the bias of valuing it on its own."""
        most = path_budget.most_fitted_paths(self._finest.problem, self._settings)
        target, stream, least = self._target_for(pilot), self._stream.child(1), paths_for_rare(pilot)
        mean = measure_to(_IN_SAMPLE_SHARE * target, self._in_sample, stream, pilot, most, least)
        shortfall = self._check(within_reach(target, mean, most), mean.paid_share, refits=False)
        excess = mean.estimate - self._afresh(self._stream.child(4), 4 * mean.paths).estimate
        foresight = math.sqrt(max(excess.value**2 - (2 * excess.std_error) ** 2, 0))
        return self._priced(mean, shortfall, target, foresight)

    def _refitted(self, leg: Leg) -> Leg:
        """Fit a moved leg again, unless the work allows only a much poorer rule than it has."""
        problem, settings = leg.simulated.problem, self._settings
        fits = min(len(self._legs), 2) * refit_count(self._deal)
        paths = min(leg.policy.paths, path_budget.most_fitted_paths(problem, settings, fits))
        if 2 * paths < min(leg.policy.paths, path_budget.first_fitted_paths(problem, settings)):
            return leg
        return leg._replace(policy=train(problem, settings, self._stream.child(6), paths)[0])
