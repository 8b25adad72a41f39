"""Requests, results and uploaded files, kept in the database in parts.

So replicas need no shared disk, and no blob need be in memory whole. A blob counts from the commit of its
last part, which also makes the change that announces it: the row that owns it, or that row's new status.
"""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, exists, func, insert, select

from app.content import Content, opened
from app.store.database import Database, Value
from app.store.schema import blobs, datasets, jobs

PART_BYTES = 4 * 2**20  # Part of the stored format: a shorter part marks the end of a blob.
# Where steps commit one by one, an earlier run of a job may have left some parts.
_INSERT = insert(blobs).prefix_with("OR REPLACE", dialect="sqlite")
_IS_PART = [column == bindparam(column.name) for column in blobs.primary_key]
_READ = select(blobs.c.data).where(*_IS_PART)
_SIZES = select(*blobs.primary_key, func.length(blobs.c.data).label("size"))


def write(
    database: Database,
    owner: str,
    documents: Mapping[str, Content],
    announce: Callable[[Connection], Value],
    check: Callable[[Connection], object] = lambda _: None,
) -> Value:
    """Store blobs in steps of a part or less. `announce` opens the last step, and `check` the others."""

    def add(rows: Sequence[Any], opening: Callable[[Connection], Any], connection: Connection) -> Any:
        value = opening(connection)
        connection.execute(_INSERT, rows)
        return value

    with database.steps() as step:
        rows: list[dict[str, Any]] = []
        size = 0
        for row in _rows(owner, documents):
            if size + len(row["data"]) > PART_BYTES:
                step(partial(add, rows, check), size)
                rows, size = [], 0
            rows.append(row)
            size += len(row["data"])
        value: Value = step(partial(add, rows, announce), size)
    return value


def read_part(database: Database, owner: str, name: str, part: int) -> bytes | None:
    with database.reading() as connection:
        data: bytes | None = connection.scalar(_READ, {"owner": owner, "name": name, "part": part})
    return data


def names(database: Database, owner: str) -> Sequence[str]:
    """Return the names of an owner's blobs that are whole."""
    is_last_part = func.length(blobs.c.data) < PART_BYTES
    with database.reading() as connection:
        return connection.scalars(select(blobs.c.name).where(blobs.c.owner == owner, is_last_part)).all()


def size(database: Database, owner: str, names: Sequence[str]) -> int:
    with database.reading() as connection:
        parts = connection.execute(_SIZES.where(blobs.c.owner == owner, blobs.c.name.in_(names)))
        return sum(part.size for part in parts)


def remove(database: Database, owners: Sequence[str], sparing: Sequence[str] = ()) -> None:
    """Remove blobs in steps of a part or less, each of which fits in the room that is kept in reserve."""
    condition: ColumnElement[bool] = blobs.c.owner.in_(owners) & blobs.c.name.not_in(sparing)
    with database.reading() as connection:
        # SQLite fills a gap with pages from the end of its file, so later parts go first.
        rows = [row._asdict() for row in connection.execute(_SIZES.where(condition))][::-1]
    while rows:
        taken, size = 1, rows[0]["size"]
        while taken < len(rows) and (size := size + rows[taken]["size"]) <= PART_BYTES:
            taken += 1
        database.write(partial(_delete, rows[:taken]))
        database.reclaim()
        del rows[:taken]


def remove_unowned(database: Database) -> None:
    """Remove what a crash has left of a long write or a deletion. No such write may be under way."""
    is_unowned = [~exists().where(table.c.id == blobs.c.owner) for table in (jobs, datasets)]
    with database.reading() as connection:
        owners = connection.scalars(select(blobs.c.owner).where(*is_unowned).distinct()).all()
    for owner in owners:
        remove(database, [owner])


class BlobFile(io.BufferedIOBase):
    """A blob as a file to read. It holds one part at a time, and no connection."""

    def __init__(self, read_part: Callable[[int], bytes]) -> None:
        self._part = lru_cache(1)(read_part)
        self._position = 0

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        gathered = io.BytesIO()  # It grows in place, where joining the parts would hold them twice.
        while gathered.tell() != size:
            part, start = divmod(self._position, PART_BYTES)
            end = None if size is None or size < 0 else start + size - gathered.tell()
            if not (piece := self._part(part)[start:end]):
                break
            self._position += gathered.write(piece)
        return gathered.getvalue()


def _rows(owner: str, documents: Mapping[str, Content]) -> Iterator[dict[str, Any]]:
    for name, content in documents.items():
        with opened(content) as source:
            for part in count():
                data = source.read(PART_BYTES)
                yield {"owner": owner, "name": name, "part": part, "data": data}
                if len(data) < PART_BYTES:  # If need be it is empty.
                    break


def _delete(keys: Sequence[Any], connection: Connection) -> None:
    connection.execute(delete(blobs).where(*_IS_PART), keys)
