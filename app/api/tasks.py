"""The routes that create jobs: one for each kind, `derive` and `sweep`."""

from collections.abc import Awaitable, Callable
from typing import Annotated, NamedTuple

import structlog
from fastapi import APIRouter, Depends, Request, Response

from app.api import answers, bodies, description, waiting
from app.api.parameters import Id, IdempotencyKey, Name, Prefer, TimeLimit, Wait, WithResult, seconds_to_wait
from app.api.views import job_json, json_response
from app.jobs.service import Service
from app.jobs.submission import Submission
from app.kinds import KINDS, SWEEP, Kind
from app.store.records import new_id


class _Call(NamedTuple):
    request: Request
    seconds: float
    with_result: bool
    name: str | None
    time_limit: float | None
    key: str | None


async def _call(
    request: Request,
    wait: Wait = None,
    result: WithResult = True,
    name: Name = None,
    time_limit: TimeLimit = None,
    key: IdempotencyKey = None,
    prefer: Prefer = None,
) -> _Call:
    return _Call(
        request, seconds_to_wait(wait, request), result, (name or "").strip() or None, time_limit, key
    )


Call = Annotated[_Call, Depends(_call)]


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    async def accept(call: _Call, kind: str | None, parent: str | None = None) -> Response:
        with service.watchers.watch(id := new_id()) as watch:
            async with service.transit() as folder:
                body = await bodies.receive_json(call.request, folder, service.settings)
                job = await service.submit(
                    folder, Submission(id, kind, body, parent, call.name, call.time_limit, call.key)
                )
                del body
            structlog.contextvars.bind_contextvars(job_id=job.id)
            result = None
            if call.seconds and job.id == id:
                job, result = await waiting.wait_on(watch, call.request, job, call.seconds)
            elif call.seconds:
                job, result = await waiting.wait_for(service, call.request, job.id, call.seconds)
        status, location = 200 if job.has_ended else 202, f"/v1/jobs/{job.id}"
        if call.with_result:
            return await answers.job_with_result(service, job, result, status, location)
        return json_response(job_json(job), status, location)

    def submit_route(kind: Kind) -> Callable[..., Awaitable[Response]]:
        async def submit(call: Call) -> Response:
            return await accept(call, kind.name)

        return submit

    for kind in KINDS.values():
        routes.post(
            kind.route,
            name=kind.name.replace(".", "_"),
            summary=kind.summary,
            description=kind.task.description,
            tags=[kind.family],
            openapi_extra=description.submission(kind),
        )(submit_route(kind))

    @routes.post(
        "/v1/jobs/{id}/derive", summary="Ask a what-if", tags=["jobs"], openapi_extra=description.DERIVE
    )
    async def derive_job(id: Id, call: Call) -> Response:
        """Make a new job from this one's request and a JSON Merge Patch, started warm from its result.

        A changed `type` replaces its whole object. The body may also be values by JSON Pointer, as a sweep's
        row has them.
        """
        return await accept(call, None, id)

    @routes.post(
        "/v1/jobs/{id}/sweep",
        summary="Ask many what-ifs at once",
        tags=["jobs"],
        openapi_extra=description.SWEEPING,
    )
    async def sweep_job(id: Id, call: Call) -> Response:
        """Make one job that solves many variants of this one's request, on all workers.

        They share its seed, and start warm from its result. A bad variant spoils only its own row.
        """
        return await accept(call, SWEEP, id)

    return routes
