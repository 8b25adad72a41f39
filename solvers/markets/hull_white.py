"""Hull and White's one-factor model of the short rate, dr = (θ(t) − a·r)dt + σ dW, fitted to today's curve.

The state is x = r − f(0, t). With B(τ) = (1 − e^(−aτ))/a and y(t) = σ²(1 − e^(−2at))/2a,

    P(t, T) = P(0, T)/P(0, t) · exp(−B(T − t)·x − B(T − t)²·y(t)/2).

Each step is taken under the forward measure of the date that it leads to, and discounted by the bond of that
date. So it is exact, with one shock: x′ = e^(−aΔ)(x + B(Δ)·y(t)) + √y(Δ)·z.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field
from scipy.special import exprel

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.markets.curves import Interest, resolve_curve
from solvers.markets.dates import SAME_TIME, DatedRequest
from solvers.markets.process import Modelled, Process, Variant, rate_bump, step_discounts, volatility_bumps

_HIGHEST_VOLATILITY = 0.1
# The span, in years, over which today's curve gives the forward rate of an instant.
_INSTANT = 1e-6


class HullWhite(Modelled):
    """A normal short rate that reverts to today's curve. Formulas see `bond(T)` and `short_rate`."""

    type: Literal["hull_white"] = "hull_white"
    rate: Interest
    mean_reversion: float = Field(ge=0, le=100, description="a, the speed of reversion, a year.")
    volatility: float = Field(
        ge=0, description="σ, of the short rate itself, a year (0.01 is 100 basis points)."
    )

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        if self.volatility > _HIGHEST_VOLATILITY:
            raise InputError(
                f"Should be at most {_HIGHEST_VOLATILITY:g}. It is that of the rate itself, not of its "
                "logarithm: write 100 basis points as 0.01.",
                "/market/volatility",
            )
        return _HullWhiteProcess(self, calendar, times, variant)


class _HullWhiteProcess(Process):
    has_bonds = True

    def __init__(self, market: HullWhite, calendar: DatedRequest, times: FloatArray, variant: Variant):
        super().__init__(times)
        self._curve = resolve_curve(calendar, market.rate, "/market/rate").shifted(variant.shift("rate")[0])
        self._speed = speed = market.mean_reversion
        volatility = 0.0 if variant.is_still else market.volatility + variant.shift("volatility")[0]
        self._variances = volatility**2 * times * exprel(-2 * speed * times)
        self._earlier_variances = np.append(0.0, self._variances[:-1])
        self._deviations = volatility * np.sqrt(self.spans * exprel(-2 * speed * self.spans))
        self._decays, self._durations = np.exp(-speed * self.spans), self.spans * exprel(-speed * self.spans)
        self._interest = self._curve.interest(times)
        self._forwards = (self._curve.interest(times + _INSTANT) - self._interest) / _INSTANT
        self.start, self.discounts = np.zeros(1), step_discounts(self._interest)
        self.shapes, self.carried, self.variables = {"short_rate": ()}, ("short_rate",), ["short_rate"]
        self.bumps = {"volatility": volatility_bumps(volatility, 2e-5), "rate": rate_bump(times[-1]) / 2}

    def advance(self, date: int, states: FloatArray, normals: FloatArray) -> FloatArray:
        drift = self._durations[date] * self._earlier_variances[date]
        return np.asarray(self._decays[date] * (states + drift) + self._deviations[date] * normals)

    def discount(self, date: int, states: FloatArray) -> Any:
        duration, variance = self._durations[date], self._earlier_variances[date]
        return self.discounts[date] * np.exp(-duration * (states[0] + duration * variance / 2))

    def values(self, date: Any, states: FloatArray) -> dict[str, Any]:
        return {"short_rate": states[0] + self._forwards[date]}

    def bond(self, date: Any, states: FloatArray, maturities: Any, is_vector: bool) -> FloatArray:
        """A bond that has matured is worth 0."""
        if is_vector:  # With paths last, NumPy's loops are long.
            maturities = np.atleast_2d(maturities).T
        terms = maturities - self.times[date]
        durations = terms.clip(min=0) * exprel(-self._speed * terms.clip(min=0))
        logs = self._interest[date] - self._curve.interest(maturities)
        logs = np.where(terms < -SAME_TIME, -np.inf, logs - durations**2 * self._variances[date] / 2)
        prices = durations * -states[0]
        prices += logs
        return np.asarray(np.exp(prices, out=prices).T)

    def states_of(self, date: int, values: Mapping[str, FloatArray]) -> FloatArray:
        return np.asarray(values["short_rate"][None] - self._forwards[date])
