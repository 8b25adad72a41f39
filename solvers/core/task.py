"""A task ties a request type to the function that answers it.

Called with the request's fields as keywords, as specs or plain data, it returns the typed result.
"""

import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from inspect import Parameter, Signature, getdoc
from operator import or_
from typing import Generic, Self, TypeVar, get_type_hints

from pydantic.fields import FieldInfo

from solvers.core.calls import Calls
from solvers.core.errors import InputError, listed, quote
from solvers.core.headers import column_name
from solvers.core.host import serial_blas
from solvers.core.parts import Divisible
from solvers.core.result import Result, TableUse
from solvers.core.spec import Request, Spec, accepted_types
from solvers.core.tables import Table

Question = TypeVar("Question", bound=Request)
Answer = TypeVar("Answer", bound=Result)


class Task(Calls[Answer], Generic[Question, Answer]):
    def __init__(self, function: Callable[[Question, Answer | None], Answer]) -> None:
        """Wrap `function(request, parent)`, where `parent` is an earlier answer to start warm from."""
        hints = get_type_hints(function)
        self.request_type: type[Question] = hints["request"]
        self.result_type: type[Answer] = hints["return"]
        self.description = getdoc(function)
        self.divided: Callable[[Question], Divisible[Answer]] | None = None  # The same work, in units.
        self._function = function
        self.__name__ = self.__qualname__ = function.__name__
        self.__module__ = function.__module__

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """With this, `help` takes a task for a function, and shows its signature."""
        return self

    @cached_property
    def __doc__(self) -> str:  # type: ignore[override]
        described = {name: field.description for name, field in self.request_type.model_fields.items()}
        described["parent"] = "An earlier result of this task, from which to start warm where the method can."
        entries = (f"    {name}: {described[name]}" for name in self.__signature__.parameters)
        lines = (textwrap.fill(entry, 100, subsequent_indent=" " * 8) for entry in entries)
        return "\n".join([f"{self.description}\n", "Args:", *lines])

    @cached_property
    def __signature__(self) -> Signature:
        parameters = [_parameter(name, field) for name, field in self.request_type.model_fields.items()]
        parameters.sort(key=lambda parameter: parameter.default is not Parameter.empty)
        parent = Parameter("parent", Parameter.KEYWORD_ONLY, default=None, annotation=self.result_type | None)
        return Signature([*parameters, parent], return_annotation=self.result_type)

    def run(self, request: Question, parent: Answer | None = None) -> Answer:
        with serial_blas():
            return with_table_uses(request, self._function(request, parent))


def with_table_uses(request: Request, result: Answer) -> Answer:
    uses = [_use(pointer, table) for pointer, table in _tables(request)]
    ignored = dict.fromkeys(column_name(header) for use in uses for header in use.ignored_columns)
    return result.model_copy(update={"tables": uses, "ignored_columns": [*ignored]}) if uses else result


def _parameter(name: str, field: FieldInfo) -> Parameter:
    """A default that is made afresh for each call, such as a seed, shows as `Ellipsis`."""
    default = Parameter.empty if field.is_required() else ... if field.default_factory else field.default
    annotation = reduce(or_, accepted_types(field.annotation, field.metadata))
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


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
