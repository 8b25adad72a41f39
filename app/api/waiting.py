"""Holds a response until a job ends, or streams its progress."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from anyio import to_thread
from fastapi import Request

from app.api.views import job_json
from app.jobs.dispatcher import TICK_SECONDS
from app.jobs.service import Service
from app.jobs.watchers import Watch
from app.problems import NotFoundError
from app.store.jobs import Job
from solvers.core.arrays import to_json

LAST_EVENT = "ended"
_KEEP_ALIVE_SECONDS = 10
_EVENTS_PER_SECOND = 50  # Of progress, over all streams. An end is sent at once.


async def wait_for(service: Service, request: Request, id: str, seconds: float) -> tuple[Job, bytes | None]:
    with service.watchers.watch(id) as watch:
        return await wait_on(watch, request, await to_thread.run_sync(service.jobs.get, id), seconds)


async def wait_on(watch: Watch, request: Request, job: Job, seconds: float) -> tuple[Job, bytes | None]:
    """Return the job, and any result at hand, once it ends, the time is up or the client has gone."""
    watch.see(job)
    if seconds and not watch.over.done():
        departure = asyncio.ensure_future(_departure(request))
        try:
            await asyncio.wait([watch.over, departure], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
    if watch.is_deleted:
        raise NotFoundError("job", job.id)
    return watch.job or job, watch.result


async def events(service: Service, id: str, marks_end: bool) -> AsyncIterator[bytes]:
    with suppress(NotFoundError), service.watchers.watch(id) as watch:
        watch.see(await to_thread.run_sync(service.jobs.get, id))
        sent, keep_alive_due = None, 0.0
        while (job := watch.job) and not watch.is_deleted:
            is_over = watch.over.done()
            if job != sent or time.monotonic() > keep_alive_due:
                mark = f"\nid: {LAST_EVENT}" if marks_end and job.has_ended else ""
                yield b"data: " + to_json(job_json(job)) + f"{mark}\n\n".encode()
                sent, keep_alive_due = job, time.monotonic() + _KEEP_ALIVE_SECONDS
            if is_over:
                return
            pause = max(TICK_SECONDS, service.watchers.count / _EVENTS_PER_SECOND)
            await asyncio.wait([watch.over], timeout=min(pause, _KEEP_ALIVE_SECONDS))


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
