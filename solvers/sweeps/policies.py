"""How an MDP's policy changes along a sweep.

A part notes its first policy whole, and each later one by its differences. When the parts are joined, the
policies are rebuilt in turn, so a row is compared with the one before it wherever the cuts fell.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import LabelArray, as_labels, to_json
from solvers.core.labels import LabelIndex


class Policy(NamedTuple):
    states: LabelArray
    actions: LabelArray  # By time and state.

    def noted(self, before: "Policy | None") -> dict[str, Any]:
        digest = hashlib.sha256(to_json([self.states, self.actions])).hexdigest()[:32]
        if (
            before is None
            or before.actions.shape != self.actions.shape
            or (before.states != self.states).any()
        ):
            return {"digest": digest, "states": self.states.tolist(), "actions": self.actions.tolist()}
        cells = np.flatnonzero(self.actions != before.actions)
        return {"digest": digest, "cells": cells.tolist(), "actions": self.actions.ravel()[cells].tolist()}


class Policies:
    def __init__(self, most_listed: int) -> None:
        self._most_listed = most_listed
        self._last: Policy | None = None
        self._numbers: dict[str, int] = {}

    def follow(self, note: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of the next row that has a policy."""
        before = self._last
        if before is None or "states" in note:
            policy = Policy(as_labels(note["states"]), np.array(note["actions"], dtype=object))
        else:
            policy = Policy(before.states, before.actions.copy())
            policy.actions.ravel()[note["cells"]] = note["actions"]
        self._last = policy
        number = self._numbers.setdefault(note["digest"], len(self._numbers) + 1)
        return {"policy": number} | self._changes(before or policy, policy)

    def _changes(self, before: Policy, policy: Policy) -> dict[str, Any]:
        """Compare the states and the periods that both policies have."""
        states, old, new = policy.states, before.actions, policy.actions
        if states is not before.states:
            positions = LabelIndex(before.states).find(states)
            states, old, new = (
                states[positions >= 0],
                old[:, positions[positions >= 0]],
                new[:, positions >= 0],
            )
        periods = min(len(old), len(new))
        differs = old[:periods] != new[:periods]
        changed = np.flatnonzero(differs.any(axis=0))
        shown = changed[: self._most_listed]
        return {
            "changed_count": len(changed),
            "changed_states": states[shown].tolist(),
            "new_actions": new[differs[:, shown].argmax(axis=0), shown].tolist(),
        }
