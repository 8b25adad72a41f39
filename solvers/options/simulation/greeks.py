"""Greeks by central differences on common random numbers, extrapolated from one step and from twice that.

The best exercise rule does not depend on today's state, so it is held fixed while that moves. It does depend
on volatilities, rates and an American option's dates. A fitted rule is a little off the best, which costs the
price a second-order error but would cost these Greeks a first-order one: so for them it is fitted again.

At the exercise boundary gamma jumps to 0, and no difference may cross it. Near it, delta and gamma come from
a cubic through prices on the side of holding. That also tells which side the spot is on, far more sharply
than its own price could: the premium over exercise falls to 0 as a square, but its slope as a line.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.differences import Slope, central_slope
from solvers.core.estimates import Estimate
from solvers.options.bumping import rho, vega
from solvers.options.deal import Deal
from solvers.options.simulation.extrapolation import bias_beyond_noise
from solvers.options.simulation.problems import Simulated, payoff_now
from solvers.options.valuation import Greeks

# Each step moves the log price by about this many of its standard deviations at expiry.
_BUMP = 0.05
# Limits on the steps: shorter ones drown in noise, and longer ones are biased.
_SPOT_BUMPS = (1e-3, 0.05)
_LEAST_VOLATILITY_BUMP = 1e-3
_MOST_RATE_BUMP = 0.005
# As a share of the money unit: what rounding leaves in the difference of two means.
_ROUNDING = 2e-8
# Inputs move by these multiples of their step.
_MOVES = np.array([-2.0, -1.0, 1.0, 2.0])
# Beside the boundary, the spot moves away from it by these. It can be placed to this share of a step.
_ONE_SIDED_MOVES, _PLACING = np.arange(1.0, 6.0), 0.15

# Samples of the value of a deal as of a time near 0, always on the same random numbers, and in further rows
# those of its steps' errors. The flag says that the best exercise rule has moved too.
Revalue = Callable[[Deal, float, bool], FloatArray]


class _InSpot(NamedTuple):
    delta: Estimate
    gamma: Estimate
    # Whether the option is exercised now, beyond doubt.
    is_exercised: bool = False


def run_count(deal: Deal) -> int:
    return 1 + len(_MOVES) * (2 * deal.asset_count + 2)


def refit_count(deal: Deal) -> int:
    return len(_MOVES) * (deal.asset_count + 2)


def bumped_greeks(simulated: Simulated, revalue: Revalue) -> Greeks:
    deal, scaled, runs = simulated.deal, simulated.scaled, itertools.count()
    rounding = _ROUNDING * scaled.money_unit

    def value(moved: Deal, start: float = 0.0, *, moves_rule: bool) -> FloatArray:
        done = next(runs) / run_count(deal)
        with progress.portion(done, done + 1 / run_count(deal)):
            return revalue(moved, start, moves_rule and not deal.is_european)

    base = value(deal, moves_rule=False)
    shares = np.clip(_BUMP * scaled.volatilities * math.sqrt(deal.expiry), *_SPOT_BUMPS)
    steps = np.diag(shares * (deal.spots - scaled.escrows[0]))
    by_spot = [_in_spot(deal, step, base, partial(value, moves_rule=False), rounding) for step in steps]
    deltas, gammas, vegas = [each.delta for each in by_spot], [each.gamma for each in by_spot], []
    if all(each.is_exercised for each in by_spot):
        revalue = _exercised
    # Where volatility is part of the state, the best rule does not move with it.
    by_volatility = partial(value, moves_rule=not scaled.traits.variances)
    for asset, volatility in enumerate(deal.market.volatilities_now(deal)):
        bump = max(_BUMP / 2 * volatility, _LEAST_VOLATILITY_BUMP)
        vegas.append(_slope(partial(vega, deal, by_volatility, asset=asset), bump, rounding))
    shift = min(float(shares.max()) / max(deal.expiry, 1e-9), _MOST_RATE_BUMP)
    by_time = partial(central_slope, partial(value, deal, moves_rule=deal.is_american))
    is_basket = deal.asset_count > 1
    return Greeks(
        delta=deltas if is_basket else deltas[0],
        gamma=gammas if is_basket else gammas[0],
        vega=vegas if is_basket else vegas[0],
        theta=_slope(by_time, _time_bump(simulated) if deal.expiry > 0 else 1.0, rounding),
        rho=_slope(partial(rho, deal, partial(value, moves_rule=True)), shift, rounding),
    )


def _exercised(deal: Deal, start: float, moves_rule: bool) -> FloatArray:
    return np.array([[payoff_now(deal, start)]])


def _in_spot(
    deal: Deal, step: FloatArray, base: FloatArray, value: Callable[[Deal], FloatArray], rounding: float
) -> _InSpot:
    """Return delta and gamma in the one spot that `step` moves."""
    size = float(step.sum())

    @cache
    def at(move: float) -> tuple[FloatArray, FloatArray]:
        """Return the value, and what exercise pays."""
        moved = replace(deal, spots=deal.spots + move * step)
        return value(moved) if move else base, _exercised(moved, 0.0, False)

    def stops(move: float) -> bool:
        values, paid = at(move)
        premium = Estimate.of(values[0] - paid[0])
        return paid.item() > 0 and premium.value <= 2 * premium.std_error + rounding

    def central(which: int) -> tuple[Estimate, Estimate]:
        values = [at(move)[which] for move in _MOVES]
        slope = _slope(partial(central_slope, lambda move: at(round(move / size))[which]), size, rounding)
        return slope, _curvature(size * _MOVES, values, at(0)[which], rounding)

    ends = stops(_MOVES[0]), stops(_MOVES[-1])
    if all(ends) and stops(0):
        return _InSpot(*central(1), is_exercised=True)
    if ends[0] == ends[1]:
        return _InSpot(*central(0))
    moves = (1 if ends[0] else -1) * _ONE_SIDED_MOVES
    if stops(moves[0]):
        return _InSpot(*central(1), is_exercised=True)
    premium, slope, curvature = _from_one_side(size * moves, [at(move)[0] for move in moves], rounding)
    paid_slope, paid_curvature = central(1)
    # How far the boundary lies behind the spot: by the slope, unless the premium itself ends sooner.
    rise = (slope.value - paid_slope.value) * moves[0]
    distance = rise / (abs(curvature.value) + 1e-300) / size
    is_past = (
        stops(0) and premium.value - at(0)[1].item() < -abs(rise) * size * _PLACING - 2 * premium.std_error
    )
    holds = float(not stops(0) or (not is_past and ndtr(distance / _PLACING)))
    return _InSpot(
        _likelier(slope, paid_slope, holds), _likelier(curvature, paid_curvature, holds), holds < 1e-3
    )


def _from_one_side(moves: FloatArray, values: list[FloatArray], rounding: float) -> list[Estimate]:
    """Return a cubic's value and two derivatives at 0. What a quartic would change counts as an error."""
    scales = np.array([1, 1 / moves[0], 2 / moves[0] ** 2])[:, None]
    cubic, quartic = (
        scales * np.linalg.pinv(np.vander(moves / moves[0], terms, increasing=True))[:3] for terms in (4, 5)
    )
    found, better = (np.tensordot(weights, values, 1) for weights in (cubic, quartic))
    return [
        _with_errors(rows, bias_beyond_noise((other - rows)[:1]), rounding * abs(scale))
        for rows, other, scale in zip(found, better, scales[:, 0], strict=True)
    ]


