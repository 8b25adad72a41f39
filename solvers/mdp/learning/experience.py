"""A log of experience as a simulator: to try a pair is to replay one of its rows."""

import numpy as np

from solvers.core.arrays import as_labels
from solvers.core.errors import InputError
from solvers.core.labels import LabelIndex
from solvers.core.limits import check_size
from solvers.core.tables import Table
from solvers.mdp.models.columns import read_done, read_next_states
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.outcomes import Outcomes, completed, read_rewards, read_shares, reward_sign
from solvers.mdp.models.transitions import with_usual_names
from solvers.mdp.models.unread import to_ignore


def checked_log(log: Table) -> Table:
    """Give the columns their usual names, and check that all are there."""
    if not len(log):
        raise InputError("The table has no rows. Give one for each step that was taken.")
    log = with_usual_names(log)
    if "rate" in log and not log.has_any("probability", "count"):
        raise InputError(
            "The log has `rate`, but `learn` takes equal steps. Solve it as a model's table. "
            f"If that column plays no part, {to_ignore(log, 'rate')}."
        )
    log.require("state", "action", "next_state", ("reward", "cost"))
    reward_sign(log)
    check_size("transitions", len(log))
    return log


def replay_model(log: Table) -> FiniteMdp:
    """Make each row an outcome of its pair, as likely as its `count`. A state never left is terminal."""
    log = checked_log(log)
    counts = read_shares(log, "count") if "count" in log else np.ones(len(log))
    if not counts.all():
        if not counts.any():
            raise InputError("Every `count` is 0, so the log holds no step.")
        log, counts = log.take(counts > 0), counts[counts > 0]
    (states, sources), (actions, moves) = log.labels("state"), log.labels("action")
    arrivals, destinations = read_next_states(log, is_done := read_done(log))
    found = LabelIndex(states).find(arrivals)
    is_new = found < 0
    found[is_new] = len(states) + np.arange(is_new.sum())
    states = as_labels([*states.tolist(), *arrivals[is_new].tolist()])
    outcomes = Outcomes(
        sources, moves, np.append(found, len(states))[destinations], counts, read_rewards(log)
    )
    # With like rows side by side, evenly spread draws make a stratified sample.
    outcomes = outcomes.take(np.lexsort([outcomes.rewards, outcomes.successors]))
    model = completed(outcomes.grouped(states, actions, reward_sign(log))[0], normalize=True)
    return model.with_end() if is_done.any() else model
