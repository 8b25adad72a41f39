"""The kernels that roll an option's value back through a timeline, on nodes evenly spaced in log price.

At point k, node j stands for the price centres[k]·ratios[j], plus any escrowed dividends. In a step
the price moves one node up, one node down, or stays.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.kernels import inline, kernel
from solvers.core.vector_math import elementwise
from solvers.options.grids.timeline import Timeline

# Stands for a value of nothing, so that no value decays into the slow subnormal numbers.
NOTHING = 1e-200


class Mesh(NamedTuple):
    ratios: FloatArray
    # The node that holds the spot.
    middle: int
    centres: FloatArray
    # The probability of each move, by step.
    ups: FloatArray
    downs: FloatArray
    # The points at which to correct for a kink, between nodes this far apart: 2 on a binomial lattice,
    # whose even and odd nodes never meet.
    is_kinked: BoolArray
    stride: int


class PayoffKinks(NamedTuple):
    """Prices at which a payoff jumps or peaks (NaN for none) and what it pays there, by point and kink."""

    prices: FloatArray
    payoffs: FloatArray


@elementwise
def or_zero(value: float) -> float:
    return value if value > math.sqrt(NOTHING) else 0.0


@elementwise
def cubic(nodes: FloatArray, values: FloatArray, first: Any, at: Any) -> Any:
    """Interpolate through the four nodes from `first` on, by Lagrange's formula."""
    total = 0.0 * at
    for own in range(4):
        term = values[first + own]
        for other in range(4):
            if other != own:
                term = term * (at - nodes[first + other]) / (nodes[first + own] - nodes[first + other])
        total = total + term
    return total


def interpolated(nodes: FloatArray, values: FloatArray, at: FloatArray) -> FloatArray:
    """Interpolate by cubics, and go on in a straight line past the ends."""
    within = at.clip(nodes[0], nodes[-1])
    first = (np.searchsorted(nodes, within) - 2).clip(0, len(nodes) - 4)
    slopes = np.diff(values) / np.diff(nodes)
    beyond = (at - within) * np.where(at < within, slopes[0], slopes[-1])
    return np.asarray(cubic(nodes, values, first, within) + beyond)


@kernel(reorder=False)
def roll_back(
    line: Timeline,
    mesh: Mesh,
    sign: float,
    strike: float,
    payoff_table: FloatArray,
    kinks: PayoffKinks,
    work: FloatArray,
    recorded: IntArray,
    holding: FloatArray,
) -> None:
    """Fill `holding` with the value of not exercising, by node, at each of the `recorded` points.

    At the last point that value is `work[0]`, and both rows of `work` are overwritten. Exercise pays
    `payoff_table[point]`, or sign·(price − strike) if that table is empty.
    """
    ratios = mesh.ratios
    values, later = work[0], work[1]
    slot = len(recorded) - 1
    last = len(line.times) - 1
    for point in range(last, -1, -1):
        slope, intercept = sign * mesh.centres[point], sign * (line.escrows[point] - strike)
        is_recorded = slot >= 0 and recorded[slot] == point
        is_plain = not (is_recorded or line.is_discrete[point] or len(payoff_table))
        if point < last:
            values, later = later, values
            if line.drops[point] > 0:
                _pay_dividend(later, values, ratios, mesh.centres[point : point + 2], line.drops[point])
                is_plain = False
            else:
                # Most points only step and compare with exercise, which is quickest in one pass.
                floor = intercept if is_plain and line.may_stop[point] else -np.inf
                up, down = mesh.ups[point], mesh.downs[point]
                _step(later, values, ratios, line.discounts[point], up, down, slope, floor)
        if line.may_stop[point] and not line.is_discrete[point]:
            for kink in range(kinks.prices.shape[1]):
                ratio = (kinks.prices[point, kink] - line.escrows[point]) / mesh.centres[point]
                _wait_for_kink(values, ratios, ratio, kinks.payoffs[point, kink])
        if is_recorded:
            for node in range(len(values)):
                holding[slot, node] = values[node]
            slot -= 1
        if line.may_stop[point] and not is_plain:
            gains = later
            for node in range(len(values)):
                payoff = payoff_table[point, node] if len(payoff_table) else slope * ratios[node] + intercept
                gains[node] = payoff - values[node]
                values[node] = max(values[node], payoff)
            if mesh.is_kinked[point]:
                _correct_kinks(values, gains, mesh.stride)
            if line.is_discrete[point] and point < last and line.durations[point] > 0:
                for kink in range(kinks.prices.shape[1]):
                    ratio = (kinks.prices[point, kink] - line.escrows[point]) / mesh.centres[point]
                    _average_jump(values, ratios, ratio)


