"""American puts of strike 1, by the integral equation of their exercise boundary.

With τ years left the boundary is B(τ), and the put is worth the European one plus the premium

    ∫₀ᵀ r·e^(−rs)·Φ(−d₋) − qS·e^(−qs)·Φ(−d₊) ds,   d± = [ln(S/B(T − s)) + (r − q)s]/(σ√s) ± σ√s/2.

At S = B(τ) the value matches 1 − S, and so does its slope. Each condition can be written B = N/D and
iterated (Andersen, Lake and Offengenden, 2016). The slope's form converges fast but oscillates under
a strong drift, and the value's is stable but slow, so the value's is added in with a weight that grows
with the drift. The boundary is held as a Chebyshev series for ln²(B/B(0)) in √τ, which is nearly linear.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import roots_legendre

from solvers.core.arrays import FloatArray
from solvers.options.vanilla.boundary_kernels import TINY, guess_depths, integrate_premiums, refine_depths

# Options in a tile, and in a vector register.
_TILE, _LANES = 64, 8
# Past this stiffness the boundary has settled at the perpetual option's, and is not solved further.
_SETTLED = 5.0
# How much value matching is mixed into smooth pasting: more is steadier under a strong drift, and slower.
_VALUE_MATCHING_WEIGHT = 0.75


class Scheme(NamedTuple):
    """How finely to solve, and the greatest stiffness at which the error stays near 5e-7 of the strike."""

    stiffness: float
    # Of the series: a multiple of 4.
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
        return np.log((self.rates + TINY) / (np.maximum(self.rates, self.yields) + TINY))


class Premiums(NamedTuple):
    """The early-exercise premium and its derivatives in the spot, which hold above the boundary."""

    values: FloatArray
    deltas: FloatArray
    gammas: FloatArray
    boundaries: FloatArray


def premiums(puts: Puts, scheme: Scheme) -> Premiums:
    tiles = _tiles(puts)
    found = np.zeros((len(tiles), 4, tiles.shape[2]))
    integrate_premiums(tiles, _boundary_series(tiles, scheme), *quadrature(scheme.premium_points), found)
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


def _tiles(puts: Puts) -> FloatArray:
    """Lay the options out as [tile, row, option], as the kernels read them, with copies to fill the last."""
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
    guess_depths(tiles, nodes, depths)
    for points, iterations in scheme.stages:
        refine_depths(tiles, nodes, fit, *quadrature(points), iterations, depths, series)
    return series
