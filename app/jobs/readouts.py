"""What a helper reads out of a stored result for programs: decisions, and the main table."""

from pathlib import Path
from typing import Any

from pydantic import Field

from app.content import Content, spooled
from app.jobs.archive import Archive
from app.jobs.parsing import parse
from app.tables.export import csv_parts
from solvers.core.arrays import to_json
from solvers.core.spec import Spec


class ActRequest(Spec):
    """States to decide in."""

    states: list[Any] = Field(
        min_length=1,
        max_length=1_000_000,
        description="For an MDP, labels, or a formula model's variables by name; for an option, spots or "
        "lists of state variables; for a control problem or a contract, "
        "objects with each state variable by name.",
    )
    time: int | float | str | None = Field(
        None, description="The period, from 0; for an option or a contract, a time in years or an ISO date."
    )


def decisions(archive: Archive, folder: Path, id: str, body: Content) -> Content:
    result = archive.result(archive.jobs.get(id), only_to_act=True)
    asked = ActRequest.parse(parse(body, archive.settings))
    return spooled([to_json(result.act(asked.states, asked.time).model_dump())], folder / "decisions")


def table(archive: Archive, folder: Path, id: str) -> Content:
    return spooled(csv_parts(archive.result(archive.jobs.get(id)).table()), folder / "table")
