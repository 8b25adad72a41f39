"""Words for a chain, and the rows of it that matter most."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.pages.summaries.faults import by_cause
from app.pages.summary import MOST_ROWS, Summary, SummaryTable, counted, number, spaced, spoken
from solvers.options.chains.book import BookTotal
from solvers.options.chains.result import ChainColumns, ChainPrices

_SHOWN_ROWS = 20


def chain(result: ChainPrices, request: Any) -> Summary:
    rows = result.rows
    priced, implied = (
        np.count_nonzero(~np.isnan(column)) for column in (rows.price, rows.implied_volatility)
    )
    answer = f"{priced:,} of {counted(len(rows), 'option')} priced"
    summary = Summary(
        answer=f"{answer}, {implied:,} with an implied volatility." if implied else f"{answer}.",
        certificate=["Each row is solved by itself, with no sampling. Expiries are in years from now."],
        tables=[_options(rows)],
    )
    if result.error_count:
        summary.tables.insert(0, by_cause(_faults(result), "rows"))
        summary.warnings.append(
            f"{counted(result.error_count, 'row')} met an error, which affects no other row."
        )
    if result.totals:
        summary.tables.insert(0, _totals(result.totals))
    if (value := result.figures().get("value")) is not None:
        summary.answer = f"The book is worth {number(value)}: {summary.answer}"
    return summary


def _options(rows: ChainColumns) -> SummaryTable:
    present = rows.present()
    columns = {spoken(name): cells for name, cells in present.items() if name != "error" and _has_any(cells)}
    if len(rows) <= MOST_ROWS:
        return SummaryTable.of("Options", columns)
    priced = np.flatnonzero(~np.isnan(rows.price))
    shown, which = priced[spaced(len(priced), _SHOWN_ROWS)], "evenly spread"
    for name, words in {
        "difference": "furthest from their own price",
        "value": "the largest positions",
    }.items():
        if name in columns:
            shown, which = np.argsort(-np.abs(present[name]), kind="stable")[:_SHOWN_ROWS], words
    leading = {
        name: columns[name]
        for name in ("id", "underlying", "type", "strike", "expiry", "value")
        if name in columns
    }
    return SummaryTable.of(
        "Options", leading | columns, f"{len(shown)} of {len(rows):,} rows: {which}.", rows=shown
    )


def _totals(totals: list[BookTotal]) -> SummaryTable:
    by_field = {name: [getattr(total, name) for total in totals] for name in BookTotal.model_fields}
    columns = {spoken(name): cells for name, cells in by_field.items() if any(cells) or name == "value"}
    note = "Sums over positions, in money."
    if len(totals) <= MOST_ROWS:
        return SummaryTable.of("Totals", columns, note)
    sizes = [np.inf if total.value is None else abs(total.value) for total in totals]
    note += f" {_SHOWN_ROWS} of {len(totals):,} underlyings: those without a value, and then the largest."
    return SummaryTable.of("Totals", columns, note, rows=np.argsort(sizes)[::-1][:_SHOWN_ROWS])


def _faults(result: ChainPrices) -> Iterator[tuple[str, str]]:
    rows, named = result.rows, result.faulty_rows
    for position, row in enumerate(np.flatnonzero(rows.error.astype(bool))):
        yield rows.error[row], named[position] if position < len(named) else str(rows.id[row])


def _has_any(cells: np.ndarray) -> bool:
    return bool(np.any((cells == cells) & (cells != None)))  # noqa: E711
