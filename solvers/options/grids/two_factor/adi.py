"""One step back in time of a diffusion in two coordinates, by the modified Craig-Sneyd scheme.

The generator over a step is A = A₀ + Aₓ + Aᵧ, where A₀ is the mixed derivative. With θ = 1/3 and
P = (I − θAₓ)(I − θAᵧ), which takes two tridiagonal solves, the values U move by

    P·D = AU + λΔt,    P·(Ū − U) = AU + λΔt + A₀D/2 + (1/2 − θ)(Aₓ + Aᵧ)D.

That is of second order and, as in 't Hout and Welfert show, stable at any correlation. λ is the rate at which
exercise held the values up in the step before. After Ikonen and Toivanen, it is then taken out again and
renewed: the values become max(Ū − λΔt, payoff). The first stage renews it too, so that it lags less.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel

_THETA = 1 / 3
# So many rows go through a solve along y together. Each alone would wait on its own last result.
_ROWS_AT_ONCE = 16
SCRATCH_LAYERS = 3


class Stencils(NamedTuple):
    """The weights of the node before, the node itself and the node after, by node."""

    first: FloatArray
    second: FloatArray

    @classmethod
    def on(cls, nodes: FloatArray) -> "Stencils":
        """Central differences. At the two ends the slope is one-sided, and there is no curvature."""
        widths = np.diff(nodes)
        left, right = widths[:-1], widths[1:]
        first, second = np.zeros((2, 3, len(nodes)))
        second[0, 1:-1], second[2, 1:-1] = 2 / (left * (left + right)), 2 / (right * (left + right))
        first[0, 1:-1], first[2, 1:-1] = -right / 2 * second[0, 1:-1], left / 2 * second[2, 1:-1]
        first[2, 0], first[0, -1] = 1 / widths[0], -1 / widths[-1]
        first[1], second[1] = -first[0] - first[2], -second[0] - second[2]
        return cls(first, second)

    @classmethod
    def in_ratios(cls, nodes: FloatArray, power: float) -> "Stencils":
        """Return those of x·∂ and x²/2·∂², exact for xᵖ and xᵖ⁻¹, and so for a claim on prices alone."""
        powers, logs = np.array([power, power - 1]), np.diff(np.log(nodes))
        sides = np.column_stack([-logs[:-1], logs[1:]])[:, None]
        # Each power is taken as (xᵖ − 1)/p, which is ln x at p = 0.
        weights = np.linalg.solve(
            sides * exprel(powers[:, None] * sides), np.array([[[1, (p - 1) / 2] for p in powers]])
        )
        first, second = np.zeros((2, 3, len(nodes)))
        first[::2, 1:-1], second[::2, 1:-1] = weights.T
        first[2, 0], first[0, -1] = 1 / np.expm1([logs[0], -logs[-1]])
        first[1], second[1] = -first[0] - first[2], -second[0] - second[2]
        return cls(first, second)


class Generator(NamedTuple):
    """A = x_variances·x²/2·∂ₓₓ + x_growths·x·∂ₓ + covariances·x·∂ₓᵧ + y_variances/2·∂ᵧᵧ + y_drifts·∂ᵧ.

    Each is by step, and all but `x_growths` also by the node in y.
    """

    x_variances: FloatArray
    x_growths: FloatArray
    covariances: FloatArray
    y_variances: FloatArray
    y_drifts: FloatArray
    # The first price goes with this power of x, and any second one with the power below.
    power: float = 1.0


class Stepper:
    """Holds the values at the nodes `[x, y]`, and moves them back a step at a time."""

    def __init__(self, x: FloatArray, y: FloatArray, generator: Generator) -> None:
        self._x, along_y = np.array(Stencils.in_ratios(x, generator.power)), Stencils.on(y)
        self._generator, self._y_slopes = generator, along_y.first
        # No value flows in from beyond the ends.
        drifts = generator.y_drifts.copy()
        drifts[:, 0], drifts[:, -1] = drifts[:, 0].clip(min=0), drifts[:, -1].clip(max=0)
        self._y = generator.y_variances[:, None] / 2 * along_y.second + drifts[:, None] * along_y.first
        self.values, self.exercise_rates = np.zeros((2, len(x), len(y)))
        self._no_payoffs = np.full((len(x), 1), -np.inf)
        self._scratch = np.empty((SCRATCH_LAYERS, len(x), len(y)))

    def step(self, step: int, duration: float, payoffs: FloatArray | None = None) -> None:
        """With `payoffs`, by node, the holder may exercise throughout the step."""
        terms = self._generator
        if payoffs is None:
            payoffs = self._no_payoffs
            self.exercise_rates.fill(0.0)
        along_x = self._x, terms.x_variances[step], terms.x_growths[step]
        along_y = self._y[step], self._y_slopes, terms.covariances[step]
        _craig_sneyd(*along_x, *along_y, duration, payoffs, self.exercise_rates, self.values, self._scratch)


@kernel(allocates=True)
def _craig_sneyd(
    x_stencils: FloatArray,
    x_variances: FloatArray,
    x_growth: float,
    y_bands: FloatArray,
    y_slopes: FloatArray,
    covariances: FloatArray,
    duration: float,
    payoffs: FloatArray,
    rates: FloatArray,
    values: FloatArray,
    scratch: FloatArray,
) -> None:
    sources, changes, x_pivots = scratch[0], scratch[1], scratch[2]
    count, width = values.shape
    y_pivots, slopes = np.empty(width), np.empty(width)
    _factor_x(x_stencils, x_variances, x_growth, x_pivots, slopes)
    _factor_y(y_bands, y_pivots)
    for i in range(count):
        for j in range(width):
            sources[i, j] = duration * rates[i, j]
    for stage in range(2):
        applied = changes if stage else values
        axial, mixed = (0.5 - _THETA, 0.5) if stage else (1.0, 1.0)
        for i in range(count):
            _add_along_x(x_stencils, x_variances, x_growth, axial, applied, i, sources[i], slopes)
            _add_along_y(y_bands, axial, applied[i], sources[i])
            if 0 < i < count - 1:
                _add_mixed(y_slopes, covariances, mixed, slopes, sources[i])
        _solve_x(x_stencils, x_variances, x_growth, x_pivots, sources, changes, slopes)
        _solve_y(y_bands, y_pivots, changes)
        for i in range(count):
            _exercise(payoffs[i], duration, values[i], rates[i], changes[i], sources[i])
    for i in range(count):
        for j in range(width):
            values[i, j] += changes[i, j]


@inline
def _exercise(
    payoffs: FloatArray,
    duration: float,
    values: FloatArray,
    rates: FloatArray,
    changes: FloatArray,
    sources: FloatArray,
) -> None:
    """Renew λ along one row. A single payoff stands for all of it."""
    is_single, first = len(payoffs) == 1, payoffs[0]
    for j in range(len(values)):
        held = changes[j] - duration * rates[j]
        lift = max((first if is_single else payoffs[j]) - values[j] - held, 0.0)
        changes[j] = held + lift
        sources[j] += lift - duration * rates[j]
        rates[j] = lift / duration


@inline
def _x_terms(stencils: FloatArray, growth: float, side: int, i: int) -> tuple[float, float]:
    """Return an entry of θAₓ, as a constant and a multiple of the variance."""
    return _THETA * growth * stencils[0, side, i], _THETA * stencils[1, side, i]


@inline
def _at(terms: tuple[float, float], variance: float) -> float:
    return terms[0] + terms[1] * variance


@inline
def _add_along_x(
    stencils: FloatArray,
    variances: FloatArray,
    growth: float,
    share: float,
    values: FloatArray,
    i: int,
    sums: FloatArray,
    slopes: FloatArray,
) -> None:
    """Add a share of Aₓ·values in row i to `sums`, and keep x·∂ₓ in `slopes`."""
    before, own, after = values[max(i - 1, 0)], values[i], values[min(i + 1, len(values) - 1)]
    slope_before, slope_after = stencils[0, 0, i], stencils[0, 2, i]
    bend_before, bend_after = stencils[1, 0, i], stencils[1, 2, i]
    for j in range(len(sums)):
        fall, rise = before[j] - own[j], after[j] - own[j]
        slope = slope_before * fall + slope_after * rise
        slopes[j] = slope
        sums[j] += share * (growth * slope + variances[j] * (bend_before * fall + bend_after * rise))


@inline
def _add_along_y(bands: FloatArray, share: float, row: FloatArray, sums: FloatArray) -> None:
    last = len(row) - 1
    for j in range(last - 1):
        own = row[j + 1]
        sums[j + 1] += share * (bands[0, j + 1] * (row[j] - own) + bands[2, j + 1] * (row[j + 2] - own))
    sums[0] += share * bands[2, 0] * (row[1] - row[0])
    sums[last] += share * bands[0, last] * (row[last - 1] - row[last])


@inline
def _add_mixed(
    weights: FloatArray, covariances: FloatArray, share: float, slopes: FloatArray, sums: FloatArray
) -> None:
    for j in range(len(sums) - 2):
        own = slopes[j + 1]
        twist = weights[0, j + 1] * (slopes[j] - own) + weights[2, j + 1] * (slopes[j + 2] - own)
        sums[j + 1] += share * covariances[j + 1] * twist


@inline
def _factor_x(
    stencils: FloatArray, variances: FloatArray, growth: float, pivots: FloatArray, last: FloatArray
) -> None:
    """Fill in the inverse pivots of I − θAₓ, for the Thomas algorithm.

    `last` repeats the row before. Read from `pivots` itself, it would keep the loop from vectorising.
    """
    for j in range(len(last)):
        last[j] = 0.0
    for i in range(len(pivots)):
        below, own, above = (
            _x_terms(stencils, growth, 0, i),
            _x_terms(stencils, growth, 1, i),
            _x_terms(stencils, growth, 2, i - 1),
        )
        row = pivots[i]
        for j in range(len(last)):
            coupling = _at(below, variances[j]) * _at(above, variances[j])
            row[j] = last[j] = 1 / (1 - _at(own, variances[j]) - coupling * last[j])


@inline
def _solve_x(
    stencils: FloatArray,
    variances: FloatArray,
    growth: float,
    pivots: FloatArray,
    sources: FloatArray,
    solved: FloatArray,
    last: FloatArray,
) -> None:
    for i in range(len(pivots)):
        below, source, pivot, row = _x_terms(stencils, growth, 0, i), sources[i], pivots[i], solved[i]
        for j in range(len(last)):
            row[j] = last[j] = (source[j] + _at(below, variances[j]) * last[j]) * pivot[j]
    # Where it can see that rows are taken backwards, the compiler falls back on one number at a time.
    for back in range(2, len(pivots) + 1):
        i = -back % len(pivots)
        above, pivot, row = _x_terms(stencils, growth, 2, i), pivots[i], solved[i]
        for j in range(len(last)):
            row[j] = last[j] = row[j] + _at(above, variances[j]) * pivot[j] * last[j]


@inline
def _factor_y(bands: FloatArray, pivots: FloatArray) -> None:
    pivots[0] = 1 / (1 - _THETA * bands[1, 0])
    for j in range(1, len(pivots)):
        pivots[j] = 1 / (1 - _THETA * (bands[1, j] + _THETA * bands[0, j] * bands[2, j - 1] * pivots[j - 1]))


@inline
def _solve_y(bands: FloatArray, pivots: FloatArray, solved: FloatArray) -> None:
    count, width = solved.shape
    for first in range(0, count, _ROWS_AT_ONCE):
        rows = solved[first : first + _ROWS_AT_ONCE]
        for i in range(len(rows)):
            rows[i, 0] *= pivots[0]
        for j in range(width - 1):
            pivot = pivots[j + 1]
            below = _THETA * bands[0, j + 1] * pivot
            for i in range(len(rows)):
                rows[i, j + 1] = rows[i, j + 1] * pivot + below * rows[i, j]
        for back in range(width - 1):
            column = np.uint64(width - 2 - back)  # Unsigned, to spare a check for negative indices.
            above = _THETA * bands[2, column] * pivots[column]
            for i in range(len(rows)):
                rows[i, column] += above * rows[i, column + np.uint64(1)]
