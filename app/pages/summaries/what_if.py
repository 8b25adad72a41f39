"""What a derived job changed: in the request, in the actions and in the value."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from app.pages.headline import headline, lead_name
from app.pages.outline import abridged
from app.pages.summaries.states import at_start
from app.pages.summary import Summary, SummaryTable, counted, number, spoken
from app.text import printable
from solvers.core.errors import pointer_to
from solvers.core.result import Result
from solvers.mdp.results.policy_result import PolicyResult
from solvers.sweeps.policies import Policy

_MOST_CHANGES, _MOST_TOLD, _SHOWN_STATES = 30, 2, 20


def add_comparison(summary: Summary, requests: tuple[Any, Any], before: Result | None, after: Result) -> None:
    """`requests` are the parent's and this job's. `before` is None if the parent has no result."""
    changes = list(islice(_differences(*requests, ""), _MOST_CHANGES + 1))
    told = [printable(f"{pointer} from {old} to {new}", 120) for pointer, old, new in changes[:_MOST_TOLD]]
    more = ["more"] * (len(changes) > _MOST_TOLD)
    sentences = [f"This what-if changes {' and '.join(told + more) or 'nothing'}."]
    tables = []
    if changes:
        columns = dict(
            zip(("field", "before", "now"), zip(*changes[:_MOST_CHANGES], strict=True), strict=True)
        )
        tables.append(
            SummaryTable.of(
                "What changed in the request", columns, "And more." * (len(changes) > _MOST_CHANGES)
            )
        )
    if before is not None:
        old, new = before.figures(), after.figures()
        if (name := lead_name(new)) and (now := headline(new, name)) and (then := headline(old, name)):
            change = "+" * (now.value > then.value) + number(now.value - then.value, 4)
            sentences.append(
                f"The {now.name} goes from {number(then.value)} to {number(now.value)} ({change})."
            )
        if names := [
            name for name in new if isinstance(new[name], float) and isinstance(old.get(name), float)
        ]:
            columns = {"figure": tuple(map(spoken, names))}
            columns |= {
                title: tuple(number(side[name]) for name in names)
                for title, side in (("before", old), ("now", new))
            }
            tables.append(SummaryTable.of("What changed in the figures", columns))
    if isinstance(before, PolicyResult) and isinstance(after, PolicyResult):
        sentence, table = _actions(before, after)
        sentences.append(sentence)
        tables += table
    summary.comparison, summary.tables = sentences, tables + summary.tables


def _differences(old: Any, new: Any, pointer: str) -> Iterator[tuple[str, str, str]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type"):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), pointer + pointer_to(name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, items in enumerate(zip(old, new, strict=True)):
            yield from _differences(*items, f"{pointer}/{index}")
    else:
        yield pointer, _shown(old), _shown(new)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        members = (
            f"{name} {_shown(member)}"
            for name, member in islice(value.items(), 8)
            if member not in (None, [])
        )
        return f"({', '.join(members)})"
    return "nothing" if value in (None, []) else value if isinstance(value, str) else abridged(value)


def _actions(before: PolicyResult, after: PolicyResult) -> tuple[str, list[SummaryTable]]:
    changes = Policy(*after.actions_by_state()).changes(Policy(*before.actions_by_state()))
    if not (count := len(changes.positions)):
        return "No state changes its action.", []
    states = after.states[changes.positions]
    old, new = (
        at_start(before.values)[before.state_index.find(states)],
        at_start(after.values)[changes.positions],
    )
    columns = {"state": states} | ({"first in period": changes.times} if after.values.ndim == 2 else {})
    columns |= {
        "action before": changes.old,
        "action now": changes.new,
        "value before": old,
        "value now": new,
    }
    shown = np.sort(np.argsort(-np.abs(new - old), kind="stable")[:_SHOWN_STATES])
    note = f"The {len(shown)} of {count:,} whose value moves most." * (len(shown) < count)
    table = SummaryTable.of("What changed in the actions", columns, note, rows=shown)
    return f"The action changes in {counted(count, 'state')} of {len(after.states):,}.", [table]
