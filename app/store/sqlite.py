"""SQLite, which one service owns.

It has one writer at a time, so one thread makes all changes. Those that wait together share a commit,
and with it the wait for the disk.
"""

import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from app.problems import DiskFullError, StartError
from app.store.blobs import PART_BYTES
from app.store.database import ENGINE_OPTIONS, Database, Value, Write, migrate, service_errors
from app.store.reserve import Reserve

_PRAGMAS = (
    "auto_vacuum = FULL",  # A deleted job gives its space back.
    "journal_mode = WAL",
    "synchronous = FULL",  # A commit outlives a power cut.
    f"journal_size_limit = {2 * PART_BYTES}",
    "secure_delete = FAST",
)
# While changes come thick and fast, a commit waits for company: as long as the last one took, up to this.
# A lone client is never kept waiting.
_LONGEST_GATHERING_SECONDS = 0.004
# A part needs room in transit, in the log and in the database.
_LEAST_FREE_BYTES = 3 * PART_BYTES


def engine(address: URL) -> Engine:
    engine = create_engine(address, pool_size=16, max_overflow=-1, pool_use_lifo=True, **ENGINE_OPTIONS)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        is_new = connection.execute("PRAGMA page_count").fetchone() == (0,)
        # Setting auto_vacuum takes the write lock, and only a new file needs it.
        for pragma in _PRAGMAS[0 if is_new else 1 :]:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def prepare(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")  # Python's driver opens no transaction for schema changes.
    migrate(connection)


class _Change(NamedTuple):
    make: Callable[[Connection], Any]
    size: int
    outcome: Future[Any]


class Sqlite(Database):
    is_shared = False

    def __init__(self, address: URL) -> None:
        self._sole_service = _lock_file(address)
        super().__init__(engine(address))
        self._reserve = Reserve(Path(f"{address.database}.reserve"))
        self._changes: queue.SimpleQueue[_Change | None] = queue.SimpleQueue()
        self._connection: Connection | None = None
        self._writer = threading.Thread(target=self._write_all, daemon=True)
        self._writer.start()

    def write(self, change: Callable[[Connection], Value], size: int = 0) -> Value:
        outcome: Future[Value] = Future()
        self._changes.put(_Change(change, size, outcome))
        return outcome.result()

    @contextmanager
    def steps(self) -> Iterator[Write]:
        yield self.write

    def is_full(self) -> bool:
        return self._reserve.free_bytes() < _LEAST_FREE_BYTES

    def reclaim(self) -> None:
        if self.is_full():
            self._empty_log()

    def close(self) -> None:
        self._changes.put(None)
        self._writer.join()
        if self._connection:
            self._connection.close()
        super().close()
        self._sole_service.release()

    def _write_all(self) -> None:
        gathering_seconds = 0.0
        while change := self._changes.get():
            if gathering_seconds:
                time.sleep(gathering_seconds)
            started = time.perf_counter()
            group = [change]
            while not self._changes.empty() and (change := self._changes.get()):
                if sum(member.size for member in group) + change.size > PART_BYTES:
                    self._settle(group)
                    group = []
                group.append(change)
            self._settle(group)
            is_busy = sum(member.size > 0 for member in group) > 1
            gathering_seconds = is_busy * min(time.perf_counter() - started, _LONGEST_GATHERING_SECONDS)
            if change is None:
                return

    def _settle(self, group: Sequence[_Change]) -> None:
        try:
            values = self._commit_with_room(group)
        except Exception as error:
            if len(group) == 1:
                return group[0].outcome.set_exception(error)
            for change in group:  # Only the one at fault fails.
                self._settle([change])
        else:
            for change, value in zip(group, values, strict=True):
                change.outcome.set_result(value)
        return None

    def _commit_with_room(self, group: Sequence[_Change]) -> list[Any]:
        """Only changes that add no content may use the reserve."""
        adds_content = any(change.size for change in group)
        try:
            if adds_content and not self._reserve.fill():
                raise DiskFullError
            return self._commit(group)
        except DiskFullError:
            self._reserve.release()
            try:
                self._empty_log()
                if adds_content and not self._reserve.fill():
                    raise
                return self._commit(group)
            finally:
                self._empty_log()
                self._reserve.fill()

    def _commit(self, group: Sequence[_Change]) -> list[Any]:
        with service_errors():
            connection = self._connection = self._connection or self._engine.connect()
            try:
                values = [change.make(connection) for change in group]
                connection.commit()
            except BaseException:
                connection.rollback()
                raise
        return values

    def _empty_log(self) -> None:
        """Only at a checkpoint does the database shrink, or a failed write give its room back."""
        with suppress(DBAPIError), self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _lock_file(address: URL) -> FileLock:
    if address.database in (None, "", ":memory:"):
        raise StartError("SNELL_DATABASE_URL should name a file, so that jobs outlive the service.")
    lock = FileLock(f"{address.database}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StartError(
            f"Another Snell service is using {address.database}. "
            "Stop it, choose another SNELL_DATA_DIR, or share a PostgreSQL database."
        ) from None
    return lock
