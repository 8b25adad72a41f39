"""Words for option prices."""

from typing import Any

import numpy as np

from app.pages.summaries.bounds import bracket
from app.pages.summary import Summary, SummaryTable, ceiling, estimate_text, number, spaced, spoken
from solvers.core.estimates import Estimate
from solvers.options.pricing import OptionPrice
from solvers.options.simulation import OptionBounds
from solvers.options.valuation import ExerciseBoundary, ExerciseThresholds, Greeks

_SHOWN_TIMES = 12
_METHODS = {
    "closed_form": "a closed form",
    "integral_equation": "the integral equation of the exercise boundary",
    "characteristic_function": "the characteristic function",
    "finite_difference": "finite differences",
    "lattice": "a binomial tree",
    "lsm": "least-squares Monte Carlo",
    "tsitsiklis_van_roy": "the regression of Tsitsiklis and Van Roy",
}
_GREEKS = {
    "delta": "price, per unit of the spot",
    "gamma": "delta, per unit of the spot",
    "vega": "price, per 100 points of volatility",
    "theta": "price, per year that passes",
    "rho": "price, per 100 points of the rate",
}


def price(result: OptionPrice, request: Any) -> Summary:
    value = estimate_text(Estimate(value=result.price, std_error=result.std_error or 0.0))
    method = _METHODS.get(result.method, spoken(result.method))
    if result.std_error is not None:
        certificate = [f"That is the mean of {result.paths:,} paths by {method}, ± one standard error."]
        certificate += _rule_check(result, request["market"]["type"] == "paths")
    elif result.error_estimate or result.method == "finite_difference":
        error = ceiling(result.error_estimate or 0)
        certificate = [
            f"It comes from {method}, with no sampling.",
            f"Its error is put at {error} or less: a cautious estimate, not a bound.",
        ]
    else:
        certificate = [f"It comes from {method}, and is exact for this model but for rounding."]
    summary = Summary(
        answer=f"The {_contract(request)} is worth {value}.",
        warnings=[] if result.converged else _misses(result),
        certificate=certificate,
        tables=[_greeks(result.greeks)] if result.greeks else [],
    )
    if result.thresholds:
        _add_thresholds(summary, result.thresholds, request)
    if (
        result.boundary
        and len(result.times.dividends)
        and request["option"]["exercise"]["type"] == "american"
    ):
        summary.tables.append(_windows(result.boundary, result.times.dividends))
    return summary


def bounds(result: OptionBounds, request: Any) -> Summary:
    own = f"what a fitted exercise rule earns on {result.paths:,} fresh paths"
    summary = bracket(result, f"The {_contract(request)} is worth", own, result.martingale != "none")
    if result.allowance:
        allowance = number(result.allowance, 2)
        summary.certificate.append(f"The gap includes {allowance} for exercise between the simulated dates.")
    return summary


def underlying_name(payoff: Any) -> str:
    on = payoff.get("on") or "spot"
    return {"max": "highest price", "min": "lowest price", "mean": "mean price"}.get(on, spoken(on))


def _rule_check(result: OptionPrice, is_on_given_paths: bool) -> list[str]:
    if len(result.times.exercise) == 1:
        return []
    if result.shortfall is None:
        return ["The exercise rule was not checked, and what it gives away is missing from the price."]
    check = "Other fits, on the held-out paths," if is_on_given_paths else "A dual bound"
    put = "put" if is_on_given_paths else "puts"
    return [f"{check} {put} what the exercise rule gives away at {estimate_text(result.shortfall)}."]


def _misses(result: OptionPrice) -> list[str]:
    """Say why a price has not converged."""
    target, shortfall = result.target_std_error, result.shortfall
    if result.std_error is None:
        return ["The grid's error estimate is above its target of 2e-5 of the strike."]
    if target is None or shortfall is None:
        return ["The standard error is above its target."]
    misses = []
    if (result.std_error or 0.0) > target:
        misses.append(
            f"The standard error, with that of any time steps, is above its target of {number(target, 2)}."
        )
    if shortfall.value > target:
        misses.append(
            f"No fit brought the exercise rule's shortfall within the target of {number(target, 2)}, "
            f"so the price may be about {ceiling(shortfall.value)} too low."
        )
    return misses


def _add_thresholds(summary: Summary, thresholds: ExerciseThresholds, request: Any) -> None:
    side = "above" if request["option"]["payoff"]["type"] == "call" else "below"
    if len(known := np.flatnonzero(~np.isnan(thresholds.by_scenario).all(axis=1))):
        first, time = thresholds.by_scenario[known[0]], thresholds.times[known[0]]
        low, high = number(np.nanmin(first), 4), number(np.nanmax(first), 4)
        level = low if low == high else f"{low} to {high}, depending on the scenario"
        summary.answer += (
            f" Exercise {f'in {number(time, 3)} years' if time else 'now'} at or {side} {level}."
        )
    ups, times = np.ravel(request["market"]["up"]), thresholds.times
    columns = {"years": times} | {
        f"up {number(ups[scenario])}": thresholds.by_scenario[:, scenario]
        for scenario in spaced(thresholds.by_scenario.shape[1], _SHOWN_TIMES)
    }
    columns["average model"] = thresholds.average_model
    note = f"Exercise at or {side} these spots." + " The times are evenly spread." * (
        len(times) > _SHOWN_TIMES
    )
    summary.tables.insert(
        0, SummaryTable.of("Thresholds", columns, note, rows=spaced(len(times), _SHOWN_TIMES))
    )


def _windows(boundary: ExerciseBoundary, ex_dates: np.ndarray) -> SummaryTable:
    steps = np.diff(np.pad(~np.isnan(boundary.lower), 1).astype(int))
    opens, closes = boundary.times[steps[:-1] == 1], boundary.times[steps[1:] == -1]
    following = np.append(ex_dates, np.nan)[np.searchsorted(ex_dates, closes)]
    columns = {"from": opens.round(4), "to": closes.round(4), "next ex-dividend date": following}
    return SummaryTable.of("Windows of exercise", columns, "In years from now. Between them, wait.")


def _contract(request: Any) -> str:
    """Name an option as a trader would: `Bermudan call on the highest price`."""
    payoff, style = request["option"]["payoff"], request["option"]["exercise"]["type"].title()
    if payoff["type"] == "formula":
        return f"{style} option"
    return f"{style} {payoff['type']}" + (f" on the {underlying_name(payoff)}" if payoff["on"] else "")


def _greeks(greeks: Greeks) -> SummaryTable:
    named: dict[str, Estimate] = {}
    for name, greek in greeks:
        if isinstance(greek, list):
            named |= {f"{name} {asset}": estimate for asset, estimate in enumerate(greek, 1)}
        elif greek is not None:
            named[name] = greek
    columns = {
        "name": list(named),
        "value": list(map(estimate_text, named.values())),
        "the change in": [_GREEKS[name.split()[0]] for name in named],
    }
    return SummaryTable.of("Greeks", columns)
