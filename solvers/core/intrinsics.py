"""Instructions that kernels need and Python has no word for. Each also runs as plain Python."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from solvers.core.arrays import FloatArray
from solvers.core.kernels import inline, kernel

_WORD = ir.IntType(32)


@inline
def unsigned(index: Any) -> Any:
    """An unsigned index spares the test for a negative one, which would keep a loop from vectorising."""
    return np.uint64(index)


@inline
def signed(index: Any) -> Any:
    """Mixed with a signed number, an unsigned one would give a float."""
    return np.int64(index)


def prefetch(array: Any, index: int) -> None:
    """Ask for an entry ahead of its use. Any index is safe."""


def _least(first: float, second: float) -> float:
    return float(np.minimum(first, second))


def _greatest(first: float, second: float) -> float:
    return float(np.maximum(first, second))


def _call(builder: Any, name: str, returns: ir.Type, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
    # A read of data, to be kept in every level of cache.
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _WORD(0), _WORD(3), _WORD(1)])


def _bind(function: Callable[[float, float], float], name: str) -> None:
    extending.type_callable(function)(lambda context: lambda first, second: types.float64)
    extending.lower_builtin(function, types.float64, types.float64)(
        lambda context, builder, signature, arguments: _call(builder, name, ir.DoubleType(), arguments)
    )


extending.type_callable(prefetch)(lambda context: lambda array, index: types.none)
extending.lower_builtin(prefetch, types.Array, types.Integer)(_lower_prefetch)
# Unlike `min` and `max`, these vectorise, and they pass a NaN on.
_bind(_least, "llvm.minimum.f64")
_bind(_greatest, "llvm.maximum.f64")


@kernel(reorder=False)
def extremes(values: FloatArray, less: FloatArray | None = None) -> tuple[float, float]:
    """Return the least and the greatest entry of `values - less` in one pass, or NaN if any is."""
    low, high = math.inf, -math.inf
    for position in range(len(values)):
        value = values[position] if less is None else values[position] - less[position]
        low, high = _least(low, value), _greatest(high, value)
    return low, high
