"""Snell's solvers as a plain library: `solvers.mdp`, `.options`, `.contracts` and `.control`."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from solvers import contracts, control, mdp, optimize, options, regression

__all__ = ["contracts", "control", "mdp", "optimize", "options", "regression"]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, so that a program pays only for the family that it calls.
    if name in __all__:
        return import_module(f"solvers.{name}")
    raise AttributeError(f"module 'solvers' has no attribute {name!r}")
