"""American puts of strike 1, by the integral equation of their exercise boundary.

With τ years left the boundary is B(τ), and the put is worth the European one plus the premium

    ∫₀ᵀ r·e^(−rs)·Φ(−d₋) − qS·e^(−qs)·Φ(−d₊) ds,   d± = [ln(S/B(T − s)) + (r − q)s]/(σ√s) ± σ√s/2.

At S = B(τ) the value matches 1 − S, and so does its slope. Each condition can be written B = N/D and
iterated (Andersen, Lake and Offengenden, 2016). The slope's form converges fast but oscillates under
a strong drift, and the value's is stable but slow, so the value's is added in with a weight that grows
with the drift. The boundary is held as a Chebyshev series for ln²(B/B(0)) in √τ, which is nearly linear.

The innermost loops run across the options of a tile, so that they vectorise.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import roots_legendre

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel
from solvers.core.vector_math import elementwise, exp, log, normal_cdf, normal_pdf

# Options in a tile, and in a vector register.
_TILE, _LANES = 64, 8
# Past this stiffness the boundary has settled at the perpetual option's, and is not solved further.
_SETTLED = 5.0
_VALUE_MATCHING_WEIGHT = 0.75
_TINY = 1e-200

# The rows of a tile of options: those of `Puts`, the horizon H, ln B(0), the perpetual boundary,
# the weight of value matching, and σ√H with its inverse (divisions would set the loops' pace).
_SPOT, _RATE, _YIELD, _VOLATILITY, _EXPIRY = range(5)
_HORIZON, _LOG_CEILING, _FLOOR, _WEIGHT, _SPREAD, _INVERSE_SPREAD = range(5, 11)


class Scheme(NamedTuple):
    """How finely to solve, and the greatest stiffness at which the error stays near 3e-7 of the strike."""

    stiffness: float
    degree: int
    # Quadrature points and iterations: rough ones serve until the boundary is nearly found.
    stages: tuple[tuple[int, int], ...]
    premium_points: int


SCHEMES = (
    Scheme(1.0, 8, ((4, 4), (8, 2)), 32),
    Scheme(3.0, 12, ((6, 4), (12, 3)), 48),
    Scheme(16.0, 16, ((16, 10),), 128),
    Scheme(1000.0, 20, ((20, 12),), 1024),
)


class Puts(NamedTuple):
    """Puts of strike 1 with one exercise boundary: r > 0, or r = 0 and q < 0."""

    spots: FloatArray
    rates: FloatArray
    yields: FloatArray
    volatilities: FloatArray
    expiries: FloatArray

    def take(self, rows: Any) -> "Puts":
        return Puts(*(column[rows] for column in self))

    def drifts(self) -> FloatArray:
        """Return the drift of the log price, in units of its volatility."""
        return (self.rates - self.yields) / self.volatilities - self.volatilities / 2

    def settling_speeds(self) -> FloatArray:
        """Return λ: the boundary nears its limit as e^(−λ²τ/2). The stiffness is λ√T."""
        return np.sqrt(self.drifts() ** 2 + 2 * self.rates) + 1e-100

    def horizons(self) -> FloatArray:
        return np.minimum(self.expiries, (_SETTLED / self.settling_speeds()) ** 2)

    def log_ceilings(self) -> FloatArray:
        """Return ln B(0), which is ln min(1, r/q)."""
        return np.log((self.rates + _TINY) / (np.maximum(self.rates, self.yields) + _TINY))


class Premiums(NamedTuple):
    """The early-exercise premium and its derivatives in the spot, which hold above the boundary."""

    values: FloatArray
    deltas: FloatArray
    gammas: FloatArray
    boundaries: FloatArray


def premiums(puts: Puts, scheme: Scheme) -> Premiums:
    tiles = _tiles(puts)
    found = np.zeros((len(tiles), 4, tiles.shape[2]))
    _integrate_premiums(tiles, _boundary_series(tiles, scheme), *quadrature(scheme.premium_points), found)
    return Premiums(*found.transpose(1, 0, 2).reshape(4, -1)[:, : len(puts.spots)])


def boundary_series(put: Puts, scheme: Scheme) -> FloatArray:
    """Return the Chebyshev series of one put's boundary, for `boundary_at`."""
    return _boundary_series(_tiles(put), scheme)[0, :, 0]


