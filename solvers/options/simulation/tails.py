"""Payoffs whose value lies where plain paths do not go: each is sampled there, or refused."""

import math
from functools import partial

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.random_normals import Singles, Stream, path_ids
from solvers.formulas import Formula
from solvers.formulas.ranges import value_range
from solvers.markets.moments import WIDEST_DEVIATION, tail_powers
from solvers.options.deal import Deal
from solvers.options.payoffs import exercise_values, payoff_formula
from solvers.options.simulation.features.parts import named_values, payoff_text, shapes_of
from solvers.options.simulation.grid import make_grid
from solvers.options.simulation.problems import source_of
from solvers.options.simulation.scaled_deal import ScaledDeal
from solvers.options.terms import Call, FormulaPayoff
from solvers.stopping import cross_entropy
from solvers.stopping.problem import walk
from solvers.stopping.tilting import Tilt

# Single precision holds prices that drift by up to this logarithm.
_MOST_GROWTH = 25.0
# Above this kurtosis, a pilot's paths cannot tell their own variance. A digital's is 1 over its probability.
_MOST_KURTOSIS = 1000
# A put or call is searched unless so many of so many paths end in the money.
_PAID_PATHS, _TRIAL_PATHS = 4, 256
# An American is searched on so many dates: more would place a peak better, and cost more.
_SEARCHED_DATES = 16
# So that a fourth power stays within double precision.
_LARGEST_PAYOFF = 1e70
# Past this, weighted means were seen to be off by several of their standard errors.
_MOST_RELATIVE_ERROR = 0.05
_TOO_RARE = (
    "Owes its value to paths too rare to sample, even with a change of drift. Cap the payoff with `min`, or "
    "widen the range of prices in which it pays."
)


def tilt_for(deal: Deal, controlled: bool, seed: int) -> Tilt | None:
    """Return the change of drift under which to sample the deal, or None if plain paths will do."""
    _check_growth(deal)
    if not deal.is_modelled or deal.expiry == 0:
        return None
    scaled = ScaledDeal.of(deal, make_grid(deal, _SEARCHED_DATES), controlled)
    # With the European value netted only the premium is sampled, and without a yield that is bounded.
    if not (scaled.nets_european and (deal.is_european or (scaled.geometric_law[1] <= 0).all())):
        _check_moments(deal, scaled)
    if scaled.nets_forward or (scaled.nets_european and deal.is_european) or not scaled.volatilities.any():
        return None
    source, is_formula = source_of(deal, scaled), isinstance(deal.payoff, FormulaPayoff)
    formula = Formula.parse(payoff_text(deal.payoff, deal.asset_count), shapes_of(scaled))

    def payoff(step: int, states: Singles) -> FloatArray:
        # The search goes far beyond any path that counts, and there a formula may be undefined.
        paid = np.nan_to_num(formula.evaluate(named_values(scaled, step, states))).clip(0, _LARGEST_PAYOFF)
        return np.asarray(paid * scaled.discounts[step])

    stream = Stream(seed, antithetic=False).child(9)
    if not is_formula:
        ids, last = path_ids(slice(0, _TRIAL_PATHS)), len(scaled.times) - 1
        *_, ends = walk(source, last, None, stream, ids, source.start(ids))
        if np.count_nonzero(payoff(last, ends.states)) >= _PAID_PATHS:
            return None
    found = cross_entropy.search(source, payoff, scaled.can_stop > 0, source.tail_directions(), stream)
    if found is None:
        if is_formula and can_pay(deal, scaled):
            raise InputError(
                f"Pays on no path, even {cross_entropy.RADII[-1]:g} standard deviations out, though nothing "
                "shows that it cannot pay. Widen the range of prices in which it pays.",
                "/option/payoff/formula",
            )
        return None
    if (found.tilt.kurtosis if is_formula else 1 / (found.tilt.paid_probability + 1e-300)) < _MOST_KURTOSIS:
        return None
    if not found.is_settled:
        raise InputError(_TOO_RARE, "/option/payoff")
    return found.tilt


def check_weighted(tilt: Tilt | None, sampled: Estimate, enough: float) -> None:
    """Refuse a mean that a few heavy weights still decide, since its error is then no guide either."""
    if tilt is not None and sampled.std_error > max(_MOST_RELATIVE_ERROR * abs(sampled.value), enough):
        raise InputError(_TOO_RARE, "/option/payoff")


def can_pay(deal: Deal, scaled: ScaledDeal) -> bool:
    """False if the payoff is proven never to be positive."""
    is_signed = deal.path_values is not None and deal.path_values.min() < 0
    prices = (-math.inf if is_signed else 0.0, math.inf)
    times = float(deal.exercise_times[0]), deal.expiry
    formula = Formula.parse(payoff_text(deal.payoff, deal.asset_count), shapes_of(scaled))
    return value_range(formula.root, {"s": prices, "average": prices, "t": times})[1] > 0


def _check_growth(deal: Deal) -> None:
    for name, curve in deal.named_curves():
        if (growth := np.abs(curve.accrued_at_knots(deal.expiry)).max()) > _MOST_GROWTH / 2:
            raise InputError(
                f"Compounds to e^{growth:.3g} by expiry, which is too much to simulate. "
                "It is a fraction: write 5% as 0.05.",
                f"/market/{name}",
            )


def _check_moments(deal: Deal, scaled: ScaledDeal) -> None:
    payoff = deal.payoff
    if deal.asset_count == 1 and not scaled.nets_forward:
        for power in tail_powers(partial(_paid_at, deal)):
            if deal.market.has_infinite_moment(deal.expiry, 2 * power):
                raise InputError(
                    f"Grows like the price to the power {power:.2g}, which has an infinite variance by "
                    "expiry in this market, so no sample can show its error. Cap a formula with "
                    "`min`, and price what is above the cap as a `call`. Give a call on the average "
                    "`european` exercise.",
                    "/option/payoff" + "/formula" * isinstance(payoff, FormulaPayoff),
                )
    is_unbounded = isinstance(payoff, Call | FormulaPayoff) or min(payoff.weights or [0]) < 0
    deviation = scaled.volatilities.max() * math.sqrt(deal.expiry)
    if is_unbounded and deviation > WIDEST_DEVIATION:
        raise InputError(
            f"The log price has a standard deviation of {deviation:.3g} at expiry. Beyond "
            f"{WIDEST_DEVIATION}, an unbounded payoff owes its value to paths too rare to simulate. Check "
            "that the volatility is a fraction, or use a method that does not sample.",
            "/market",
        )


def _paid_at(deal: Deal, multiples: FloatArray) -> FloatArray:
    """Return the payoff at expiry at these multiples of the spot, where a formula may overflow."""
    prices = deal.spots[0] * multiples
    if isinstance(deal.payoff, FormulaPayoff):
        return np.asarray(payoff_formula(deal.payoff.formula, 1).evaluate({"s": prices, "t": deal.expiry}))
    return exercise_values(deal.payoff, prices[:, None], deal.expiry)
