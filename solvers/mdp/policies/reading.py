"""Reads a policy from a user's table, or from an earlier result."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, InstanceOf, Tag
from pydantic.json_schema import SkipJsonSchema

from solvers.core.arrays import FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Label, LabelIndex, encode
from solvers.core.limits import check_size
from solvers.core.spec import JobReference, Request
from solvers.core.tables import Table, TableField, loaded
from solvers.mdp.models.criteria import FiniteHorizon, Total
from solvers.mdp.models.finite import SUM_TOLERANCE, FiniteMdp
from solvers.mdp.models.lookup import no_such_pair, read_pairs, read_states
from solvers.mdp.models.outcomes import is_blank, read_shares
from solvers.mdp.models.unread import refuse_pooling
from solvers.mdp.models.variables import Variables
from solvers.mdp.policies.formula_rule import FormulaRule
from solvers.mdp.problem import Policy, Problem, Randomised, RandomisedPlan, Stationary
from solvers.mdp.results.policy_result import PolicyResult
from solvers.mdp.results.solution import Solution


def _form(policy: Any) -> str:
    if isinstance(policy, PolicyResult):
        return "earlier_result"
    if isinstance(policy, JobReference) or (isinstance(policy, dict) and list(policy) == ["job"]):
        return "earlier_job"
    has_formulas = isinstance(policy, dict) and isinstance(policy.get("formulas"), dict)
    if has_formulas or isinstance(policy, FormulaRule):
        return "rule"
    is_object = isinstance(policy, dict) and policy.keys() not in ({"dataset"}, {"dataset", "columns"})
    is_by_label = is_object and all(isinstance(action, str | int | None) for action in policy.values())
    return "by_label" if is_by_label else "written_out"


PolicyField = Annotated[
    Annotated[TableField, Tag("written_out")]
    | Annotated[dict[str, Label | None], Tag("by_label")]
    | Annotated[FormulaRule, Tag("rule")]
    | Annotated[JobReference, Tag("earlier_job")]
    | Annotated[SkipJsonSchema[InstanceOf[PolicyResult]], Tag("earlier_result")],
    Discriminator(_form),
    Field(
        description='`{"job": id}`, an object of actions by state, or a table with `state`, `action` and '
        "an optional `probability` and, for a finite horizon, an optional `time` from 0. "
        "A state with only one action needs no row. For a formula model, also `formulas`, or a table with a "
        "column for each variable."
    ),
]


class PolicyRequest(Request):
    """A request that has a `policy`."""

    @classmethod
    def amended(cls, body: Any, patch: Any) -> Any:
        """A patch in one form of policy (labels, columns or formulas) drops the members of any other."""
        match body, patch:
            case {"policy": dict(merged)}, {"policy": dict(changes)} if merged.keys() != {
                "dataset",
                "columns",
            }:
                if forms := {_member_form(member) for member in changes.values() if member is not None}:
                    kept = {name: member for name, member in merged.items() if _member_form(member) in forms}
                    return body | {"policy": kept}
        return body


def _member_form(member: Any) -> type:
    return type(member) if isinstance(member, dict | list) else str


def read_policy(problem: Problem, given: PolicyField, spec: object) -> tuple[Policy, float | None]:
    """Return the policy and, for formulas in the model's `spec`, the share of actions that were moved."""
    with located("/policy"):
        if isinstance(given, FormulaRule):
            return given.pairs(problem, spec)
        if isinstance(given, JobReference):
            raise InputError("Only the service holds jobs. In the library, pass the earlier result.")
        if isinstance(given, PolicyResult):
            return _from_result(problem, given), None
        if isinstance(given, dict):
            given = Table({"state": list(given), "action": list(given.values())})
        return _from_table(problem, _decisions(problem.model, loaded(given))), None


