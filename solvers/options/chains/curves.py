"""A chain's default rate as a curve: from a number, a zero curve, or a sheet of zero rates."""

import numpy as np

from solvers.core.errors import InputError, located
from solvers.core.tables import Table, loaded
from solvers.options.chains.columns import RATES, ColumnReader
from solvers.options.chains.request import COLUMNS, ChainRequest, renamed
from solvers.options.deal import SAME_TIME, Curve
from solvers.options.markets import ZeroCurve
from solvers.options.resolve import resolve_curve

_COLUMNS = {
    "time": ("date", "maturity", "maturity_date", "end_date", "times", "years", "tenor", "term"),
    "rate": ("zero_rate", "zero", "rates", *COLUMNS["rate"]),
}


def read_curve(request: ChainRequest) -> Curve:
    rate = request.defaults.rate
    if rate is None or isinstance(rate, float | ZeroCurve):
        return resolve_curve(request, rate or 0.0, "/defaults/rate")
    with located("/defaults/rate"):
        return _from_table(renamed(loaded(rate), _COLUMNS), request)


def _from_table(table: Table, request: ChainRequest) -> Curve:
    """Read maturities in any order. Any fault is raised, since it would spoil every row of the chain."""
    if not len(table):
        raise InputError("The curve has no rows. Give a 'time' and a 'rate' for each maturity.")
    table.require("time", "rate")
    reader = ColumnReader(table, request)
    times, rates = reader.times("time"), reader.fractions("rate", RATES)
    reader.faults.add(np.isnan(times + rates), "'time' or 'rate' is empty. Fill it in.")
    reader.refuse(times < 0, "time", times, "in years from now: that maturity has passed.")
    order = np.argsort(times, kind="stable")
    reader.faults.add(order[1:][np.diff(times[order]) < SAME_TIME], "the maturity is an earlier row's too.")
    reader.raise_any_fault()
    return Curve(times[order], rates[order])
