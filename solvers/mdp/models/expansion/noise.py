"""A finite model's noise, whose fields may use the state, the actions and the period."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.spec import Spec
from solvers.formulas import DiscreteNoise, Formula, PoissonNoise, counts
from solvers.formulas.entries import by_entry, entry_names, with_entry_names
from solvers.formulas.nodes import Shape
from solvers.formulas.quantities import Parameters, Quantity, Size, as_formula, common_shape


class BinomialNoise(Spec):
    type: Literal["binomial"] = "binomial"
    size: Size
    trials: Quantity = Field(description="How many independent trials there are: a whole number, from 0.")
    probability: Quantity = Field(description="The probability that each succeeds.")


FiniteNoise = Annotated[DiscreteNoise | PoissonNoise | BinomialNoise, Field(discriminator="type")]


@dataclass(frozen=True, eq=False)
class Draw:
    """One independent part of the noise."""

    variable: str
    entries: list[str]  # The names of the numbers that it gives.
    fields: list[Formula]
    # From the fields by case: the values and the probabilities, by case and outcome.
    distribution: Callable[..., tuple[FloatArray, FloatArray]]
    # From the fields that are numbers: at most how many outcomes there are.
    size_bound: Callable[..., Any]

    @property
    def varies(self) -> bool:
        return any(field.names for field in self.fields)

    def outcomes(self, known: Mapping[str, FloatArray], count: int) -> tuple[FloatArray, FloatArray]:
        """Return values `[entry, outcome, case]` and probabilities `[outcome, case]`. Cases broadcast."""
        return self._outcomes(known, count) if self.varies else self.fixed_outcomes

    @cached_property
    def fixed_outcomes(self) -> tuple[FloatArray, FloatArray]:
        values, chances = self._outcomes({}, 1)
        return values[:, chances[:, 0] > 0], chances[chances[:, 0] > 0]

    def outcome_bound(self, evaluate: Callable[[Formula], FloatArray]) -> Any:
        """A field that is wrong counts for little here, and is refused once its case is expanded."""
        if not self.varies:
            return float(len(self.fixed_outcomes[1]))
        numbers = [evaluate(field) for field in self.fields if not field.shape]
        return self.size_bound(
            *(np.where((n >= 0) & (n <= 2 * counts.LARGEST_COUNT), n, 0.0) for n in numbers)
        )

    def _outcomes(self, known: Mapping[str, FloatArray], count: int) -> tuple[FloatArray, FloatArray]:
        fields = [
            np.broadcast_to(field.evaluate_unchecked(known), (count, *field.shape)) for field in self.fields
        ]
        values, chances = self.distribution(*fields)
        return values.reshape(len(values), -1, len(self.entries)).T, chances.T


def draws_of(
    name: str, spec: FiniteNoise, names: Mapping[str, Shape], parameters: Parameters
) -> tuple[Shape, list[Draw]]:
    """Return a noise variable's shape, and its parts."""

    def read(field: str, quantity: Any) -> Formula:
        return as_formula(quantity, names, parameters, f"/{field}")

    if isinstance(spec, DiscreteNoise):
        values = read("values", spec.values)
        count = values.shape[0] if values.shape else 1
        chances = read("probabilities", spec.probabilities or 1 / count)
        shape = spec.shape_of(values.shape, chances.shape)

        def listed(values: FloatArray, chances: FloatArray) -> tuple[FloatArray, FloatArray]:
            return values, counts.discrete(
                np.broadcast_to(chances.reshape(len(values), -1), (len(values), count))
            )

        entries, fields = entry_names(name, shape), [with_entry_names(values), with_entry_names(chances)]
        groups = [entries] if len(values.shape) == 2 else [[entry] for entry in entries]
        return shape, [Draw(name, group, fields, listed, lambda *_: float(count)) for group in groups]
    kind: tuple[Callable[..., Any], Callable[..., Any]]
    if isinstance(spec, PoissonNoise):
        given, kind = {"mean": spec.mean, "max": spec.cap}, (counts.poisson, _poisson_size)
    else:
        given, kind = (
            {"trials": spec.trials, "probability": spec.probability},
            (counts.binomial, _binomial_size),
        )
    formulas = {field: read(field, quantity) for field, quantity in given.items()}
    shape = common_shape(spec.size, {field: formula.shape for field, formula in formulas.items()})
    entries = entry_names(name, shape)
    columns = [by_entry(formula, len(entries)) for formula in formulas.values()]
    return shape, [
        Draw(name, [entry], fields, *kind) for entry, *fields in zip(entries, *columns, strict=True)
    ]


def _poisson_size(means: FloatArray, caps: FloatArray) -> FloatArray:
    least, most = counts.poisson_range(means, caps)
    return most - least + 1


def _binomial_size(trials: FloatArray, probabilities: FloatArray) -> FloatArray:
    return trials + 1
