"""What a sweep is asked with."""

import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from solvers.core.errors import InputError
from solvers.core.limits import Size, check_size
from solvers.core.spec import DatasetReference, Request
from solvers.core.tables import TableField

MOST_POINTERS = 1000


def _as_list(values: Any) -> Any:
    if isinstance(values, range | tuple):
        values = list(values)
    elif hasattr(values, "tolist"):
        values = values.tolist()
    if isinstance(values, list):
        return [value.tolist() if hasattr(value, "tolist") else value for value in values]
    return values


class SweepRequest(Request):
    """The variants of a request: give `vary` or `rows`."""

    row_limit: ClassVar[Size] = "variants"

    vary: dict[str, Annotated[list[Any], Field(min_length=1), BeforeValidator(_as_list)]] | None = Field(
        default=None,
        min_length=1,
        max_length=MOST_POINTERS,
        description="For each JSON Pointer into the request, its values. Every combination is a variant, and "
        "the last pointer changes fastest.",
    )
    rows: TableField | None = Field(
        default=None,
        description="A variant in each row, under columns that are JSON Pointers, and perhaps an `id`. "
        "A blank cell keeps the request's own value.",
    )

    @property
    def column_map(self) -> dict[str, str | None]:
        return self.rows.columns if isinstance(self.rows, DatasetReference) else {}

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if (self.vary is None) == (self.rows is None):
            raise InputError("Give either `vary` or `rows`.")
        if self.vary:
            check_size("variants", min(math.prod(map(len, self.vary.values())), 1e300), "/vary")
        return self
