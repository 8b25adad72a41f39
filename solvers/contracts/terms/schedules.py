"""A contract's times: a list, an even range, or a sheet."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import Spec
from solvers.core.tables import TableField
from solvers.markets.dates import MOST_CONTRACT_DATES, SAME_TIME, DatedRequest, Time
from solvers.markets.sheets import read_sheet

TIME_SPELLINGS = "date times dates payment_date exercise_date call_date put_date coupon_date"


class EvenTimes(Spec):
    """Evenly spaced times, with both ends among them."""

    start: Time = Field(description="The first: years from now, or a date.")
    end: Time = Field(description="The last: years from now, or a date.")
    count: int = Field(ge=1, le=MOST_CONTRACT_DATES, description="How many there are.")


def _form(given: Any) -> str:
    if isinstance(given, list):
        return "as a table" if given and isinstance(given[0], dict) else "as a list"
    is_range = isinstance(given, dict) and given.keys() & {"start", "end", "count"}
    return "as a range" if is_range or isinstance(given, EvenTimes) else "as a table"


def rows_or_table(given: Any) -> str:
    return "as rows" if isinstance(given, list) else "as a table"


Times = Annotated[
    Annotated[list[Time], Field(min_length=1, max_length=MOST_CONTRACT_DATES), Tag("as a list")]
    | Annotated[EvenTimes, Tag("as a range")]
    | Annotated[TableField, Tag("as a table")],
    Discriminator(_form),
]


def years_of(times: Any, calendar: DatedRequest, pointer: str) -> FloatArray:
    """Return `Times` in years from now, rising."""
    if isinstance(times, list):
        return calendar.rising_years(times, pointer)
    with located(pointer):
        if isinstance(times, EvenTimes):
            start, end = calendar.years(times.start, "/start"), calendar.years(times.end, "/end")
            if times.count == 1 and abs(end - start) > SAME_TIME:
                raise InputError("One time cannot be both `start` and `end`. Give 2 or more.", "/count")
            if end - start < (times.count - 1) * 2 * SAME_TIME:
                raise InputError("Should be later than `start`", "/end")
            years = np.linspace(start, end, times.count)
        else:
            years = read_sheet(times, calendar, {"time": TIME_SPELLINGS})["time"]
        if years[0] < 0:
            raise InputError(f"Should be now or later, but the first is {calendar.spoken(years[0])}.")
    return years
