"""PostgreSQL, which replicas share."""

from sqlalchemy import URL, Connection, Engine, create_engine, func, select

from app.problems import StartError
from app.store.database import ENGINE_OPTIONS, migrate

_MIGRATION_LOCK = 0x536E656C6C


def engine(address: URL) -> Engine:
    if address.get_backend_name() not in ("postgres", "postgresql"):
        raise StartError("SNELL_DATABASE_URL should name a SQLite or a PostgreSQL database.")
    try:
        return create_engine(
            address.set(drivername="postgresql+psycopg"),
            pool_size=10,
            pool_pre_ping=True,
            connect_args={"connect_timeout": 5, "client_encoding": "utf8"},
            **ENGINE_OPTIONS,
        )
    except ImportError:
        raise StartError('PostgreSQL needs the `postgres` extra: pip install ".[postgres]"') from None


def prepare(connection: Connection) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
    if encoding != "UTF8":
        raise StartError(
            f"The database's encoding is {encoding}, and Snell needs UTF8. "
            "Create one with `createdb --encoding UTF8 --template template0`."
        )
    connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    migrate(connection)
