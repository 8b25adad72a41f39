"""Forward approximate dynamic programming (Powell): V(s) ← (1 − α)·V(s) + α·(TV)(s), along sampled paths.

The run is cut into rounds. With a regressor, each round starts from its predictions, and ends by
refitting it to the states that were visited; so it carries what was learned to those that were not.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, located
from solvers.core.limits import check_size
from solvers.core.spec import Spec
from solvers.mdp.backup.bellman import Bellman
from solvers.mdp.exact.criteria.end_component_quotient import EndComponentQuotient
from solvers.mdp.exact.graphs import safe_pairs
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.learning import episodes
from solvers.mdp.learning.count_based_exploration import Explorer
from solvers.mdp.learning.episodes import EpisodeLength, Simulator, Start, Steps
from solvers.mdp.learning.exploration import AutoExploration, Exploration
from solvers.mdp.learning.forward_pass import ValueTable, walk
from solvers.mdp.learning.step_sizes import StepSize, decay_of
from solvers.mdp.learning.total_criterion import prefer_proper
from solvers.mdp.models.augmentation import Augmented
from solvers.mdp.models.criteria import Discounted, FiniteHorizon, Total
from solvers.mdp.problem import Problem
from solvers.regression import Predictor, Regressor

# Each round ends with a check or a fit: more rounds stop sooner or fit better, and pay for more of those.
_ROUNDS, _MOST_FITS = 25, 150
# The default run trades time for accuracy. It visits each state so many times for each step of the horizon,
# within a budget of outcomes read. The rest of a step costs about as much as reading `_STEP_OUTCOMES`.
_VISITS, _FEWEST_STEPS, _MOST_OUTCOMES, _STEP_OUTCOMES = 200, 100_000, 2e9, 40
_QUICK_TRANSITIONS = 5_000  # A larger run would hold up the lane for quick jobs.


class ForwardAdp(Spec):
    """Learns values along sampled paths, in a table or through a regressor on the states' attributes."""

    type: Literal["forward_adp"] = "forward_adp"
    passes: Literal["single", "double"] = Field(
        default="single",
        description="`single` updates each state as it is left; `double` walks an episode, and then updates "
        "backward from its returns.",
    )
    regressor: Regressor | None = Field(
        default=None, description="Fits the values to the states' attributes. By default, a look-up table."
    )
    exploration: Exploration = Field(
        default=AutoExploration(), description="How actions are chosen on the walk."
    )
    steps: Steps = None
    start: Start = None
    episode_length: EpisodeLength = None
    initial_value: float | None = Field(
        default=None,
        description="What every state is first taken to be worth, in reward or cost. By default 0, or the "
        "nearest value that the rewards allow.",
    )
    step_size: StepSize = Field(
        default=1.0, description="A schedule, or a constant. Backups have no noise to average away."
    )

    def is_quick(self, transitions: float) -> bool:
        is_short = (self.steps or 0) <= 100 * _FEWEST_STEPS
        return self.regressor is None and is_short and transitions <= _QUICK_TRANSITIONS


def forward_adp(
    problem: Problem, method: ForwardAdp, *, seed: int, tolerance: float, start: FloatArray | None = None
) -> Optimum:
    """A table's run ends early once its bound meets the tolerance.

    `start` holds values to begin from. Only a run that would converge without them takes them, so that they
    shorten it and do not change its answer.
    """
    episodes.refuse_average(problem.criterion)
    layout = _Layout.of(problem)
    bellman, horizon = layout.bellman, episodes.effective_horizon(problem.model, problem.criterion)
    wanted, affordable = _step_counts(bellman, episodes.period_count(problem.criterion), horizon)
    steps = method.steps or min(wanted, affordable)
    check_size("steps", steps, "/method/steps")
    is_warm = steps >= wanted and _forgets_its_start(problem, method)
    values = _initial_values(problem, method, start if is_warm else None)
    fits = None if method.regressor is None else _Fits(problem, method.regressor, values, seed)
    table = ValueTable.starting_at(layout.lift(values), problem.augmented.model)
    starts = episodes.find_start(problem.model, method.start, "/method/start")
    episodes.refuse_overflow(steps, problem.augmented.model.rewards, values)
    simulator = layout.simulator(starts, method.episode_length)
    is_double = method.passes == "double"
    decay = decay_of(method.step_size, horizon)
    rule = method.exploration.rule(problem.model.rewards)
    is_directed = starts is not None and isinstance(method.exploration, AutoExploration)
    explorer = Explorer.of(simulator) if is_directed else None

    generator, history, done = np.random.default_rng(seed), [], 0
    for length in episodes.stages(steps if len(simulator.starts) else 0, fits.rounds if fits else _ROUNDS):
        for draws in episodes.uniform_draws(generator, length):
            walk(simulator, bellman.terms, bellman.nature, rule, explorer, decay, is_double, draws, table)
            done += len(draws)
            progress.report(done / steps, "walking")
        earlier, values = values, layout.lower(table.values)
        if fits:
            values = fits.refit(values, layout.lower(table.updates), layout.is_lost)
            table.values[:], table.updates[:] = layout.lift(values), 0
        history.append(float(np.abs(values - earlier).max()))
        is_still = not fits and history[-1] <= tolerance
        if is_still and problem.certify(layout.report(values))[0].error_bound <= tolerance:
            break
    found, _ = problem.certify(layout.report(values))
    pairs = _proper_pairs(problem, found) if isinstance(problem.criterion, Total) else found.pairs
    return replace(found, pairs=pairs, iterations=len(history), method=method.type, history=history)


