"""The `learn` task: Q-learning on a model used as a simulator, or on a log that is replayed."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from solvers.core import progress
from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.errors import InputError, located
from solvers.core.limits import check_size
from solvers.core.spec import Request, Seed
from solvers.core.tables import Table, TableField, loaded
from solvers.core.task import Task
from solvers.mdp.exact.criteria.end_component_quotient import EndComponentQuotient
from solvers.mdp.learning import episodes, q_learning
from solvers.mdp.learning.count_based_exploration import Explorer
from solvers.mdp.learning.episodes import EpisodeLength, Simulator, Start, Steps
from solvers.mdp.learning.experience import checked_log, replay_model
from solvers.mdp.learning.exploration import AutoExploration, Exploration
from solvers.mdp.learning.q_learning import QTable, TailMean
from solvers.mdp.learning.result import MOST_UNTRIED, Learned, LearningCurve, UntriedPair
from solvers.mdp.learning.step_sizes import SHORT_HORIZON, StepSize, decay_of
from solvers.mdp.learning.total_criterion import prefer_proper, quickest_end, steps_to_earn
from solvers.mdp.models.criteria import Criterion, FiniteHorizon, PaidCriterion, Total
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.specs import Model, build_model, refuse_rates, refuse_times, transition_count
from solvers.mdp.policies.grading import grade
from solvers.mdp.problem import Problem

# The default run trades time for accuracy: so many steps for each pair, within these limits.
_STEPS_PER_PAIR, _FEWEST_STEPS, _MOST_STEPS = 20_000, 1_000_000, 60_000_000
# With this share of those steps, a run's tail is averaged. In a shorter run the mean would recall its start.
_AMPLE_SHARE = 0.9
# A step costs about as much as scanning this many actions, so more actions lower the limit on steps.
_ACTIONS_PER_STEP = 50
# Under `total`, a default run allows for episodes this long, which costs steps and averages the noise away.
_LEAST_TOTAL_HORIZON = 30
# Each point of the curve costs a policy evaluation, so past this many transitions there is none.
_CURVE_POINTS, _MOST_GRADED_TRANSITIONS = 20, 200_000
_RELATIVE_TOLERANCE = 0.01  # What sampling reaches in a default run. It decides only `converged`.
_QUICK_STEPS = 30_000_000  # A longer run would hold up the lane for quick jobs.


class LearnRequest(Request):
    model: Model | None = Field(default=None, description="A model, of which only sampled outcomes are used.")
    experience: TableField | None = Field(
        default=None,
        description="In place of a model, a log: a table with `state`, `action`, `reward` or `cost`, and "
        "`next_state`. A row may have `done`, and a `count` of how many steps it stands for.",
    )
    criterion: PaidCriterion = Field(description="How rewards or costs add up. Any type but `average`.")
    steps: Steps = None
    start: Start = None
    episode_length: EpisodeLength = None
    initial_q: float | None = Field(
        default=None,
        description="What every action is first taken to be worth, in reward or cost. By default 0, or the "
        "nearest value that the rewards allow.",
    )
    step_size: StepSize | None = Field(
        default=None,
        description="A schedule, or a constant. By default n^-0.7 at a pair's n-th update, slowed for "
        "horizons beyond 10 steps, and a long run returns the mean of Q over its last third.",
    )
    exploration: Exploration = Field(
        default=AutoExploration(), description="How actions are chosen while learning."
    )
    tolerance: float | None = Field(
        default=None,
        gt=0,
        description="How close to the optimum every value must be for `converged`, in reward or cost. By "
        "default 1% of the largest optimal value. It does not change the run.",
    )
    seed: Seed

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.model is None) == (self.experience is None):
            raise InputError("Give either a `model` to simulate or a log of `experience`, but not both.")
        if isinstance(self.experience, Table):
            with located("/experience"):
                checked_log(self.experience)
        episodes.refuse_average(self.criterion)
        check_size("steps", self.steps or 0, "/steps")
        return self

    def is_quick(self) -> bool:
        if self.model is not None:
            size = transition_count(self.model)
        else:
            size = len(self.experience) if isinstance(self.experience, Table) else np.inf
        size *= episodes.period_count(self.criterion)
        return size <= _MOST_GRADED_TRANSITIONS and (self.steps or _STEPS_PER_PAIR * size) <= _QUICK_STEPS


@Task
def learn(request: LearnRequest, parent: Learned | None) -> Learned:
    """Learn a policy by Q-learning, from a model used as a simulator or from a log of experience.

    Given a model, the answer also says what the learned policy is really worth, and bounds the error of
    the learned values. A derived job learns afresh, so that two settings can be compared.
    """
    model, criterion, is_log = _simulated_model(request), request.criterion, request.model is None
    periods = episodes.period_count(criterion)
    check_size("result_values", periods * model.state_count * len(model.actions))
    problem = Problem(model, criterion)
    # Under `total` this also refuses, before any work, a model whose reward has no limit.
    is_total = isinstance(criterion, Total)
    is_finite = EndComponentQuotient(model).is_finite if is_total else np.ones(model.state_count, bool)
    table, curve = _train(request, problem, is_finite)
    pairs = np.where(is_finite, _policy(problem, table), -1)
    values = np.where(is_finite, _as_reported(table.values, criterion), np.nan)
    q = np.full((periods, model.state_count, len(model.actions)), np.nan)
    q[:, model.pair_states, model.pair_actions] = table.q
    is_untried = _untried(model, table, is_log)
    return Learned(
        objective=model.objective,
        states=model.shown(model.states),
        actions=model.actions,
        q=model.in_user_sign(_as_reported(q[:, ~model.is_end], criterion)),
        values=problem.shown_values(values),
        policy=problem.shown_policy(pairs),
        steps=curve.steps[-1],
        states_visited=curve.states_visited[-1],
        visits=model.shown(table.visits.sum(axis=0)),
        untried_count=is_untried.sum(),
        untried=[
            UntriedPair(state=model.states.item(state), action=model.actions.item(action))
            for state, action in np.argwhere(is_untried)[:MOST_UNTRIED]
        ],
        assumed_terminal=model.states[model.is_terminal & ~model.is_end & is_log],
        learning_curve=curve,
        **_grades(request, problem, values, pairs),
    )


def _simulated_model(request: LearnRequest) -> FiniteMdp:
    if request.experience is None:
        assert request.model is not None
        model = build_model(request.model, request.criterion)
        refuse_rates(model, "`learn`", "/model")
        refuse_times(model, "learn")
        return model
    with located("/experience"):
        return replay_model(loaded(request.experience))


def _train(request: LearnRequest, problem: Problem, is_finite: BoolArray) -> tuple[QTable, LearningCurve]:
    model, criterion = problem.model, problem.criterion
    starts = episodes.find_start(model, request.start, "/start")
    simulator = Simulator.of(model, criterion, starts, request.episode_length)
    horizon = episodes.effective_horizon(model, criterion)
    if isinstance(criterion, Total):
        horizon = max(horizon, quickest_end(model), 0 if request.steps else _LEAST_TOTAL_HORIZON)
    wanted = _STEPS_PER_PAIR * model.pair_count * simulator.periods * max(1.0, horizon / SHORT_HORIZON) ** 0.5
    steps = request.steps or _usual_steps(model, wanted)
    check_size("steps", steps, "/steps")
    is_ample = request.step_size is None and steps >= _AMPLE_SHARE * wanted
    initial = episodes.neutral_value(model, criterion)
    if request.initial_q is not None:
        initial = model.sign * request.initial_q
    final = criterion.final_values(model) if isinstance(criterion, FiniteHorizon) else None
    table = QTable.starting_at(initial, model, simulator.periods, final)
    rewards = model.paid
    episodes.refuse_overflow(steps, rewards, table.values)
    rule, decay = request.exploration.rule(rewards), decay_of(request.step_size, horizon)
    is_directed = starts is not None and isinstance(request.exploration, AutoExploration)
    explorer = Explorer.of(simulator) if is_directed else None
    tail = TailMean(table, model, steps) if is_ample else None
    is_log = request.model is None
    is_graded = not is_log and simulator.periods * len(rewards) <= _MOST_GRADED_TRANSITIONS

    def at_start(values: FloatArray) -> float:
        return float(np.atleast_2d(values)[0, simulator.starts].mean())

    generator = np.random.default_rng(request.seed)
    points, worth_of, done = [], {}, 0
    for length in episodes.stages(steps, _CURVE_POINTS):
        earned = 0.0
        for draws in episodes.uniform_draws(generator, length):
            earned += q_learning.run(simulator, rewards, is_log, rule, explorer, decay, draws, table)
            done += len(draws)
            if tail:
                tail.follow(done)
            progress.report(done / steps, "learning")
        if isinstance(criterion, Total) and request.step_size is None:
            decay = decay_of(None, max(horizon, steps_to_earn(model, rewards, table, is_finite)))
            table.step_sizes[:] = 0.0
        worth = np.nan
        if is_graded:
            pairs = _policy(problem, table)
            if (key := pairs.tobytes()) not in worth_of:
                worth_of[key] = at_start(problem.evaluate(pairs).values)
            worth = worth_of[key]
        points.append(
            (done, model.shown(table.was_reached).sum(), earned / length, at_start(table.values), worth)
        )
    counts, amounts = np.split(np.array(points).T, [2])
    mean_rewards, values, policy_values = model.in_user_sign(amounts)
    return table, LearningCurve(
        steps=counts[0].astype(np.int64),
        states_visited=counts[1].astype(np.int64),
        mean_reward=mean_rewards,
        value=values,
        policy_value=policy_values if is_graded else None,
    )


def _usual_steps(model: FiniteMdp, wanted: float) -> int:
    affordable = _MOST_STEPS / (1 + model.pair_count / model.state_count / _ACTIONS_PER_STEP)
    return int(round(max(_FEWEST_STEPS, min(wanted, affordable)), -5))


def _untried(model: FiniteMdp, table: QTable, is_log: bool) -> BoolArray:
    """Return, by state and action, what the log lacks, or what the walk on a model never took."""
    is_untried = np.zeros((model.state_count, len(model.actions)), dtype=bool)
    is_untried[~model.is_terminal] = is_log
    is_untried[model.pair_states, model.pair_actions] = False if is_log else ~table.updates.any(axis=0)
    return is_untried


def _policy(problem: Problem, table: QTable) -> IntArray:
    pairs = _as_reported(table.greedy_pairs(problem.model), problem.criterion)
    return prefer_proper(problem.model, table.q[0], pairs) if isinstance(problem.criterion, Total) else pairs


def _as_reported(by_period: Any, criterion: Criterion) -> Any:
    return by_period if isinstance(criterion, FiniteHorizon) else by_period[0]


def _grades(request: LearnRequest, problem: Problem, values: FloatArray, pairs: IntArray) -> dict[str, Any]:
    """A log's own frequencies show whether learning has converged, but not what the policy is worth."""
    graded = None if request.model is None else grade(problem, pairs)
    optimum = graded.optimum if graded else problem.solve()
    distance = float(np.nanmax(np.abs(values - optimum.values), initial=0))
    size = np.nanmax(np.abs(optimum.values), initial=0) or np.abs(problem.model.rewards).max(initial=0) or 1.0
    bound = (distance + optimum.error_bound) * (1 + 2 * EPSILON)
    converged = bool(bound <= (request.tolerance or _RELATIVE_TOLERANCE * size))
    if graded is None:
        return {"converged": converged}
    return {
        "converged": converged,
        "policy_values": problem.shown_values(graded.own.values),
        "error_bound": bound,
        "loss": graded.loss,
        "accuracy": graded.accuracy,
    }
