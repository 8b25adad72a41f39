"""Rows that replace a pair's outcomes, or only its reward."""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.labels import encode
from solvers.core.tables import Table
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import find_states, no_such_pair, read_pairs, read_states
from solvers.mdp.models.outcomes import Outcomes, is_blank, read_rewards
from solvers.mdp.models.transitions import (
    OUTCOME_COLUMNS,
    Transitions,
    holds_states,
    is_by_outcome,
    require_columns,
    state_columns,
    with_usual_names,
)


def overridden(model: FiniteMdp, table: Table, normalize: bool) -> FiniteMdp:
    if not len(table):
        return model
    table = with_usual_names(table)
    states = np.append(model.states, model.blocked_states) if len(model.blocked_states) else model.states
    is_repriced = _gives_no_outcome(table, states)
    owners = read_states(model, table)
    for row in np.flatnonzero((owners >= 0) & model.is_terminal[owners])[:1]:
        state = quote(model.states[owners[row]])
        raise InputError(f"In {table.row_name(row)}, the state {state} is terminal, so it takes no action.")
    if not is_repriced.all():
        model = _replaced(model, table.take(~is_repriced), owners[~is_repriced], states, normalize)
    return _repriced(model, table, owners, is_repriced) if is_repriced.any() else model


def _gives_no_outcome(table: Table, states: LabelArray) -> BoolArray:
    """Return, by row, whether it says nothing of where its pair leads."""
    names = [*OUTCOME_COLUMNS] if is_by_outcome(table) else [*state_columns(table, states)]
    if is_by_outcome(table) or (not names and holds_states(table, states)):
        require_columns(table)
    table.require("state", "action", ("reward", "cost"))
    is_bare = np.ones(len(table), dtype=bool)
    for name in names:
        is_bare &= name not in table or is_blank(table, name)
    return is_bare


def _repriced(model: FiniteMdp, table: Table, owners: IntArray, is_repriced: BoolArray) -> FiniteMdp:
    """Each outcome of the pair pays the new amount."""
    pairs, rows = read_pairs(model, table, owners), np.flatnonzero(is_repriced & (owners >= 0))
    for row in rows[pairs[rows] < 0][:1]:
        raise no_such_pair(model, table, row, owners[row])
    counts = np.bincount(pairs[pairs >= 0], minlength=model.pair_count)
    for row in rows[counts[pairs[rows]] > 1][:1]:
        raise InputError(
            f"In {table.row_name(row)}, {model.pair_name(pairs[row])} has no next state, so this must be its "
            "only row. Give it one new amount, or all its outcomes with 'next_state' and 'probability'."
        )
    rewards, paid = model.rewards.copy(), model.outcome_rewards
    rewards[pairs[rows]] = read_rewards(table, model.sign)[rows]
    if paid is not None:
        paid = np.where(np.isin(model.outcome_pairs, pairs[rows]), rewards[model.outcome_pairs], paid)
    return replace(model, rewards=rewards, outcome_rewards=paid)


def _replaced(
    model: FiniteMdp, table: Table, owners: IntArray, states: LabelArray, normalize: bool
) -> FiniteMdp:
    named, codes = table.labels("action")
    actions, merged = encode([*model.actions.tolist(), *named.tolist()])
    _refuse_respelling(model.actions, actions[len(model.actions) :])
    listed = Transitions.read(table, states, owners >= 0)
    found = find_states(model, table, listed.next_states)
    new = listed.outcomes(owners, merged[len(model.actions) :][codes], found, read_rewards(table, model.sign))
    is_used, old = new.states >= 0, Outcomes.of(model)
    new = new._replace(successors=np.where(new.successors < 0, new.states, new.successors))
    listed.refuse_pooling(new, is_used)
    old_keys, new_keys = (rows.states.astype(np.int64) * len(actions) + rows.actions for rows in (old, new))
    joined = old.take(~np.isin(old_keys, new_keys[is_used])).followed_by(new.take(is_used))
    # In order of action, so that a replaced pair keeps its place when ties are broken.
    edited = joined.take(np.argsort(joined.actions, kind="stable")).assemble(
        model.states, actions, model.sign, normalize
    )
    listed.check_endings(edited, new, is_used)
    return replace(
        edited,
        attribute_source=model.attribute_source,
        horizon_values=model.horizon_values,
        blocked_states=model.blocked_states,
    )


def _refuse_respelling(known: LabelArray, added: LabelArray) -> None:
    """`repair` for `Repair` would add an action beside the old one, and the what-if would change nothing."""
    spellings = {str(label).strip().casefold(): label for label in known.tolist()}
    for label in added.tolist():
        if (meant := spellings.get(str(label).strip().casefold())) is not None:
            raise InputError(
                f"The model has no action {quote(label)}, but has {quote(meant)}. Spell it that way to "
                "replace its rows, or give a new action another name."
            )
