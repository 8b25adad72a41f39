"""What a chain is asked with, and what its columns may be called."""

from datetime import date, datetime, time
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    GetPydanticSchema,
    PrivateAttr,
    Tag,
    model_validator,
)

from solvers.core.errors import InputError, located
from solvers.core.limits import Size, check_size
from solvers.core.spec import DatasetReference, Spec
from solvers.core.tables import Table, TableField, is_table, loaded
from solvers.markets.curves import VolatilityCurve, Yield, ZeroCurve, resolve_curve, resolve_volatility
from solvers.markets.dates import DatedRequest, Time
from solvers.markets.dividends import DividendModel, Futures
from solvers.markets.fields import LARGEST_PRICE, Price, Rate, Volatility
from solvers.markets.typed_dates import DateOrder
from solvers.options.chains.names import check_columns
from solvers.options.chains.sides import split_sides

# Rows that take about a second, and so need not wait behind long jobs.
_QUICK_ROWS, _QUICK_GRID_ROWS = 100_000, 400


def _rate_form(rate: Any) -> str:
    is_columns = isinstance(rate, dict) and not rate.keys() & {"times", "rates"}
    return "as_table" if is_columns or isinstance(rate, list) or is_table(rate) else "as_rates"


_RateOrCurve = Annotated[
    Annotated[Rate | ZeroCurve, Tag("as_rates")] | Annotated[TableField, GetPydanticSchema, Tag("as_table")],
    Discriminator(_rate_form),
    # A zero curve has the form of a table too, which `oneOf` would hold against it.
    GetPydanticSchema(None, lambda schema, handler: {"anyOf": handler(schema)["oneOf"]}),
]


def _read_time(value: Any) -> Any:
    try:
        return time.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise InputError("Should be a time of day, such as 16:00") from None


class ChainDefaults(Spec):
    """Values for the columns that are missing, and for blank cells."""

    type: Literal["put", "call"] | None = Field(default=None, description="The kind of option.")
    spot: Price | None = Field(default=None, description="The underlying's price now, in money.")
    strike: float | None = Field(default=None, ge=0, le=LARGEST_PRICE, description="In money.")
    expiry: Time | None = Field(default=None, description="Years from now, or a date.")
    rate: _RateOrCurve | None = Field(
        default=None,
        description="The risk-free rate a year, continuously compounded, or a zero curve. The curve may be a "
        "table with the columns `time` (years, a date or a tenor) and `rate` or `discount_factor`.",
    )
    dividend_yield: Yield
    futures: Futures
    exercise: Literal["american", "european"] | None = Field(
        default=None, description="When to exercise. Left out, american, but european for a type CE or PE."
    )
    volatility: Volatility | VolatilityCurve | None = Field(
        default=None, description="To price with, a year (0.2 is 20%), or a curve of implied volatilities."
    )
    price: float | None = Field(default=None, ge=0, le=LARGEST_PRICE, description="To imply from, in money.")
    quantity: float | None = Field(default=None, description="Contracts held: negative if short.")
    multiplier: float | None = Field(default=None, gt=0, description="Units of the underlying in a contract.")
    dividends: TableField | None = Field(default=None, description="The same as the request's `dividends`.")
    dividend_model: DividendModel


class Shifts(Spec):
    """A scenario under which to price every row. Volatilities are implied before it."""

    spot: float = Field(
        default=0.0, gt=-1, le=100, description="As a share of each spot: -0.1 is a fall of 10%."
    )
    volatility: float = Field(
        default=0.0, ge=-5, le=5, description="Added to each volatility: 0.01 is a point."
    )
    rate: float = Field(default=0.0, ge=-1, le=1, description="Added to each rate, and to the whole curve.")
    days: float = Field(default=0.0, ge=0, le=36_600, description="Calendar days that pass.")


