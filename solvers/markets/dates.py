"""Times as users give them, year fractions or dates, and the day counts that turn one into the other."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located, quote
from solvers.core.spec import Request

DateArray: TypeAlias = NDArray[np.datetime64]
DayCount: TypeAlias = Literal["act_365", "act_360", "act_act", "30_360", "30e_360"]

LONGEST_TIME, MOST_DATES = 1000.0, 10_000
# A year of half hours fits.
MOST_CONTRACT_DATES = 20_000
# Times this close, in years, are one time: about a thirtieth of a second.
SAME_TIME = 1e-9


def read_date(value: Any) -> Any:
    """Turn ISO text into a date, with its time of day if it has one, and leave anything else as it is."""
    if not isinstance(value, str):
        return value
    for kind in (date, datetime):
        with suppress(ValueError):
            return kind.fromisoformat(value)
    raise InputError(f"{quote(value)} is not a date. Write it as 2027-01-15, or as 2027-01-15T16:00.")


IsoDate = Annotated[date | datetime, BeforeValidator(read_date)]
Time = Annotated[float, Field(ge=-LONGEST_TIME, le=LONGEST_TIME)] | IsoDate


def distinct_times(times: FloatArray) -> FloatArray:
    """Sort times, keeping the last of any that are the same."""
    ordered = np.sort(times)
    is_kept = np.ones(len(ordered), dtype=bool)
    is_kept[:-1] = ordered[1:] - ordered[:-1] >= SAME_TIME
    return ordered[is_kept]


def day_of(moment: date) -> date:
    return moment.date() if isinstance(moment, datetime) else moment


def has_time(moment: date | None) -> bool:
    """Whether a date has a time of day. Midnight is none, since spreadsheets and data frames add it."""
    return isinstance(moment, datetime) and moment.time() != time()


class DatedRequest(Request):
    """A request whose times may be dates."""

    valuation_date: IsoDate | None = Field(
        default=None,
        description="Today's date, as 2027-01-15. With it, any time may be given as a date. With a time of "
        "day, as 2027-01-15T09:30, the times of day of other dates count too.",
    )
    day_count: DayCount = Field(default="act_365", description="How dates become year fractions.")

    @property
    def days_a_year(self) -> int:
        return 360 if self.day_count.endswith("360") else 365

    def years(self, moment: float | date, pointer: str, bare: time | None = None) -> float:
        """Return a time in years from now. A date alone is whole days away, or else at the time `bare`."""
        if not isinstance(moment, date):
            return moment
        now = self.valuation_date
        if now is None:
            raise InputError("A date needs `valuation_date`. Add it, or give the time in years.", pointer)
        if isinstance(now, datetime) and bare is not None and not has_time(moment):
            moment = datetime.combine(moment, bare)
        elif not has_time(moment):
            return self._whole_days(now, moment)
        if not (isinstance(now, datetime) and isinstance(moment, datetime)):
            raise InputError("A time of day needs one in `valuation_date` too, as 2027-01-15T09:30.", pointer)
        with located(pointer):
            moment = _on_clock_of(now, moment)
        share_of_day = (moment - datetime.combine(moment, now.timetz())) / timedelta(days=1)
        years = self._whole_days(now, moment) + share_of_day / self.days_a_year
        return years if moment < now else max(years, 0.0)  # Under 30/360, the 31st is no day after the 30th.

    def expiry_years(self, expiry: float | date, pointer: str, bare: time | None = None) -> float:
        """Return the same for an expiry, which must say when it falls if that is today and times count."""
        now = self.valuation_date
        is_bare = isinstance(expiry, date) and not has_time(expiry) and bare is None
        if is_bare and isinstance(now, datetime) and day_of(expiry) == now.date():  # type: ignore[arg-type]
            raise InputError(f"The option expires today, so say when, as {now.date()}T16:00.", pointer)
        return self.years(expiry, pointer, bare)

    def rising_years(self, times: list[float | date], pointer: str, may_be_past: bool = False) -> FloatArray:
        years = np.array([self.years(moment, f"{pointer}/{index}") for index, moment in enumerate(times)])
        if years[0] < 0 and not may_be_past:
            raise InputError("Should be now or later", f"{pointer}/0")
        for index in np.flatnonzero(np.diff(years) < SAME_TIME):
            raise InputError("Should be later than the time before it", f"{pointer}/{index + 1}")
        return years

    def days_at(self, times: FloatArray) -> DateArray | None:
        """Return the day on which each time falls, if the request has a `valuation_date`."""
        now = self.valuation_date
        if now is None:
            return None
        if isinstance(now, datetime):
            elapsed = now - datetime.combine(now, time(), now.tzinfo)
            times = times + elapsed / timedelta(days=self.days_a_year)
        offsets = np.arange(int(min(times.min(), 0) * 366) - 4, int(max(times.max(), 0) * 366) + 5)
        days = np.datetime64(day_of(now), "D") + offsets
        years = year_fractions(day_of(now), days, self.day_count)
        return np.asarray(days[np.searchsorted(years, times + SAME_TIME, side="right") - 1])

    def spoken(self, years: float) -> str:
        """Name a time in a message, as `on 2027-01-15` or `at 0.25 years`."""
        days = self.days_at(np.array([years]))
        return f"at {years:.6g} years" if days is None else f"on {days[0]}"

    def _whole_days(self, start: date, end: date) -> float:
        return float(year_fractions(day_of(start), np.array(day_of(end), "datetime64[D]"), self.day_count))


def _on_clock_of(now: datetime, moment: datetime) -> datetime:
    """Put a moment in the time zone of `now`, which it is taken to be in unless it names its own."""
    if moment.tzinfo is None:
        return moment.replace(tzinfo=now.tzinfo)
    if now.tzinfo is None:
        raise InputError("A time zone needs one in `valuation_date` too, as 2027-01-15T09:30-05:00.")
    try:
        return moment.astimezone(now.tzinfo)
    except OverflowError:
        raise InputError("The date is at the very end of the calendar. Check its year.") from None


def year_fractions(starts: date | DateArray, ends: DateArray, day_count: DayCount) -> FloatArray:
    """Return the years between days: `act_act` is ISDA's, and `30_360` the bond basis."""
    starts = np.asarray(starts, "datetime64[D]")
    if day_count in ("act_365", "act_360"):
        return _count(ends - starts) / (365 if day_count == "act_365" else 360)
    if day_count == "act_act":
        (first_years, first_shares), (years, shares) = _year_and_share(starts), _year_and_share(ends)
        return years - first_years + (shares - first_shares)
    (first_months, first_days), (months, days) = _month_and_day(starts), _month_and_day(ends)
    days = np.where((first_days >= 30) | (day_count == "30e_360"), np.minimum(days, 30), days)
    return (30 * (months - first_months) + days - np.minimum(first_days, 30)) / 360


def _year_and_share(dates: DateArray) -> tuple[FloatArray, FloatArray]:
    years = dates.astype("datetime64[Y]")
    length = (years + 1).astype("datetime64[D]") - years.astype("datetime64[D]")
    return _count(years), _count(dates - years) / _count(length)


def _month_and_day(dates: DateArray) -> tuple[FloatArray, FloatArray]:
    months = dates.astype("datetime64[M]")
    return _count(months), _count(dates - months) + 1


def _count(spans: Any) -> FloatArray:
    return np.asarray(spans).astype(np.float64)
