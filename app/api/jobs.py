"""The routes that read, use and end jobs."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from app.api import answers, bodies, description, waiting
from app.api.parameters import Cursor, Id, NamePart, PageSize, Prefer, Wait, WithResult, seconds_to_wait
from app.api.views import JobPage, JobSummary, job_json, json_response
from app.jobs import readouts
from app.jobs.service import Service
from app.kinds import RESULT_TYPES
from app.pages.workbook import workbook
from app.store.jobs import Status
from app.tables.files import XLSX
from solvers.core.errors import InputError


def router(service: Service) -> APIRouter:
    routes = APIRouter(prefix="/v1/jobs", tags=["jobs"])

    @routes.get("", summary="List jobs, newest first", response_model=JobPage)
    def list_jobs(
        status: Annotated[Status | None, Query(description="Only jobs with this status.")] = None,
        kind: Annotated[str | None, Query(description=f"Only one of: {', '.join(RESULT_TYPES)}.")] = None,
        name: NamePart = None,
        limit: PageSize = 50,
        cursor: Cursor = None,
    ) -> Response:
        if kind is not None and kind not in RESULT_TYPES:
            raise InputError(f"Should be one of {', '.join(RESULT_TYPES)}", "/kind")
        jobs, before = service.jobs.page(
            limit, int(cursor) if cursor else None, *service.jobs.matching(status, kind, name)
        )
        return json_response({"jobs": [job_json(job) for job in jobs], "next": before and str(before)})

    @routes.get("/{id}", summary="Get a job and its result", openapi_extra=description.ANY_JOB)
    async def get_job(
        id: Id, request: Request, wait: Wait = None, result: WithResult = True, prefer: Prefer = None
    ) -> Response:
        job, at_hand = await waiting.wait_for(service, request, id, seconds_to_wait(wait, request))
        return (
            await answers.job_with_result(service, job, at_hand) if result else json_response(job_json(job))
        )

    @routes.get("/{id}/request", summary="Get a job's request, with defaults and seed filled in")
    async def get_job_request(id: Id) -> Response:
        """Posting it again gives the same result."""
        job = await to_thread.run_sync(service.jobs.get, id)
        return await answers.stored(service.jobs.parts(job.id, "request"))

    @routes.get("/{id}/events", summary="Follow a job's progress", **description.EVENTS)
    async def get_job_events(id: Id, request: Request) -> Response:
        """Server-sent events, each the job without its result. The stream ends with the job."""
        await to_thread.run_sync(service.jobs.get, id)
        # A browser reconnects whenever a stream ends, with the last id that it saw, until it gets a 204.
        if request.headers.get("last-event-id") == waiting.LAST_EVENT:
            return Response(status_code=204)
        events = waiting.events(
            service, id, marks_end="text/event-stream" in request.headers.get("accept", "")
        )
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(events, media_type="text/event-stream", headers=headers)

    @routes.get("/{id}/result.csv", summary="Get the result's main table", **description.media("text/csv"))
    async def get_job_csv(id: Id) -> Response:
        return await answers.from_helper(
            service, readouts.table, id, "text/csv", await answers.attachment(service, id, "csv")
        )

    @routes.get("/{id}/result.xlsx", summary="Get the result as a workbook", **description.WORKBOOK)
    async def get_job_workbook(id: Id) -> Response:
        """The result's main table, its certificate and the request, on sheets of their own."""
        return await answers.from_helper(
            service, workbook, id, XLSX, await answers.attachment(service, id, "xlsx")
        )

    @routes.post("/{id}/act", summary="Ask the stored policy what to do", openapi_extra=description.ACT)
    async def act(id: Id, request: Request) -> Response:
        async with service.transit() as folder:
            body = await bodies.receive_json(request, folder, service.settings)
            decisions = await service.helpers.call_at_once(readouts.decisions, folder, id, body)
            return answers.with_content(decisions, answers.JSON)

    @routes.post("/{id}/cancel", summary="Stop a job", response_model=JobSummary)
    def cancel_job(id: Id) -> Response:
        """A job that has already ended stays as it is."""
        return json_response(job_json(service.cancel(id)))

    @routes.delete("/{id}", summary="Stop a job and remove it, with its result", status_code=204)
    def delete_job(id: Id) -> None:
        service.delete(id)

    return routes
