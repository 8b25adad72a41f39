"""The paths of `options`, seen on a contract's dates.

Where a date takes several steps, their normals are the cosine transform of those that it is given. That is
orthogonal, so the law is the same, while the first normals carry the broad shape of the path: there
quasi-random points are at their best, and there a path on fewer steps agrees with one on more.
"""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.fft import idct

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError
from solvers.core.paths import PathSource
from solvers.markets.base import Assets
from solvers.markets.dates import SAME_TIME, distinct_times
from solvers.markets.process import (
    BUMP,
    Process,
    Variant,
    check_deviation,
    rate_bump,
    step_discounts,
    volatility_bumps,
)
from solvers.markets.sources import PRICE_RANGE, Steps

# Standard deviations within which prices must stay in their range.
_FAR = 6.0
# Up to so many steps, a product with the transform's matrix is quicker than the fast transform.
_FEW_STEPS = 128


class SteppedProcess(Process):
    def __init__(
        self,
        assets: Assets,
        times: FloatArray,
        paths: Callable[[Steps], PathSource],
        variant: Variant,
        steps_a_year: float = 0.0,
    ) -> None:
        super().__init__(times)
        market, count = assets.market, assets.asset_count
        knots = distinct_times(np.concatenate([[0.0], times, assets.dividends.times]))
        # An even number of steps, so that half as many can show their bias.
        counts = np.maximum(2 * variant.fineness * np.ceil(np.diff(knots) * steps_a_year / 2 - 1e-6), 1)
        ends = np.cumsum([0, *counts])
        grid = np.interp(np.arange(ends[-1] + 1), ends, knots)
        escrows = assets.pending_dividends(grid) if assets.dividends.is_escrowed else np.zeros(len(grid))
        if escrows[0] >= assets.spots[0]:
            raise InputError("The dividends are worth more than the spot. Check them.", "/market/dividends")
        self._source = paths(Steps(grid, assets.curve.discount(grid), escrows, 1.0, np.float64))
        self._ends = np.searchsorted(grid, times - SAME_TIME / 2)
        self._firsts = np.append(0, self._ends[:-1])
        self._escrows, self._count = escrows[self._ends], count
        self.factor_count, self.is_exact = self._source.factor_count, not steps_a_year
        self.start = np.array([*(assets.spots - escrows[0]), *market.variances_now()])
        self.discounts = step_discounts(assets.curve.interest(times))
        self._others = market.traits.variances
        self.shapes = {"s": (count,) if count > 1 else ()} | dict.fromkeys(self._others, ())
        self.prices = tuple(f"s[{asset}]" for asset in range(count)) if count > 1 else ("s",)
        self.carried, self.variables = tuple(self.shapes), [*self.prices, *self._others]
        deviations = market.typical_volatilities(assets) * np.sqrt(times[-1])
        check_deviation(
            deviations.max(), "/market/variance" if self._others else "/market/volatility", variant
        )
        growths = (assets.curve.interest(times)[:, None] - assets.accrued_yields(times)).max(axis=0)
        if (np.log(assets.spots) + growths.clip(min=0) + _FAR * deviations).max() > np.log(PRICE_RANGE):
            raise InputError(
                f"Prices could pass {PRICE_RANGE:g}. State them in larger units.", "/market/spot"
            )
        self.bumps = {
            "spot": assets.spots * np.clip(BUMP * deviations, 1e-3, 0.05),
            "volatility": volatility_bumps(market.volatilities_now(assets)),
            "rate": rate_bump(times[-1]),
        }

    def shock_count(self, date: int) -> int:
        return self.factor_count * int(self._ends[date] - self._firsts[date])

    def jump_chance(self, date: int) -> float:
        chances = getattr(self._source, "jump_chances", None)
        return 0.0 if chances is None or self.shock_count(date) != 2 else float(chances[self._firsts[date]])

    def tail_directions(self) -> FloatArray:
        return self._tail_directions

    @cached_property
    def _tail_directions(self) -> FloatArray:
        return self._source.tail_directions()

    def advance(self, date: int, states: FloatArray, normals: FloatArray) -> FloatArray:
        steps = range(self._firsts[date], self._ends[date])
        if len(steps) > _FEW_STEPS:
            normals = idct(normals.reshape(len(steps), -1), axis=0, norm="ortho")
        elif len(steps) > 1:
            normals = _cosines(len(steps)) @ normals.reshape(len(steps), -1)
        by_step = np.ascontiguousarray(normals).reshape(len(steps), self.factor_count, states.shape[1])
        for step, shocks in zip(steps, by_step, strict=True):
            states = self._source.advance(step, np.ascontiguousarray(states), self._source.noise_from(shocks))
        return states

    def values(self, date: Any, states: FloatArray) -> dict[str, Any]:
        prices = states[: self._count].T if self._count > 1 else states[0] + self._escrows[date]
        return {"s": prices} | dict(zip(self._others, states[self._count :], strict=True))

    def states_of(self, date: int, values: Mapping[str, FloatArray]) -> FloatArray:
        return np.vstack([values["s"].T - self._escrows[date], *(values[name] for name in self._others)])

    def is_possible(self, states: FloatArray) -> BoolArray:
        return np.asarray((states >= 0).all(axis=0))


@cache
def _cosines(count: int) -> FloatArray:
    return np.asarray(idct(np.eye(count), axis=0, norm="ortho"))