def boundary_at(put: Puts, series: FloatArray, time_left: FloatArray) -> FloatArray:
    positions = 2 * np.sqrt(np.clip(time_left / put.horizons(), 0, 1)) - 1
    squares = np.where(time_left > 0, chebyshev.chebval(positions, series), 0.0)
    return np.exp(put.log_ceilings() - np.sqrt(np.maximum(squares, 0.0)))


@cache
def quadrature(count: int) -> tuple[FloatArray, FloatArray]:
    """Return points and weights on (0, 1): Gauss-Legendre in y, with s = sin²(πy/2).

    The substitution removes the square roots that the integrands have at both ends.
    """
    points, weights = roots_legendre(count)
    angles = (points + 1) * np.pi / 4
    return np.sin(angles) ** 2, weights * np.sin(2 * angles) * np.pi / 4


@elementwise
def premium_rate(spot: Any, rate: Any, carry: Any, lag: Any, d_plus: Any, deviation: Any) -> Any:
    """Return the premium's integrand: interest earned less yield forgone, where the put is exercised."""
    earned = rate * exp(-rate * lag) * normal_cdf(deviation - d_plus)
    return earned - carry * spot * exp(-carry * lag) * normal_cdf(-d_plus)


def _tiles(puts: Puts) -> FloatArray:
    """Lay the options out as [tile, row, option], filling the last tile with copies."""
    exponents = (puts.drifts() + puts.settling_speeds()) / puts.volatilities
    horizons, floors = puts.horizons(), exponents / (1 + exponents)
    weights = _VALUE_MATCHING_WEIGHT * np.maximum(puts.rates - puts.yields, 0.0) / puts.volatilities**2
    spreads = puts.volatilities * np.sqrt(horizons)
    rows = np.array([*puts, horizons, puts.log_ceilings(), floors, weights, spreads, 1 / spreads])
    count = rows.shape[1]
    width = min(count + -count % _LANES, _TILE)
    filled = np.concatenate([rows, rows[:, :1].repeat(-count % width, axis=1)], axis=1)
    return np.ascontiguousarray(filled.reshape(len(rows), -1, width).transpose(1, 0, 2))


