"""A task's arguments as `inspect.signature` and `help` show them, worked out from its request type."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from inspect import Parameter, Signature
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BeforeValidator, GetPydanticSchema, WrapValidator
from pydantic.fields import FieldInfo

from solvers.core.spec import Reference, Spec

_PARENT = "An earlier result of this task, from which to start warm where the method can."


def signature_of(request_type: type[Spec], result_type: type) -> Signature:
    keyword = Parameter.KEYWORD_ONLY
    parameters = [
        Parameter(name, keyword, default=_default(field), annotation=_accepted(field))
        for name, field in request_type.model_fields.items()
    ]
    parameters.append(Parameter("parent", keyword, default=None, annotation=result_type | None))
    parameters.sort(key=lambda parameter: parameter.default is not Parameter.empty)
    return Signature(parameters, return_annotation=result_type)


def describe_arguments(request_type: type[Spec], signature: Signature) -> str:
    """Return a docstring's list of the arguments, each with its field's description."""
    fields, lines = request_type.model_fields, ["Args:"]
    for name in signature.parameters:
        entry = f"{name}: {fields[name].description if name in fields else _PARENT}"
        lines += textwrap.wrap(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)


def _default(field: FieldInfo) -> object:
    """A default that is made afresh for each call, such as a seed, shows as `...`."""
    return Parameter.empty if field.is_required() else ... if field.default_factory else field.default


def _accepted(field: FieldInfo) -> object:
    return Union[tuple(_alternatives(field.annotation, field.metadata))]  # noqa: UP007


def _alternatives(kind: Any, metadata: Iterable[object] = ()) -> Iterator[object]:
    """Yield the types that a caller may pass for a field of this type."""
    if get_origin(kind) is Annotated:
        yield from _alternatives(kind.__origin__, kind.__metadata__)
    elif get_origin(kind) in (Union, UnionType):
        for member in get_args(kind):
            yield from _alternatives(member)
    elif not (isinstance(kind, type) and issubclass(kind, Spec)):
        yield kind
    elif not issubclass(kind, Reference):  # Only the service holds datasets and jobs.
        yield from (kind, Mapping[str, Any])
    # A parser of its own takes more than the type says: a data frame for a table, or a date for its text.
    if any(isinstance(item, BeforeValidator | WrapValidator | GetPydanticSchema) for item in metadata):
        yield Any
