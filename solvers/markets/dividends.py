"""Cash dividends of one asset."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.spec import Spec
from solvers.markets.dates import SAME_TIME, Time
from solvers.markets.fields import LARGEST_PRICE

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


@dataclass(frozen=True, eq=False)
class Dividends:
    """Cash dividends after now and up to expiry, in order. At its own time a dividend has been paid."""

    times: FloatArray = field(default_factory=lambda: np.empty(0))
    amounts: FloatArray = field(default_factory=lambda: np.empty(0))
    is_escrowed: bool = False

    def __len__(self) -> int:
        return len(self.times)


def dividends_until(expiry: float, times: FloatArray, amounts: FloatArray, is_escrowed: bool) -> Dividends:
    """Keep the dividends that an option lives through, and add up those that share a time."""
    counts = (times > 0) & (times <= expiry + SAME_TIME) & (amounts > 0) & (expiry > 0)
    distinct, slots = np.unique(np.minimum(times[counts], expiry), return_inverse=True)
    return Dividends(distinct, np.bincount(slots, amounts[counts]).astype(np.float64), is_escrowed)
