"""Snell's solvers as a plain library: `solvers.mdp`, `.options`, `.contracts`, `.control` and `.sweep`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from solvers import contracts, control, mdp, optimize, options, regression
    from solvers.sweeps import sweep

__all__ = ["contracts", "control", "mdp", "optimize", "options", "regression", "sweep"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that a program pays only for the family that it calls.
    if name == "sweep":
        return import_module("solvers.sweeps").sweep
    if name in __all__:
        return import_module(f"solvers.{name}")
    raise AttributeError(f"module 'solvers' has no attribute {name!r}")
