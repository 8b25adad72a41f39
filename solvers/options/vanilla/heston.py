"""European puts and calls under Heston, from the characteristic function φ of ln(S/F).

By Lewis's formula, E min(S, K) = √(FK)/π · Re ∫ exp(iuω)·φ(u − i/2)/(u² + 1/4) du over u > 0, with
ω = ln(F/K). As Andersen and Lake propose, the path of u is tilted so that the integrand decays and does not
oscillate, and the rule is double exponential. Each Greek puts a factor under the same integral.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import expm1, log1p

from solvers.core.arrays import FloatArray
from solvers.markets import Heston
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.payoffs import plain_payoff

ComplexArray = NDArray[np.complex128]

# The paths to choose from. A steeper one would decay faster, and might cross a branch cut.
_DIRECTIONS = np.exp(1j * np.pi / 12 * np.array([0, 1, -1]))
# The rule's variable runs over ± the first, where the integrand is below rounding. Its step then halves.
_REACH, _FIRST_STEP, _MOST_HALVINGS = 3.75, 1 / 8, 9
_MOST_GROWTH = 300.0  # In the forward's logarithm, so that it cannot overflow.
_PRECISION = 1e-12  # Of √(FK).
_LEAST_VOL_OF_VOL, _LEAST_VARIANCE = 1e-8, 1e-16  # The formulas divide by these.


def applies(deal: Deal) -> bool:
    payoff = plain_payoff(deal)
    has_payoff = payoff is not None and payoff.strike >= LEAST_PRICE
    is_plain = has_payoff and deal.is_european and not len(deal.dividends)
    return isinstance(deal.market, Heston) and is_plain and not deal.is_expiring


def measures(deal: Deal, spot: float, variance: float, time: float = 0.0) -> tuple[FloatArray, float]:
    """Return the price and its Greeks, in the order of `closed_form`, and the price's error.

    Theta is that of now, whatever the `time`.
    """
    payoff, left = plain_payoff(deal), deal.expiry - time
    assert isinstance(deal.market, Heston) and payoff is not None
    interest = deal.curve.interest(deal.expiry) - deal.curve.interest(time)
    forward = spot * math.exp(
        np.clip(deal.growths(deal.expiry) - deal.growths(time), -_MOST_GROWTH, _MOST_GROWTH)
    )
    found, error = _undiscounted(deal.market, payoff.sign, payoff.strike, forward, variance, left)
    price, slope, bend, by_variance, by_expiry = math.exp(-interest) * found
    rate, dividend_yield = deal.curve.zero_rates(0.0), deal.yield_curves[0].zero_rates(0.0)
    theta = rate * price - (rate - dividend_yield) * slope - by_expiry
    greeks = slope / spot, (bend - slope) / spot**2, 2 * math.sqrt(variance) * by_variance, theta
    rho = left * (slope * (not deal.is_futures) - price)
    return np.array([price, *greeks, rho]), math.exp(-interest) * error


def _undiscounted(
    market: Heston, sign: float, strike: float, forward: float, variance: float, expiry: float
) -> tuple[FloatArray, float]:
    """Return the value and its derivatives in ln F (two), the variance and the expiry; and its error."""
    moneyness = math.log(forward / strike)
    mean_variance = max(variance, market.long_run_variance * min(market.mean_reversion * expiry, 1))
    scale = min(1 / math.sqrt(max(mean_variance, _LEAST_VARIANCE) * expiry), 1e4)

    def terms(nodes: FloatArray, direction: complex | ComplexArray) -> ComplexArray:
        points = direction * scale * np.exp(np.pi / 2 * np.sinh(nodes))
        exponent, by_variance, by_expiry = _exponent(market, points - 0.5j, variance, expiry)
        own = np.exp(exponent + 1j * points * moneyness) / (points**2 + 0.25) * points * np.cosh(nodes) / 2
        by_forward = 0.5 + 1j * points
        return np.array([own, own * by_forward, own * by_forward**2, own * by_variance, own * by_expiry])

    step = _FIRST_STEP
    nodes = np.arange(-_REACH, _REACH + step / 2, step)
    with np.errstate(all="ignore"):
        trials = terms(nodes, _DIRECTIONS[:, None])
        best = int(np.nan_to_num(np.abs(trials[2]).sum(axis=1), nan=np.inf).argmin())
        sums, error = step * trials[:, best].real.sum(axis=1), math.inf
        for _ in range(_MOST_HALVINGS):
            middles = np.arange(step / 2 - _REACH, _REACH, step)
            step, earlier = step / 2, sums
            sums = earlier / 2 + step * terms(middles, _DIRECTIONS[best]).real.sum(axis=1)
            if (error := abs(sums[0] - earlier[0])) <= _PRECISION:
                break
    size = math.sqrt(forward * strike)
    found = -size * sums
    found[:3] += forward if sign > 0 else np.array([strike, 0, 0])
    found[0] = max(found[0], sign * (forward - strike), 0.0)
    return found, size * (error + _PRECISION)


def _exponent(
    market: Heston, points: ComplexArray, variance: float, expiry: float
) -> tuple[ComplexArray, ComplexArray, ComplexArray]:
    """Return ln φ = A + B·v, and its derivatives in v and in the expiry. Nothing cancels as ξ goes to 0."""
    speed, spread = market.mean_reversion, max(market.vol_of_vol, _LEAST_VOL_OF_VOL) ** 2
    damping, square = speed - 1j * market.correlation * math.sqrt(spread) * points, points * (points + 1j)
    # The terms in u² cancel at a correlation of ±1, so they are gathered first.
    linear = 1j * (spread - 2 * speed * market.correlation * math.sqrt(spread))
    root = np.sqrt(speed**2 + points * (linear + spread * (1 - market.correlation**2) * points))
    limit = np.where((damping * root.conj()).real >= 0, -square / (damping + root), (damping - root) / spread)
    memory = expm1(-root * expiry) / (2 * root)
    ratio, pull = -spread * limit * memory, speed * market.long_run_variance
    slope = square * memory / (1 + ratio)
    slope_rate = -square / 2 * np.exp(-root * expiry) / (1 + ratio) ** 2
    level = pull * (limit * expiry - 2 / spread * log1p(ratio))
    return level + slope * variance, slope, pull * slope + slope_rate * variance
