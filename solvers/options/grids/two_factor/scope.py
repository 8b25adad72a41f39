"""Which deals a plane can price, and what it must know of their payoffs. The others are simulated."""

import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.markets.moments import tail_powers
from solvers.options.deal import Deal
from solvers.options.grids.mesh import LEAST_DEVIATION
from solvers.options.grids.narrow_peaks import find_spikes
from solvers.options.grids.payoff_kinks import concave_kinks
from solvers.options.grids.two_factor.planes import REACH, Plane, plane_of
from solvers.options.payoffs import Sections, payoff_formula
from solvers.options.terms import Call, FormulaPayoff, Put

# The most that a log price may deviate by expiry, times the power that the payoff grows like.
_WIDEST_DEVIATION = 3.0
# Of a spot. More would take low prices to 0, which no ratio of two prices can reach.
_MOST_DIVIDENDS = 0.15
# A formula is looked at in so many prices, at so many times if it changes, and with any other price at these
# numbers of deviations from its spot.
_SCANNED_PRICES, _SCANNED_TIMES, _HELD_AT = 1024, 5, np.array([-2.6, -1.1, -0.3, 0.2, 1.3, 2.7])
# In deviations: a narrower peak may fall between nodes, and kinks this close are one.
_NARROWEST_PEAK, _SAME_RIDGE = 0.15, 1e-3
_MOST_RIDGES = 6
# A strike near 0 gives no scale, so that is at least this share of what the payoff compares with it.
_LEAST_STRIKE = 0.05
# A formula has no strike. The spot stands in, within these multiples of the most that it pays.
_PAID_MULTIPLES = (0.01, 10.0)


class Scope(NamedTuple):
    plane: type[Plane]
    # The values of the first coordinate at which an American's payoff jumps or peaks.
    ridges: FloatArray
    # The payoff grows like this power of the prices.
    power: float
    # The amount of money that the error is measured against.
    scale: float


def scope_of(deal: Deal) -> Scope | None:
    plane = plane_of(deal)
    if plane is None or deal.is_asian or deal.is_expiring:
        return None
    deviations = deal.market.typical_volatilities(deal) * math.sqrt(deal.expiry)
    growths = deal.curve.interest(deal.expiry) - deal.yields * deal.expiry
    is_drained = (
        deal.asset_count > 1 and (deal.dividends.by_asset.sum(axis=0) > _MOST_DIVIDENDS * deal.spots).any()
    )
    is_spread = LEAST_DEVIATION < deviations.max() <= _WIDEST_DEVIATION
    if is_drained or not is_spread or np.abs(growths).max() > _WIDEST_DEVIATION**2:
        return None
    if not isinstance(deal.payoff, FormulaPayoff):
        return _strike_scope(deal, plane, deal.payoff)
    try:
        return _formula_scope(deal, plane, deal.payoff, deviations.clip(min=LEAST_DEVIATION), np.abs(growths))
    except InputError:  # It is undefined far out, where a simulation may never look.
        return None


def _strike_scope(deal: Deal, plane: type[Plane], payoff: Put | Call) -> Scope:
    is_concave = payoff.on == ("min" if payoff.sign > 0 else "max") and deal.asset_count > 1
    size = np.abs(deal.spots * (payoff.weights or 1)).max()
    scale = max(abs(payoff.strike), _LEAST_STRIKE * size)
    return Scope(plane, np.ones(int(is_concave and deal.is_american)), 1.0, scale)


def _formula_scope(
    deal: Deal, plane: type[Plane], payoff: FormulaPayoff, deviations: FloatArray, drifts: FloatArray
) -> Scope | None:
    formula = payoff_formula(payoff.formula, deal.asset_count)
    count = _SCANNED_TIMES if "t" in formula.names and not deal.is_european else 1
    times = np.linspace(deal.expiry, deal.exercise_times[0], count)
    powers, largest, ridges = [1.0], 0.0, []
    for asset, (spot, deviation) in enumerate(zip(deal.spots, deviations, strict=True)):
        held = deal.spots * np.exp(np.outer(_HELD_AT if deal.asset_count > 1 else 0, deviations))
        held[:, asset] = np.nan
        sections = Sections(payoff, times.repeat(len(held)), np.tile(held, (count, 1)))
        logs = (REACH * deviation + drifts[asset]) * np.linspace(-1, 1, _SCANNED_PRICES)
        prices = np.tile(spot * np.exp(logs), (len(sections.times), 1))
        paid, width = sections.paid(prices), min(_NARROWEST_PEAK * deviation, 0.5)
        if any(find_spikes(sections, prices, width, width)):
            return None
        powers += _tail_powers(sections.take([0]), spot)
        largest = max(largest, paid.max())
        if deal.is_american:
            ridges += _kinks_by_section(sections, prices, paid, asset)
    power = max(map(abs, powers))
    # Under a stochastic variance, a higher moment comes from variances beyond the grid.
    is_heavy = bool(deal.market.traits.variances) and (max(powers) > 1 or min(powers) < 0)
    if largest == 0 or is_heavy or power * deviations.max() > _WIDEST_DEVIATION:
        return None
    shared = _shared_ridges(ridges, _SAME_RIDGE * deviations.max())
    if shared is None or (len(shared) and deal.dividends.is_escrowed):
        return None
    return Scope(plane, shared, power, float(np.clip(deal.spots.max(), *largest * np.array(_PAID_MULTIPLES))))


def _tail_powers(section: Sections, spot: float) -> list[float]:
    assert isinstance(section.payoff, FormulaPayoff)
    formula = payoff_formula(section.payoff.formula, section.held.shape[1])
    return list(tail_powers(lambda multiples: section.evaluate(formula, spot * multiples[None])[0]))


def _kinks_by_section(
    sections: Sections, prices: FloatArray, paid: FloatArray, asset: int
) -> list[FloatArray]:
    """Return each section's concave kinks, as values of the first coordinate: the price, or S₁/S₂."""
    rows, _, kinks = concave_kinks(sections, prices, paid)
    if sections.held.shape[1] > 1:
        kinks = (kinks / sections.held[rows, 1 - asset]) ** (-1) ** asset
    return [kinks[rows == row] for row in range(len(prices))]


def _shared_ridges(kinks: list[FloatArray], tolerance: float) -> FloatArray | None:
    """Return the kinks if each lies along a line of nodes: if it is where it is in more than one section."""
    places = sorted((kink, section) for section, each in enumerate(kinks) for kink in each)
    found, sections = np.array(places).reshape(-1, 2).T
    firsts = np.flatnonzero(np.diff(np.log(found), prepend=-np.inf) > tolerance)
    is_shared = (len(set(group)) >= min(len(kinks), 2) for group in np.split(sections, firsts)[1:])
    return found[firsts] if len(firsts) <= _MOST_RIDGES and all(is_shared) else None
