"""Words for a sweep."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np

from app.pages.headline import headline, lead_name
from app.pages.summaries.faults import by_cause
from app.pages.summary import Summary, SummaryTable, ceiling, counted, number, spaced, spoken
from solvers.core.arrays import FloatArray, to_json
from solvers.sweeps import Sweep, SweepRow

_SHOWN_ROWS, _SHOWN_CHANGES = 30, 6


@dataclass(frozen=True)
class Course:
    """The lead figure in each row, with its error band, and the pointers that take several values."""

    name: str
    values: FloatArray
    low: FloatArray
    high: FloatArray
    varied: dict[str, list[Any]]

    @classmethod
    def of(cls, result: Sweep) -> Self:
        lead = next(filter(None, (lead_name(row.figures) for row in result.rows)), "")
        found = [headline(row.figures, lead) for row in result.rows]
        numbers = np.array([each[1:] if each else [np.nan] * 3 for each in found], dtype=float)
        columns = {pointer: [row.values.get(pointer) for row in result.rows] for pointer in result.pointers}
        varied = {
            pointer: cells for pointer, cells in columns.items() if any(cell != cells[0] for cell in cells)
        }
        values, low, high = numbers.T
        return cls(next((each.name for each in found if each), ""), values, low, high, varied)


def sweep(result: Sweep, request: Any) -> Summary:
    course, count = Course.of(result), len(result.rows)
    summary = Summary(answer=f"{count - result.error_count:,} of {counted(count, 'variant')} solved.")
    if not np.isnan(course.values).all():
        least, most = int(np.nanargmin(course.values)), int(np.nanargmax(course.values))
        low, high = number(course.values[least]), number(course.values[most])
        spread = f"is {low}" if low == high else f"runs from {low} to {high}"
        known = int(np.count_nonzero(~np.isnan(course.values)))
        summary.answer = f"Over {counted(known, 'variant')}, the {course.name} {spread}."
        if low != high:
            ends = _variant(result.rows[least], course), _variant(result.rows[most], course)
            summary.certificate.append("It is least at {}, and greatest at {}.".format(*ends))
        if width := float(np.nanmax(course.high - course.low)):
            summary.certificate.append(f"No variant's error band is wider than {ceiling(width)}.")
        summary.tables.append(_variants(result, [least, most]))
    if policies := max(row.policy or 0 for row in result.rows):
        summary.answer += (
            " One policy serves them all." if policies == 1 else f" They have {policies:,} policies."
        )
        summary.tables.insert(0, _policy_ranges(result, course))
    if missed := sum(row.figures.get("converged") is False for row in result.rows):
        summary.warnings.append(f"{counted(missed, 'variant')} did not reach the target of accuracy.")
    if result.error_count:
        summary.warnings.append(
            f"{counted(result.error_count, 'variant')} met an error, which affects no other."
        )
        faults = ((row.error, _variant(row, course)) for row in result.rows if row.error)
        summary.tables.insert(0, by_cause(faults, "variants"))
    return summary


def policy_runs(result: Sweep) -> Iterator[list[SweepRow]]:
    """Yield each stretch of rows that have one policy."""
    for _, rows in groupby((row for row in result.rows if row.policy), lambda row: row.policy):
        yield list(rows)


def value_text(value: Any) -> str:
    if isinstance(value, float):
        return number(value)
    return (
        "as in the request" if value is None else value if isinstance(value, str) else to_json(value).decode()
    )


def _variant(row: SweepRow, course: Course) -> str:
    if row.id is not None:
        return str(row.id)
    shown = [pointer for pointer in course.varied or row.values if pointer in row.values][:4]
    return (
        ", ".join(f"{pointer} {value_text(row.values[pointer])[:40]}" for pointer in shown) or "the request"
    )


def _variants(result: Sweep, extremes: list[int]) -> SummaryTable:
    count = len(result.rows)
    shown = np.union1d(spaced(count, count if count <= 2 * _SHOWN_ROWS else _SHOWN_ROWS), extremes)
    columns = result.model_copy(update={"rows": [result.rows[index] for index in shown]}).table()
    left_out = ("error", "changed_states", "converged", "confidence")
    kept = {
        name if name[0] == "/" else spoken(name): cells
        for name, cells in columns.items()
        if name not in left_out
    }
    note = f"{len(shown)} of {count:,} rows, evenly spread, with the least and the greatest." * (
        len(shown) < count
    )
    return SummaryTable.of("Variants", kept, note, rows=np.arange(len(shown)))


def _policy_ranges(result: Sweep, course: Course) -> SummaryTable:
    def changes(row: SweepRow) -> str:
        pairs = list(zip(row.changed_states or [], row.new_actions or [], strict=True))[:_SHOWN_CHANGES]
        more = (row.changed_count or 0) - len(pairs)
        return "; ".join(
            [*(f"{state} → {action}" for state, action in pairs), *[f"{more:,} more"] * (more > 0)]
        )

    runs = list(policy_runs(result))
    columns: dict[str, list[Any]] = {
        "policy": [rows[0].policy for rows in runs],
        "from": [_variant(rows[0], course) for rows in runs],
        "to": [_variant(rows[-1], course) for rows in runs],
        "variants": list(map(len, runs)),
        "states that change, and their new action": [changes(rows[0]) for rows in runs],
    }
    longest = np.sort(np.argsort([-len(rows) for rows in runs], kind="stable")[:_SHOWN_ROWS])
    note = f"The {len(longest)} longest of {len(runs):,} stretches." * (len(longest) < len(runs))
    return SummaryTable.of("Where each policy holds", columns, note, rows=longest)
