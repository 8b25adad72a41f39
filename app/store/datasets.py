"""Uploaded files."""

import time
from typing import NamedTuple

from sqlalchemy import insert

from app.content import Content, size_of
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

    def add(self, file: Content, format: str, charset: str | None, sheet: str | None) -> Dataset:
        fields = {"id": (id := new_id()), "format": format, "charset": charset, "sheet": sheet}
        row = insert(datasets).values(**fields, size=size_of(file), created_at=time.time())
        return self._add(
            id, {"file": file}, lambda connection: connection.execute(row.returning(datasets)).one()
        )
