"""Finds the losses that ordinary paths do not meet, by the cross-entropy method (Rubinstein).

The search draws paths in rounds. For each threshold that is seldom crossed, it fits a component to the
weighted paths that came closest, so that the next round comes closer, until the threshold is crossed or is
out of reach. For each deviation h that owes its mean to rare paths, it fits a component to p·h, the density
under which E h would have no sampling error. Every round also has stressed paths, on which a few or all of
the draws are extreme: they find what no margin leads to, such as a product of rare failures.
"""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from solvers.control.problems.parameterization import Parameterization
from solvers.control.problems.paths import Rule, follow, fresh_paths
from solvers.control.sampling.importance_sampling import TINY, Cells, Proposal
from solvers.control.sampling.thresholds import BREACH, RARE, TOTAL, Thresholds
from solvers.core.arrays import FloatArray

# A breach that is less likely than this counts for nothing, nor does an event that is also this small a
# share of the total.
NEGLIGIBLE = 1e-9
# The search gives up on a threshold that is less likely than this, or after so many rounds, to save time.
_OUT_OF_REACH, _MOST_ROUNDS = 1e-15, 20
# Each fit uses the paths of this many rounds, as draws from one mixture. More are steadier, and slower.
_POOLED_ROUNDS = 4
# Paths that show what is usual and what noise can move, and those of a round: more find more, in more time.
_ORDINARY_PATHS, _EXTREME_PATHS = 256, 128
_FEWEST_PATHS, _PATHS_PER_COMPONENT, _MOST_PATHS = 1024, 256, 8192
# More margins, or levels of stress, tell more events apart and leave each fewer paths.
_MOST_MARGINS, _FEWEST_PER_MARGIN, _STRESS_LEVELS = 24, 128, 4
# Memory: the numbers that one round may hold, those that one draw takes, and the paths it has in any case.
_ROUND_BUDGET, _NUMBERS_PER_DRAW, _SMALLEST_ROUND = 10_000_000, 4, 192
# Effective paths behind a fit: the fewest, those that need no further round, and their share of a round.
# A smaller elite rises faster and fits worse.
_FEWEST_ELITE, _ENOUGH_ELITE, _ELITE_SHARE = 16, 100, 1 / 16
# Values beyond this many times an ordinary path's are fitted in logarithms, which blurs their own digits.
_HEAVY = 10
# Components cost time, so one with less than this share goes, and targets of this cosine share one.
_LEAST_SHARE, _ALIKE = 2e-3, 0.9
# Shares of ordinary, stressed and fitted paths. The first bounds every weight; the last meets the losses.
_SEARCH_SHARES, _SAMPLING_SHARES = (0.15, 0.2, 0.65), (0.3, 0.1, 0.6)
# The least likely cell that stress brings out, in the search and afterwards. Deeper stress is spread thinner.
_SEARCH_DEPTH, _SAMPLING_DEPTH = 1e-16, 1e-7


@dataclass(frozen=True, eq=False)
class RareEvents:
    cells: Cells
    horizon: int
    losses: Proposal | None = None  # Leads to the rare events that matter, if there are any.
    size: float = 0.0  # The sum of the payoffs' absolute values on an ordinary path.
    breach_probability: float = 0.0
    is_resolved: bool = True  # False if the search ended before it could sample all that it had seen.

    @cached_property
    def proposal(self) -> Proposal:
        """The mixture to measure with. Its stressed paths meet a fit's errors in far states."""
        ordinary, stressed, fitted = _SAMPLING_SHARES
        draws = max(self.horizon * len(self.cells.edges), 1)
        stress = self.cells.stressed(min(2 / draws, 1), _SAMPLING_DEPTH)
        parts = [(ordinary, self.cells.probabilities), (stressed, stress)]
        parts += self.losses.parts(fitted) if self.losses else []
        return Proposal.mixing(self.cells, self.horizon, parts)

    @property
    def heavy(self) -> float:
        """The size beyond which a value is mostly rare losses."""
        return _HEAVY * self.size if self.losses and self.size else math.inf

    def in_period(self, t: int) -> Proposal | None:
        return self.losses and self.losses.in_period(t)

    def joined(self, earlier: Self) -> Self:
        """Keep an earlier policy's events in view, lest training forget why it avoided them."""
        if not (self.losses and earlier.losses):
            return replace(self, losses=self.losses or earlier.losses)
        parts = self.losses.parts(0.6) + earlier.losses.parts(0.4)
        kept = [part for part in parts if part[0] >= _LEAST_SHARE]
        return replace(self, losses=Proposal.mixing(self.cells, self.horizon, kept))


