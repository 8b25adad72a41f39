"""Reads what the market says that each option is worth: its mark, or its bid and ask, or its last price."""

from typing import NamedTuple

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import quote
from solvers.core.tables import Table
from solvers.markets.fields import LARGEST_PRICE
from solvers.options.chains.columns import ColumnReader, Faults
from solvers.options.chains.symbols import has_crypto_symbols
from solvers.options.vanilla.closed_form import Vanillas

_SUFFIX = "_in_underlying"
_NAMES = ("price", "bid", "ask")


class Quotes(NamedTuple):
    """In money, with NaN where a row has none."""

    marks: FloatArray
    # The bids and the asks, if the table has them.
    sides: dict[str, FloatArray]
    # Kept apart, since a bad mark does not stop a row with a volatility from being priced.
    faults: Faults


def read_quotes(table: Table, default: float | None, options: Vanillas) -> Quotes:
    """A row's mark is its own, or else its mid. A last price may be stale, and serves only without quotes."""
    in_underlying = [name for name in _NAMES if name + _SUFFIX in table]
    table = table.without(*in_underlying).renamed({name + _SUFFIX: name for name in in_underlying})
    marks, faults = _read_prices(table, "price")
    read = {name: _read_prices(table, name) for name in ("bid", "ask") if name in table}
    sides = {name: prices for name, (prices, _) in read.items()}
    has_quotes = any((prices > 0).any() for prices in sides.values())
    prefers_last = "last" in table.source.map or not (has_quotes and len(sides) == 2)
    if "last" in table and "price" not in table and prefers_last:
        marks, faults = _read_prices(table, "last")
    elif sides:
        is_wanted = np.isnan(marks) & faults.is_clear
        bids, asks = (sides.get(name, np.full(len(table), np.nan)) for name in ("bid", "ask"))
        for _, own_faults in read.values():
            faults.adopt(own_faults, among=is_wanted)
        if default is None:
            is_unquoted = is_wanted & np.isnan(options.volatilities) & ~((asks > 0) & (bids >= 0))
            faults.add(is_unquoted, "There is no mid: that takes a 'bid', and an 'ask' above 0.")
        faults.add(is_wanted & (bids > asks) & (asks > 0), "There is no mid: the 'bid' is above the 'ask'.")
        marks = np.where(is_wanted & faults.is_clear & (asks > 0), (bids + asks) / 2, marks)
    if in_underlying:
        marks, sides = marks * options.spots, {name: prices * options.spots for name, prices in sides.items()}
    elif _are_in_underlying(table, marks, options):
        name = next(name for name in (*_NAMES, "last") if name in table)
        remedy = ColumnReader(table).remedy(name.replace("last", "price") + _SUFFIX, name)
        faults.add(
            ~np.isnan(marks),
            f"The prices under {quote(table.header(name))} look like units of the underlying, not money. "
            f"If they are, {remedy}.",
        )
        sides = {name: np.full(len(table), np.nan) for name in sides}
    elif 2 * np.count_nonzero(np.abs(marks / options.spots - 1) < 0.002) > np.count_nonzero(marks > 0) > 1:
        faults.add(marks > 0, "Most of the prices equal the spot, so that column is the underlying's.")
    if default is not None:
        marks = np.where(np.isnan(marks), default, marks)
    return Quotes(np.where(faults.is_clear, marks, np.nan), sides, faults)


def _read_prices(table: Table, name: str) -> tuple[FloatArray, Faults]:
    reader = ColumnReader(table)
    prices = reader.numbers(name)
    reader.refuse((prices < 0) | (prices > LARGEST_PRICE), name, prices, "but should be from 0 to 1e15.")
    return np.where(reader.faults.is_clear, prices, np.nan), reader.faults


def _are_in_underlying(table: Table, marks: FloatArray, options: Vanillas) -> bool:
    """Whether the marks make sense only when multiplied by the spot, as options on coins are quoted."""
    is_marked = (marks > 0) & (options.spots > 10)
    if not is_marked.any() or np.median(marks[is_marked]) > 1:
        return False
    intrinsic = options.intrinsic()
    is_deep = is_marked & (intrinsic > 0.02 * options.spots)
    is_scaled = is_deep & (10 * marks < intrinsic) & (2 * marks * options.spots > intrinsic)
    return has_crypto_symbols(table) or bool(is_scaled.sum() > max(is_deep.sum() / 2, 1))
