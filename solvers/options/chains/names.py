"""What a chain's columns may be called, and the check that those which every row needs are there."""

from collections.abc import Mapping
from difflib import get_close_matches

import numpy as np

from solvers.core.errors import InputError, quote
from solvers.core.headers import words_of
from solvers.core.tables import Table
from solvers.core.units import with_percentages
from solvers.markets.fields import HIGHEST_VOLATILITY
from solvers.options.chains.symbols import holds_symbols

Names = Mapping[str, str]

# Each column, and the other names that it goes by. A name that is nearly one of these is a misspelling.
COLUMNS = {
    "id": "trade_id option_id contract_id",
    "underlying": "ticker symbol",
    "type": "option_type put_call call_put put/call call/put p/c c/p cp right",
    "spot": "spot_price underlying_price stock_price",
    "strike": "strike_price",
    "expiry": "expiration expiry_date expiration_date maturity",
    "rate": "interest_rate risk_free_rate",
    "dividend_yield": "div_yield yield",
    "exercise": "style exercise_style exercise_type",
    "volatility": "vol sigma",
    "price": "mark mid market_price option_price vendor_mark",
}
_FROM_VENDORS = {
    "underlying": "underlying_symbol underlying_ticker tckr_symb root",
    "type": "cp_flag option_typ opt_type optn_tp option_right call_or_put put_or_call",
    "spot": "underlying_last underlying_value undrlyg_pric price~",
    "strike": "strike_pr strk_pric exercise_price",
    "expiry": "exp_date expire_date expiry_dt xpry_dt expires maturity_date",
    "price": "mark_price mid_price midpoint",
    "bid": "bid_price best_bid best_bid_price bid_1545 bid_eod",
    "ask": "ask_price best_ask best_ask_price offer best_offer ask_1545 ask_eod",
    "last": "last_price last_sale last_trade_price last_traded_price ltp",
    "dte": "",
    "valuation_date": "quote_date data_date as_of_date",
    "strike_thousandths": "",
    "futures": "is_futures is_future",
    "quantity": "qty",
    "multiplier": "contract_multiplier contract_size",
    **{f"{name}_in_underlying": "" for name in ("price", "bid", "ask")},
}
# These may mean something else, and so serve only where the request would be refused without them.
_LAST_RESORTS = {
    "expiry": {"expiry": "exdate exp", "dte": "days years"},
    "price": {"last": "latest settle settle_pr settlement_price sttlm_pric close close_price cls_pric"},
}
KNOWN = [*COLUMNS | _FROM_VENDORS, "contract"]
_CONTRACTS = (
    "contract contract_symbol option_symbol occ_symbol contract_name instrument instrument_name option "
    "symbol ticker id option_id contract_id"
)
# Any one column of a group will do.
_NEEDS = {
    "type": ("type", "contract"),
    "spot": ("spot",),
    "strike": ("strike", "strike_thousandths", "contract"),
    "expiry": ("expiry", "dte", "contract"),
    "rate": ("rate",),
    "price": ("volatility", "price", "bid", "ask", "last", "price_in_underlying", "bid_in_underlying"),
}
_BESIDE_VOLUME = {"bid", "ask", "last", "iv", "implied", "open", "oi"}

# In the singular, as in `Expiry Month`, these are parts of a date.
_TIME_UNITS = {unit: unit for unit in ("days", "weeks", "months", "years")}
_TIME_UNITS |= {"dte": "days", "wks": "weeks", "yrs": "years"}
_EXPIRY_WORDS = {"dte", "expiry", "expiration", "exp", "expire", "maturity", "tenor", "term"}
_LINKING_WORDS = {"time", "to", "in", "until", "till", "left", "remaining", "calendar"}
_SPAN_WORDS = {*_TIME_UNITS, *_EXPIRY_WORDS, *_LINKING_WORDS}


def renamed(table: Table, columns: Names) -> Table:
    """Give each column its usual name. Where two could have it, the alias listed first wins."""
    return table.renamed({a: usual for usual, aliases in columns.items() for a in (usual, *aliases.split())})


