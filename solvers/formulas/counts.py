"""The probabilities of finite noise, for a whole batch of its fields at once: a row for each case."""

import numpy as np
from scipy.special import gammaln, pdtrc, xlog1py, xlogy

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError

LARGEST_COUNT = 1e6
# A Poisson tail with less probability than this is below rounding, and joins the outcome next to it.
_NEGLIGIBLE_TAIL = 1e-17
_PROBABILITY_TOLERANCE = 1e-6
# What rounding may leave of a 0, a 1 or another whole number that a formula gives.
_ROUNDING = 1e-12


class FieldError(InputError):
    """A field is wrong in one case of a batch."""

    def __init__(self, detail: str, pointer: str, case: int = 0) -> None:
        super().__init__(detail, pointer)
        self.case = case


def require(holds: object, detail: str, pointer: str) -> None:
    for case, *_ in np.argwhere(~np.atleast_1d(np.asarray(holds)))[:1]:
        raise FieldError(detail, pointer, int(case))


def discrete(chances: FloatArray) -> FloatArray:
    chances, sums = (
        _probabilities(chances, "Should each be from 0 to 1.", "/probabilities"),
        chances.sum(axis=1),
    )
    for case in np.flatnonzero(np.abs(sums - 1) > _PROBABILITY_TOLERANCE)[:1]:
        raise FieldError(f"Should sum to 1, but sum to {sums[case]:.9g}.", "/probabilities", int(case))
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def poisson_range(means: FloatArray, caps: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return counts beyond which either tail is negligible, by Bernstein's inequality."""
    depth = -np.log(_NEGLIGIBLE_TAIL / 1e3)
    most = np.ceil(means + depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * means))
    return np.minimum(np.floor(means - np.sqrt(2 * depth * means)).clip(min=0), caps), np.minimum(most, caps)


def poisson(means: FloatArray, caps: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the counts and their probabilities. The last that can happen takes that of all larger ones."""
    is_valid = (means >= 0) & (means <= LARGEST_COUNT)
    require(is_valid, f"Should be from 0 to {LARGEST_COUNT:,.0f}. For more, use normal noise.", "/mean")
    least, most = poisson_range(means, _whole(caps, np.inf, "Should be a whole number, at least 0.", "/max"))
    counts, mean = least[:, None] + np.arange((most - least).max() + 1), means[:, None]
    chances = np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
    # The probability of each count or more.
    tails = np.cumsum(chances[:, ::-1], axis=1)[:, ::-1] + pdtrc(counts[:, -1:], mean)
    last = least + ((tails > _NEGLIGIBLE_TAIL) & (counts <= most[:, None])).sum(axis=1) - 1
    is_kept = (np.cumsum(chances, axis=1) > _NEGLIGIBLE_TAIL) & (counts < last[:, None])
    tail = np.where(is_kept.any(axis=1), pdtrc(np.maximum(last - 1, 0), means), 1.0)
    chances = np.where(counts == last[:, None], tail[:, None], chances * is_kept)
    width = int((last - least).max()) + 1
    return counts[:, :width], (chances / chances.sum(axis=1, keepdims=True))[:, :width]


def binomial(trials: FloatArray, probabilities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the numbers of successes and their probabilities."""
    detail = f"Should be a whole number from 0 to {LARGEST_COUNT:,.0f}."
    trials = _whole(trials, LARGEST_COUNT, detail, "/trials")[:, None]
    chance = _probabilities(probabilities, "Should be from 0 to 1.", "/probability")[:, None]
    successes = np.arange(trials.max() + 1)[None]
    failures = np.maximum(trials - successes, 0)
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    logarithms = ways + xlogy(successes, chance) + xlog1py(failures, -chance)
    chances = np.exp(np.where(successes <= trials, logarithms, -np.inf))
    return successes, chances / chances.sum(axis=1, keepdims=True)


def _probabilities(numbers: FloatArray, detail: str, pointer: str) -> FloatArray:
    require((numbers >= -_ROUNDING) & (numbers <= 1 + _ROUNDING), detail, pointer)
    return numbers.clip(0, 1)


def _whole(numbers: FloatArray, most: float, detail: str, pointer: str) -> FloatArray:
    whole = np.rint(numbers)
    require(
        (np.abs(numbers - whole) <= _ROUNDING * (1 + whole)) & (whole >= 0) & (whole <= most), detail, pointer
    )
    return whole
