"""The routes that an operator watches."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field

from app.api import description
from app.jobs.service import Service


class Health(BaseModel):
    status: Literal["ok", "unavailable"] = Field(
        description="`ok` when the database answers and has room, and a worker lives."
    )
    database: Literal["ok", "unreachable", "full"] = Field(
        description="Whether the database answers within two seconds, and SQLite's disk has room."
    )
    workers: int = Field(description="The live worker processes, or on a cluster its threads.")
    running: int = Field(description="The jobs that this replica is running.")


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["operations"])
    unavailable = {"model": Health, "description": "The database is down or full, or every worker is down."}

    @routes.get("/health", summary="Check the database and the workers", responses={503: unavailable})
    async def health(response: Response) -> Health:
        workers = service.dispatcher.worker_count()
        answers, is_full = await service.probe.unfinished() is not None, service.database.is_full()
        is_well = answers and not is_full and workers > 0
        response.status_code = 200 if is_well else 503
        return Health(
            status="ok" if is_well else "unavailable",
            database="full" if is_full else "ok" if answers else "unreachable",
            workers=workers,
            running=len({run.job.id for run in service.dispatcher.runs()}),
        )

    @routes.get("/metrics", summary="Get metrics for Prometheus", **description.media("text/plain"))
    async def metrics() -> Response:
        return Response(
            service.metrics.text(await service.probe.unfinished()), media_type=CONTENT_TYPE_LATEST
        )

    return routes
