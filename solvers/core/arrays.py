"""NumPy arrays as fields of specs and results. In JSON they are nested lists, with null for NaN."""

from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema

from solvers.core.errors import InputError

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.signedinteger[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
# Integers, or objects (strings, integers and None).
LabelArray: TypeAlias = NDArray[Any]


class LazyRows:
    """Stands for a table of a stored result, and reads a row when it is asked for one."""

    ndim = 2


def to_json(value: object) -> bytes:
    """Encode plain data that may hold arrays. NaN and infinities become null."""
    return orjson.dumps(value, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


def _plain(array: Any) -> object:
    # orjson encodes contiguous numeric arrays by itself, and sends the others here.
    is_strided = array.dtype.kind in "biuf" and not array.flags.c_contiguous
    return np.ascontiguousarray(array) if is_strided else array.tolist()


def parsed_by(parse: Callable[[Any], Any]) -> GetPydanticSchema:
    """Annotate a type that pydantic should build with `parse` and dump as it is."""
    return GetPydanticSchema(lambda source, handler: core_schema.no_info_plain_validator_function(parse))


def nested(item: dict[str, Any], *depths: int) -> WithJsonSchema:
    """Describe lists of `item`, nested to any of these depths."""
    schemas = [item]
    for _ in range(max(depths)):
        schemas.append({"type": "array", "items": schemas[-1]})
    chosen = [schemas[depth] for depth in depths]
    return WithJsonSchema(chosen[0] if len(chosen) == 1 else {"anyOf": chosen})


def as_labels(value: Any) -> LabelArray:
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "iuO" else value.astype(object)
    labels = np.array(value, dtype=object)
    if set(map(type, labels.flat)) == {int} and np.abs(labels).max() < 2**63:
        return labels.astype(np.int64)
    return labels


def user_numbers(*depths: int, nullable: bool = False) -> GetPydanticSchema:
    """Annotate a user's rectangular array of finite numbers; where `nullable`, null becomes NaN."""

    def parse(value: Any) -> FloatArray:
        shape = f"an array of numbers, nested {' or '.join(map(str, depths))} deep, with rows of equal length"
        try:
            array = np.asarray(value, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"Should be {shape}") from None
        if array.ndim not in depths or array.size == 0:
            raise InputError(f"Should be {shape}")
        if not isinstance(value, np.ndarray):
            for _ in range(array.ndim - 1):
                value = chain.from_iterable(value)
            if set(map(type, value)) & {bool, str}:
                raise InputError("Should hold numbers only, not text or true and false")
        is_bad = np.isinf(array) if nullable else ~np.isfinite(array)
        if is_bad.any():
            raise InputError("Should be a finite number", "".join(f"/{i}" for i in np.argwhere(is_bad)[0]))
        return array

    description = nested(NULLABLE_NUMBER if nullable else {"type": "number"}, *depths)
    return GetPydanticSchema(
        parsed_by(parse).get_pydantic_core_schema, description.__get_pydantic_json_schema__
    )


def _as_floats(value: Any) -> FloatArray:
    return np.asarray(value, dtype=np.float64)


def _unless_lazy(parse: Callable[[Any], Any]) -> GetPydanticSchema:
    return parsed_by(lambda value: value if isinstance(value, LazyRows) else parse(value))


NULLABLE_NUMBER = {"anyOf": [{"type": "number"}, {"type": "null"}]}
NULLABLE_LABEL = {"anyOf": [{"type": "string"}, {"type": "integer"}, {"type": "null"}]}

_floats = parsed_by(_as_floats)
_ints = parsed_by(lambda value: value if isinstance(value, np.ndarray) else np.array(value, dtype=np.int64))

# Fields of results. A `Table` variant holds one list, or a list of lists (by time, say).
Floats = Annotated[FloatArray, _floats, nested(NULLABLE_NUMBER, 1)]
FloatTable = Annotated[FloatArray, _unless_lazy(_as_floats), nested(NULLABLE_NUMBER, 1, 2)]
Ints = Annotated[IntArray, _ints, nested({"type": "integer"}, 1)]
Labels = Annotated[LabelArray, parsed_by(as_labels), nested(NULLABLE_LABEL, 1)]
LabelTable = Annotated[LabelArray, _unless_lazy(as_labels), nested(NULLABLE_LABEL, 1, 2)]
