"""Responses whose content may be long, and so is sent part by part."""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import IO

from anyio import to_thread
from fastapi import Response
from fastapi.responses import StreamingResponse

from app.api.views import job_json, json_response
from app.content import Content, size_of
from app.jobs.archive import Archive
from app.jobs.service import Service
from app.settings import MEGABYTE
from app.store.jobs import Job
from solvers.core.arrays import to_json

JSON = "application/json"
_RESULT_MARK = b"\0"  # No JSON holds this byte.


async def job_with_result(
    service: Service, job: Job, result: bytes | None, status: int = 200, location: str | None = None
) -> Response:
    """Respond with a job and, if it has one, its result, which is read unless it is at hand."""
    if job.status != "succeeded" or result:
        return json_response(job_json(job, result), status, location)
    before, after = to_json(job_json(job, _RESULT_MARK)).split(_RESULT_MARK)
    headers = {"Location": location} if location else None
    return await stored(service.jobs.parts(job.id, "result"), before, after, status, headers)


async def stored(
    parts: Iterator[bytes],
    before: bytes = b"",
    after: bytes = b"",
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """Respond with stored JSON, unparsed."""
    first = await to_thread.run_sync(list, islice(parts, 2))
    if len(first) == 1:
        return Response(before + first[0] + after, status, headers, JSON)
    return StreamingResponse(chain([before, *first], parts, [after]), status, headers, JSON)


async def from_helper(
    service: Service,
    produce: Callable[[Archive, Path, str], Content],
    id: str,
    media_type: str,
    headers: Mapping[str, str] | None = None,
) -> Response:
    async with service.transit() as folder:
        return with_content(await service.helpers.call(produce, folder, id), media_type, headers)


async def attachment(service: Service, id: str, suffix: str) -> dict[str, str]:
    job = await to_thread.run_sync(service.jobs.get, id)
    return {"Content-Disposition": f'attachment; filename="{job.kind}-{job.id}.{suffix}"'}


def with_content(content: Content, media_type: str, headers: Mapping[str, str] | None = None) -> Response:
    """A file is opened at once, and may then be removed."""
    if isinstance(content, bytes):
        return Response(content, 200, headers, media_type)
    length = {"Content-Length": str(size_of(content))}
    return StreamingResponse(_drained(content.open("rb")), 200, {**(headers or {}), **length}, media_type)


def _drained(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(MEGABYTE), b"")
