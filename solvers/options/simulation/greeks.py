"""Greeks by central differences on common random numbers, with the exercise rule held fixed.

A good rule is near a maximum, so holding it fixed changes nothing to first order; and the martingale
control leaves little noise in the paths whose decision a bump happens to flip.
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

# Each bump moves the log price by about this many of its standard deviations at expiry.
_BUMP = 0.05
_SPOT_BUMPS = (1e-3, 0.05)
_LEAST_VOLATILITY_BUMP = 1e-3
_MOST_RATE_BUMP = 0.005
# As a share of the money unit: what rounding leaves in the difference of two means.
_ROUNDING = 2e-8

# Samples of the value of a deal as of a time near 0, always on the same random numbers.
Revalue = Callable[[Deal, float], FloatArray]


def run_count(deal: Deal) -> int:
    return 4 * deal.asset_count + 5


def bumped_greeks(simulated: Simulated, revalue: Revalue) -> Greeks:
    deal, scene, runs = simulated.deal, simulated.scene, itertools.count()

    def value(moved: Deal, start: float = 0.0) -> FloatArray:
        done = next(runs) / run_count(deal)
        with progress.portion(done, done + 1 / run_count(deal)):
            return revalue(moved, start)

    def quotient(difference: FloatArray, step: float) -> Estimate:
        """A sampled difference is also uncertain by its rounding."""
        estimate = Estimate.of(difference / step)
        rounding = _ROUNDING * scene.money_unit / step * (len(difference) > 1)
        return Estimate(value=estimate.value, std_error=math.hypot(estimate.std_error, rounding))

    base = value(deal)
    shares = np.clip(_BUMP * scene.volatilities * math.sqrt(deal.expiry), *_SPOT_BUMPS)
    deltas, gammas, vegas = [], [], []
    for asset, direction in enumerate(np.eye(deal.asset_count)):
        bump = shares[asset] * (deal.spots[asset] - scene.escrows[0])
        up, down = (value(replace(deal, spots=deal.spots + move * direction)) for move in (bump, -bump))
        deltas.append(quotient(up - down, 2 * bump))
        gammas.append(quotient(up - 2 * base + down, bump**2))
        higher, lower, step = _volatility_bumps(deal, direction)
        vegas.append(quotient(value(higher) - value(lower), step))
    rate = min(float(shares.max()) / max(deal.expiry, 1e-9), _MOST_RATE_BUMP)
    up, down = (value(replace(deal, curve=deal.curve.shifted(move))) for move in (rate, -rate))
    wait = _time_bump(simulated) if deal.expiry > 0 else 1.0
    is_basket = deal.asset_count > 1
    return Greeks(
        delta=deltas if is_basket else deltas[0],
        gamma=gammas if is_basket else gammas[0],
        vega=vegas if is_basket else vegas[0],
        theta=quotient(value(deal, wait) - value(deal, -wait), 2 * wait),
        rho=quotient(up - down, 2 * rate),
    )


def _volatility_bumps(deal: Deal, direction: FloatArray) -> tuple[Deal, Deal, float]:
    """Return two deals, and the step between their volatilities: under Heston, roots of the variance now."""
    market = deal.market
    volatility = (
        math.sqrt(market.variance) if isinstance(market, Heston) else float(deal.volatilities @ direction)
    )
    bump = max(_BUMP / 2 * volatility, _LEAST_VOLATILITY_BUMP)
    high, low = volatility + bump, max(volatility - bump, 0.0)

    def at(level: float) -> Deal:
        if isinstance(market, Heston):
            return replace(deal, market=market.model_copy(update={"variance": level**2}))
        return replace(deal, volatilities=np.where(direction, level, deal.volatilities))

    return at(high), at(low), high - low


def _time_bump(simulated: Simulated) -> float:
    """Return how far the present may move each way, while the contract's dates stay where they are."""
    deal = simulated.deal
    averaged = -deal.average_since if deal.average_since < 0 else math.inf
    return min(simulated.first_event / 4, _BUMP / 4 * deal.expiry, averaged / 2)
