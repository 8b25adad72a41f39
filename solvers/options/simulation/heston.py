"""Heston paths by Andersen's quadratic-exponential scheme, which needs no Feller condition.

The next variance v′ matches its exact conditional mean m and variance s². With ψ = s²/m², it is a scaled
square of a shifted normal for ψ ≤ 1.5, and otherwise an atom at 0 with an exponential tail. The integral
of the variance is taken as I = E[I] + w(v′ − m), with w = tanh(κΔ/2)/κ, and the price moves by

    ln S′/S = carry + A(v′ − m) − ln E exp(A(v′ − m)) + √U·z − U/2,    A = ρ(1 + κw)/ξ − ρ²w/2,

where U is (1 − ρ²)I plus the part of the variance's own noise that v′ does not reveal. Subtracting the
logarithm makes the discounted price an exact martingale.
"""

import math

import numpy as np
from scipy.special import exprel

from solvers.core.kernels import kernel
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.vector_math import exp, log, normal_cdf
from solvers.options.markets import Heston
from solvers.options.simulation.scene import Scene
from solvers.options.simulation.sources import in_range, scattering

# The scheme divides by ξ, and by the variance; these are none at all.
_LEAST_VOL_OF_VOL = 1e-6
_LEAST_VARIANCE = 1e-12
_SWITCH = 1.5


class HestonPaths:
    """A state is the price and the variance. The noise drives the variance, and then the price alone."""

    width = factor_count = 2

    def __init__(self, market: Heston, spot: float, scene: Scene) -> None:
        speed, level, rho = market.mean_reversion, market.long_run_variance, market.correlation
        xi = max(market.vol_of_vol, _LEAST_VOL_OF_VOL)
        self.times, steps = scene.times, np.diff(scene.times)
        decay, memory = np.exp(-speed * steps), steps * exprel(-speed * steps)
        weight = memory / (1 + decay)
        # Each of these is a constant, and a multiple of the variance now.
        mean = np.array([level * speed * memory, decay])
        spread = np.array([level * speed * memory**2 / 2, decay * memory])
        integral = np.array([level * (steps - memory), memory])
        own = integral - rho**2 * (1 + speed * weight) ** 2 * spread
        carry = -np.diff(np.log(scene.discounts)) - market.dividend_yield * steps
        loading = rho * (1 + speed * weight) / xi - rho**2 * weight / 2
        columns = [*mean, *(xi**2 * spread), *own, (1 - rho**2) * weight, loading, carry]
        self._steps = np.array(columns, np.float32).T.copy()
        self._start = np.array([spot / scene.price_unit, market.variance], np.float32)
        self._reach = scene.volatilities * math.sqrt(scene.remaining[0])
        self._typical_variance = float(scene.volatilities[0] ** 2)

    def start(self, ids: PathIds) -> Singles:
        return np.repeat(self._start[:, None], len(ids), axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        prices, variances = self.start(ids)
        nudges = stream.child(2).normals(0, 2, ids)
        volatilities = np.sqrt(variances) + math.sqrt(self._typical_variance) / 4 * nudges[0] * nudges[1]
        return np.vstack([prices * scattering(stream, ids, self._reach), volatilities**2])

    def draw(self, step: int, stream: Stream, ids: PathIds, origin: int = 0) -> Singles:
        return stream.normals(2 * (step - origin), 2, ids)

    def noise_from(self, normals: Singles) -> Singles:
        return normals

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = np.empty_like(states)
        _step(self._steps[step], states[0], states[1], noise[0], noise[1], moved[0], moved[1])
        return moved


@kernel()
def _step(
    constants: Singles,
    prices: Singles,
    variances: Singles,
    variance_noise: Singles,
    price_noise: Singles,
    next_prices: Singles,
    next_variances: Singles,
) -> None:
    """Take one step of the module's scheme. Both branches are computed, so that the loop vectorises."""
    mean_0, mean_1, spread_0, spread_1, own_0, own_1, own_slope, loading, carry = constants
    zero, half, one, two = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
    # E exp(A·v′) is finite only below 1, which steps of a usual length never approach.
    pole = np.float32(0.9)
    for path in range(len(prices)):
        variance = variances[path]
        z = variance_noise[path]
        mean = max(mean_0 + mean_1 * variance, np.float32(_LEAST_VARIANCE))
        psi = (spread_0 + spread_1 * variance) / (mean * mean)
        is_quadratic = psi <= np.float32(_SWITCH)

        # v′ = m(√(1 − c) + √c·z)², written so that nothing cancels as ψ goes to 0.
        half_psi = half * min(psi, np.float32(_SWITCH))
        c = half_psi / (one + math.sqrt(one - half_psi))
        square_move = mean * (two * math.sqrt(c * (one - c)) * z + c * (z * z - one))
        u = min(two * loading * mean * c, pole)
        square_shift = loading * mean * (one - c) * u / (one - u) - half * u

        # v′ is 0, or with probability `alive` exponential with mean m/alive.
        alive = two / (psi + one)
        tail_mean = mean / alive
        tail_move = tail_mean * max(log(alive / normal_cdf(-z)), zero) - mean
        pull = min(loading * tail_mean, pole)

        move = square_move if is_quadratic else tail_move
        logarithm = log(one - u if is_quadratic else one + alive * pull / (one - pull))
        cumulant = square_shift - half * logarithm if is_quadratic else logarithm - loading * mean
        own = max(own_0 + own_1 * variance + own_slope * move, zero)
        growth = carry + loading * move - cumulant + math.sqrt(own) * price_noise[path] - half * own
        next_prices[path] = in_range(prices[path] * exp(growth))
        next_variances[path] = max(mean + move, zero)
