"""Requests, results and uploaded files, kept in the database in parts.

So they commit together with the row that owns them, and replicas need no shared disk.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import IO

from sqlalchemy import Connection, bindparam, delete, insert, select

from app.store.schema import blobs

_PART_BYTES = 4 * 2**20
_INSERT = insert(blobs)
_READ = select(blobs.c.data).where(*(blobs.c[name] == bindparam(name) for name in ("owner", "name", "part")))


def write(connection: Connection, owner: str, name: str, source: IO[bytes]) -> None:
    """Store a stream. Its last part is a short one, if need be empty, which marks the end."""
    for part in count():
        data = source.read(_PART_BYTES)
        connection.execute(_INSERT, {"owner": owner, "name": name, "part": part, "data": data})
        if len(data) < _PART_BYTES:
            return


def read(connection: Connection, owner: str, name: str) -> Iterator[bytes]:
    """Yield a blob's parts, or raise `KeyError` if it has been deleted."""
    for part in count():
        data = connection.scalar(_READ, {"owner": owner, "name": name, "part": part})
        if data is None:
            raise KeyError(owner)
        yield data
        if len(data) < _PART_BYTES:
            return


def remove(connection: Connection, owners: Sequence[str]) -> None:
    connection.execute(delete(blobs).where(blobs.c.owner.in_(owners)))
