"""Loads an order's request, and whatever that refers to."""

import pickle
from typing import Any

import orjson

from app.content import opened, whole
from app.jobs.orders import Order
from app.jobs.references import resolve
from app.kinds import RESULT_TYPES
from app.tables.files import TableFile
from solvers.core.errors import InputError, quote
from solvers.core.limits import Size
from solvers.core.progress import report
from solvers.core.result import Result
from solvers.core.spec import DatasetReference, Reference, Request
from solvers.core.tables import Table

_KEPT_LOADED = 4  # A sweep's variants mostly refer to the same few.


class Inputs:
    def __init__(self, order: Order) -> None:
        self.order = order
        self._loaded: dict[str, object] = {}

    def request_data(self) -> Any:
        files = self.order.files
        return (
            pickle.loads(whole(files["data"])) if "data" in files else orjson.loads(whole(files["request"]))
        )

    def parent(self) -> Result | None:
        return self._result(self.order.parent) if self.order.parent else None

    def resolved(self, request: Request) -> Any:
        def fetch(reference: Reference) -> object:
            key = reference.model_dump_json()
            id = reference.dataset if isinstance(reference, DatasetReference) else reference.job
            if id not in self.order.datasets | self.order.results:
                raise InputError(
                    f"There is no dataset, and no job of this family that succeeded, with the id {quote(id)}."
                )
            if (loaded := self._loaded.pop(key, None)) is None:
                if isinstance(reference, DatasetReference):
                    loaded = self._table(reference, request.row_limit)
                else:
                    loaded = self._result(reference.job)
            self._loaded = dict([*self._loaded.items(), (key, loaded)][-_KEPT_LOADED:])
            return loaded

        return resolve(request, fetch)

    def _table(self, reference: DatasetReference, limit: Size) -> Table:
        report(0, "reading data")
        file = TableFile(self.order.files[reference.dataset], *self.order.datasets[reference.dataset])
        return file.read(reference.columns, limit)

    def _result(self, id: str) -> Result:
        result_type, files = RESULT_TYPES[self.order.results[id]], self.order.files
        with opened(files[f"{id}.result"]) as shown:
            return result_type.load_from(shown, whole(files[f"{id}.hidden"]))
