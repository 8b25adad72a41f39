"""Numbers as people type them: `1,5`, `1 234.5`, `20%`, `€ 12`, `(3)`, `1/3`."""

from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray

if TYPE_CHECKING:
    import polars as pl

DecimalMark: TypeAlias = Literal[".", ","] | None

CURRENCY_SIGNS = "$€£¥₹"
_CURRENCY = f"[{CURRENCY_SIGNS}]"
_DECORATION = rf"[\s'’{_CURRENCY}]"
# How Excel's accounting format shows 0.
_ACCOUNTING_ZERO = rf"^\s*(?:{_CURRENCY}\s*-|-\s*{_CURRENCY})\s*$"
_RATIO = r"^([+-]?[0-9]+)/([0-9]+)$"


def _grouped(separator: str) -> str:
    """Match digits in groups of three, or in India's groups: `12,34,567`."""
    return rf"(?:[1-9]\d{{0,2}}(?:[{separator}]\d{{3}})+|[1-9]\d?(?:[{separator}]\d\d)+[{separator}]\d{{3}})"


def _bare(text: "pl.Series") -> "pl.Series":
    """Drop spaces and currency signs, and spell negative numbers one way."""
    # Between digits, only a gap before a group of three is decoration: `1 5` is not 15.
    is_two_numbers = text.str.contains(rf"\d{_DECORATION}+(?:\d{{1,2}}|\d{{4,}})(?:\D|$)").fill_null(False)
    text = text.str.replace(_ACCOUNTING_ZERO, "0")
    bare = text.zip_with(is_two_numbers, text.str.replace_all(_DECORATION, ""))
    bare = bare.str.replace("−", "-", literal=True)
    return bare.str.replace(r"^\((.*)\)$", "-${1}").str.replace(r"^(.*\d)-$", "-${1}")


def decimal_mark(text: "pl.Series") -> DecimalMark:
    """Return the mark that the cells prove, if they prove just one: `0,5` does, and `1,234` does not."""
    bare = _bare(text).str.strip_chars("+-%")
    proven: list[DecimalMark] = []
    for mark, other in ((".", ","), (",", ".")):
        is_decimal = bare.str.contains(rf"^(?:\d*|{_grouped(other)})[{mark}]\d+(?:[eE][+-]?\d+)?$")
        could_group = bare.str.contains(rf"^{_grouped(mark)}$")
        groups_twice = bare.str.contains(rf"^{_grouped(other)}[{other}]\d{{3}}$")
        if ((is_decimal & ~could_group) | groups_twice).any():
            proven.append(mark)  # type: ignore[arg-type]
    return proven[0] if len(proven) == 1 else None


def currencies(text: "pl.Series") -> list[str]:
    return text.filter(text.str.contains(_CURRENCY)).str.extract(_CURRENCY, 0).unique().sort().to_list()


def read_numbers(
    text: "pl.Series", file_mark: DecimalMark, is_unsure: bool, ratios: bool
) -> tuple[FloatArray, BoolArray]:
    """Return the numbers, NaN where there is none, and which cells could be read in two ways.

    The column's own cells settle its decimal mark, then `file_mark`. Failing both it is a point,
    unless the file `is_unsure`: one separated by semicolons may come from either convention.
    """
    import polars as pl

    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count() and file_mark != "," and not is_unsure:
        return plain.to_numpy(), np.zeros(len(text), dtype=bool)
    mark = decimal_mark(text) or file_mark
    bare = _bare(text)
    is_percentage = bare.str.ends_with("%").fill_null(False)
    bare = bare.str.strip_suffix("%")
    either = "" if mark else ".," if is_unsure else ","
    is_ambiguous = bare.str.contains(rf"^[+-]?[1-9]\d{{0,2}}[{either}]\d{{3}}$" if either else r"^\b$")
    separator = "." if mark == "," else ","
    has_groups = bare.str.contains(rf"^[+-]?{_grouped(separator)}(?:[^\d{separator}]|$)").fill_null(False)
    bare = bare.str.replace_all(separator, "", literal=True).zip_with(has_groups, bare)
    bare = bare.str.replace(",", ".", literal=True)
    # Shifting the exponent, where dividing would round twice, makes 7% exactly 0.07.
    bare = (bare + "e-2").zip_with(is_percentage, bare)
    numbers = bare.cast(pl.Float64, strict=False)
    if ratios and numbers.null_count() > text.null_count():
        above, below = (bare.str.extract(_RATIO, part).cast(pl.Float64) for part in (1, 2))
        numbers = numbers.fill_null(above / below)
    ambiguous = is_ambiguous.fill_null(False).to_numpy()
    return np.where(ambiguous, np.nan, numbers.to_numpy()), ambiguous
