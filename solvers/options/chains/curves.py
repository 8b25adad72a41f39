"""A chain's default rate as a curve: from a number, a zero curve, or a sheet of rates or discount factors."""

import re

import numpy as np

from solvers.core.errors import InputError, located
from solvers.core.tables import Table, loaded
from solvers.core.units import with_percentages
from solvers.markets.curves import (
    LARGEST_DISCOUNT_FACTOR,
    Curve,
    ZeroCurve,
    curve_of_discounts,
    resolve_curve,
)
from solvers.markets.dates import SAME_TIME
from solvers.options.chains.columns import CURVE_RATES, ColumnReader
from solvers.options.chains.names import COLUMNS, renamed, time_column
from solvers.options.chains.request import ChainRequest
from solvers.options.chains.times import Calendar

_COLUMNS = {
    "time": "date maturity maturity_date end_date times years tenor term",
    "rate": f"zero_rate zero rates {COLUMNS['rate']}",
    "discount_factor": "discount_factors discount df",
}
_TENOR = re.compile(r"(?:dgs|bc_)?\d+(?:\.\d+)?_?(?:d|w|wk|m|mo|y|yr|day|week|month|year)s?|dgs\d+")


def read_curve(request: ChainRequest) -> Curve:
    rate = request.defaults.rate
    if rate is None or isinstance(rate, float | ZeroCurve):
        return resolve_curve(request, rate or 0.0, "/defaults/rate")
    with located("/defaults/rate"):
        return _from_table(_named(loaded(rate)), request)


def _named(table: Table) -> Table:
    if not len(table):
        raise InputError("The curve has no rows. Give a 'time' and a 'rate' for each maturity.")
    table = with_percentages(table, "rate")
    if "discount_factor" in table.source.map:
        table = table.without("rate", *_COLUMNS["rate"].split())
    table = renamed(table, _COLUMNS)
    if (
        not table.has_any("rate", "discount_factor")
        and sum(bool(_TENOR.fullmatch(n)) for n in table.columns) > 1
    ):
        raise InputError(
            "The table has a column for each tenor, as published par yields do. Those are not zero rates: "
            "bootstrap them, and give a row for each maturity, with 'time' and 'rate' or 'discount_factor'."
        )
    return table


def _from_table(table: Table, request: ChainRequest) -> Curve:
    """Read maturities in any order. Any fault is raised, since it would spoil every row of the chain."""
    when = time_column(table)
    table.require(when, ("rate", "discount_factor"))
    name = "rate" if "rate" in table else "discount_factor"
    reader = ColumnReader(table)
    times = Calendar(request).times(reader, when, "maturity")
    if name == "rate":
        hint = " If it holds discount factors, the name is 'discount_factor'."
        values = reader.fractions(name, CURVE_RATES, hint=hint)
    else:
        values = reader.numbers(name)
        is_outside = (values <= 0) | (values > LARGEST_DISCOUNT_FACTOR)
        reader.refuse(is_outside, name, values, "but is what 1 paid then is worth now, such as 0.97.")
    reader.faults.add(np.isnan(times + values), f"'{when}' or '{name}' is empty. Fill it in.")
    reader.refuse(times < 0, when, times, "in years from now: that maturity has passed.")
    order = np.argsort(times, kind="stable")
    reader.faults.add(order[1:][np.diff(times[order]) < SAME_TIME], "the maturity is an earlier row's too.")
    reader.raise_any_fault()
    return (Curve if name == "rate" else curve_of_discounts)(times[order], values[order])
