"""Lets request handlers sleep until a job ends."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Endings:
    def __init__(self) -> None:
        self._watchers: dict[str, list[tuple[asyncio.AbstractEventLoop, asyncio.Event]]] = {}

    @contextmanager
    def watch(self, id: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set if this replica ends the job. Call it on the event loop."""
        watcher = (asyncio.get_running_loop(), asyncio.Event())
        self._watchers.setdefault(id, []).append(watcher)
        try:
            yield watcher[1]
        finally:
            self._watchers[id].remove(watcher)
            if not self._watchers[id]:
                del self._watchers[id]

    def announce(self, id: str) -> None:
        """Call it from any thread."""
        for loop, ended in list(self._watchers.get(id, ())):
            loop.call_soon_threadsafe(ended.set)
