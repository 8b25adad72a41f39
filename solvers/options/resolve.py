"""The one step that turns dates, curves, dividends and lists by asset into a `Deal`, checking as it goes."""

from dataclasses import replace
from datetime import date, datetime
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core.arrays import FloatArray
from solvers.core.errors import InputError, located
from solvers.core.spec import DatasetReference
from solvers.options.contracts import American, Bermudan, FormulaPayoff, Option
from solvers.options.dates import LONGEST_TIME, DatedRequest
from solvers.options.deal import SAME_TIME, Curve, Deal, Dividends, distinct_times
from solvers.options.markets import BlackScholes, Heston, Market, Paths, ZeroCurve
from solvers.options.path_tables import read_paths
from solvers.options.payoffs import payoff_formula

# The logarithm of the most that a negative rate or yield may multiply a value by.
LARGEST_GROWTH = 100.0
# How far an exercise time may be from a time of the market's own, as a share of the step there.
_SNAP = 0.01


class OptionRequest(DatedRequest):
    """One option in one market."""

    option: Option = Field(description="The contract.")
    market: Market = Field(discriminator="type", description="The model of its underlying assets.")

    @property
    def awaits_dataset(self) -> bool:
        """Whether the paths are still a reference, so that the request cannot be resolved yet."""
        return isinstance(self.market, Paths) and isinstance(self.market.values, DatasetReference)

    def check(self, deal: Deal) -> None:
        """Refuse a deal that this kind of request cannot be answered for. Every `resolve` calls it."""

    @model_validator(mode="after")
    def _check_resolves(self) -> Self:
        if not self.awaits_dataset:
            resolve(self)
        return self


def resolve(request: OptionRequest) -> Deal:
    option, market = request.option, request.market
    expiry = request.expiry_years(option.expiry, "/option/expiry")
    if not 0 <= expiry <= LONGEST_TIME:
        raise InputError(f"Should be now or later, and within {LONGEST_TIME:g} years", "/option/expiry")
    with located("/option/exercise"):
        exercise_times = _exercise_times(request, expiry)
    path_times = path_values = None
    if isinstance(market, Paths):
        path_times = _rising(request, market.times, "/market/times")
        with located("/market/values"):
            path_values = read_paths(market.values, path_times)
        exercise_times = _among_path_times(exercise_times, path_times)
        spots = path_values[:, 0].mean(axis=0)
    else:
        spots = np.full(market.asset_count if isinstance(market, BlackScholes) else 1, market.spot)
    deal = Deal(
        payoff=option.payoff,
        market=market,
        expiry=float(exercise_times[-1]),
        exercise_times=exercise_times,
        is_american=isinstance(option.exercise, American) and len(exercise_times) > 1,
        curve=resolve_curve(request, market.rate, "/market/rate"),
        spots=spots,
        volatilities=np.full(len(spots), market.volatility if isinstance(market, BlackScholes) else 0.0),
        yields=np.full(
            len(spots), market.dividend_yield if isinstance(market, BlackScholes | Heston) else 0.0
        ),
        correlation=market.correlation_matrix() if isinstance(market, BlackScholes) else np.eye(len(spots)),
        dividends=_dividends(request, market, expiry) if isinstance(market, BlackScholes) else Dividends(),
        path_times=path_times,
        path_values=path_values,
    )
    _check_amounts(deal)
    _check_payoff(deal)
    with located("/option/payoff"):
        deal = _with_average(request, deal)
    request.check(deal)
    return deal


def resolve_curve(request: DatedRequest, rate: float | ZeroCurve, pointer: str) -> Curve:
    if not isinstance(rate, ZeroCurve):
        return Curve.flat(rate)
    times = _rising(request, rate.times, f"{pointer}/times")
    if rate.discount_factors is None:
        return Curve(times, np.array(rate.rates))
    with located(f"{pointer}/discount_factors"):
        return curve_of_discounts(times, np.array(rate.discount_factors))


def curve_of_discounts(times: FloatArray, factors: FloatArray) -> Curve:
    """Return the zero rates −ln(D)/t. Today's factor, which is 1, says nothing of them."""
    is_later = times > 0
    if not is_later.any() or (np.abs(factors[~is_later] - 1) > 1e-6).any():
        raise InputError("Give a discount factor for a later time, and none but 1 for now.")
    rates = -np.log(factors[is_later]) / times[is_later]
    for time, rate in zip(times[is_later], rates, strict=True):
        if abs(rate) > 1:
            raise InputError(
                f"The discount factor at {time:.4g} years means a rate of {rate:.0%}. "
                "It is what 1 paid then is worth now, such as 0.97, and not a rate."
            )
    return Curve(times[is_later], rates)


def dividends_until(expiry: float, times: FloatArray, amounts: FloatArray, is_escrowed: bool) -> Dividends:
    """Keep the dividends that an option lives through, and add up those that share a time."""
    counts = (times > 0) & (times <= expiry + SAME_TIME) & (amounts > 0) & (expiry > 0)
    distinct, slots = np.unique(np.minimum(times[counts], expiry), return_inverse=True)
    return Dividends(distinct, np.bincount(slots, amounts[counts]).astype(np.float64), is_escrowed)


def _rising(request: DatedRequest, times: list[float | date], pointer: str) -> FloatArray:
    years = np.array([request.years(time, f"{pointer}/{index}") for index, time in enumerate(times)])
    if years[0] < 0:
        raise InputError("Should be now or later", f"{pointer}/0")
    for index in np.flatnonzero(np.diff(years) < SAME_TIME):
        raise InputError("Should be later than the time before it", f"{pointer}/{index + 1}")
    return years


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
    if path_times[0] != 0:
        raise InputError("Should be 0: paths start now", "/market/times/0")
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


def _dividends(request: OptionRequest, market: BlackScholes, expiry: float) -> Dividends:
    if not market.dividends:
        return Dividends()
    # An asset goes ex-dividend before its day's trading begins.
    times = [
        request.years(paid.time, f"/market/dividends/{index}/time", bare=datetime.min.time())
        for index, paid in enumerate(market.dividends)
    ]
    amounts = [paid.amount for paid in market.dividends]
    return dividends_until(expiry, np.array(times), np.array(amounts), market.dividend_model == "escrowed")


def _check_amounts(deal: Deal) -> None:
    times = np.append(deal.curve.times.clip(max=deal.expiry), deal.expiry)
    growths = {"rate": -deal.curve.interest(times).min(), "dividend_yield": -deal.yields.min() * deal.expiry}
    for name, growth in growths.items():
        if growth > LARGEST_GROWTH:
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
