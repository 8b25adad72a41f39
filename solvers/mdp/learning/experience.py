"""A log of experience as a simulator: to try a pair is to replay one of its rows."""

import numpy as np

from solvers.core.arrays import as_labels
from solvers.core.errors import InputError
from solvers.core.labels import LabelIndex
from solvers.core.limits import check_size
from solvers.core.tables import Table
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.outcomes import Outcomes, read_rewards, reward_sign


def check_log(log: Table) -> None:
    if not len(log):
        raise InputError("The table has no rows. Give one for each step that was taken.")
    log.require("state", "action", "next_state")
    reward_sign(log)
    check_size("transitions", len(log))


def replay_model(log: Table) -> FiniteMdp:
    """Make each row an equally likely outcome of its pair. A state that is never left is terminal."""
    check_log(log)
    (states, sources), (actions, moves) = log.labels("state"), log.labels("action")
    arrivals, destinations = log.labels("next_state")
    found = LabelIndex(states).find(arrivals)
    is_new = found < 0
    found[is_new] = len(states) + np.arange(is_new.sum())
    states = as_labels([*states.tolist(), *arrivals[is_new].tolist()])
    outcomes = Outcomes(sources, moves, found[destinations], np.ones(len(log)), read_rewards(log))
    # With like rows side by side, evenly spread draws make a stratified sample.
    outcomes = outcomes.take(np.lexsort([outcomes.rewards, outcomes.successors]))
    return outcomes.assemble(states, actions, reward_sign(log), normalize=True)
