"""The two grid methods for one Black-Scholes asset, and their Greeks.

Finite differences are explicit, on a grid that moves with the drift. The equation is then the heat
equation, whatever the curve, and steps of Δx²/3σ² solve it to fourth order in the spacing Δx. What
error remains falls as the time step does, and a run with four times that step extrapolates it away.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.differences import extrapolated
from solvers.core.errors import InputError
from solvers.markets.fields import LEAST_PRICE
from solvers.options.bumping import rho, vega
from solvers.options.deal import Deal
from solvers.options.grids.local_refinement import is_near_boundary, refined_openings
from solvers.options.grids.mesh import LEAST_DEVIATION, Style
from solvers.options.grids.narrow_peaks import find_spikes
from solvers.options.grids.packed_deal import PackedDeal, step_clock
from solvers.options.grids.plain_values import plain_values
from solvers.options.grids.solution import GridSolution, solve_grid
from solvers.options.grids.timeline import event_times, fitted_timeline, timeline
from solvers.options.payoffs import Sections, exercise_values, plain_payoff
from solvers.options.terms import FormulaPayoff
from solvers.options.vanilla.closed_form import (
    DELTA,
    GAMMA,
    GREEK_NAMES,
    PRICE,
    RHO,
    THETA,
    VEGA,
    Vanillas,
    european,
    time_decay,
)

# Steps of the coarse run: at least, for each date, for each unit of interest that exercise can earn
# (the error near the boundary is in proportion to that interest over a step), and at most.
_LEAST_STEPS, _STEPS_PER_DATE, _STEPS_PER_INTEREST, _MOST_STEPS = 300, 12, 16_000, 100_000
# Where a curve has hardly any variance, its time counts for this much.
_QUIET_WEIGHT = 0.1
# A formula is tabulated at every step and node, so it gets fewer.
_MOST_FORMULA_STEPS = 2_000
# The fine run has so many times the steps. Four halves the spacing, so the two grids share nodes.
_REFINEMENT = 4
# The steps of the runs that gauge the error, as shares of the coarse run's.
_CHECK_SHARES = (0.8, 0.6, 0.4, 0.25)
# In standard deviations of the price: what a put or call is worth past a grid's ends, and at the money.
_BEYOND_THE_GRID, _AT_THE_MONEY = 5e-7, 0.4
# A lattice's leading error rules from this many steps on, and as many for each unit of variance.
_MANY_STEPS = 50
# A stretch without variance still takes some of a lattice's clock, so that the clock can be read backwards.
_LATTICE_TIME_WEIGHT = 1e-9
# Relative to the volatility, and absolute. Shorter bumps would pick up the grid's own roughness.
_BUMP, _RATE_BUMP = 0.01, 5e-4
# In years: the step of a difference in time of the payoff itself.
_INSTANT = 1e-6
# A formula is searched for spikes at so many times. A closer look at it sees this share of a cell.
_SEARCHED_POINTS, _FINEST_PEAK = 64, 0.01
# Near the boundary: each refinement costs one more solve, and a full bump would carry it past the spot.
_OPENING_REFINEMENTS, _NEAR_BUMP = 2, 0.1
# The rate moves the nodes past a payoff's jumps and peaks, and only a bump of some cells averages that out.
_KINK_BUMP = 20


class GridPrice(NamedTuple):
    price: float
    # The coarse run's value, and the fine run.
    coarse_value: float
    solution: GridSolution
    coarse_steps: int


def by_finite_differences(deal: Deal, effort: float = 1.0, with_history: bool = False) -> GridPrice:
    """Price to a few millionths of the strike, divided by `effort`."""
    steps = _coarse_steps(deal, effort)
    coarse, fine = _solve_fitted(deal, steps), _solve_fitted(deal, steps, _REFINEMENT, with_history)
    _check_no_spike(fine)
    return GridPrice(
        _extrapolated(deal, coarse.value, fine.value, fine.payoff_now), coarse.value, fine, steps
    )


def finite_difference_price(deal: Deal) -> float:
    """Return the same price of a put or call, and nothing else. Threads can share this work."""
    return _extrapolated(deal, *plain_values(deal, _coarse_steps(deal, 1.0), _REFINEMENT))


def finite_difference_error(priced: GridPrice) -> float:
    """Return a cautious size for the error of the price.

    A run of n steps is off by c/n, where c swings as the nodes move past kinks, jumps and the exercise
    boundary. Two runs may agree by chance, so c is taken as the largest that several of them show.
    """
    deal, steps = priced.solution.deal, priced.coarse_steps
    values = {1.0: priced.coarse_value}
    values |= {share: _solve_fitted(deal, math.ceil(share * steps)).value for share in _CHECK_SHARES}
    swing = max(share * abs(value - priced.price) for share, value in values.items())
    return swing + _unseen_value(priced.solution) + priced.solution.edge_error()


def finite_difference_greeks(priced: GridPrice) -> tuple[FloatArray, FloatArray]:
    """Return the price and its Greeks, and what the last refinement near the boundary changed in them."""
    deal, steps = priced.solution.deal, priced.coarse_steps
    step = deal.expiry / steps / _REFINEMENT
    refinements = _OPENING_REFINEMENTS * is_near_boundary(priced.solution)
    times = np.unique(priced.solution.line.times)

    def solve(bumped: Deal) -> list[GridSolution]:
        # The same times, since another number of steps would move the price by itself.
        return refined_openings(bumped, timeline(PackedDeal.of(bumped), times), step, refinements)

    found = _measures(priced.price, solve(deal) if refinements else [priced.solution], solve)
    return found[-1], np.ptp(found[-2:], axis=0)


def on_lattice(deal: Deal, steps: int, with_history: bool = False, is_smooth: bool = False) -> GridSolution:
    """Every step of a lattice has the same variance, so under a curve their lengths differ."""
    times, clock = step_clock(deal, time_weight=_LATTICE_TIME_WEIGHT)
    line = timeline(PackedDeal.of(deal), np.interp(np.linspace(0, clock[-1], steps + 1), clock, times))
    return solve_grid(deal, line, Style(deal.expiry / steps, True, is_smooth), with_history)


def lattice_error(solution: GridSolution, steps: int) -> float:
    """Return a cautious size for the error of a lattice. A second one would say little, since they swing.

    With many steps, on a put or call with no dates to miss, it is the leading term of the binomial law's
    error at the worst place of the strike between nodes, plus V/10n for early exercise. With μ = (r − q)T
    and m = |ln(F/K)|, that term is S²|Γ|·(σ²T/4 + m²/12 + m|μ|/3 + μ²/2)/n. Otherwise it is measured.
    """
    deal = solution.deal
    payoff = plain_payoff(deal)
    spot, variance = float(deal.spots[0]), float(deal.volatilities[0]) ** 2 * deal.expiry
    is_always_open = deal.is_american and deal.exercise_times[0] == 0
    has_dates = len(deal.dividends) or deal.has_asset_curves or not (deal.is_european or is_always_open)
    is_fine = steps >= _MANY_STEPS * max(variance, 1.0) and variance > LEAST_DEVIATION**2
    if payoff is None or has_dates or not is_fine:
        priced = by_finite_differences(deal)
        return abs(solution.value - priced.price) + finite_difference_error(priced)
    drift = float(solution.line.growths.sum())
    moneyness = abs(math.log(spot / max(payoff.strike, LEAST_PRICE)) + drift)
    spread = variance / 4 + moneyness**2 / 12 + moneyness * abs(drift) / 3 + drift**2 / 2
    leading = (spot**2 * abs(solution.slopes()[1]) * spread + solution.value / 10) / steps
    return leading + _unseen_value(solution)


def lattice_greeks(deal: Deal, steps: int, price: float) -> tuple[FloatArray, FloatArray]:
    """Take the Greeks from a smoothed lattice, since a plain one's price swings as its nodes move.

    Near the exercise boundary no lattice is smooth enough, and they come from finite differences.
    """

    def solve(bumped: Deal) -> list[GridSolution]:
        return [on_lattice(bumped, steps, is_smooth=True)]

    smoothed = solve(deal)
    if is_near_boundary(smoothed[0]):
        return finite_difference_greeks(by_finite_differences(deal))
    found = _measures(price, smoothed, solve)[0]
    return found, np.zeros_like(found)


def _solve_fitted(deal: Deal, steps: int, parts: int = 1, with_history: bool = False) -> GridSolution:
    line = fitted_timeline(PackedDeal.of(deal), event_times(deal), steps, parts, 1.0)
    return solve_grid(deal, line, Style(deal.expiry / steps / parts), with_history)


def _extrapolated(deal: Deal, coarse: float, fine: float, payoff_now: float) -> float:
    floor = payoff_now
    if plain_payoff(deal) and not len(deal.dividends):
        floor = max(floor, float(european(Vanillas.of(deal), False)[PRICE, 0]))
    return max(extrapolated(coarse, fine, _REFINEMENT), floor)


def _check_no_spike(solution: GridSolution) -> None:
    """Refuse a peak that falls between the points at which the grid looks at the payoff."""
    deal, line, mesh = solution.deal, solution.line, solution.mesh
    if not isinstance(deal.payoff, FormulaPayoff):
        return
    cell = mesh.ratios[1] / mesh.ratios[0] - 1
    # At expiry the payoff is averaged over each cell. An American's is also searched for kinks.
    points = np.flatnonzero(line.may_stop)
    points = points[np.unique(np.linspace(0, len(points) - 1, _SEARCHED_POINTS).astype(int))]
    prices = np.outer(mesh.centres[points], mesh.ratios) + line.escrows[points, None]
    fixed = cell * (_FINEST_PEAK if deal.is_european or deal.is_american else 1)
    moving = fixed if deal.is_european else cell
    for price, width in find_spikes(
        Sections.of_one_asset(deal.payoff, line.times[points]), prices, fixed, moving
    ):
        raise InputError(
            f"Has a peak at s = {price:.6g} narrower than {width:.2g}, which the grid could miss. Widen it.",
            "/option/payoff/formula",
        )


def _unseen_value(solution: GridSolution) -> float:
    """Return what no run can see: the value beyond the grid, or within a cell that the price never leaves."""
    deal, ratios = solution.deal, solution.mesh.ratios
    share = _BEYOND_THE_GRID if deal.deviation > 2 * math.log(ratios[1] / ratios[0]) else _AT_THE_MONEY
    return share * deal.deviation * float(deal.spots[0]) if plain_payoff(deal) else 0.0


def _coarse_steps(deal: Deal, effort: float) -> int:
    steps = _LEAST_STEPS * max(1.0, deal.deviation)
    dates = len(deal.exercise_times) + len(deal.dividends)
    steps = max(steps, _STEPS_PER_DATE * dates)
    steps = max(steps, _STEPS_PER_DATE / np.interp(_first_kink(deal), *step_clock(deal, _QUIET_WEIGHT)))
    if deal.is_american and not deal.waits_between_dividends:
        lowest, highest = deal.curve.forward_range(deal.expiry)
        payoff, (least_yield, most_yield) = plain_payoff(deal), deal.forward_yield_range()
        put_gain, call_gain = max(highest, highest - least_yield), max(most_yield, most_yield - lowest)
        gain = max(put_gain, call_gain) if payoff is None else call_gain if payoff.sign > 0 else put_gain
        steps = max(steps, _STEPS_PER_INTEREST * gain * deal.expiry)
    most = _MOST_STEPS if plain_payoff(deal) else _MOST_FORMULA_STEPS
    return int(max(min(steps * effort, most), dates))


def _first_kink(deal: Deal) -> float:
    """Return the first discrete exercise date, before which the price must spread over several nodes."""
    payoff = plain_payoff(deal)
    if not deal.is_american:
        return float(deal.exercise_times[deal.exercise_times > 0][0])
    # A put is never exercised just before a dividend.
    is_put = payoff is not None and payoff.sign < 0
    return deal.expiry if is_put or not len(deal.dividends) else float(deal.dividends.times[0])


def _measures(
    price: float, solutions: list[GridSolution], solve: Callable[[Deal], list[GridSolution]]
) -> FloatArray:
    """Return the price and its Greeks by each solution: in the spot from the grid, and otherwise by central
    differences.
    """
    deal = solutions[0].deal
    payoff = plain_payoff(deal)
    are_exercised = np.array([solution.payoff_now > solution.held_value for solution in solutions])
    found = np.zeros((len(solutions), 1 + len(GREEK_NAMES)))
    found[:, PRICE] = price
    if payoff and are_exercised.all():
        found[:, DELTA] = payoff.sign
        return found

    def values(bumped: Deal) -> FloatArray:
        return np.array([solution.value for solution in solve(bumped)])

    found[:, [DELTA, GAMMA]] = [solution.slopes() for solution in solutions]
    found[:, THETA] = time_decay(Vanillas.of(deal), price, found[:, DELTA], found[:, GAMMA])
    volatility = float(deal.volatilities[0])
    change = max(_BUMP * volatility, 1e-5)
    shift = min(change / math.sqrt(deal.expiry), _RATE_BUMP / max(deal.expiry, 1.0))
    if len(solutions[0].kink_prices):
        shift *= _KINK_BUMP
    elif len(solutions) > 1:
        change, shift = _NEAR_BUMP * change, _NEAR_BUMP * shift
    found[:, VEGA], found[:, RHO] = vega(deal, values, change).value, rho(deal, values, shift).value
    if payoff:
        found[are_exercised, DELTA:] = payoff.sign, 0, 0, 0, 0
    elif are_exercised.any():
        soon = float(exercise_values(deal.payoff, deal.spots, _INSTANT))
        found[are_exercised, THETA] = (soon - solutions[0].payoff_now) / _INSTANT
    return found
