"""What passes between the service and a process that it supervises."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from app.content import Content
from app.problems import Problem
from solvers.core.limits import Size
from solvers.core.progress import Monitor


@dataclass(frozen=True, kw_only=True)
class Work:
    seconds: float
    spent_seconds: float = 0  # By the job, before this work.
    memory_mb: float
    # A process that has grown past this is replaced afterwards, to give the memory back.
    kept_mb: float = 1500


@dataclass(frozen=True, kw_only=True)
class Order(Work):
    """All that a run needs, so that a worker touches no database."""

    job: str
    kind: str
    # The request as "request" or, pickled, as "data"; datasets by id; results as "ID.result" and "ID.hidden";
    # what a sweep varies as "base"; and the "units" of all parts, when these are to be joined.
    files: dict[str, Content]
    datasets: dict[str, tuple[str, str | None, str | None]]  # The format, charset and sheet of each.
    results: dict[str, str]  # The kind of each.
    parent: str | None
    sizes: dict[Size, int]
    spool: Path  # Where to put a result that is too long to hold.
    may_divide: bool = False
    is_remote: bool = False
    part: range | None = None
    part_seconds: float = 0  # After these, a part ends with the unit at hand.


@dataclass(frozen=True, kw_only=True)
class Call(Work):
    """Asks a helper for `function(archive, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Solved(NamedTuple):
    shown: Content
    hidden: Content
    versions: dict[str, str]
    figures: dict[str, Any]


class Divided(NamedTuple):
    """The job should be done in parts, and has so many units."""

    unit_count: int


class PartDone(NamedTuple):
    units: Content  # A line of JSON for each.
    unit_count: int
    seconds: float


class Returned(NamedTuple):
    value: Any


class Failed(NamedTuple):
    problem: Problem
    traceback: str | None = None  # For the log alone.


class Crashed(NamedTuple):
    """The worker was lost. That may be no fault of the job's, so it is tried again."""

    cause: str


@dataclass(frozen=True)
class Stopped:
    """The run was given up on request."""


Outcome = Solved | Divided | PartDone | Returned | Failed | Crashed | Stopped


class Runner(Protocol):
    """Runs one order at a time, on this machine or on a cluster."""

    def prepare(self, seconds: float) -> bool:
        """Get ready for an order, for at most so long, and return whether one can be taken now."""

    def is_alive(self) -> bool: ...

    def run(self, order: Order, monitor: Monitor, should_stop: Callable[[], bool]) -> Outcome: ...

    def close(self) -> None: ...
