"""What an exact method finds, in rewards and indices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from solvers.core.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Optimum:
    """Arrays go by time (for a finite horizon), then by scenario (if there are any), then by state.

    A state that can never end has the value NaN. Where there is no action, the pair is -1.
    """

    values: FloatArray
    pairs: IntArray
    error_bound: float  # On every value, or under the average criterion on the gain.
    iterations: int = 0
    method: str = ""
    history: list[float] = field(default_factory=list)  # The residual of each iteration.
    gain: float | FloatArray | None = None  # By state only where it differs by state.
    runners_up: IntArray | None = None
    margins: FloatArray | None = None
    techniques: Mapping[str, int] = field(default_factory=dict)  # How often each ran between backups.
