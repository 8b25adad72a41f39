"""Reads a chain's request into a `Sheet`, keeping a fault for each row that cannot be priced."""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, LabelArray
from solvers.core.errors import located
from solvers.core.tables import Table, loaded
from solvers.markets.curves import Curve, VarianceCurve, resolve_curve, resolve_volatility
from solvers.markets.dates import SAME_TIME
from solvers.markets.fields import HIGHEST_VOLATILITY, LARGEST_PRICE, LEAST_PRICE
from solvers.options.chains.book import read_positions
from solvers.options.chains.columns import RATES, VOLATILITIES, ColumnReader, Faults
from solvers.options.chains.curves import read_curve
from solvers.options.chains.names import is_bare_vol
from solvers.options.chains.quotes import read_quotes
from solvers.options.chains.request import ChainRequest, Shifts
from solvers.options.chains.schedules import Schedules, read_schedules
from solvers.options.chains.sheet import Sheet
from solvers.options.chains.sides import note_sides, stacked
from solvers.options.chains.symbols import with_terms
from solvers.options.chains.term_structures import TermStructures
from solvers.options.chains.times import LONGEST_EXPIRY, Calendar
from solvers.options.resolve import LARGEST_GROWTH
from solvers.options.terms import Call, Put
from solvers.options.vanilla.closed_form import Vanillas

# India's exchanges add the style to the type: E for European, A for American.
_TYPE_SPELLINGS = {"ce": "call", "pe": "put", "pa": "put", "call option": "call", "put option": "put"}
_FLAG_SPELLINGS = {"yes": "true", "y": "true", "1": "true", "1.0": "true"}
_FLAG_SPELLINGS |= {"no": "false", "n": "false", "0": "false", "0.0": "false"}
# No market lists most of its strikes at this many times the spot.
_FARTHEST_STRIKES = 50


# A faulty row goes through the arithmetic with the others, and is left out afterwards.
@np.errstate(all="ignore")
def read_sheet(request: ChainRequest) -> Sheet:
    defaults, sides = request.defaults, request.sides()
    with located("/rows"):
        table = with_terms(stacked(sides))
        reader = ColumnReader(table)
        calendar = Calendar(request).dated_by(table)
    curves = (
        read_curve(calendar.request),
        resolve_curve(calendar.request, defaults.dividend_yield, "/defaults/dividend_yield"),
        resolve_volatility(calendar.request, defaults.volatility or 0.0, "/defaults/volatility"),
    )
    default_expiry = calendar.default_expiry()
    with located("/rows"):
        options, followed = _read_options(
            request, reader, _read_expiries(calendar, reader, default_expiry), *curves
        )
        quotes = read_quotes(table, defaults.price, options)
        ids, underlyings = _ids(table), _underlyings(reader)
        positions = read_positions(table, defaults, is_wanted=request.shifts is not None)
        note_sides(table, sides)
    quotes.faults.add(
        np.isnan(options.volatilities) & np.isnan(quotes.marks), "Give a 'volatility' or a 'price'."
    )
    schedules = Schedules.none(len(table))
    if request.dividend_table is not None:
        with located("/defaults/dividends" if request.dividends is None else "/dividends"):
            schedules = read_schedules(loaded(request.dividend_table), reader, calendar.request)
    schedules = schedules._replace(counts=schedules.counts * ~options.is_futures)
    is_escrowed, nothing = defaults.dividend_model == "escrowed", np.zeros(len(table))
    return _with_dividends(
        Sheet(
            table,
            ids,
            underlyings,
            options,
            quotes,
            followed,
            schedules,
            is_escrowed,
            nothing,
            reader.faults,
            positions,
        )
    )


