"""Opens the database that the settings name."""

from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from app.problems import ServiceError, StartError
from app.store import postgres, sqlite
from app.store.database import Database


def open_database(url: str | None, data_dir: Path) -> Database:
    """Return it, migrated, or raise `StartError`."""
    address = _address(url, data_dir)
    database = sqlite.Sqlite(address) if _is_sqlite(address) else Database(postgres.engine(address))
    try:
        database.write(sqlite.prepare if _is_sqlite(address) else postgres.prepare)
    except BaseException as error:
        database.close()
        if isinstance(error, ServiceError | DBAPIError):
            cause = error.__cause__ if isinstance(error, ServiceError) else error
            raise StartError(f"The database cannot be opened: {getattr(cause, 'orig', error)}") from None
        raise
    return database


def open_to_read(url: str | None, data_dir: Path) -> Database:
    """Return the database of a service that is running."""
    address = _address(url, data_dir)
    return Database((sqlite if _is_sqlite(address) else postgres).engine(address))


def _address(url: str | None, data_dir: Path) -> URL:
    try:
        return make_url(url) if url else URL.create("sqlite", database=str(data_dir / "snell.db"))
    except ArgumentError:
        raise StartError("SNELL_DATABASE_URL should look like postgresql://user@host/name.") from None


def _is_sqlite(address: URL) -> bool:
    return address.get_backend_name() == "sqlite"
