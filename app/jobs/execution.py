"""What a worker does with an order: the whole job, a part of it, or the joining of its parts."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import orjson

from app.content import Spool, opened, spooled, whole
from app.jobs.inputs import Inputs
from app.jobs.orders import Divided, Order, PartDone, Solved
from app.kinds import KINDS, SWEEP
from solvers.core.arrays import to_json
from solvers.core.limits import limited
from solvers.core.parts import Divisible
from solvers.core.result import Result
from solvers.core.spec import Request
from solvers.core.task import with_table_uses
from solvers.core.threads import using_threads
from solvers.sweeps import SweepRequest
from solvers.sweeps.pointers import Base
from solvers.sweeps.task import Sweeping
from solvers.sweeps.variants import Variants

# A job's next part is likely to follow soon, and need not read its request and its files again.
_KEPT_JOBS, _KEPT_SECONDS = 2, 30


@dataclass
class _Prepared:
    inputs: Inputs
    request: Request
    work: Divisible[Result]
    kept_until: float = 0


_kept: dict[str, _Prepared] = {}


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in ("snell", "numpy", "scipy", "numba", "jax", "cvxpy")}


def execute(order: Order) -> Solved | Divided | PartDone:
    prepared = _kept.pop(order.job, None)
    for position, job in enumerate(reversed(list(_kept)), 1):
        if position >= _KEPT_JOBS + (order.part is None) or _kept[job].kept_until < time.monotonic():
            del _kept[job]
    with limited(order.sizes):
        is_divisible = order.kind == SWEEP or KINDS[order.kind].task.divided
        found = _in_units(order, prepared or _prepared(order)) if is_divisible else _at_once(order)
    if not isinstance(found, Result):
        return found
    del prepared  # Its tables may be large, and the result's JSON needs the room.
    with Spool(order.spool) as shown:
        hidden = spooled([found.dump_to(shown.file)], order.spool.with_suffix(".hidden"))
        return Solved(shown.content(), hidden, versions(), found.figures())


def _at_once(order: Order) -> Result:
    task, inputs = KINDS[order.kind].task, Inputs(order)
    result: Result = task.run(
        inputs.resolved(task.request_type.parse(inputs.request_data())), inputs.parent()
    )
    return result


def _prepared(order: Order) -> _Prepared:
    inputs = Inputs(order)
    if order.kind != SWEEP:
        task = KINDS[order.kind].task
        request = inputs.resolved(task.request_type.parse(inputs.request_data()))
        assert task.divided
        return _Prepared(inputs, request, task.divided(request))
    kind, data = orjson.loads(whole(order.files["base"]))
    task, asked = KINDS[kind].task, SweepRequest.parse(inputs.request_data())
    base, request = Base(task.request_type, data), inputs.resolved(asked)
    variants = Variants(base, request, asked.column_map)
    return _Prepared(inputs, request, Sweeping(task, base, variants, inputs.parent(), inputs.resolved))


def _in_units(order: Order, prepared: _Prepared) -> Result | Divided | PartDone:
    work, prepared.inputs.order = prepared.work, order  # Each order brings its own copies of the files.
    if "units" in order.files:
        with opened(order.files["units"]) as lines:
            return with_table_uses(prepared.request, work.joined(map(orjson.loads, lines)))
    if order.part is None and not (order.may_divide and work.is_worth_dividing(order.is_remote)):
        return with_table_uses(prepared.request, work.whole())
    outcome = Divided(work.count) if order.part is None else _part(order, order.part, work)
    prepared.kept_until, _kept[order.job] = time.monotonic() + _KEPT_SECONDS, prepared
    return outcome


def _part(order: Order, part: range, work: Divisible[Result]) -> PartDone:
    started, count = time.monotonic(), 0
    # A cluster gives each of its threads a part, and they may share a machine with other workers' threads.
    with Spool(order.spool) as lines, using_threads(1) if order.is_remote else nullcontext():
        for unit in work.units(part):
            lines.write(to_json(unit) + b"\n")
            count += 1
            if time.monotonic() - started > order.part_seconds:
                break
        return PartDone(lines.content(), count, time.monotonic() - started)