@np.errstate(all="ignore")
def shifted(sheet: Sheet, shifts: Shifts, days_a_year: float) -> Sheet:
    """As days pass, a curve keeps its figure for each term, and an option that expires has its payoff."""
    options, curves, passed = sheet.options, sheet.curves, shifts.days / days_a_year
    # A row that would take a curve's quote below 0 leaves the curve, and is refused for that quote.
    lowest = curves.volatilities.quotes.min()
    is_refused = curves.on_volatilities & (lowest + shifts.volatility < 0)
    curves = curves._replace(
        rates=curves.rates.shifted(shifts.rate),
        volatilities=curves.volatilities.shifted(shifts.volatility),
        on_volatilities=curves.on_volatilities & ~is_refused,
    )
    options = options._replace(
        spots=options.spots * (1 + shifts.spot),
        expiries=np.maximum(options.expiries - passed, 0),
        rates=options.rates + shifts.rate,
        volatilities=np.where(is_refused, lowest, options.volatilities) + shifts.volatility,
    )
    schedules = sheet.schedules._replace(times=sheet.schedules.times - passed)
    return _with_dividends(
        replace(sheet, options=curves.applied(options), curves=curves, schedules=schedules)
    )


def _with_dividends(sheet: Sheet) -> Sheet:
    values, durations = _value_dividends(sheet.options, sheet.curves, sheet.schedules)
    options = sheet.options._replace(has_dividends=values > 0)
    if sheet.is_escrowed:
        options = options._replace(escrows=values, escrow_durations=durations)
        sheet.faults.add(~(values < options.spots), "Its escrowed dividends are worth more than the spot.")
    return replace(sheet, options=options, dividend_values=values)


def _read_expiries(calendar: Calendar, reader: ColumnReader, default: FloatArray | float) -> FloatArray:
    """Read each row's expiry from the first column that settles it."""
    expiries, faults = np.full(len(reader.table), np.nan), Faults(len(reader.table))
    for name in ("expiry", "contract_expiry", "dte"):
        if name in reader.table and np.isnan(expiries).any():
            attempt = ColumnReader(reader.table)
            expiries = np.where(np.isnan(expiries), calendar.times(attempt, name, "expiry"), expiries)
            faults.adopt(attempt.faults)
    reader.faults.adopt(faults, among=np.isnan(expiries))
    expiries = np.where(np.isnan(expiries), default, expiries)
    if calendar.day_faults:
        reader.faults.adopt(calendar.day_faults, among=np.isnan(expiries))
    return expiries


def _read_strikes(reader: ColumnReader, spots: FloatArray, default: float | None) -> FloatArray:
    if "strike_thousandths" in reader.table:
        strikes = reader.numbers("strike_thousandths") / 1000
        return strikes if default is None else np.where(np.isnan(strikes), default, strikes)
    strikes = reader.numbers("strike", default)
    is_far = strikes > _FARTHEST_STRIKES * spots
    if "strike" in reader.table and 2 * is_far.sum() > np.count_nonzero(strikes + spots > 0):
        reason = (
            f"and most strikes are over {_FARTHEST_STRIKES} times the spot, so they are not in its unit. "
            f"If they are in thousandths, {reader.remedy('strike_thousandths', 'strike')}."
        )
        reader.refuse(strikes > 0, "strike", strikes, reason)
    return strikes


def _read_styles(reader: ColumnReader, default: str | None) -> BoolArray:
    """Return whether each option is American."""
    styles = reader.words("exercise", {"american": 1, "european": 0}, default)
    is_american = np.ones(len(styles), dtype=bool)
    if default is None and "type" in reader.table:
        texts, codes = reader.texts("type")
        is_american = np.array([text.lower() not in ("ce", "pe") for text in texts])[codes]
    return np.where(np.isnan(styles), is_american, styles == 1)


def _read_volatilities(reader: ColumnReader) -> FloatArray:
    given = reader.fractions("volatility", VOLATILITIES)
    if is_bare_vol(reader.table) and (given > VOLATILITIES.alone).any() and not np.nansum(given % 1):
        reason = "in a column of whole numbers: percentages, or traded volume. Write 20% as 0.2 or as 20%."
        reader.refuse(given >= 0, "volatility", given, reason)
    is_outside = (given < 0) | (given > HIGHEST_VOLATILITY)
    reader.refuse(is_outside, "volatility", given, f"but should be from 0 to {HIGHEST_VOLATILITY:g}.")
    return given


