"""What every model spec shares: the small edits that make a what-if."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from solvers.core.arrays import BoolArray
from solvers.core.errors import InputError, located, quote
from solvers.core.labels import Label, LabelIndex, plain_label
from solvers.core.spec import DatasetReference, Spec
from solvers.core.tables import Table, TableField, loaded
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.overrides import overridden

# Up to this many transitions, a fault is worth finding at once, though the request waits for it.
_QUICKLY_BUILT = 20_000
MOST_MEASURES = 100


class Form(NamedTuple):
    """What a model is built for."""

    horizon: int | None = None
    by_outcome: bool = True  # Whether each outcome must keep its own reward, so that none can be merged.
    is_paid: bool = True  # Whether a reward or a cost must be stated.
    # Marks the pairs whose outcomes are wanted, in a model that has none yet. Any other may get wrong ones.
    wanted: Callable[[FiniteMdp], BoolArray] | None = None


ANY_FORM = Form(is_paid=False)


class BlockedAction(Spec):
    state: Label = Field(description="The state's label.")
    action: Label = Field(description="The label of the action that it may no longer take.")


class ModelSpec(Spec):
    """A way to state a model. A subclass implements `unedited` and `transition_count`."""

    blocked_states: list[Label] = Field(
        default=[], description="Labels of states to remove. A move into one stays put."
    )
    blocked_actions: list[BlockedAction] = Field(
        default=[], description="Actions to remove. Each state must keep at least one."
    )
    overrides: TableField | None = Field(
        default=None,
        description="Transition rows that replace all the rows of their state and action. A row with no next "
        "state changes only the pair's reward or cost.",
    )

    def unedited(self, form: Form) -> FiniteMdp:
        raise NotImplementedError

    def transition_count(self) -> float:
        """Estimate the size without building anything; infinite when it cannot be known yet."""
        raise NotImplementedError

    def require_payoff(self) -> None:
        """Refuse a spec that states no reward or cost, as far as that shows without loading a file."""

    def is_quickly_built(self) -> bool:
        """Whether to build the model while it is validated, so that its faults need no job."""
        is_stored = any(isinstance(field, DatasetReference) for _, field in self)
        needs_horizon = any(isinstance(field, Table) and "time" in field for _, field in self)
        return not (is_stored or needs_horizon) and self.transition_count() <= _QUICKLY_BUILT

    def rescales(self) -> bool:
        """Whether probabilities may have any sum."""
        return False

    def build(self, form: Form = ANY_FORM) -> FiniteMdp:
        model = self.unedited(form)
        if self.overrides is not None:
            with located("/overrides"):
                model = overridden(model, loaded(self.overrides), self.rescales(), form.horizon, form.is_paid)
        if not self.blocked_states and not self.blocked_actions:
            return model
        is_blocked = np.zeros(model.state_count, dtype=bool)
        for position, state in enumerate(model.state_index.find(self.blocked_states)):
            if state >= 0:
                is_blocked[state] = True
            elif LabelIndex(model.blocked_states).find([self.blocked_states[position]])[0] < 0:
                label = quote(self.blocked_states[position])
                raise InputError(f"The model has no state {label}.", f"/blocked_states/{position}")
        with located("/blocked_actions"):
            model = _without_actions(model, self.blocked_actions, is_blocked)
        with located("/blocked_states"):
            return without_states(model, is_blocked)


def _without_actions(model: FiniteMdp, blocked: list[BlockedAction], is_leaving: BoolArray) -> FiniteMdp:
    if not blocked:
        return model
    labels = [pair.state for pair in blocked]
    actions = LabelIndex(model.actions).find([pair.action for pair in blocked])
    pairs = model.find_pairs(model.state_index.find(labels), actions)
    is_gone = LabelIndex(model.blocked_states).find(labels) >= 0
    for position in np.flatnonzero((pairs < 0) & ~is_gone)[:1]:
        state, action = quote(blocked[position].state), quote(blocked[position].action)
        raise InputError(f"The model has no state {state} with an action {action}.", f"/{position}")
    keys = model.pair_keys()
    edited = model.with_pairs(np.flatnonzero(~np.isin(keys, keys[pairs[pairs >= 0]])))
    for state in np.flatnonzero(edited.is_terminal & ~model.is_terminal & ~is_leaving)[:1]:
        raise InputError(
            f"The state {quote(model.states[state])} is left with no action. Free one, or block the state."
        )
    named = frozenset((plain_label(pair.state), plain_label(pair.action)) for pair in blocked)
    return replace(edited, blocked_pairs=named)


def without_states(model: FiniteMdp, is_blocked: BoolArray) -> FiniteMdp:
    """Remove states. A move into one of them stays put."""
    if not is_blocked.any():
        return model
    if model.shown(is_blocked).all():
        raise InputError("Every state is blocked. Free at least one.")
    kept = np.flatnonzero(~is_blocked)
    edited = model.with_pairs(np.flatnonzero(~is_blocked[model.pair_states]))
    owners = edited.pair_states[edited.outcome_pairs]
    successors = np.where(is_blocked[edited.successors], owners, edited.successors)
    source = model.attribute_source
    return edited.leading_to(
        (np.cumsum(~is_blocked) - 1)[successors],
        states=model.states[kept],
        first_pair=np.append(edited.first_pair[kept], edited.pair_count),
        attribute_source=None if source is None else lambda: source()[kept],
        horizon_values=None if model.horizon_values is None else model.horizon_values[kept],
        blocked_states=np.concatenate([model.blocked_states, model.states[is_blocked].astype(object)]),
    )