class _Sample(NamedTuple):
    """The paths of one round, or of several together."""

    indicators: sparse.csr_array
    margins: FloatArray
    deviations: FloatArray


@dataclass
class _Approach:
    """The rising levels by which the search approaches one threshold."""

    level: float  # The margin that has been reached.
    component: FloatArray | None = None
    probability: float = 1.0  # Of reaching the level.
    is_over: bool = False
    is_crossed: bool = False

    def elite(self, margins: FloatArray, weights: FloatArray, size: float) -> FloatArray | None:
        """Rise to the highest level that has `size` effective paths, and return the weights of those."""
        order = np.argsort(-margins)
        order = order[margins[order] > self.level]
        self.is_over = self.is_crossed or not len(order)
        if not len(order):
            return None
        levels, ranked = margins[order], weights[order]
        is_enough = np.cumsum(ranked) ** 2 >= size * np.maximum(np.cumsum(ranked**2), TINY)
        is_end = np.append(np.diff(levels) < 0, True) & (np.append(levels[1:], 0) <= 0)
        ends = np.flatnonzero(is_enough & is_end)
        if not len(ends):
            return weights * (margins > self.level)
        elite: FloatArray = weights * (margins >= levels[ends[0]])
        self.level, self.probability = min(levels[ends[0]], 0), elite.mean()
        self.is_over = self.is_crossed = levels[ends[0]] > 0
        if self.probability < _OUT_OF_REACH:
            self.level, self.component, self.is_over = np.inf, None, True
            return None
        return elite


@np.errstate(all="ignore")
def find_rare_events(coordinates: Parameterization, rule: Rule, rng: np.random.Generator) -> RareEvents:
    if not coordinates.model.noise.dimension:
        return RareEvents(Cells.of(coordinates.model.noise), coordinates.model.horizon)
    return _Search(coordinates, rule, rng).run()


