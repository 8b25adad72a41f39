"""Heston's market, and its paths by Andersen's quadratic-exponential scheme.

The next variance v′ matches its exact conditional mean m and variance s². With ψ = s²/m², it is a scaled
square of a shifted normal for ψ ≤ 1.5, and otherwise an atom at 0 with an exponential tail. The integral
of the variance is taken as I = E[I] + w(v′ − m), with w = tanh(κΔ/2)/κ, and the price moves by

    ln S′/S = carry + A(v′ − m) − ln E exp(A(v′ − m)) + √U·z − U/2,    A = ρ(1 + κw)/ξ − ρ²w/2,

where U is (1 − ρ²)I plus the part of the variance's own noise that v′ does not reveal. Subtracting the
logarithm makes the discounted price an exact martingale.
"""

import math
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import exprel

from solvers.core.arrays import FloatArray
from solvers.core.kernels import kernel
from solvers.core.paths import PathSource
from solvers.core.random_normals import PathIds, Singles, Stream
from solvers.core.vector_math import exp, log, normal_cdf
from solvers.markets.base import Assets, Market, Moved, Traits, step_drops, step_growths
from solvers.markets.curves import Interest, Yield, resolve_curve
from solvers.markets.dates import DatedRequest
from solvers.markets.dividends import DividendList, DividendModel, Futures, check_payouts, resolve_dividends
from solvers.markets.fields import Correlation, Price
from solvers.markets.process import Modelled, Process, Variant
from solvers.markets.sources import Steps, in_range, scattering
from solvers.markets.stepped import SteppedProcess

# The scheme divides by ξ, and by the variance; these are none at all.
_LEAST_VOL_OF_VOL = 1e-6
_LEAST_VARIANCE = 1e-12
# Andersen's own choice of ψ: both forms of the step are sound from 1 to 2.
_SWITCH = 1.5
# The usual steps leave a bias below this share of a typical price, and may be so much coarser or finer.
_USUAL_BIAS, _FINENESS = 1e-4, (0.25, 8.0)
# Fewer would leave a bias whatever the parameters, and more would take too long.
_LEAST_STEPS, _MOST_STEPS = 24, 4000


class Heston(Market, Modelled):
    """One asset whose variance v follows dv = κ(θ − v)dt + ξ√v dW."""

    traits: ClassVar[Traits] = Traits(variances=("variance",))

    type: Literal["heston"] = "heston"
    spot: Price = Field(description="The price now, in money.")
    variance: float = Field(ge=0, le=25, description="v now, a year (0.04 is a volatility of 20%).")
    mean_reversion: float = Field(ge=0, le=1000, description="κ, the speed of reversion, a year.")
    long_run_variance: float = Field(ge=0, le=25, description="θ, the level that v reverts to, a year.")
    vol_of_vol: float = Field(ge=0, le=10, description="ξ, the volatility of the variance, a year.")
    correlation: Correlation = Field(description="Between the shocks to the price and to its variance.")
    rate: Interest
    dividend_yield: Yield
    dividends: DividendList
    dividend_model: DividendModel
    futures: Futures

    @model_validator(mode="after")
    def _check_payouts(self) -> Self:
        check_payouts(self.dividends, self.dividend_model, bool(self.dividend_yield), self.futures)
        return self

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        return Assets(
            market=self,
            expiry=expiry,
            curve=resolve_curve(calendar, self.rate, "/market/rate"),
            spots=np.array([self.spot]),
            dividend_curves=(resolve_curve(calendar, self.dividend_yield, "/market/dividend_yield"),),
            is_futures=self.futures,
            dividends=resolve_dividends(calendar, self.dividends, self.dividend_model, expiry),
        )

    def paths(self, assets: Assets, steps: Steps) -> PathSource:
        return HestonPaths(self, assets, steps)

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        expiry = float(times[-1])
        variance = (math.sqrt(self.variance) + variant.shift("volatility")[0]) ** 2
        still = {"variance": 0.0, "long_run_variance": 0.0, "vol_of_vol": 0.0, "correlation": 0.0}
        market = self.model_copy(update=still if variant.is_still else {"variance": variance})
        assets = market.assets(calendar, expiry)
        rates = assets.curve.shifted(variant.shift("rate")[0])
        assets = replace(assets, curve=rates, spots=assets.spots + variant.shift("spot"))
        steps_a_year = self.step_count(expiry, None) / max(expiry, 1e-9)
        return SteppedProcess(assets, times, partial(market.paths, assets), variant, steps_a_year)

    def variances_now(self) -> list[float]:
        return [self.variance]

    def volatilities_now(self, assets: Assets) -> FloatArray:
        return np.asarray(np.sqrt([self.variance]))

    def with_volatility(self, assets: Moved, asset: int, volatility: float) -> Moved:
        return replace(assets, market=self.model_copy(update={"variance": volatility**2}))

    def typical_volatilities(self, assets: Assets) -> FloatArray:
        return np.asarray(np.sqrt([self._mean_variance(assets.expiry)]))

    def step_count(self, expiry: float, tolerance: float | None) -> float:
        fineness = 1.0 if tolerance is None else np.clip(_USUAL_BIAS / tolerance, *_FINENESS)
        smooth, near_zero = self._usual_steps(expiry)
        return float(min(smooth * math.sqrt(fineness) + near_zero * fineness, _MOST_STEPS))

    def step_bias(self, expiry: float, step_count: float) -> float:
        smooth, near_zero = self._usual_steps(expiry)
        # Solves the rule of `step_count` for the fineness.
        root_fineness = 2 * step_count / (smooth + math.sqrt(smooth**2 + 4 * near_zero * step_count))
        return _USUAL_BIAS / root_fineness**2

    def has_infinite_moment(self, expiry: float, order: float) -> bool:
        """E S^ω is finite until B′ = ω(ω − 1)/2 − bB + ξ²B²/2 blows up from B = 0, where b = κ − ωρξ
        (Andersen and Piterbarg).
        """
        if 0 <= order <= 1:
            return False
        damping = self.mean_reversion - order * self.correlation * self.vol_of_vol
        discriminant = damping**2 - order * (order - 1) * self.vol_of_vol**2
        root = math.sqrt(abs(discriminant))
        if discriminant < 0:
            return root * expiry / 2 >= math.atan2(root, -damping)
        return damping < 0 and -damping * math.tanh(root * expiry / 2) >= root

    def _usual_steps(self, expiry: float) -> tuple[float, float]:
        """Return the steps to expiry that each of two kinds of bias calls for.

        A step must be short beside 1/κ and v/ξ², the times in which the variance changes by much of itself.
        That bias falls with the square of the step. The time spent near zero, which grows as Feller's ratio
        2κθ/ξ² falls, adds one that is only proportional to it.
        """
        variance = self._mean_variance(expiry)
        speed = self.vol_of_vol**2 / variance if variance > 1e-12 else 0.0
        feller = 2 * self.mean_reversion * self.long_run_variance / (self.vol_of_vol**2 + 1e-12)
        smooth = max(expiry * (10 * self.mean_reversion + speed), _LEAST_STEPS)
        return smooth, 4 * expiry * speed * math.exp(-2 * feller)

    def _mean_variance(self, expiry: float) -> float:
        """Return the mean of the variance from now to expiry."""
        memory = float(exprel(-self.mean_reversion * expiry))
        return self.variance * memory + self.long_run_variance * (1 - memory)


