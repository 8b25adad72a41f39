"""Elementary functions that vectorise inside kernels, in single or double precision.

A call to the C library stops a loop from using vector instructions, so within a kernel each function
here is a branch-free polynomial in the precision of its argument. Outside kernels they are NumPy's.
Arguments are finite: beyond its range a function returns its value at the edge.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
from numpy.polynomial import chebyshev
from scipy import special

from solvers.core.kernels import INLINED, Function

_ROOT_TWO_PI = math.sqrt(2 * math.pi)


class _Precision(NamedTuple):
    real: Any
    integer: Any
    # Polynomial degrees: the least that reach the accuracy which each function states.
    exp_degree: int
    log_degree: int
    cdf_degree: int
    quantile_degree: int


_PRECISIONS = {
    types.float32: _Precision(np.float32, np.int32, 5, 2, 9, 14),
    types.float64: _Precision(np.float64, np.int64, 11, 7, 19, 34),
}


def elementwise(formula: Function) -> Function:
    """Let a formula made of these functions serve NumPy arrays as it stands, and kernels inlined."""
    return cast(Function, register_jitable(**INLINED)(formula))


def exp(x: Any) -> Any:
    """Return eˣ to a few units in the last place, for results in the range of normal numbers."""
    return np.exp(x)


def log(x: Any) -> Any:
    """Return ln x to a few units in the last place, for a positive normal number x."""
    return np.log(x)


def normal_pdf(x: Any) -> Any:
    """Return the standard normal density."""
    return np.exp(-0.5 * x * x) / _ROOT_TWO_PI


def mills_ratio(x: Any) -> Any:
    """Return Φ(−x)/φ(x) for x ≥ 0, to a relative 1e-6 in single precision and 1e-13 in double."""
    return special.erfcx(x / math.sqrt(2)) * _ROOT_TWO_PI / 2


def normal_cdf(x: Any) -> Any:
    """Return Φ(x), which keeps its relative accuracy in the lower tail."""
    return special.ndtr(x)


def normal_quantile(p: Any) -> Any:
    """Return Φ⁻¹(p), to 3e-6 for p ≥ 2⁻³³ in single precision and to 1e-11 for p ≥ 2⁻⁵⁴ in double."""
    return special.ndtri(p)


@intrinsic  # type: ignore[untyped-decorator]
def _horner(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial, highest power first, as straight-line code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *others = cgutils.unpack_tuple(builder, arguments[1])
        for coefficient in others:
            product = builder.fmul(total, arguments[0], flags=["contract"])
            total = builder.fadd(product, coefficient, flags=["contract"])
        return total

    return x(x, coefficients), generate


def _fit(function: Callable[[Any], Any], low: float, high: float, degree: int, real: Any) -> tuple[Any, ...]:
    """Return the coefficients, highest power first, of the Chebyshev interpolant on [low, high]."""
    series = chebyshev.Chebyshev.interpolate(function, degree, domain=[low, high])
    return tuple(map(real, series.convert(kind=np.polynomial.Polynomial).coef[::-1]))


@overload(exp, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _exp(x: Any) -> Any:
    real, integer, degree, *_ = _PRECISIONS[x]
    form = np.finfo(real)
    mantissa_bits = form.nmant
    lowest, highest = real((form.minexp + 1) * math.log(2)), real((form.maxexp - 1) * math.log(2))
    # Adding this rounds to a whole number n and leaves the exponent field of 2ⁿ in the lowest bits.
    rounder = real(1.5 * 2**mantissa_bits + form.maxexp - 1)
    per_ln2, ln2_head, ln2_tail = real(1 / math.log(2)), real(0.693359375), real(-2.1219444005469058e-4)
    reach = math.log(2) / 2
    series = (*_fit(special.exprel, -reach, reach, degree - 1, real), real(1))

    def implementation(x: Any) -> Any:
        clipped = min(max(x, lowest), highest)
        rounded = real(clipped * per_ln2 + rounder)
        doublings = rounded - rounder
        remainder = clipped - doublings * ln2_head - doublings * ln2_tail
        return _horner(remainder, series) * integer(rounded.view(integer) << mantissa_bits).view(real)

    return implementation


@overload(log, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _log(x: Any) -> Any:
    real, integer, _, degree, *_ = _PRECISIONS[x]
    mantissa_bits = np.finfo(real).nmant
    root_half_bits = real(math.sqrt(0.5)).view(integer)
    one, ln2 = real(1), real(math.log(2))
    # ln m = 2 artanh s with s = (m − 1)/(m + 1), which is s times a series in s².
    reach = ((math.sqrt(2) - 1) / (math.sqrt(2) + 1)) ** 2
    series = (*_fit(lambda z: special.hyp2f1(1, 1.5, 2.5, z) * 2 / 3, 0, reach, degree, real), real(2))

    def implementation(x: Any) -> Any:
        bits = real(x).view(integer)
        doublings = integer(integer(bits - root_half_bits) >> mantissa_bits)
        mantissa = integer(bits - (doublings << mantissa_bits)).view(real)
        ratio = (mantissa - one) / (mantissa + one)
        return real(np.int32(doublings)) * ln2 + ratio * _horner(ratio * ratio, series)

    return implementation


@overload(normal_pdf, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _normal_pdf(x: Any) -> Any:
    real = _PRECISIONS[x].real
    half, peak = real(0.5), real(1 / _ROOT_TWO_PI)
    # Stops at the square root of the least number, since products that underflow are slow.
    floor = real(math.log(np.finfo(real).tiny) / 2)

    def implementation(x: Any) -> Any:
        return peak * exp(max(-half * x * x, floor))

    return implementation


@overload(mills_ratio, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _mills_ratio(x: Any) -> Any:
    real, _, _, _, degree, _ = _PRECISIONS[x]
    pivot = real(4)
    # u = (x − 4)/(x + 4) maps the half line onto [−1, 1), where (x + 4) times the ratio is smooth.
    series = _fit(lambda u: mills_ratio(4 * (1 + u) / (1 - u)) * 8 / (1 - u), -1, 1, degree, real)
    one = real(1)

    def implementation(x: Any) -> Any:
        reciprocal = one / (x + pivot)
        return reciprocal * _horner((x - pivot) * reciprocal, series)

    return implementation


@overload(normal_cdf, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _normal_cdf(x: Any) -> Any:
    one = _PRECISIONS[x].real(1)

    def implementation(x: Any) -> Any:
        tail = normal_pdf(x) * mills_ratio(abs(x))
        return one - tail if x > 0 else tail

    return implementation


@overload(normal_quantile, jit_options=INLINED)  # type: ignore[untyped-decorator]
def _normal_quantile(p: Any) -> Any:
    real, *_, degree = _PRECISIONS[p]
    least = 2.0**-33 if real is np.float32 else 2.0**-54
    # Φ⁻¹(p)/(p − ½) is smooth in the fourth root of 2 − ln 4p(1 − p), in the centre and the tails alike.
    low, high = 2**0.25, (2 - math.log(4 * least)) ** 0.25

    def slope(u: Any) -> Any:
        depth = ((high - low) / 2 * u + (high + low) / 2) ** 4 - 2
        distance = np.sqrt(-np.expm1(-depth))
        return -2 * special.ndtri(np.exp(-depth) / (2 + 2 * distance)) / distance

    series = _fit(slope, -1, 1, degree, real)
    scale, shift = real(2 / (high - low)), real((high + low) / (high - low))
    half, one, offset, floor = real(0.5), real(1), real(2 - math.log(4)), real(least)

    def implementation(p: Any) -> Any:
        root = math.sqrt(math.sqrt(offset - log(max(p * (one - p), floor))))
        return (p - half) * _horner(root * scale - shift, series)

    return implementation
