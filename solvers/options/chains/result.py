"""A chain's answer: columns in the library, and a list of rows in JSON."""

from typing import Any, Literal, Self

import orjson
from pydantic import Field, GetJsonSchemaHandler, model_serializer, model_validator
from pydantic_core import CoreSchema

from solvers.core.arrays import Floats, Labels, to_json
from solvers.core.result import Columns, Record, Result

_MANY_ROWS = 2000
_TEXTS = ("underlying", "type", "error")


class ChainRow(Record):
    """One option's figures. One that could not be had, or was not asked for, is null."""

    id: int | str | None = Field(description="The row's own `id`, or its position counting from 1.")
    underlying: str | None = Field(description="The row's own `underlying`, if it has one.")
    type: Literal["put", "call"] | None = Field(description="The kind of option, as read.")
    strike: float | None = Field(description="The strike as read, in money.")
    expiry: float | None = Field(description="The expiry as read, in years from now.")
    price: float | None = Field(description="In money: at `volatility`, or else at the implied volatility.")
    implied_volatility: float | None = Field(description="Gives the row's own `price`, a year (0.2 is 20%).")
    difference: float | None = Field(description="The price at `volatility` less the row's own, in money.")
    delta: float | None = Field(description="Change in price per unit of the spot.")
    gamma: float | None = Field(description="Change in delta per unit of the spot.")
    vega: float | None = Field(description="Change in price per unit of volatility (100 points).")
    theta: float | None = Field(description="Change in price per year of passing time.")
    rho: float | None = Field(description="Change in price per unit of the rate (100 points).")
    error: str | None = Field(description="Why a figure is missing, and what to do.")


class ChainColumns(Record):
    """The fields of `ChainRow` as arrays, with NaN for a missing number."""

    id: Labels
    underlying: Labels
    type: Labels
    strike: Floats
    expiry: Floats
    price: Floats
    implied_volatility: Floats
    difference: Floats
    delta: Floats
    gamma: Floats
    vega: Floats
    theta: Floats
    rho: Floats
    error: Labels

    def __len__(self) -> int:
        return len(self.id)

    @model_validator(mode="before")
    @classmethod
    def _from_rows(cls, data: Any) -> Any:
        if isinstance(data, list):
            return {name: [row[name] for row in data] for name in cls.model_fields}
        return data

    @model_serializer
    def _as_rows(self) -> Any:
        cells = ([cell if cell == cell else None for cell in column.tolist()] for _, column in self)
        return [dict(zip(ChainRow.model_fields, row, strict=True)) for row in zip(*cells, strict=True)]

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"type": "array", "items": ChainRow.model_json_schema()}


class ChainPrices(Result):
    """Prices, Greeks and implied volatilities, in the order of the rows."""

    rows: ChainColumns = Field(description="One for each row of the request.")
    error_count: int = Field(description="How many rows have an `error`.")

    def table(self) -> Columns:
        return dict(self.rows)

    def dump(self) -> tuple[bytes, bytes]:
        """Write many rows straight from the columns, which spares a Python object for each cell."""
        id_types = set(map(type, self.rows.id.tolist()))
        if len(self.rows) < _MANY_ROWS or {int, str} <= id_types:
            return super().dump()
        import polars as pl

        plain = {name: cells.tolist() if cells.dtype == object else cells for name, cells in self.rows}
        rows = orjson.Fragment(pl.DataFrame(plain, nan_to_null=True).write_json())
        summary = {"error_count": self.error_count} | self.model_dump(exclude={"rows"})
        return to_json({"rows": rows} | summary), to_json({"has_text_ids": int not in id_types} | summary)

    @classmethod
    def load(cls, shown: bytes, hidden: bytes) -> Self:
        """Read rows straight into columns, if `dump` has noted that their ids are of one type."""
        notes = orjson.loads(hidden)
        if "has_text_ids" not in notes:
            return super().load(shown, hidden)
        import polars as pl

        types = pl.Schema({name: str if name in _TEXTS else float for name in ChainRow.model_fields})
        types["id"] = pl.String() if notes["has_text_ids"] else pl.Int64()
        # As lines, Polars reads them in parallel pieces. No text holds these marks, whose quotes are bare.
        rows = shown[len(b'{"rows":[') : shown.rindex(b'],"error_count":')]
        frame = pl.read_ndjson(rows.replace(b'},{"id":', b'}\n{"id":'), schema=types)
        # A null would turn whole numbers into floating-point ones.
        columns = {
            c.name: c.to_list() if c.dtype.is_integer() and c.has_nulls() else c.to_numpy() for c in frame
        }
        return cls.model_validate(notes | {"rows": columns})
