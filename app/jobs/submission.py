"""Turns a request's JSON into a stored job."""

import hashlib
from dataclasses import dataclass
from typing import Any

import orjson

from app.jobs.excerpts import dump_excerpt
from app.jobs.execution import versions
from app.jobs.references import resolve
from app.kinds import KINDS, Kind
from app.problems import ServiceError
from app.settings import MEGABYTE, Settings
from app.store.datasets import DatasetStore
from app.store.jobs import Document, Job, JobStore
from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.core.spec import DatasetReference, Reference, Request

_LARGE_REQUEST_BYTES = 4 * MEGABYTE  # Below this, reading a request whole is cheaper than keeping an excerpt.


@dataclass(frozen=True)
class Submission:
    kind: Kind
    body: Any
    time_limit: float | None = None
    idempotency_key: str | None = None
    parent: str | None = None

    def fingerprint(self) -> str | None:
        """Tell a repeat from another request under the same key, whatever its spacing and order."""
        if self.idempotency_key is None:
            return None
        content = orjson.dumps([self.kind.name, self.parent, self.body], option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(content).hexdigest()


def store(
    submission: Submission, settings: Settings, jobs: JobStore, datasets: DatasetStore
) -> tuple[Job, dict[str, Any] | None]:
    """Return the job and, unless that is too large to keep at hand, the data of its request."""
    fingerprint = submission.fingerprint()
    job, data = jobs.with_key(submission.idempotency_key), None
    if job is None:
        with limited(settings.sizes):
            request: Request = submission.kind.task.request_type.parse(submission.body)
        data = request.model_dump()
        documents: dict[Document, bytes] = {"request": to_json(data)}
        if len(documents["request"]) > _LARGE_REQUEST_BYTES:
            documents["excerpt"], data = dump_excerpt(data), None
        job = jobs.add(
            documents,
            settings.max_queue,
            kind=submission.kind.name,
            is_quick=request.is_quick(),
            inputs=_inputs(request, submission.kind, jobs, datasets),
            parent=submission.parent,
            time_limit=submission.time_limit,
            idempotency_key=submission.idempotency_key,
            fingerprint=fingerprint,
            versions=versions(),
        )
    if job.fingerprint != fingerprint:
        raise ServiceError(422, "This Idempotency-Key was used with another request. Choose a new key.")
    return job, data


def _inputs(request: Request, kind: Kind, jobs: JobStore, datasets: DatasetStore) -> dict[str, list[str]]:
    """List the stored data that a request refers to, checking that it is there."""
    inputs: dict[str, list[str]] = {}

    def note(reference: Reference) -> Reference:
        try:
            if isinstance(reference, DatasetReference):
                inputs.setdefault("datasets", []).append(datasets.get(reference.dataset).id)
            elif KINDS[(job := jobs.get(reference.job)).kind].family != kind.family:
                raise InputError(f"That job's kind is {job.kind}. Name one from /v1/{kind.family}.")
            elif job.status == "succeeded":
                inputs.setdefault("jobs", []).append(job.id)
            else:
                raise InputError(f"That job's status is {job.status}. Name one that succeeded.")
        except ServiceError as error:
            raise InputError(error.problem.detail) from None
        return reference

    resolve(request, note)
    return inputs
