"""How much more an American option can be worth than the same option on a grid of dates.

Whoever would exercise at τ can wait for the next date, at most Δ later and with no dividend between. Let the
payoff be the greatest of 0 and some linear terms Σcᵢ·Sᵢ − k. By Jensen's inequality, waiting loses at most

    Σ [cᵢ(1 − e^(−qᵢΔ))]⁺·Sᵢ(τ) + [−k(1 − e^(−fΔ))]⁺

for forward rates f. Discounted, Sᵢ(τ) has a mean of at most Sᵢ(0)·max(1, e^(−qᵢT)). For a put at r, q ≥ 0
that leaves K(1 − e^(−rΔ)), and for a call S(1 − e^(−qΔ)). A geometric mean is one lognormal asset. Other
payoffs are not convex, or depend on the path, and have no such proof.

Nothing is lost on a path that is never in the money, so on one lognormal asset the whole is multiplied by the
chance of reaching the strike.
"""

import math

import numpy as np
from scipy.special import log_ndtr

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.options.contracts import Call, FormulaPayoff, Put
from solvers.options.deal import Curve, Deal
from solvers.options.payoffs import underlying
from solvers.options.simulation.scene import Scene

# Below this standard deviation of the log price, rounding would spoil the chance of reaching the strike.
_LEAST_DEVIATION = 1e-3


def convex_payoff(deal: Deal) -> Put | Call:
    """Return the payoff if it has an allowance, and refuse it otherwise."""
    payoff = deal.payoff
    if deal.path_values is not None:
        reason = "your paths say nothing of the prices between their times"
    elif isinstance(payoff, FormulaPayoff):
        reason = "a formula may pay anything between two dates"
    elif deal.is_asian or (deal.asset_count > 1 and payoff.on == ("min" if payoff.sign > 0 else "max")):
        reason = f"no limit is proven on what a {payoff.type} on the `{payoff.on}` gains between two dates"
    else:
        return payoff
    raise InputError(
        f"Bounds on a grid of dates would not hold the American value: {reason}. Ask for `bermudan` dates.",
        "/option/exercise",
    )


def allowance(deal: Deal, scene: Scene, step: float, price: float) -> float:
    """Return the most that dates `step` apart can cost, if the option on them is worth at most `price`."""
    payoff = convex_payoff(deal)
    spots, yields = deal.spots, deal.yields
    weights = np.array(payoff.weights or np.full(len(spots), 1 / len(spots) if payoff.on == "mean" else 1.0))
    if payoff.on == "geometric_mean" and len(spots) > 1:
        spots, yields, weights = (
            underlying(payoff, spots[None]),
            np.array([scene.geometric_law[1]]),
            np.ones(1),
        )
    forwards = _extreme_forwards(deal.curve, deal.expiry)
    most_discount = math.exp(max(-forwards.min(), 0.0) * deal.expiry)
    on_cash = most_discount * float(
        np.maximum(payoff.sign * payoff.strike * np.expm1(-forwards * step), 0).max()
    )
    rates = np.maximum(-payoff.sign * weights * np.expm1(-yields * step), 0.0)
    on_assets = float(rates @ (spots * np.maximum(np.exp(-yields * deal.expiry), 1.0)))
    if payoff.on == "max" and payoff.sign > 0 and rates.max() < 1:
        # Only the leader counts, and its price at exercise is the strike plus the payoff.
        by_leader = rates.max() * (most_discount * payoff.strike + price + on_cash) / (1 - rates.max())
        on_assets = min(on_assets, float(by_leader))
    if len(spots) > 1 or payoff.weights or scene.model != "lognormal" or scene.has_dividends:
        return on_cash + on_assets
    distance = payoff.sign * math.log(max(payoff.strike / spots[0], 1e-300))
    volatility = scene.geometric_law[0]
    # The most drift towards the strike at any time, whether cash or the asset is the numeraire.
    drift = float((payoff.sign * (forwards - yields[0])).max()) + volatility**2 / 2
    reached = _chance_of_reaching(distance, drift * deal.expiry, volatility * math.sqrt(deal.expiry))
    return reached * (on_cash + on_assets)


def _chance_of_reaching(distance: float, drift: float, deviation: float) -> float:
    """Return the chance that a Brownian motion, which ends with this mean and deviation, ever rises so far.

    By reflection it is Φ((m − d)/v) + e^(2md/v²)·Φ((−m − d)/v).
    """
    if distance <= 0 or deviation < _LEAST_DEVIATION:
        return 1.0
    beyond = log_ndtr((drift - distance) / deviation)
    returned = 2 * drift * distance / deviation**2 + log_ndtr(-(drift + distance) / deviation)
    return min(math.exp(beyond) + math.exp(returned), 1.0)


def _extreme_forwards(curve: Curve, expiry: float) -> FloatArray:
    """Return the forward rates r + t·r′ at both ends of each piece of the curve: they are linear between."""
    times = np.union1d([0.0, expiry], curve.times[curve.times < expiry])
    rates = np.interp(times, curve.times, curve.rates)
    slopes = np.diff(rates) / np.diff(times)
    return np.concatenate([rates[:-1] + times[:-1] * slopes, rates[1:] + times[1:] * slopes])
