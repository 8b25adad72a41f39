"""Lets request handlers sleep until a job ends.

This replica announces the jobs that it ends. One query each tick, however many wait, finds the rest:
progress, and whatever other replicas have done.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from anyio import CapacityLimiter, to_thread

from app.jobs.dispatcher import TICK_SECONDS
from app.problems import NotFoundError, ServiceError
from app.store.jobs import Job, JobStore

_POLLED_PER_SECOND = 500


class Watch:
    """A job as it was last seen."""

    def __init__(self) -> None:
        self.job: Job | None = None
        self.result: bytes | None = None  # If it is short, and came with the announcement.
        self.is_deleted = False
        self.over: asyncio.Future[None] = asyncio.Future()  # Done once there is nothing more to wait for.
        self.users = 0

    def see(self, job: Job, result: bytes | None = None) -> None:
        if not (self.job and self.job.has_ended):
            self.job, self.result = job, result
            if job.has_ended:
                self.release()

    def release(self) -> None:
        if not self.over.done():
            self.over.set_result(None)


class Watchers:
    """Only `announce` and `close` may be called off the event loop."""

    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs
        self._watches: dict[str, Watch] = {}
        self._polling: asyncio.Task[None] | None = None
        self._one_thread = CapacityLimiter(1)
        self._is_closed = False
        self.count = 0

    @contextmanager
    def watch(self, id: str) -> Iterator[Watch]:
        """So that no end is missed, start to watch before reading or storing the job. Then show it."""
        watch = self._watches.get(id) or self._watches.setdefault(id, Watch())
        if self._is_closed:
            watch.release()
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        watch.users += 1
        self.count += 1
        try:
            yield watch
        finally:
            watch.users -= 1
            self.count -= 1
            if not watch.users:
                del self._watches[id]

    def announce(self, job: Job, result: bytes | None) -> None:
        if watch := self._watches.get(job.id):
            watch.over.get_loop().call_soon_threadsafe(watch.see, job, result)

    def close(self) -> None:
        self._is_closed = True
        for watch in list(self._watches.values()):
            watch.over.get_loop().call_soon_threadsafe(watch.release)

    async def _poll(self) -> None:
        while self._watches:
            await asyncio.sleep(max(TICK_SECONDS, len(self._watches) / _POLLED_PER_SECOND))
            watched = [(watch, watch.job) for watch in self._watches.values() if watch.job]
            with suppress(ServiceError):  # The database may be back by the next tick.
                changes = await to_thread.run_sync(
                    self._changes, watched, limiter=self._one_thread, abandon_on_cancel=True
                )
                for watch, job in changes:
                    if job:
                        watch.see(job)
                    else:
                        watch.is_deleted = True
                        watch.release()

    def _changes(self, watched: Sequence[tuple[Watch, Job]]) -> list[tuple[Watch, Job | None]]:
        progress = self._jobs.progress([job.id for _, job in watched]) if watched else {}
        changes: list[Any] = []
        for watch, job in watched:
            if progress.get(job.id) != (job.status, job.fraction, job.stage):
                try:
                    changes.append((watch, self._jobs.get(job.id)))
                except NotFoundError:
                    changes.append((watch, None))
        return changes
