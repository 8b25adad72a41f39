"""Prices by regression, with the whole of their error: sampling, the steps, and the rule's shortfall."""

import math

from solvers.core import progress
from solvers.core.errors import InputError
from solvers.core.limits import check_size
from solvers.core.random_normals import Stream
from solvers.options.deal import Deal
from solvers.options.resolve import OptionRequest
from solvers.options.simulation.extrapolation import Extrapolation, american_dates
from solvers.options.simulation.fitted_rule import FittedRule
from solvers.options.simulation.greeks import run_count
from solvers.options.simulation.methods import Lsm, Simulation, TsitsiklisVanRoy
from solvers.options.simulation.pricer import Pricer
from solvers.options.simulation.problems import payoff_now
from solvers.options.simulation.tails import check_weighted, tilt_for
from solvers.options.simulation.user_paths import price_on_given_paths
from solvers.options.valuation import Valuation
from solvers.stopping.longstaff_schwartz import FitSettings

# Sizes that take about a second, and so need not wait behind long jobs.
_QUICK_PATHS, _QUICK_DATES = 200_000, 500
# An in-sample fit holds about 8·√dates bytes for each component of each path: at most about 4 GB.
_MOST_IN_SAMPLE = 2**29


def price_by_simulation(
    terms: OptionRequest, deal: Deal, method: Lsm | TsitsiklisVanRoy, *, seed: int, greeks: bool
) -> tuple[Valuation, FittedRule]:
    is_given = not deal.is_modelled
    settings = FitSettings(
        regressor=method.regressor,
        has_martingale=method.control_variate and not is_given,
        iterates_values=isinstance(method, TsitsiklisVanRoy),
        classifies=isinstance(method, Lsm) and method.exercise_rule == "logistic",
        scatters=method.out_of_sample and not is_given,
    )
    tilt, sensitivities = tilt_for(deal, method.control_variate, seed), None
    if is_given and deal.expiry > 0:
        priced = price_on_given_paths(deal, settings, method.out_of_sample, method.target_std_error, seed)
    else:
        stream = Stream(seed, method.quasi_random, method.antithetic)
        pricer = Pricer(deal, method, settings, stream, tilt)
        with progress.portion(0, 0.3 if greeks else 0.9):
            priced = pricer.value(may_give_up=True)
        if pricer.needs_shorter_steps(priced):
            pricer = pricer.refined()
            with progress.portion(*((0.3, 0.3) if greeks else (0.9, 1))):
                priced = pricer.value()
        check_weighted(tilt, priced.mean.estimate, priced.target or math.inf)
        with progress.portion(0.3, 1):
            sensitivities = pricer.greeks(priced.mean.paths) if greeks else None
    held, paid = priced.mean.estimate.value, payoff_now(deal)
    exercises = paid > 0 and paid * (1 + 1e-12) >= held
    rule = FittedRule.of(terms, *priced.finest, settings.scatters)
    valuation = Valuation(
        price=paid if exercises else max(held, 0.0),
        std_error=priced.std_error,
        shortfall=priced.shortfall,
        target_std_error=priced.target,
        method=method.type,
        converged=priced.converged,
        paths=priced.mean.paths,
        greeks=sensitivities,
        boundary=rule.boundary(),
        exercise_probabilities=priced.finest.simulated.probabilities(
            None if exercises else priced.mean.stops
        ),
    )
    return valuation, rule


def check(deal: Deal, method: Simulation, greeks: bool) -> None:
    """Refuse what can be refused before any work."""
    if not deal.is_modelled:
        if greeks:
            raise InputError(
                "Your own paths come with no model whose inputs could be moved, so they have no Greeks. "
                "Price paths that were simulated from moved inputs, and take the difference.",
                "/greeks",
            )
    elif method.paths:
        steps = len(Extrapolation.of(deal).grids[0].times) - 1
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
    dates = american_dates(deal) if deal.is_american else len(deal.exercise_times)
    is_plain = deal.asset_count == 1 and not deal.is_asian and not deal.market.traits.variances
    return is_small and is_plain and method.control_variate and dates <= _QUICK_DATES
