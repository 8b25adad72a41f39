"""Reads the columns that say when a row holds, and whether it ends the process."""

from collections.abc import Collection

import numpy as np

from solvers.core.arrays import BoolArray, IntArray
from solvers.core.columns import distinct_cells
from solvers.core.errors import InputError, quote
from solvers.core.labels import Coded
from solvers.core.tables import Table
from solvers.mdp.models.unread import to_ignore

_FLAGS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0", "", "none", "nan"], False
)


def read_done(table: Table, state_columns: Collection[str] = ()) -> BoolArray:
    """Return which rows end the process. Gymnasium calls that `terminated`."""
    for name in ("done", "terminated"):
        if name in table and name not in state_columns:
            cells, codes = distinct_cells(table.column(name))
            flags = [_FLAGS.get(str(cell).strip().lower()) for cell in cells]
            if None in flags:
                code = flags.index(None)
                raise InputError(
                    f"In {table.row_name(int(np.argmax(codes == code)))}, {quote(table.header(name))} is "
                    f"{quote(cells[code])}. Write true or 1 where the process ends, and false, 0 or nothing "
                    f"elsewhere. If that column plays no part, {to_ignore(table, name)}."
                )
            return np.array(flags, dtype=bool)[codes]
    return np.zeros(len(table), dtype=bool)


def read_next_states(table: Table, is_done: BoolArray) -> Coded:
    """Where the process is done the cell is not read, and the code is -1."""
    if not is_done.any():
        return table.labels("next_state")
    codes = np.full(len(table), -1, dtype=np.int32)
    labels, codes[~is_done] = table.selected({"next_state": "next_state"}).take(~is_done).labels("next_state")
    return Coded(labels, codes)


def read_times(table: Table, horizon: int | None, state_columns: Collection[str] = ()) -> IntArray | None:
    """Return each row's period: -1 for a blank, and at most the horizon. None if no row has one."""
    if "time" not in table or "time" in state_columns:
        return None
    times, faults = table.read_numbers("time")
    if not faults and np.isnan(times).all():
        return None
    remedy = f"If that column plays no part, {to_ignore(table, 'time')}."
    if horizon is None:
        raise InputError(
            f"The column {quote(table.header('time'))} gives each row's time, which needs the criterion "
            f"finite_horizon. For an endless season, make it part of the state. {remedy}"
        )
    for row in [*faults, *np.flatnonzero((times < 0) | (times % 1 > 0))][:1]:
        raise InputError(
            f"In {table.row_name(row)}, {quote(table.header('time'))} is {quote(table.cells('time')[row])}. "
            f"Count periods in whole numbers from 0, or leave it blank for every period. {remedy}"
        )
    return np.nan_to_num(np.minimum(times, horizon), nan=-1).astype(np.int32)
