"""The numbers of a problem: given outright, or as formulas of its parameters."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.formulas.building import LONGEST_VECTOR
from solvers.formulas.formula import Formula, FormulaText
from solvers.formulas.nodes import Shape, describe

Parameters: TypeAlias = Mapping[str, FloatArray]

Vector = Annotated[list[float], Field(min_length=1, max_length=LONGEST_VECTOR)]
Matrix = Annotated[list[Vector], Field(min_length=1, max_length=LONGEST_VECTOR)]
Entries = Annotated[list[float | FormulaText], Field(min_length=1, max_length=LONGEST_VECTOR)]
Quantity: TypeAlias = float | Vector | FormulaText
Size = Annotated[
    int | None,
    Field(
        default=None,
        ge=1,
        le=LONGEST_VECTOR,
        description="Number of entries of a vector. Left out, it is that of any list in the other fields.",
    ),
]


def resolve(quantity: Quantity | Entries | Matrix, parameters: Parameters, pointer: str) -> FloatArray:
    if isinstance(quantity, str):
        return np.asarray(Formula.parse(quantity, {}, parameters, shape=None, pointer=pointer).evaluate({}))
    if isinstance(quantity, list) and any(isinstance(entry, str) for entry in quantity):
        entries = (
            Formula.parse(str(entry), {}, parameters, pointer=f"{pointer}/{index}")
            for index, entry in enumerate(quantity)
        )
        return np.array([entry.evaluate({}) for entry in entries])
    try:
        return np.array(quantity, dtype=np.float64)
    except ValueError:
        raise InputError("The rows of a matrix should be of equal length.", pointer) from None


def common_shape(size: int | None, shapes: Mapping[str, Shape]) -> Shape:
    """Return the shape of a variable, whose fields are each a number or of that shape."""
    common = (size,) if size else next((shape[:1] for shape in shapes.values() if shape), ())
    for field, shape in shapes.items():
        if shape not in ((), common):
            raise InputError(f"Should be a number or {describe(common)}, not {describe(shape)}.", f"/{field}")
    return common


def resolve_alike(size: int | None, parameters: Parameters, **fields: Quantity) -> list[FloatArray]:
    """Return some fields of one variable, each with the variable's shape."""
    arrays = {field: resolve(quantity, parameters, f"/{field}") for field, quantity in fields.items()}
    shape = common_shape(size, {field: array.shape for field, array in arrays.items()})
    return [np.broadcast_to(array, shape) for array in arrays.values()]
