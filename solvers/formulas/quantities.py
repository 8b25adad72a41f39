"""The numbers of a problem: given outright, or as formulas of its parameters."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.formulas.building import LONGEST_CONSTANT, LONGEST_VECTOR, Builder
from solvers.formulas.formula import Formula, FormulaText
from solvers.formulas.nodes import Node, Shape, describe

Parameters: TypeAlias = Mapping[str, FloatArray]

Vector = Annotated[list[float], Field(min_length=1, max_length=LONGEST_VECTOR)]
Matrix = Annotated[list[Vector], Field(min_length=1, max_length=LONGEST_VECTOR)]


def _as_lists(given: Any) -> Any:
    return given.tolist() if isinstance(given, np.ndarray | np.generic) else given


LongVector = Annotated[
    list[float], BeforeValidator(_as_lists), Field(min_length=1, max_length=LONGEST_CONSTANT)
]
Parameter = Annotated[
    float | LongVector | Annotated[list[LongVector], Field(min_length=1, max_length=LONGEST_CONSTANT)],
    BeforeValidator(_as_lists),
]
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
    return np.asarray(as_formula(quantity, {}, parameters, pointer).evaluate_unchecked({}))


def as_formula(
    quantity: Quantity | Entries | Matrix, names: Mapping[str, Shape], parameters: Parameters, pointer: str
) -> Formula:
    """Read a field that may also use some `names`."""
    if isinstance(quantity, str):
        return Formula.parse(quantity, names, parameters, shape=None, pointer=pointer)
    if isinstance(quantity, list) and any(isinstance(entry, str) for entry in quantity):
        entries = [
            Formula.parse(str(entry), names, parameters, pointer=f"{pointer}/{index}").root
            for index, entry in enumerate(quantity)
        ]
        root = Builder().make("join", entries, (len(entries),), 1)
    else:
        try:
            array = np.array(quantity, dtype=np.float64)
        except ValueError:
            raise InputError("The rows of a matrix should be of equal length.", pointer) from None
        root = Node("constant", (), array.shape, array)
    return Formula(root, names, root.shape, pointer)


def common_shape(size: int | None, shapes: Mapping[str, Shape]) -> Shape:
    """Return the shape of a variable, whose fields are each a number or of that shape."""
    common = (size,) if size else next((shape[:1] for shape in shapes.values() if shape), ())
    if common > (LONGEST_VECTOR,):
        raise InputError(f"A variable may have at most {LONGEST_VECTOR:,} entries.")
    for field, shape in shapes.items():
        if shape not in ((), common):
            raise InputError(f"Should be a number or {describe(common)}, not {describe(shape)}.", f"/{field}")
    return common


def resolve_alike(size: int | None, parameters: Parameters, **fields: Quantity) -> list[FloatArray]:
    """Return some fields of one variable, each with the variable's shape."""
    arrays = {field: resolve(quantity, parameters, f"/{field}") for field, quantity in fields.items()}
    shape = common_shape(size, {field: array.shape for field, array in arrays.items()})
    return [np.broadcast_to(array, shape) for array in arrays.values()]
