"""Sweeps: many variants of one request, for any task."""

from solvers.sweeps.request import SweepRequest
from solvers.sweeps.result import Sweep, SweepRow
from solvers.sweeps.task import sweep

__all__ = ["Sweep", "SweepRequest", "SweepRow", "sweep"]