@cache
def _collocation(degree: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes in √(τ/horizon), and the matrix from values there to a series that is 0 at τ = 0."""
    positions = chebyshev.chebpts2(degree + 1)
    fit = np.linalg.inv(chebyshev.chebvander(positions, degree))
    return (positions[1:] + 1) / 2, np.ascontiguousarray(fit[:, 1:])


def _boundary_series(tiles: FloatArray, scheme: Scheme) -> FloatArray:
    nodes, fit = _collocation(scheme.degree)
    depths = np.empty((len(tiles), scheme.degree, tiles.shape[2]))
    series = np.empty((len(tiles), scheme.degree + 1, tiles.shape[2]))
    _guess_depths(tiles, nodes, depths)
    for points, iterations in scheme.stages:
        _refine_depths(tiles, nodes, fit, *quadrature(points), iterations, depths, series)
    return series


@inline
def _fit_series(depths: FloatArray, fit: FloatArray, series: FloatArray) -> None:
    for order in range(len(series)):
        for i in range(series.shape[1]):
            series[order, i] = 0.0
        for node in range(len(depths)):
            weight = fit[order, node]
            for i in range(series.shape[1]):
                series[order, i] += weight * depths[node, i] * depths[node, i]


@inline
def _sum_series(series: FloatArray, positions: FloatArray, depths: FloatArray, scratch: FloatArray) -> None:
    """Set `depths` to ln(B(0)/B) at `positions` in [−1, 1], by Clenshaw's recurrence."""
    for i in range(len(depths)):
        depths[i] = 0.0
        scratch[i] = 0.0
    # Degrees are multiples of 4, and four orders a pass keep the recurrence in registers.
    for group in range(len(series) // 4):
        top = len(series) - 1 - 4 * group
        first, second, third, fourth = series[top], series[top - 1], series[top - 2], series[top - 3]
        for i in range(len(depths)):
            twice = 2 * positions[i]
            odd = first[i] + twice * depths[i] - scratch[i]
            even = second[i] + twice * odd - depths[i]
            odd = third[i] + twice * even - odd
            depths[i] = fourth[i] + twice * odd - even
            scratch[i] = odd
    for i in range(len(depths)):
        depths[i] = math.sqrt(max(series[0, i] + positions[i] * depths[i] - scratch[i], 0.0))


@inline
def _terms(tile: FloatArray, i: int, log_ratio: float, root_share: float) -> tuple[float, float]:
    """Return the integrands of N and D at s = H·root_share², less their factors r and q:

    e^(−rs)·[φ(d₋)/(σ√s) + w·Φ(d₋)] and e^(−qs)·[φ(d₊)/(σ√s) + (1 + w)·Φ(d₊)].
    At a negative yield Φ(d₊) − 1 replaces Φ(d₊), which would cancel badly; the 1s add up to 1 + w.
    """
    rate, carry, weight = tile[_RATE, i], tile[_YIELD, i], tile[_WEIGHT, i]
    lag = tile[_HORIZON, i] * (root_share * root_share)
    deviation = tile[_SPREAD, i] * root_share
    inverse = tile[_INVERSE_SPREAD, i] * (1 / root_share)
    d_plus = (log_ratio + (rate - carry) * lag) * inverse + 0.5 * deviation
    d_minus = d_plus - deviation
    side = -1.0 if carry < 0 else 1.0
    above = normal_pdf(d_minus) * inverse + weight * normal_cdf(d_minus)
    below = normal_pdf(side * d_plus) * inverse + (1 + weight) * side * normal_cdf(side * d_plus)
    return exp(-rate * lag) * above, exp(-carry * lag) * below


@kernel()
def _guess_depths(tiles: FloatArray, nodes: FloatArray, depths: FloatArray) -> None:
    """Start from a boundary that falls from B(0) to the perpetual one.

    At first it falls as σ√τ·√ln(σ²/8πr²τ), as it does near expiry when there is no yield.
    """
    for index in range(len(tiles)):
        tile = tiles[index]
        for node in range(len(nodes)):
            for i in range(tile.shape[1]):
                room = min(max(1 - tile[_FLOOR, i] * exp(-tile[_LOG_CEILING, i]), 1e-12), 1.0)
                deviation = tile[_SPREAD, i] * nodes[node]
                gain = max(tile[_RATE, i], abs(tile[_RATE, i] - tile[_YIELD, i]))
                earned = gain * tile[_HORIZON, i] * nodes[node] * nodes[node]
                steepness = math.sqrt(max(-2 * log(5 * earned / deviation), 4.0))
                depths[index, node, i] = -log(1 - room + room * exp(-steepness * deviation / room))


@kernel(allocates=True)
def _refine_depths(
    tiles: FloatArray,
    nodes: FloatArray,
    fit: FloatArray,
    shares: FloatArray,
    weights: FloatArray,
    iterations: int,
    all_depths: FloatArray,
    all_series: FloatArray,
) -> None:
    """Iterate B ← N/D on the depths ln(B(0)/B) at the nodes, and leave their series too."""
    width = tiles.shape[2]
    work = np.empty((5, width))
    positions, earlier, scratch, numerators, denominators = work[0], work[1], work[2], work[3], work[4]
    for index in range(len(tiles)):
        tile, series = tiles[index], all_series[index]
        for _ in range(iterations):
            _fit_series(all_depths[index], fit, series)
            for node in range(len(nodes)):
                root, depths = nodes[node], all_depths[index, node]
                for i in range(width):
                    numerators[i], denominators[i] = _terms(tile, i, tile[_LOG_CEILING, i] - depths[i], root)
                for point in range(len(shares)):
                    positions[:] = 2 * root * math.sqrt(1 - shares[point]) - 1
                    _sum_series(series, positions, earlier, scratch)
                    root_share, span = root * math.sqrt(shares[point]), root * root * weights[point]
                    for i in range(width):
                        above, below = _terms(tile, i, earlier[i] - depths[i], root_share)
                        numerators[i] += span * tile[_HORIZON, i] * tile[_RATE, i] * above
                        denominators[i] += span * tile[_HORIZON, i] * tile[_YIELD, i] * below
                for i in range(width):
                    denominator = denominators[i] + (1 + tile[_WEIGHT, i] if tile[_YIELD, i] < 0 else 0.0)
                    boundary = max(numerators[i] / max(denominator, _TINY), _TINY)
                    depths[i] = max(tile[_LOG_CEILING, i] - log(boundary), 0.0)
        _fit_series(all_depths[index], fit, series)


@kernel(allocates=True)
def _integrate_premiums(
    tiles: FloatArray, all_series: FloatArray, shares: FloatArray, weights: FloatArray, found: FloatArray
) -> None:
    """Fill the rows of `Premiums`.

    At a small distance x above the boundary, gamma's integrand has a spike x·φ(x/σ√s)/(σ·s^1.5) that
    no fixed points resolve. It is taken out, and its integral 2Φ(−x/σ√T) put back.
    """
    width = tiles.shape[2]
    work = np.empty((9, width))
    positions, depths, scratch, heights, distances = work[0], work[1], work[2], work[3], work[4]
    values, deltas, gammas, spikes = work[5], work[6], work[7], work[8]
    for index in range(len(tiles)):
        tile, series = tiles[index], all_series[index]
        work[:] = 0.0
        positions[:] = 1.0
        _sum_series(series, positions, depths, scratch)
        for i in range(width):
            heights[i] = log(tile[_SPOT, i]) - tile[_LOG_CEILING, i]
            distances[i] = heights[i] + depths[i]
            found[index, 3, i] = exp(tile[_LOG_CEILING, i] - depths[i])
        for point in range(len(shares)):
            share, weight = shares[point], weights[point]
            for i in range(width):
                positions[i] = 2 * math.sqrt(min(tile[_EXPIRY, i] * (1 - share) / tile[_HORIZON, i], 1.0)) - 1
            _sum_series(series, positions, depths, scratch)
            for i in range(width):
                rate, carry = tile[_RATE, i], tile[_YIELD, i]
                lag = tile[_EXPIRY, i] * share
                deviation = tile[_VOLATILITY, i] * math.sqrt(lag)
                d_plus = (heights[i] + depths[i] + (rate - carry) * lag) / deviation + 0.5 * deviation
                gain = rate * exp(depths[i] - tile[_LOG_CEILING, i]) - carry
                held = exp(-carry * lag)
                density = held * normal_pdf(-d_plus) / deviation
                distance = distances[i] / deviation
                values[i] += weight * premium_rate(tile[_SPOT, i], rate, carry, lag, d_plus, deviation)
                deltas[i] -= weight * (carry * held * normal_cdf(-d_plus) + gain * density)
                gammas[i] += weight * density * (carry + gain * d_plus / deviation)
                spikes[i] += weight * distance * normal_pdf(distance) / share
        for i in range(width):
            expiry, volatility = tile[_EXPIRY, i], tile[_VOLATILITY, i]
            gain = tile[_RATE, i] / found[index, 3, i] - tile[_YIELD, i]
            missed = 2 * normal_cdf(-distances[i] / (volatility * math.sqrt(expiry))) - spikes[i]
            found[index, 0, i] = expiry * values[i]
            found[index, 1, i] = expiry * deltas[i]
            found[index, 2, i] = (expiry * gammas[i] + gain * missed / volatility**2) / tile[_SPOT, i]
