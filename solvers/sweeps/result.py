"""A sweep's answer."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from solvers.core.arrays import to_json
from solvers.core.labels import Label
from solvers.core.result import Columns, Figures, Record, Result

_PAIRS = ("interval", "certainty_equivalents")
_MOST_STATES_IN_A_CELL = 100


class SweepRow(Record):
    """One variant."""

    id: Any = Field(default=None, description="The row's own `id` or `name`, if it has one.")
    values: dict[str, Any] = Field(description="By JSON Pointer. Given to `derive`, they repeat the variant.")
    figures: dict[str, Any] = Field(
        default={},
        description="The headline numbers of its result by their own names, with their certificate.",
    )
    error: str | None = Field(default=None, description="Why it has no figures.")
    policy: int | None = Field(default=None, description="For an MDP: rows with one number have one policy.")
    changed_count: int | None = Field(
        default=None,
        description="For an MDP, how many states act otherwise than in the last row that was solved.",
    )
    changed_states: list[Label] | None = Field(
        default=None, description="Those states. Only the first are listed where a sweep would list millions."
    )
    new_actions: list[Label | None] | None = Field(
        default=None, description="What each of them now does: over a finite horizon, when it first differs."
    )


class Sweep(Result):
    """The headline figures of each variant."""

    serves_as_parent: ClassVar[bool] = False

    pointers: list[str] = Field(description="What was varied.")
    shape: list[int] | None = Field(description="With `vary`, how many values each pointer has.")
    rows: list[SweepRow] = Field(description="One for each variant, in order.")
    error_count: int = Field(description="How many rows have an `error`.")
    converged: bool = Field(description="False if any row's figures say that it did not reach its target.")

    def figures(self) -> Figures:
        return {"variant_count": len(self.rows), "error_count": self.error_count, "converged": self.converged}

    def table(self) -> Columns:
        rows = self.rows
        columns: dict[str, list[Any]] = {"id": [row.id for row in rows]}
        columns |= {pointer: [_cell(row.values.get(pointer)) for row in rows] for pointer in self.pointers}
        for index, row in enumerate(rows):
            for name, figure in _flat(row.figures):
                (columns.get(name) or columns.setdefault(name, [None] * len(rows)))[index] = figure
        if any(row.policy for row in rows):
            columns["policy"] = [row.policy for row in rows]
            columns["changed_count"] = [row.changed_count for row in rows]
            columns["changed_states"] = list(map(_changes, rows))
        if all(id is None for id in columns["id"]):
            del columns["id"]
        return columns | {"error": [row.error for row in rows]}


def _cell(value: Any) -> Any:
    return to_json(value).decode() if isinstance(value, list | dict) else value


def _flat(figures: Figures) -> Iterator[tuple[str, Any]]:
    for name, figure in figures.items():
        if isinstance(figure, list):
            ends = ("low", "high") if name in _PAIRS else range(len(figure))
            yield from zip((f"{name}_{end}" for end in ends), figure, strict=True)
        else:
            yield name, figure


def _changes(row: SweepRow) -> str | None:
    states = (row.changed_states or [])[:_MOST_STATES_IN_A_CELL]
    more = ["…"] if len(states) < (row.changed_count or 0) else []
    pairs = zip(states, row.new_actions or [], strict=False)
    return (
        "; ".join(
            [*(f"{state} → {'no action' if action is None else action}" for state, action in pairs), *more]
        )
        or None
    )
