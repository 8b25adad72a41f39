"""Results: typed answers that can be stored as JSON, shown as a table and asked for decisions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import IO, Annotated, Any, ClassVar, Self, TypeAlias

import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

from solvers.core.arrays import Floats, LabelArray, parsed_by, to_json
from solvers.core.errors import InputError
from solvers.core.stored_rows import read_by_rows, write_by_rows

Columns: TypeAlias = Mapping[str, NDArray[Any] | Sequence[Any]]
Figures: TypeAlias = dict[str, Any]
_OUTLINE = "Outline"  # Among the hidden fields, whose own names are in lower case.


class Record(BaseModel):
    """A part of a result. All its content is JSON and arrays; an infinity would come back as NaN."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Decisions(Record):
    """What a stored policy does in some states."""

    actions: Annotated[
        Any, parsed_by(lambda actions: actions), WithJsonSchema({"type": "array", "items": {}})
    ] = Field(description="The action for each state, in the order asked.")
    values: Floats = Field(
        description="What each state is worth under the policy, in the units of the result."
    )
    mixed: list[dict[str, float]] | None = Field(
        default=None,
        exclude_if=lambda mixed: mixed is None,
        description="Only if the result has `mixed`: for each state, the probability of each action. "
        "`actions` then has the likeliest.",
    )


class TableUse(Record):
    """How one table of the request was read."""

    pointer: str = Field(description="A JSON Pointer to the table in the request.")
    columns: dict[str, str] = Field(description="For each of the task's columns, the header that served.")
    ignored_columns: list[str] = Field(description="The headers of the columns that played no part.")


class Result(Record):
    """The answer to one task.

    A field declared with `exclude=True` is stored with the result but not shown: the place for a
    fitted policy, or for what a later job needs to start warm.
    """

    # Whether a derived job has any use for its parent's result.
    serves_as_parent: ClassVar[bool] = True

    # The fields that `figures` gives: the answer first, and then its certificate.
    headline: ClassVar[tuple[str, ...]] = ()

    tables: list[TableUse] = Field(default=[], description="Which column of each table served as what.")
    ignored_columns: list[str] = Field(
        default=[], description="Columns of any table that played no part, spelled as `open_interest` is."
    )

    def table(self) -> Columns:
        """Return the main table, as equal-length columns."""
        raise NotImplementedError

    def figures(self) -> Figures:
        """Return the headline numbers that this result has, each as a number, a flag or a short list."""
        return {
            name: value for field in self.headline for name, value in _figures(field, getattr(self, field))
        }

    def actions_by_state(self) -> tuple[LabelArray, LabelArray] | None:
        """If there is a policy over labelled states, return them, and its actions as `[time][state]`."""
        return None

    def act(self, states: Sequence[Any], time: Any = None) -> Decisions:
        """Apply the stored policy. Errors point to `/states/<index>` or `/time`."""
        raise InputError("This kind of result holds no policy to act on.")

    def dump(self) -> tuple[bytes, bytes]:
        """Return the shown and the hidden fields, each as a JSON object."""
        shown = BytesIO()
        hidden = self.dump_to(shown)
        return shown.getvalue(), hidden

    def dump_to(self, file: IO[bytes]) -> bytes:
        """Write the shown fields to a file, and return the hidden ones."""
        excluded = (name for name, field in type(self).model_fields.items() if field.exclude)
        hidden = _Hidden(**{name: getattr(self, name) for name in excluded}).model_dump()
        shown = self.model_dump()
        shown |= {name: shown.pop(name) for name in Result.model_fields}  # The answer comes first.
        if self._has_long_tables():
            hidden[_OUTLINE] = write_by_rows(shown, file)
        else:
            file.write(to_json(shown))
        return to_json(hidden)

    @classmethod
    def load(cls, shown: bytes, hidden: bytes) -> Self:
        return cls.load_from(BytesIO(shown), hidden)

    @classmethod
    def load_from(cls, file: IO[bytes], hidden: bytes, only_to_act: bool = False) -> Self:
        """With `only_to_act`, long tables stay in the file, from which `act` reads the rows that it needs."""
        fields = orjson.loads(hidden)
        if _OUTLINE in fields:
            return cls.model_validate(read_by_rows(fields.pop(_OUTLINE), file, only_to_act) | fields)
        return cls.model_validate(orjson.loads(file.read()) | fields)

    def _has_long_tables(self) -> bool:
        return False


def _figures(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Record) and hasattr(value, "std_error"):
        yield name, vars(value)["value"]
        if value.std_error:
            yield f"{name}_std_error".removeprefix("value_"), value.std_error
    elif isinstance(value, Record):
        for member, inner in value:
            yield from _figures(member, inner)
    elif isinstance(value, list):
        yield name, [getattr(item, "value", item) for item in value]
    elif isinstance(value, bool | int | float) and math.isfinite(value):
        yield name, value


class _Hidden(BaseModel):
    model_config = ConfigDict(extra="allow")
