"""A fixed-coupon bond that may be called, put or converted."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.contracts.terms.formula import Contract, FormulaContract, NotNegative, Positive
from solvers.contracts.terms.schedules import TIME_SPELLINGS, Times, rows_or_table, years_of
from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.core.tables import TableField
from solvers.markets.dates import MOST_CONTRACT_DATES, SAME_TIME, DatedRequest, Time, distinct_times
from solvers.markets.sheets import read_sheet


class Redemption(Spec):
    time: Time = Field(description="Years from now, or a date.")
    price: NotNegative = Field(description="The clean price, in money: accrued interest is added.")


class Conversion(Spec):
    ratio: Positive = Field(description="Shares for one bond. Conversion pays this times `s`.")
    times: Times = Field(description="When the holder may convert.")


Redemptions = Annotated[
    Annotated[list[Redemption], Field(max_length=MOST_CONTRACT_DATES), Tag("as rows")]
    | Annotated[TableField, Tag("as a table")],
    Discriminator(rows_or_table),
]


class Bond(Contract):
    """A day's coupon is always paid, whatever else happens on that day."""

    type: Literal["bond"] = "bond"
    face: Positive = Field(description="Repaid at maturity, in money.")
    coupon_rate: float = Field(ge=0, description="The coupon a year, as a share of the face (0.04 is 4%).")
    coupon_times: Times = Field(description="The coupons still to come. The last is at maturity.")
    accrual_start: Time = Field(default=0.0, description="When the first of them began to accrue.")
    calls: Redemptions = Field(default=[], description="The issuer's rights: each `time` and `price`.")
    puts: Redemptions = Field(default=[], description="The holder's rights: each `time` and `price`.")
    conversion: Conversion | None = Field(default=None, description="The holder's right to shares.")

    @property
    def market_needs(self) -> tuple[str, str] | None:
        return ("conversion", "s") if self.conversion else None

    def in_formulas(self, calendar: DatedRequest) -> FormulaContract:
        if self.coupon_rate >= 1:
            raise InputError("It is a fraction: write 4% as 0.04.", "/coupon_rate")
        coupons = years_of(self.coupon_times, calendar, "/coupon_times")
        starts = np.append(calendar.years(self.accrual_start, "/accrual_start"), coupons[:-1])
        if starts[0] > coupons[0]:
            raise InputError(
                f"Should be before the first coupon, {calendar.spoken(coupons[0])}", "/accrual_start"
            )
        rights = {name: _redemptions(getattr(self, name), calendar, f"/{name}") for name in ("calls", "puts")}
        if self.conversion:
            converts = years_of(self.conversion.times, calendar, "/conversion/times")
            rights["conversion"] = converts, np.zeros(len(converts))
        for name, (when, _) in rights.items():
            for time in when[(when < 0) | (when > coupons[-1] + SAME_TIME)]:
                raise InputError(
                    f"One is {calendar.spoken(time)}, but should be between now and maturity, "
                    f"{calendar.spoken(coupons[-1])}.",
                    f"/{name}",
                )
        times = distinct_times(np.concatenate([coupons, *(when for when, _ in rights.values())]))

        def by_date(when: FloatArray, amounts: Any) -> FloatArray:
            spread = np.zeros(len(times))
            spread[np.searchsorted(times, when - SAME_TIME)] = amounts
            return spread

        yearly = self.face * self.coupon_rate
        since = starts[np.searchsorted(coupons, times - SAME_TIME).clip(max=len(coupons) - 1)]
        accrued = yearly * (times - since).clip(min=0) * (1 - by_date(coupons, 1))
        parameters = {"coupon": by_date(coupons, yearly * (coupons - starts))}
        for name, (when, prices) in rights.items():
            parameters |= {f"has_{name}": by_date(when, 1), name: by_date(when, prices) + accrued}
        holder = {"when": "has_puts[i]", "payoff": "puts[i]"}
        if self.conversion:
            shares = f"has_conversion[i] * {self.conversion.ratio!r} * s"
            holder = {"when": "has_puts[i] or has_conversion[i]", "payoff": shares}
            if len(rights["puts"][0]):
                holder["payoff"] = f"max({shares}, has_puts[i] * puts[i])"
        return FormulaContract.parse(
            {
                "times": times.tolist(),
                "parameters": {name: values.tolist() for name, values in parameters.items()},
                "cashflow": "coupon[i]",
                "redemption": self.face,
                "holder": holder if self.conversion or len(rights["puts"][0]) else None,
                "issuer": {"when": "has_calls[i]", "payoff": "calls[i]"} if len(rights["calls"][0]) else None,
            }
        )


def _redemptions(given: Any, calendar: DatedRequest, pointer: str) -> tuple[FloatArray, FloatArray]:
    with located(pointer):
        if not isinstance(given, list):
            columns = read_sheet(
                given, calendar, {"time": TIME_SPELLINGS, "price": "call_price put_price strike"}
            )
            return columns["time"], columns["price"]
        times = np.array([calendar.years(row.time, f"/{index}/time") for index, row in enumerate(given)])
        order = np.argsort(times, kind="stable")
        for index in order[1:][np.diff(times[order]) < SAME_TIME]:
            raise InputError(f"Another is {calendar.spoken(times[index])} too. Keep one.", f"/{index}/time")
    return times, np.array([row.price for row in given])
