"""One workbook for a job: its result, its certificate and its request, each on a sheet of its own."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from app.content import Content
from app.jobs.archive import Archive
from app.pages.outline import is_table
from app.pages.summaries import summarise
from app.store.jobs import Job
from app.tables.export import Sheet, sheets_of, write_workbook
from solvers.core.result import Result

# A list up to this long runs along its row. A longer one goes on in the rows below.
_ACROSS = 1000
# A result's lists that are longer than this are by state or by time, and no part of its certificate.
_LONGEST_FIGURE = 12


def workbook(archive: Archive, folder: Path, id: str) -> Content:
    job = archive.jobs.get(id)
    sheets = _sheets(job, archive.result(job), archive.request(job))
    folder.mkdir(parents=True)
    with (folder / "workbook").open("wb") as file:
        write_workbook(file, sheets, str(folder))
    return folder / "workbook"


def _sheets(job: Job, result: Result, request: Any) -> Iterator[Sheet]:
    yield from sheets_of("Result", result.table())
    yield Sheet("Certificate", ["field", "value"], _certificate(job, result, request))
    tables: dict[str, Any] = {}
    yield Sheet("Request", ["field", "value"], _settings("", request, tables))
    for title, columns in tables.items():
        yield from sheets_of(title, columns)


def _certificate(job: Job, result: Result, request: Any) -> Iterator[list[Any]]:
    summary = summarise(job.kind, result, request)
    yield ["answer", summary.answer]
    yield from (["warning", sentence] for sentence in summary.warnings)
    yield from (["certificate", sentence] for sentence in summary.certificate)
    yield from _figures("", result)
    yield from _settings("job", {"id": job.id, "kind": job.kind, "versions": job.versions}, {})


def _figures(path: str, value: Any) -> Iterator[list[Any]]:
    """Yield the fields of a result that are single values or short lists, such as an interval."""
    if isinstance(value, BaseModel):
        shown = [name for name, field in type(value).model_fields.items() if not field.exclude]
        last = [name for name in shown if name in Result.model_fields and not path]
        value = {name: getattr(value, name) for name in sorted(shown, key=last.__contains__)}
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _figures(_within(path, name), member)
    elif isinstance(value, list | tuple):
        if any(isinstance(item, BaseModel | dict | list | np.ndarray) for item in value[:1]):
            yield from _figures(path, dict(enumerate(value)) if len(value) <= _LONGEST_FIGURE else None)
        elif value and (len(value) <= _LONGEST_FIGURE or path.endswith("ignored_columns")):
            yield [path, *value[:_ACROSS]]
    elif value is not None and not isinstance(value, np.ndarray):
        yield [path, value]


def _settings(path: str, value: Any, tables: dict[str, Any]) -> Iterator[list[Any]]:
    """Yield all of a request, by dotted path. Its tables go into `tables`, for sheets of their own."""
    if isinstance(value, dict) and is_table(value):
        title = f"Request table {len(tables) + 1}"
        tables[title] = value
        yield [path, f"See the sheet {title}."]
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from _settings(_within(path, name), member, tables)
        if path and all(member is None for member in value.values()):
            yield [path, "{}"]  # Its name alone may declare something, such as an action without limits.
    elif isinstance(value, list):
        if any(isinstance(item, list | dict) for item in value):
            for index, item in enumerate(value):
                yield from _settings(_within(path, index), item, tables)
        else:
            for start in range(0, len(value), _ACROSS):
                yield [f"{path}, from {start}" if start else path, *value[start : start + _ACROSS]]
    elif value is not None:
        yield [path, value]


def _within(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)
