"""Post-decision states: where many pairs share both a row and a shift, their mean is taken once a backup.

With `stock + order`, say, a pair's value then costs one look-up, however many outcomes the demand has.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, means


class Pool(NamedTuple):
    moves: Rows  # Every stored row under every shift.
    look_ups: Rows  # Each pair leads surely to the mean of its move, which is kept after the states' values.

    @classmethod
    def of(cls, model: FiniteMdp) -> Self | None:
        """Return None unless that halves the work."""
        rows, is_shift = model.rows, np.zeros(model.state_count, dtype=bool)
        if rows.sharing is None:
            return None
        is_shift[rows.sharing.shifts] = True
        shifts = np.flatnonzero(is_shift)
        if 2 * rows.row_count * len(shifts) > model.pair_count:
            return None
        moves = rows.shared(
            np.repeat(np.arange(rows.row_count), len(shifts)), np.tile(shifts, rows.row_count)
        )
        places = np.cumsum(is_shift, dtype=np.int32).take(rows.sharing.shifts) - 1
        places += rows.sharing.rows * len(shifts)
        # A move that no pair makes may lead past the last state.
        room = max(model.state_count, shifts[-1] + rows.successors.max() + 1)
        sure = Rows.of([0, 1], [room], [1.0])
        return cls(moves, sure.shared(np.zeros(model.pair_count, dtype=np.int32), places))

    def after(self, values: FloatArray) -> FloatArray:
        """Return the values, and then the mean of each move."""
        assert self.moves.sharing is not None
        room = int(self.look_ups.successors[0])
        extended = np.zeros(room + len(self.moves.sharing.rows))
        extended[: len(values)] = values
        means(self.moves, extended[:room], extended[room:])
        return extended
