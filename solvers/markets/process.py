"""A market seen on a contract's dates: what formulas see on each, and how one leads to the next.

A step is a function of independent standard normals, so any rule for normals can integrate over it.
States are `[component, path]`, in double precision. `date` counts the contract's dates from 0.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray
from solvers.core.errors import InputError
from solvers.core.spec import Spec
from solvers.formulas.nodes import Shape
from solvers.markets.dates import SAME_TIME, DatedRequest
from solvers.markets.moments import WIDEST_DEVIATION

Input: TypeAlias = Literal["spot", "forward", "volatility", "rate"]

# A Greek's step moves a price by this share of its standard deviation, or a volatility by half this share.
BUMP = 0.05
EVERY_ENTRY = -1
# The logarithm of the most that a rate may multiply or divide a value by.
_LARGEST_INTEREST = 30.0


class Variant(NamedTuple):
    """A market with one input moved by `amount`, with other time steps, or with all noise at its mean."""

    moved: Input | None = None
    entry: int = 0
    amount: float = 0.0
    fineness: float = 1.0
    is_still: bool = False

    def shift(self, name: Input, count: int = 1) -> FloatArray:
        """Return what to add to each of an input's entries."""
        is_moved = (np.arange(count) == self.entry) | (self.entry == EVERY_ENTRY)
        return np.where(is_moved, self.amount * (self.moved == name), 0.0)


class Process:
    """The defaults are those of a market with one shock, exact steps and a deterministic rate."""

    start: FloatArray
    # What formulas see. Those that are `carried` bear on the future, and are enough to state the market.
    shapes: Mapping[str, Shape]
    carried: tuple[str, ...]
    # For a regression, as formulas: the state's variables, sums of them, and prices that values grow with.
    variables: list[str]
    sums: tuple[str, ...] = ()
    prices: tuple[str, ...] = ()
    # The step of each entry of each input that has a Greek.
    bumps: Mapping[Input, FloatArray]
    # The value, on the date before, of 1 paid on each date.
    discounts: FloatArray
    # Where prices come from a forward curve: its period on each date, and each period's start and price.
    periods: tuple[Any, FloatArray, FloatArray] | None = None
    factor_count = 1
    is_exact = True
    has_bonds = False

    def __init__(self, times: FloatArray) -> None:
        self.times, self.spans = times, np.diff(times, prepend=0.0)

    def shock_count(self, date: int) -> int:
        """Return the normals of the step to a date. The first `factor_count` are its sums, by factor."""
        return self.factor_count if self.spans[date] >= SAME_TIME else 0

    def jump_chance(self, date: int) -> float:
        """If not 0, the step has two shocks, and jumps when the second is in its upper tail of this size."""
        return 0.0

    def tail_directions(self) -> FloatArray:
        """Return the unit drifts of the factors along which the market is likeliest to move far."""
        return np.eye(self.factor_count)

    def advance(self, date: int, states: FloatArray, normals: FloatArray) -> FloatArray:
        """Step to a date from the one before, or from now."""
        raise NotImplementedError

    def discount(self, date: int, states: FloatArray) -> Any:
        """Return the value of 1 paid on a date, in these states of the date before."""
        return self.discounts[date]

    def check_rate(self, date: int, states: FloatArray, calendar: DatedRequest) -> None:
        """Refuse a rate that cannot discount from these states of the date before."""

    def values(self, date: Any, states: FloatArray) -> dict[str, Any]:
        """Return what formulas see, with paths on the first axis. Each path may have a date of its own."""
        raise NotImplementedError

    def bond(self, date: Any, states: FloatArray, maturities: Any, is_vector: bool) -> FloatArray:
        raise NotImplementedError

    def states_of(self, date: int, values: Mapping[str, FloatArray]) -> FloatArray:
        """Invert `values`, given those that are `carried`."""
        raise NotImplementedError

    def is_possible(self, states: FloatArray) -> BoolArray:
        return np.asarray(np.isfinite(states).all(axis=0))


class Modelled(Spec):
    """A market in which contracts can be valued."""

    def process(self, calendar: DatedRequest, times: FloatArray, variant: Variant) -> Process:
        raise NotImplementedError

    def in_full(self, calendar: DatedRequest) -> "Modelled":
        """Return the market with any sheet written out."""
        return self


def step_discounts(interest: FloatArray) -> FloatArray:
    """Turn the integral of the short rate up to each date into `Process.discounts`."""
    if np.abs(interest).max() > _LARGEST_INTEREST:
        raise InputError(
            "Compounds too far by the last date. It is a fraction: write 5% as 0.05.", "/market/rate"
        )
    return np.asarray(np.exp(-np.diff(interest, prepend=0.0)))


def check_deviation(deviation: float, pointer: str, variant: Variant) -> None:
    if deviation > WIDEST_DEVIATION and variant.moved is None:
        raise InputError(
            f"By the last date the log price has a standard deviation of {deviation:.3g}. Past "
            f"{WIDEST_DEVIATION:g}, its mean comes from paths too rare to sample. Is 20% written as 0.2?",
            pointer,
        )


def volatility_bumps(volatilities: Any, least: float = 1e-3) -> FloatArray:
    return np.asarray(np.maximum(BUMP / 2 * np.atleast_1d(volatilities), least))


def rate_bump(horizon: float) -> FloatArray:
    return np.array([0.002 / max(horizon, 1.0) ** 0.5])
