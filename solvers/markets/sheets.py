"""Reads a sheet of terms, such as a forward curve or a call schedule, as it was typed."""

import re
from collections.abc import Mapping
from datetime import date

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.core.spec import DatasetReference
from solvers.core.tables import Table, loaded
from solvers.markets.dates import LONGEST_TIME, MOST_CONTRACT_DATES, SAME_TIME, DatedRequest
from solvers.markets.typed_dates import NEEDS_TODAY, date_of_number, read_date

# A month alone, as `Jan-27` or `2027-01`, means its first day.
_NAMED_MONTH, _ISO_MONTH = re.compile(r"[A-Za-z]{3,9}[ '/-]*\d{2,4}"), re.compile(r"\d{4}-\d\d")


def read_sheet(
    sheet: Table | DatasetReference, calendar: DatedRequest, columns: Mapping[str, str]
) -> dict[str, FloatArray]:
    """Return these columns, given with their other spellings, sorted by the first. `time` is in years."""
    table = loaded(sheet).renamed({alias: name for name in columns for alias in columns[name].split()})
    table.require(*columns)
    if not 0 < len(table) <= MOST_CONTRACT_DATES:
        raise InputError(f"Should have from 1 to {MOST_CONTRACT_DATES:,} rows, not {len(table):,}.")
    read = {name: _years(table, calendar) if name == "time" else table.numbers(name) for name in columns}
    key = next(iter(columns))
    order = np.argsort(read[key], kind="stable")
    for row in order[1:][np.diff(read[key][order]) < SAME_TIME]:
        raise InputError(f"In {table.row_name(int(row))}, {quote(key)} is an earlier row's too. Keep one.")
    return {name: values[order] for name, values in read.items()}


def _years(table: Table, calendar: DatedRequest) -> FloatArray:
    years = table.read_numbers("time", ratios=False)[0].copy()
    cells = table.cells("time")
    for row in np.flatnonzero(~(np.abs(years) <= LONGEST_TIME)).tolist():
        text = "" if cells[row] is None else str(cells[row]).strip()
        day = f"1 {text}" if _NAMED_MONTH.fullmatch(text) else f"{text}-01" * bool(_ISO_MONTH.fullmatch(text))
        found = (
            read_date(day or text, calendar.valuation_date, getattr(calendar, "date_order", None))
            if np.isnan(years[row])
            else date_of_number(years[row])
        )
        if not isinstance(found, date) or calendar.valuation_date is None:
            reason = NEEDS_TODAY if isinstance(found, date) else found
            raise InputError(f"In {table.row_name(row)}, 'time' is {quote(text)}, {reason}")
        years[row] = calendar.years(found, "")
    return years
