"""The running service, as the routes see it."""

import math
import shutil
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog
from anyio import CancelScope, to_thread

from app.jobs.archive import Archive
from app.jobs.dispatcher import Dispatcher, Lane
from app.jobs.fresh_requests import FreshRequests
from app.jobs.helpers import Helpers
from app.jobs.metrics import Metrics
from app.jobs.probe import Probe
from app.jobs.runs import Performer
from app.jobs.submission import NewJob, Submission, prepare, repeated
from app.jobs.watchers import Watchers
from app.jobs.worker import Load, Worker
from app.kinds import SWEEP
from app.problems import ServiceError, StartError
from app.settings import Settings
from app.store import blobs
from app.store.jobs import Job
from app.store.opening import open_database
from app.store.queue import Queue
from app.store.records import new_id

# The service parses requests up to this size itself, a few at a time. A larger one goes to a helper.
SMALL_REQUEST_BYTES, _PARSED_AT_ONCE = 2**18, 4
_EXPIRY_SECONDS = 60
_log = structlog.get_logger()


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = open_database(settings.database_url, settings.data_dir)
        self._archive = Archive(settings, self.database)
        self.jobs, self.datasets = self._archive.jobs, self._archive.datasets
        self.metrics = Metrics()
        self.probe = Probe(self.jobs)
        self.watchers = Watchers(self.jobs)
        self._scratch = _cleared_scratch(settings.data_dir / "scratch", is_alone=not self.database.is_shared)
        self._queue = Queue(self.database, settings.lease_seconds)
        self._fresh = FreshRequests()
        self._parsing = threading.Semaphore(_PARSED_AT_ONCE)
        self._expiry_due = 0.0
        with suppress(ServiceError):  # On a full disk these can wait: leases run out by themselves.
            self._queue.recover(expired_by=time.time() if self.database.is_shared else math.inf)
            blobs.remove_unowned(self.database)
        self.helpers = Helpers(settings)
        performer = Performer(self._archive, self._queue, self._fresh, self._scratch, self._on_end)
        self.dispatcher = Dispatcher(performer, _lanes(settings), self._expire)

    @asynccontextmanager
    async def transit(self) -> AsyncIterator[Path]:
        """Yield a place for one request's long content. The folder is made only when it is needed."""
        folder = self._scratch / new_id()
        try:
            yield folder
        finally:
            if folder.exists():
                with CancelScope(shield=True):
                    await to_thread.run_sync(shutil.rmtree, folder, True)

    async def submit(self, folder: Path, submission: Submission) -> Job:
        """Return the job once it is stored durably."""
        if job := await to_thread.run_sync(self._submit_if_small, folder, submission):
            return job
        return await to_thread.run_sync(self._add, await self.helpers.call(prepare, folder, submission))

    def cancel(self, id: str) -> Job:
        if not self.jobs.get(id).has_ended and (canceled := self._queue.cancel(id)):
            self.dispatcher.stop(id)
            self._on_end(canceled, None)
        return self.jobs.get(id)

    def delete(self, id: str) -> None:
        self.cancel(id)
        self.jobs.delete(id)

    def close(self) -> None:
        self.dispatcher.close(self.settings.drain_seconds)
        self.helpers.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
        self.database.close()

    def _submit_if_small(self, folder: Path, submission: Submission) -> Job | None:
        if isinstance(submission.body, Path) or submission.kind == SWEEP:  # A sweep's rows may be a file.
            return None
        if submission.parent:
            parent = self.jobs.get(submission.parent)
            if self.jobs.size(parent.id, "request", "base") > SMALL_REQUEST_BYTES:
                return None
        with self._parsing:
            new = prepare(self._archive, folder, submission)
        return self._add(new)

    def _add(self, new: NewJob | Job) -> Job:
        if isinstance(new, Job):
            return new
        if new.data:
            self._fresh.add(new.fields["id"], new.data)
        job = self.jobs.add(new.documents, self.settings.max_queue, new.fields)
        if job.id != new.fields["id"]:
            return repeated(job, new.fields["fingerprint"])
        self.dispatcher.call(job.is_quick)
        return job

    def _on_end(self, job: Job, result: bytes | None) -> None:
        self.watchers.announce(job, result)
        self.metrics.jobs_ended.labels(job.kind, job.status).inc()
        seconds = time.time() - job.started_at if job.started_at else 0.0
        self.metrics.job_seconds.labels(job.kind).observe(seconds)
        _log.info("job ended", job_id=job.id, kind=job.kind, status=job.status, seconds=round(seconds, 4))
        if job.status != "succeeded":
            self._queue.discard_work(job)

    def _expire(self) -> None:
        if self.settings.retention_days and time.monotonic() > self._expiry_due:
            retention = self.settings.retention_days * 86400
            has_more = [store.delete_older(time.time() - retention) for store in (self.jobs, self.datasets)]
            self._expiry_due = time.monotonic() + (0 if any(has_more) else min(_EXPIRY_SECONDS, retention))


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


def _cleared_scratch(parent: Path, is_alone: bool) -> Path:
    """Return a place for files in transit. Only a service that is alone may clear what a crash left."""
    for leftover in parent.glob("snell-*") if is_alone else ():
        shutil.rmtree(leftover, ignore_errors=True)
    return parent / f"snell-{new_id()}"
