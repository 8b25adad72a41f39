"""Applies the units in a file's headers: `Cost ($)` is `cost`, and 70 under `Probability (%)` is 0.7."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from app.tables.headers import CURRENCY_CODES, CURRENCY_SIGNS, LABEL_NAMES, split_unit
from solvers.core.columns import Column
from solvers.core.errors import quote
from solvers.core.tables import Table

_TEXT = (pl.String, pl.Categorical, pl.Enum)


def with_plain_names(table: Table) -> Table:
    """Take a table whose columns are named after their whole headers."""
    units = _clear_units(table.headers)
    columns = dict(table.columns)
    names = {name: split_unit(table.header(name))[0] if name in units else name for name in columns}
    percentages = [name for name in units if units[name] == "%" and names[name] not in LABEL_NAMES]
    largest = {name: _largest_bare_number(table, name) for name in percentages}
    for name in percentages:
        # People put fractions under such a header too, so one of the file's numbers must pass 1.
        if largest[name] == 0 or max(largest.values()) > 1:
            columns[name] = _hundredths(columns[name])
        else:
            table.source.refusals[table.header(name)] = (
                f"The numbers under {quote(table.header(name))} are at most 1, so they could be percentages "
                "or fractions. Write them as 0.5%, or take the % out of the header."
            )
    return replace(table, columns=columns).selected({new: old for old, new in names.items()})


def _clear_units(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the unit of each column that can do without it: one that it does not tell from another."""
    parts = {name: split_unit(header) for name, header in headers.items()}
    uses = Counter(plain for plain, _ in parts.values())
    units = {name: unit for name, (plain, unit) in parts.items() if unit and uses[plain] == 1}
    # Case is kept, since GBp is pence.
    codes = {unit for unit in units.values() if unit.upper() in CURRENCY_CODES}
    signs = set(units.values()) & set(CURRENCY_SIGNS)
    mixed = codes | signs if max(len(codes), len(signs)) > 1 else set()
    return {name: unit for name, unit in units.items() if unit not in mixed}


def _largest_bare_number(table: Table, name: str) -> float:
    """Return the greatest size among the cells that have no % of their own."""
    cells = table.columns[name]
    has_sign = np.zeros(len(cells), dtype=bool)
    if not isinstance(cells, pl.Series):
        has_sign[:] = [str(cell).endswith("%") for cell in cells]
    elif cells.dtype in _TEXT:
        has_sign[:] = cells.cast(pl.String).str.ends_with("%").fill_null(False)
    numbers = table.unnoted().read_numbers(name)[0]
    return float(np.nanmax(np.abs(numbers[~has_sign]), initial=0))


def _hundredths(cells: Column) -> Column:
    if not isinstance(cells, pl.Series):
        return [_hundredth(cell) for cell in cells]
    if cells.dtype in _TEXT:
        return cells.cast(pl.String).str.strip_suffix("%") + "%"
    return cells.cast(pl.Float64) / 100 if cells.dtype.is_numeric() else cells


def _hundredth(cell: Any) -> Any:
    if isinstance(cell, int | float):
        return float(Decimal(repr(cell)).scaleb(-2))  # Dividing would round twice.
    return cell and cell.removesuffix("%") + "%"