class HestonPaths(PathSource):
    """A state is the price and the variance. The noise drives the variance, and then the price alone."""

    width = factor_count = 2

    def __init__(self, market: Heston, assets: Assets, grid: Steps) -> None:
        speed, level, rho = market.mean_reversion, market.long_run_variance, market.correlation
        xi = max(market.vol_of_vol, _LEAST_VOL_OF_VOL)
        self.times, steps = grid.times, np.diff(grid.times)
        decay, memory = np.exp(-speed * steps), steps * exprel(-speed * steps)
        weight = memory / (1 + decay)
        # Each of these is a constant, and a multiple of the variance now.
        mean = np.array([level * speed * memory, decay])
        spread = np.array([level * speed * memory**2 / 2, decay * memory])
        integral = np.array([level * (steps - memory), memory])
        own = integral - rho**2 * (1 + speed * weight) ** 2 * spread
        carry, drop = step_growths(assets, grid)[:, 0], step_drops(assets, grid)[:, 0]
        loading = rho * (1 + speed * weight) / xi - rho**2 * weight / 2
        columns = [*mean, *(xi**2 * spread), *own, (1 - rho**2) * weight, loading, carry, drop]
        self._steps = np.array(columns, grid.precision).T.copy()
        self._start = np.array(
            [(assets.spots[0] - grid.escrows[0]) / grid.price_unit, market.variance], np.float32
        )
        volatilities = market.typical_volatilities(assets)
        self._reach = volatilities * math.sqrt(grid.times[-1] - grid.times[0])
        self._typical_variance, self._correlation = float(volatilities[0] ** 2), rho

    def start(self, ids: PathIds) -> Singles:
        return np.repeat(self._start[:, None], len(ids), axis=1)

    def scatter(self, stream: Stream, ids: PathIds) -> Singles:
        prices, variances = self.start(ids)
        nudges = stream.child(2).normals(0, 2, ids)
        volatilities = np.sqrt(variances) + math.sqrt(self._typical_variance) / 4 * nudges[0] * nudges[1]
        return np.vstack([prices * scattering(stream, ids, self._reach), volatilities**2])

    def shock_directions(self) -> FloatArray:
        """Return the price's shock, the variance's, and the one farthest from both."""
        angle = math.acos(self._correlation)
        return _at_angles(np.array([angle, 0.0, angle / 2 + (math.pi / 2 if self._correlation > 0 else 0)]))

    def tail_directions(self) -> FloatArray:
        return _at_angles(np.linspace(0, math.pi, 8, endpoint=False))

    def advance(self, step: int, states: Singles, noise: Singles) -> Singles:
        moved = np.empty_like(states)
        _step(self._steps[step], states[0], states[1], noise[0], noise[1], moved[0], moved[1])
        return moved


def _at_angles(angles: FloatArray) -> FloatArray:
    return np.column_stack([np.cos(angles), np.sin(angles)])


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
    mean_0, mean_1, spread_0, spread_1, own_0, own_1, own_slope, loading, carry, drop = constants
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
        next_prices[path] = in_range(prices[path] * exp(growth) - drop)
        next_variances[path] = max(mean + move, zero)