def _likelier(first: Estimate, second: Estimate, chance: float) -> Estimate:
    """Return the first if it has the better `chance`. Its error allows for the other's being right."""
    chosen = first if chance >= 0.5 else second
    doubt = abs(first.value - second.value) * math.sqrt(min(chance, 1 - chance))
    return Estimate(value=chosen.value, std_error=math.hypot(chosen.std_error, doubt))


def _slope(at_step: Callable[[float], Slope], step: float, rounding: float) -> Estimate:
    short, long = at_step(step), at_step(2 * step)
    return _extrapolated(short.value, long.value, rounding / short.span)


def _curvature(moves: FloatArray, values: list[FloatArray], base: FloatArray, rounding: float) -> Estimate:
    far_down, down, up, far_up = values
    short, long = moves[2:] ** 2
    return _extrapolated(
        (up - 2 * base + down) / short, (far_up - 2 * base + far_down) / long, rounding / short
    )


def _extrapolated(short: FloatArray, long: FloatArray, rounding: float) -> Estimate:
    """Cancel the error that grows with the square of the step.

    That fails across a kink, such as the exercise boundary, so the correction also counts as an error.
    """
    corrections = (short - long) / 3
    return _with_errors(short + corrections, float(corrections[0].mean()), rounding)


def _with_errors(rows: FloatArray, correction: float, rounding: float) -> Estimate:
    """Add a correction's size, rounding and the steps' errors to that of sampling."""
    estimate, is_sampled = Estimate.of(rows[0]), rows.shape[1] > 1
    errors = correction, rounding * is_sampled, bias_beyond_noise(rows[1:])
    return Estimate(value=estimate.value, std_error=math.hypot(estimate.std_error, *errors))


def _time_bump(simulated: Simulated) -> float:
    """Return a step for the present, so short that the contract's dates can stay where they are."""
    deal = simulated.deal
    averaged = -deal.average_since if deal.average_since < 0 else math.inf
    return min(simulated.first_event / 4, _BUMP / 4 * deal.expiry, averaged / 4)