def _read_options(
    request: ChainRequest,
    reader: ColumnReader,
    expiries: FloatArray,
    rates: Curve,
    yields: Curve,
    volatilities: VarianceCurve,
) -> tuple[Vanillas, TermStructures]:
    defaults = request.defaults
    types = reader.words("type", {"put": Put.sign, "call": Call.sign}, defaults.type, _TYPE_SPELLINGS)
    signs = reader.require("type", types)
    spots = reader.require("spot", reader.numbers("spot", defaults.spot))
    reader.refuse(
        (spots < LEAST_PRICE) | (spots > LARGEST_PRICE), "spot", spots, "but should be above 0, up to 1e15."
    )
    strikes = reader.require("strike", _read_strikes(reader, spots, defaults.strike))
    reader.refuse(
        (strikes < 0) | (strikes > LARGEST_PRICE), "strike", strikes, "but should be from 0 to 1e15."
    )
    reader.require("expiry", expiries)
    reader.refuse(expiries < 0, "expiry", expiries, "in years from now: the option has expired.")
    reader.refuse(
        expiries > LONGEST_EXPIRY, "expiry", expiries, f"past the limit of {LONGEST_EXPIRY:g} years."
    )
    own_rates = reader.fractions("rate", RATES)
    takes_rate = np.isnan(own_rates) & (defaults.rate is not None)
    own_rates = reader.require("rate", np.where(takes_rate, rates.rates.min(), own_rates))
    flags = reader.words("futures", {"true": 1, "false": 0}, str(defaults.futures).lower(), _FLAG_SPELLINGS)
    is_futures, own_yields = flags == 1, reader.fractions("dividend_yield", RATES)
    reason = "but a futures price allows for it already. Leave it empty."
    reader.refuse(is_futures & (np.abs(own_yields) > 0), "dividend_yield", own_yields, reason)
    takes_yield = np.isnan(own_yields) & ~is_futures
    own_yields = np.where(takes_yield, yields.rates.min(), np.nan_to_num(own_yields))
    growths = -np.minimum(own_rates, own_yields) * expiries
    reader.faults.add(growths > LARGEST_GROWTH, "The rate or yield is so negative that values overflow.")
    is_american = _read_styles(reader, defaults.exercise)
    own_volatilities = _read_volatilities(reader)
    takes_volatility = np.isnan(own_volatilities) & (defaults.volatility is not None)
    curves = TermStructures(
        rates,
        yields,
        volatilities,
        on_rates=takes_rate & (not rates.is_flat),
        on_yields=takes_yield & (not yields.is_flat),
        on_volatilities=takes_volatility & (not volatilities.is_flat),
    )
    nothing = np.zeros(len(spots))
    options = Vanillas._make([nothing] * len(Vanillas._fields))._replace(
        signs=signs,
        spots=spots,
        strikes=strikes,
        expiries=expiries,
        is_american=is_american,
        is_futures=is_futures,
        rates=own_rates,
        yields=own_yields,
        volatilities=np.where(takes_volatility, volatilities.quotes[0], own_volatilities),
    )
    return curves.applied(options), curves


def _value_dividends(
    options: Vanillas, curves: TermStructures, schedules: Schedules
) -> tuple[FloatArray, FloatArray]:
    """Return what `Deal.dividend_values` sums to for each row, and that sum's fall per unit of the rate."""
    values, durations = np.zeros((2, len(options.spots)))
    for rows, times, amounts in schedules.in_turn():
        counts = (times > 0) & (times <= options.expiries[rows] + SAME_TIME) & (options.expiries[rows] > 0)
        today = np.where(counts, amounts * np.exp(np.minimum(-curves.growths(options, rows, times), 600)), 0)
        values[rows] += today
        durations[rows] += today * times
    return values, durations


def _ids(table: Table) -> LabelArray:
    """Return the ids as given, or else number the rows from 1."""
    if "id" not in table:
        return np.arange(1, len(table) + 1)
    column = table.column("id")
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu":
        return column
    ids = table.cells("id")
    if set(map(type, ids)) <= {str, type(None)}:
        return ids
    return np.array([_label(cell) for cell in ids], dtype=object)


def _underlyings(reader: ColumnReader) -> LabelArray:
    if "underlying" not in reader.table:
        return np.full(len(reader.table), None)
    texts, codes = reader.texts("underlying")
    return np.array([text or None for text in texts], dtype=object)[codes]


def _label(cell: object) -> int | str | None:
    if isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) < 2**63 and cell % 1 == 0:
        return int(cell)
    return None if cell is None or cell != cell else str(cell)
