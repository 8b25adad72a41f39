"""Puts each kind of result into words. A kind that is not listed here shows the start of its table."""

from collections.abc import Callable
from itertools import islice
from typing import Any

from app.pages.summaries import chains, contracts, control, mdp, options, sweeps
from app.pages.summary import Summary, SummaryTable, listed
from app.text import printable
from solvers.core.errors import quote
from solvers.core.result import Result, TableUse

_MOST_COLUMNS = 40
_SUMMARIES: dict[str, Callable[[Any, Any], Summary]] = {
    "mdp.solve": mdp.solution,
    "mdp.evaluate": mdp.evaluation,
    "mdp.bounds": mdp.bounds,
    "mdp.approximate": mdp.approximation,
    "mdp.learn": mdp.learning,
    "options.price": options.price,
    "options.bounds": options.bounds,
    "options.chain": chains.chain,
    "contracts.value": contracts.value,
    "control.solve": control.solution,
    "control.bounds": control.bounds,
    "sweep": sweeps.sweep,
}


def summarise(kind: str, result: Result, request: Any) -> Summary:
    """`request` is the stored JSON, in which a table may be cut short, or be a reference to a dataset."""
    if kind in _SUMMARIES:
        summary = _SUMMARIES[kind](result, request)
    else:
        summary = Summary(answer="The job succeeded.", tables=[SummaryTable.of("Result", result.table())])
    summary.columns = list(map(_columns_read, result.tables))
    ignored = [header for use in result.tables for header in use.ignored_columns] or result.ignored_columns
    if ignored:
        summary.warnings.append(f"These columns played no part: {listed(ignored, _MOST_COLUMNS)}.")
    return summary


def _columns_read(use: TableUse) -> str:
    served = [
        printable(quote(header) + ("" if header == name else f" as {name}"), 160)
        for name, header in islice(use.columns.items(), _MOST_COLUMNS)
    ]
    more = f" and {len(use.columns) - len(served):,} more" if len(use.columns) > len(served) else ""
    return f"Read from {use.pointer[1:].replace('/', '.')}: {', '.join(served) or 'nothing'}{more}."
