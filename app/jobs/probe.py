"""Asks the database how it is, without hanging when it does."""

import asyncio
from contextlib import suppress

from anyio import CapacityLimiter, to_thread

from app.problems import UnavailableError
from app.store.jobs import JobStore

_PATIENCE_SECONDS = 2


class Probe:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs
        self._own_thread = CapacityLimiter(1)  # The shared threads may all be waiting for the database.
        self._asking: asyncio.Task[dict[str, int] | None] | None = None

    async def unfinished(self) -> dict[str, int] | None:
        """Return the counts of queued and running jobs, or None if the database does not answer in time."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        done, _ = await asyncio.wait([self._asking], timeout=_PATIENCE_SECONDS)
        return done.pop().result() if done else None

    async def _ask(self) -> dict[str, int] | None:
        with suppress(UnavailableError):
            return await to_thread.run_sync(
                self._jobs.unfinished, limiter=self._own_thread, abandon_on_cancel=True
            )
        return None
