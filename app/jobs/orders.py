"""What passes between the service and a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import orjson

from app.problems import Problem
from app.tables.files import TableFile
from solvers.core.limits import Size
from solvers.core.progress import Monitor


class StoredResult(NamedTuple):
    kind: str
    shown: bytes
    hidden: bytes


@dataclass(frozen=True)
class Order:
    """All that a run needs, so that a worker touches no database."""

    kind: str
    request: bytes | dict[str, Any]  # The stored JSON, or the data and arrays that it was written from.
    datasets: dict[str, TableFile]
    results: dict[str, StoredResult]
    parent: StoredResult | None
    sizes: dict[Size, int]
    seconds: float
    memory_mb: float
    # Where to put a result that is too long to hold, if the worker shares the service's disk.
    spool: Path | None = None

    def request_data(self) -> Any:
        return orjson.loads(self.request) if isinstance(self.request, bytes) else self.request


class Solved(NamedTuple):
    shown: bytes | Path
    hidden: bytes
    versions: dict[str, str]


class Failed(NamedTuple):
    problem: Problem
    traceback: str | None = None  # For the log alone.


class Crashed(NamedTuple):
    """The worker was lost. That may be no fault of the job's, so it is tried again."""

    cause: str


@dataclass(frozen=True)
class Stopped:
    """The run was given up on request."""


Outcome = Solved | Failed | Crashed | Stopped


class Runner(Protocol):
    """Runs one order at a time, on this machine or on a cluster."""

    def prepare(self) -> bool:
        """Get ready for an order, and return whether one can be taken now."""

    def is_alive(self) -> bool: ...

    def run(self, order: Order, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome: ...

    def close(self) -> None: ...
