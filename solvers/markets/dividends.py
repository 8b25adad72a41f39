"""What an asset pays out: cash dividends, or as a future all of its drift."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.markets.dates import SAME_TIME, DatedRequest, Time
from solvers.markets.fields import LARGEST_PRICE, MOST_ASSETS

Futures = Annotated[
    bool,
    Field(
        default=False,
        description="Whether the price is that of a futures contract: it has no drift, whatever the rate.",
    ),
]
DividendModel = Annotated[
    Literal["spot_drop", "escrowed"],
    Field(
        default="spot_drop",
        description="`spot_drop`: the price falls by each dividend. `escrowed`: the price less the present "
        "value of the dividends up to expiry diffuses, and exercise adds that value back.",
    ),
]


class Dividend(Spec):
    """A cash dividend. One that goes ex now or earlier, or after expiry, has no effect."""

    time: Time = Field(description="When the asset goes ex-dividend: years from now, or a date.")
    amount: float = Field(ge=0, le=LARGEST_PRICE, description="Money paid for each unit of the asset.")
    asset: int | None = Field(
        default=None,
        ge=0,
        lt=MOST_ASSETS,
        exclude_if=lambda asset: asset is None,
        description="Which of several assets pays it, counting from 0.",
    )


DividendList = Annotated[list[Dividend], Field(default=[], max_length=1000, description="Cash dividends.")]


@dataclass(frozen=True, eq=False)
class Dividends:
    """Cash dividends after now, in order. At its own time a dividend has been paid."""

    times: FloatArray = field(default_factory=lambda: np.empty(0))
    # By time and asset. Only a single asset's can be escrowed.
    by_asset: FloatArray = field(default_factory=lambda: np.empty((0, 1)))
    is_escrowed: bool = False

    @classmethod
    def of(cls, times: FloatArray, by_asset: FloatArray, is_escrowed: bool) -> "Dividends":
        """Keep the dividends to come, and add up those that share a time."""
        counts = (times > 0) & by_asset.any(axis=1)
        distinct, slots = np.unique(times[counts], return_inverse=True)
        amounts = np.zeros((len(distinct), by_asset.shape[1]))
        np.add.at(amounts, slots, by_asset[counts])
        return cls(distinct, amounts, is_escrowed)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def amounts(self) -> FloatArray:
        """Return the first asset's."""
        return self.by_asset[:, 0]

    def until(self, expiry: float) -> "Dividends":
        count = self.times.searchsorted(expiry + SAME_TIME, side="right") if expiry > 0 else 0
        return Dividends(np.minimum(self.times[:count], expiry), self.by_asset[:count], self.is_escrowed)

    def after(self, time: float) -> "Dividends":
        to_come = self.times > time + SAME_TIME
        return Dividends(self.times[to_come], self.by_asset[to_come], self.is_escrowed)

    def drops(self, slots: IntArray, step_count: int) -> FloatArray:
        """Return what the prices fall by, by step and asset, if each dividend is in that one of `slots`."""
        drops = np.zeros((step_count, self.by_asset.shape[1]))
        if not self.is_escrowed:
            np.add.at(drops, slots, self.by_asset)
        return drops


def resolve_dividends(
    calendar: DatedRequest, dividends: list[Dividend], model: str, expiry: float, asset_count: int = 1
) -> Dividends:
    if not dividends:
        return Dividends()
    times, by_asset = np.empty(len(dividends)), np.zeros((len(dividends), asset_count))
    for index, paid in enumerate(dividends):
        # An asset goes ex-dividend before its day's trading begins.
        times[index] = calendar.years(paid.time, f"/market/dividends/{index}/time", bare=datetime.min.time())
        by_asset[index, paid.asset or 0] = paid.amount
    return Dividends.of(times, by_asset, model == "escrowed").until(expiry)


def check_payouts(
    dividends: list[Dividend], model: str, has_yield: bool, is_futures: bool, asset_count: int = 1
) -> None:
    if is_futures and (dividends or has_yield):
        name = "dividends" if dividends else "dividend_yield"
        raise InputError("A futures price allows for these already. Leave this out.", f"/{name}")
    for index, paid in enumerate(dividends):
        if (asset_count > 1 and paid.asset is None) or (paid.asset or 0) >= asset_count:
            raise InputError(
                f"Should say which `asset` pays it, from 0 to {asset_count - 1}", f"/dividends/{index}"
            )
    if dividends and asset_count > 1 and model == "escrowed":
        raise InputError("Escrowed dividends need one asset. Use `spot_drop`.", "/dividend_model")
