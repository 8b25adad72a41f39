"""The `chain` task."""

from dataclasses import replace

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.task import Task
from solvers.core.threads import blocks
from solvers.options.chains.book import totals
from solvers.options.chains.columns import Faults
from solvers.options.chains.implied import implied_volatilities
from solvers.options.chains.reading import read_sheet, shifted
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
    given, marks = sheet.options.volatilities, sheet.quotes.marks
    found, implied = np.full((1 + len(GREEK_NAMES), count), np.nan), np.full(count, np.nan)
    was_read = sheet.faults.is_clear.copy()
    by_side = {side: np.full(count, np.nan) for side in sheet.quotes.sides}
    # A bid below the intrinsic value is usual, and is no error.
    quiet = replace(sheet, faults=Faults(count)) if by_side else sheet
    shifts = request.shifts
    marked = sheet if shifts is None else shifted(sheet, shifts, request.days_a_year)
    batches = _batches(sheet)
    for index, rows in enumerate(batches):
        progress.report(index / len(batches), "pricing")
        _imply(implied, sheet, rows, marks)
        for side, prices in sheet.quotes.sides.items():
            _imply(by_side[side], quiet, rows, prices)
        volatilities = marked.options.volatilities[rows]
        volatilities = np.where(
            np.isnan(volatilities), implied[rows] + (shifts.volatility if shifts else 0.0), volatilities
        )
        is_wanted = ~np.isnan(volatilities if request.greeks or shifts else given[rows])
        if shifts:
            sheet.faults.add(rows[volatilities < 0], "The shift takes its volatility below 0.")
            is_wanted &= volatilities >= 0
        measures = marked.measures(rows[is_wanted], volatilities[is_wanted], request.greeks)
        found[: len(measures), rows[is_wanted]] = measures + 0.0
    sheet.faults.adopt(sheet.quotes.faults)
    if shifts is None:
        found[PRICE] = np.where(np.isnan(given) & ~np.isnan(implied), marks, found[PRICE])
    if positions := sheet.positions:
        sheet.faults.adopt(positions.faults)
    columns = ChainColumns(
        id=sheet.ids,
        underlying=sheet.underlyings,
        type=np.array([None, "put", "call"])[was_read * (1 + (sheet.options.signs > 0))],
        strike=np.where(was_read, sheet.options.strikes, np.nan),
        expiry=np.where(was_read, sheet.options.expiries, np.nan),
        price=found[PRICE],
        implied_volatility=implied,
        difference=np.where(np.isnan(given), np.nan, found[PRICE] - marks),
        **dict(zip(GREEK_NAMES, found[PRICE + 1 :], strict=True)),
        error=sheet.faults.messages,
        value=None if positions is None else found[PRICE] * positions.sizes + 0.0,
        **{f"{side}_implied_volatility": column for side, column in by_side.items()},
    )
    error_count = count - int(sheet.faults.is_clear.sum())
    by_underlying = None if positions is None else totals(sheet.underlyings, positions.sizes, found)
    return ChainPrices(rows=columns, error_count=error_count, totals=by_underlying)


def _imply(into: FloatArray, sheet: Sheet, rows: IntArray, prices: FloatArray) -> None:
    rows = rows[~np.isnan(prices[rows])]
    if len(rows):
        into[rows] = implied_volatilities(sheet.with_flat_volatility, rows, prices[rows])


def _batches(sheet: Sheet) -> list[IntArray]:
    is_slow = (sheet.options.has_curve & sheet.options.is_american) | sheet.options.has_dividends
    plain, slow = (np.flatnonzero(sheet.faults.is_clear & kind) for kind in (~is_slow, is_slow))
    return [
        *(plain[part] for part in blocks(len(plain), _PLAIN_BATCH)),
        *(slow[part] for part in blocks(len(slow), _GRID_BATCH)),
    ]
