"""The jobs table as a queue.

A claim gives a job a fresh owner and a lease. Every later change names that owner, so a run that
has lost its job (to a cancel, or to another replica after the lease ran out) can change nothing,
and each job ends once. A change returns the job as it then stands, or None if it was not made.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from sqlalchemy import Connection, Executable, bindparam, or_, select, update
from sqlalchemy.exc import IntegrityError, NoResultFound

from app.content import Content
from app.problems import Problem
from app.store import blobs
from app.store.database import Database, Value
from app.store.jobs import Job
from app.store.records import UNFINISHED, new_id
from app.store.schema import jobs

Wanted = Literal["any", "quick"] | None

MOST_STARTS = 3

_NEXT = (
    select(jobs.c.number)
    .where(jobs.c.status == "queued", or_(jobs.c.is_quick, jobs.c.is_quick == bindparam("only_quick")))
    .order_by(jobs.c.number)
    .limit(1)
    .with_for_update(skip_locked=True)
    .scalar_subquery()
)
_CLAIM = update(jobs).where(jobs.c.number == _NEXT).values(starts=jobs.c.starts + 1).returning(jobs)
_CHANGE = update(jobs).where(jobs.c.id == bindparam("job")).returning(jobs)
_CHANGE_OWN = _CHANGE.where(jobs.c.owner == bindparam("run"))
_CANCEL = _CHANGE.where(jobs.c.status.in_(UNFINISHED))
_UNOWNED = {"owner": None, "lease_until": None}
_REQUEUED = _UNOWNED | {"status": "queued", "stage": "queued", "fraction": 0, "started_at": None}


class Queue:
    def __init__(self, database: Database, lease_seconds: float) -> None:
        self._database = database
        self._lease_seconds = lease_seconds

    def claim(self, wanted: Wanted) -> Job | None:
        """Take the oldest queued job."""
        return self._database.write(partial(self._claim, wanted))

    def renew(self, job: Job, fraction: float, stage: str) -> Job | None:
        """Record progress and extend the lease."""
        return self._change(job, {"fraction": fraction, "stage": stage} | self._lease())

    def keep(self, job: Job, documents: Mapping[str, Content]) -> None:
        """Store work that a later run need not repeat. It is removed when the job ends."""
        with suppress(IntegrityError):  # An earlier attempt was committed, and only its answer was lost.
            # A job that makes headway is not one that keeps taking the service down.
            self._store(job, documents, partial(_change_own, job, {"starts": 1}))

    def succeed(
        self, job: Job, documents: Mapping[str, Content], fields: Mapping[str, Any], then_claim: Wanted = None
    ) -> tuple[Job | None, Job | None]:
        """Return the job, and the next one if that is wanted: a commit of its own would double the wait."""

        def end(connection: Connection) -> tuple[Job, Job | None]:
            ended = _change_own(job, {**_ended("succeeded"), "fraction": 1, **fields}, connection)
            return ended, self._claim(then_claim, connection)

        return self._store(job, documents, end) or (None, None)

    def fail(self, job: Job, problem: Problem) -> Job | None:
        return self._change(job, _ended("failed") | {"error": problem.model_dump()})

    def discard_work(self, job: Job) -> None:
        """Remove what an ended job's runs have stored besides its result."""
        if job.has_ended:
            result = ["result", "hidden"] if job.status == "succeeded" else []
            blobs.remove(self._database, [job.id], sparing=["request", "excerpt", "base", *result])

    def requeue(self, job: Job, count_start: bool) -> None:
        self._change(job, _REQUEUED | {"starts": job.starts if count_start else job.starts - 1})

    def cancel(self, id: str) -> Job | None:
        return self._run(_CANCEL, _ended("canceled") | {"job": id})

    def recover(self, expired_by: float) -> None:
        """Requeue the jobs whose lease ended before a time, but fail any that has used up its starts."""
        abandoned = (jobs.c.status == "running") & (jobs.c.lease_until < expired_by)
        problem = Problem.of(
            500,
            f"The job was started {MOST_STARTS} times, and each time the service or its worker went down. "
            "It may need more memory than the machine has.",
        )
        spent = jobs.c.starts >= MOST_STARTS
        failed = _ended("failed") | {"error": problem.model_dump()}

        def recover(connection: Connection) -> None:
            connection.execute(update(jobs).where(abandoned, spent), failed)
            connection.execute(update(jobs).where(abandoned, ~spent), _REQUEUED)

        self._database.write(recover)

    def _lease(self) -> dict[str, Any]:
        return {"lease_until": time.time() + self._lease_seconds}

    def _change(self, job: Job, values: Mapping[str, Any]) -> Job | None:
        return self._run(_CHANGE_OWN, {"job": job.id, "run": job.owner, **values})

    def _run(self, statement: Executable, values: Mapping[str, Any]) -> Job | None:
        row = self._database.write(lambda connection: connection.execute(statement, values).first())
        return Job._make(row) if row else None

    def _claim(self, wanted: Wanted, connection: Connection) -> Job | None:
        running = {"status": "running", "stage": "starting", "started_at": time.time(), "owner": new_id()}
        values = running | self._lease() | {"only_quick": wanted == "quick"}
        row = connection.execute(_CLAIM, values).first() if wanted else None
        return Job._make(row) if row else None

    def _store(
        self, job: Job, documents: Mapping[str, Content], announce: Callable[[Connection], Value]
    ) -> Value | None:
        try:
            still_owns = partial(_change_own, job, {"owner": job.owner})
            return blobs.write(self._database, job.id, documents, announce, still_owns)
        except NoResultFound:
            return None


def _change_own(job: Job, values: Mapping[str, Any], connection: Connection) -> Job:
    return Job._make(connection.execute(_CHANGE_OWN, {"job": job.id, "run": job.owner, **values}).one())


def _ended(status: str) -> dict[str, Any]:
    return {**_UNOWNED, "status": status, "stage": status, "finished_at": time.time()}
