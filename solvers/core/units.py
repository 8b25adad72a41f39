"""Applies the units in a file's headers: `Cost ($)` is `cost`, and 70 under `Probability (%)` is 0.7."""

import re
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from solvers.core.cells import CURRENCY_SIGNS
from solvers.core.columns import Column, as_list, as_text
from solvers.core.errors import quote
from solvers.core.headers import column_name
from solvers.core.tables import Table

LABEL_NAMES = {
    *("state", "action", "next_state", "idstatefrom", "idaction", "idstateto", "scenario", "cluster"),
    *("id", "underlying", "path"),
}
_CURRENCY_CODES = (
    *("USD", "EUR", "GBP", "JPY", "CHF", "CAD", "AUD", "NZD", "CNY", "HKD"),
    *("SGD", "INR", "KRW", "SEK", "NOK", "DKK", "PLN", "BRL", "MXN", "ZAR"),
)
# Any other unit, such as `(days)` or `($000)`, would change the numbers, and so stays in the name.
_MONEY = rf"[{CURRENCY_SIGNS}]|{'|'.join(_CURRENCY_CODES)}"
_UNIT = rf"%|{_MONEY}|years?|yrs"
_BRACKETED = re.compile(rf"(.+?) ?[(\[] ?(?:in )?({_UNIT})(?: ?p\.?a\.?| per year)? ?[)\]]", re.IGNORECASE)
# A cost or a reward is for one step of the model, whatever its author calls that step.
_STEPS = "step|period|day|week|month|quarter|year"
_PER_STEP = re.compile(
    rf"(cost|reward) ?[(\[] ?(?:in )?({_MONEY})(?: per | ?/ ?)(?:{_STEPS}) ?[)\]]", re.IGNORECASE
)
_LAST_SIGN = re.compile(rf"(.*?[^\W\d])(?: in|,)? ?([%{CURRENCY_SIGNS}])")


def split_unit(header: str) -> tuple[str, str | None]:
    """Return a column's name without its unit, and that unit."""
    text = " ".join(header.split())
    parts = _BRACKETED.fullmatch(text) or _PER_STEP.fullmatch(text) or _LAST_SIGN.fullmatch(text)
    return (column_name(parts[1]), parts[2]) if parts else (column_name(header), None)


def with_plain_names(table: Table) -> Table:
    """Take a table whose columns are named after their whole headers."""
    units = _clear_units(table.headers)
    names = {name: split_unit(table.header(name))[0] if name in units else name for name in table.columns}
    percentages = [name for name in units if units[name] == "%" and names[name] not in LABEL_NAMES]
    largest = {name: _largest_bare_number(table, name) for name in percentages}
    for name in percentages:
        # People put fractions under such a header too, so one of the file's numbers must pass 1.
        if largest[name] == 0 or max(largest.values()) > 1:
            table = table.with_column(name, _hundredths(table.columns[name]), name)
            table.source.percentages.add(table.header(name))
        else:
            table.source.refusals[table.header(name)] = (
                f"The numbers under {quote(table.header(name))} are at most 1, so they could be percentages "
                "or fractions. Write them as 0.5%, or take the % out of the header."
            )
    return table.selected({new: old for old, new in names.items()})


def _clear_units(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the unit of each column that can do without it: one that it does not tell from another."""
    parts = {name: split_unit(header) for name, header in headers.items()}
    uses = Counter(plain for plain, _ in parts.values())
    units = {name: unit for name, (plain, unit) in parts.items() if unit and uses[plain] == 1}
    # Case is kept, since GBp is pence.
    codes = {unit for unit in units.values() if unit.upper() in _CURRENCY_CODES}
    signs = set(units.values()) & set(CURRENCY_SIGNS)
    mixed = codes | signs if max(len(codes), len(signs)) > 1 else set()
    return {name: unit for name, unit in units.items() if unit not in mixed}


def _largest_bare_number(table: Table, name: str) -> float:
    """Return the greatest size among the cells that have no % of their own."""
    has_sign = as_text(table.columns[name]).str.ends_with("%").fill_null(False).to_numpy()
    numbers = table.unnoted().read_numbers(name)[0]
    return float(np.nanmax(np.abs(numbers[~has_sign]), initial=0))


def with_percentages(table: Table, *names: str) -> Table:
    """Read a column `rate_percent`, say, as the fractions of `rate`. A map can thus state a unit."""
    for name in names:
        stated = f"{name}_percent"
        if stated in table and (name not in table or stated in table.source.map):
            cells = table.columns[stated]
            if table.header(stated) not in table.source.percentages:
                cells = as_text(cells).str.strip_chars().str.strip_suffix("%").replace("", None) + "%"
            table = table.with_column(name, cells, stated).without(stated)
    return table


def _hundredths(cells: Column) -> Column:
    if isinstance(cells, list | np.ndarray):
        return [_hundredth(cell) for cell in as_list(cells)]
    if cells.dtype.is_numeric():
        return cells.cast(float) / 100
    return as_text(cells).str.strip_suffix("%") + "%"


def _hundredth(cell: Any) -> Any:
    if type(cell) in (int, float):
        return float(Decimal(repr(cell)).scaleb(-2))  # Dividing would round twice.
    return cell and str(cell).removesuffix("%") + "%"
