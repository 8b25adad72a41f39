"""Greeks by central differences on common random numbers, with the exercise rule held fixed.

A good rule is near a maximum, so holding it fixed changes nothing to first order; and the martingale
control leaves little noise in the paths whose decision a bump happens to flip.
"""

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

# Samples of the value of a deal as of a time near 0, always on the same random numbers.
Revalue = Callable[[Deal, float], FloatArray]


def run_count(deal: Deal) -> int:
    return 4 * deal.asset_count + 5


def bumped_greeks(simulated: Simulated, revalue: Revalue) -> Greeks:
    deal, scene = simulated.deal, simulated.scene
    base = revalue(deal, 0.0)
    shares = np.clip(_BUMP * scene.volatilities * math.sqrt(deal.expiry), *_SPOT_BUMPS)
    deltas, gammas, vegas = [], [], []
    for asset, direction in enumerate(np.eye(deal.asset_count)):
        with progress.portion(asset / deal.asset_count, (asset + 1) / deal.asset_count):
            bump = shares[asset] * (deal.spots[asset] - scene.escrows[0])
            up, down = (
                revalue(replace(deal, spots=deal.spots + move * direction), 0.0) for move in (bump, -bump)
            )
            deltas.append(Estimate.of((up - down) / (2 * bump)))
            gammas.append(Estimate.of((up - 2 * base + down) / bump**2))
            vegas.append(_vega(deal, asset, revalue))
    rate = min(float(shares.max()) / max(deal.expiry, 1e-9), _MOST_RATE_BUMP)
    up, down = (revalue(replace(deal, curve=deal.curve.shifted(move)), 0.0) for move in (rate, -rate))
    is_basket = deal.asset_count > 1
    return Greeks(
        delta=deltas if is_basket else deltas[0],
        gamma=gammas if is_basket else gammas[0],
        vega=vegas if is_basket else vegas[0],
        theta=_theta(simulated, revalue),
        rho=Estimate.of((up - down) / (2 * rate)),
    )


def _vega(deal: Deal, asset: int, revalue: Revalue) -> Estimate:
    """Under Heston, the volatility is the square root of the variance now."""
    market = deal.market
    volatility = math.sqrt(market.variance) if isinstance(market, Heston) else deal.volatilities[asset]
    bump = max(_BUMP / 2 * volatility, _LEAST_VOLATILITY_BUMP)

    def value_at(level: float) -> FloatArray:
        if isinstance(market, Heston):
            return revalue(replace(deal, market=market.model_copy(update={"variance": level**2})), 0.0)
        volatilities = np.where(np.arange(deal.asset_count) == asset, level, deal.volatilities)
        return revalue(replace(deal, volatilities=volatilities), 0.0)

    high, low = volatility + bump, max(volatility - bump, 0.0)
    return Estimate.of((value_at(high) - value_at(low)) / (high - low))


def _theta(simulated: Simulated, revalue: Revalue) -> Estimate:
    """Move the present a little each way, while the contract's dates stay where they are."""
    deal = simulated.deal
    if deal.expiry == 0:
        return Estimate(value=0.0, std_error=0.0)
    averaged = -deal.average_since if deal.average_since < 0 else math.inf
    bump = min(simulated.first_event / 4, _BUMP / 4 * deal.expiry, averaged / 2)
    return Estimate.of((revalue(deal, bump) - revalue(deal, -bump)) / (2 * bump))
