"""The running service, as the routes see it."""

import asyncio
import math
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
import structlog
from anyio import to_thread
from sqlalchemy.exc import OperationalError

from app.jobs import submission
from app.jobs.dispatcher import TICK_SECONDS, Dispatcher, Lane
from app.jobs.endings import Endings
from app.jobs.excerpts import load_excerpt
from app.jobs.metrics import Metrics
from app.jobs.runs import Performer
from app.jobs.worker import Load, Worker
from app.kinds import KINDS
from app.problems import ServiceError, StartError
from app.settings import Settings
from app.store.database import Database
from app.store.datasets import DatasetStore
from app.store.jobs import Job, JobStore
from app.store.queue import Queue
from solvers.core.result import Result

_LOADED_RESULTS = 8  # More would keep `act` quick on more jobs, in more of the service's memory.
_SWEEP_SECONDS = 60
_log = structlog.get_logger()


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings.database_url, settings.data_dir)
        self.jobs = JobStore(self.database)
        self.datasets = DatasetStore(self.database)
        self.metrics = Metrics(self.jobs)
        self.scratch = _new_scratch(settings.data_dir / "scratch", is_alone=not self.database.is_shared)
        self._queue = Queue(self.database, settings.lease_seconds)
        self._endings = Endings()
        self._sweep_due = 0.0
        self._load = lru_cache(_LOADED_RESULTS)(self._read_result)
        with suppress(OperationalError):  # On a full disk these can wait: leases run out by themselves.
            self._queue.recover(expired_by=time.time() if self.database.is_shared else math.inf)
            self.database.remove_leftovers()
        performer = Performer(settings, self.jobs, self.datasets, self._queue, self.scratch, self._on_end)
        self.dispatcher = Dispatcher(self._queue, _lanes(settings), performer.perform, self._sweep)

    def submit(self, new: submission.Submission) -> Job:
        job, request = submission.store(new, self.settings, self.jobs, self.datasets)
        self.dispatcher.call(job.is_quick, {job.id: request})
        return job

    def cancel(self, id: str) -> Job:
        if not self.jobs.get(id).has_ended and (canceled := self._queue.cancel(id)):
            self.dispatcher.stop(id)
            self._on_end(canceled)
        return self.jobs.get(id)

    def delete(self, id: str) -> None:
        self.cancel(id)
        self.jobs.delete(id)

    def request(self, job: Job) -> Any:
        return orjson.loads(self.jobs.document(job.id, "request"))

    def excerpt(self, job: Job) -> Any:
        """Return a job's request, in which the later items of a long list may be None."""
        with suppress(ServiceError):  # Only a large request has an excerpt.
            return load_excerpt(self.jobs.document(job.id, "excerpt"))
        return self.request(job)

    def result(self, job: Job) -> Result:
        """Return a job's typed result. The last few stay loaded, so that `act` answers at once."""
        if job.status != "succeeded":
            raise ServiceError(409, f"The job has no result: its status is {job.status}.")
        result: Result = self._load(job.id, job.kind)
        return result

    async def follow(self, id: str, seconds: float) -> AsyncIterator[Job]:
        """Yield a job as it stands, every tick and at its end, for at most this long."""
        deadline = time.monotonic() + seconds
        with self._endings.watch(id) as ending:
            job = await to_thread.run_sync(self.jobs.get, id)
            while True:
                yield job
                left = deadline - time.monotonic()
                if job.has_ended or left <= 0 or self.dispatcher.is_closing:
                    return
                try:
                    async with asyncio.timeout(min(left, TICK_SECONDS)):
                        job = await ending.get()
                except TimeoutError:
                    job = await to_thread.run_sync(self.jobs.get, id)

    async def wait(self, id: str, seconds: float) -> Job:
        async for job in self.follow(id, seconds):
            latest = job
        return latest

    def close(self) -> None:
        self.dispatcher.close(self.settings.drain_seconds)
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.database.close()

    def _read_result(self, id: str, kind: str) -> Result:
        result_type: type[Result] = KINDS[kind].task.result_type
        return result_type.load_in_parts(self.jobs.parts(id, "result"), self.jobs.document(id, "hidden"))

    def _on_end(self, job: Job) -> None:
        self._endings.announce(job)
        self.metrics.jobs_ended.labels(job.kind, job.status).inc()
        seconds = time.time() - job.started_at if job.started_at else 0.0
        self.metrics.job_seconds.labels(job.kind).observe(seconds)
        _log.info("job ended", job_id=job.id, kind=job.kind, status=job.status, seconds=round(seconds, 4))

    def _sweep(self) -> None:
        if self.settings.retention_days and time.monotonic() > self._sweep_due:
            retention = self.settings.retention_days * 86400
            has_more = [store.delete_older(time.time() - retention) for store in (self.jobs, self.datasets)]
            self._sweep_due = time.monotonic() + (0 if any(has_more) else min(_SWEEP_SECONDS, retention))


def _lanes(settings: Settings) -> list[Lane]:
    """Return the lanes for any job, then one local lane that keeps quick jobs from waiting behind them."""
    load = Load()
    if settings.scheduler:
        try:
            from app.jobs.cluster import Cluster, ClusterSlot
        except ImportError:
            raise StartError('SNELL_SCHEDULER needs the `cluster` extra: pip install ".[cluster]"') from None
        cluster = Cluster(settings.scheduler)
        lanes = [Lane(ClusterSlot(cluster, position)) for position in range(settings.worker_count)]
    else:
        lanes = [Lane(Worker(load)) for _ in range(settings.worker_count)]
    return [*lanes, Lane(Worker(load), only_quick=True)]


def _new_scratch(parent: Path, is_alone: bool) -> Path:
    """Make a folder for files in transit. Only a service that is alone may clear what a crash left."""
    parent.mkdir(exist_ok=True)
    for leftover in parent.glob("snell-*") if is_alone else ():
        shutil.rmtree(leftover, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix="snell-", dir=parent))
