"""The variables of a finite model: whole numbers in a range, points on a real grid, or an AR(1) process."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.formulas import ActionVariable, FormulaText, StateVariable, Variable
from solvers.formulas.counts import binomial, require
from solvers.formulas.nodes import Shape
from solvers.formulas.quantities import LongVector, Parameters, resolve
from solvers.mdp.models.variables import number_label

_MOST_POINTS = 1000  # Of an AR(1) process, each of which can follow any other.

Values = Annotated[
    LongVector | FormulaText | None,
    Field(
        default=None,
        description="In place of `min` and `max`: the points of a real grid, in rising order, as a list or a "
        "formula of the parameters.",
    ),
]


@dataclass(frozen=True, eq=False, kw_only=True)
class OnGrid(Variable):
    points: FloatArray
    moves: FloatArray | None = None  # If it moves by itself: the probability of each point from each.

    @classmethod
    def of(cls, shape: Shape, points: FloatArray, pointer: str, moves: FloatArray | None = None) -> "OnGrid":
        is_rising = points.ndim == 1 and np.isfinite(points).all() and (np.diff(points) > 0).all()
        if not is_rising or len(set(map(number_label, points.tolist()))) < len(points):
            raise InputError("Should give a list of rising numbers, which differ within 12 digits.", pointer)
        return cls(shape, np.full(shape, points[0]), np.full(shape, points[-1]), points=points, moves=moves)


def _on_grid(spec: "FiniteState | FiniteAction", parameters: Parameters) -> tuple[Variable, dict[str, str]]:
    assert spec.values is not None
    if spec.min is not None or spec.max is not None:
        raise InputError(
            "Give either `values`, or `min` and `max`. Further limits go in `constraints`.", "/values"
        )
    points = np.atleast_1d(resolve(spec.values, parameters, "/values"))
    return OnGrid.of((spec.size,) if spec.size else (), points, "/values"), {}


class FiniteState(StateVariable):
    values: Values

    def resolve(self, known: Mapping[str, Shape], parameters: Parameters) -> tuple[Variable, dict[str, str]]:
        return super().resolve(known, parameters) if self.values is None else _on_grid(self, parameters)


class FiniteAction(ActionVariable):
    values: Values

    def resolve(self, known: Mapping[str, Shape], parameters: Parameters) -> tuple[Variable, dict[str, str]]:
        return super().resolve(known, parameters) if self.values is None else _on_grid(self, parameters)


class Ar1State(Spec):
    """A first-order autoregression on a grid (Rouwenhorst). It moves by itself, and so has no `next`."""

    type: Literal["ar1"] = "ar1"
    points: int = Field(ge=2, le=_MOST_POINTS, description="How many evenly spaced values it takes.")
    persistence: float | FormulaText = Field(description="The share of a departure that lasts, inside ±1.")
    std: float | FormulaText = Field(description="The standard deviation of one period's shock.")
    mean: float | FormulaText = Field(default=0.0, description="The long-run mean.")

    def resolve(self, known: Mapping[str, Shape], parameters: Parameters) -> tuple[Variable, dict[str, str]]:
        """From point i of n it moves to Binomial(i, p) + Binomial(n − 1 − i, 1 − p), with p = (1 + ρ)/2."""
        fields = {
            name: resolve(getattr(self, name), parameters, f"/{name}")
            for name in ("persistence", "std", "mean")
        }
        for name, number in fields.items():
            require(number.ndim == 0, "Should be one number.", f"/{name}")
        persistence, std, mean = map(float, fields.values())
        require(abs(persistence) < 1, "Should be above −1 and below 1.", "/persistence")
        require(std > 0, "Should be greater than 0.", "/std")
        last, places = self.points - 1, np.arange(self.points, dtype=np.float64)
        _, kept = binomial(places, np.full(self.points, (1 + persistence) / 2))
        _, gained = binomial(last - places, np.full(self.points, (1 - persistence) / 2))
        moves = np.array([np.convolve(*parts)[: self.points] for parts in zip(kept, gained, strict=True)])
        reach = std * math.sqrt(last / (1 - persistence**2))
        points = mean + reach * (2 * places - last) / last
        # What is left of a cancelled 0 would spoil its label.
        return OnGrid.of((), np.where(np.abs(points) < 1e-14 * reach, 0.0, points), "/std", moves), {}


def _kind(given: Any) -> str:
    return (
        "moving" if isinstance(given, Ar1State) or (isinstance(given, dict) and "type" in given) else "listed"
    )


State = Annotated[
    Annotated[FiniteState, Tag("listed")] | Annotated[Ar1State, Tag("moving")], Discriminator(_kind)
]
