"""One run of a claimed job: gather what it needs, run it, and store how it ended."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import structlog
from sqlalchemy.exc import DBAPIError

from app.jobs.orders import Crashed, Failed, Order, Outcome, Runner, Solved, StoredResult
from app.kinds import KINDS
from app.problems import Problem, ServiceError
from app.settings import Settings
from app.store.database import DISK_FULL, is_disk_full
from app.store.datasets import DatasetStore
from app.store.jobs import Job, JobStore
from app.store.queue import MOST_STARTS, Queue
from app.tables.files import TableFile

_log = structlog.get_logger()


def stored_result(jobs: JobStore, id: str, kind: str) -> StoredResult:
    return StoredResult(kind, jobs.document(id, "result"), jobs.document(id, "hidden"))


@dataclass
class Run:
    job: Job
    request: dict[str, Any] | None = None  # If it came straight from its submission.
    progress: tuple[float, str] = (0.0, "starting")
    stop: threading.Event = field(default_factory=threading.Event)

    def note(self, fraction: float, stage: str) -> None:
        self.progress = (max(self.progress[0], fraction), stage)


@dataclass(frozen=True)
class Performer:
    settings: Settings
    jobs: JobStore
    datasets: DatasetStore
    queue: Queue
    scratch: Path
    on_end: Callable[[Job], None]

    def perform(self, run: Run, runner: Runner) -> None:
        try:
            with ExitStack() as cleanup:
                outcome = runner.run(self._order(run, cleanup), run.note, run.stop.is_set)
                self._record(run.job, outcome)
        except ServiceError as error:  # The job was deleted while it was being read.
            self._record(run.job, Failed(error.problem))
        except (OSError, DBAPIError) as error:
            if not is_disk_full(error):
                raise
            self._record(run.job, Failed(DISK_FULL))

    def _order(self, run: Run, cleanup: ExitStack) -> Order:
        job, files = run.job, {}
        for id in job.inputs.get("datasets", []):
            dataset = self.datasets.get(id)
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.scratch))) / id
            self.datasets.copy(id, path)
            files[id] = TableFile(path, dataset.format, dataset.charset, dataset.sheet)
        results = {
            id: stored_result(self.jobs, id, self.jobs.get(id).kind) for id in job.inputs.get("jobs", [])
        }
        parent = None
        if job.parent and KINDS[job.kind].task.result_type.serves_as_parent:
            with suppress(ServiceError):  # A parent without a result means a cold start.
                parent = stored_result(self.jobs, job.parent, job.kind)
        spool = self.scratch / f"result-{job.owner}"
        cleanup.callback(spool.unlink, missing_ok=True)
        return Order(
            kind=job.kind,
            request=run.request or self.jobs.document(job.id, "request"),
            datasets=files,
            results=results,
            parent=parent,
            sizes=self.settings.sizes,
            seconds=min(job.time_limit or self.settings.max_seconds, self.settings.max_seconds),
            memory_mb=self.settings.max_memory_mb,
            spool=spool,
        )

    def _record(self, job: Job, outcome: Outcome) -> None:
        match outcome:
            case Solved(shown, hidden, versions):
                with shown.open("rb") if isinstance(shown, Path) else BytesIO(shown) as result:
                    ended = self.queue.succeed(job, result, BytesIO(hidden), versions)
                if ended:
                    self.on_end(ended)
            case Failed(problem, traceback):
                if traceback:
                    _log.error("solver failed", job_id=job.id, exception=traceback)
                if ended := self.queue.fail(job, problem):
                    self.on_end(ended)
            case Crashed(cause) if job.starts >= MOST_STARTS:
                detail = f"The job's worker process {cause}. The job was started {job.starts} times."
                self._record(job, Failed(Problem.of(500, detail)))
            case Crashed(cause):
                _log.warning("worker lost", job_id=job.id, cause=cause)
                self.queue.requeue(job, count_start=True)
            case _:  # Stopped: by a cancel, in which case the job is no longer this run's, or by a shutdown.
                self.queue.requeue(job, count_start=False)
