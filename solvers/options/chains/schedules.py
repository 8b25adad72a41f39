"""The cash dividends of a chain's underlyings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.tables import Table
from solvers.markets.fields import LARGEST_PRICE
from solvers.options.chains.columns import ColumnReader
from solvers.options.chains.names import COLUMNS, renamed, time_column
from solvers.options.chains.request import ChainRequest
from solvers.options.chains.times import Calendar

_COLUMNS = {
    "underlying": COLUMNS["underlying"],
    "time": "ex_date ex_dividend_date ex_div_date ex/eff_date date",
    "amount": "dividend dividend_amount div_amount cash_amount cash dividends",
}


class Schedules(NamedTuple):
    """Row i of the chain has the `counts[i]` dividends from `starts[i]` on."""

    times: FloatArray
    amounts: FloatArray
    starts: IntArray
    counts: IntArray

    @classmethod
    def none(cls, row_count: int) -> "Schedules":
        return cls(np.empty(0), np.empty(0), *np.zeros((2, row_count), dtype=int))

    def span(self, row: int) -> range:
        """Return which dividends are a row's. Rows on one underlying share them."""
        return range(self.starts[row], self.starts[row] + self.counts[row])

    def in_turn(self) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
        """Yield the rows that have a first dividend, with its time and amount; then a second, and so on."""
        for turn in range(self.counts.max()):
            rows = np.flatnonzero(self.counts > turn)
            yield rows, self.times[self.starts[rows] + turn], self.amounts[self.starts[rows] + turn]


def read_schedules(table: Table, chain: ColumnReader, request: ChainRequest) -> Schedules:
    """Match dividends to rows by underlying, whatever its case. Any fault in the dividends is raised."""
    row_count = len(chain.table)
    if not len(table):
        return Schedules.none(row_count)
    table = renamed(table, _COLUMNS)
    when = time_column(table)
    table.require(when, "amount", taken=["underlying"])
    reader = ColumnReader(table)
    times, amounts = Calendar(request).times(reader, when, "ex_dividend"), reader.numbers("amount")
    reader.faults.add(np.isnan(times + amounts), "'time' or 'amount' is empty. Fill it in.")
    reader.refuse((amounts < 0) | (amounts > LARGEST_PRICE), "amount", amounts, "but should be 0 or more.")
    owners, wanted = np.zeros(len(table), dtype=int), np.zeros(row_count, dtype=int)
    if "underlying" in table:
        if "underlying" not in chain.table:
            raise InputError("These are by underlying, so the rows need the column 'underlying' too.")
        numbers = {"": 0}
        owners, wanted = _number_underlyings(reader, numbers), _number_underlyings(chain, numbers)
        reader.faults.add(owners == 0, "'underlying' is empty. Fill it in.")
        chain.faults.add(wanted == 0, "'underlying' is empty, so its dividends are unknown. Fill it in.")
    reader.raise_any_fault()
    order = np.argsort(owners, kind="stable")
    starts, ends = (np.searchsorted(owners[order], wanted, side) for side in ("left", "right"))
    return Schedules(times[order], amounts[order], starts, ends - starts)


def _number_underlyings(reader: ColumnReader, numbers: dict[str, int]) -> IntArray:
    texts, codes = reader.texts("underlying")
    return np.array([numbers.setdefault(text.casefold(), len(numbers)) for text in texts])[codes]
