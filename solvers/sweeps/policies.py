"""How an MDP's policy changes along a sweep.

A part notes its first policy whole, and each later one by its differences. When the parts are joined, the
policies are rebuilt in turn, so a row is compared with the one before it wherever the cuts fell.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from solvers.core.arrays import IntArray, LabelArray, as_labels, to_json
from solvers.core.labels import LabelIndex


class Changes(NamedTuple):
    """For each state that acts otherwise: its position, the first period in which it does, and how."""

    positions: IntArray
    times: IntArray
    old: LabelArray
    new: LabelArray


class Policy(NamedTuple):
    states: LabelArray
    actions: LabelArray  # By time and state.

    def changes(self, before: "Policy") -> Changes:
        """Compare the states and the periods that both policies have."""
        own = earlier = np.arange(len(self.states))
        if self.states is not before.states:
            earlier = LabelIndex(before.states).find(self.states)
            own, earlier = own[earlier >= 0], earlier[earlier >= 0]
        periods = min(len(before.actions), len(self.actions))
        old, new = before.actions[:periods, earlier], self.actions[:periods, own]
        differs = old != new
        changed = np.flatnonzero(differs.any(axis=0))
        times = differs[:, changed].argmax(axis=0)
        return Changes(own[changed], times, old[times, changed], new[times, changed])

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
        changes = policy.changes(before)
        return {
            "changed_count": len(changes.positions),
            "changed_states": policy.states[changes.positions[: self._most_listed]].tolist(),
            "new_actions": changes.new[: self._most_listed].tolist(),
        }
