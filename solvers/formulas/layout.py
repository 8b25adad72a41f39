"""Where named variables lie in one flat vector."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from solvers.core.arrays import FloatArray
from solvers.formulas.entries import entry_names
from solvers.formulas.system import Variable


class Layout:
    """The entries are on an array's last axis. Any axes before it are a batch."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self.variables = variables
        ends = np.cumsum([variable.size for variable in variables.values()]).tolist()
        self.slices = dict(zip(variables, map(slice, [0, *ends], ends), strict=False))
        self.size: int = ends[-1]
        self.low: FloatArray = self.join({name: variable.low for name, variable in variables.items()})
        self.high: FloatArray = self.join({name: variable.high for name, variable in variables.items()})
        self.entry_names = [
            entry for name, each in variables.items() for entry in entry_names(name, each.shape)
        ]

    def split(self, flat: Any) -> dict[str, Any]:
        return {
            name: flat[..., place if self.variables[name].shape else place.start]
            for name, place in self.slices.items()
        }

    def join(self, named: Mapping[str, Any], xp: ModuleType = np) -> Any:
        parts = [
            named[name] if each.shape else named[name][..., None] for name, each in self.variables.items()
        ]
        return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-1)

    def named(self, flat: FloatArray) -> dict[str, Any]:
        """Return one vector as plain numbers and lists, by name."""
        return {name: part.tolist() for name, part in self.split(flat).items()}
