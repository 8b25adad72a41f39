"""Dates as people type them: `2027-01-15`, `15-Jan-2027`, `Jan 15, 2027`, `15/01/2027`, `46402`."""

import re
from contextlib import suppress
from datetime import date, timedelta

_MONTHS = "january february march april may june july august september october november december"
_TIME_OF_DAY = re.compile(r"(?:t|,?\s+)\d{1,2}:\d\d.*$")
_WEEKDAY = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_EXCEL_EPOCH = date(1899, 12, 30)
# As Excel counts days, 1954 to 2173. No option lives that many years.
_SERIALS = (20_000, 100_000)
_LONGEST_TEXT = 60

AMBIGUOUS = "whose day and month could be swapped. Write it as 2027-01-15 or 15-Jan-2027."
UNREADABLE = "which is neither a number of years nor a date. Write it as 0.5 or 2027-01-15."


def read_dates(cells: list[str]) -> list[date | str]:
    """Return each cell's date, or the reason why it has none.

    The order of day and month in 03/04/2027 is settled by the other cells, if they prove just one order.
    """
    readings = [_readings(cell) for cell in cells]
    proven = {next(iter(found)) for found in readings if len(found) == 1} - {"fixed"}
    dates: list[date | str] = []
    for found in readings:
        if len(set(found.values())) == 1:
            dates.append(next(iter(found.values())))
        elif found and len(proven) == 1:
            dates.append(found[next(iter(proven))])
        else:
            dates.append(AMBIGUOUS if found else UNREADABLE)
    return dates


def date_of_number(number: float) -> date | str:
    """Read a number that is too large for years as Excel's count of days, or as 20270115."""
    if _SERIALS[0] <= number < _SERIALS[1]:
        return _EXCEL_EPOCH + timedelta(days=int(number))
    if number % 1 == 0 and 19e6 < number < 23e6:
        with suppress(ValueError):
            return date.fromisoformat(str(int(number)))
    return "which is too many years for an option. Give years (days divided by 365), or a date."


def _readings(cell: str) -> dict[str, date]:
    """Return the dates that a cell could be, by the order of its parts that each assumes."""
    text = _TIME_OF_DAY.sub("", cell[:_LONGEST_TEXT].strip().lower())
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
