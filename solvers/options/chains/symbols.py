"""Option symbols, which spell out their contract: OCC's `ACME270618C00100000`, and `BTC-25JUN27-60000-P`."""

import re
from typing import TYPE_CHECKING

import numpy as np

from solvers.core.columns import as_text
from solvers.core.tables import Table

if TYPE_CHECKING:
    import polars as pl

# Only eight digits are surely a strike in thousandths: vendors shorten them in ways that look alike.
_OCC = (
    r"^(?:O:|[.\-])?(?P<root>[A-Z][A-Z0-9./]{0,6}?)[ _]*(?P<day>[0-9]{2}[01][0-9][0-3][0-9])(?P<type>[CP])"
    r"(?:(?P<strike>[0-9]{8})|[0-9.]{1,8})$"
)
_CRYPTO = r"^(?P<root>[A-Z_]+)-(?P<day>[0-9]{1,2}[A-Z]{3}[0-9]{2})-(?P<strike>[0-9.D]+)-(?P<type>[CP])$"
# A column is taken for symbols by so many rows: more is surer, and slower.
_TOP_ROWS = 200


def holds_symbols(table: Table, name: str) -> bool:
    return any(_matches(table, name, pattern) for pattern in (_OCC, _CRYPTO))


def has_crypto_symbols(table: Table) -> bool:
    return "contract" in table and _matches(table, "contract", _CRYPTO)


def _matches(table: Table, name: str, pattern: str) -> bool:
    cells = table.columns[name][:_TOP_ROWS]
    return any(isinstance(cell, str) and re.match(pattern, cell.strip().upper()) for cell in cells)


def with_terms(table: Table) -> Table:
    """Add the columns that the symbols settle and the table lacks."""
    if "contract" not in table:
        return table
    terms = _terms(as_text(table.column("contract")).str.strip_chars().str.to_uppercase(), table)
    if "strike" in table and "strike" not in table.source.map:
        top = table.preview(_TOP_ROWS).read_numbers("strike")[0]
        if np.allclose(top, 1000 * terms["strike"].head(_TOP_ROWS).to_numpy()):
            table = table.without("strike")
    if "strike_thousandths" in table:
        del terms["strike"]
    if "expiry" in table:
        terms["contract_expiry"] = terms.pop("expiry")
    for name, cells in (terms | {"id": table.columns["contract"]}).items():
        if name not in table and name not in table.source.map:
            table = table.with_column(name, cells, "contract")
    return table


def _terms(symbols: "pl.Series", table: Table) -> dict[str, "pl.Series"]:
    import polars as pl

    if has_crypto_symbols(table):
        parts = symbols.str.extract_groups(_CRYPTO).struct.unnest()
        strikes = parts["strike"].str.replace("D", ".").cast(pl.Float64, strict=False)
        # Such options are European, which `CE` and `PE` say.
        types, expiries = parts["type"] + "E", parts["day"]
    else:
        parts = symbols.str.extract_groups(_OCC).struct.unnest()
        strikes = parts["strike"].cast(pl.Float64) / 1000
        types, expiries = parts["type"], parts["day"].str.replace(r"(..)(..)(..)", "20${1}-${2}-${3}")
    texts = {"underlying": parts["root"], "type": types, "expiry": expiries}
    return {name: cells.cast(pl.Categorical) for name, cells in texts.items()} | {"strike": strikes}
