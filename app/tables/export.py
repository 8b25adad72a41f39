"""Writes a result's table as CSV."""

from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.core.result import Columns

if TYPE_CHECKING:
    import polars as pl

# A spreadsheet would run text that starts so as a formula.
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^-\d+(?:\.\d+)?(?:e[+-]?\d+)?$"


def to_csv(columns: Columns) -> bytes:
    import polars as pl

    names = _as_text(pl.Series(list(columns), dtype=pl.String))
    frame = pl.DataFrame({name: _series(cells) for name, cells in zip(names, columns.values(), strict=True)})
    output = BytesIO()
    frame.write_csv(output)
    return output.getvalue()


def _series(cells: Any) -> "pl.Series":
    import polars as pl

    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
        return pl.Series(cells, nan_to_null=True)
    # NaN, which marks a missing number, is the one value that differs from itself.
    text = [None if cell is None or cell != cell else str(cell) for cell in cells]
    return _as_text(pl.Series(text, dtype=pl.String))


def _as_text(text: "pl.Series") -> "pl.Series":
    is_formula = (text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(is_formula, text)
