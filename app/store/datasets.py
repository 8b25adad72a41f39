"""Uploaded files."""

import time
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import insert

from app.store import blobs
from app.store.database import Database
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

    def __init__(self, database: Database) -> None:
        super().__init__(database, Dataset)

    def add(self, file: Path, format: str, charset: str | None, sheet: str | None) -> Dataset:
        statement = insert(datasets).values(
            id=new_id(),
            format=format,
            charset=charset,
            sheet=sheet,
            size=file.stat().st_size,
            created_at=time.time(),
        )
        with self._database.writing() as connection, file.open("rb") as source:
            dataset = Dataset._make(connection.execute(statement.returning(datasets)).one())
            blobs.write(connection, dataset.id, "file", source)
        return dataset

    def copy(self, id: str, file: Path) -> None:
        with file.open("wb") as target:
            self.read(id, "file", target.write)

    def delete_older(self, than: float) -> bool:
        return self.sweep(datasets.c.created_at < than)
