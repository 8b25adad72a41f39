"""Column generation (Dantzig and Wolfe): maximise R subject to D ≤ b, over mixtures of policies.

The master mixes the policies found so far, and its duals λ price the next. For any λ ≥ 0, the priced optimum
plus λ·b is at least the reward of every policy within the limits, which is the proof. With the reward left
out, the same search finds the mixture with the least excess, and a bound below 0 proves that none is within.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.mdp.constrained.limits import Constraints
from solvers.mdp.constrained.master import Master
from solvers.mdp.constrained.pricing import Column, Pricer
from solvers.mdp.models.finite import EPSILON

# The duals swing, so prices keep this share of the best so far (Wentges). At every so many turns they keep
# none, which alone can show that the master is optimal.
_SMOOTHING, _PLAIN_TURN = 0.8, 5
# A priced problem is solved to this share of the gap. Less takes longer solves, and more takes more of them.
_GAP_SHARE = 0.02
# An excess is found to this share of its constraint's scale.
ROOM_PRECISION = 1e-9
# A scale is the bound itself, or this share of the first excess. Less would lose a bound of 0 in rounding.
_LEAST_SCALE = 1e-3
# The master's unit of reward, in targets and as a share of the reward: it resolves 1e-10 of that unit.
_UNIT_TARGETS, _UNIT_SHARE = 1e7, 1e-3
_MOST_TURNS_EACH = 200  # For each constraint, and one more.


class Dual(NamedTuple):
    bound: float
    prices: FloatArray
    column: Column  # The best policy at those prices.


class Primal(NamedTuple):
    value: float  # The mixture's reward or, with that left out, its least room in scales.
    weights: FloatArray  # By column.
    excess: FloatArray  # By constraint, past the bounds that the user gave.


class Search:
    """Every search adds to one list of columns. It must start with the optimum that has no limits."""

    def __init__(self, pricer: Pricer, constraints: Constraints, columns: list[Column]) -> None:
        self.pricer, self.constraints, self.columns = pricer, constraints, columns
        self.gaps: list[float] = []
        self._share_done = 0.0
        # The periods of a limit share a scale, so that their largest excess means something.
        first = np.abs(self.excess(columns[0]))
        widest = np.array([first[constraints.sides == side].max() for side in constraints.sides])
        widest = np.where(widest > 0, widest, pricer.sizes[1 + constraints.measures])
        self.scales = np.maximum(np.abs(constraints.bounds), _LEAST_SCALE * widest)
        self.scales[self.scales == 0] = 1.0

    def excess(self, column: Column) -> FloatArray:
        return self.constraints.amounts(column.totals, column.by_period) - self.constraints.bounds

    def most_room(self, margins: FloatArray, needs_nearest: bool = False) -> tuple[Primal, float]:
        """Seek a mixture that is these margins within the bounds. Also bound the room that any can have."""

        def is_enough(value: float, bound: float) -> bool:
            is_close = bound - value <= ROOM_PRECISION * max(1, -value)
            return value >= 0 or is_close or (bound < 0 and not needs_nearest)

        primal, dual = self._run(0.0, margins, ROOM_PRECISION, is_enough, None)
        assert primal is not None
        return primal, math.inf if dual is None else dual.bound

    def best_mixture(self, margins: FloatArray, target: float, dual: Dual) -> tuple[Primal | None, Dual]:
        """Some mixture must be within the margins. The bound is for the user's own limits."""
        primal, best = self._run(1.0, margins, target, lambda value, bound: bound - value <= target, dual)
        return primal, best or dual

    def _run(
        self,
        weight: float,
        margins: FloatArray,
        target: float,
        is_enough: Callable[[float, float], bool],
        best: Dual | None,
    ) -> tuple[Primal | None, Dual | None]:
        scales, base = self.scales, self.columns[0].reward
        unit = max(_UNIT_TARGETS * target, _UNIT_SHARE * abs(base)) if weight else 1.0
        master = Master(len(scales), seeks_room=not weight)
        excesses: list[FloatArray] = []
        rewards: list[float] = []
        primal, has_missed, spare_turns = None, False, _PLAIN_TURN * weight
        for turn in range(_MOST_TURNS_EACH * (len(scales) + 1)):
            for column in self.columns[len(rewards) :]:
                excesses.append(self.excess(column))
                rewards.append(column.reward)
                master.add(weight * (column.reward - base) / unit, (excesses[-1] + margins) / scales)
            if (mixture := master.solve()) is None:
                break
            used, duals = np.flatnonzero(mixture.weights), mixture.prices * unit / scales
            excess = mixture.weights[used] @ [excesses[index] for index in used]
            value = float(mixture.weights @ rewards if weight else -((excess + margins) / scales).max())
            primal, bound = Primal(value, mixture.weights, excess), best.bound if best else math.inf
            gap = bound - value if best else abs(value)
            if weight:
                self._record(gap, target)
            if is_closed := is_enough(value, bound):
                # The duals are the exact shadow prices, once they prove the bound by themselves.
                if not spare_turns or (best and np.array_equal(best.prices, duals)):
                    break
                spare_turns -= 1
            is_plain = best is None or is_closed or has_missed or turn % _PLAIN_TURN == 0
            prices = duals if best is None or is_plain else duals + _SMOOTHING * (best.prices - duals)
            found = self._priced(weight, prices, margins * (not weight), max(_GAP_SHARE * gap, target / 8))
            if weight and is_plain and is_enough(value, found.bound):
                return primal, found._replace(bound=min(bound, found.bound))
            best = found if found.bound < bound else best
            gain = weight * found.column.reward - duals @ (self.excess(found.column) + margins) - value
            has_missed = gain <= target / 100 or self._has(found.column)
            if not has_missed:
                self.columns.append(found.column)
            elif is_plain and not bound - found.bound > gap / 10:
                break
        return primal, best

    def _priced(self, weight: float, prices: FloatArray, margins: FloatArray, tolerance: float) -> Dual:
        with progress.portion(self._share_done, self._share_done):
            column, ceiling = self.pricer.best(self.constraints, weight, prices, tolerance)
        terms = prices * (self.constraints.bounds - margins)
        rounding = 2 * EPSILON * (abs(ceiling) + float(np.abs(terms).sum()))
        return Dual(math.fsum([ceiling, *terms]) + rounding, prices, column)

    def _has(self, column: Column) -> bool:
        return any(
            own.reward == column.reward and np.array_equal(own.choices, column.choices)
            for own in self.columns
        )

    def _record(self, gap: float, target: float) -> None:
        self.gaps.append(max(gap, 0.0))
        done = math.log(max(self.gaps[0], target) / max(gap, target))
        self._share_done = max(self._share_done, done / (done + math.log(max(gap / target, 1)) + 1))
