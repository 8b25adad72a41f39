"""Turns a request's JSON into a job that is ready to store."""

import hashlib
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from app.content import MOST_HELD, Content, spooled
from app.jobs.archive import Archive
from app.jobs.excerpts import dump_excerpt
from app.jobs.execution import versions
from app.jobs.parsing import parse
from app.jobs.patches import merge
from app.jobs.references import resolve
from app.kinds import KINDS, Kind
from app.problems import NotFoundError, ServiceError
from app.store.jobs import Job
from solvers.core.arrays import to_json
from solvers.core.errors import InputError
from solvers.core.limits import limited
from solvers.core.spec import DatasetReference, Reference, Request


@dataclass(frozen=True)
class Submission:
    id: str
    kind: str | None  # None for a what-if, whose body is a patch to its parent's request.
    body: Content
    parent: str | None = None
    name: str | None = None
    time_limit: float | None = None
    idempotency_key: str | None = None


class NewJob(NamedTuple):
    fields: dict[str, Any]
    documents: dict[str, Content]
    data: bytes | None  # A small request as it was validated, which a worker loads sooner than its JSON.


def prepare(archive: Archive, folder: Path, submission: Submission) -> NewJob | Job:
    """Validate a submission, or return the job that it repeats. Long documents go into the folder."""
    kind, body = _request(archive, submission)
    fingerprint = _fingerprint(submission, kind, body)
    if earlier := archive.jobs.with_key(submission.idempotency_key):
        return repeated(earlier, fingerprint)
    with limited(archive.settings.sizes):
        request: Request = kind.task.request_type.parse(body)
    del body
    data = request.model_dump()
    documents = {"request": spooled([stored := to_json(data)], folder / "request")}
    is_large = len(stored) > MOST_HELD
    if is_large:
        documents["excerpt"] = spooled([dump_excerpt(data)], folder / "excerpt")
    fields = {name: value for name, value in vars(submission).items() if name != "body"} | {
        "kind": kind.name,
        "is_quick": request.is_quick(),
        "inputs": _inputs(request, kind, archive),
        "fingerprint": fingerprint,
        "versions": versions(),
    }
    return NewJob(fields, documents, None if is_large else pickle.dumps(data))


def repeated(job: Job, fingerprint: str | None) -> Job:
    if job.fingerprint != fingerprint:
        raise ServiceError(422, "This Idempotency-Key was used with another request. Choose a new key.")
    return job


def _request(archive: Archive, submission: Submission) -> tuple[Kind, Any]:
    body = parse(submission.body, archive.settings)
    if submission.kind:
        return KINDS[submission.kind], body
    parent = archive.jobs.get(submission.parent or "")
    request_type = KINDS[parent.kind].task.request_type
    return KINDS[parent.kind], request_type.amended(
        merge(archive.request(parent), body, [request_type]), body
    )


def _fingerprint(submission: Submission, kind: Kind, body: Any) -> str | None:
    """Tell a repeat from another request under the same key, whatever its spacing and order."""
    if submission.idempotency_key is None:
        return None
    content = orjson.dumps([kind.name, submission.parent, body], option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(content).hexdigest()


def _inputs(request: Request, kind: Kind, archive: Archive) -> dict[str, list[str]]:
    """List the stored data that a request refers to, checking that it is there."""
    inputs: dict[str, list[str]] = {}

    def note(reference: Reference) -> Reference:
        try:
            if isinstance(reference, DatasetReference):
                inputs.setdefault("datasets", []).append(archive.datasets.get(reference.dataset).id)
            elif KINDS[(job := archive.jobs.get(reference.job)).kind].family != kind.family:
                raise InputError(f"That job's kind is {job.kind}. Name one from /v1/{kind.family}.")
            elif job.status == "succeeded":
                inputs.setdefault("jobs", []).append(job.id)
            else:
                raise InputError(f"That job's status is {job.status}. Name one that succeeded.")
        except NotFoundError as error:
            raise InputError(error.problem.detail) from None
        return reference

    resolve(request, note)
    return inputs
