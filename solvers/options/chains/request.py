"""What a chain is asked with, and what its columns may be called."""

from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, GetPydanticSchema, Tag, model_validator

from solvers.core.errors import InputError, located, quote
from solvers.core.limits import check_size
from solvers.core.spec import DatasetReference, Spec
from solvers.core.tables import Table, TableField
from solvers.options.chains.typed_dates import DateOrder
from solvers.options.contracts import LARGEST_PRICE
from solvers.options.dates import DatedRequest, Time
from solvers.options.markets import DividendModel, Price, Rate, Volatility, ZeroCurve
from solvers.options.resolve import resolve_curve

# Each column, and the other names that it goes by.
COLUMNS = {
    "id": ("trade_id", "option_id", "contract_id"),
    "underlying": ("ticker", "symbol"),
    "type": ("option_type", "put_call", "call_put", "put/call", "call/put", "p/c", "c/p", "cp", "right"),
    "spot": ("spot_price", "underlying_price", "stock_price"),
    "strike": ("strike_price",),
    "expiry": ("expiration", "expiry_date", "expiration_date", "maturity"),
    "rate": ("interest_rate", "risk_free_rate"),
    "dividend_yield": ("div_yield", "yield"),
    "exercise": ("style", "exercise_style", "exercise_type"),
    "volatility": ("vol", "sigma"),
    "price": ("mark", "mid", "market_price", "option_price", "vendor_mark"),
}
_QUICK_ROWS, _QUICK_GRID_ROWS = 100_000, 400


def _rate_form(rate: Any) -> str:
    is_columns = isinstance(rate, dict) and not rate.keys() & ZeroCurve.model_fields
    return "as_table" if is_columns or isinstance(rate, list | Table | DatasetReference) else "as_rates"


_RateOrCurve = Annotated[
    Annotated[Rate | ZeroCurve, Tag("as_rates")] | Annotated[TableField, GetPydanticSchema, Tag("as_table")],
    Discriminator(_rate_form),
    # A zero curve has the form of a table too, which `oneOf` would hold against it.
    GetPydanticSchema(None, lambda schema, handler: {"anyOf": handler(schema)["oneOf"]}),
]


class ChainDefaults(Spec):
    """Values for the columns that are missing, and for blank cells."""

    type: Literal["put", "call"] | None = Field(default=None, description="The kind of option.")
    spot: Price | None = Field(default=None, description="The underlying's price now, in money.")
    strike: float | None = Field(default=None, ge=0, le=LARGEST_PRICE, description="In money.")
    expiry: Time | None = Field(default=None, description="Years from now, or a date.")
    rate: _RateOrCurve | None = Field(
        default=None,
        description="The risk-free rate a year, continuously compounded, or a zero curve. The curve may be a "
        "table with the columns `time` (years, a date or a tenor such as 3M) and `rate`.",
    )
    dividend_yield: Rate = Field(default=0.0, description="Continuous yield a year (0.02 is 2%).")
    exercise: Literal["american", "european"] = Field(default="american", description="When to exercise.")
    volatility: Volatility | None = Field(default=None, description="To price with, a year (0.2 is 20%).")
    price: float | None = Field(default=None, ge=0, le=LARGEST_PRICE, description="To imply from, in money.")
    dividends: TableField | None = Field(default=None, description="The same as the request's `dividends`.")
    dividend_model: DividendModel


class ChainRequest(DatedRequest):
    """Puts and calls, each on one Black-Scholes asset."""

    rows: TableField = Field(
        description="One option a row: `id`, `underlying`, `type`, `spot`, `strike`, `expiry` (years or a "
        "date), `rate`, `dividend_yield`, `exercise`, and `volatility` to price or `price` to imply."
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
    greeks: bool = Field(default=True, description="Whether to give delta, gamma, vega, theta and rho.")

    @property
    def dividend_table(self) -> Table | DatasetReference | None:
        return self.defaults.dividends if self.dividends is None else self.dividends

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.dividends is not None and self.defaults.dividends is not None:
            raise InputError("Give dividends here or in `defaults`, not in both.", "/dividends")
        if isinstance(self.defaults.rate, ZeroCurve):
            resolve_curve(self, self.defaults.rate, "/defaults/rate")
        if self.defaults.expiry is not None:
            self.years(self.defaults.expiry, "/defaults/expiry")
        if isinstance(self.rows, Table):
            with located("/rows"):
                with_usual_names(self.rows, self.defaults)
        return self

    def is_quick(self) -> bool:
        rate, dividends = self.defaults.rate, self.dividend_table
        if not isinstance(self.rows, Table) or DatasetReference in (type(rate), type(dividends)):
            return False
        needs_grids = dividends is not None or isinstance(rate, ZeroCurve | Table)
        return len(self.rows) <= (_QUICK_GRID_ROWS if needs_grids else _QUICK_ROWS)


def renamed(table: Table, columns: dict[str, tuple[str, ...]]) -> Table:
    """Give each column its usual name. Where two could have it, the alias listed first wins."""
    for usual, aliases in columns.items():
        for alias in aliases:
            if alias in table:
                table = table.renamed({alias: usual})
    return table


def with_usual_names(table: Table, defaults: ChainDefaults) -> Table:
    """Rename the columns, and check that those which every row needs are there."""
    if not len(table):
        raise InputError("Should hold at least one option")
    check_size("rows", len(table))
    table = renamed(table, COLUMNS)
    absent = [name for name in COLUMNS if name not in table]
    spellings = {spelling: name for name in absent if name != "id" for spelling in (name, *COLUMNS[name])}
    for name in (name for name in table.columns if name not in COLUMNS):
        # Passing over a misspelt column would silently price with a default in its place.
        for meant in get_close_matches(name[:40].strip("_()%$"), spellings, n=1, cutoff=0.85):
            raise InputError(
                f"The column {quote(name)} looks like {quote(spellings[meant])}. Give it that name, with "
                "percentages written as 0.2 or 20%, or else a name that is clearly different."
            )
    lacking = [name for name in absent if getattr(defaults, name, "") is None]
    needed = [name for name in lacking if name not in ("volatility", "price")]
    if {"volatility", "price"} <= set(lacking):
        needed.append("volatility' or 'price")
    if needed:
        found = ", ".join(map(quote, list(table.columns)[:15]))
        raise InputError(
            f"Needs {', '.join(map(quote, needed))}, as a column or in `defaults`. It has: {found}."
        )
    return table
