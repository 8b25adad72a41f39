"""A chain as a book: its positions, and their totals by underlying."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray, LabelArray
from solvers.core.errors import quote
from solvers.core.labels import number_cells
from solvers.core.result import Record
from solvers.core.tables import Table
from solvers.options.chains.columns import ColumnReader, Faults
from solvers.options.chains.request import ChainDefaults
from solvers.options.vanilla.closed_form import GREEK_NAMES

# A book may give sizes without signs, and say in one of these columns which are short.
_SIDE_COLUMNS = "side buy/sell buy_sell b/s long/short long_short l/s direction position"
_SIDES = dict.fromkeys(["buy", "bought", "b", "long", "l"], 1.0) | dict.fromkeys(
    ["sell", "sold", "s", "short"], -1.0
)
_LARGEST_SIZE = 1e15


class Positions(NamedTuple):
    sizes: FloatArray  # Quantity × multiplier, or NaN.
    faults: Faults  # These cost a row its value, but not its price.


def read_positions(table: Table, defaults: ChainDefaults, is_wanted: bool) -> Positions | None:
    """Return None for a sheet that is no book. Where one of the two is not given at all, it is 1."""
    reader, numbers = ColumnReader(table), []
    given = {"quantity": defaults.quantity, "multiplier": defaults.multiplier}
    if not (is_wanted or table.has_any(*given) or set(given.values()) != {None}):
        return None
    for name, default in given.items():
        numbers.append(reader.numbers(name, 1.0 if default is None and name not in table else default))
        reader.faults.add(np.isnan(numbers[-1]), f"'{name}' is empty. Fill it in, or give it in `defaults`.")
        reader.refuse(np.abs(numbers[-1]) > _LARGEST_SIZE, name, numbers[-1], "but should be at most 1e15.")
    quantities, multipliers = numbers
    reader.refuse(multipliers <= 0, "multiplier", multipliers, "but should be above 0.")
    for name in filter(None, map(table.find, _SIDE_COLUMNS.split())):
        texts, _ = ColumnReader(table.unnoted()).texts(name)
        if (signs := [_SIDES.get(text.lower(), np.nan) for text in texts]) and not np.isnan(signs).all():
            sides = np.array(signs)[reader.texts(name)[1]]
            reader.faults.add(np.isnan(sides), f"{quote(table.header(name))} should say buy or sell.")
            reader.refuse((quantities < 0) & (sides > 0), "quantity", quantities, "but the position is long.")
            quantities = sides * np.abs(quantities)
            break
    return Positions(np.where(reader.faults.is_clear, quantities * multipliers, np.nan), reader.faults)


class BookTotal(Record):
    """The positions on one underlying: sums of each row's figures times its quantity and multiplier."""

    underlying: str | None = Field(description="As its first row spells it.")
    value: float | None = Field(description="In money. Null, like any sum, if a position lacks that figure.")
    delta: float | None = Field(description="Change in value per unit of the spot.")
    gamma: float | None = Field(description="Change in that delta per unit of the spot.")
    vega: float | None = Field(description="Change in value per unit of volatility (100 points).")
    theta: float | None = Field(description="Change in value per year of passing time.")
    rho: float | None = Field(description="Change in value per unit of the rate (100 points).")
    missing_count: int = Field(description="How many of its positions have no value.")


def totals(underlyings: LabelArray, sizes: FloatArray, measures: FloatArray) -> list[BookTotal]:
    """`sizes` are quantity × multiplier by row. Names that differ only in case are one underlying."""
    names, codes = number_cells(underlyings.tolist())
    _, groups = number_cells([name and name.casefold() for name in names])
    firsts, codes = np.unique(groups, return_index=True)[1], groups[codes]
    amounts = np.where(sizes == 0, 0.0, sizes * measures)
    sums = np.array([np.bincount(codes, each) for each in amounts]).T.tolist()
    return [
        BookTotal(
            underlying=names[first],
            missing_count=int(missing_count),
            **{
                name: amount if amount == amount else None
                for name, amount in zip(("value", *GREEK_NAMES), own, strict=True)
            },
        )
        for first, own, missing_count in zip(
            firsts, sums, np.bincount(codes, np.isnan(amounts[0])), strict=True
        )
    ]
