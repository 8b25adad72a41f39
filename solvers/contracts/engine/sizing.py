"""Spends the least work that meets the target width.

A fit is followed by a pilot, which is thrown away. The pilot says how many paths the final run would need.
If a larger fit is likely to cost less than those, it is made and piloted in turn. Work is counted, never
timed, so that a seed gives the same digits on any machine.
"""

import math
from bisect import bisect
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple

from solvers.contracts.engine.deal import Deal
from solvers.contracts.engine.dual import Sample, sample_bounds
from solvers.contracts.engine.fitting import Effort, Rule, fit_rule, survey
from solvers.core import progress
from solvers.core.arrays import FloatArray
from solvers.core.estimates import Estimate, Goal, interval, quantile, run_size
from solvers.core.limits import check_size, exceeds
from solvers.core.random_normals import Stream
from solvers.markets.process import Variant

_SPLINES = [
    Effort(256, 14, 16, 16),
    Effort(512, 22, 16, 16),
    Effort(1024, 24, 16, 32),
    Effort(1024, 32, 32, 128),
    Effort(4096, 56, 32, 256),
    Effort(8192, 96, 64, 512),
    Effort(32768, 160, 128, 1024),
]
_POLYNOMIALS = [
    Effort(512, 50, 8, 16),
    Effort(1024, 90, 8, 16),
    Effort(2048, 120, 8, 32),
    Effort(4096, 160, 8, 64),
    Effort(8192, 240, 8, 128),
    Effort(16384, 340, 16, 256),
    Effort(32768, 480, 32, 512),
    Effort(65536, 700, 64, 1024),
]
# Work is in nanoseconds of one core, roughly. The first fit is the largest whose work is slight, and
# otherwise of up to 1,024 paths for a spline, or 2,048 for polynomials, where that is affordable.
_SLIGHT_WORK, _AFFORDABLE_WORK = 1.5e7, 8e8
# The most for one fit or one run, with a target of the user's and without.
_MOST_WORK, _MOST_DEFAULT_WORK = 6e10, 1e10
_MOST_PATHS = 2_000_000
# Numbers in the states of a fit, and in its coefficients.
_MOST_STATES, _MOST_COEFFICIENTS = 6e7, 2e7
_DEFAULT_WIDTH, _WIDTH_FLOOR = 0.002, 1e-4
# A run aims at this share of the target, since its pilot may have been lucky.
_AIM = 0.92
# Of the target, the share that the bias of time steps may take at each end; and the most halvings of a step.
_BIAS_SHARE, _MOST_FINENESS = 0.15, 8
_MOST_RUNS = 4
# A pilot is worth this share of its fit's work.
_PILOT_SHARE = 0.2
# A run of more than so many times its pilot's paths is worth sizing by a second pilot.
_LONG_RUN = 16
# As a share of the values, what single precision may leave in a fit's mean.
_ROUNDING = 1e-7


class Run(NamedTuple):
    rule: Rule
    effort: Effort
    fineness: float
    sample: Sample
    # The allowance for the bias of time steps.
    step_bias: float

    @property
    def estimates(self) -> list[Estimate]:
        return [Estimate.of(side) for side in self.sample.bounds]

    @property
    def rounding(self) -> float:
        return _ROUNDING * self.sample.scale * (1 + math.sqrt(self.rule.deal.last) / 8)

    def allowances(self, count: float) -> FloatArray:
        return self.sample.tail_allowances(count, self.rounding) + self.rounding + self.step_bias

    def width(self, confidence: float) -> float:
        (lower, upper), (below, above) = self.estimates, self.allowances(self.sample.size)
        low, high = interval(lower, upper, confidence, self.sample.size, (below, above))
        return high - low


