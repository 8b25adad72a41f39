"""Greeks by central differences on common random numbers, extrapolated from one step and from twice that.

The best exercise rule does not depend on today's state, so it is held fixed while that moves. It does depend
on volatilities, rates and an American option's dates. A fitted rule is a little off the best, which costs the
price a second-order error but would cost these Greeks a first-order one: so for them it is fitted again.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate
from solvers.options.deal import Deal
from solvers.options.markets import Heston
from solvers.options.simulation.problems import Simulated
from solvers.options.valuation import Greeks

# Each step moves the log price by about this many of its standard deviations at expiry.
_BUMP = 0.05
_SPOT_BUMPS = (1e-3, 0.05)
_LEAST_VOLATILITY_BUMP = 1e-3
_MOST_RATE_BUMP = 0.005
# As a share of the money unit: what rounding leaves in the difference of two means.
_ROUNDING = 2e-8
# Inputs move by these multiples of their step.
_MOVES = np.array([-2.0, -1.0, 1.0, 2.0])

# Samples of the value of a deal as of a time near 0, always on the same random numbers.
# The flag says that the best exercise rule has moved too.
Revalue = Callable[[Deal, float, bool], FloatArray]


def run_count(deal: Deal) -> int:
    return 1 + len(_MOVES) * (2 * deal.asset_count + 2)


def refit_count(deal: Deal) -> int:
    return len(_MOVES) * (deal.asset_count + 2)


def bumped_greeks(simulated: Simulated, revalue: Revalue) -> Greeks:
    deal, scene, runs = simulated.deal, simulated.scene, itertools.count()
    rounding = _ROUNDING * scene.money_unit

    def value(moved: Deal, start: float = 0.0, *, moves_rule: bool) -> FloatArray:
        done = next(runs) / run_count(deal)
        with progress.portion(done, done + 1 / run_count(deal)):
            return revalue(moved, start, moves_rule and not deal.is_european)

    base = value(deal, moves_rule=False)
    shares = np.clip(_BUMP * scene.volatilities * math.sqrt(deal.expiry), *_SPOT_BUMPS)
    deltas, gammas, vegas = [], [], []
    for asset, direction in enumerate(np.eye(deal.asset_count)):
        moves = _MOVES * shares[asset] * (deal.spots[asset] - scene.escrows[0])
        values = [
            value(replace(deal, spots=deal.spots + move * direction), moves_rule=False) for move in moves
        ]
        deltas.append(_slope(moves, values, rounding))
        gammas.append(_curvature(moves, values, base, rounding))
        levels, deals = _volatility_moves(deal, direction)
        # Under Heston, today's variance is part of the state.
        vegas.append(
            _slope(levels, [value(moved, moves_rule=scene.model != "heston") for moved in deals], rounding)
        )
    shifts = _MOVES * min(float(shares.max()) / max(deal.expiry, 1e-9), _MOST_RATE_BUMP)
    by_rate = [value(replace(deal, curve=deal.curve.shifted(shift)), moves_rule=True) for shift in shifts]
    starts = _MOVES * (_time_bump(simulated) if deal.expiry > 0 else 1.0)
    by_time = [value(deal, start, moves_rule=deal.is_american) for start in starts]
    is_basket = deal.asset_count > 1
    return Greeks(
        delta=deltas if is_basket else deltas[0],
        gamma=gammas if is_basket else gammas[0],
        vega=vegas if is_basket else vegas[0],
        theta=_slope(starts, by_time, rounding),
        rho=_slope(shifts, by_rate, rounding),
    )


def _slope(inputs: FloatArray, values: list[FloatArray], rounding: float) -> Estimate:
    far_down, down, up, far_up = values
    short, long = inputs[2] - inputs[1], inputs[3] - inputs[0]
    return _extrapolated((up - down) / short, (far_up - far_down) / long, rounding / short)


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
    estimate = Estimate.of(short + corrections)
    error = math.hypot(estimate.std_error, float(corrections.mean()), rounding if len(short) > 1 else 0.0)
    return Estimate(value=estimate.value, std_error=error)


def _volatility_moves(deal: Deal, direction: FloatArray) -> tuple[FloatArray, list[Deal]]:
    """Return volatilities, and the deal at each: under Heston, they are roots of the variance now."""
    market = deal.market
    volatility = (
        math.sqrt(market.variance) if isinstance(market, Heston) else float(deal.volatilities @ direction)
    )
    levels = np.maximum(volatility + _MOVES * max(_BUMP / 2 * volatility, _LEAST_VOLATILITY_BUMP), 0.0)

    def at(level: float) -> Deal:
        if isinstance(market, Heston):
            return replace(deal, market=market.model_copy(update={"variance": level**2}))
        return replace(deal, volatilities=np.where(direction, level, deal.volatilities))

    return levels, [at(level) for level in levels.tolist()]


def _time_bump(simulated: Simulated) -> float:
    """Return a step for the present, so short that the contract's dates can stay where they are."""
    deal = simulated.deal
    averaged = -deal.average_since if deal.average_since < 0 else math.inf
    return min(simulated.first_event / 4, _BUMP / 4 * deal.expiry, averaged / 4)
