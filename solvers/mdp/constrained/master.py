"""The master program: the best mixture of the policies so far. HiGHS solves each from the last basis."""

from typing import NamedTuple

import highspy
import numpy as np

from solvers.core.arrays import FloatArray

_OPTIONS: dict[str, bool | int | float | str] = {
    "output_flag": False,
    "presolve": "off",
    # These three are the least that HiGHS allows.
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
    "small_matrix_value": 1e-12,
}
_LARGEST_ENTRY = 1e14  # HiGHS refuses 1e15.
# A new column leaves the basis feasible, which suits the primal simplex method. Among nearly equal columns
# that can stall: after so many pivots for each row, the dual method starts afresh.
_PRIMAL, _DUAL, _MOST_PIVOTS = 4, 1, 100


class Mixture(NamedTuple):
    weights: FloatArray
    prices: FloatArray  # The duals of the constraints.


class Master:
    """Maximise Σ weight × reward, with Σ weight × excess ≤ 0 in each constraint and weights that sum to 1.

    If it `seeks_room`, it minimises the largest excess instead. Numbers should be scaled to about 1.
    """

    def __init__(self, constraint_count: int, seeks_room: bool) -> None:
        self._highs = highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in _OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.setOptionValue("simplex_iteration_limit", _MOST_PIVOTS * (constraint_count + 10))
        self._rows = np.arange(constraint_count + 1, dtype=np.int32)
        highs.addVar(*((-np.inf, np.inf) if seeks_room else (0.0, 0.0)))
        highs.changeColCost(0, 1.0)
        for _ in range(constraint_count):
            highs.addRow(-np.inf, 0.0, 1, np.zeros(1, np.int32), -np.ones(1))
        highs.addRow(1.0, 1.0, 0, np.zeros(0, np.int32), np.zeros(0))

    def add(self, reward: float, excess: FloatArray) -> None:
        entries = np.append(excess, 1.0).clip(-_LARGEST_ENTRY, _LARGEST_ENTRY)
        self._highs.addCol(-reward, 0.0, np.inf, len(entries), self._rows, entries)

    def solve(self) -> Mixture | None:
        """Return None if rounding defeats the simplex method, both from the last basis and afresh."""
        highs = self._highs
        for strategy in _PRIMAL, _DUAL:
            highs.setOptionValue("simplex_strategy", strategy)
            highs.run()
            if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
                found = highs.getSolution()
                weights = np.maximum(found.col_value[1:], 0)
                return Mixture(weights / weights.sum(), np.maximum(-np.array(found.row_dual[:-1]), 0))
            highs.clearSolver()
        return None
