"""Dates as people type them: `2027-01-15`, `15-Jan-2027`, `Jan 15, 2027`, `15/01/2027`, `46402`, `3M`."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal, TypeAlias

from solvers.markets.dates import day_of

DateOrder: TypeAlias = Literal["day_first", "month_first"]

_MONTHS = "january february march april may june july august september october november december"
_TIME_OF_DAY = re.compile(r"(?:t|,?\s+)\d{1,2}:\d\d.*$")
_CLOCK = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(z|utc|gmt|[+-]\d\d:?\d\d)?")
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_TENOR = re.compile(r"([0-9]{1,3}) ?(d(?:ays?)?|w(?:ks?|eeks?)?|m(?:os?|onths?)?|y(?:rs?|ears?)?)")
_EXCEL_EPOCH = datetime(1899, 12, 30)
# As Excel counts days, 1954 to 2173. No option lives that many years.
SERIALS = (20_000, 100_000)
_LONGEST_TEXT = 60

AMBIGUOUS = (
    "whose day and month could be swapped. Write it as 2027-01-15 or 15-Jan-2027, or set `date_order`."
)
NEEDS_TODAY = "a date, so the request needs `valuation_date`."
_UNCLEAR_TIME = "whose time of day is unclear. Write it as 16:00, or with its offset, as 16:00-05:00."
UNREADABLE = "which is neither a number of years nor a date. Write it as 0.5 or 2027-01-15."


def read_date(cell: str, today: date | None, order: DateOrder | None) -> date | str:
    """Return a cell's date, or the reason why it has none.

    Other cells cannot settle 03/04/2027: a spreadsheet in the wrong locale swaps just those that it can.
    """
    text = cell[:_LONGEST_TEXT].strip().lower()
    if tenor := _TENOR.fullmatch("1d" if text in ("on", "o/n") else text):
        return NEEDS_TODAY if today is None else _after(day_of(today), int(tenor[1]), tenor[2][0])
    clock = _TIME_OF_DAY.search(text)
    found = _readings(text[: clock.start()] if clock else text)
    if len(set(found.values())) > 1 and not order:
        return AMBIGUOUS
    day = found.get(order or "") or next(iter(found.values()), None)
    if day is None or clock is None:
        return day or UNREADABLE
    if (moment := _time_of_day(clock[0].lstrip("t, "))) is not None:
        return datetime.combine(day, moment)
    return _UNCLEAR_TIME if isinstance(today, datetime) else day


def _time_of_day(text: str) -> time | None:
    if parts := _CLOCK.fullmatch(text):
        hour = int(parts[1]) % 12 + 12 * (parts[3] == "pm") if parts[3] else int(parts[1])
        zone = "Z" if (parts[4] or "").isalpha() else parts[4] or ""
        with suppress(ValueError):
            return time.fromisoformat(f"{hour:02}{parts[2]}{zone}")
    return None


def date_of_number(number: float) -> date | str:
    """Read a number that is too large for years as Excel's count of days, or as 20270115."""
    if SERIALS[0] <= number < SERIALS[1]:
        return _EXCEL_EPOCH + timedelta(seconds=round(number * 86400))
    if number % 1 == 0 and 19e6 < number < 23e6:
        with suppress(ValueError):
            return date.fromisoformat(str(int(number)))
    return "which is too many years for an option. Give years (days divided by 365), or a date."


def _after(today: date, count: int, unit: str) -> date | str:
    """Add calendar days, weeks, months or years. A day that its month lacks becomes the month's last."""
    try:
        if unit in "dw":
            return today + timedelta(days=count * (7 if unit == "w" else 1))
        year, month = divmod(12 * today.year + today.month - 1 + count * (12 if unit == "y" else 1), 12)
        return date(year, month + 1, min(today.day, monthrange(year, month + 1)[1]))
    except (ValueError, OverflowError):
        return UNREADABLE


def _readings(text: str) -> dict[str, date]:
    """Return the dates that a cell could be, by the order of its parts that each assumes."""
    parts = re.findall(r"[^\W\d_]+|[0-9]+", _WEEKDAY.sub("", _ORDINAL.sub("", text)))
    if len(parts) != 3:
        return {}
    first, second, third = parts
    if len(first) == 4 and first.isdigit():
        orders = {"fixed": (first, second, third)}
    elif first.isdigit() and second.isdigit():
        orders = {"day_first": (third, second, first), "month_first": (third, first, second)}
    else:
        orders = {"fixed": (third, second, first) if first.isdigit() else (third, first, second)}
    found = {}
    for order, (year, month, day) in orders.items():
        named = [
            number
            for number, name in enumerate(_MONTHS.split(), 1)
            if len(month) > 2 and name.startswith(month)
        ]
        with suppress(ValueError, OverflowError):
            if len(year) in (2, 4):
                found[order] = date(
                    int(year) + 2000 * (len(year) == 2), named[0] if named else int(month), int(day)
                )
    return found
