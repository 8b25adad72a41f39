"""Monte Carlo estimates, and the bounds on an optimum that two of them give."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy.special import ndtri, stdtrit

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError
from solvers.core.result import Columns, Record, Result

# Sound bounds cross by more than their noise at this confidence once in ten million runs.
_CERTAIN = 1 - 1e-7
# What rounding in double precision may leave, as a share of the bounds.
_ROUNDING = 1e-9


class Estimate(Record):
    value: float = Field(description="The estimate, in the units of the payoff or reward.")
    std_error: float = Field(description="Its standard error, in the same units; 0 when it is exact.")

    @classmethod
    def of(cls, samples: FloatArray) -> Self:
        """Average independent samples. An antithetic pair, or one Sobol scramble, is one sample."""
        with np.errstate(over="ignore", invalid="ignore"):
            value = float(np.mean(samples))
            spread = float(np.std(samples, ddof=1)) if len(samples) > 1 else 0.0
        if not math.isfinite(value + spread):
            raise InputError("The simulated values overflow. Rescale the problem, or shorten its horizon.")
        return cls(value=value, std_error=spread / math.sqrt(len(samples)))

    def __add__(self, other: Self) -> Self:
        """Add an independent estimate."""
        return type(self)(
            value=self.value + other.value, std_error=math.hypot(self.std_error, other.std_error)
        )

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def __neg__(self) -> Self:
        return type(self)(value=-self.value, std_error=self.std_error)


def quantile(confidence: float, sample_count: int | None = None) -> float:
    """Return the standard errors to add at each end of an interval: Student's t for few samples."""
    level = (1 + confidence) / 2
    return float(ndtri(level) if sample_count is None else stdtrit(max(sample_count - 1, 1), level))


class CrossedBoundsError(RuntimeError):
    """A lower bound lies above an upper one. That is a fault of the solver, never of its input."""


def check_order(
    lower: Estimate, upper: Estimate, sample_count: int | None = None, rounding: float = 0.0
) -> None:
    """Raise unless noise, or `rounding` in the units of the bounds, explains any crossing."""
    noise = quantile(_CERTAIN, sample_count) * math.hypot(lower.std_error, upper.std_error)
    if lower.value - upper.value > noise + rounding + _ROUNDING * (abs(lower.value) + abs(upper.value)):
        raise CrossedBoundsError(
            f"The lower bound, {lower.value:.9g} ± {lower.std_error:.2g}, is above the upper bound, "
            f"{upper.value:.9g} ± {upper.std_error:.2g}, by more than noise. This is a bug in Snell."
        )


def interval(
    lower: Estimate,
    upper: Estimate,
    confidence: float,
    sample_count: int | None = None,
    allowances: tuple[float, float] = (0.0, 0.0),
) -> tuple[float, float]:
    """Move each bound out by its own sampling error, and by its allowance for errors that are not sampled."""
    check_order(lower, upper, sample_count, sum(allowances))
    reach = quantile(confidence, sample_count)
    # If the bounds cross, noise has misplaced one of them, and nothing says which.
    lows, highs = ([lower, upper],) * 2 if lower.value > upper.value else ([lower], [upper])
    low = min(side.value - reach * side.std_error for side in lows)
    high = max(side.value + reach * side.std_error for side in highs)
    return low - allowances[0], high + allowances[1]


class Goal(NamedTuple):
    """A standard error to reach, and the most paths that it is worth."""

    std_error: float
    most_paths: float


def run_size(spread: float, *goals: Goal, fewest: float = 0) -> int:
    """Return the paths that meet each goal or reach its limit, given one path's standard deviation.

    That comes from a pilot, which is not used again: a size that depended on its own sample would bias it.
    """
    ratios = [min(spread / max(goal.std_error, 1e-300), 1e9) for goal in goals]
    return math.ceil(
        max(fewest, *(min(ratio**2, goal.most_paths) for ratio, goal in zip(ratios, goals, strict=True)))
    )


class Bounds(Result):
    """Two estimates that bracket an optimum: a policy's own value, and a dual bound."""

    headline: ClassVar[tuple[str, ...]] = ("interval", "lower", "upper", "gap", "confidence", "converged")

    lower: Estimate = Field(description="The lower bound: for rewards, the policy's own value.")
    upper: Estimate = Field(description="The upper bound: for costs, the policy's own value.")
    gap: Estimate = Field(description="The duality gap, `upper` less `lower`.")
    interval: list[float] = Field(description="`[low, high]`, which holds the optimum at `confidence`.")
    confidence: float = Field(description="Probability that `interval` holds the optimum.")
    converged: bool = Field(description="False if `interval` is wider than `target_width`; it still holds.")

    @classmethod
    def between(
        cls,
        lower: Estimate,
        upper: Estimate,
        gap: Estimate,
        *,
        confidence: float,
        target_width: float | None,
        sample_count: int | None = None,
        allowances: tuple[float, float] = (0.0, 0.0),
        **fields: Any,
    ) -> Self:
        """The other arguments are those of `interval`, and `fields` those that a subclass adds."""
        low, high = interval(lower, upper, confidence, sample_count, allowances)
        converged = target_width is None or high - low <= target_width
        sides = {"lower": lower, "upper": upper, "gap": gap}
        return cls(**sides, interval=[low, high], confidence=confidence, converged=converged, **fields)

    def table(self) -> Columns:
        estimates = [self.lower, self.upper, self.gap]
        return {
            "quantity": ["lower", "upper", "gap", "interval_low", "interval_high"],
            "value": [*(estimate.value for estimate in estimates), *self.interval],
            "std_error": [*(estimate.std_error for estimate in estimates), None, None],
        }