def _decisions(model: FiniteMdp, table: Table) -> Table:
    """Drop the rows that name no action, as a result's own table has for terminal states."""
    for name, labels in (("state", model.states), ("action", model.actions)):
        if variables := Variables.of(labels):
            table = variables.labelled(table, name)
    table.require("state", "action")
    is_kept = ~is_blank(table, "action")
    return table if is_kept.all() else table.take(is_kept)


def _from_table(problem: Problem, table: Table) -> Policy:
    model = problem.model
    states = read_states(model, table)
    pairs = read_pairs(model, table, states)
    shares = read_shares(table, "probability", 1.0) if "probability" in table else np.ones(len(table))
    is_used = (states >= 0) & ~model.is_terminal[states] & (shares > 0)
    for row in np.flatnonzero(is_used & (pairs < 0))[:1]:
        raise no_such_pair(model, table, row, states[row])
    times, time_count = _times(problem, table)
    is_used &= times < time_count  # A result's table has rows for the horizon too.
    slots = (times * model.state_count + states)[is_used]
    sums = np.bincount(slots, shares[is_used], minlength=time_count * model.state_count)
    for slot in slots[np.abs(sums[slots] - 1) > SUM_TOLERANCE][:1]:
        if "probability" in table:
            read = table.columns.keys() - table.unread()
            refuse_pooling(table, read, np.flatnonzero(is_used), slots, shares[is_used])
        state = quote(model.states[slot % model.state_count])
        raise InputError(
            f"The probabilities of the actions of state {state} sum to {sums[slot]:.10g}, not 1. "
            "Give it one action, or a `probability` for each."
        )
    pairs, shares = pairs[is_used], shares[is_used] / sums[slots]
    if "time" not in table and model.times is None:
        return _stationary(problem, pairs, shares)
    assert isinstance(problem.criterion, FiniteHorizon)
    order = np.argsort(times := times[is_used], kind="stable")
    first = np.searchsorted(times[order], np.arange(time_count + 1))
    by_time = []
    for time in range(problem.criterion.horizon):
        rows = order[first[time] : first[time + 1]] if "time" in table else order
        own = _offered(problem, time, pairs[rows], may_substitute="time" not in table)
        by_time.append(_stationary(problem.at(time), own[own >= 0], shares[rows][own >= 0], time))
    if any(isinstance(each, Randomised) for each in by_time):
        return RandomisedPlan(by_time)
    plan = np.array([problem.pairs_from(time, each) for time, each in enumerate(by_time)])  # type: ignore[arg-type]
    return plan if problem.scenarios is None else plan[:, None]


def _stationary(problem: Problem, pairs: IntArray, shares: FloatArray, time: int | None = None) -> Stationary:
    model, chosen = problem.model, np.full(problem.model.state_count, -1, dtype=np.int32)
    states = model.pair_states[pairs]
    chosen[states] = pairs
    is_given, chosen = chosen >= 0, _complete(problem, chosen, time)
    if np.count_nonzero(is_given) == len(pairs):
        return chosen
    by_pair = np.bincount(pairs, shares, model.pair_count).astype(np.float64)
    by_pair[chosen[~is_given & (chosen >= 0)]] = 1.0
    return Randomised(by_pair)


def _offered(problem: Problem, time: int, pairs: IntArray, may_substitute: bool) -> IntArray:
    """Return the pairs with the same states and actions in the model of one period.

    If it `may_substitute`, a state that has no choice then gets -1.
    """
    model, stage = problem.model, problem.at(time).model
    if model.times is None:
        return pairs
    states = model.pair_states[pairs]
    own = stage.find_pairs(states, model.pair_actions[pairs])
    for row in np.flatnonzero((own < 0) & (np.diff(stage.first_pair)[states] > may_substitute))[:1]:
        state, action = quote(model.states[states[row]]), quote(model.actions[model.pair_actions[pairs[row]]])
        raise InputError(
            f"The state {state} has no action {action} at time {time}. Give the policy a `time` column, "
            "with an action that is offered then."
        )
    return own


