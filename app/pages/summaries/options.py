"""Words for option prices."""

from typing import Any

import numpy as np

from app.pages.summaries.bounds import bracket
from app.pages.summary import Summary, SummaryTable, ceiling, counted, estimate_text, number, spoken
from solvers.core.estimates import Estimate
from solvers.options.chains.book import BookTotal
from solvers.options.chains.result import ChainPrices
from solvers.options.pricing import OptionPrice
from solvers.options.simulation import OptionBounds
from solvers.options.valuation import Greeks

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
            f"A coarser run puts its error near {error}: an estimate, not a bound.",
        ]
    else:
        certificate = [f"It comes from {method}, and is exact for this model but for rounding."]
    return Summary(
        answer=f"The {_contract(request)} is worth {value}.",
        warnings=[] if result.converged else _misses(result),
        certificate=certificate,
        tables=[_greeks(result.greeks)] if result.greeks else [],
    )


def bounds(result: OptionBounds, request: Any) -> Summary:
    own = f"what a fitted exercise rule earns on {result.paths:,} fresh paths"
    summary = bracket(result, f"The {_contract(request)} is worth", own, result.martingale != "none")
    if result.allowance:
        allowance = number(result.allowance, 2)
        summary.certificate.append(f"The gap includes {allowance} for exercise between the simulated dates.")
    return summary


def chain(result: ChainPrices, request: Any) -> Summary:
    rows = result.rows
    priced, implied = (
        np.count_nonzero(~np.isnan(column)) for column in (rows.price, rows.implied_volatility)
    )
    answer = f"{priced:,} of {counted(len(rows), 'option')} priced"
    columns = {
        spoken(name): cells for name, cells in rows.present().items() if name != "error" and _has_any(cells)
    }
    tables, warnings = [SummaryTable.of("Options", columns)], []
    if result.totals:
        by_field = {
            name: [getattr(total, name) for total in result.totals] for name in BookTotal.model_fields
        }
        shown = {spoken(name): cells for name, cells in by_field.items() if any(cells) or name == "value"}
        tables.insert(0, SummaryTable.of("Totals", shown, "Sums over positions, in money."))
    if result.error_count:
        is_faulty = rows.error.astype(bool)
        tables.append(SummaryTable.of("Errors", {"id": rows.id[is_faulty], "error": rows.error[is_faulty]}))
        warnings.append(f"{counted(result.error_count, 'row')} met an error, which affects no other row.")
    return Summary(
        answer=f"{answer}, {implied:,} with an implied volatility." if implied else f"{answer}.",
        warnings=warnings,
        certificate=["Each row is solved by itself, with no sampling. Expiries are in years from now."],
        tables=tables,
    )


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


def _has_any(cells: np.ndarray) -> bool:
    return bool(np.any((cells == cells) & (cells != None)))  # noqa: E711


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
