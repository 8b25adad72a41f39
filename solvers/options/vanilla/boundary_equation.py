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
from solvers.core.threads import blocks, parallel_map
from solvers.core.vector_math import elementwise, exp, log, normal_cdf, normal_pdf

_TILE = 64
_TILES_PER_CALL = 16
# Past this stiffness the boundary has settled at the perpetual option's, and is not solved further.
_SETTLED = 5.0
_VALUE_MATCHING_WEIGHT = 0.75
_TINY = 1e-200

# The rows of a tile of options.
_SPOT, _RATE, _YIELD, _VOLATILITY, _EXPIRY, _HORIZON, _LOG_CEILING, _FLOOR = range(8)


class Scheme(NamedTuple):
    """How finely to solve, and the greatest stiffness at which the error stays near 3e-7 of the strike."""

    stiffness: float
    degree: int
    iterations: int
    boundary_points: int
    premium_points: int


SCHEMES = (
    Scheme(1.0, 8, 5, 8, 32),
    Scheme(3.0, 12, 8, 12, 48),
    Scheme(16.0, 16, 10, 16, 128),
    Scheme(1000.0, 20, 12, 20, 1024),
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
    shares, weights = quadrature(scheme.premium_points)

    def solve(part: slice) -> None:
        _integrate_premiums(tiles[part], _boundary_series(tiles[part], scheme), shares, weights, found[part])

    parallel_map(solve, blocks(len(tiles), _TILES_PER_CALL))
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
    rows = np.array([*puts, puts.horizons(), puts.log_ceilings(), exponents / (1 + exponents)])
    count = rows.shape[1]
    width = min(count, _TILE)
    filled = np.concatenate([rows, rows[:, : -count % width]], axis=1)
    return np.ascontiguousarray(filled.reshape(len(rows), -1, width).transpose(1, 0, 2))


@cache
def _collocation(degree: int) -> tuple[FloatArray, FloatArray]:
    """Return the nodes in √(τ/horizon), and the matrix from values there to a series that is 0 at τ = 0."""
    positions = chebyshev.chebpts2(degree + 1)
    fit = np.linalg.inv(chebyshev.chebvander(positions, degree))
    return (positions[1:] + 1) / 2, np.ascontiguousarray(fit[:, 1:])


def _boundary_series(tiles: FloatArray, scheme: Scheme) -> FloatArray:
    series = np.empty((len(tiles), scheme.degree + 1, tiles.shape[2]))
    nodes, fit = _collocation(scheme.degree)
    _solve_boundaries(tiles, nodes, fit, *quadrature(scheme.boundary_points), scheme.iterations, series)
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
    for order in range(len(series) - 1, 0, -1):
        for i in range(len(depths)):
            newest = series[order, i] + 2 * positions[i] * depths[i] - scratch[i]
            scratch[i] = depths[i]
            depths[i] = newest
    for i in range(len(depths)):
        depths[i] = math.sqrt(max(series[0, i] + positions[i] * depths[i] - scratch[i], 0.0))


@inline
def _value_matching_weight(rate: float, carry: float, volatility: float) -> float:
    return _VALUE_MATCHING_WEIGHT * max(rate - carry, 0.0) / (volatility * volatility)


@inline
def _terms(tile: FloatArray, i: int, log_ratio: float, root_lag: float) -> tuple[float, float]:
    """Return the integrands of N and D, less their factors r and q, where w weighs value matching:

    e^(−rs)·[φ(d₋)/(σ√s) + w·Φ(d₋)] and e^(−qs)·[φ(d₊)/(σ√s) + (1 + w)·Φ(d₊)].
    At a negative yield Φ(d₊) − 1 replaces Φ(d₊), which would cancel badly; the 1s add up to 1 + w.
    """
    rate, carry, volatility = tile[_RATE, i], tile[_YIELD, i], tile[_VOLATILITY, i]
    weight = _value_matching_weight(rate, carry, volatility)
    lag = root_lag * root_lag
    deviation = volatility * root_lag
    d_plus = (log_ratio + (rate - carry) * lag) / deviation + 0.5 * deviation
    d_minus = d_plus - deviation
    side = -1.0 if carry < 0 else 1.0
    above = normal_pdf(d_minus) / deviation + weight * normal_cdf(d_minus)
    below = normal_pdf(side * d_plus) / deviation + (1 + weight) * side * normal_cdf(side * d_plus)
    return exp(-rate * lag) * above, exp(-carry * lag) * below


@kernel(allocates=True)
def _solve_boundaries(
    tiles: FloatArray,
    nodes: FloatArray,
    fit: FloatArray,
    shares: FloatArray,
    weights: FloatArray,
    iterations: int,
    all_series: FloatArray,
) -> None:
    """Iterate B ← N/D at every node, from a curve that falls from B(0) to the perpetual boundary."""
    width = tiles.shape[2]
    depths = np.empty((len(nodes), width))
    work = np.empty((6, width))
    root_horizons, positions, earlier, scratch = work[0], work[1], work[2], work[3]
    numerators, denominators = work[4], work[5]
    for index in range(len(tiles)):
        tile, series = tiles[index], all_series[index]
        for i in range(width):
            root_horizons[i] = math.sqrt(tile[_HORIZON, i])
        for node in range(len(nodes)):
            for i in range(width):
                room = min(max(1 - tile[_FLOOR, i] * exp(-tile[_LOG_CEILING, i]), 1e-12), 1.0)
                deviation = tile[_VOLATILITY, i] * root_horizons[i] * nodes[node]
                depths[node, i] = -log(1 - room + room * exp(-2 * deviation / room))
        for _ in range(iterations):
            _fit_series(depths, fit, series)
            for node in range(len(nodes)):
                root_share = nodes[node]
                for i in range(width):
                    log_boundary = tile[_LOG_CEILING, i] - depths[node, i]
                    numerators[i], denominators[i] = _terms(
                        tile, i, log_boundary, root_horizons[i] * root_share
                    )
                for point in range(len(shares)):
                    position = 2 * root_share * math.sqrt(1 - shares[point]) - 1
                    for i in range(width):
                        positions[i] = position
                    _sum_series(series, positions, earlier, scratch)
                    root_lag = root_share * math.sqrt(shares[point])
                    span = root_share * root_share * weights[point]
                    for i in range(width):
                        above, below = _terms(
                            tile, i, earlier[i] - depths[node, i], root_horizons[i] * root_lag
                        )
                        numerators[i] += span * tile[_HORIZON, i] * tile[_RATE, i] * above
                        denominators[i] += span * tile[_HORIZON, i] * tile[_YIELD, i] * below
                for i in range(width):
                    weight = _value_matching_weight(tile[_RATE, i], tile[_YIELD, i], tile[_VOLATILITY, i])
                    denominator = denominators[i] + (1 + weight if tile[_YIELD, i] < 0 else 0.0)
                    boundary = max(numerators[i] / max(denominator, _TINY), _TINY)
                    depths[node, i] = max(tile[_LOG_CEILING, i] - log(boundary), 0.0)
        _fit_series(depths, fit, series)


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
