"""Limits as a user states them, and as the linear constraints D ≤ b that they come to."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, listed, located, quote
from solvers.core.spec import Spec
from solvers.mdp.measures import Measured
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.problem import Problem

# The time grows about as the cube of the number of constraints, and this many take minutes.
MOST_CONSTRAINTS = 200
_Periods = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, max_length=MOST_CONSTRAINTS)]


class Limit(Spec):
    """A limit on the expected amount of a measure, from `start`."""

    measure: str = Field(description="The name of one of the model's `measures`.")
    max: float | None = Field(default=None, description="The most that it may come to.")
    min: float | None = Field(default=None, description="The least that it may come to.")
    periods: Literal["each"] | _Periods | None = Field(
        default=None,
        description='For a finite horizon, `"each"` or a list of periods from 0: the limit then holds for '
        "the undiscounted amount in each of them. By default it holds for the total.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max is None and self.min is None:
            raise InputError("Give a `max` or a `min`.")
        if self.max is not None and self.min is not None and self.min > self.max:
            raise InputError("Should be at most `max`", "/min")
        if isinstance(self.periods, list) and len(set(self.periods)) < len(self.periods):
            raise InputError("Should name each period once", "/periods")
        return self

    def times(self, horizon: int | None) -> Sequence[int]:
        """Return the periods in which it holds, or -1 for the total."""
        if self.periods is None:
            return [-1]
        if horizon is None:
            raise InputError("A limit by period needs the criterion finite_horizon.", "/periods")
        if self.periods == "each":
            return range(horizon)
        if max(self.periods) >= horizon:
            raise InputError(f"Periods count from 0, so the last is {horizon - 1}.", "/periods")
        return self.periods


class Constraints(NamedTuple):
    """Each is sign × amount ≤ bound, so that a `min` has the sign -1 and its number negated."""

    limits: IntArray  # The place of its limit in the request.
    measures: IntArray  # That of its measure in the model.
    periods: IntArray  # Or -1, for the total.
    signs: FloatArray
    bounds: FloatArray

    @classmethod
    def of(cls, problem: Problem, limits: Sequence[Limit]) -> Self:
        names, criterion = list(problem.model.measures), problem.criterion
        rows: list[tuple[int, int, int, float, float]] = []
        for place, limit in enumerate(limits):
            with located(f"/limits/{place}"):
                if limit.measure not in names:
                    raise InputError(
                        f"The model has no measure {quote(limit.measure)}. Its `measures` are: "
                        f"{listed(names)}.",
                        "/measure",
                    )
                times = limit.times(criterion.horizon if isinstance(criterion, FiniteHorizon) else None)
            ends = [(sign, end) for sign, end in ((1.0, limit.max), (-1.0, limit.min)) if end is not None]
            if len(rows) + len(ends) * len(times) > MOST_CONSTRAINTS:
                raise InputError(
                    f"There can be at most {MOST_CONSTRAINTS:,} limits, counting each period. Name fewer "
                    "`periods`, or take longer ones.",
                    f"/limits/{place}",
                )
            measure = names.index(limit.measure)
            rows += [(place, measure, time, sign, sign * end) for sign, end in ends for time in times]
        return cls(*map(np.array, zip(*rows, strict=True)))

    @property
    def sides(self) -> IntArray:
        """Number the `max` and the `min` of each limit apart."""
        return np.asarray(2 * self.limits + (self.signs < 0))

    def among(self, is_kept: BoolArray) -> "Constraints":
        return Constraints._make(column[is_kept] for column in self)

    def amounts(self, totals: FloatArray, by_period: FloatArray | None) -> FloatArray:
        """Pick each constraint's signed amount, from those by measure and those by measure and period."""
        table = totals[:, None] if by_period is None else np.column_stack([by_period, totals])
        return np.asarray(self.signs * table[self.measures, self.periods])

    def excess(self, measured: Mapping[str, Measured]) -> tuple[FloatArray, FloatArray]:
        """Return how far each is past its bound, and the error of that."""
        found = list(measured.values())
        entries = [found[index].at(time) for index, time in zip(self.measures, self.periods, strict=True)]
        amounts, errors = np.transpose(entries)
        return self.signs * amounts - self.bounds, errors

    def by_limit(self, prices: FloatArray, limits: Sequence[Limit]) -> list[float | list[float]]:
        """Restate prices per unit of each bound as prices per unit of each limit's own number."""
        shown: list[float | list[float]] = []
        for place, limit in enumerate(limits):
            own = (self.signs * prices)[self.limits == place]
            sums = own.reshape(1 + (None not in (limit.max, limit.min)), -1).sum(axis=0) + 0.0
            shown.append(float(sums[0]) if limit.periods is None else sums.tolist())
        return shown
