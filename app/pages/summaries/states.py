"""Which states of an MDP a person wants to see: where the action changes, and where a policy loses."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from app.pages.summary import MOST_ROWS, SummaryTable, counted, listed, spaced, spoken
from solvers.core.arrays import FloatArray, IntArray
from solvers.core.labels import number_cells
from solvers.mdp import Evaluation
from solvers.mdp.results.policy_result import PolicyResult

MOST_STRETCHES, _SHOWN_STATES, _MOST_TOLD = 20, 16, 3


def at_start(by_state: np.ndarray) -> np.ndarray:
    """Return a list by state as it stands at time 0, if it varies with time."""
    return by_state[0] if by_state.ndim == 2 else by_state


def stretches(result: PolicyResult) -> tuple[IntArray, IntArray]:
    """Return the states in their natural order, and where in it each stretch of one action starts."""
    is_numbered = result.states.dtype.kind in "iu"
    order = np.argsort(result.states, kind="stable") if is_numbered else np.arange(len(result.states))
    actions = at_start(result.policy)[order]
    return order, np.flatnonzero(np.append(True, actions[1:] != actions[:-1]))


def changes_of_action(result: PolicyResult) -> Iterator[str]:
    order, starts = stretches(result)
    actions = at_start(result.policy)
    if len(result.states) > MOST_STRETCHES and 1 < len(starts) <= 1 + _MOST_TOLD:
        changes = (
            f"to {_action(actions[state])} at state {listed([result.states[state]])}"
            for state in order[starts[1:]]
        )
        yield f"The action changes from {_action(actions[order[0]])} {', and '.join(changes)}."


def by_state(result: PolicyResult) -> Iterator[SummaryTable]:
    present = {name: cells for name, cells in result.columns().items() if cells is not None}
    columns = {"state": result.states} | {
        _header(result, name): at_start(cells) for name, cells in present.items()
    }
    when, count = ", at time 0" * (result.values.ndim == 2), len(result.states)
    notes = ["The margin is what taking the runner-up once would lose."] * ("margin" in present)
    if count <= MOST_ROWS:
        yield SummaryTable.of(f"States{when}", columns, " ".join(notes))
        return
    order, starts = stretches(result)
    if len(starts) <= MOST_STRETCHES:
        ends = np.append(starts[1:], count) - 1
        ranges = {"from state": result.states[order[starts]], "to state": result.states[order[ends]]}
        yield SummaryTable.of(
            f"Where the action changes{when}",
            {"action": columns["action"][order[starts]], **ranges, "states": ends - starts + 1},
        )
        shown, which = order[np.union1d(starts, ends)], "the first and the last of each action's stretch"
    else:
        yield _action_counts(columns["action"], when)
        by_value = np.argsort(at_start(result.values), kind="stable")
        shown, which = by_value[spaced(count, _SHOWN_STATES)], "from the least value to the greatest"
    notes.append(f"{len(shown)} of {count:,} states: {which}.")
    yield SummaryTable.of(f"States{when}", columns, " ".join(notes), rows=shown)


def losses(result: Evaluation) -> FloatArray:
    """Return what the policy loses, by time and state: infinite where it fails to end."""
    sides = (
        (result.values, result.optimal_values) if result.gain is None else (result.gain, result.optimal_gain)
    )
    own, best = (np.atleast_2d(np.broadcast_to(np.asarray(each), result.values.shape)) for each in sides)
    return np.where(np.isnan(best), 0.0, np.nan_to_num(np.abs(own - best), nan=np.inf, posinf=np.inf))


def largest_losses(result: Evaluation) -> Iterator[SummaryTable]:
    """The states that lose most may act rightly, and only lead to others that do not. Show both kinds."""
    if not len(result.differing_states):
        return
    by_time, count = losses(result), len(result.states)
    times, worst = by_time.argmax(axis=0), by_time.max(axis=0)
    is_wrong = np.zeros(count, dtype=bool)
    is_wrong[result.state_index.find(result.differing_states)] = True
    ranked = np.lexsort((~is_wrong, -worst))
    is_shown = (np.arange(count) < _SHOWN_STATES // 2) | (
        is_wrong[ranked] & (is_wrong[ranked].cumsum() <= _SHOWN_STATES)
    )
    states = ranked[is_shown & (is_wrong | (worst > result.error_bound))[ranked]]

    def then(cells: np.ndarray) -> Any:
        return cells[np.minimum(times[states], len(cells) - 1), states] if cells.ndim == 2 else cells[states]

    columns: dict[str, Any] = {"state": result.states[states], "period": times[states], "loss": worst[states]}
    columns |= {"action": then(result.policy), "best action": then(result.optimal_policy)}
    if result.gain is None:
        columns |= {"value": then(result.values), "best value": then(result.optimal_values)}
    note = (
        f"It takes a wrong action in {counted(int(is_wrong.sum()), 'state')}. Others lose by leading there."
    )
    if result.values.ndim == 2:
        note += " Each state is shown in the period from which it loses most."
    else:
        del columns["period"]
    yield SummaryTable.of("The states that lose most", columns, note)


def per_step(result: PolicyResult) -> str:
    return "per unit of time" if any("rate" in table.columns for table in result.tables) else "per step"


def _header(result: PolicyResult, name: str) -> str:
    if getattr(result, "gain", None) is None:
        return spoken(name)
    return (
        spoken(name)
        .replace("gain", f"{result.objective} {per_step(result)}")
        .replace("value", "relative value")
    )


def _action(action: object) -> str:
    return "none" if action is None else listed([action])


def _action_counts(actions: np.ndarray, when: str) -> SummaryTable:
    names, codes = number_cells(actions.tolist())
    counts = np.bincount(codes)
    commonest = np.argsort(-counts, kind="stable")[:_SHOWN_STATES]
    note = f"The {len(commonest)} commonest of {len(names):,}." * (len(commonest) < len(names))
    return SummaryTable.of(f"Actions{when}", {"action": names, "states": counts}, note, rows=commonest)
