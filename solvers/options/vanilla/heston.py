"""European puts and calls under Heston, from the characteristic function φ of ln(S/F).

By Lewis's formula, E min(S, K) = √(FK)/π · Re ∫ exp(iuω)·φ(u − i/2)/(u² + 1/4) du over u > 0, with
ω = ln(F/K). As Andersen and Lake propose, the path of u is tilted so that the integrand decays and does not
oscillate, and the rule is double exponential. Each Greek puts a factor under the same integral.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel
from solvers.markets import Heston
from solvers.markets.fields import LEAST_PRICE
from solvers.options.deal import Deal
from solvers.options.payoffs import plain_payoff

# The paths to choose from. A steeper one would decay faster, and might cross a branch cut.
_DIRECTIONS = tuple(cmath.exp(1j * math.pi / 12 * tilt) for tilt in (0, 1, -1))
# The rule's variable runs over ± the first, where the integrand is below rounding. Its step then halves.
_REACH, _FIRST_STEP, _MOST_HALVINGS = 3.75, 1 / 8, 9
_MOST_GROWTH = 300.0  # In the forward's logarithm, so that it cannot overflow.
_PRECISION = 1e-12  # Of √(FK).
_LEAST_VOL_OF_VOL, _LEAST_VARIANCE = 1e-8, 1e-16  # The formulas divide by these.


class _Integrand(NamedTuple):
    moneyness: float
    expiry: float
    variance: float
    mean_reversion: float
    long_run_variance: float
    vol_of_vol: float
    correlation: float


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
    speed, level = market.mean_reversion, market.long_run_variance
    model = variance, speed, level, max(market.vol_of_vol, _LEAST_VOL_OF_VOL), market.correlation
    integrand = _Integrand(math.log(forward / strike), float(expiry), *map(float, model))
    mean_variance = max(variance, level * min(speed * expiry, 1), _LEAST_VARIANCE)
    sums, error = _integrate(integrand, min(1 / math.sqrt(mean_variance * expiry), 1e4))
    size = math.sqrt(forward * strike)
    found = -size * sums
    found[:3] += forward if sign > 0 else np.array([strike, 0, 0])
    found[0] = max(found[0], sign * (forward - strike), 0.0)
    return found, size * (error + _PRECISION)


@kernel(allocates=True, reorder=False)
def _integrate(integrand: _Integrand, scale: float) -> tuple[FloatArray, float]:
    """Return the five integrals, on the path where gamma's terms are least, and the first one's error."""
    step, trials = _FIRST_STEP, np.zeros((len(_DIRECTIONS), 5))
    best, least_size = 0, math.inf
    for trial, direction in enumerate(_DIRECTIONS):
        size = _add_terms(integrand, scale * direction, -_REACH, step, trials[trial])
        if size < least_size:
            best, least_size = trial, size
    sums, error = trials[best], math.inf
    for _ in range(_MOST_HALVINGS):
        earlier = step * sums[0]
        _add_terms(integrand, scale * _DIRECTIONS[best], step / 2 - _REACH, step, sums)
        step /= 2
        error = abs(step * sums[0] - earlier)
        if error <= _PRECISION:
            break
    return step * sums, error


@kernel(reorder=False)
def _add_terms(integrand: _Integrand, unit: complex, first: float, step: float, sums: FloatArray) -> float:
    """Add to `sums` the rule's terms at every `step` from `first` on. Return the total size of gamma's."""
    size = 0.0
    for index in range(int((_REACH - first) / step) + 1):
        node = first + index * step
        point = unit * math.exp(math.pi / 2 * math.sinh(node))
        exponent, by_variance, by_expiry = _exponent(integrand, point - 0.5j)
        term = cmath.exp(exponent + 1j * point * integrand.moneyness) / (point * point + 0.25)
        term *= point * (math.cosh(node) / 2)
        by_forward = 0.5 + 1j * point
        for order, factor in enumerate((1 + 0j, by_forward, by_forward * by_forward, by_variance, by_expiry)):
            sums[order] += (term * factor).real
        size += abs(term * by_forward * by_forward)
    return size


@inline
def _exponent(integrand: _Integrand, point: complex) -> tuple[complex, complex, complex]:
    """Return ln φ = A + B·v, and its derivatives in v and in the expiry. Nothing cancels as ξ goes to 0."""
    _, expiry, variance, speed, long_run_variance, vol_of_vol, correlation = integrand
    spread, pull = vol_of_vol**2, speed * long_run_variance
    damping, square = speed - 1j * correlation * vol_of_vol * point, point * (point + 1j)
    # The terms in u² cancel at a correlation of ±1, so they are gathered first.
    linear = 1j * (spread - 2 * speed * correlation * vol_of_vol)
    root = cmath.sqrt(speed**2 + point * (linear + spread * (1 - correlation**2) * point))
    is_aligned = (damping * root.conjugate()).real >= 0
    limit = -square / (damping + root) if is_aligned else (damping - root) / spread
    decay, decay_less_one = _exp_and_expm1(-root * expiry)
    memory = decay_less_one / (2 * root)
    ratio = -spread * limit * memory
    slope = square * memory / (1 + ratio)
    slope_rate = -square / 2 * decay / ((1 + ratio) * (1 + ratio))
    level = pull * (limit * expiry - 2 / spread * _log1p(ratio))
    return level + slope * variance, slope, pull * slope + slope_rate * variance


# numba's own complex expm1 and log1p lose their digits near 0.


@inline
def _exp_and_expm1(z: complex) -> tuple[complex, complex]:
    power = cmath.exp(z)
    return power, complex(math.expm1(z.real) * math.cos(z.imag) - 2 * math.sin(z.imag / 2) ** 2, power.imag)


@inline
def _log1p(z: complex) -> complex:
    if abs(z) > 0.5:
        return cmath.log(1 + z)
    return complex(math.log1p(z.real * (2 + z.real) + z.imag**2) / 2, math.atan2(z.imag, 1 + z.real))
