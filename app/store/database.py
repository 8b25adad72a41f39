"""Opens SQLite or PostgreSQL, migrates it, and hands out transactions."""

import errno
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from app.problems import Problem, StartError
from app.store import blobs

DISK_FULL = Problem.of(507, "The service's disk is full. Delete jobs or datasets, or give it more room.")
_MIGRATION_LOCK = 0x536E656C6C
_POSTGRES_DISK_FULL = "53100"
_SQLITE_PRAGMAS = (
    "auto_vacuum = FULL",  # A deleted job gives its space back.
    "journal_mode = WAL",
    "synchronous = FULL",  # A commit outlives a power cut.
    "journal_size_limit = 67108864",
    "secure_delete = FAST",
)


class _FairLock:
    """Where threads queue for SQLite's single writer. Its own wait would sleep in coarse steps."""

    def __init__(self) -> None:
        self._writing = threading.Lock()
        self._next = threading.Lock()  # Whoever waits holds this, so the last writer cannot jump back in.

    def __enter__(self) -> None:
        with self._next:
            self._writing.acquire()

    def __exit__(self, *error: object) -> None:
        self._writing.release()

    def rejoin(self) -> None:
        self.__exit__()
        self.__enter__()


class Database:
    def __init__(self, url: str | None, data_dir: Path) -> None:
        try:
            address = make_url(url) if url else URL.create("sqlite", database=str(data_dir / "snell.db"))
        except ArgumentError:
            raise StartError("SNELL_DATABASE_URL should look like postgresql://user@host/name.") from None
        self.is_shared = address.get_backend_name() != "sqlite"
        self._sole_service = None if self.is_shared else _lock_file(address)
        self._write_lock = None if self.is_shared else _FairLock()
        self._engine = _postgres(address) if self.is_shared else _sqlite(address)
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Run a transaction, which is durable once the block has ended."""
        with self._write_lock or nullcontext(), self._engine.connect() as connection:
            yield connection
            connection.commit()

    def give_way(self, connection: Connection) -> None:
        """In a long write to SQLite, commit so far and let another writer in. PostgreSQL's need not wait."""
        if self._write_lock:
            connection.commit()
            self._write_lock.rejoin()

    def remove_leftovers(self, *owners: str) -> None:
        """Remove the blobs of writes that gave way and never ended: by default, all that a crash left."""
        if self._write_lock:
            with self.writing() as connection:
                blobs.remove(connection, owners or blobs.unowned(connection), self.give_way)

    def is_reachable(self) -> bool:
        try:
            with self.reading() as connection:
                connection.execute(select(1))
        except DBAPIError:
            return False
        return True

    def close(self) -> None:
        self._engine.dispose()
        if self._sole_service:
            self._sole_service.release()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "app.store:migrations")
        try:
            with self.writing() as connection:
                if self.is_shared:
                    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
                else:
                    connection.exec_driver_sql("BEGIN")  # Python's driver opens none for schema changes.
                config.attributes["connection"] = connection
                command.upgrade(config, "head")
        except CommandError as error:
            raise StartError(f"The database comes from a later release: upgrade Snell. ({error})") from None
        except DBAPIError as error:
            raise StartError(f"The database cannot be opened: {error.orig}") from None


def is_disk_full(error: Exception) -> bool:
    if not isinstance(error, DBAPIError):
        return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    # SQLite reports a quota or a file size limit as a failed write.
    full = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
    return (
        getattr(error.orig, "sqlite_errorcode", None) in full
        or getattr(error.orig, "sqlstate", None) == _POSTGRES_DISK_FULL
    )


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


def _sqlite(address: URL) -> Engine:
    engine = create_engine(address, pool_size=16, max_overflow=-1, pool_use_lifo=True, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, record: object) -> None:
        is_new = connection.execute("PRAGMA page_count").fetchone() == (0,)
        # Setting auto_vacuum takes the write lock, and only a new file needs it.
        for pragma in _SQLITE_PRAGMAS[0 if is_new else 1 :]:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres(address: URL) -> Engine:
    if address.get_backend_name() not in ("postgres", "postgresql"):
        raise StartError("SNELL_DATABASE_URL should name a SQLite or a PostgreSQL database.")
    try:
        return create_engine(
            address.set(drivername="postgresql+psycopg"),
            pool_size=10,
            pool_pre_ping=True,
            hide_parameters=True,
            connect_args={"connect_timeout": 5},
        )
    except ImportError:
        raise StartError('PostgreSQL needs the `postgres` extra: pip install ".[postgres]"') from None
