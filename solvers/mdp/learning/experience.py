"""A log of experience as a simulator: to try a pair is to replay one of its rows."""

import numpy as np

from solvers.core.arrays import LabelArray, as_labels
from solvers.core.errors import InputError, quote
from solvers.core.labels import LabelIndex
from solvers.core.limits import check_size
from solvers.core.tables import Table
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.outcomes import Outcomes, read_rewards, reward_sign
from solvers.mdp.models.transitions import with_usual_names
from solvers.mdp.models.unread import read_endings, refuse_varying, to_ignore


def checked_log(log: Table) -> Table:
    """Give the columns their usual names, and check that all are there."""
    if not len(log):
        raise InputError("The table has no rows. Give one for each step that was taken.")
    log = with_usual_names(log)
    log.require("state", "action", "next_state", ("reward", "cost"))
    reward_sign(log)
    check_size("transitions", len(log))
    return log


def replay_model(log: Table) -> FiniteMdp:
    """Make each row an equally likely outcome of its pair. A state that is never left is terminal."""
    log = checked_log(log)
    refuse_varying(log, "count", "varies, but each row is one step. Repeat each row that many times.")
    (states, sources), (actions, moves) = log.labels("state"), log.labels("action")
    arrivals, destinations = log.labels("next_state")
    found = LabelIndex(states).find(arrivals)
    is_new = found < 0
    found[is_new] = len(states) + np.arange(is_new.sum())
    states = as_labels([*states.tolist(), *arrivals[is_new].tolist()])
    outcomes = Outcomes(sources, moves, found[destinations], np.ones(len(log)), read_rewards(log))
    _check_endings(log, states, outcomes)
    # With like rows side by side, evenly spread draws make a stratified sample.
    outcomes = outcomes.take(np.lexsort([outcomes.rewards, outcomes.successors]))
    return outcomes.assemble(states, actions, reward_sign(log), normalize=True)


def _check_endings(log: Table, states: LabelArray, steps: Outcomes) -> None:
    if (endings := read_endings(log)) is None:
        return
    name, is_done = endings
    for row in np.flatnonzero(is_done & np.isin(steps.successors, steps.live_states()))[:1]:
        raise InputError(
            f"In {log.row_name(row)}, {quote(log.header(name))} ends the episode, but the log goes on from "
            f"the next state {quote(states[steps.successors[row]])}. Give such rows a next state of their "
            f"own, such as 'end'. If that column plays no part, {to_ignore(log, name)}."
        )
