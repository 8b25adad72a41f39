"""Stored jobs: adding, finding and removing them. `queue` moves them through their life."""

import time
from collections.abc import Mapping
from io import BytesIO
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, func, insert, select
from sqlalchemy.exc import IntegrityError

from app.problems import ServiceError
from app.store import blobs
from app.store.records import UNFINISHED, Records, new_id
from app.store.schema import datasets, jobs

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]
Document = Literal["request", "excerpt", "result", "hidden"]

_INSERT = insert(jobs).returning(jobs)
_QUEUED = select(func.count()).where(jobs.c.status == "queued")


class Job(NamedTuple):
    number: int
    id: str
    kind: str
    status: Status
    is_quick: bool
    parent: str | None
    idempotency_key: str | None
    fingerprint: str | None
    time_limit: float | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    starts: int
    owner: str | None
    lease_until: float | None
    fraction: float
    stage: str
    inputs: dict[str, list[str]]  # The ids of the "datasets" and "jobs" that the request refers to.
    error: dict[str, Any] | None
    versions: dict[str, str]

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED


class JobStore(Records[Job]):
    table = jobs
    noun = "job"
    record = Job
    ages_from = "finished_at"

    def add(self, documents: Mapping[Document, bytes], max_queue: int, **fields: Any) -> Job:
        """Queue a job durably. If a rival has just stored its idempotency key, return the rival's job."""
        fresh = {"id": new_id(), "created_at": time.time(), "status": "queued", "stage": "queued"}
        try:
            with self._database.writing() as connection:
                if connection.execute(_QUEUED).scalar_one() >= max_queue:
                    detail = f"The queue is full ({max_queue:,} jobs; SNELL_MAX_QUEUE). Try again shortly."
                    raise ServiceError(429, detail, {"Retry-After": "5"})
                _hold(connection, fields["inputs"])
                job = Job._make(
                    connection.execute(_INSERT, fields | fresh | {"starts": 0, "fraction": 0}).one()
                )
                for name, content in documents.items():
                    blobs.write(connection, job.id, name, BytesIO(content))
        except IntegrityError:
            if rival := self.with_key(fields["idempotency_key"]):
                return rival
            raise
        return job

    def with_key(self, idempotency_key: str | None) -> Job | None:
        if idempotency_key is None:
            return None
        with self._database.reading() as connection:
            row = connection.execute(select(jobs).filter_by(idempotency_key=idempotency_key)).first()
        return Job._make(row) if row else None

    def document(self, id: str, name: Document) -> bytes:
        whole = BytesIO()  # It grows in place, where joining the parts would hold them twice.
        whole.writelines(self.parts(id, name))
        return whole.getvalue()

    def count(self, status: Status) -> int:
        with self._database.reading() as connection:
            return connection.execute(select(func.count()).where(jobs.c.status == status)).scalar_one()


def _hold(connection: Connection, inputs: dict[str, list[str]]) -> None:
    """Keep a job's inputs from being deleted until it is committed; from then on they count as in use."""
    for table in (datasets, jobs):
        if ids := inputs.get(table.name):
            held = connection.scalars(
                select(table.c.id).where(table.c.id.in_(ids)).with_for_update(read=True)
            )
            if set(held) != set(ids):
                raise ServiceError(409, "A dataset or job that the request refers to has just been deleted.")
