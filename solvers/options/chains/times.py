"""Reads a column of times: years, a count in the unit that its header states, dates or tenors."""

from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import Literal, TypeAlias

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.core.tables import Table
from solvers.markets.dates import DateArray, day_of, has_time, year_fractions
from solvers.markets.typed_dates import NEEDS_TODAY, SERIALS, date_of_number, read_date
from solvers.options.chains.columns import ColumnReader, Faults
from solvers.options.chains.names import time_unit
from solvers.options.chains.request import ChainRequest

Event: TypeAlias = Literal["expiry", "maturity", "ex_dividend"]

LONGEST_EXPIRY = 100.0
# A column's kind is judged from so many rows: more is surer, and slower.
_TOP_ROWS = 20
_TODAY = (
    "which is today. Give `valuation_date` a time of day, and the expiry one too, in its cell or as "
    "`expiry_time`."
)


@dataclass(frozen=True)
class Calendar:
    request: ChainRequest
    # Where the rows were quoted on different days.
    row_days: DateArray | None = None
    # Why some rows have no such day. That matters only if their expiry is a date.
    day_faults: Faults | None = None

    def dated_by(self, table: Table) -> "Calendar":
        """Take the valuation date from the rows, unless the request has its own."""
        name, reader = "valuation_date", ColumnReader(table)
        if name not in table:
            return self
        if self.request.valuation_date is not None and name not in table.source.map:
            dates = self._dates(ColumnReader(table.unnoted()), name)[0]
            if (
                table.has_any("price", "ask", "last")
                and len({day_of(d) for d in dates if isinstance(d, date)}) > 1
            ):
                raise InputError(
                    f"The quotes are of several days, as {quote(table.header(name))} shows. Leave out "
                    "`valuation_date` to value each row on its own day, or keep one day's rows. If that "
                    "column is not the day of the quotes, rename it."
                )
            return self
        dates, codes = self._dates(reader, name)
        reader.add_faults(name, {code: why for code, why in enumerate(dates) if isinstance(why, str)})
        days = [day_of(found) if isinstance(found, date) else None for found in dates]
        if len(set(days)) == 1 and days[0] is not None:
            return Calendar(self.request.model_copy(update={name: days[0]}))
        undated = self.request.model_copy(update={name: None})
        return Calendar(undated, np.array(days, "datetime64[D]")[codes], reader.faults)

    def times(self, reader: ColumnReader, name: str, event: Event) -> FloatArray:
        """Return years from now, with NaN for a blank or a fault."""
        table = reader.table
        unit = time_unit(table.header(name)) or time_unit(name)
        if unit in (None, "years"):
            # Dates are few and read one by one; years may all differ, and are read at once.
            top = replace(table, columns={name: table.columns[name][:_TOP_ROWS]})
            if (np.abs(top.read_numbers(name, ratios=False)[0]) <= LONGEST_EXPIRY).all():
                years = table.read_numbers(name, ratios=False)[0]
                if (np.abs(years) <= LONGEST_EXPIRY).all() and (unit or not _look_like_days(years, event)):
                    return years
        cells, codes = reader.distinct(name)
        numbers, unread = replace(table, columns={name: cells}).read_numbers(name, ratios=False)
        found = {code: self._read_date(str(cells[code])) for code in unread}
        found |= self._read_numbers(
            numbers, codes, unit, event, reader.remedy("dte" if event == "expiry" else "days", name)
        )
        per_year = {"days": self.request.days_a_year, "weeks": self.request.days_a_year / 7, "months": 12}
        years = numbers / per_year.get(unit or "", 1)
        years[list(found)] = np.nan
        days = np.full(len(cells), None, "datetime64[D]")
        reasons = {}
        for code, moment in found.items():
            if isinstance(moment, date) and self.row_days is not None:
                days[code] = day_of(moment)
            elif isinstance(outcome := self._years(moment, event), str):
                reasons[code] = outcome
            else:
                years[code] = outcome
        reader.add_faults(name, reasons)
        if self.row_days is None:
            return years[codes]
        is_dated = ~np.isnat(days[codes]) & ~np.isnat(self.row_days)
        years = years[codes]
        years[is_dated] = year_fractions(
            self.row_days[is_dated], days[codes[is_dated]], self.request.day_count
        )
        return years

    def default_expiry(self) -> FloatArray | float:
        expiry = self.request.defaults.expiry
        if isinstance(expiry, date) and self.row_days is not None:
            years = year_fractions(
                self.row_days, np.array(day_of(expiry), "datetime64[D]"), self.request.day_count
            )
            return np.where(np.isnat(self.row_days), np.nan, years)
        return np.nan if expiry is None else self.request.default_expiry(expiry)

    def _read_date(self, cell: str) -> date | str:
        return read_date(cell, self.request.valuation_date, self.request.date_order)

    def _dates(self, reader: ColumnReader, name: str) -> tuple[list[date | str], np.ndarray]:
        cells, codes = reader.distinct(name)
        numbers = replace(reader.table, columns={name: cells}).read_numbers(name, ratios=False)[0]
        dates = [
            date_of_number(number) if number >= SERIALS[0] else self._read_date(str(cell))
            for cell, number in zip(cells, numbers, strict=True)
        ]
        return dates, codes

    def _read_numbers(
        self, numbers: FloatArray, codes: np.ndarray, unit: str | None, event: Event, remedy: str
    ) -> dict[int, date | str]:
        """Return, for each number that is not simply a span of time, its date or why it has none."""
        is_count = numbers < SERIALS[0]
        found: dict[int, date | str] = {}
        if unit == "business days":
            why = "in business days, for which there is no calendar here. Give dates, calendar days or years."
            found = dict.fromkeys(np.flatnonzero(is_count).tolist(), why)
        elif unit == "days" and event == "expiry":
            now = self.request.valuation_date
            if isinstance(now, datetime):  # The time of day counts, as it would for the date.
                whole = np.flatnonzero(
                    (np.abs(numbers) < min(SERIALS[0], (datetime.max - now.replace(tzinfo=None)).days))
                    & (numbers % 1 == 0)
                    & (numbers >= 0)
                )
                found = {code: now.date() + timedelta(numbers[code]) for code in whole.tolist()}
            else:
                found = dict.fromkeys(np.flatnonzero(numbers == 0).tolist(), _TODAY)
        elif unit is None and _look_like_days(numbers[codes[is_count[codes]]], event):
            why = (
                f"and the column looks like days or months, not years. If it is days, {remedy}. "
                "Otherwise put its unit in the header: (years), (months) or (weeks)."
            )
            found = dict.fromkeys(np.flatnonzero(is_count).tolist(), why)
        is_large = numbers > LONGEST_EXPIRY if unit in (None, "years") else numbers >= SERIALS[0]
        return {code: date_of_number(numbers[code]) for code in np.flatnonzero(is_large).tolist()} | found

    def _years(self, moment: date | str, event: Event) -> float | str:
        request, now = self.request, self.request.valuation_date
        if isinstance(moment, str) or now is None:
            return moment if isinstance(moment, str) else NEEDS_TODAY
        if not isinstance(now, datetime):
            is_later_today = event == "expiry" and has_time(moment) and day_of(moment) == now
            return _TODAY if is_later_today else request.years(day_of(moment), "")
        if (
            event == "expiry"
            and not (has_time(moment) or request.expiry_time)
            and day_of(moment) == now.date()
        ):
            return _TODAY
        bare = {"expiry": request.expiry_time, "ex_dividend": time()}.get(event)
        try:
            return request.years(moment, "", bare)
        except InputError as error:
            return f"which cannot be placed. {error}"


def _look_like_days(numbers: FloatArray, event: Event) -> bool:
    """Whether a column's bare numbers are unlikely as years: 30, 90 and 365 are, and 1, 5, 10 and 30 not."""
    if len(numbers) < (1 if event == "ex_dividend" else 2) or numbers.max() <= 10:
        return False
    long = numbers[numbers > 10]
    if long.max() > LONGEST_EXPIRY:
        if 2 * len(long) > len(numbers):
            return True
        if np.count_nonzero(numbers > 5) == 1:  # One slip, which has its own error.
            return False
    if (numbers != np.rint(numbers)).any():
        return False
    # Options run for round numbers of years, though a curve may have every year.
    are_round = event != "expiry" or (long.max() <= 50 and not (long[long > 12] % 5).any())
    return not (are_round and np.isin(numbers, (5, 10)).any())
