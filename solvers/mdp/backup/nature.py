"""The robust expectation (Iyengar; Nilim and El Ghaoui): the worst or best Σ p·score over a pair's set.

An outcome's score is its reward plus its successor's discounted value, negated in the worst case, so that
nature always maximises. Over intervals and an L1 ball, nature moves probability to the highest scores first.
Outcomes stay sorted from one backup to the next: values settle, so a row seldom needs sorting again.

Under a budget Γ (Bertsimas and Sim), nature gains the minimum over λ of the sum of the Γ largest
deviation·|score − λ|. The multiplier λ makes the changes of probability sum to 0.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from solvers.core.arrays import FloatArray, IntArray
from solvers.core.errors import InputError
from solvers.core.intrinsics import unsigned
from solvers.core.kernels import inline, kernel
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.rows import LONG_ROW, Rows
from solvers.mdp.models.uncertainty_sets import BudgetUncertainty, L1Uncertainty, Uncertainty

# Enough cuts to reach rounding: each divides the product of the gap and the tangents' angle by 4.
_MOST_CUTS = 120
# Algorithms that alternate with nature settle in a few replies. This limit costs accuracy only in a cycle.
MOST_REPLIES = 50
_SCORES, _SHIFTS, _KEYS, _LOW_SIDE, _HIGH_SIDE = range(5)


class Nature(NamedTuple):
    is_l1: bool
    size: float  # The radius, or the budget.
    direction: float  # 1 in the best case, and -1 in the worst.
    uncertain_count: int  # Later pairs are known exactly.
    deviations: FloatArray
    rises: FloatArray  # The same upward, unless intervals are lopsided.
    outcome_rewards: FloatArray  # Empty when they do not differ within a pair.
    order: IntArray
    work: FloatArray
    ranks: IntArray

    @classmethod
    def of(cls, model: FiniteMdp, uncertainty: Uncertainty, uncertain_count: int) -> Self:
        size = uncertainty.budget if isinstance(uncertainty, BudgetUncertainty) else math.inf
        deviations = np.empty(0) if isinstance(uncertainty, L1Uncertainty) else _deviations(model)
        return cls(
            is_l1=isinstance(uncertainty, L1Uncertainty),
            size=float(min(uncertainty.radius, 2) if isinstance(uncertainty, L1Uncertainty) else size),
            direction=1.0 if uncertainty.stance == "best" else -1.0,
            uncertain_count=uncertain_count,
            deviations=deviations,
            rises=deviations if model.rises is None else model.rises,
            outcome_rewards=np.empty(0) if model.outcome_rewards is None else model.outcome_rewards,
            order=np.arange(model.outcome_count, dtype=np.int32),
            work=np.empty((5, model.longest_row + LONG_ROW)),
            ranks=np.empty(model.longest_row + LONG_ROW, dtype=np.int32),
        )

    def for_thread(self) -> Self:
        return self._replace(work=np.empty_like(self.work), ranks=np.empty_like(self.ranks))


def _deviations(model: FiniteMdp) -> FloatArray:
    if model.deviations is None:
        raise InputError(
            "This needs a `deviation`: a column of a table, or a field of a grid. Add one, or use `l1`.",
            "/uncertainty",
        )
    for outcome in np.flatnonzero(model.deviations > model.probabilities * (1 + 1e-9))[:1]:
        raise InputError(
            f"A deviation of {model.pair_name(model.outcome_pairs[outcome])} is "
            f"{model.deviations[outcome]:g}, above its probability of {model.probabilities[outcome]:g}. "
            "Lower it, since no probability can fall below 0.",
            "/model",
        )
    return np.minimum(model.deviations, model.probabilities)


@kernel(reorder=False)
def _sort_falling(keys: FloatArray, tags: IntArray, count: int) -> None:
    """Shell-sort the first `count` keys in place, and their tags with them."""
    gap = 1
    while gap < count // 9:
        gap = 3 * gap + 1
    while gap > 0:
        for position in range(gap, count):
            key, tag = keys[position], tags[position]
            slot = position
            while slot >= gap and keys[unsigned(slot - gap)] < key:
                keys[unsigned(slot)] = keys[unsigned(slot - gap)]
                tags[unsigned(slot)] = tags[unsigned(slot - gap)]
                slot -= gap
            keys[unsigned(slot)], tags[unsigned(slot)] = key, tag
        gap //= 3


@inline
def _sort_by_counting(nature: Nature, order: IntArray) -> None:
    """Place each score after all that beat it. On a short row this outruns a sort, having few branches."""
    scores, unsorted_scores, unsorted_order = nature.work[_SCORES], nature.work[_KEYS], nature.ranks
    count = unsigned(len(order))
    for position in range(count):
        unsorted_scores[position], unsorted_order[position] = scores[position], order[position]
    for position in range(count, unsigned(LONG_ROW)):
        unsorted_scores[position] = -math.inf
    taken = 0
    for position in range(count):
        score, place = unsorted_scores[position], 0
        for other in range(LONG_ROW):
            place += unsorted_scores[other] > score
        while taken >> place & 1:  # A tie takes the next place.
            place += 1
        taken |= 1 << place
        scores[unsigned(place)], order[unsigned(place)] = score, unsorted_order[position]


@inline
def _shift_intervals(nature: Nature, order: IntArray, shifts: FloatArray, spare: float) -> None:
    """Lower every probability fully, and hand what that frees to the highest scores first."""
    for position in range(len(order)):
        outcome = unsigned(order[position])
        deviation = nature.deviations[outcome]
        raised = min(deviation + nature.rises[outcome], spare)
        spare -= raised
        shifts[position] = raised - deviation


@inline
def _shift_ball(probabilities: FloatArray, order: IntArray, shifts: FloatArray, radius: float) -> None:
    """Move half the radius from the lowest scores to the highest one."""
    spare = radius / 2
    for step in range(1, len(order)):
        position = unsigned(len(order) - step)
        taken = min(probabilities[unsigned(order[position])], spare)
        spare -= taken
        shifts[position] = -taken
    shifts[0] = radius / 2 - spare


@kernel(reorder=False)
def _tangent(nature: Nature, order: IntArray, level: float) -> tuple[float, float]:
    """Spend the budget on the largest deviation·|score − level|; return Σ shift·score and Σ shift."""
    scores, shifts, keys = nature.work[_SCORES], nature.work[_SHIFTS], nature.work[_KEYS]
    ranks, count = nature.ranks, len(order)
    # Only the largest few keys matter: the others are not inserted.
    wanted, held = int(nature.size) + 1, 0
    for position in range(count):
        key = nature.deviations[unsigned(order[position])] * abs(scores[position] - level)
        shifts[position] = 0.0
        if held == wanted and key <= keys[unsigned(held - 1)]:
            continue
        held = min(held + 1, wanted)
        slot = held - 1
        while slot > 0 and keys[unsigned(slot - 1)] < key:
            keys[unsigned(slot)], ranks[unsigned(slot)] = keys[unsigned(slot - 1)], ranks[unsigned(slot - 1)]
            slot -= 1
        keys[unsigned(slot)], ranks[unsigned(slot)] = key, position
    gain, excess = 0.0, 0.0
    for slot in range(held):
        position = ranks[slot]
        share = min(nature.size - slot, 1.0) * np.sign(scores[position] - level)
        shifts[position] = share * nature.deviations[order[position]]
        gain += shifts[position] * scores[position]
        excess += shifts[position]
    return gain, excess


@kernel(reorder=False)
def _shift_budget(nature: Nature, order: IntArray) -> None:
    """Minimise nature's gain, which is convex in the level λ, by Kelley's cutting planes.

    At the minimum, the mix of the tangents from either side whose shifts sum to 0 is nature's choice.
    """
    scores, shifts = nature.work[_SCORES], nature.work[_SHIFTS]
    low_side, high_side = nature.work[_LOW_SIDE], nature.work[_HIGH_SIDE]
    count = len(order)
    lowest, highest = math.inf, -math.inf
    for position in range(count):
        lowest, highest = min(lowest, scores[position]), max(highest, scores[position])
    span = highest - lowest
    for position in range(count):
        scores[position] -= lowest
        low_side[position] = high_side[position] = 0.0
    low_gain = low_excess = high_gain = high_excess = level = 0.0
    floor = -math.inf
    for cut in range(_MOST_CUTS):
        gain, excess = _tangent(nature, order, level)
        if excess == 0:
            return
        if gain - level * excess <= floor + 4 * EPSILON * span:
            break
        side = low_side if excess > 0 else high_side
        for position in range(count):
            side[position] = shifts[position]
        if excess > 0:
            low_gain, low_excess = gain, excess
        else:
            high_gain, high_excess = gain, excess
        level = span if cut == 0 else (low_gain - high_gain) / (low_excess - high_excess)
        floor = -math.inf if cut == 0 else low_gain - level * low_excess
    share = low_excess / (low_excess - high_excess)
    for position in range(count):
        shifts[position] = share * high_side[position] + (1 - share) * low_side[position]


@inline
def robust_mean(rows: Rows, nature: Nature, pair: int, values: FloatArray, discount: float) -> float:
    """Return the mean of outcome reward plus discounted value under nature's reply, left in `work`."""
    order = nature.order[rows.first_outcome[unsigned(pair)] : rows.first_outcome[unsigned(pair + 1)]]
    scores, shifts = nature.work[_SCORES], nature.work[_SHIFTS]
    mean, spare, previous, is_in_order = 0.0, 0.0, math.inf, True
    for position in range(len(order)):
        outcome = unsigned(order[position])
        score = discount * values[unsigned(rows.successors[outcome])]
        if len(nature.outcome_rewards):
            score += nature.outcome_rewards[outcome]
        if not nature.is_l1:
            spare += nature.deviations[outcome]
        mean += rows.probabilities[outcome] * score
        scores[position] = nature.direction * score
        is_in_order &= scores[position] <= previous
        previous = scores[position]
    is_budgeted = not nature.is_l1 and nature.size < len(order)
    needs_sorting = not (is_in_order or is_budgeted)
    if needs_sorting and len(order) <= LONG_ROW and math.isfinite(mean):
        _sort_by_counting(nature, order)
    elif needs_sorting:
        _sort_falling(scores, order, len(order))
    if nature.is_l1 or pair >= nature.uncertain_count:
        _shift_ball(rows.probabilities, order, shifts, nature.size if pair < nature.uncertain_count else 0.0)
    elif is_budgeted:
        _shift_budget(nature, order)
    else:
        _shift_intervals(nature, order, shifts, spare)
    gain = 0.0
    for position in range(len(order)):
        gain += shifts[position] * scores[position]
    return mean + nature.direction * gain


@inline
def add_shifts(rows: Rows, nature: Nature, pair: int, probabilities: FloatArray) -> None:
    """Turn the pair's own probabilities into those of the reply that `robust_mean` just found."""
    start = rows.first_outcome[pair]
    for position in range(len(probabilities)):
        outcome = nature.order[start + position] - start
        probabilities[outcome] = max(probabilities[outcome] + nature.work[_SHIFTS, position], 0.0)
