"""Puts each kind of result into words. A kind that is not listed here shows the start of its table."""

from collections.abc import Callable
from typing import Any

from app.pages.summaries import control, mdp, options
from app.pages.summary import Summary, SummaryTable
from solvers.core.result import Result

_SUMMARIES: dict[str, Callable[[Any, Any], Summary]] = {
    "mdp.solve": mdp.solution,
    "mdp.evaluate": mdp.evaluation,
    "mdp.bounds": mdp.bounds,
    "mdp.approximate": mdp.approximation,
    "mdp.learn": mdp.learning,
    "options.price": options.price,
    "options.bounds": options.bounds,
    "options.chain": options.chain,
    "control.solve": control.solution,
    "control.bounds": control.bounds,
}


def summarise(kind: str, result: Result, request: Any) -> Summary:
    """`request` is the stored JSON, in which a table may be cut short, or be a reference to a dataset."""
    if kind in _SUMMARIES:
        return _SUMMARIES[kind](result, request)
    return Summary(answer="The job succeeded.", tables=[SummaryTable.of("Result", result.table())])
