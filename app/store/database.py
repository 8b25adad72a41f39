"""A database: its transactions, its migrations, and its faults in the service's own terms."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import orjson
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as NoFreeConnection

from app.problems import DiskFullError, StartError, UnavailableError

Value = TypeVar("Value")

ENGINE_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "json_serializer": lambda value: orjson.dumps(value).decode(),
    "json_deserializer": orjson.loads,
}
# SQLite reports a quota or a file size limit as a failed write.
_SQLITE_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRES_FULL = "53100"


class Write(Protocol):
    def __call__(self, change: Callable[[Connection], Value], size: int = 0) -> Value:
        """Make a change that adds `size` bytes of content. It may be called again after a rollback."""


class Database:
    """As it stands, this serves a database with many writers, and any that is only read."""

    is_shared = True

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with service_errors(), self._engine.connect() as connection:
            yield connection

    def write(self, change: Callable[[Connection], Value], size: int = 0) -> Value:
        """Run a transaction, which is durable once this returns."""
        with self.steps() as step:
            return step(change)

    @contextmanager
    def steps(self) -> Iterator[Write]:
        """Make a long write. Where writers must take turns, each step commits by itself."""
        with service_errors(), self._engine.begin() as connection:
            yield lambda change, size=0: change(connection)

    def is_full(self) -> bool:
        return False

    def reclaim(self) -> None:
        """Give the room that a deletion has freed back to the disk now, if it is needed."""

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def service_errors() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, NoFreeConnection) as error:
        cause = getattr(error, "orig", None)
        if (
            getattr(cause, "sqlite_errorcode", 0) in _SQLITE_FULL
            or getattr(cause, "sqlstate", 0) == _POSTGRES_FULL
        ):
            raise DiskFullError from error
        if isinstance(error, OperationalError | NoFreeConnection):
            raise UnavailableError from error
        raise


def migrate(connection: Connection) -> None:
    config = Config()
    config.set_main_option("script_location", "app.store:migrations")
    config.attributes["connection"] = connection
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise StartError(f"The database comes from a later release: upgrade Snell. ({error})") from None
