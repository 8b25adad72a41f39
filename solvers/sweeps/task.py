"""Runs a task on each variant of a request."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from solvers.core import progress
from solvers.core.errors import InputError
from solvers.core.host import serial_blas
from solvers.core.parts import Divisible
from solvers.core.result import Result
from solvers.core.spec import Request
from solvers.core.task import Task
from solvers.sweeps.pointers import Base
from solvers.sweeps.policies import Policies, Policy
from solvers.sweeps.request import SweepRequest
from solvers.sweeps.result import Sweep, SweepRow
from solvers.sweeps.variants import Variants

_MOST_LISTED_STATES = 2_000_000  # Over all rows.


def sweep(
    task: Task[Any, Any],
    request: Mapping[str, Any],
    *,
    vary: Mapping[str, Iterable[Any]] | None = None,
    rows: Any = None,
    parent: Result | None = None,
) -> Sweep:
    """Run a task on each variant of a request. A bad variant spoils only its own row.

    Args:
        task: Such as `options.price`.
        request: Its arguments. All variants share the seed, which is chosen once if it is left out.
        vary: For each JSON Pointer into the request, its values. Every combination is a variant.
        rows: Or else a table with a variant in each row, under columns that are JSON Pointers.
        parent: The request's own result, from which each variant starts warm where the method can.
    """
    base = Base(task.request_type, dict(task.request_type.parse(dict(request))))
    variants = Variants(base, SweepRequest.parse({"vary": vary and dict(vary), "rows": rows}), {})
    with serial_blas():
        return Sweeping(task, base, variants, parent).whole()


class Sweeping(Divisible[Sweep]):
    """A unit is a variant. Each starts from the parent, never from its neighbour, so no cut changes it."""

    def __init__(
        self,
        task: Task[Any, Any],
        base: Base,
        variants: Variants,
        parent: Result | None,
        resolved: Callable[[Request], Request] = lambda request: request,
    ) -> None:
        self._task, self._base, self._variants, self._parent = task, base, variants, parent
        self._resolved = resolved
        self.count = variants.count

    def units(self, part: range) -> Iterator[Any]:
        before = None
        for position, index in enumerate(part):
            progress.report(position / len(part), "sweeping")
            try:
                with progress.portion(position / len(part), (position + 1) / len(part)):
                    result = self._solved(index)
            except InputError as error:
                yield spoiled(str(error))
                continue
            unit: dict[str, Any] = {"figures": result.figures()}
            if actions := result.actions_by_state():
                unit["policy"], before = Policy(*actions).noted(before), Policy(*actions)
            yield unit

    def joined(self, units: Iterable[Any]) -> Sweep:
        variants, policies, rows = self._variants, Policies(max(_MOST_LISTED_STATES // self.count, 10)), []
        for index, unit in enumerate(units):
            fields = unit | policies.follow(unit["policy"]) if "policy" in unit else unit
            rows.append(
                SweepRow(id=variants.ids and variants.ids[index], values=variants.values(index), **fields)
            )
        assert len(rows) == self.count
        return Sweep(
            pointers=list(variants.places),
            shape=variants.shape,
            rows=rows,
            error_count=sum(row.error is not None for row in rows),
            converged=all(row.figures.get("converged") is not False for row in rows),
        )

    def _solved(self, index: int) -> Result:
        places, values = self._variants.places, self._variants.values(index)
        body = self._base.variant({places[pointer].steps: value for pointer, value in values.items()})
        result: Result = self._task.run(self._resolved(self._task.request_type.parse(body)), self._parent)
        return result


def spoiled(reason: str) -> dict[str, Any]:
    """Return the unit of a variant that has no result."""
    return {"error": reason}