@inline
def _step(
    later: FloatArray,
    values: FloatArray,
    ratios: FloatArray,
    discount: float,
    up: float,
    down: float,
    slope: float,
    intercept: float,
) -> None:
    """Take the discounted mean of the later values, or exercise. Past the ends they are linear in price."""
    stay = discount * (1 - up - down)
    up, down = discount * up, discount * down
    for j in range(len(values) - 2):
        held = down * later[j] + stay * later[j + 1] + up * later[j + 2]
        values[j + 1] = max(held, slope * ratios[j + 1] + intercept)
    top = len(values) - 1
    ratio = ratios[1] / ratios[0]
    held = discount * later[0] + (up - down / ratio) * (later[1] - later[0])
    values[0] = max(held, slope * ratios[0] + intercept)
    held = discount * later[top] + (up * ratio - down) * (later[top] - later[top - 1])
    values[top] = max(held, slope * ratios[top] + intercept)


@inline
def _wait_for_kink(values: FloatArray, ratios: FloatArray, kink: float, payoff: float) -> None:
    """Let the node on either side of a kink wait until the price reaches it, or the next node away.

    That takes about one step, so it is worth the chord between the two (after Shortley and Weller).
    """
    if ratios[2] <= kink < ratios[-3]:
        left = int(_position(ratios, kink))
        for node, away in ((left, left - 1), (left + 1, left + 2)):
            share = (ratios[node] - ratios[away]) / (kink - ratios[away])
            values[node] = max(values[node], values[away] + share * (payoff - values[away]))


@inline
def _average_jump(values: FloatArray, ratios: FloatArray, kink: float) -> None:
    """Give the node whose cell holds a jump the mean of the values on its two sides."""
    if ratios[2] <= kink < ratios[-3]:
        position = _position(ratios, kink)
        left = int(position)
        values[int(position + 0.5)] += (left + 0.5 - position) * (values[left + 1] - values[left])


@inline
def _position(ratios: FloatArray, ratio: float) -> float:
    return math.log(ratio / ratios[0]) / math.log(ratios[1] / ratios[0])


@inline
def _pay_dividend(
    later: FloatArray, values: FloatArray, ratios: FloatArray, centres: FloatArray, amount: float
) -> None:
    """Set V(S) = V_later(max(S − amount, 0))."""
    top = len(ratios) - 1
    below = 0
    for node in range(len(ratios)):
        target = max(centres[0] * ratios[node] - amount, 0.0) / centres[1]
        while below < top - 1 and ratios[below + 1] <= target:
            below += 1
        if 0 < below < top - 1:
            values[node] = cubic(ratios, later, below - 1, target)
        else:
            share = (target - ratios[below]) / (ratios[below + 1] - ratios[below])
            values[node] = later[below] + share * (later[below + 1] - later[below])


@inline
def _correct_kinks(values: FloatArray, gains: FloatArray, stride: int) -> None:
    """Cancel the error of summing max(gain, 0) over nodes, which swings with where the gain crosses 0.

    By Euler-Maclaurin, a crossing at the share θ of a cell costs |Δgain|·(θ² − θ + 1/6)/2.
    """
    for node in range(len(values) - stride):
        left, right = gains[node], gains[node + stride]
        if (left > 0) != (right > 0):
            share = left / (left - right)
            correction = abs(right - left) * (share * share - share + 1 / 6) / 2
            values[node] += (1 - share) * correction
            values[node + stride] += share * correction


@kernel()
def find_exercise_ranges(
    holding: FloatArray,
    ratios: FloatArray,
    centres: FloatArray,
    sign: float,
    strikes: FloatArray,
    ranges: FloatArray,
) -> None:
    """Fill in, for each row, the prices between which exercise beats holding: 0 or ∞ at the grid's ends."""
    top = len(ratios) - 1
    for row in range(len(holding)):
        held, centre, strike = holding[row], centres[row], strikes[row]
        first, last = top + 1, -1
        for node in range(top + 1):
            gains = _gain(held[node], centre * ratios[node], sign, strike) > 0
            first = min(first, node if gains else top + 1)
            last = max(last, node if gains else -1)
        ranges[row, 0] = 0.0 if last >= 0 else np.nan
        ranges[row, 1] = np.inf if last >= 0 else np.nan
        for side, left in enumerate((first - 1, last)):
            if 0 <= left < top:
                low, high = centre * ratios[left], centre * ratios[left + 1]
                at_low = _gain(held[left], low, sign, strike)
                at_high = _gain(held[left + 1], high, sign, strike)
                ranges[row, side] = low + (high - low) * at_low / (at_low - at_high)


@inline
def _gain(held: float, price: float, sign: float, strike: float) -> float:
    # The margin keeps rounding from passing for a reason to exercise.
    return sign * (price - strike) - max(held, 0.0) - 1e-12 * (price + abs(strike))
