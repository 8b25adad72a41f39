"""The one step that turns dates, curves, dividends and lists by asset into a `Deal`, checking as it goes."""

from dataclasses import fields, replace
from datetime import date
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.markets import AnyMarket
from solvers.markets.dates import LONGEST_TIME, SAME_TIME, DatedRequest, distinct_times
from solvers.options.deal import Deal
from solvers.options.payoffs import payoff_formula
from solvers.options.terms import American, Bermudan, FormulaPayoff, Option

# The logarithm of the most that a negative rate or yield may multiply a value by.
LARGEST_GROWTH = 100.0
# How far an exercise time may be from a time of the market's own, as a share of the step there.
_SNAP = 0.01


class OptionRequest(DatedRequest):
    """One option in one market."""

    option: Option = Field(description="The contract.")
    market: AnyMarket = Field(discriminator="type", description="The model of its underlying assets.")

    def check(self, deal: Deal) -> None:
        """Refuse a deal that this kind of request cannot be answered for. Every `resolve` calls it."""

    @model_validator(mode="after")
    def _check_resolves(self) -> Self:
        if not self.market.awaits_dataset:
            resolve(self)
        return self


def resolve(request: OptionRequest) -> Deal:
    option = request.option
    expiry = request.expiry_years(option.expiry, "/option/expiry")
    if not 0 <= expiry <= LONGEST_TIME:
        raise InputError(f"Should be now or later, and within {LONGEST_TIME:g} years", "/option/expiry")
    with located("/option/exercise"):
        exercise_times = _exercise_times(request, expiry)
    assets = request.market.assets(request, expiry)
    if assets.path_times is not None:
        exercise_times = _among_path_times(exercise_times, assets.path_times)
        assets = replace(assets, expiry=float(exercise_times[-1]))
    deal = Deal(
        **{field.name: getattr(assets, field.name) for field in fields(assets)},
        payoff=option.payoff,
        exercise_times=exercise_times,
        is_american=isinstance(option.exercise, American) and len(exercise_times) > 1,
    )
    _check_amounts(deal)
    _check_payoff(deal)
    with located("/option/payoff"):
        deal = _with_average(request, deal)
    request.check(deal)
    return deal


def _exercise_times(request: OptionRequest, expiry: float) -> FloatArray:
    exercise = request.option.exercise
    given: dict[str, float | date] = {}
    if isinstance(exercise, American):
        given = {"/earliest": exercise.earliest}
    elif isinstance(exercise, Bermudan):
        given = {f"/times/{index}": time for index, time in enumerate(exercise.times or [])}
    times = []
    for pointer, time in given.items():
        years = request.years(time, pointer)
        if years > expiry + SAME_TIME or (years < 0 and not isinstance(time, date)):
            raise InputError(f"Should be between now and expiry, {expiry:g} years away", pointer)
        if years >= 0 or isinstance(exercise, American):
            times.append(max(years, 0.0))
    if isinstance(exercise, Bermudan) and exercise.count:
        times = list(expiry * np.arange(1, exercise.count) / exercise.count)
    return distinct_times(np.minimum([*times, expiry], expiry))


def _among_path_times(exercise_times: FloatArray, path_times: FloatArray) -> FloatArray:
    # Extending by one step at the end makes a later time miss, where `interp` alone would clip it.
    positions = np.interp(
        exercise_times, [*path_times, path_times[-1] * 2 + SAME_TIME], range(len(path_times) + 1)
    )
    nearest = np.minimum(np.rint(positions).astype(int), len(path_times) - 1)
    for time in exercise_times[np.abs(positions - nearest) > _SNAP]:
        raise InputError(
            f"The option can be exercised at {time:.6g}, where the paths have no value. "
            "Add that time to the paths, or change the option's expiry or exercise times.",
            "/market/times",
        )
    return distinct_times(path_times[nearest])


def _check_amounts(deal: Deal) -> None:
    for name, curve in deal.named_curves():
        if -curve.accrued_at_knots(deal.expiry).min() > LARGEST_GROWTH:
            raise InputError(
                "Is so negative that values overflow before expiry. It is a fraction: write −1% as -0.01.",
                f"/market/{name}",
            )
    if deal.dividends.is_escrowed and not deal.pending_dividends(0.0) < deal.spots[0]:
        raise InputError(
            "The dividends before expiry are worth more than the spot, so they cannot be escrowed. "
            "Check their amounts, or use the `spot_drop` model.",
            "/market/dividends",
        )


def _check_payoff(deal: Deal) -> None:
    payoff, count = deal.payoff, deal.asset_count
    if isinstance(payoff, FormulaPayoff):
        payoff_formula(payoff.formula, count)
        return
    if count > 1 and payoff.on in (None, "running_average"):
        raise InputError(
            f"With {count} assets, should be max, min, mean, geometric_mean or weighted_sum",
            "/option/payoff/on",
        )
    if payoff.weights is not None and len(payoff.weights) != count:
        raise InputError(f"Should hold one weight for each of the {count} assets", "/option/payoff/weights")
    if payoff.on == "geometric_mean" and deal.path_values is not None and deal.path_values.min() <= 0:
        raise InputError(
            "A geometric mean needs positive prices, but some in the paths are not.", "/option/payoff/on"
        )


def _with_average(request: OptionRequest, deal: Deal) -> Deal:
    if isinstance(deal.payoff, FormulaPayoff) or deal.payoff.average is None:
        return deal
    average = deal.payoff.average
    since = request.years(average.since, "/average/since")
    if since > 0 and since > deal.exercise_times[0]:
        raise InputError("Averaging should begin by the first time of exercise", "/average/since")
    if since < 0 and average.value is None:
        raise InputError("Averaging has begun, so give the average so far.", "/average/value")
    return replace(deal, average_since=since, average_value=average.value or 0.0)
