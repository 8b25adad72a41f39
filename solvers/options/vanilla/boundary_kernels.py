"""The kernels of `boundary_equation`. Their innermost loops run across a tile's options, to vectorise."""

import math
from typing import Any

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel
from solvers.core.vector_math import elementwise, exp, log, normal_cdf, normal_pdf

TINY = 1e-200

# The rows of a tile of options: those of `Puts`, the horizon H, ln B(0), the perpetual boundary,
# the weight of value matching, and σ√H with its inverse (divisions would set the loops' pace).
_SPOT, _RATE, _YIELD, _VOLATILITY, _EXPIRY = range(5)
_HORIZON, _LOG_CEILING, _FLOOR, _WEIGHT, _SPREAD, _INVERSE_SPREAD = range(5, 11)


@elementwise
def premium_rate(spot: Any, rate: Any, carry: Any, lag: Any, d_plus: Any, deviation: Any) -> Any:
    """Return the premium's integrand: interest earned less yield forgone, where the put is exercised."""
    earned = rate * exp(-rate * lag) * normal_cdf(deviation - d_plus)
    return earned - carry * spot * exp(-carry * lag) * normal_cdf(-d_plus)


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
def guess_depths(tiles: FloatArray, nodes: FloatArray, depths: FloatArray) -> None:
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
def refine_depths(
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
                    boundary = max(numerators[i] / max(denominator, TINY), TINY)
                    depths[i] = max(tile[_LOG_CEILING, i] - log(boundary), 0.0)
        _fit_series(all_depths[index], fit, series)


@kernel(allocates=True)
def integrate_premiums(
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
