"""One pass of backward induction on a plane, and what can be read from it."""

from dataclasses import dataclass

import numpy as np

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray
from solvers.options.grids.two_factor.adi import Stepper
from solvers.options.grids.two_factor.axes import interpolated
from solvers.options.grids.two_factor.planes import Plane, drops_by_asset
from solvers.options.payoffs import exercise_values
from solvers.options.terms import FormulaPayoff

# A cell is averaged over a Fibonacci lattice, of so many points and this stride. A jump needs more points.
_KINK_LATTICE, _JUMP_LATTICE = (21, 13), (377, 233)
# A cell is rough if a fourth difference there is this share of the second. Elsewhere it is far smaller.
_ROUGHNESS = 0.5


@dataclass(frozen=True, eq=False)
class PlaneSolution:
    """By node at the first point of the timeline, before any discrete choice there."""

    plane: Plane
    values: FloatArray
    is_exercised: BoolArray

    def held(self, states: FloatArray) -> FloatArray:
        """Return the value in these states, a row for each, without exercise at the first instant."""
        plane = self.plane
        return interpolated(plane.x, plane.y, plane.walls, self.values, *self.locate(states))

    def is_deep_in_exercise(self, states: FloatArray) -> BoolArray:
        """Whether the holder exercises at all four nodes around each state."""
        at_x, at_y = self.locate(states)
        i, j = self.plane.x[1:-1].searchsorted(at_x), self.plane.y[1:-1].searchsorted(at_y)
        return np.asarray(self.is_exercised[[i, i, i + 1, i + 1], [j, j + 1, j, j + 1]].all(axis=0))

    def locate(self, states: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.plane.locate(0, states[:, : self.plane.deal.asset_count], states[:, -1])


def roll_back(plane: Plane) -> PlaneSolution:
    deal, line = plane.deal, plane.line
    x, y = plane.x[:, None], plane.y[None]
    stepper, drops = Stepper(plane.x, plane.y, plane.generator()), drops_by_asset(deal, line)
    values, last = stepper.values, len(line.times) - 1
    # Values are kept in the money of the first point.
    discounts = np.append(1.0, line.discounts.cumprod())

    def payoffs(point: int) -> FloatArray:
        paid = exercise_values(deal.payoff, plane.prices(point, x, y), line.times[point])
        paid *= discounts[point]
        return paid

    for point in range(last, -1, -1):
        progress.report(1 - point / last, "rolling back")
        is_open = deal.is_american and line.may_stop[point] and not line.is_discrete[point]
        if point < last and line.durations[point] > 0:
            stepper.step(point, line.durations[point], payoffs(point) if is_open else None)
        elif point < last and drops[point].any():
            after = plane.locate(point + 1, np.maximum(plane.prices(point, x, y) - drops[point], 0), y)
            values[:] = interpolated(plane.x, plane.y, plane.walls, values, *after)
        if line.is_discrete[point] and point:
            gains = np.maximum(payoffs(point) - values, 0)
            values += _smoothed(gains, plane, point, values, discounts[point])
    return PlaneSolution(plane, values, stepper.exercise_rates > 0)


def _smoothed(gains: FloatArray, plane: Plane, point: int, held: FloatArray, discount: float) -> FloatArray:
    """Average what exercise gains over each cell in which that has a kink or a jump.

    The error then no longer swings with where the kink falls between nodes. An average also blurs, by 1/24 of
    the second difference, and that is taken back.
    """
    payoff, x, y = plane.deal.payoff, plane.x, plane.y
    is_rough = np.zeros(gains.shape, dtype=bool)
    for along, marked in ((gains, is_rough), (gains.T, is_rough.T)):
        bends = np.diff(along, 2, axis=0)
        smooth = _ROUGHNESS * np.abs(bends[1:-1]) + 1e-9 * along[2:-2]
        marked[2:-2] |= np.abs(np.diff(bends, 2, axis=0)) > smooth
    is_rough[[0, -1]] = False
    i, j = is_rough.nonzero()
    below, above = np.maximum(j - 1, 0), np.minimum(j + 1, len(y) - 1)
    count, stride = _JUMP_LATTICE if isinstance(payoff, FormulaPayoff) else _KINK_LATTICE
    across, along = (np.outer([1, stride], np.arange(count)) % count + 0.5)[..., None] / count / 2 - 0.25
    along = along * (above - below == 2)
    # Far out a cell may be wider than its own price, and must not reach below 0.
    x_spans, y_spans = np.minimum(x[i + 1] - x[i - 1], 2 * x[i]), np.minimum(y[above] - y[below], 2 * y[j])
    prices = plane.prices(point, x[i] + across * x_spans, y[j] + along * y_spans)
    holding = held[i, j] + across * (held[i + 1, j] - held[i - 1, j])
    holding += along * (held[i, above] - held[i, below])
    paid = discount * exercise_values(payoff, prices, plane.line.times[point])
    gains[i, j] = np.maximum(paid - holding, 0).mean(axis=0)
    blur = gains[i - 1, j] + gains[i + 1, j] - 2 * gains[i, j]
    blur += (gains[i, below] + gains[i, above] - 2 * gains[i, j]) * (above - below == 2)
    gains[i, j] -= blur / 24
    return gains
