"""Numbers from 0 up that neither underflow nor overflow: mantissa × 2^(256·exponent).

A sum, product or quotient rounds as that of two doubles does. Logarithms would be ten times slower.
"""

from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline

_BITS = 256
_BASE = 2.0**_BITS
# By the difference of two exponents, what the smaller term's mantissa counts for. Past these, nothing.
_SCALES = np.array([1, _BASE**-1, _BASE**-2, 0])
_ZERO_EXPONENT = -(2**29)


class Wide(NamedTuple):
    mantissa: float
    exponent: int


class Wides(NamedTuple):
    mantissas: FloatArray
    exponents: IntArray

    @classmethod
    def zeros(cls, count: int) -> Self:
        return cls(np.zeros(count), np.full(count, _ZERO_EXPONENT, dtype=np.int32))

    def scaled(self, groups: IntArray) -> FloatArray:
        """Return plain numbers, each group divided by the power of 2 that brings its largest into range."""
        highest = np.full(groups.max() + 1, _ZERO_EXPONENT)
        np.maximum.at(highest, groups, self.exponents)
        return np.asarray(np.ldexp(self.mantissas, _BITS * np.maximum(self.exponents - highest[groups], -8)))


@inline
def normal(number: Wide) -> Wide:
    """Bring the mantissa within 2^±128, as the factors of a product or a quotient must be."""
    mantissa, exponent = number
    if mantissa == 0:
        return Wide(0.0, _ZERO_EXPONENT)
    while mantissa < _BASE**-0.5:
        mantissa, exponent = mantissa * _BASE, exponent - 1
    while mantissa > _BASE**0.5:
        mantissa, exponent = mantissa / _BASE, exponent + 1
    return Wide(mantissa, exponent)


@inline
def times(left: Wide, right: Wide) -> Wide:
    return Wide(left.mantissa * right.mantissa, left.exponent + right.exponent)


@inline
def over(left: Wide, right: Wide) -> Wide:
    return normal(Wide(left.mantissa / right.mantissa, left.exponent - right.exponent))


@inline
def plus(left: Wide, right: Wide) -> Wide:
    """Each term is a normal number, the product of two, or a sum of those."""
    if left.exponent == right.exponent:
        return Wide(left.mantissa + right.mantissa, left.exponent)
    large, small = (left, right) if left.exponent > right.exponent else (right, left)
    scale = _SCALES[unsigned(min(large.exponent - small.exponent, len(_SCALES) - 1))]
    return Wide(large.mantissa + scale * small.mantissa, large.exponent)


@inline
def read(numbers: Wides, position: int) -> Wide:
    return Wide(numbers.mantissas[unsigned(position)], numbers.exponents[unsigned(position)] + 0)


@inline
def write(numbers: Wides, position: int, number: Wide) -> None:
    numbers.mantissas[unsigned(position)], numbers.exponents[unsigned(position)] = number


@inline
def add(numbers: Wides, position: int, number: Wide) -> None:
    write(numbers, position, plus(read(numbers, position), number))


@inline
def take(numbers: Wides, position: int) -> Wide:
    """Return an entry in normal form, and leave 0 in its place."""
    number = normal(read(numbers, position))
    write(numbers, position, Wide(0.0, _ZERO_EXPONENT))
    return number
