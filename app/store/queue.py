"""The jobs table as a queue.

A claim gives a job a fresh owner and a lease. Every later change names that owner, so a run that
has lost its job (to a cancel, or to another replica after the lease ran out) can change nothing,
and each job ends once. A change returns the job as it then stands, or None if it was not made.
"""

import time
from collections.abc import Mapping
from typing import IO, Any

from sqlalchemy import Executable, bindparam, or_, select, update

from app.problems import Problem
from app.store import blobs
from app.store.database import Database
from app.store.jobs import Job
from app.store.records import UNFINISHED, new_id
from app.store.schema import jobs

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

    def claim(self, only_quick: bool) -> Job | None:
        """Take the oldest queued job."""
        now = time.time()
        running = {"status": "running", "stage": "starting", "started_at": now, "owner": new_id()}
        lease = {"lease_until": now + self._lease_seconds, "only_quick": only_quick}
        return self._run(_CLAIM, running | lease)

    def renew(self, job: Job, fraction: float, stage: str) -> Job | None:
        """Record progress and extend the lease."""
        lease_until = time.time() + self._lease_seconds
        return self._change(job, {"fraction": fraction, "stage": stage, "lease_until": lease_until})

    def succeed(self, job: Job, result: IO[bytes], hidden: IO[bytes], versions: dict[str, str]) -> Job | None:
        succeeded = _ended("succeeded") | {"fraction": 1, "versions": versions}
        return self._change(job, succeeded, result=result, hidden=hidden)

    def fail(self, job: Job, problem: Problem) -> Job | None:
        return self._change(job, _ended("failed") | {"error": problem.model_dump()})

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
        with self._database.writing() as connection:
            connection.execute(update(jobs).where(abandoned, spent), failed)
            connection.execute(update(jobs).where(abandoned, ~spent), _REQUEUED)

    def _change(self, job: Job, values: Mapping[str, Any], **documents: IO[bytes]) -> Job | None:
        return self._run(_CHANGE_OWN, {"job": job.id, "run": job.owner, **values}, **documents)

    def _run(self, statement: Executable, values: Mapping[str, Any], **documents: IO[bytes]) -> Job | None:
        with self._database.writing() as connection:
            row = connection.execute(statement, values).first()
            if row is None:
                return None
            for name, content in documents.items():
                blobs.write(connection, row.id, name, content)
        return Job._make(row)


def _ended(status: str) -> dict[str, Any]:
    return {**_UNOWNED, "status": status, "stage": status, "finished_at": time.time()}
