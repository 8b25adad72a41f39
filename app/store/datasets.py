"""Uploaded files."""

import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import insert
from sqlalchemy.exc import DBAPIError

from app.store import blobs
from app.store.records import Records, new_id
from app.store.schema import datasets


class Dataset(NamedTuple):
    number: int
    id: str
    format: str
    charset: str | None
    sheet: str | None
    size: int
    created_at: float


class DatasetStore(Records[Dataset]):
    table = datasets
    noun = "dataset"
    record = Dataset
    ages_from = "created_at"

    def add(self, file: Path, format: str, charset: str | None, sheet: str | None) -> Dataset:
        """Move a file into the database."""
        id = new_id()
        statement = insert(datasets).values(
            id=id,
            format=format,
            charset=charset,
            sheet=sheet,
            size=file.stat().st_size,
            created_at=time.time(),
        )
        try:
            with self._database.writing() as connection, file.open("rb") as source:
                blobs.write(connection, id, "file", source, self._database.give_way)
                row = connection.execute(statement.returning(datasets)).one()
        except (OSError, DBAPIError):
            file.unlink()  # First, since on a full disk even a deletion needs room.
            self._database.remove_leftovers(id)
            raise
        file.unlink()
        return Dataset._make(row)

    def copy(self, id: str, file: Path) -> None:
        with file.open("wb") as target:
            target.writelines(self.parts(id, "file"))