class ChainRequest(DatedRequest):
    """Puts and calls, each on one Black-Scholes asset."""

    row_limit: ClassVar[Size] = "rows"

    rows: TableField = Field(
        description="One option a row: `id`, `underlying`, `type`, `spot`, `strike`, `expiry` (years or a "
        "date), `rate`, `dividend_yield`, `futures`, `exercise`, and `volatility` to price, or else `price` "
        "or `bid` and `ask` to imply. A book adds `quantity` and `multiplier`. Calls and puts may also "
        "stand side by side."
    )
    defaults: ChainDefaults = Field(
        default_factory=lambda: ChainDefaults.parse({}), description="For missing columns and cells."
    )
    dividends: TableField | None = Field(
        default=None,
        description="Cash dividends: `time` (ex-dividend, in years or as a date), `amount` (money) and "
        "`underlying`. Without that last column they apply to every row.",
    )
    date_order: DateOrder | None = Field(
        default=None, description="How to read a date such as 03/04/2027. Without it, such a date is refused."
    )
    expiry_time: Annotated[time, BeforeValidator(_read_time)] | None = Field(
        default=None,
        description="When an option expires whose date has no time of day, as 16:00. It needs a time of day "
        "in `valuation_date`. Left out, such a date is whole days away.",
    )
    greeks: bool = Field(default=True, description="Whether to give delta, gamma, vega, theta and rho.")
    shifts: Shifts | None = Field(default=None, description="Reprices the rows under a scenario.")

    _sides: list[Table] = PrivateAttr(default=[])

    @property
    def dividend_table(self) -> Table | DatasetReference | None:
        return self.defaults.dividends if self.dividends is None else self.dividends

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.dividends is not None and self.defaults.dividends is not None:
            raise InputError("Give dividends here or in `defaults`, not in both.", "/dividends")
        if self.expiry_time is not None and not isinstance(self.valuation_date, datetime):
            raise InputError(
                "Needs a time of day in `valuation_date` too, as 2027-01-15T09:30", "/expiry_time"
            )
        if self.expiry_time is not None and self.expiry_time.tzinfo:
            raise InputError("Should have no time zone: it is in that of `valuation_date`", "/expiry_time")
        rows_may_be_dated = not isinstance(self.rows, Table) or "valuation_date" in self.sides()[0]
        if self.valuation_date is not None or not rows_may_be_dated:
            if isinstance(self.defaults.rate, ZeroCurve):
                resolve_curve(self, self.defaults.rate, "/defaults/rate")
            resolve_curve(self, self.defaults.dividend_yield, "/defaults/dividend_yield")
            resolve_volatility(self, self.defaults.volatility or 0.0, "/defaults/volatility")
            if self.defaults.expiry is not None:
                self.default_expiry(self.defaults.expiry)
        return self

    def default_expiry(self, expiry: float | date) -> float:
        return self.expiry_years(expiry, "/defaults/expiry", self.expiry_time)

    def sides(self) -> list[Table]:
        """Return the rows, or their calls and their puts, with the columns checked and renamed."""
        if self._sides:
            return self._sides
        given = {name for name, value in self.defaults if value is not None}
        given |= {"price"} if "volatility" in given else set()
        with located("/rows"):
            table = loaded(self.rows)
            if not len(table):
                raise InputError("Should hold at least one option")
            sides = split_sides(table, given)
            check_size("rows", len(sides) * len(table))
            for side in sides:
                check_columns(side, given | ({"type"} if len(sides) > 1 else set()))
        self._sides = sides
        return sides

    def is_quick(self) -> bool:
        rate, dividends = self.defaults.rate, self.dividend_table
        if not isinstance(self.rows, Table) or DatasetReference in (type(rate), type(dividends)):
            return False
        curves = rate, self.defaults.dividend_yield, self.defaults.volatility
        needs_grids = dividends is not None or any(isinstance(each, Spec | Table) for each in curves)
        return len(self.rows) <= (_QUICK_GRID_ROWS if needs_grids else _QUICK_ROWS)