class Valuer:
    def __init__(self, deal: Deal, target_width: float | None, confidence: float, seed: int) -> None:
        self.deal, self._target, self._confidence = deal, target_width, confidence
        self.stream = Stream(seed, quasi_random=False, antithetic=False)
        self._most_work = _MOST_WORK if target_width else _MOST_DEFAULT_WORK
        # The runs so far, and the standard error of the last one's bias of time steps.
        self._runs, self._bias_error, self._fineness = 0, 0.0, 1.0
        self._basis, self._surveyed = survey(deal, self.stream.child(0))
        ladder = _SPLINES if len(self._basis.coordinates) == 1 else _POLYNOMIALS
        check_size("path_dates", (deal.last + 1) * deal.level_count * ladder[0].paths, "/contract/times")
        works = [self._fit_work(effort) for effort in ladder]
        first = max(bisect(works[:4], _SLIGHT_WORK), bisect(works[:3], _AFFORDABLE_WORK), 1) - 1
        self._ladder = ladder[first:]

    def target(self, run: Run) -> float:
        price = abs(float(run.sample.bounds.mean()))
        return self._target or max(_DEFAULT_WIDTH * price, _WIDTH_FLOOR * run.sample.scale)

    def solve(self) -> Run:
        """Each stage reports progress over a part of what is left, since more may follow."""
        rung, done, finals = 0, 0.0, 0

        def stage(share: float) -> AbstractContextManager[None]:
            nonlocal done
            return progress.portion(done, done := done + share * (1 - done))

        while True:
            effort, fineness = self._ladder[rung], self._fineness
            with stage(0.25):
                rule = self.fit(
                    self.deal.varied(Variant(fineness=fineness)) if fineness > 1 else self.deal, effort
                )
            with stage(0.1):
                run = self._run(rule, effort, fineness, self._pilot_paths(effort), "piloting")
            while True:
                target = self.target(run)
                count, is_hopeless = self._paths_needed(run, target)
                can_refine = fineness < _MOST_FINENESS and 2 * self._fit_work(effort) < self._most_work
                if self._is_biased(run, target) and can_refine:
                    self._fineness *= 2
                    break
                can_climb = rung + 1 < len(self._ladder) and self._is_allowed(self._ladder[rung + 1])
                if can_climb and (is_hopeless or self._pays_to_climb(rung, count)):
                    rung += 1
                    break
                if count > _LONG_RUN * run.sample.size and not is_hopeless and not finals:
                    with stage(0.1):
                        run = self._run(rule, effort, fineness, 2 * count // _LONG_RUN, "piloting")
                    continue
                with stage(0.8):
                    run, finals = self._run(rule, effort, fineness, count, "bounding"), finals + 1
                is_last = finals >= _MOST_RUNS or is_hopeless
                if is_last or run.width(self._confidence) <= self.target(run):
                    return run

    def fit(self, deal: Deal, effort: Effort) -> Rule:
        """Fit on the same random numbers whatever the market."""
        return fit_rule(deal, self._basis, self._surveyed, effort, self.stream.child(1))

    def path_work(self, effort: Effort) -> float:
        """Return the work of one path of a run. Settling every level on its future costs some more draws."""
        return (effort.draws + (10 if self.deal.levels else 1)) * self._point_work(effort)

    def _point_work(self, effort: Effort) -> float:
        """Return the work of one draw, on all the dates."""
        deal, dates = self.deal, self.deal.last + 1
        shocks: int = sum(map(deal.process.shock_count, range(dates)))
        moves = len(deal.levels.moves) * (4 if "level" in deal.cashflow.names else 1) if deal.levels else 0
        # Steps that are not exact may have been halved, and are run again at twice their length.
        steps = 1.0 if deal.process.is_exact else 1.5 * self._fineness
        fit = effort.terms * (0.25 + 0.03 * deal.level_count) + 3 * len(self._basis.coordinates)
        return 7 * shocks * steps + dates * (12 + fit + 0.1 * moves * deal.level_count)

    def _run(self, rule: Rule, effort: Effort, fineness: float, count: int, stage: str) -> Run:
        self._runs += 1
        stream = self.stream.child(2, self._runs)
        sample, bias = sample_bounds(rule, effort.draws, count, stream, stage), 0.0
        if not rule.deal.process.is_exact:
            # A scheme's error at least halves with its step, so it is at most what halving changed.
            coarse = replace(rule, deal=self.deal.varied(Variant(fineness=fineness / 2)))
            with progress.portion(1, 1):
                change = sample.bounds - sample_bounds(coarse, effort.draws, count, stream, stage).bounds
            estimate = Estimate.of(change.mean(axis=0))
            bias = abs(estimate.value) + estimate.std_error
            self._bias_error = estimate.std_error
        return Run(rule, effort, fineness, sample, bias)

    def _is_biased(self, run: Run, target: float) -> bool:
        return bool(run.step_bias) and run.step_bias - 3 * self._bias_error > _BIAS_SHARE * target

    def _paths_needed(self, run: Run, target: float) -> tuple[int, bool]:
        """Return the paths for a final run, and whether even those cannot meet the target."""
        sample, fewest = run.sample, self._fewest_paths(run.effort)
        most = max(min(self._most_work / self.path_work(run.effort), _MOST_PATHS), fewest)
        reach, spread = quantile(self._confidence, fewest), float(sample.bounds.std(axis=1, ddof=1).sum())
        spread *= 1 + 1.5 / math.sqrt(sample.size)  # It is an estimate too.
        gap = Estimate.of(sample.bounds[1] - sample.bounds[0])
        floor = gap.value + gap.std_error + 2 * run.rounding
        if run.step_bias:
            floor += 2 * max(run.step_bias - 3 * self._bias_error, 0)
            spread += 4 * self._bias_error * math.sqrt(sample.size) / reach
        # Out of reach, a run need only make its sampling error small beside the gap.
        room = max(_AIM * target - floor, floor / 8)
        count = run_size(spread, Goal(room / reach, most), fewest=fewest)
        while count < most and reach * spread / math.sqrt(count) + self._tails(run, count) > room:
            count = math.ceil(min(1.2 * count, most))
        width = floor + reach * spread / math.sqrt(count) + self._tails(run, count)
        return count, width > target

    @staticmethod
    def _tails(run: Run, count: int) -> float:
        """A longer run meets larger deviations."""
        growth: float = max(count / run.sample.size, 1) ** 0.25
        return growth * float(run.sample.tail_allowances(count, run.rounding).sum())

    def _pays_to_climb(self, rung: int, count: int) -> bool:
        effort, larger = self._ladder[rung : rung + 2]
        climb = self._fit_work(larger) + 1.5 * self._fewest_paths(larger) * self.path_work(larger)
        return count * self.path_work(effort) > 2 * climb

    def _pilot_paths(self, effort: Effort) -> int:
        worthwhile = _PILOT_SHARE * self._fit_work(effort) / self.path_work(effort)
        return int(max(worthwhile, self._fewest_paths(effort) / 2))

    def _fewest_paths(self, effort: Effort) -> int:
        is_long = 512 * self.path_work(effort) > _AFFORDABLE_WORK / 2
        return 128 if is_long else 256

    def _fit_work(self, effort: Effort) -> float:
        normal_equations = (self.deal.last + 1) * 0.02 * effort.terms**2
        return effort.paths * (effort.fit_draws * self._point_work(effort) + normal_equations)

    def _is_allowed(self, effort: Effort) -> bool:
        deal, dates = self.deal, self.deal.last + 1
        return (
            self._fit_work(effort) < self._most_work
            and dates * effort.paths * (len(deal.process.start) + 2 * len(deal.start(0).memory))
            < _MOST_STATES
            and dates * deal.level_count * len(self._basis.regimes) * effort.terms < _MOST_COEFFICIENTS
            and deal.level_count * effort.paths < _MOST_COEFFICIENTS / 2
            and not exceeds("path_dates", dates * deal.level_count * effort.paths)
        )
