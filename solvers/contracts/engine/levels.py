"""The levels that a contract may be at, and the moves between them that keep its final level within reach."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from solvers.contracts.terms.energy import LOT_SLACK
from solvers.contracts.terms.formula import Level, Range
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.kernels import kernel
from solvers.formulas import Formula
from solvers.markets.dates import DatedRequest

# Each of these is multiplied by the paths, of which a fit takes at least 256.
MOST_DATE_LEVELS, MOST_DATE_MOVES = 1_000_000, 30_000_000
MOST_LEVELS, MOST_LEVEL_MOVES = 10_001, 100_000


class Moves(NamedTuple):
    """From each level, the holder may go to the levels from `first` to `last` that are `viable`."""

    first: IntArray
    last: IntArray
    viable: BoolArray
    # The least move of any date, in steps: the one that a cash flow's first row is for.
    least: int


class Levels:
    def __init__(
        self,
        level: Level,
        limits: Mapping[str, Formula],
        times: FloatArray,
        calendar: DatedRequest,
        own_names: Mapping[str, str],
    ) -> None:
        """`own_names` are a named contract's words for the fields of `level`."""
        self._level, self._own_names = level, own_names
        if level.max < level.min:
            raise self._fault("max", "Should be at least `min`.")
        self._check_size(
            len(times) * ((level.max - level.min) / level.step + 1), MOST_DATE_LEVELS, "dates × levels"
        )
        count = self._steps_to("max") + 1
        self._check_size(count, MOST_LEVELS, "levels")
        self.values: FloatArray = level.min + level.step * np.arange(count)
        self.initial: int = self._steps_to("initial")
        self.step = level.step
        if not 0 <= self.initial < count:
            raise self._fault("initial", f"Should be from {level.min:g} to {level.max:g}.")
        seen = {"level": self.values, "t": times[:, None], "i": np.arange(float(len(times)))[:, None]}
        here, ends = np.arange(count), {}
        for side, sign in (("min", -1), ("max", 1)):
            steps = (
                limits[side].evaluate_unchecked(seen) / level.step
                if side in limits
                else np.array(sign * count)
            )
            steps = np.broadcast_to(steps, (len(times), count))
            for date, index in np.argwhere(np.isnan(steps))[:1]:
                where = f"{calendar.spoken(times[date])}, at the level {self.values[index]:g}"
                raise InputError(f"Is undefined {where}.", f"/move/{side}")
            ends[side] = here + sign * np.floor(sign * steps.clip(-count, count) + LOT_SLACK).astype(np.int64)
        self._first, self._last = ends["min"].clip(min=0), ends["max"].clip(max=count - 1)
        can_move = self._first <= self._last
        self._least = int((self._first - here)[can_move].min(initial=count))
        greatest = (self._last - here)[can_move].max(initial=self._least)
        self.moves: FloatArray = level.step * np.arange(self._least, greatest + 1)
        self._check_size(count * len(self.moves), MOST_LEVEL_MOVES, "levels × moves")
        self._check_size(len(times) * count * len(self.moves), MOST_DATE_MOVES, "dates × levels × moves")
        # Row k is for the levels before date k, and the last row for those at the end.
        self.viable = np.zeros((len(times) + 1, count), bool)
        self.viable[-1] = self._final()
        _mark_viable(self._first, self._last, self.viable)
        if not self.viable[0, self.initial]:
            raise self._dead_end(times, calendar)

    def on(self, date: int) -> Moves:
        return Moves(self._first[date], self._last[date], self.viable[date + 1], self._least)

    def allowed(self, date: int) -> BoolArray:
        """Return, by move and by level, which moves may be made."""
        first, last, viable, least = self.on(date)
        reached = np.arange(len(first)) + least + np.arange(len(self.moves))[:, None]
        return np.asarray((reached >= first) & (reached <= last) & viable[reached.clip(0, len(first) - 1)])

    def _steps_to(self, field: str) -> int:
        level = self._level
        steps = (getattr(level, field) - level.min) / level.step
        if abs(steps - round(steps)) > LOT_SLACK * max(abs(steps), 1) ** 0.5:
            above = f" above `min`, {level.min:g}" * bool(level.min)
            raise self._fault(
                field,
                f"`{self._own(field)}`, {getattr(level, field):g}, should be a whole number of times "
                f"`{self._own('step')}`, {level.step:g}{above}. Change one of them.",
            )
        return round(float(steps))

    def _final(self) -> BoolArray:
        final, slack = self._level.final, LOT_SLACK * self.step
        low, high = (final.min, final.max) if isinstance(final, Range) else (final, final)
        is_final = self.values >= (-np.inf if low is None else low - slack)
        return np.asarray(is_final & (self.values <= (np.inf if high is None else high + slack)))

    def _dead_end(self, times: FloatArray, calendar: DatedRequest) -> InputError:
        """Follow every move from the start, to see whether it is the limits or the final level that fail."""
        reached = np.array([self.initial])
        for date, (first, last) in enumerate(zip(self._first, self._last, strict=True)):
            moving = reached[first[reached] <= last[reached]]
            if not len(moving):
                detail = (
                    f"No move is allowed {calendar.spoken(times[date])}, from any level that can be reached."
                )
                return InputError(detail, f"/{self._own('move')}")
            edges = [
                np.bincount(side, minlength=len(first) + 1) for side in (first[moving], last[moving] + 1)
            ]
            reached = np.flatnonzero(np.cumsum(edges[0] - edges[1]))
        return self._fault(
            "final",
            f"`{self._own('final')}` is out of reach. After the last date, {calendar.spoken(times[-1])}, "
            f"the level can be from {self.values[reached[0]]:g} to {self.values[reached[-1]]:g}, "
            f"in steps of {self.step:g}.",
        )

    def _check_size(self, size: float, most: int, what: str) -> None:
        if size > most:
            raise self._fault(
                "step",
                f"This makes {size:,.0f} {what}, past the limit of {most:,}. "
                f"Give a larger `{self._own('step')}`, or fewer `times`.",
            )

    def _own(self, field: str) -> str:
        return self._own_names.get(field, field)

    def _fault(self, field: str, detail: str) -> InputError:
        return InputError(detail, f"/{self._own(field)}" if self._own_names else f"/level/{field}")


@kernel()
def _mark_viable(first: IntArray, last: IntArray, viable: BoolArray) -> None:
    """A level is viable if some move from it leads to one that is viable on the next date."""
    for date in range(len(first) - 1, -1, -1):
        for level in range(first.shape[1]):
            for target in range(first[date, level], last[date, level] + 1):
                if viable[date + 1, target]:
                    viable[date, level] = True
                    break