class _Search:
    def __init__(self, coordinates: Parameterization, rule: Rule, rng: np.random.Generator) -> None:
        self._model, self._rule, self._rng = coordinates.model, rule, rng
        model = coordinates.model
        self._cells = Cells.of(model.noise)
        width = model.width + _NUMBERS_PER_DRAW * model.noise.dimension
        self._most_paths = max(_ROUND_BUDGET // (model.horizon * width), _SMALLEST_ROUND)
        ordinary = fresh_paths(model, rule, min(_ORDINARY_PATHS, self._most_paths), rng)
        self._size = float(np.median(np.nan_to_num(np.abs(ordinary.rewards), posinf=0).sum(axis=0)))
        shares = np.geomspace(1 / (model.horizon * model.noise.dimension), 1, _STRESS_LEVELS)
        self._stresses = [self._cells.stressed(share, _SEARCH_DEPTH) for share in shares]
        extreme = self._mixture([(1.0, self._stresses[-1])]).draw(_EXTREME_PATHS, rng)
        most = min(_MOST_MARGINS, self._most_paths // _FEWEST_PER_MARGIN)
        self._thresholds = Thresholds(coordinates, ordinary, follow(model, rule, extreme), most)
        self._rounds: deque[tuple[Proposal, _Sample]] = deque(maxlen=_POOLED_ROUNDS)

    def run(self) -> RareEvents:
        cells, approaches = (
            self._cells,
            [_Approach(min(level, 0)) for level in self._thresholds.usual_margins],
        )
        fitted: list[FloatArray] = []
        for _ in range(_MOST_ROUNDS):
            count = self._path_count(fitted)
            sample, weights = self._draw(fitted)
            own = _SEARCH_SHARES[2] * count / max(len(fitted), len(approaches), 1)
            for approach, margins in zip(approaches, sample.margins, strict=True):
                elite = approach.elite(margins, weights, max(_FEWEST_ELITE, _ELITE_SHARE * own))
                if elite is not None:
                    approach.component = cells.fitted(sample.indicators, _truncated(elite))
            targets = _targets(sample.deviations, weights, self._size)
            fitted = [approach.component for approach in approaches if approach.component is not None]
            fitted += [
                cells.fitted(sample.indicators, _truncated(each)) for each in _distinct(targets.values())
            ]
            is_enough = _least_size(targets) >= min(_ENOUGH_ELITE, count / 8)
            if is_enough and all(approach.is_over for approach in approaches):
                break
        is_resolved = all(approach.is_over or approach.probability < NEGLIGIBLE for approach in approaches)
        losses = self._losses(fitted, sample, targets)
        if losses:
            # A fit may have settled on one of several like ways to a loss, so a last round tries the others.
            kept = list(losses.components)
            fitted = [*kept, *map(cells.mirrored, kept), *map(cells.pooled, kept)]
            sample, weights = self._draw(fitted)
            targets = _targets(sample.deviations, weights, self._size)
            losses = self._losses(fitted, sample, targets)
        breaches, deviation = sample.deviations[[BREACH, TOTAL]] @ weights / len(weights)
        is_resolved &= _least_size(targets) >= _FEWEST_ELITE
        return RareEvents(cells, self._model.horizon, losses, self._size or deviation, breaches, is_resolved)

    def _draw(self, fitted: list[FloatArray]) -> tuple[_Sample, FloatArray]:
        """Add a round. Return the paths of the last few, and their weights as draws from one mixture."""
        ordinary, stressed, rest = _SEARCH_SHARES
        proposal = self._mixture(
            [(ordinary, self._cells.probabilities)]
            + [(stressed / len(self._stresses), stress) for stress in self._stresses]
            + [(rest / len(fitted), component) for component in fitted]
        )
        normals = proposal.draw(self._path_count(fitted), self._rng)
        read = self._thresholds.read(follow(self._model, self._rule, normals))
        self._rounds.append((proposal, _Sample(self._cells.indicators(normals), *read)))
        indicators, margins, deviations = zip(*(sample for _, sample in self._rounds), strict=True)
        pooled = _Sample(sparse.vstack(indicators, format="csr"), np.hstack(margins), np.hstack(deviations))
        densities = sum(
            own.indicators.shape[0] / each.weights_of(pooled.indicators) for each, own in self._rounds
        )
        return pooled, np.asarray(pooled.indicators.shape[0] / densities)

    def _losses(
        self, fitted: list[FloatArray], sample: _Sample, targets: dict[int, FloatArray]
    ) -> Proposal | None:
        """Mix components for the targets. The total counts as much as the rest, and a breach not at all."""
        wanted = [
            each * (len(targets) if row == TOTAL else 1) for row, each in targets.items() if row != BREACH
        ]
        if not wanted:
            return None
        mixture = self._mixture([(1.0, component) for component in fitted])
        return mixture.reshared(sample.indicators, np.sum(wanted, axis=0), _LEAST_SHARE)

    def _path_count(self, fitted: list[FloatArray]) -> int:
        wanted = int(np.clip(_PATHS_PER_COMPONENT * len(fitted), _FEWEST_PATHS, _MOST_PATHS))
        return min(wanted, self._most_paths)

    def _mixture(self, parts: list[tuple[float, FloatArray]]) -> Proposal:
        return Proposal.mixing(self._cells, self._model.horizon, parts)


def _targets(deviations: FloatArray, weights: FloatArray, size: float) -> dict[int, FloatArray]:
    """Return p·h on the paths, with a sum of 1, for each row h that is rare and yet matters."""
    targets = {}
    for row, deviation in enumerate(deviations):
        target = weights * deviation
        if not 0 < target.sum() < math.inf:
            continue
        target /= target.sum()
        probability = (weights @ deviation) / (target @ deviation) / weights.sum()  # (E h)² / E h²
        effect = weights @ (deviations[TOTAL] * (deviation > 0)) / weights.sum()
        # Stressed paths alone say little about a probability, so an event stays until it is known.
        is_known = _effective_size(target) >= _FEWEST_ELITE
        if probability < RARE and not (is_known and probability < NEGLIGIBLE and effect < NEGLIGIBLE * size):
            targets[row] = target
    return targets


def _distinct(targets: Iterable[FloatArray]) -> list[FloatArray]:
    kept: list[FloatArray] = []
    for target in targets:
        direction = target / np.linalg.norm(target)
        if all(direction @ other < _ALIKE for other in kept):
            kept.append(direction)
    return kept


def _least_size(targets: dict[int, FloatArray]) -> float:
    return min(map(_effective_size, targets.values()), default=math.inf)


def _effective_size(weights: FloatArray) -> float:
    return float(1 / np.square(weights / weights.sum()).sum())


def _truncated(weights: FloatArray) -> FloatArray:
    """Cap the largest weights, so that a fit does not follow one path."""
    if _effective_size(weights) >= _FEWEST_ELITE / 2:
        return weights
    return weights.clip(max=np.sort(weights[weights > 0])[-_FEWEST_ELITE // 2 :][0])
