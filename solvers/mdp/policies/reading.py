"""Reads a policy from a user's table, or from an earlier result."""

from typing import Annotated, Any

import numpy as np
from pydantic import Discriminator, Field, InstanceOf, Tag
from pydantic.json_schema import SkipJsonSchema

from solvers.core.arrays import IntArray, LabelArray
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
from solvers.mdp.problem import Policy, Problem, Randomised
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
        "either an optional `probability` or, for a finite horizon, an optional `time` from 0. "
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
            return _complete(problem, _from_result(problem, given)), None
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
    chosen = np.full(len(sums), -1, dtype=np.int32)
    chosen[slots] = pairs[is_used]
    chosen = _complete(problem, chosen.reshape(-1, 1, model.state_count) if "time" in table else chosen)
    if np.count_nonzero(sums) == len(slots):
        return chosen[:, 0] if "time" in table and problem.scenarios is None else chosen
    if "time" in table:
        raise InputError("A policy can vary with `time` or be randomised, but not both.")
    by_pair = np.zeros(model.pair_count)
    np.add.at(by_pair, pairs[is_used], shares[is_used] / sums[slots])
    by_pair[chosen[(sums == 0) & (chosen >= 0)]] = 1.0
    return Randomised(by_pair)


def _times(problem: Problem, table: Table) -> tuple[IntArray, int]:
    if "time" not in table:
        return np.zeros(len(table), dtype=np.int64), 1
    if not isinstance(problem.criterion, FiniteHorizon):
        raise InputError("A policy that varies with `time` needs the criterion finite_horizon.")
    times, horizon = table.numbers("time"), problem.criterion.horizon
    check_size("result_values", horizon * problem.model.state_count)
    for row in np.flatnonzero((times < 0) | (times >= horizon) | (times % 1 != 0))[:1]:
        raise InputError(
            f"In {table.row_name(row)}, 'time' should be a whole number from 0 to {horizon - 1}."
        )
    return times.astype(np.int64), horizon


def _from_result(problem: Problem, result: PolicyResult) -> IntArray:
    model, actions = problem.model, result.policy
    horizon = problem.criterion.horizon if isinstance(problem.criterion, FiniteHorizon) else None
    if actions.ndim == 2 and len(actions) != horizon:
        raise InputError(f"That policy varies with time, so it needs a finite horizon of {len(actions)}.")
    if problem.scenarios is not None:
        parts = result.scenarios if isinstance(result, Solution) else None
        own = {str(part.name): part.policy for part in parts or []}
        actions = np.stack([own.get(str(name), actions) for name in problem.scenarios.names], axis=-2)
    positions = result.state_index.find(model.states)
    return _pairs_of(problem, actions[..., positions], (positions >= 0) & ~model.is_terminal)


def _pairs_of(problem: Problem, actions: LabelArray, is_known: np.ndarray) -> IntArray:
    model = problem.model
    states = np.broadcast_to(np.arange(model.state_count), actions.shape)
    is_given = is_known & np.not_equal(actions, np.array(None))
    labels, codes = encode(actions[is_given])
    pairs = np.full(actions.shape, -1, dtype=np.int32)
    pairs[is_given] = model.find_pairs(states[is_given], LabelIndex(model.actions).find(labels)[codes])
    for slot in np.flatnonzero(is_given & (pairs < 0))[:1]:
        state, action = quote(model.states[states.flat[slot]]), quote(actions.flat[slot])
        raise InputError(
            f"That policy takes the action {action} in the state {state}, which this model does not offer."
        )
    return pairs


def _complete(problem: Problem, pairs: IntArray) -> IntArray:
    """Refuse a policy that leaves a choice open, unless the state cannot end whatever it does."""
    model = problem.model
    is_open = ((pairs < 0) & (np.diff(model.first_pair) > 1)).reshape(-1, model.state_count).any(axis=0)
    if is_open.any() and isinstance(problem.criterion, Total):
        is_open &= ~np.isnan(problem.scenario_mean(problem.solve().values))
    for state in np.flatnonzero(is_open)[:1]:
        when = " at every time" if pairs.ndim > 1 else ""
        raise InputError(
            f"The policy has no action for the state {quote(model.states[state])}. Give it one{when}."
        )
    return problem.completed(pairs)
