"""The routes that create jobs: one for each kind, and `derive`."""

from collections.abc import Awaitable, Callable
from typing import Any

import structlog
from anyio import to_thread
from fastapi import APIRouter, Request, Response

from app.api import bodies, description
from app.api.jobs import answer
from app.api.parameters import Id, IdempotencyKey, Prefer, TimeLimit, Wait, seconds_to_wait
from app.jobs.patches import merge
from app.jobs.service import Service
from app.jobs.submission import Submission
from app.kinds import KINDS, Kind


def router(service: Service) -> APIRouter:
    routes = APIRouter()

    async def accept(request: Request, seconds: float, submission: Callable[[Any], Submission]) -> Response:
        body = await bodies.read(request, service.settings)
        job = await to_thread.run_sync(
            lambda: service.submit(submission(bodies.parse(body, service.settings)))
        )
        structlog.contextvars.bind_contextvars(job_id=job.id)
        if seconds:
            job = await service.wait(job.id, seconds)
        return await answer(service, job, 200 if job.has_ended else 202, location=f"/v1/jobs/{job.id}")

    def submit_route(kind: Kind) -> Callable[..., Awaitable[Response]]:
        async def submit(
            request: Request,
            wait: Wait = None,
            time_limit: TimeLimit = None,
            key: IdempotencyKey = None,
            prefer: Prefer = None,
        ) -> Response:
            seconds = seconds_to_wait(wait, prefer)
            return await accept(request, seconds, lambda body: Submission(kind, body, time_limit, key))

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
    async def derive_job(
        id: Id,
        request: Request,
        wait: Wait = None,
        time_limit: TimeLimit = None,
        key: IdempotencyKey = None,
        prefer: Prefer = None,
    ) -> Response:
        """Make a new job from this one's request and a JSON Merge Patch, started warm from its result.

        A changed `type` replaces its whole object.
        """

        def derived(patch: Any) -> Submission:
            parent = service.jobs.get(id)
            kind = KINDS[parent.kind]
            request_type = kind.task.request_type
            body = request_type.amended(merge(service.request(parent), patch, [request_type]), patch)
            return Submission(kind, body, time_limit, key, id)

        return await accept(request, seconds_to_wait(wait, prefer), derived)

    return routes
