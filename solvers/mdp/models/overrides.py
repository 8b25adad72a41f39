"""Rows that replace a pair's outcomes, or only its reward."""

from dataclasses import replace

import numpy as np

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, quote
from solvers.core.headers import column_name
from solvers.core.labels import LabelIndex, encode
from solvers.core.tables import Table
from solvers.mdp.models.columns import read_done, read_times
from solvers.mdp.models.finite import Amounts, FiniteMdp
from solvers.mdp.models.lookup import find_states, no_such_pair, read_pairs, read_states
from solvers.mdp.models.outcomes import is_blank, reward_sign
from solvers.mdp.models.transitions import (
    OUTCOME_COLUMNS,
    Transitions,
    holds_states,
    is_by_outcome,
    require_columns,
    state_columns,
    with_usual_names,
)


def overridden(
    model: FiniteMdp, table: Table, normalize: bool, horizon: int | None, is_paid: bool
) -> FiniteMdp:
    """Rows with a time hold in that period alone, and the others in every period."""
    if not len(table):
        return model
    table, states = with_usual_names(table), model.shown(model.states)
    states = np.append(states, model.blocked_states) if len(model.blocked_states) else states
    columns = state_columns(table, states)
    is_repriced = _gives_no_outcome(model, table, columns, states, is_paid)
    owners, times = read_states(model, table), read_times(table, horizon, columns)
    for row in np.flatnonzero((owners >= 0) & model.is_terminal[owners])[:1]:
        state = quote(model.states[owners[row]])
        raise InputError(f"In {table.row_name(row)}, the state {state} is terminal, so it takes no action.")
    if times is not None:
        owners = np.where(times == horizon, -1, owners)
    if (is_whole := ~is_repriced).any():
        whole = table.take(is_whole)
        listed = Transitions.read(whole, columns, states, owners[is_whole] >= 0)
        model = _replaced(
            model, listed, owners[is_whole], None if times is None else times[is_whole], normalize
        )
    return _repriced(model, table, owners, times, is_repriced) if is_repriced.any() else model


def _gives_no_outcome(
    model: FiniteMdp, table: Table, columns: dict[str, int], states: LabelArray, is_paid: bool
) -> BoolArray:
    """Return, by row, whether it says nothing of where its pair leads."""
    names = [*OUTCOME_COLUMNS] if is_by_outcome(table) else [*columns]
    if is_by_outcome(table) or (not names and holds_states(table, states)):
        require_columns(table, is_paid=is_paid)
    payoffs = (
        ("reward", "cost") if model.event_rates is None else ("reward", "cost", "reward_rate", "cost_rate")
    )
    table.require("state", "action", *[payoffs] * (is_paid or not names))
    reward_sign(table, payoffs, model.sign, is_paid)
    is_bare = ~read_done(table, columns)
    for name in names:
        is_bare &= name not in table or is_blank(table.unnoted(), name)
    if not names and not is_bare.all():
        require_columns(table)
    return is_bare


