"""Places labels along an axis: by their numbers if they are numbers, or else in their order."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from app.pages.plots.chart import count_on, distinct_labels, label
from app.pages.summary import spaced
from solvers.core.arrays import FloatArray, IntArray, LabelArray
from solvers.core.labels import encode
from solvers.mdp.models.variables import NUMBER

_MOST_NAMED, _SAMPLED_NAMES = 20, 7
# Past this many labels a plot shows ranges of states, and reading each label would be slow.
_MOST_READ = 50_000
_NUMBERED = re.compile(f"([^=,]+)=({NUMBER})")


@dataclass(frozen=True, eq=False)
class Scale:
    name: str
    labels: LabelArray
    positions: FloatArray
    is_numeric: bool

    @classmethod
    def of(cls, labels: LabelArray, name: str) -> Self:
        """Read distinct labels: integers, a formula's `stock=3`, or any others."""
        if labels.dtype.kind in "iu":
            return cls(name, labels, labels.astype(float), True)
        parts = [_NUMBERED.fullmatch(str(text)) for text in labels] if len(labels) <= _MOST_READ else [None]
        names = {part[1] if part else None for part in parts}
        if len(names) == 1 and None not in names:
            return cls(label(names.pop()), labels, np.array([float(part[2]) for part in parts if part]), True)
        return cls.as_listed(labels, name)

    @classmethod
    def as_listed(cls, labels: LabelArray, name: str) -> Self:
        return cls(name, labels, np.arange(len(labels), dtype=float), False)

    @classmethod
    def of_actions(cls, policy: LabelArray) -> tuple[Self, FloatArray]:
        """Return the scale of the actions that a policy takes, and its entries' positions: NaN for none."""
        acts = policy != None  # noqa: E711
        taken = encode(policy[acts])
        scale, positions = cls.of(taken.labels, "action"), np.full(policy.shape, np.nan)
        positions[acts] = scale.positions[taken.codes]
        return scale, positions

    @cached_property
    def order(self) -> IntArray:
        """The labels' indices, from the axis's start to its end."""
        return np.argsort(self.positions, kind="stable")

    @property
    def is_named(self) -> bool:
        """Whether each label gets a tick of its own."""
        return not self.is_numeric and len(self.labels) <= _MOST_NAMED

    def mark(self, axis: Any, notable: IntArray | None = None) -> None:
        """Of many names, show some that are evenly spread, or else the `notable` ones and the ends."""
        axis.set_label_text(self.name)
        if self.is_numeric:
            return None if (self.positions % 1).any() else count_on(axis)
        count = len(self.labels)
        shown = spaced(count, count if self.is_named else _SAMPLED_NAMES)
        if notable is not None and not self.is_named:
            candidates, shown = [*notable, 0, count - 1], shown[:0]
            for position in candidates:
                if (np.abs(shown - position) > count / _MOST_NAMED).all():
                    shown = np.append(shown, position)
        names = distinct_labels(self.labels[shown])
        is_crowded = axis.axis_name == "x" and (
            (notable is not None and not self.is_named) or len(names) * max(map(len, names), default=0) > 42
        )
        axis.set_ticks(
            self.positions[shown], names, **({"rotation": 45, "ha": "right"} if is_crowded else {})
        )
        axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, count - 0.5)})
        return None
