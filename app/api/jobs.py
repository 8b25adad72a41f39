"""The routes that read, use and end jobs."""

import math
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import IO, Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from app.api import bodies, description
from app.api.parameters import Cursor, Id, PageSize, Prefer, Wait, seconds_to_wait
from app.api.views import ActRequest, JobPage, JobSummary, job_json, json_response
from app.jobs.service import Service
from app.kinds import KINDS
from app.pages.workbook import write_job
from app.problems import ServiceError
from app.settings import MEGABYTE
from app.store.jobs import Job, Status
from app.tables.export import csv_parts
from app.tables.files import XLSX
from solvers.core.arrays import to_json
from solvers.core.errors import InputError

_TICKS_BETWEEN_KEEP_ALIVES = 40
# Stands for a long result, which is sent part by part. No JSON holds this byte.
_RESULT_MARK = b"\0"


async def answer(service: Service, job: Job, status: int = 200, location: str | None = None) -> Response:
    """Respond with a job and, if it has one, its result."""
    if job.status != "succeeded":
        return json_response(job_json(job), status, location)
    parts = service.jobs.parts(job.id, "result")
    first = await to_thread.run_sync(list, islice(parts, 2))
    if len(first) == 1:
        return json_response(job_json(job, first[0]), status, location)
    before, after = to_json(job_json(job, _RESULT_MARK)).split(_RESULT_MARK)
    headers = {"Location": location} if location else None
    return StreamingResponse(chain([before, *first], parts, [after]), status, headers, "application/json")


def _attachment(job: Job, suffix: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{job.kind}-{job.id}.{suffix}"'}


def _drained(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(lambda: file.read(MEGABYTE), b"")


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1/jobs", tags=["jobs"])

    @routes.get("", summary="List jobs, newest first", response_model=JobPage)
    def list_jobs(
        status: Annotated[Status | None, Query(description="Only jobs with this status.")] = None,
        kind: Annotated[str | None, Query(description=f"Only one of: {', '.join(KINDS)}.")] = None,
        limit: PageSize = 50,
        cursor: Cursor = None,
    ) -> Response:
        if kind is not None and kind not in KINDS:
            raise InputError(f"Should be one of {', '.join(KINDS)}", "/kind")
        jobs, before = service.jobs.page(limit, int(cursor) if cursor else None, status=status, kind=kind)
        return json_response({"jobs": [job_json(job) for job in jobs], "next": before and str(before)})

    @routes.get("/{id}", summary="Get a job and its result", openapi_extra=description.ANY_JOB)
    async def get_job(
        id: Id,
        wait: Wait = None,
        result: Annotated[bool, Query(description="False leaves the result out, to poll cheaply.")] = True,
        prefer: Prefer = None,
    ) -> Response:
        job = await service.wait(id, seconds_to_wait(wait, prefer))
        return await answer(service, job) if result else json_response(job_json(job))

    @routes.get("/{id}/request", summary="Get a job's request, with defaults and seed filled in")
    def get_job_request(id: Id) -> Response:
        """Posting it again gives the same result."""
        return Response(
            service.jobs.document(service.jobs.get(id).id, "request"), media_type="application/json"
        )

    @routes.get("/{id}/events", summary="Follow a job's progress", **description.EVENTS)
    async def get_job_events(id: Id) -> Response:
        """Server-sent events, each the job without its result. The stream ends with the job."""
        await service.wait(id, 0)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(_events(service, id), media_type="text/event-stream", headers=headers)

    @routes.get("/{id}/result.csv", summary="Get the result's main table", **description.media("text/csv"))
    def get_job_csv(id: Id) -> Response:
        job = service.jobs.get(id)
        parts = csv_parts(service.result(job).table())
        return StreamingResponse(chain([next(parts)], parts), 200, _attachment(job, "csv"), "text/csv")

    @routes.get("/{id}/result.xlsx", summary="Get the result as a workbook", **description.WORKBOOK)
    def get_job_workbook(id: Id) -> Response:
        """The result's main table, its certificate and the request, on sheets of their own."""
        job = service.jobs.get(id)
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile(dir=service.scratch))
            write_job(service, job, file)
            on_failure.pop_all()
        return StreamingResponse(_drained(file), 200, _attachment(job, "xlsx"), XLSX)

    @routes.post("/{id}/act", summary="Ask the stored policy what to do", openapi_extra=description.ACT)
    async def act(id: Id, request: Request) -> Response:
        body = await bodies.read(request, service.settings)

        def decide() -> Response:
            result = service.result(service.jobs.get(id))
            asked = ActRequest.parse(bodies.parse(body, service.settings))
            return json_response(result.act(asked.states, asked.time).model_dump())

        return await to_thread.run_sync(decide)

    @routes.post("/{id}/cancel", summary="Stop a job", response_model=JobSummary)
    def cancel_job(id: Id) -> Response:
        """A job that has already ended stays as it is."""
        return json_response(job_json(service.cancel(id)))

    @routes.delete("/{id}", summary="Stop a job and remove it, with its result", status_code=204)
    def delete_job(id: Id) -> None:
        service.delete(id)

    return routes


async def _events(service: Service, id: str) -> AsyncIterator[bytes]:
    sent, quiet_ticks = b"", 0
    with suppress(ServiceError):  # The job was deleted meanwhile.
        async for job in service.follow(id, math.inf):
            event = b"data: " + to_json(job_json(job)) + b"\n\n"
            quiet_ticks += 1
            if event != sent or quiet_ticks > _TICKS_BETWEEN_KEEP_ALIVES:
                yield event
                sent, quiet_ticks = event, 0