def _times(problem: Problem, table: Table) -> tuple[IntArray, int]:
    if "time" not in table:
        return np.zeros(len(table), dtype=np.int64), 1
    if not isinstance(problem.criterion, FiniteHorizon):
        raise InputError("A policy that varies with `time` needs the criterion finite_horizon.")
    times, horizon = table.numbers("time"), problem.criterion.horizon
    check_size("result_values", horizon * problem.model.state_count)
    for row in np.flatnonzero((times < 0) | (times > horizon) | (times % 1 != 0))[:1]:
        raise InputError(
            f"In {table.row_name(row)}, 'time' should be a whole number from 0 to {horizon - 1}."
        )
    return times.astype(np.int64), horizon


def _from_result(problem: Problem, result: PolicyResult) -> Policy:
    model, actions = problem.model, result.policy
    horizon = problem.criterion.horizon if isinstance(problem.criterion, FiniteHorizon) else None
    if actions.ndim == 2 and len(actions) != horizon:
        raise InputError(f"That policy varies with time, so it needs a finite horizon of {len(actions)}.")
    if choices := result.choices(actions):
        times, states = np.divmod(choices.slots, len(result.states))
        columns = {"time": times} if actions.ndim == 2 else {}
        columns |= {"state": result.states[states], "action": choices.actions}
        is_known = model.state_index.find(result.states)[states] >= 0
        table = Table.parse(columns | {"probability": choices.probabilities}).take(is_known)
        return _from_table(problem, _decisions(model, table))
    if model.times is not None and horizon:
        actions = np.broadcast_to(actions, (horizon, actions.shape[-1]))
    if problem.scenarios is not None:
        parts = result.scenarios if isinstance(result, Solution) else None
        own = {str(part.name): np.broadcast_to(part.policy, actions.shape) for part in parts or []}
        actions = np.stack([own.get(str(name), actions) for name in problem.scenarios.names], axis=-2)
    positions = result.state_index.find(model.states)
    actions, is_known = actions[..., positions], positions >= 0
    if model.times is None:
        return _pairs_of(problem, actions, is_known)
    plan = (_pairs_of(problem.at(time), row, is_known, time) for time, row in enumerate(actions))
    return np.array([problem.pairs_from(time, pairs) for time, pairs in enumerate(plan)])


def _pairs_of(
    problem: Problem, actions: LabelArray, is_known: np.ndarray, time: int | None = None
) -> IntArray:
    model = problem.model
    states = np.broadcast_to(np.arange(model.state_count), actions.shape)
    is_given = is_known & ~model.is_terminal & np.not_equal(actions, np.array(None))
    labels, codes = encode(actions[is_given])
    pairs = np.full(actions.shape, -1, dtype=np.int32)
    pairs[is_given] = model.find_pairs(states[is_given], LabelIndex(model.actions).find(labels)[codes])
    for slot in np.flatnonzero(is_given & (pairs < 0))[:1]:
        state, action = quote(model.states[states.flat[slot]]), quote(actions.flat[slot])
        raise InputError(
            f"That policy takes the action {action} in the state {state}, which this model does not offer"
            f"{_when(time)}."
        )
    return _complete(problem, pairs, time)


def _complete(problem: Problem, pairs: IntArray, time: int | None) -> IntArray:
    """Refuse a policy that leaves a choice open, unless the state cannot end whatever it does."""
    model = problem.model
    is_open = ((pairs < 0) & (np.diff(model.first_pair) > 1)).reshape(-1, model.state_count).any(axis=0)
    if is_open.any() and isinstance(problem.criterion, Total):
        is_open &= ~np.isnan(problem.scenario_mean(problem.solve().values))
    for state in np.flatnonzero(is_open)[:1]:
        raise InputError(
            f"The policy has no action for the state {quote(model.states[state])}{_when(time)}. Give it one"
            f"{'' if time is None else ' at every time'}."
        )
    return problem.completed(pairs)


def _when(time: int | None) -> str:
    return "" if time is None else f" at time {time}"
