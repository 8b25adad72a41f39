"""The binomial market: one asset that moves up or down by a factor each period."""

import math
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.markets.base import Assets, Market, Moved
from solvers.markets.curves import Interest, resolve_curve
from solvers.markets.dates import DatedRequest
from solvers.markets.dividends import Futures
from solvers.markets.fields import Price

MOST_SCENARIOS = 20

Factor = Annotated[float, Field(ge=1e-6, le=1e6)]
_BY_SCENARIO = Field(min_length=1, max_length=MOST_SCENARIOS)


class Binomial(Market):
    """One asset that moves up or down by a factor each period, under one or more volatility scenarios."""

    type: Literal["binomial"] = "binomial"
    spot: Price = Field(description="The price now, in money.")
    up: Factor | Annotated[list[Factor], _BY_SCENARIO] = Field(
        description="The factor of an up move (1.1 is +10%), or one for each scenario."
    )
    down: Factor | Annotated[list[Factor], _BY_SCENARIO] | None = Field(
        default=None, description="The factor of a down move, or one for each scenario. Left out, 1/`up`."
    )
    period: float = Field(ge=1e-9, le=1000, description="Years between moves.")
    rate: Interest
    futures: Futures
    scenario_rule: Literal["observed", "lowest", "highest"] = Field(
        default="observed",
        description="`observed`: each period's scenario is drawn uniformly and seen before deciding. "
        "`lowest`, `highest`: at each node, the scenario that makes the option worth least or most.",
    )

    def assets(self, calendar: DatedRequest, expiry: float) -> Assets:
        curve = resolve_curve(calendar, self.rate, "/market/rate")
        return Assets(
            market=self, expiry=expiry, curve=curve, spots=np.array([self.spot]), is_futures=self.futures
        )

    def volatilities_now(self, assets: Assets) -> FloatArray:
        """The volatility is ln(u/d)/2√Δ, on average over the scenarios."""
        ups, downs = self.factors()
        return np.array([np.log(ups / downs).mean() / (2 * math.sqrt(self.period))])

    def with_volatility(self, assets: Moved, asset: int, volatility: float) -> Moved:
        ups, downs = self.factors()
        widening = math.exp((volatility - self.volatilities_now(assets)[0]) * math.sqrt(self.period))
        return replace(
            assets, market=self.model_copy(update={"up": ups * widening, "down": downs / widening})
        )

    def factors(self) -> tuple[FloatArray, FloatArray]:
        """Return the up and the down factor of each scenario."""
        ups = np.atleast_1d(self.up)
        return ups, 1 / ups if self.down is None else np.broadcast_to(self.down, ups.shape)

    @model_validator(mode="after")
    def _check_factors(self) -> Self:
        if isinstance(self.down, list) and len(self.down) != np.size(self.up):
            raise InputError("Should be a number, or hold one factor for each in `up`", "/down")
        if np.less_equal(*self.factors()).any():
            raise InputError("Should be above `down`, which is 1/`up` when left out", "/up")
        return self
