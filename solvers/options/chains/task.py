"""The `chain` task."""

import numpy as np

from solvers.core import progress
from solvers.core.arrays import IntArray
from solvers.core.task import Task
from solvers.core.threads import blocks
from solvers.options.chains.implied import implied_volatilities
from solvers.options.chains.reading import read_sheet
from solvers.options.chains.request import ChainRequest
from solvers.options.chains.result import ChainColumns, ChainPrices
from solvers.options.chains.sheet import Sheet
from solvers.options.vanilla.closed_form import GREEK_NAMES, PRICE

# Rows priced between two reports of progress.
_PLAIN_BATCH, _GRID_BATCH = 32_768, 256


@Task
def chain(request: ChainRequest, parent: ChainPrices | None) -> ChainPrices:
    """Price a sheet of puts and calls, with Greeks and implied volatilities. A bad row spoils only itself."""
    sheet = read_sheet(request)
    count = len(sheet.ids)
    given, marks = sheet.options.volatilities, sheet.marks
    found, implied = np.full((1 + len(GREEK_NAMES), count), np.nan), np.full(count, np.nan)
    was_read = sheet.faults.is_clear.copy()
    batches = _batches(sheet)
    for index, rows in enumerate(batches):
        progress.report(index / len(batches), "pricing")
        marked = rows[~np.isnan(marks[rows])]
        if len(marked):
            implied[marked] = implied_volatilities(sheet, marked)
        volatilities = np.where(np.isnan(given[rows]), implied[rows], given[rows])
        is_wanted = ~np.isnan(volatilities if request.greeks else given[rows])
        measures = sheet.measures(rows[is_wanted], volatilities[is_wanted], request.greeks)
        found[: len(measures), rows[is_wanted]] = measures + 0.0
    sheet.faults.adopt(sheet.mark_faults)
    columns = ChainColumns(
        id=sheet.ids,
        underlying=sheet.underlyings,
        type=np.array([None, "put", "call"])[was_read * (1 + (sheet.options.signs > 0))],
        strike=np.where(was_read, sheet.options.strikes, np.nan),
        expiry=np.where(was_read, sheet.options.expiries, np.nan),
        price=np.where(np.isnan(given) & ~np.isnan(implied), marks, found[PRICE]),
        implied_volatility=implied,
        difference=np.where(np.isnan(given), np.nan, found[PRICE] - marks),
        **dict(zip(GREEK_NAMES, found[PRICE + 1 :], strict=True)),
        error=sheet.faults.messages,
    )
    error_count = count - int(sheet.faults.is_clear.sum())
    return ChainPrices(rows=columns, error_count=error_count)


def _batches(sheet: Sheet) -> list[IntArray]:
    is_slow = (sheet.options.has_curve & sheet.options.is_american) | sheet.options.has_dividends
    plain, slow = (np.flatnonzero(sheet.faults.is_clear & kind) for kind in (~is_slow, is_slow))
    return [
        *(plain[part] for part in blocks(len(plain), _PLAIN_BATCH)),
        *(slow[part] for part in blocks(len(slow), _GRID_BATCH)),
    ]
