"""A task ties a request type to the function that answers it."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, get_type_hints

from solvers.core.errors import InputError, quote
from solvers.core.headers import column_name
from solvers.core.result import Result, TableUse
from solvers.core.sources import listed
from solvers.core.spec import Request, Spec
from solvers.core.tables import Table
from solvers.core.threads import serial_blas

Question = TypeVar("Question", bound=Request)
Answer = TypeVar("Answer", bound=Result)


class Task(Generic[Question, Answer]):
    """Called with a request's fields as keywords, as specs or plain data, it returns the typed result."""

    def __init__(self, function: Callable[[Question, Answer | None], Answer]) -> None:
        """Wrap `function(request, parent)`, where `parent` is an earlier answer to start warm from."""
        hints = get_type_hints(function)
        self.request_type: type[Question] = hints["request"]
        self.result_type: type[Answer] = hints["return"]
        self._function = function
        self.__name__ = function.__name__
        self.__doc__ = inspect.getdoc(function)

    def __call__(self, *, parent: Answer | None = None, **fields: Any) -> Answer:
        return self.run(self.request_type.parse(fields), parent)

    def run(self, request: Question, parent: Answer | None = None) -> Answer:
        with serial_blas():
            result = self._function(request, parent)
        uses = [_use(pointer, table) for pointer, table in _tables(request)]
        ignored = dict.fromkeys(column_name(header) for use in uses for header in use.ignored_columns)
        return (
            result.model_copy(update={"tables": uses, "ignored_columns": list(ignored)}) if uses else result
        )


def _tables(spec: Spec, pointer: str = "") -> Iterator[tuple[str, Table]]:
    for name, value in vars(spec).items():
        if isinstance(value, Table):
            yield f"{pointer}/{name}", value
        elif Spec in type(value).__mro__:  # Several times quicker than pydantic's `isinstance`.
            yield from _tables(value, f"{pointer}/{name}")


def _use(pointer: str, table: Table) -> TableUse:
    source = table.source
    for name, header in source.map.items():
        if header is not None and header not in source.roles.values():
            raise InputError(
                f"This task read no column {quote(name)}, so {quote(header)} would play no part. "
                f"It read {listed(list(source.roles))}. Correct that name, or take it out of the map.",
                f"{pointer}/columns",
            )
    ignored = [*map(table.header, table.unread()), *source.set_aside]
    return TableUse(pointer=pointer, columns=source.roles, ignored_columns=ignored)
