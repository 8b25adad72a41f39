"""Requests, results and uploaded files, kept in the database in parts.

So they commit together with the row that owns them, and replicas need no shared disk. Only to write or
remove a large one may a transaction `give_way`, and only while the blob's part 1 is there: by that part,
`unowned` finds what a crash left behind.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import count
from typing import IO

from sqlalchemy import Connection, bindparam, delete, insert, select

from app.store.schema import blobs, datasets, jobs

_PART_BYTES = 4 * 2**20  # Part of the stored format: a shorter part marks the end of a blob.
_INSERT = insert(blobs)
_IS_PART = [column == bindparam(column.name) for column in blobs.primary_key]
_READ = select(blobs.c.data).where(*_IS_PART)

GiveWay = Callable[[Connection], None]


def write(
    connection: Connection, owner: str, name: str, source: IO[bytes], give_way: GiveWay | None = None
) -> None:
    """Store a stream. Its last part is a short one, if need be empty, which marks the end."""
    for part in count():
        data = source.read(_PART_BYTES)
        connection.execute(_INSERT, {"owner": owner, "name": name, "part": part, "data": data})
        if len(data) < _PART_BYTES:
            return
        if give_way and part:
            give_way(connection)


def read(connect: Callable[[], AbstractContextManager[Connection]], owner: str, name: str) -> Iterator[bytes]:
    """Yield a blob's parts, or raise `KeyError` if it has been deleted. A slow reader holds no connection."""
    for part in count():
        with connect() as connection:
            data = connection.scalar(_READ, {"owner": owner, "name": name, "part": part})
        if data is None:
            raise KeyError(owner)
        yield data
        if len(data) < _PART_BYTES:
            return


def remove(connection: Connection, owners: Sequence[str], give_way: GiveWay) -> None:
    is_theirs = blobs.c.owner.in_(owners)
    later_parts = select(*blobs.primary_key).where(is_theirs, blobs.c.part > 1).order_by(blobs.c.part.desc())
    for key in connection.execute(later_parts).mappings().all():
        connection.execute(delete(blobs).where(*_IS_PART), dict(key))
        give_way(connection)
    connection.execute(delete(blobs).where(is_theirs))


def unowned(connection: Connection) -> Sequence[str]:
    is_unowned = [blobs.c.owner.not_in(select(table.c.id)) for table in (jobs, datasets)]
    return connection.scalars(select(blobs.c.owner).where(blobs.c.part == 1, *is_unowned)).all()
