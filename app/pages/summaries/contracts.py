"""Words for the value of a contract."""

from typing import Any

import numpy as np

from app.pages.summaries.bounds import bracket
from app.pages.summary import MOST_ROWS, Summary, SummaryTable, ceiling, estimate_text, number, percent
from solvers.contracts import ContractValue
from solvers.core.estimates import Estimate

_SHOWN_DATES = 15
ENDINGS = {
    "trigger": "by its trigger",
    "holder": "by the holder",
    "issuer": "by the issuer",
    "redemption": "on its last date",
}


def value(result: ContractValue, request: Any) -> Summary:
    summary = bracket(result, "To its holder, the contract is worth", "what the fitted rule earns", True)
    remarks = summary.certificate
    if request["contract"].get("issuer") or request["contract"].get("calls"):
        remarks[:2] = [
            f"The lower bound, {estimate_text(result.lower)}, lets the issuer see the future, at a charge.",
            f"The upper bound, {estimate_text(result.upper)}, lets the holder see it, at the same charge.",
        ]
    if result.step_allowance:
        remarks.append(f"Each end allows {ceiling(result.step_allowance)} for the model's time steps.")
    if result.intrinsic is not None:
        extra = number(result.price - result.intrinsic)
        remarks.append(f"The intrinsic value is {number(result.intrinsic)}, and flexibility adds {extra}.")
    chances = {ENDINGS[name]: float(by_date.sum()) for name, by_date in result.endings if by_date.any()}
    if len(chances) > 1:
        ways = ", ".join(f"{way} on {percent(chance)}" for way, chance in chances.items())
        remarks.append(f"It ends {ways} of paths.")
    if result.greeks:
        summary.tables.append(_greeks(result))
    shown = {name: cells for name, cells in result.table().items() if name in ("time", "date") or any(cells)}
    note, rows = "Means over paths that follow the fitted rule.", None
    if len(result.times) > MOST_ROWS:
        rows = np.sort(np.argsort(-np.abs(result.present_values), kind="stable")[:_SHOWN_DATES])
        note += f" The {len(rows)} of {len(result.times):,} dates with the largest cash flows."
    summary.tables.append(SummaryTable.of("By date", shown, note, rows))
    return summary


def _greeks(result: ContractValue) -> SummaryTable:
    assert result.greeks is not None
    named: dict[str, Estimate] = {}
    for name in ("rho", "vega", "gamma", "delta"):
        greek = getattr(result.greeks, name)
        if name == "delta" and result.greeks.periods is not None:
            named |= {
                f"delta from {number(t, 4)}": each
                for t, each in zip(result.greeks.periods, greek, strict=True)
            }
        elif isinstance(greek, list):
            named |= {f"{name} {entry}": each for entry, each in enumerate(greek, 1)}
        elif greek is not None:
            named[name] = greek
    columns = {"name": list(named), "value": list(map(estimate_text, named.values()))}
    return SummaryTable.of("Greeks", columns, "Each is per unit of its input: divide by 100 for one point.")
