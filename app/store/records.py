"""What jobs and datasets have in common: ids, pages, and deletion that spares what is in use."""

import re
import secrets
from collections.abc import Callable, Iterator
from typing import ClassVar, Generic, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, bindparam, delete, select

from app.problems import ServiceError
from app.store import blobs
from app.store.database import Database
from app.store.schema import jobs
from solvers.core.errors import quote

Record = TypeVar("Record")

UNFINISHED = ("queued", "running")
_SWEEP_BATCH = 500


def new_id() -> str:
    return secrets.token_hex(12)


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
            raise self._missing(id)
        return self.record(*row)

    def page(self, limit: int, before: int | None, **equal: object) -> tuple[list[Record], int | None]:
        """Return records, newest first, and the `before` of the next page if there is one."""
        number = self.table.c.number
        query = select(self.table).filter_by(**{k: v for k, v in equal.items() if v is not None})
        if before is not None:
            query = query.where(number < before)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(number.desc()).limit(limit + 1)).all()
        return [self.record(*row) for row in rows[:limit]], rows[limit - 1].number if rows[limit:] else None

    def parts(self, id: str, name: str) -> Iterator[bytes]:
        """Yield one of a record's blobs, part by part."""
        try:
            yield from blobs.read(self._database.reading, id, name)
        except KeyError:
            raise self._missing(id) from None

    def delete(self, id: str) -> None:
        self.get(id)
        if not self._delete_unused(self.table.c.id == id):
            raise ServiceError(
                409, f"A queued or running job uses this {self.noun}. Wait for that job, or cancel it."
            )

    def delete_older(self, than: float) -> bool:
        """Delete one batch, so that no transaction is long. Return whether more may be left."""
        return self._delete_unused(self.table.c[self.ages_from] < than) == _SWEEP_BATCH

    def _delete_unused(self, condition: ColumnElement[bool]) -> int:
        ids = self.table.c.id
        with self._database.writing() as connection:
            # The lock waits for a submission that is about to use one of these; see `JobStore.add`.
            found = connection.scalars(select(ids).where(condition).limit(_SWEEP_BATCH).with_for_update())
            unused = list(set(found) - _in_use(connection))
            connection.execute(delete(self.table).where(ids.in_(unused)))
            blobs.remove(connection, unused, self._database.give_way)
        return len(unused)

    def _missing(self, id: str) -> ServiceError:
        return ServiceError(404, f"There is no {self.noun} {quote(id)}. It may have been deleted.")


def _in_use(connection: Connection) -> set[str]:
    inputs = connection.scalars(select(jobs.c.inputs).where(jobs.c.status.in_(UNFINISHED)))
    return {id for of_job in inputs for ids in of_job.values() for id in ids}
