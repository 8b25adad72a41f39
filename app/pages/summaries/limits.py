"""Words and tables for an MDP's measures, their limits, and the mixed policy that keeps to them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from app.pages.summary import MOST_ROWS, SummaryTable, counted, listed, number
from solvers.mdp import Solution

_SHOWN_LIMITS = 20


class Use(NamedTuple):
    """One limit, over the whole or in one period."""

    measure: str
    period: int | None
    amount: float | None
    least: float | None
    most: float | None
    price: float


def uses(result: Solution, request: Any) -> Iterator[Use]:
    for limit, prices in zip(request.get("limits") or [], result.shadow_prices or [], strict=True):
        name, ends = limit["measure"], (limit.get("min"), limit.get("max"))
        found = (result.measures or {})[name]
        if not isinstance(prices, list):
            yield Use(name, None, found.value, *ends, prices)
        elif found.by_period is not None:
            periods = range(len(prices)) if limit["periods"] == "each" else limit["periods"]
            for period, price in zip(periods, prices, strict=True):
                yield Use(name, period, float(found.by_period[period]), *ends, price)


def remarks(result: Solution, request: Any) -> list[str]:
    """Say what one more unit of each limit buys, where it buys most."""
    dearest = {use.measure: use for use in sorted(uses(result, request), key=lambda use: abs(use.price))}
    words = []
    for use in sorted(dearest.values(), key=lambda use: -abs(use.price)):
        when = "" if use.period is None else f" in period {use.period}"
        change = (
            f"{'raises' if use.price > 0 else 'lowers'} the {result.objective} by {number(abs(use.price), 4)}"
        )
        words.append(
            f"One more unit in the limit on {listed([use.measure])}{when} {change}."
            if use.price
            else f"The limit on {listed([use.measure])} costs nothing."
        )
    if count := result.mixing_count:
        what = counted(count, "decision" if isinstance(result.mixed, list) else "state")
        words.append(f"The policy draws its action at random in {what}, and is best only from this start.")
    return words


def tables(result: Solution, request: Any) -> Iterator[SummaryTable]:
    names = "measure", "period", "amount", "min", "max", "shadow price"
    columns = dict(zip(names, zip(*uses(result, request), strict=True), strict=True))
    columns = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    note = f"A shadow price is the change in {result.objective} for each unit by which the limit rises."
    prices, rows = np.abs(columns["shadow price"]), None
    if len(prices) > MOST_ROWS:
        rows = np.sort(np.argsort(-prices, kind="stable")[:_SHOWN_LIMITS])
        note += f" The {len(rows)} dearest of {len(prices):,}."
    yield SummaryTable.of("Limits", columns, note, rows)


def measures(result: Solution) -> Iterator[SummaryTable]:
    """Yield the measures, and where the policy randomises."""
    if result.measures:
        amounts = [np.nan if each.value is None else each.value for each in result.measures.values()]
        yield SummaryTable.of(
            "Measures, from the start", {"measure": list(result.measures), "amount": amounts}
        )
    if choices := result.choices(result.policy):
        is_drawn = choices.probabilities < 1
        times, states = np.divmod(choices.slots[is_drawn], len(result.states))
        columns = {"time": times} if result.policy.ndim == 2 else {}
        columns |= {"state": result.states[states], "action": choices.actions[is_drawn]}
        yield SummaryTable.of(
            "Actions drawn at random", columns | {"probability": choices.probabilities[is_drawn]}
        )