def time_unit(header: str) -> str | None:
    """Return the unit of time that a header states, as `DTE` and `Expiry (days)` do."""
    words = words_of(header)
    unit = next((_TIME_UNITS[word] for word in words if word in _TIME_UNITS), None)
    return "business days" if unit and {"trading", "business", "working"} & set(words) else unit


def spans(table: Table) -> list[str]:
    """Return the columns that count the time to something in a stated unit, such as `Days to expiry`."""
    return [name for name in table.columns if time_unit(name) and _SPAN_WORDS.issuperset(words_of(name))]


def time_column(table: Table) -> str:
    """Return the name of the column that dates a curve's or a schedule's rows."""
    return "time" if "time" in table else next(iter(spans(table)), "time")


def with_usual_names(table: Table, given: set[str]) -> Table:
    """Rename the columns of a table with a row for each option. `given` names what the request supplies."""
    table = _with_contract(table)
    table = with_percentages(table, "volatility", "rate", "dividend_yield")
    table = renamed(renamed(table, COLUMNS), _FROM_VENDORS)
    if _is_traded_volume(table):
        table = renamed(table.without("volatility"), {"volatility": "sigma"})
    table = table.renamed({name: "dte" for name in spans(table) if _EXPIRY_WORDS & set(words_of(name))})
    if "ask" in table:  # Beside quotes, this is their own date. In a book it may be a trade's.
        table = renamed(table, {"valuation_date": "date"})
    for need in _lacking(table, given):
        table = renamed(table, _LAST_RESORTS.get(need, {}))
    return table


def _lacking(table: Table, given: set[str]) -> list[str]:
    return [name for name, columns in _NEEDS.items() if name not in given and not table.has_any(*columns)]


def check_columns(table: Table, given: set[str]) -> None:
    if not table.columns:
        raise InputError("Should have a column that describes the options, such as 'strike'")
    lacking = [("volatility", "price") if name == "price" else name for name in _lacking(table, given)]
    table.require(*lacking, remedy=", as a column or in `defaults`", taken=KNOWN)
    absent = [name for name in COLUMNS if name != "id" and name not in table and name not in table.source.map]
    spellings = {spelling: name for name in absent for spelling in (name, *COLUMNS[name].split())}
    for name in table.without(*KNOWN).columns:
        # Passing over a misspelt column would silently price with a default in its place.
        for meant in get_close_matches(name[:40].strip("_()%$"), spellings, n=1, cutoff=0.85):
            raise InputError(
                f"The column {quote(name)} looks like {quote(spellings[meant])}. Give it that name, with "
                "percentages written as 0.2 or 20%, or else a name that is clearly different."
            )


def _with_contract(table: Table) -> Table:
    """Find the column of option symbols by its cells, since `symbol` may as well be the underlying's."""
    if "contract" in table.source.map:
        return table
    for alias in _CONTRACTS.split():
        name = table.find(alias)
        if name and holds_symbols(table, name):
            table = table.with_column("contract", table.columns[name], name)
            would_be_underlying = alias in COLUMNS["underlying"].split() and name not in table.source.map
            return table.without(name) if would_be_underlying else table
    return table.without("contract")


def _is_traded_volume(table: Table) -> bool:
    """Whether `Vol` counts contracts: it holds whole numbers, beside quotes and no other volume."""
    if "volatility" not in table or "volatility" in table.source.map or not is_bare_vol(table):
        return False
    words = {word for name in table.columns for word in words_of(name)}
    if "volume" in table or not words & _BESIDE_VOLUME:
        return False
    numbers = table.unnoted().read_numbers("volatility")[0]
    # Coins trade in fractions of a contract, and no volatility beside an implied one runs to 1,000%.
    is_vast = bool(words & {"iv", "implied"}) and bool((numbers > HIGHEST_VOLATILITY).any())
    return is_vast or not np.nansum(numbers % 1)


def is_bare_vol(table: Table) -> bool:
    header = table.header("volatility")
    return "vol" in words_of(header) and header not in table.source.percentages
