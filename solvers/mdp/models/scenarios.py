"""Reward scenarios: one of several, all equally likely, is drawn and seen before each decision."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import plain_label
from solvers.core.limits import check_size
from solvers.core.spec import Spec
from solvers.core.tables import TableField, loaded
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.lookup import no_such_pair, read_pairs, read_states
from solvers.mdp.models.outcomes import read_rewards
from solvers.mdp.models.unread import refuse_varying

Redraw = Literal["every_step", "on_move"]


@dataclass(frozen=True, eq=False)
class ScenarioRewards:
    names: LabelArray
    rewards: FloatArray  # By scenario and pair.
    is_listed: BoolArray  # Likewise: whether the reward replaces those of the pair's outcomes.
    redraw: Redraw

    def of_pairs(self, pairs: IntArray) -> "ScenarioRewards":
        return replace(self, rewards=self.rewards[:, pairs], is_listed=self.is_listed[:, pairs])

    def all_paying(self, rewards: FloatArray) -> "ScenarioRewards":
        return replace(self, rewards=np.broadcast_to(rewards, self.rewards.shape))


class Scenarios(Spec):
    """Equally likely sets of rewards or costs. The decision maker sees which one holds before acting."""

    table: TableField = Field(
        description="Columns `state`, `action`, `scenario`, and `reward` or `cost` per step, which replaces "
        "the model's for the pairs listed."
    )
    redraw: Redraw = Field(
        default="every_step",
        description="When the scenario is drawn afresh: under `on_move`, staying put keeps it.",
    )

    def rewards_in(self, model: FiniteMdp) -> ScenarioRewards:
        with located("/scenarios/table"):
            table = loaded(self.table)
            if not len(table):
                raise InputError("The table has no rows. Add some, or leave `scenarios` out.")
            table.require("state", "action", "scenario", ("reward", "cost"))
            refuse_varying(
                table, "probability", "varies, but scenarios are equally likely. Repeat the likelier ones."
            )
            refuse_varying(table, "time", "varies, but a scenario's amounts hold in every period.")
            names, scenarios = table.labels("scenario")
            check_size("transitions", len(names) * model.outcome_count)
            amounts, states = read_rewards(table, model.sign), read_states(model, table)
            pairs, (actions, codes) = read_pairs(model, table, states), table.labels("action")
            for row in np.flatnonzero((pairs < 0) & (states >= 0) & ~model.is_terminal[states]):
                named = plain_label(model.states[states[row]]), plain_label(actions[codes[row]])
                if named not in model.blocked_pairs:
                    raise no_such_pair(model, table, int(row), int(states[row]))
            slots = (scenarios.astype(np.int64) * model.pair_count + pairs)[pairs >= 0]
            for slot in np.flatnonzero(np.bincount(slots) > 1)[:1]:
                scenario, pair = divmod(int(slot), model.pair_count)
                raise InputError(
                    f"The scenario {quote(names[scenario])} lists {model.pair_name(pair)} twice."
                )
        rewards = np.tile(model.rewards, (len(names), 1))
        rewards.flat[slots] = amounts[pairs >= 0]
        is_listed = np.zeros(rewards.shape, dtype=bool)
        is_listed.flat[slots] = True
        if model.times is not None:  # A state and action have several pairs, of which one was found.
            found = model.find_pairs(model.pair_states, model.pair_actions)
            is_listed = is_listed[:, found]
            rewards = np.where(is_listed, rewards[:, found], model.rewards)
        return ScenarioRewards(names, rewards, is_listed, self.redraw)
