"""Reads a chain's request into a `Sheet`, keeping a fault for each row that cannot be priced."""

import numpy as np

from solvers.core.arrays import FloatArray, LabelArray
from solvers.core.errors import located
from solvers.core.tables import Table, loaded
from solvers.options.chains.columns import LONGEST_EXPIRY, RATES, VOLATILITIES, ColumnReader, Faults
from solvers.options.chains.curves import read_curve
from solvers.options.chains.request import ChainRequest, with_usual_names
from solvers.options.chains.schedules import Schedules, read_schedules
from solvers.options.chains.sheet import Sheet
from solvers.options.contracts import LARGEST_PRICE, LEAST_PRICE, Call, Put
from solvers.options.deal import SAME_TIME, Curve
from solvers.options.markets import HIGHEST_VOLATILITY
from solvers.options.resolve import LARGEST_GROWTH
from solvers.options.vanilla.closed_form import Vanillas


def read_sheet(request: ChainRequest) -> Sheet:
    defaults = request.defaults
    with located("/rows"):
        table = with_usual_names(loaded(request.rows), defaults)
    reader = ColumnReader(table, request)
    curve = read_curve(request)
    # A faulty row goes through the arithmetic with the others, and is left out afterwards.
    with np.errstate(all="ignore"):
        options = _read_options(request, reader, curve)
        marks, mark_faults = _read_marks(table, request)
        reader.faults.adopt(mark_faults, among=np.isnan(options.volatilities))
        reader.faults.add(
            np.isnan(options.volatilities) & np.isnan(marks), "Give a 'volatility' or a 'price'."
        )
        schedules = Schedules.none(len(table))
        if request.dividend_table is not None:
            with located("/defaults/dividends" if request.dividends is None else "/dividends"):
                schedules = read_schedules(loaded(request.dividend_table), reader)
        values, durations = _value_dividends(options, curve, schedules)
    is_escrowed = defaults.dividend_model == "escrowed"
    options = options._replace(has_dividends=values > 0)
    if is_escrowed:
        options = options._replace(escrows=values, escrow_durations=durations)
        reader.faults.add(~(values < options.spots), "Its escrowed dividends are worth more than the spot.")
    return Sheet(
        ids=_ids(table),
        underlyings=_underlyings(reader),
        options=options,
        marks=marks,
        curve=curve,
        schedules=schedules,
        is_escrowed=is_escrowed,
        dividend_values=values,
        faults=reader.faults,
        mark_faults=mark_faults,
    )


def _read_marks(table: Table, request: ChainRequest) -> tuple[FloatArray, Faults]:
    reader = ColumnReader(table, request)
    marks = reader.numbers("price", request.defaults.price)
    reader.refuse((marks < 0) | (marks > LARGEST_PRICE), "price", marks, "but should be from 0 to 1e15.")
    return np.where(reader.faults.is_clear, marks, np.nan), reader.faults


def _read_options(request: ChainRequest, reader: ColumnReader, curve: Curve) -> Vanillas:
    defaults = request.defaults
    signs = reader.require("type", reader.words("type", {"put": Put.sign, "call": Call.sign}, defaults.type))
    spots = reader.require("spot", reader.numbers("spot", defaults.spot))
    reader.refuse(
        (spots < LEAST_PRICE) | (spots > LARGEST_PRICE), "spot", spots, "but should be above 0, up to 1e15."
    )
    strikes = reader.require("strike", reader.numbers("strike", defaults.strike))
    reader.refuse(
        (strikes < 0) | (strikes > LARGEST_PRICE), "strike", strikes, "but should be from 0 to 1e15."
    )
    default_expiry = None if defaults.expiry is None else request.years(defaults.expiry, "/defaults/expiry")
    expiries = reader.require("expiry", reader.times("expiry", default_expiry))
    reader.refuse(expiries < 0, "expiry", expiries, "in years from now: the option has expired.")
    reader.refuse(
        expiries > LONGEST_EXPIRY, "expiry", expiries, f"past the limit of {LONGEST_EXPIRY:g} years."
    )
    own_rates = reader.fractions("rate", RATES)
    has_default = np.isnan(own_rates) & (defaults.rate is not None)
    rates = reader.require(
        "rate", np.where(has_default, np.interp(expiries, curve.times, curve.rates), own_rates)
    )
    has_curve = has_default & (not curve.is_flat)
    lowest = np.where(
        has_curve, curve.forward_range(expiries[reader.faults.is_clear].max(initial=0))[0], rates
    )
    yields = reader.fractions("dividend_yield", RATES, defaults.dividend_yield)
    growths = -np.minimum(np.where(has_curve, curve.rates.min(), rates), yields) * expiries
    reader.faults.add(growths > LARGEST_GROWTH, "The rate or yield is so negative that values overflow.")
    is_american = reader.words("exercise", {"american": 1, "european": 0}, defaults.exercise) == 1
    volatilities = reader.fractions("volatility", VOLATILITIES, defaults.volatility)
    is_outside = (volatilities < 0) | (volatilities > HIGHEST_VOLATILITY)
    reader.refuse(is_outside, "volatility", volatilities, f"but should be from 0 to {HIGHEST_VOLATILITY:g}.")
    nothing = np.zeros(len(spots))
    return Vanillas(
        signs=signs,
        spots=spots,
        strikes=strikes,
        expiries=expiries,
        volatilities=volatilities,
        yields=yields,
        is_american=is_american,
        rates=rates,
        short_rates=np.where(has_curve, curve.rates[0], rates),
        lowest_forwards=lowest,
        has_curve=has_curve,
        has_dividends=nothing > 0,
        escrows=nothing,
        escrow_durations=nothing,
    )


def _value_dividends(options: Vanillas, curve: Curve, schedules: Schedules) -> tuple[FloatArray, FloatArray]:
    """Return what `Deal.dividend_values` sums to for each row, and that sum's fall per unit of the rate."""
    values, durations = np.zeros((2, len(options.spots)))
    for rows, times, amounts in schedules.in_turn():
        interest = np.where(options.has_curve[rows], curve.interest(times), options.rates[rows] * times)
        counts = (times > 0) & (times <= options.expiries[rows] + SAME_TIME) & (options.expiries[rows] > 0)
        today = np.where(
            counts, amounts * np.exp(np.minimum(options.yields[rows] * times - interest, 600)), 0
        )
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
    return None if cell is None else str(cell)
