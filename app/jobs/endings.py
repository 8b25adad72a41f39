"""Lets request handlers sleep until a job ends."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from app.store.jobs import Job


class Endings:
    def __init__(self) -> None:
        self._watchers: dict[str, list[tuple[asyncio.AbstractEventLoop, asyncio.Queue[Job]]]] = {}

    @contextmanager
    def watch(self, id: str) -> Iterator[asyncio.Queue[Job]]:
        """Yield a queue that gets the job if this replica ends it. Call it on the event loop."""
        watcher = (asyncio.get_running_loop(), asyncio.Queue[Job]())
        self._watchers.setdefault(id, []).append(watcher)
        try:
            yield watcher[1]
        finally:
            self._watchers[id].remove(watcher)
            if not self._watchers[id]:
                del self._watchers[id]

    def announce(self, job: Job) -> None:
        """Call it from any thread."""
        for loop, ending in list(self._watchers.get(job.id, ())):
            loop.call_soon_threadsafe(ending.put_nowait, job)
