"""What jobs and datasets have in common: ids, pages, and deletion that spares what is in use."""

import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import IO, Any, ClassVar, Generic, TypeVar, cast

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, select

from app.content import Content
from app.problems import NotFoundError, ServiceError
from app.store import blobs
from app.store.database import Database
from app.store.schema import jobs

Record = TypeVar("Record")

UNFINISHED = ("queued", "running")
_DELETED_AT_ONCE = 500
_chance = random.Random()


def new_id() -> str:
    """Ids must be unique, not secret. Asking the system for each would cost a switch of threads."""
    return _chance.randbytes(12).hex()


def is_id(text: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{24}", text) is not None


class Records(Generic[Record]):
    table: ClassVar[Table]
    noun: ClassVar[str]
    record: Callable[..., Record]
    ages_from: ClassVar[str]  # The column from which retention counts.

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_id = select(self.table).where(self.table.c.id == bindparam("id"))

    def get(self, id: str) -> Record:
        with self._database.reading() as connection:
            row = connection.execute(self._by_id, {"id": id}).first() if is_id(id) else None
        if row is None:
            raise NotFoundError(self.noun, id)
        return self.record(*row)

    def page(
        self, limit: int, before: int | None, *conditions: ColumnElement[bool]
    ) -> tuple[list[Record], int | None]:
        """Return records, newest first, and the `before` of the next page if there is one."""
        number = self.table.c.number
        query = select(self.table).where(*conditions)
        if before is not None:
            query = query.where(number < before)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(number.desc()).limit(limit + 1)).all()
        return [self.record(*row) for row in rows[:limit]], rows[limit - 1].number if rows[limit:] else None

    def cursor_above(self, after: int, limit: int, *conditions: ColumnElement[bool]) -> int | None:
        """Return the `before` of the page that ends just above a record, or None if that is the first."""
        number = self.table.c.number
        query = select(number).where(number > after, *conditions).order_by(number).offset(limit).limit(1)
        with self._database.reading() as connection:
            above: int | None = connection.scalar(query)
        return above

    def among(self, ids: Sequence[str]) -> list[Record]:
        with self._database.reading() as connection:
            rows = connection.execute(select(self.table).where(self.table.c.id.in_(list(filter(is_id, ids)))))
            return [self.record(*row) for row in rows]

    def parts(self, id: str, name: str) -> Iterator[bytes]:
        """Yield one of a record's blobs, part by part."""
        for part in count():
            yield (data := self._part(id, name, part))
            if len(data) < blobs.PART_BYTES:
                return

    def open(self, id: str, name: str) -> IO[bytes]:
        return cast(IO[bytes], blobs.BlobFile(partial(self._part, id, name)))

    def delete(self, id: str) -> None:
        self.get(id)
        if not self._delete_unused(self.table.c.id == id):
            raise ServiceError(
                409, f"A queued or running job uses this {self.noun}. Wait for that job, or cancel it."
            )

    def delete_older(self, than: float) -> bool:
        """Delete one batch, so that no transaction is long. Return whether more may be left."""
        return self._delete_unused(self.table.c[self.ages_from] < than) == _DELETED_AT_ONCE

    def _add(self, id: str, documents: Mapping[str, Content], insert: Callable[[Connection], Any]) -> Record:
        try:
            return self.record(*blobs.write(self._database, id, documents, insert))
        except Exception:
            # A shared database has rolled back, or else it has committed all and only the answer was lost.
            if not self._database.is_shared:
                blobs.remove(self._database, [id])
            raise

    def _part(self, id: str, name: str, part: int) -> bytes:
        data = blobs.read_part(self._database, id, name, part)
        if data is None:
            raise NotFoundError(self.noun, id)
        return data

    def _delete_unused(self, condition: ColumnElement[bool]) -> int:
        ids = self.table.c.id

        def delete_rows(connection: Connection) -> list[str]:
            # The lock waits for a submission that is about to use one of these; see `JobStore.add`.
            found = connection.scalars(select(ids).where(condition).limit(_DELETED_AT_ONCE).with_for_update())
            unused = list(set(found) - _in_use(connection))
            connection.execute(delete(self.table).where(ids.in_(unused)))
            return unused

        deleted = self._database.write(delete_rows)
        blobs.remove(self._database, deleted)
        return len(deleted)


def _in_use(connection: Connection) -> set[str]:
    inputs = connection.scalars(select(jobs.c.inputs).where(jobs.c.status.in_(UNFINISHED)))
    return {id for of_job in inputs for ids in of_job.values() for id in ids}