def _repriced(
    model: FiniteMdp, table: Table, owners: IntArray, times: IntArray | None, is_repriced: BoolArray
) -> FiniteMdp:
    """Each outcome of the pair pays the new amount. A measure or a rate that is left blank stays."""
    pairs, rows = read_pairs(model, table, owners), np.flatnonzero(is_repriced & (owners >= 0))
    when = np.full(len(table), -1) if times is None else times
    for row in rows[pairs[rows] < 0][:1]:
        raise no_such_pair(model, table, row, owners[row])
    keys, actions = model.pair_keys()[pairs], model.pair_actions[pairs]
    slots = encode(np.where(pairs < 0, -1, keys * (when.max() + 2) + when + 1)).codes
    for row in rows[np.bincount(slots)[slots[rows]] > 1][:1]:
        raise InputError(
            f"In {table.row_name(row)}, {model.pair_name(pairs[row])} has no next state, so this must be its "
            "only row. Give it one new amount, or all its outcomes with 'next_state' and 'probability'."
        )
    timed, untimed = rows[when[rows] >= 0], rows[when[rows] < 0]
    if len(timed):
        model = _with_own_times(model, table, timed, owners[timed], actions[timed], when[timed])
    sources = np.append(untimed, -1)[LabelIndex(keys[untimed]).find(model.pair_keys())]
    sources[model.find_pairs(owners[timed], actions[timed], when[timed])] = timed

    def amended(old: FloatArray, name: str, scale: FloatArray | float) -> FloatArray:
        if name not in table:
            return old
        new = scale * np.append(table.numbers(name, np.nan), np.nan)[sources]
        return np.where(np.isnan(new), old, new)

    rates, measures = model.event_rates, {}
    for given, (means, error) in model.measures.items():
        name = column_name(given)
        measures[given] = Amounts(
            amended(means, name, 1.0 if rates is None or name.endswith("_rate") else rates), error
        )
    if rates is not None:
        old = 0 * rates if model.reward_rates is None else model.reward_rates
        model = replace(model, reward_rates=amended(old, f"{model.objective}_rate", model.sign))
    elif not measures:
        table.take(rows).numbers(model.objective)  # With nothing else to change, a blank is a mistake.
    new = amended(np.full(model.pair_count, np.nan), model.objective, model.sign)
    paid = model.outcome_rewards
    if paid is not None:
        paid = np.where(np.isnan(new)[model.outcome_pairs], paid, new[model.outcome_pairs])
    return replace(
        model, rewards=np.where(np.isnan(new), model.rewards, new), outcome_rewards=paid, measures=measures
    )


def _with_own_times(
    model: FiniteMdp, table: Table, rows: IntArray, owners: IntArray, actions: IntArray, times: IntArray
) -> FiniteMdp:
    """Copy the pairs that hold at these times, where they hold at others too."""
    own_times = np.full(model.pair_count, -1) if model.times is None else model.times
    pairs = model.find_pairs(owners, actions, times)
    for position in np.flatnonzero(pairs < 0)[:1]:
        raise InputError(f"In {table.row_name(rows[position])}, the state has no such action at that time.")
    copied = np.flatnonzero(own_times[pairs] < 0)
    copied = copied[np.argsort(owners[copied], kind="stable")]
    copies = model.with_pairs(
        pairs[copied], np.searchsorted(owners[copied], np.arange(model.state_count + 1))
    )
    return model.with_more_pairs(replace(copies, times=times[copied]))


def _replaced(
    model: FiniteMdp, listed: Transitions, owners: IntArray, times: IntArray | None, normalize: bool
) -> FiniteMdp:
    table = listed.table
    if (listed.weight == "rate") != (model.event_rates is not None):
        wanted = "'probability' or 'count'" if model.event_rates is None else "'rate'"
        raise InputError(f"The table has {quote(listed.weight)}, but needs {wanted}, like the model.")
    table.require(*map(column_name, model.measures))
    named, codes = table.labels("action")
    actions, merged = encode([*model.actions.tolist(), *named.tolist()])
    _refuse_respelling(model.actions, actions[len(model.actions) :])
    model, found = (
        model.with_end() if listed.has_end else model,
        find_states(model, table, listed.next_states),
    )
    new = listed.outcomes(owners, merged[len(model.actions) :][codes], times, found, model.state_count - 1)
    new = new._replace(successors=np.where(new.successors < 0, new.states, new.successors))
    added = listed.model(new, new.states >= 0, (model.states, actions), model.measures, normalize)
    model = replace(model, actions=actions)
    is_untimed = np.full(added.pair_count, True) if added.times is None else added.times < 0
    is_kept = ~np.isin(model.pair_keys(), added.pair_keys()[is_untimed])
    if model.times is not None and added.times is not None:
        is_kept &= added.find_pairs(model.pair_states, model.pair_actions, model.times) < 0
    return model.with_more_pairs(added, is_kept)


def _refuse_respelling(known: LabelArray, added: LabelArray) -> None:
    """`repair` for `Repair` would add an action beside the old one, and the what-if would change nothing."""
    spellings = {str(label).strip().casefold(): label for label in known.tolist()}
    for label in added.tolist():
        if (meant := spellings.get(str(label).strip().casefold())) is not None:
            raise InputError(
                f"The model has no action {quote(label)}, but has {quote(meant)}. Spell it that way to "
                "replace its rows, or give a new action another name."
            )
