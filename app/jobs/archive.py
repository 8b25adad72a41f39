"""The stored jobs and datasets, as those who only read them see them."""

import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import orjson

from app.jobs.excerpts import load_excerpt
from app.kinds import RESULT_TYPES, SWEEP
from app.problems import NotFoundError, ServiceError
from app.settings import MEGABYTE, Settings
from app.store.database import Database
from app.store.datasets import DatasetStore
from app.store.jobs import Job, JobStore
from solvers.core.result import Result

# More would keep `act` quick on more jobs, in more memory.
_LOADED_BYTES, _LOADED_RESULTS = 256 * MEGABYTE, 16
_FORGET_SECONDS = 2


class _Loaded(NamedTuple):
    result: Result
    only_to_act: bool
    size: int  # As it is stored.


class Archive:
    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.jobs = JobStore(database)
        self.datasets = DatasetStore(database)
        self._loaded: dict[str, _Loaded] = {}  # The one used last comes last.
        self._loading = threading.Lock()

    def request(self, job: Job) -> Any:
        return orjson.loads(self.jobs.document(job.id, "request"))

    def base(self, job: Job) -> tuple[str, Any]:
        """Return the kind and the request that a what-if changes: for a sweep, those that it varies."""
        if job.kind != SWEEP:
            return job.kind, self.request(job)
        kind, request = orjson.loads(self.jobs.document(job.id, "base"))
        return kind, request

    def excerpt(self, job: Job) -> Any:
        """Return a job's request, in which the later items of a long list may be None."""
        with suppress(NotFoundError):  # Only a large request has an excerpt.
            return load_excerpt(self.jobs.document(job.id, "excerpt"))
        return self.request(job)

    def result(self, job: Job, only_to_act: bool = False) -> Result:
        """Return a job's typed result. The last few stay loaded."""
        if job.status != "succeeded":
            raise ServiceError(409, f"The job has no result: its status is {job.status}.")
        with self._loading:
            loaded = self._loaded.pop(job.id, None)
            if loaded is None or loaded.only_to_act > only_to_act:
                size = self.jobs.size(job.id, "result", "hidden")
                self._make_room(size)
                shown, hidden = self.jobs.open(job.id, "result"), self.jobs.document(job.id, "hidden")
                loaded = _Loaded(
                    RESULT_TYPES[job.kind].load_from(shown, hidden, only_to_act), only_to_act, size
                )
            self._loaded[job.id] = loaded
        return loaded.result

    def forget_deleted(self) -> None:
        """Run for ever, and drop each loaded result once its job has gone, on whichever replica."""
        while True:
            time.sleep(_FORGET_SECONDS)
            with suppress(ServiceError):
                ids = list(self._loaded)
                for id in set(ids).difference(self.jobs.progress(ids) if ids else ()):
                    with self._loading:
                        self._loaded.pop(id, None)

    def _make_room(self, size: int) -> None:
        while self._loaded and (
            len(self._loaded) >= _LOADED_RESULTS
            or size + sum(loaded.size for loaded in self._loaded.values()) > _LOADED_BYTES
        ):
            del self._loaded[next(iter(self._loaded))]
