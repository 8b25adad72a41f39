"""What a worker does with an order: resolves its references, calls the task, and writes the result."""

import pickle
from functools import cache
from importlib.metadata import version
from typing import Any

import orjson

from app.content import Spool, opened, spooled, whole
from app.jobs.orders import Order, Solved
from app.jobs.references import resolve
from app.kinds import KINDS
from app.tables.files import TableFile
from solvers.core.limits import limited
from solvers.core.progress import report
from solvers.core.result import Result
from solvers.core.spec import DatasetReference, Reference


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("snell", "numpy", "scipy", "numba", "jax", "cvxpy")}


def execute(order: Order) -> Solved:
    def fetch(reference: Reference) -> object:
        if isinstance(reference, DatasetReference):
            report(0, "reading data")
            file = TableFile(order.files[reference.dataset], *order.datasets[reference.dataset])
            return file.read(reference.columns, task.request_type.row_limit)
        return _result(order, reference.job)

    task = KINDS[order.kind].task
    with limited(order.sizes):
        request = resolve(task.request_type.parse(_request_data(order)), fetch)
        result = task.run(request, _result(order, order.parent) if order.parent else None)
    del request  # Its tables may be large, and the result's JSON needs the room.
    with Spool(order.spool) as shown:
        hidden = result.dump_to(shown.file)
        return Solved(shown.content(), spooled([hidden], order.spool.with_suffix(".hidden")), versions())


def _request_data(order: Order) -> Any:
    if "data" in order.files:
        return pickle.loads(whole(order.files["data"]))
    return orjson.loads(whole(order.files["request"]))


def _result(order: Order, id: str) -> Result:
    result_type: type[Result] = KINDS[order.results[id]].task.result_type
    with opened(order.files[f"{id}.result"]) as shown:
        return result_type.load_from(shown, whole(order.files[f"{id}.hidden"]))
