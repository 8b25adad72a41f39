"""Applies the units in a file's headers: `Cost ($)` is `cost`, and 70 under `Probability (%)` is 0.7."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from app.tables.headers import CURRENCY_CODES, CURRENCY_SIGNS, LABEL_NAMES, USUAL_NAMES, split_unit
from solvers.core.errors import InputError, quote
from solvers.core.tables import Column, Table, column_name

_TEXT = (pl.String, pl.Categorical, pl.Enum)


def with_plain_names(table: Table) -> Table:
    """Take a table whose columns go by their headers as typed."""
    units = _clear_units(list(table.columns))
    names = {
        header: split_unit(header)[0] if header in units else column_name(header) for header in table.columns
    }
    columns = dict(table.columns)
    percentages = [header for header in units if units[header] == "%" and names[header] not in LABEL_NAMES]
    largest = {header: _largest_bare_number(table, header) for header in percentages}
    for header in percentages:
        # People put fractions under such a header too, so one of the file's numbers must pass 1.
        if largest[header] == 0 or max(largest.values()) > 1:
            columns[header] = _hundredths(columns[header])
        elif names[header] in USUAL_NAMES:
            raise InputError(
                f"The numbers under {quote(header)} are at most 1, so they could be percentages or "
                "fractions. Write them as 0.5%, or take the % out of the header."
            )
        else:
            names[header] += "_(%)"
    return replace(table, columns={names[header]: cells for header, cells in columns.items()})


def _clear_units(headers: list[str]) -> dict[str, str]:
    """Return the unit of each header that can do without it: one that it does not tell from another."""
    parts = {header: split_unit(header) for header in headers}
    uses = Counter(name for name, _ in parts.values())
    units = {header: unit for header, (name, unit) in parts.items() if unit and uses[name] == 1}
    # Case is kept, since GBp is pence.
    codes = {unit for unit in units.values() if unit.upper() in CURRENCY_CODES}
    signs = set(units.values()) & set(CURRENCY_SIGNS)
    mixed = codes | signs if max(len(codes), len(signs)) > 1 else set()
    return {header: unit for header, unit in units.items() if unit not in mixed}


def _largest_bare_number(table: Table, header: str) -> float:
    """Return the greatest size among the cells that have no % of their own."""
    cells = table.columns[header]
    has_sign = np.zeros(len(cells), dtype=bool)
    if not isinstance(cells, pl.Series):
        has_sign[:] = [str(cell).endswith("%") for cell in cells]
    elif cells.dtype in _TEXT:
        has_sign[:] = cells.cast(pl.String).str.ends_with("%").fill_null(False)
    return float(np.nanmax(np.abs(table.read_numbers(header)[0][~has_sign]), initial=0))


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
