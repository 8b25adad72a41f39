"""Chains that have a call and a put side by side in each row, and their reading as a row for each option."""

import re
from dataclasses import replace

import numpy as np

from solvers.core.columns import Column, as_list, as_text
from solvers.core.headers import words_of
from solvers.core.sources import Source
from solvers.core.tables import Table
from solvers.options.chains.names import KNOWN, with_usual_names
from solvers.options.chains.symbols import holds_symbols

_SIDES = {"call": {"call", "calls", "c", "ce"}, "put": {"put", "puts", "p", "pe"}}
# How this package and pandas, then Polars, name the second of two columns.
_SECOND = re.compile(r"(.+)(?:\.1|_duplicated_0)")
_QUOTES = ("price", "ask", "bid", "last", "price_in_underlying", "ask_in_underlying")
# The layout is judged from so many rows: more is surer, and slower.
_TOP_ROWS = 2000


def split_sides(table: Table, given: set[str]) -> list[Table]:
    """Return the calls and the puts, or else the one table, with the columns under their usual names."""
    whole = with_usual_names(table, given)
    shared, own = _by_prefix(table)
    seconds = {match[1]: name for name in shared if (match := _SECOND.fullmatch(name)) and match[1] in shared}
    are_named = all(own.values())
    if not seconds and (not are_named or "type" in given or "type" in whole):
        return [whole]
    repeats = [{first: first for first in seconds}, seconds]
    if are_named and _first_place(table, own["put"]) < _first_place(table, own["call"]):
        repeats.reverse()
    common = {name: name for name in shared if name not in (*seconds, *seconds.values())}
    sides = [
        with_usual_names(table.selected(common | repeated | named), given)
        for repeated, named in zip(repeats, own.values(), strict=True)
    ]
    on_both = sides[0].columns.keys() & sides[1].columns.keys()
    paired = {name for name in on_both if sides[0].header(name) != sides[1].header(name)}
    are_typed = are_named or bool(paired & {"type", "contract"})
    has_one_type = "type" in whole and "type" not in paired
    if has_one_type or not paired & {*_QUOTES, "volatility", "contract"}:
        return [whole]
    if not are_typed and not _surround_strike(table, sides):
        return [whole]
    table.source.repeated -= {table.header(first) for first in seconds}
    return sides[::-1] if not are_typed and _puts_come_first(sides) else sides


def _first_place(table: Table, columns: dict[str, str]) -> int:
    return min(map(list(table.columns).index, columns.values()))


def _by_prefix(table: Table) -> tuple[list[str], dict[str, dict[str, str]]]:
    """Return the columns that name no side, and each side's own, by their names without it."""
    shared = []
    own: dict[str, dict[str, str]] = {side: {} for side in _SIDES}
    for name in table.columns:
        words = words_of(name)
        sides = [side for side, marks in _SIDES.items() if marks & {*words[:1], *words[-1:]}]
        if len(sides) != 1:
            shared.append(name)
        elif len(words) > 1:
            own[sides[0]]["_".join(word for word in words if word not in _SIDES[sides[0]])] = name
        elif holds_symbols(table, name):
            own[sides[0]]["contract"] = name
        else:  # Under `Call` alone stands its price, or else a description.
            is_price = np.isfinite(table.preview(_TOP_ROWS).read_numbers(name)[0]).any()
            own[sides[0]].setdefault("price" if is_price else "description", name)
    return shared, own


def _surround_strike(table: Table, sides: list[Table]) -> bool:
    order = [table.header(name) for name in table.columns]
    if "strike" not in sides[0]:
        return True  # The refusal for the missing strike says more than one for a repeated column.
    strike = order.index(sides[0].header("strike"))
    return any(
        order.index(sides[0].header(name)) < strike < order.index(sides[1].header(name))
        for name in (*_QUOTES, "volatility")
        if name in sides[0] and name in sides[1]
    )


def _puts_come_first(sides: list[Table]) -> bool:
    """Calls are on the left, unless the quotes say otherwise: a call less a put falls with the strike."""
    left, right = (side.preview(_TOP_ROWS) for side in sides)
    for name in _QUOTES:
        if name in left and name in right and "strike" in left:
            parity = left.read_numbers(name)[0] - right.read_numbers(name)[0]
            return bool(np.nansum(np.sign(np.diff(parity) * np.diff(left.read_numbers("strike")[0]))) > 0)
    return False


def stacked(sides: list[Table]) -> Table:
    """Return a row for each option: of each row its call, then its put."""
    if len(sides) == 1:
        return sides[0]
    calls, puts = sides
    names = [name for name in KNOWN if name in calls or name in puts]
    blanks = np.full(len(calls), np.nan)
    columns = {name: _interleaved(*(side.columns.get(name, blanks) for side in sides)) for name in names}
    if "type" not in columns and "contract" not in columns:
        columns["type"] = list(_SIDES) * len(calls)
    if "id" not in columns and "contract" not in columns:
        columns["id"] = np.arange(1, len(calls) + 1).repeat(2)
    headers = {name: (calls if name in calls else puts).header(name) for name in names}
    source = Source(
        map=calls.source.map, percentages=calls.source.percentages, is_dataset=calls.source.is_dataset
    )
    return replace(calls, columns=columns, headers=headers, file_rows=None, source=source)


def note_sides(table: Table, sides: list[Table]) -> None:
    """Pass on what was read from the stacked table to the table that it came from."""
    if len(sides) == 1:
        return
    names = {header: name for name, header in table.headers.items() if name in sides[0] or name in sides[1]}
    for role, header in table.source.roles.items():
        if header in names:
            headers = {
                side: part.header(names[header])
                for side, part in zip(_SIDES, sides, strict=True)
                if names[header] in part
            }
            is_shared = len(headers) == 2 and len(set(headers.values())) == 1
            for side, own in headers.items():
                sides[0].source.note(role if is_shared else f"{side}_{role}", own)


def _interleaved(calls: Column, puts: Column) -> Column:
    import polars as pl

    order = np.arange(2 * len(calls)).reshape(2, -1).T.ravel()
    if isinstance(calls, pl.Series) and isinstance(puts, pl.Series):
        if calls.dtype != puts.dtype:
            calls, puts = as_text(calls), as_text(puts)
        return pl.concat([calls, puts])[order]
    if isinstance(calls, np.ndarray) and isinstance(puts, np.ndarray) and calls.dtype == puts.dtype:
        return np.concatenate([calls, puts])[order]
    return [cell for pair in zip(as_list(calls), as_list(puts), strict=True) for cell in pair]
