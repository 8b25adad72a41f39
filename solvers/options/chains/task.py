"""The `chain` task."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.parts import Divisible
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
_FEWEST_DIVIDED = 8  # Batches. Each process must first read the whole sheet.
_MOST_NAMED_FAULTS = 1000
_MEASURE_COUNT = 1 + len(GREEK_NAMES)


@Task
def chain(request: ChainRequest, parent: ChainPrices | None) -> ChainPrices:
    """Price a sheet of puts and calls, with Greeks and implied volatilities. A bad row spoils only itself."""
    return _Pricing(request).whole()


class _Pricing(Divisible[ChainPrices]):
    """A unit is a batch of rows."""

    def __init__(self, request: ChainRequest) -> None:
        self._request = request
        self._sheet = sheet = read_sheet(request)
        self._was_read = sheet.faults.is_clear.copy()
        # By row: the price and the Greeks, then the implied volatilities of the mark and of each side.
        self._numbers = np.full((_MEASURE_COUNT + 1 + len(sheet.quotes.sides), len(sheet.ids)), np.nan)
        # A bid below the intrinsic value is usual, and is no error.
        self._quiet = replace(sheet, faults=Faults(len(sheet.ids))) if sheet.quotes.sides else sheet
        self._marked = shifted(sheet, request.shifts, request.days_a_year) if request.shifts else sheet
        plain, on_grids = _batches(sheet)
        self._batches, self._grid_batch_count = plain + on_grids, len(on_grids)
        self.count = len(self._batches)

    def is_worth_dividing(self, over_machines: bool) -> bool:
        """Threads serve plain rows well. Much of a grid's time is in Python, which needs processes."""
        return (self.count if over_machines else self._grid_batch_count) >= _FEWEST_DIVIDED

    def whole(self) -> ChainPrices:
        for index, rows in enumerate(self._batches):
            progress.report(index / self.count, "pricing")
            self._price(rows)
        return self._result()

    def units(self, part: range) -> Iterator[Any]:
        for rows in self._batches[part.start : part.stop]:
            self._price(rows)
            numbers = b64encode(self._numbers[:, rows].astype("<f8").tobytes()).decode()
            yield {"numbers": numbers, "errors": self._sheet.faults.messages[rows].tolist()}

    def joined(self, units: Iterable[Any]) -> ChainPrices:
        for rows, unit in zip(self._batches, units, strict=True):
            self._numbers[:, rows] = np.frombuffer(b64decode(unit["numbers"]), "<f8").reshape(-1, len(rows))
            errors = np.array(unit["errors"], dtype=object)
            self._sheet.faults.add(rows[errors.astype(bool)], errors[errors.astype(bool)])
        return self._result()

    def _price(self, rows: IntArray) -> None:
        sheet, shifts, greeks = self._sheet, self._request.shifts, self._request.greeks
        implied, *by_side = self._numbers[_MEASURE_COUNT:]
        _imply(implied, sheet, rows, sheet.quotes.marks)
        for into, prices in zip(by_side, sheet.quotes.sides.values(), strict=True):
            _imply(into, self._quiet, rows, prices)
        volatilities = self._marked.options.volatilities[rows]
        volatilities = np.where(
            np.isnan(volatilities), implied[rows] + (shifts.volatility if shifts else 0.0), volatilities
        )
        is_wanted = ~np.isnan(volatilities if greeks or shifts else sheet.options.volatilities[rows])
        if shifts:
            sheet.faults.add(rows[volatilities < 0], "The shift takes its volatility below 0.")
            is_wanted &= volatilities >= 0
        measures = self._marked.measures(rows[is_wanted], volatilities[is_wanted], greeks)
        self._numbers[: len(measures), rows[is_wanted]] = measures + 0.0

    def _result(self) -> ChainPrices:
        sheet, was_read = self._sheet, self._was_read
        given, marks = sheet.options.volatilities, sheet.quotes.marks
        found, (implied, *by_side) = np.split(self._numbers, [_MEASURE_COUNT])
        sheet.faults.adopt(sheet.quotes.faults)
        if self._request.shifts is None:
            found[PRICE] = np.where(np.isnan(given) & ~np.isnan(implied), marks, found[PRICE])
        if positions := sheet.positions:
            sheet.faults.adopt(positions.faults)
        sides = (f"{side}_implied_volatility" for side in sheet.quotes.sides)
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
            **dict(zip(sides, by_side, strict=True)),
        )
        faulty = np.flatnonzero(~sheet.faults.is_clear)
        return ChainPrices(
            rows=columns,
            error_count=len(faulty),
            totals=None if positions is None else totals(sheet.underlyings, positions.sizes, found),
            faulty_rows=sheet.as_typed(faulty[:_MOST_NAMED_FAULTS]) if len(faulty) else [],
        )


chain.divided = _Pricing


def _imply(into: FloatArray, sheet: Sheet, rows: IntArray, prices: FloatArray) -> None:
    rows = rows[~np.isnan(prices[rows])]
    if len(rows):
        into[rows] = implied_volatilities(sheet.with_flat_volatility, rows, prices[rows])


def _batches(sheet: Sheet) -> tuple[list[IntArray], list[IntArray]]:
    is_slow = (sheet.options.has_curve & sheet.options.is_american) | sheet.options.has_dividends
    plain, slow = (np.flatnonzero(sheet.faults.is_clear & kind) for kind in (~is_slow, is_slow))
    return (
        [plain[part] for part in blocks(len(plain), _PLAIN_BATCH)],
        [slow[part] for part in blocks(len(slow), _GRID_BATCH)],
    )
