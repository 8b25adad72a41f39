"""Specs: frozen, validated descriptions of a problem, which serve the library and the HTTP schema."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, ClassVar, Self, Union, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError, model_validator
from pydantic.functional_validators import BeforeValidator, WrapValidator

from solvers.core.errors import InputError
from solvers.core.limits import Size

# Arrays up to this size may stand for lists: a correlation matrix of 100 assets, say.
_LARGEST_PARAMETER = 10_000


def _describe_tag(schema: dict[str, Any]) -> None:
    tag = schema.get("properties", {}).get("type", {})
    if "const" in tag:
        tag.setdefault("description", "Says which kind of object this is.")


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.size <= _LARGEST_PARAMETER):
        return value.tolist()
    opens_with = value[0] if isinstance(value, list) and value else None
    if isinstance(value, tuple) or isinstance(opens_with, tuple | np.generic | np.ndarray):
        return [_plain(item) for item in value]
    return value


class Spec(BaseModel):
    """Refuses unknown fields, NaN, infinities, and text or `true` in place of a number."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        json_schema_extra=_describe_tag,
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_numpy_and_tuples(cls, data: Any) -> Any:
        return {name: _plain(value) for name, value in data.items()} if isinstance(data, dict) else data

    @classmethod
    def parse(cls, data: object) -> Self:
        """Validate plain data, raising `InputError` with a pointer to each fault."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError.from_validation(error, data) from None

    def replace(self, **changes: object) -> Self:
        """Return a validated copy with some fields changed."""
        return self.parse(dict(self) | changes)


class Request(Spec):
    """The whole input of one task."""

    # The limit on the rows of a file, which is checked before the file is loaded.
    row_limit: ClassVar[Size] = "transitions"

    def is_quick(self) -> bool:
        """Whether the task should end in a second or two, and so need not wait behind long ones."""
        return False

    @classmethod
    def amended(cls, body: Any, patch: Any) -> Any:
        """Return a derived job's `body`, already patched, with whatever else its `patch` calls for."""
        return body


class DatasetReference(Spec):
    """An uploaded file, in place of a table."""

    dataset: str = Field(max_length=64, description="The `id` that `POST /v1/datasets` returned.")
    columns: dict[str, str | None] = Field(
        default={},
        max_length=1000,
        exclude_if=lambda columns: not columns,
        description='The file\'s own header for each of the task\'s columns, as `{"state": "Wear level"}`. '
        "Null says that no column serves under that name.",
    )


class JobReference(Spec):
    """The policy that an earlier job found. In the library, pass that job's result instead."""

    job: str = Field(max_length=64, description="The `id` of a job that succeeded.")


Reference = DatasetReference | JobReference

Seed = Annotated[
    int,
    Field(
        default_factory=lambda: secrets.randbits(31),
        ge=0,
        lt=2**63,
        description="Fixes every random draw. Left out, one is chosen, which a job keeps in its request.",
    ),
]
Confidence = Annotated[
    float,
    Field(default=0.95, ge=0.5, le=0.999999, description="Probability that `interval` holds the optimum."),
]


def accepted_types(declared: Any, metadata: Iterable[object] = ()) -> Iterator[Any]:
    """Yield the types that a caller of the library may pass for a field of this type."""
    if get_origin(declared) is Annotated:
        yield from accepted_types(declared.__origin__, declared.__metadata__)
    elif get_origin(declared) in (Union, UnionType):
        for member in get_args(declared):
            yield from accepted_types(member)
    elif not (isinstance(declared, type) and issubclass(declared, Spec)):
        yield declared
    elif not issubclass(declared, Reference):
        yield from (declared, Mapping[str, Any])
    # A parser of its own takes more than the type says: a data frame for a table, or text for a date.
    if any(isinstance(item, BeforeValidator | WrapValidator | GetPydanticSchema) for item in metadata):
        yield Any
