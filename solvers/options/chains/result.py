"""A chain's answer: columns in the library, and a list of rows in JSON."""

import math
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import orjson
from pydantic import Field, GetJsonSchemaHandler, model_serializer, model_validator
from pydantic_core import CoreSchema

from solvers.core.arrays import Floats, LabelArray, Labels, to_json
from solvers.core.columns import distinct_cells
from solvers.core.result import Columns, Figures, Record, Result
from solvers.core.threads import blocks
from solvers.options.chains.book import BookTotal
from solvers.options.vanilla.closed_form import GREEK_NAMES

if TYPE_CHECKING:
    import polars as pl

# Writing in blocks has a fixed cost, which pays from so many rows. Larger blocks take more memory.
_MANY_ROWS, _BLOCK = 2000, 2**15
_MOST_HEADLINE_UNDERLYINGS = 8
_READ_BYTES = 2**22
_OPENING = b'{"rows":['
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
    bid_implied_volatility: float | None = Field(default=None, description="Of the bid, if there are bids.")
    ask_implied_volatility: float | None = Field(default=None, description="Of the ask, if there are asks.")
    value: float | None = Field(default=None, description="In a book: `price` × quantity × multiplier.")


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
    bid_implied_volatility: Floats | None = None
    ask_implied_volatility: Floats | None = None
    value: Floats | None = None

    def present(self) -> dict[str, LabelArray]:
        return {name: column for name, column in self if column is not None}

    def __len__(self) -> int:
        return len(self.id)

    @model_validator(mode="before")
    @classmethod
    def _from_rows(cls, data: Any) -> Any:
        if isinstance(data, list):
            return {name: [row[name] for row in data] for name in data[0]}
        return data

    @model_serializer
    def _as_rows(self) -> Any:
        columns = self.present()
        cells = ([cell if cell == cell else None for cell in column.tolist()] for column in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        return {"type": "array", "items": ChainRow.model_json_schema()}


class ChainPrices(Result):
    """Prices, Greeks and implied volatilities, in the order of the rows."""

    serves_as_parent: ClassVar[bool] = False

    rows: ChainColumns = Field(description="One for each row of the request.")
    error_count: int = Field(description="How many rows have an `error`.")
    totals: list[BookTotal] | None = Field(default=None, description="In a book: one for each underlying.")
    faulty_rows: list[str] = Field(default=[], exclude=True, description="The first with errors, as typed.")

    def table(self) -> Columns:
        return self.rows.present()

    def figures(self) -> Figures:
        """A book has its whole value. Greeks do not add over underlyings, so each of a few has its own."""
        figures: Figures = {}
        if totals := self.totals:
            values = [total.value for total in totals]
            figures["value"] = None if None in values else math.fsum(filter(None, values))
            for total in totals if len(totals) <= _MOST_HEADLINE_UNDERLYINGS else ():
                suffix = f"_{total.underlying}" if len(totals) > 1 else ""
                figures |= {name + suffix: getattr(total, name) for name in ("value", *GREEK_NAMES)}
        known = {name: figure for name, figure in figures.items() if figure is not None}
        return known | {"row_count": len(self.rows), "error_count": self.error_count}

    def dump_to(self, file: IO[bytes]) -> bytes:
        """Write many rows straight from the columns, which spares a Python object for each cell."""
        if len(self.rows) < _MANY_ROWS:
            return super().dump_to(file)
        summary = {"error_count": self.error_count} | self.model_dump(exclude={"rows"})
        id_types = set(map(type, self.rows.id)) if self.rows.id.dtype == object else {int}
        notes = {"has_text_ids": int not in id_types, "names": list(self.table())} | summary
        is_mixed = {int, str} <= id_types
        file.writelines(self._parts(to_json(summary), is_mixed))
        return to_json({"faulty_rows": self.faulty_rows} | ({} if is_mixed else notes))

    def _parts(self, summary: bytes, is_mixed: bool) -> Iterator[bytes]:
        import polars as pl

        yield _OPENING
        for block in blocks(len(self.rows), _BLOCK):
            columns = {name: cells[block] for name, cells in self.rows.present().items()}
            if is_mixed:  # A column of Polars has one type.
                rows = to_json(ChainColumns(**columns).model_dump())
            else:
                plain = {name: c.tolist() if c.dtype == object else c for name, c in columns.items()}
                rows = pl.DataFrame(plain, nan_to_null=True).write_json().encode()
            yield (b"," if block.start else b"") + rows[1:-1]
        yield b"]," + summary[1:]

    @classmethod
    def load_from(cls, file: IO[bytes], hidden: bytes, only_to_act: bool = False) -> Self:
        """Read rows straight into columns, if `dump` has noted that their ids are of one type."""
        notes = orjson.loads(hidden)
        if "has_text_ids" not in notes:
            return super().load_from(file, hidden)
        import polars as pl

        names = notes.get("names") or [
            name for name, field in ChainRow.model_fields.items() if field.is_required()
        ]
        types = pl.Schema({name: pl.String() if name in _TEXTS else pl.Float64() for name in names})
        types["id"] = pl.String() if notes["has_text_ids"] else pl.Int64()
        pieces: dict[str, list[Any]] = {name: [] for name in names}
        for lines in _as_lines(iter(lambda: file.read(_READ_BYTES), b"")):
            for column in pl.read_ndjson(lines, schema=types):
                pieces[column.name].append(_cells(column))
        return cls.model_validate(
            notes | {"rows": {name: np.concatenate(pieces.pop(name)) for name in names}}
        )


def _as_lines(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the rows in pieces, one to a line. No text holds these marks, whose quotes are bare."""
    pending = b""
    for part in parts:
        whole, mark, pending = (pending + part).removeprefix(_OPENING).rpartition(b'},{"id":')
        if mark:
            yield whole.replace(mark, b'}\n{"id":') + b"}"
            pending = b'{"id":' + pending
    yield pending[: pending.rindex(b'],"error_count":')]


def _cells(column: "pl.Series") -> Any:
    if column.name in _TEXTS:  # Equal texts share one object.
        texts, codes = distinct_cells(column)
        return np.array(texts, dtype=object)[codes]
    # A null would turn whole numbers into floating-point ones.
    is_gappy = column.dtype.is_integer() and column.has_nulls()
    return np.array(column.to_list(), dtype=object) if is_gappy else column.to_numpy(writable=True)
