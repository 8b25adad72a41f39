"""The user's own paths, from nested lists or from a table in either of its usual layouts."""

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, quote
from solvers.core.limits import check_size
from solvers.core.spec import DatasetReference
from solvers.core.tables import Table, loaded
from solvers.markets.fields import LARGEST_PRICE, MOST_ASSETS


def read_paths(values: FloatArray | Table | DatasetReference, times: FloatArray) -> FloatArray:
    """Return prices by path, time and asset."""
    if isinstance(values, np.ndarray):
        prices = np.atleast_3d(values)
    else:
        table = loaded(values)
        if not len(table):
            raise InputError("The table has no rows. Give at least two paths.")
        prices = _from_long(table, len(times)) if "time" in table else _from_wide(table, len(times))
    path_count, time_count, asset_count = prices.shape
    if time_count != len(times):
        raise InputError(f"Each path has {time_count} values, but there are {len(times)} `times`.")
    if path_count < 2 or asset_count > MOST_ASSETS:
        raise InputError(f"Should hold at least two paths, of at most {MOST_ASSETS} assets")
    if max(prices.max(), -prices.min()) > LARGEST_PRICE:
        raise InputError(f"Should hold prices of at most {LARGEST_PRICE:g} in size. Rescale them.")
    check_size("path_dates", prices.size)
    return prices


def _from_wide(table: Table, time_count: int) -> FloatArray:
    names = [name for name in table.columns if name not in ("path", "id")]
    if len(names) != time_count:
        raise InputError(
            f"The table has {len(names)} columns of prices, but there are {time_count} `times`. Give a "
            "column for each time, or the columns 'path', 'time' and one for each asset."
        )
    for label in table.columns.keys() - names:
        table.column(label)  # It served to name the paths.
    prices = np.column_stack([table.numbers(name) for name in names])
    if _are_prices(names, prices[:, 0]):
        raise InputError("The first row holds prices. Add a row above it that names the columns: t0, t1, …")
    return prices[:, :, None]


def _are_prices(names: list[str], spots: FloatArray) -> bool:
    """Whether the names are a path, in a file with no header, rather than times or a count from 1."""
    is_count = names == [str(number) for number in range(1, len(names) + 1)]
    if is_count or not names[0][:1].isdigit():
        return False
    first = Table({"name": names}).read_numbers("name")[0][0]
    return bool(first != 0 and spots.min() <= first <= spots.max())


def _from_long(table: Table, time_count: int) -> FloatArray:
    paths = table.labels("path")
    names = [name for name in table.columns if name not in ("path", "time")]
    distinct, steps = np.unique(table.numbers("time"), return_inverse=True)
    if not names or len(distinct) != time_count:
        raise InputError(
            f"Should have a column of prices and {time_count} distinct times, as `times` does, "
            f"but it has {len(names)} and {len(distinct)}."
        )
    order = np.lexsort((steps, paths.codes))
    expected = np.arange(len(table)) % time_count
    faulty = [
        *np.flatnonzero(np.bincount(paths.codes) != time_count)[:1],
        *paths.codes[order][steps[order] != expected][:1],
    ]
    if faulty:
        raise InputError(f"Path {quote(paths.labels[faulty[0]])} should have exactly one row at each time.")
    prices = np.column_stack([table.numbers(name)[order] for name in names])
    return prices.reshape(len(paths.labels), time_count, len(names))
