"""Times as users give them, year fractions or dates, and the day counts that turn one into the other."""

from datetime import date
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.core.spec import Request

DateArray: TypeAlias = NDArray[np.datetime64]
DayCount: TypeAlias = Literal["act_365", "act_360", "act_act", "30_360", "30e_360"]

LONGEST_TIME = 1000.0


def read_date(value: Any) -> Any:
    """Turn ISO text into a date, and leave anything else as it is."""
    if not isinstance(value, str):
        return value
    try:
        return date.fromisoformat(value)
    except ValueError:
        raise InputError(f"{quote(value)} is not a date. Write it as 2027-01-15.") from None


IsoDate = Annotated[date, BeforeValidator(read_date)]
Time = Annotated[float, Field(ge=-LONGEST_TIME, le=LONGEST_TIME)] | IsoDate


class DatedRequest(Request):
    """A request whose times may be dates."""

    valuation_date: IsoDate | None = Field(
        default=None, description="Today's date, as 2027-01-15. With it, any time may be given as a date."
    )
    day_count: DayCount = Field(default="act_365", description="How dates become year fractions.")

    def years(self, time: float | date, pointer: str) -> float:
        """Return a time in years from now."""
        if not isinstance(time, date):
            return time
        if self.valuation_date is None:
            raise InputError("A date needs `valuation_date`. Add it, or give the time in years.", pointer)
        return float(year_fractions(self.valuation_date, np.array(time, "datetime64[D]"), self.day_count))


def year_fractions(start: date, ends: DateArray, day_count: DayCount) -> FloatArray:
    """Return the years from one date to others: `act_act` is ISDA's, and `30_360` the bond basis."""
    first = np.array(start, "datetime64[D]")
    if day_count in ("act_365", "act_360"):
        return _count(ends - first) / (365 if day_count == "act_365" else 360)
    if day_count == "act_act":
        (first_year, first_share), (years, shares) = _year_and_share(first), _year_and_share(ends)
        return years - first_year + (shares - first_share)
    months = ends.astype("datetime64[M]")
    days = _count(ends - months) + 1
    if day_count == "30e_360" or start.day >= 30:
        days = np.minimum(days, 30)
    whole_months = _count(months - first.astype("datetime64[M]"))
    return (30 * whole_months + days - min(start.day, 30)) / 360


def _year_and_share(dates: DateArray) -> tuple[FloatArray, FloatArray]:
    years = dates.astype("datetime64[Y]")
    length = (years + 1).astype("datetime64[D]") - years.astype("datetime64[D]")
    return _count(years), _count(dates - years) / _count(length)


def _count(spans: Any) -> FloatArray:
    return np.asarray(spans).astype(np.float64)
