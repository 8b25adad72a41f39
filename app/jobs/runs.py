"""One run of a claimed job: gather what it needs, run it, and store how it ended."""

import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog

from app.content import Content, spooled
from app.jobs.archive import Archive
from app.jobs.fresh_requests import FreshRequests
from app.jobs.orders import Crashed, Divided, Failed, Order, Outcome, Runner, Solved
from app.kinds import RESULT_TYPES, SWEEP
from app.problems import DiskFullError, NotFoundError, Problem, UnavailableError, problem_of
from app.store.jobs import Job
from app.store.queue import MOST_STARTS, Queue, Wanted

Value = TypeVar("Value")

_RETRY_SECONDS = 0.5
_log = structlog.get_logger()


@dataclass
class Run:
    job: Job
    progress: tuple[float, str] = (0.0, "starting")
    stop: threading.Event = field(default_factory=threading.Event)

    def note(self, fraction: float, stage: str) -> None:
        self.progress = (max(self.progress[0], fraction), stage)

    def persist(self, attempt: Callable[[], Value]) -> Value:
        """Outlast an outage of the database, for as long as the job is not known to be another run's."""
        while True:
            try:
                return attempt()
            except UnavailableError:
                if self.stop.wait(_RETRY_SECONDS):
                    raise


class Undone(NamedTuple):
    order: Order
    unit_count: int


@dataclass(frozen=True)
class Performer:
    archive: Archive
    queue: Queue
    fresh: FreshRequests
    scratch: Path
    on_end: Callable[[Job, bytes | None], None]

    def perform(
        self, run: Run, runner: Runner, may_divide: bool, wanted: Callable[[], Wanted]
    ) -> Job | Undone | None:
        """Return what is left to do in parts, or else any next job that was claimed as this one ended."""
        folder, outcome = self._folder(run), None
        try:
            try:
                order = run.persist(lambda: self._order(run, folder, may_divide))
            except (NotFoundError, OSError) as error:  # The job has been deleted, or the disk is full.
                self._fail(run, error)
                return None
            outcome = runner.run(order, run.note, run.stop.is_set)
            if isinstance(outcome, Divided):
                return Undone(order, outcome.unit_count)
            return self.record(run, outcome, wanted)
        finally:
            if not isinstance(outcome, Divided) and folder.exists():
                shutil.rmtree(folder, ignore_errors=True)

    def record(self, run: Run, outcome: Outcome, wanted: Callable[[], Wanted] = lambda: None) -> Job | None:
        try:
            return run.persist(lambda: self._record(run.job, outcome, wanted()))
        except DiskFullError as error:
            self._fail(run, error)
            return None

    def _fail(self, run: Run, error: Exception) -> None:
        if not (problem := problem_of(error)):
            raise error
        shutil.rmtree(self._folder(run), ignore_errors=True)
        run.persist(lambda: self._record(run.job, Failed(problem)))

    def _folder(self, run: Run) -> Path:
        return self.scratch / f"run-{run.job.owner}"

    def _order(self, run: Run, folder: Path, may_divide: bool) -> Order:
        job, jobs, settings = run.job, self.archive.jobs, self.archive.settings
        files: dict[str, Content] = {}
        if data := self.fresh.take(job.id):
            files["data"] = data
        else:
            files["request"] = spooled(jobs.parts(job.id, "request"), folder / "request")
        datasets, results = {}, {}
        for dataset in map(self.archive.datasets.get, job.inputs.get("datasets", [])):
            files[dataset.id] = spooled(self.archive.datasets.parts(dataset.id, "file"), folder / dataset.id)
            datasets[dataset.id] = (dataset.format, dataset.charset, dataset.sheet)

        def add_result(source: Job) -> str:
            for name in ("result", "hidden"):
                files[f"{source.id}.{name}"] = spooled(
                    jobs.parts(source.id, name), folder / f"{source.id}.{name}"
                )
            results[source.id] = source.kind
            return source.id

        for id in job.inputs.get("jobs", []):
            add_result(jobs.get(id))
        parent = None
        if job.kind == SWEEP:
            files["base"] = spooled(jobs.parts(job.id, "base"), folder / "base")
            parent = job.parent if job.parent in results else None  # All its runs must start alike.
        elif job.parent and RESULT_TYPES[job.kind].serves_as_parent:
            with suppress(NotFoundError):  # A parent without a result means a cold start.
                source = jobs.get(job.parent)
                parent = (
                    add_result(source) if (source.status, source.kind) == ("succeeded", job.kind) else None
                )
        return Order(
            job=job.id,
            kind=job.kind,
            files=files,
            datasets=datasets,
            results=results,
            parent=parent,
            sizes=settings.sizes,
            seconds=min(job.time_limit or settings.max_seconds, settings.max_seconds),
            memory_mb=settings.max_memory_mb,
            spool=folder / "result",
            may_divide=may_divide,
        )

    def _record(self, job: Job, outcome: Outcome, wanted: Wanted = None) -> Job | None:
        claimed = None
        match outcome:
            case Solved(shown, hidden, versions, figures):
                documents = {"result": shown, "hidden": hidden}
                ended, claimed = self.queue.succeed(
                    job, documents, {"versions": versions, "figures": figures}, wanted
                )
                if ended:
                    self.on_end(ended, shown if isinstance(shown, bytes) else None)
            case Failed(problem, traceback):
                if traceback:
                    _log.error("solver failed", job_id=job.id, exception=traceback)
                if ended := self.queue.fail(job, problem):
                    self.on_end(ended, None)
            case Crashed(cause) if job.starts >= MOST_STARTS:
                detail = f"The job's worker process {cause}. The job was started {job.starts} times."
                self._record(job, Failed(Problem.of(500, detail)))
            case Crashed(cause):
                _log.warning("worker lost", job_id=job.id, cause=cause)
                self.queue.requeue(job, count_start=True)
            case _:  # Stopped: by a cancel, in which case the job is no longer this run's, or by a shutdown.
                self.queue.requeue(job, count_start=False)
        return claimed
