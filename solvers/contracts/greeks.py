"""Greeks by central differences on common random numbers, extrapolated from one step and from twice that.

Each revalues the midpoint of the two bounds. The best rule does not depend on today's spot, so it is held
while that moves; for any other input it is fitted again. A standard error covers sampling, the size of the
extrapolation, and half the difference between the two bounds' slopes.

Where only `cashflow` sees a forward curve, all its periods take one pass: by the envelope theorem the
decisions may be held, and only the cash flows revalued.
"""

import math
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
from pydantic import Field

from solvers.contracts.engine.deal import State
from solvers.contracts.engine.dual import sample_bounds
from solvers.contracts.engine.following import follow
from solvers.contracts.engine.sizing import Run, Valuer
from solvers.core import progress
from solvers.core.arrays import FloatArray, Floats
from solvers.core.differences import central_slope
from solvers.core.errors import InputError
from solvers.core.estimates import Estimate
from solvers.core.result import Record
from solvers.markets.process import EVERY_ENTRY, Input, Variant

_MOST_BUMPED_PERIODS = 60
# The work of each revaluation's paths, the fewest of them, and their most where they are cheap.
_WORK, _FEWEST_PATHS, _CHEAP_PATHS = 5e8, 128, 2048
# Paths × dates of the one pass for a forward curve, and the range of its paths.
_PATH_DATES, _HELD_PATHS = 4_000_000, (512, 65_536)


class ContractGreeks(Record):
    """Sensitivities of the price. Those that a market has no input for are null."""

    delta: Estimate | list[Estimate] | None = Field(
        description="Change in price per unit of the spot. A list is by asset, by forward period, or by "
        "entry of a `formula` market's state."
    )
    gamma: Estimate | list[Estimate] | None = Field(description="Change in delta per unit of the spot.")
    vega: Estimate | list[Estimate] | None = Field(
        description="Change in price per unit of volatility. A list is by asset or by factor."
    )
    rho: Estimate = Field(description="Change in price per unit of the rate, the whole curve moving as one.")
    periods: Floats | None = Field(description="When each forward period starts, in years from now.")


def check_greeks(valuer: Valuer) -> None:
    periods = valuer.deal.process.periods
    if periods and not _holds_decisions(valuer) and len(set(periods[0])) > _MOST_BUMPED_PERIODS:
        raise InputError(
            f"This contract is valued again for each forward period, so it may span {_MOST_BUMPED_PERIODS}, "
            f"not {len(set(periods[0])):,}. Give a coarser curve, or leave out `greeks`.",
            "/greeks",
        )


def greeks_of(valuer: Valuer, run: Run) -> ContractGreeks:
    deal, effort = valuer.deal, run.effort
    bumps, periods = dict(deal.process.bumps), deal.process.periods
    affordable = _WORK / valuer.path_work(effort)
    count = int(max(min(affordable, max(run.sample.size, _CHEAP_PATHS)), _FEWEST_PATHS))
    found: dict[Input, list[Estimate]] = {}
    if periods and _holds_decisions(valuer):
        found["forward"] = _by_period(valuer, run)
        del bumps["forward"]
    total, done = 4 * sum(map(len, bumps.values())) + 1, 0

    @cache
    def bounds(name: Input, entry: int, amount: float) -> FloatArray:
        nonlocal done
        if name == "forward" and periods and entry not in periods[0]:
            return np.zeros((2, count))
        with progress.portion(done / total, (done := done + 1) / total):
            moved = deal.varied(Variant(name, entry, amount, run.fineness))
            with progress.portion(0, 0.5):
                rule = replace(run.rule, deal=moved) if name == "spot" else valuer.fit(moved, effort)
            with progress.portion(0.5, 1):
                return sample_bounds(rule, effort.draws, count, valuer.stream.child(4), "revaluing").bounds

    gammas = []
    for name, steps in bumps.items():
        for entry, step in enumerate(steps.tolist()):
            at = partial(bounds, name, entry)
            short, long = (central_slope(at, size).value for size in (step, 2 * step))
            found.setdefault(name, []).append(_extrapolated(short, long, run.rounding / step))
            if name == "spot":
                short, long = (
                    (at(size) - 2 * bounds(name, 0, 0.0) + at(-size)) / size**2 for size in (step, 2 * step)
                )
                gammas.append(_extrapolated(short, long, run.rounding / step**2))
    return ContractGreeks(
        delta=found.get("forward") or _listed(found.get("spot", [])),
        gamma=_listed(gammas),
        vega=_listed(found.get("volatility", [])),
        rho=found["rate"][0],
        periods=periods[1] if periods else None,
    )


def _listed(estimates: list[Estimate]) -> Estimate | list[Estimate] | None:
    return estimates[0] if len(estimates) == 1 else estimates or None


def _extrapolated(short: FloatArray, long: FloatArray, rounding: float) -> Estimate:
    corrections = (short - long) / 3
    lower, upper = short + corrections
    estimate = Estimate.of((lower + upper) / 2)
    errors = estimate.std_error, corrections.mean(), (upper - lower).mean() / 2, rounding
    return Estimate(value=estimate.value, std_error=math.hypot(*errors))


def _holds_decisions(valuer: Valuer) -> bool:
    deal = valuer.deal
    return not any("s" in formula.names for formula in deal.formulas if formula is not deal.cashflow)


def _by_period(valuer: Valuer, run: Run) -> list[Estimate]:
    deal = valuer.deal
    assert deal.process.periods is not None
    periods, starts, _ = deal.process.periods
    step = float(deal.process.bumps["forward"].min())
    moved = {amount: deal.varied(Variant("forward", EVERY_ENTRY, amount)) for amount in (-step, step)}

    def slope(date: int, state: State, levels: FloatArray, moves: FloatArray) -> FloatArray:
        def cash(amount: float) -> FloatArray:
            return np.asarray(
                deal.cashflow.evaluate_unchecked(
                    {**moved[amount].seen(date, state), "level": levels, "move": moves}
                )
            )

        return np.asarray(central_slope(cash, step).value)

    history = follow(
        run.rule, int(np.clip(_PATH_DATES // len(periods), *_HELD_PATHS)), valuer.stream.child(5), slope
    )
    slopes = np.where(history.is_live, history.probed * history.deflators, 0)
    firsts = np.searchsorted(periods, np.arange(len(starts) + 1))
    return [Estimate.of(slopes[first:end].sum(axis=0, dtype=float)) for first, end in pairwise(firsts)]
