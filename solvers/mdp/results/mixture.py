"""A randomised policy as a result shows it: each action's probability, in the states that have several."""

from typing import NamedTuple, TypeAlias

import numpy as np

from solvers.core.arrays import FloatArray, IntArray, LabelArray, as_labels
from solvers.core.labels import LabelIndex
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.problem import Policy, Problem, Randomised, RandomisedPlan, Stationary

ByState: TypeAlias = dict[str, dict[str, float]]
Mixed: TypeAlias = ByState | list[ByState]


class Choices(NamedTuple):
    """A policy with a row for each action that it may take, and one for each state that takes none."""

    slots: IntArray  # The state, counted on through the periods if the policy varies with time.
    actions: LabelArray
    probabilities: FloatArray

    @classmethod
    def of(cls, policy: LabelArray, mixed: Mixed, states: LabelIndex) -> "Choices":
        """Spread the likeliest actions, by state or by time and state, into all that are taken."""
        likeliest, size = policy.ravel(), policy.shape[-1]
        shares = np.where(np.equal(likeliest, np.array(None)), np.nan, 1.0)
        by_time = mixed if isinstance(mixed, list) else [mixed] * (len(likeliest) // size)
        each = [own for by_state in by_time for own in by_state.values()]
        slots = np.concatenate([time * size + states.find(list(own)) for time, own in enumerate(by_time)])
        counts = np.ones(len(likeliest), dtype=np.int64)
        counts[slots] = list(map(len, each))
        rows = np.repeat(np.arange(len(likeliest)), counts)
        actions, shares, is_mixed = likeliest[rows].astype(object), shares[rows], counts[rows] > 1
        each = [each[place] for place in np.argsort(slots)]
        # An object's keys are text, even where the labels are numbers.
        are_numbers = all(not isinstance(action, str) for action in likeliest[slots].tolist())
        names = [action for own in each for action in own]
        actions[is_mixed] = [int(name) if are_numbers and name.isdecimal() else name for name in names]
        shares[is_mixed] = [share for own in each for share in own.values()]
        return cls(rows, as_labels(actions.tolist()), shares)


def shown_mixture(problem: Problem, policy: Policy) -> Mixed | None:
    """Return None for a policy that is given by its pairs alone."""
    if isinstance(policy, RandomisedPlan):
        return [_by_state(problem.at(time).model, own) for time, own in enumerate(policy.by_time)]
    return _by_state(problem.model, policy) if isinstance(policy, Randomised) else None


def _by_state(model: FiniteMdp, policy: Stationary) -> ByState:
    by_state: ByState = {}
    if isinstance(policy, Randomised):
        pairs = np.flatnonzero(policy.shares)
        pairs = pairs[np.bincount(model.pair_states[pairs])[model.pair_states[pairs]] > 1]
        columns = model.states[model.pair_states[pairs]], model.action_labels(pairs), policy.shares[pairs]
        for state, action, share in zip(*(column.tolist() for column in columns), strict=True):
            by_state.setdefault(str(state), {})[str(action)] = share
    return by_state
