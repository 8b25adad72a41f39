"""Stored jobs: adding, finding and removing them. `queue` moves them through their life."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, insert, select
from sqlalchemy.exc import IntegrityError

from app.content import Content
from app.problems import ServiceError
from app.store import blobs
from app.store.records import UNFINISHED, Records
from app.store.schema import datasets, jobs

Status = Literal["queued", "running", "succeeded", "failed", "canceled"]

_INSERT = insert(jobs).returning(jobs)
_FRESH = {"status": "queued", "stage": "queued", "starts": 0, "fraction": 0}
_QUEUED = select(func.count()).where(jobs.c.status == "queued")
_UNFINISHED = select(jobs.c.status, func.count()).where(jobs.c.status.in_(UNFINISHED)).group_by(jobs.c.status)
_PROGRESS = select(*jobs.c["id", "status", "fraction", "stage"]).where(jobs.c.id.in_(bindparam("ids")))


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
    name: str | None
    figures: dict[str, Any] | None

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED


class JobStore(Records[Job]):
    table = jobs
    noun = "job"
    record = Job
    ages_from = "finished_at"

    def add(self, documents: Mapping[str, Content], max_queue: int, fields: Mapping[str, Any]) -> Job:
        """Queue a job durably. If a rival has just stored its idempotency key, return the rival's job."""

        def queue(connection: Connection) -> Any:
            if connection.execute(_QUEUED).scalar_one() >= max_queue:
                detail = f"The queue is full ({max_queue:,} jobs; SNELL_MAX_QUEUE). Try again shortly."
                raise ServiceError(429, detail)
            _hold(connection, fields["inputs"])
            return connection.execute(_INSERT, {**fields, **_FRESH, "created_at": time.time()}).one()

        try:
            return self._add(fields["id"], documents, queue)
        except IntegrityError:
            if rival := self.with_key(fields["idempotency_key"]):
                return rival
            raise

    def with_key(self, idempotency_key: str | None) -> Job | None:
        if idempotency_key is None:
            return None
        with self._database.reading() as connection:
            row = connection.execute(select(jobs).filter_by(idempotency_key=idempotency_key)).first()
        return Job._make(row) if row else None

    def matching(
        self, status: str | None = None, kind: str | None = None, name: str | None = None
    ) -> list[ColumnElement[bool]]:
        """Return the conditions for `page`. Any part of a name will do, in any case."""
        equal = [jobs.c[field] == value for field, value in {"status": status, "kind": kind}.items() if value]
        return [*equal, jobs.c.name.icontains(name, autoescape=True)] if name else equal

    def document(self, id: str, name: str) -> bytes:
        return self.open(id, name).read()

    def document_names(self, id: str) -> Sequence[str]:
        return blobs.names(self._database, id)

    def size(self, id: str, *names: str) -> int:
        return blobs.size(self._database, id, names)

    def progress(self, ids: Sequence[str]) -> dict[str, tuple[Any, ...]]:
        """Return the status, fraction and stage of each of these jobs that exists."""
        with self._database.reading() as connection:
            return {row[0]: row[1:] for row in connection.execute(_PROGRESS, {"ids": ids}).all()}

    def unfinished(self) -> dict[str, int]:
        with self._database.reading() as connection:
            return dict.fromkeys(UNFINISHED, 0) | dict(connection.execute(_UNFINISHED).tuples().all())


def _hold(connection: Connection, inputs: dict[str, list[str]]) -> None:
    """Keep a job's inputs from being deleted until it is committed; from then on they count as in use."""
    for table in (datasets, jobs):
        if ids := inputs.get(table.name):
            held = connection.scalars(
                select(table.c.id).where(table.c.id.in_(ids)).with_for_update(read=True)
            )
            if set(held) != set(ids):
                raise ServiceError(409, "A dataset or job that the request refers to has just been deleted.")