@dataclass(frozen=True, eq=False)
class _Layout:
    """The model that is walked: with scenarios it is the augmented one, in which each step takes two.

    The problem's own values are held as `[period, (scenario,) state]`, and the table's as the walk needs.
    """

    problem: Problem
    bellman: Bellman
    is_lost: BoolArray  # Under `total`, the states that would pay for ever. The walk never risks them.

    @classmethod
    def of(cls, problem: Problem) -> "_Layout":
        augmented = problem.augmented.model
        check_size("result_values", episodes.period_count(problem.criterion) * augmented.state_count)
        if not isinstance(problem.criterion, Total):
            return cls(problem, problem.bellman, np.zeros(problem.model.state_count, dtype=bool))
        is_lost = ~EndComponentQuotient(augmented).is_finite
        safe = augmented.with_pairs(np.flatnonzero(safe_pairs(augmented, is_lost)))
        return cls(problem, Bellman(safe, 1.0), problem.augmented.lower_marks(is_lost))

    def simulator(self, starts: IntArray | None, episode_length: int | None) -> Simulator:
        augmented, criterion, model = self.problem.augmented, self.problem.criterion, self.bellman.model
        if isinstance(criterion, Discounted | FiniteHorizon):
            criterion = criterion.replace(discount=self.bellman.discount)
        if isinstance(criterion, FiniteHorizon):
            criterion = criterion.model_copy(update={"horizon": criterion.horizon * augmented.steps})
        if starts is not None:
            if isinstance(augmented, Augmented):
                starts = np.flatnonzero(augmented.states == starts[0])
            starts = starts[~model.is_terminal[starts]]
        return Simulator.of(model, criterion, starts, episode_length and episode_length * augmented.steps)

    def lift(self, values: FloatArray) -> FloatArray:
        augmented = self.problem.augmented
        rows = np.array([augmented.lift(row, self.bellman.discount) for row in values])
        return np.repeat(rows, augmented.steps, axis=0)[augmented.steps - 1 :]

    def lower(self, table: FloatArray | IntArray) -> FloatArray:
        return self.problem.augmented.lower(table[:: self.problem.augmented.steps].astype(np.float64))

    def report(self, values: FloatArray) -> FloatArray:
        is_timed = isinstance(self.problem.criterion, FiniteHorizon)
        return values if is_timed else np.where(self.is_lost, np.nan, values[0])


class _Fits:
    """One fit of the regressor for each period and scenario."""

    def __init__(self, problem: Problem, regressor: Regressor, values: FloatArray, seed: int) -> None:
        attributes = problem.model.attributes
        if attributes is None:
            raise InputError(
                "A regressor needs the states' `attributes`. Add them to the model, or leave it out.",
                "/method/regressor",
            )
        self.attributes, self.is_terminal = attributes, problem.model.is_terminal
        self.regressor, self.seed = regressor, seed
        self.latest: Predictor | None = None
        self.rounds = int(np.clip(_MOST_FITS // math.prod(values.shape[:-1]), 2, _ROUNDS))

    def refit(self, values: FloatArray, visits: FloatArray, is_lost: BoolArray) -> FloatArray:
        """Replace each row that was visited by its fit. More visits weigh more, though not in proportion."""
        fitted = values.copy()
        for row in np.argwhere(visits.any(axis=-1)):
            with located("/method/regressor"):
                self.latest = self.regressor.train(
                    self.attributes, values[*row], np.sqrt(visits[*row]), seed=self.seed, start=self.latest
                )
            # Held within the targets' range, a fit cannot feed its own overshoot back and diverge.
            targets = values[*row][visits[*row] > 0]
            fitted[*row] = self.latest.predict(self.attributes).clip(targets.min(), targets.max())
        return np.where(self.is_terminal | is_lost, 0.0, fitted)


def _forgets_its_start(problem: Problem, method: ForwardAdp) -> bool:
    """Full backups of every state do, unless there is no discount: then a free loop keeps any value."""
    rewards = (problem.scenarios or problem.model).rewards
    contracts = not isinstance(problem.criterion, Total) or bool((rewards < 0).all())
    return contracts and method.regressor is None and method.start is None and method.step_size == 1


def _initial_values(problem: Problem, method: ForwardAdp, start: FloatArray | None) -> FloatArray:
    model, criterion = problem.model, problem.criterion
    copies = () if problem.scenarios is None else (len(problem.scenarios.names),)
    rows = criterion.horizon + 1 if isinstance(criterion, FiniteHorizon) else 1
    values = np.empty((rows, *copies, model.state_count))
    if method.initial_value is not None:
        values[:] = model.sign * method.initial_value
    else:
        values[:] = episodes.neutral_value(model, criterion) if start is None else np.nan_to_num(start)
    if isinstance(criterion, FiniteHorizon):
        values[-1] = criterion.final_values(model)
    return np.where(model.is_terminal, 0.0, values)


def _step_counts(bellman: Bellman, periods: int, horizon: float) -> tuple[int, int]:
    """Return the steps in which a table converges, and the most that a default run takes."""
    model = bellman.model
    step_cost = (_STEP_OUTCOMES + model.outcome_count / model.state_count) * (4 if bellman.nature else 1)
    wanted = max(_FEWEST_STEPS, _VISITS * horizon * periods * model.state_count)
    return math.ceil(wanted), math.ceil(_MOST_OUTCOMES / step_cost)


def _proper_pairs(problem: Problem, found: Optimum) -> IntArray:
    augmented = problem.augmented
    scores = Problem(augmented.model, problem.criterion).pair_values(augmented.lift(found.values, 1.0))
    return augmented.lower_pairs(prefer_proper(augmented.model, scores, augmented.lift_pairs(found.pairs)))
