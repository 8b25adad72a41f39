"""Turns a request's JSON into a job that is ready to store."""

import hashlib
import pickle
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from app.content import MOST_HELD, Content, spooled
from app.jobs.archive import Archive
from app.jobs.excerpts import dump_excerpt
from app.jobs.execution import versions
from app.jobs.parsing import parse
from app.jobs.references import resolve
from app.jobs.stored_inputs import note_input, sweep_inputs
from app.kinds import KINDS, SWEEP
from app.problems import ServiceError
from app.store.jobs import Job
from solvers.core.arrays import to_json
from solvers.core.limits import limited
from solvers.core.spec import Request
from solvers.sweeps.pointers import Base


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
    kind, body, parent_id = submission.kind or "", parse(submission.body, archive.settings), submission.parent
    if parent_id:
        parent = archive.jobs.get(parent_id)
        base_kind, base = archive.base(parent)
        parent_id = parent.parent if parent.kind == SWEEP else parent.id
        if kind != SWEEP:
            kind, body = base_kind, Base(KINDS[base_kind].task.request_type, base).patched(body)
    fingerprint = _fingerprint(submission, kind, body)
    if earlier := archive.jobs.with_key(submission.idempotency_key):
        return repeated(earlier, fingerprint)
    documents = {}
    with limited(archive.settings.sizes):
        if kind == SWEEP:
            data, is_quick, inputs = (
                body,
                False,
                sweep_inputs(archive, folder, KINDS[base_kind], base, body, parent_id),
            )
            documents["base"] = spooled([to_json([base_kind, base])], folder / "base")
        else:
            request: Request = KINDS[kind].task.request_type.parse(body)
            del body
            data, is_quick, inputs = request.model_dump(), request.is_quick(), {}
            resolve(request, partial(note_input, archive, KINDS[kind], inputs))
    documents["request"] = spooled([stored := to_json(data)], folder / "request")
    is_large = len(stored) > MOST_HELD
    if is_large:
        documents["excerpt"] = spooled([dump_excerpt(data)], folder / "excerpt")
    fields = {name: value for name, value in vars(submission).items() if name != "body"} | {
        "kind": kind,
        "parent": parent_id,
        "is_quick": is_quick,
        "inputs": inputs,
        "fingerprint": fingerprint,
        "versions": versions(),
    }
    return NewJob(fields, documents, None if is_large else pickle.dumps(data))


def repeated(job: Job, fingerprint: str | None) -> Job:
    if job.fingerprint != fingerprint:
        raise ServiceError(422, "This Idempotency-Key was used with another request. Choose a new key.")
    return job


def _fingerprint(submission: Submission, kind: str, body: Any) -> str | None:
    """Tell a repeat from another request under the same key, whatever its spacing and order."""
    if submission.idempotency_key is None:
        return None
    content = orjson.dumps([kind, submission.parent, body], option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(content).hexdigest()
