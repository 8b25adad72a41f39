"""A problem: a model and a criterion, perhaps with uncertainty and scenarios. All is in rewards."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray, LabelArray
from solvers.core.limits import check_size
from solvers.mdp.backup.bellman import Bellman, Step, check_finite, greedy
from solvers.mdp.exact.algorithms.backward_induction import backward_induction
from solvers.mdp.exact.algorithms.linear_program import solve_program
from solvers.mdp.exact.criteria import total
from solvers.mdp.exact.criteria.average import solve_average
from solvers.mdp.exact.criteria.constant_gain import gain_bounds
from solvers.mdp.exact.criteria.discounted import solve_discounted
from solvers.mdp.exact.criteria.reach import solve_reach
from solvers.mdp.exact.graphs import end_components, may_enter, may_reach, proper_policy
from solvers.mdp.exact.long_run.distribution import LongRun, long_run_distribution
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.augmentation import Augmented, Unaugmented
from solvers.mdp.models.criteria import Average, Criterion, Discounted, FiniteHorizon, Total, discount_of
from solvers.mdp.models.finite import EPSILON, Amounts, FiniteMdp
from solvers.mdp.models.scenarios import ScenarioRewards
from solvers.mdp.models.uncertainty_sets import Uncertainty

_AUTO = Auto()


@dataclass(frozen=True, eq=False)
class Randomised:
    shares: FloatArray  # By pair, the probability that its state takes it.


Stationary: TypeAlias = IntArray | Randomised


@dataclass(frozen=True, eq=False)
class RandomisedPlan:
    by_time: list[Stationary]  # Each in the pairs of the problem `at` its time.


Policy: TypeAlias = Stationary | RandomisedPlan


@dataclass(frozen=True, eq=False)
class Problem:
    """Values and policies are laid out as in `Optimum`."""

    model: FiniteMdp
    criterion: Criterion
    uncertainty: Uncertainty | None = None
    scenarios: ScenarioRewards | None = None
    step_rate: float = 1.0  # In continuous time, how many steps' pay makes that of a unit of time.
    is_target: BoolArray | None = None  # Under `reach`, by state. They are terminal, and worth ±1.

    def at(self, time: int) -> "Problem":
        """Return the problem that holds in one period."""
        return self

    def pairs_in(self, time: int, pairs: IntArray) -> IntArray:
        """Number some pairs as the problem `at` this time does."""
        return pairs

    def pairs_from(self, time: int, pairs: IntArray) -> IntArray:
        return pairs

    def is_idle(self, time: int) -> BoolArray:
        """Return the states that have no action at this time, though they are not terminal."""
        return np.zeros(self.model.state_count, dtype=bool)

    def policy_at(self, time: int, policy: Policy) -> Stationary:
        if isinstance(policy, RandomisedPlan):
            return policy.by_time[time]
        if isinstance(policy, Randomised) or not self.varies_in_time(policy):
            return policy
        return self.pairs_in(time, policy[time])

    def paying(self, amounts: Amounts) -> Self:
        """Return the problem that adds these up in place of its rewards, under the stated probabilities."""
        scenarios = self.scenarios and self.scenarios.all_paying(amounts.means)
        model, criterion = (
            self.model.with_rewards(*amounts),
            self.criterion if self.is_target is None else Total(),
        )
        return replace(
            self, model=model, criterion=criterion, uncertainty=None, scenarios=scenarios, is_target=None
        )

    @cached_property
    def augmented(self) -> Unaugmented:
        return Unaugmented(self.model) if self.scenarios is None else Augmented.of(self.model, self.scenarios)

    @cached_property
    def bellman(self) -> Bellman:
        """The backup of the augmented model."""
        return self.bellman_of(self.augmented)

    def bellman_of(self, augmented: Unaugmented) -> Bellman:
        discount = discount_of(self.criterion)
        if augmented.steps == 2 and discount < 1:
            discount = min(math.sqrt(discount), 1 - EPSILON / 2)
        return Bellman(augmented.model, discount, self.uncertainty, augmented.node_count)

    def solve(
        self, tolerance: float = 1e-6, method: Method = _AUTO, start: FloatArray | None = None
    ) -> Optimum:
        augmented = self.augmented
        found = self._solve(augmented, tolerance, method, start)
        assert found.runners_up is not None and found.margins is not None
        if augmented.steps == 1:
            return found if self.step_rate == 1 else replace(found, margins=found.margins * self.step_rate)
        return replace(
            self._lowered(augmented, found),
            pairs=augmented.lower_pairs(self._own_steps(found.pairs)),
            runners_up=augmented.lower_pairs(self._own_steps(found.runners_up)),
            margins=augmented.lower(self._own_steps(found.margins)),
        )

    def evaluate(self, policy: Policy, tolerance: float = 1e-6, *, may_rest: bool = False) -> Optimum:
        """Value a policy. Its pairs may leave out the axis of time, or those of time and scenario.

        Under `total`, unless it `may_rest`, a free loop is worth NaN where the policy could end instead.
        """
        pairs = self.completed(policy)
        if isinstance(self.criterion, FiniteHorizon) and self.varies_in_time(pairs):
            return self._follow_plan(policy, pairs, self.criterion)
        augmented = self.following(policy)
        found = self._solve(augmented, tolerance, _AUTO, None)
        if isinstance(self.criterion, Total) and not may_rest:
            found = replace(found, values=np.where(self._may_wait(augmented), np.nan, found.values))
        return replace(self._lowered(augmented, found), pairs=pairs, runners_up=None, margins=None)

    def surely_ends(self, policy: Policy) -> BoolArray:
        augmented = self.following(policy)
        return ~augmented.lower_marks(~proper_policy(augmented.model)[0])

    def long_run(self, policy: Policy, start: FloatArray) -> LongRun | None:
        """Return the share of time that a policy spends in each state, or None if it cannot be proven."""
        augmented = self.following(policy)
        if (found := long_run_distribution(augmented.model, augmented.spread(start))) is None:
            return None
        return LongRun(augmented.shares_by_state(found.shares), augmented.steps * found.error_bound)

    def following(self, policy: Policy) -> Unaugmented:
        """Return the model that has only the policy's pairs: those of time 0, if they vary."""
        stage, own = self.at(0), self.policy_at(0, policy)
        if isinstance(own, Randomised):
            return Augmented.of(stage.model, stage.scenarios, own.shares)
        return stage.augmented.following(stage.augmented.lift_pairs(stage.completed(own)))

    def completed(self, policy: Policy) -> IntArray:
        """Return the policy's (likeliest) pairs, with a state's first where it has none."""
        if isinstance(policy, RandomisedPlan):
            plan = [
                self.pairs_from(time, self.at(time).completed(own)) for time, own in enumerate(policy.by_time)
            ]
            return np.array(plan) if self.scenarios is None else np.array(plan)[:, None]
        pairs = greedy(self.model, policy.shares)[1] if isinstance(policy, Randomised) else policy
        is_open = (pairs < 0) & ~self.model.is_terminal
        return np.where(is_open, self.model.first_pair[:-1], pairs).astype(np.int32)

    def varies_in_time(self, pairs: IntArray) -> bool:
        return pairs.ndim > 1 + (self.scenarios is not None)

    def scenario_mean(self, values: Any) -> Any:
        if self.scenarios is None or not isinstance(values, np.ndarray):
            return values
        return (values / len(self.scenarios.names)).sum(axis=-2)

    def shown_values(self, values: Any) -> Any:
        """Return values or gains as a result shows them: in the user's sign, and as a mean over scenarios."""
        return self.model.in_user_sign(self.model.shown(self.scenario_mean(values)))

    def shown_policy(self, pairs: IntArray) -> LabelArray:
        """Return the actions that most scenarios choose; the first scenario's on a tie."""
        if self.scenarios is not None:
            votes = [(pairs == pairs[..., [index], :]).sum(axis=-2) for index in range(pairs.shape[-2])]
            pairs = np.take_along_axis(pairs, np.argmax(votes, axis=0)[..., None, :], axis=-2)[..., 0, :]
        return self.model.action_labels(self.model.shown(pairs))

    def backup(self, values: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return TV and a greedy policy, for values with no axis of time. Every other value beats NaN."""
        return self._lower_step(self._step(self._lift(values)))

    def certify(self, values: FloatArray) -> tuple[Optimum, FloatArray]:
        """Return any values with a greedy policy and a proven bound on their error, and their backup.

        It takes one backup of each row of values; under `total`, more if some step is not a sure cost.
        """
        if isinstance(self.criterion, FiniteHorizon):
            return self._certify_plan(values, self.criterion)
        augmented, lifted = self.augmented, self._lift(values)
        step, gain = self._step(lifted), None
        if isinstance(self.criterion, Discounted):
            bound = (max(step.high, -step.low) + step.rounding) / (1 - self.bellman.discount)
        elif isinstance(self.criterion, Total):
            bound, pairs = total.certify(self.bellman, lifted, step)
            step = replace(step, pairs=pairs)
        else:
            # A post-decision state's residual is 0, and a node's is that of a whole step.
            residual = (step.backed_up - step.values)[: augmented.node_count]
            low, high = float(residual.min()), float(residual.max())
            # The greedy policy may fall short of the best by one more rounding.
            rounding = 2 * augmented.steps * step.rounding
            gain, bound = gain_bounds(replace(step, low=low, high=high, rounding=rounding))
            gain, bound = gain * self.step_rate, bound * self.step_rate
        backed_up, pairs = self._lower_step(step)
        bound += self._augmentation_error(augmented, values)
        return Optimum(values, pairs, bound, gain=gain), backed_up

    def pair_values(self, values: FloatArray) -> FloatArray:
        """Return r + γ·E V by pair (and scenario), or NaN where a successor's value is."""
        lifted = self._lift(values)
        worth = self.bellman.pair_values(np.nan_to_num(lifted))
        if np.isnan(lifted).any():
            worth[may_enter(self.augmented.model, np.isnan(lifted))] = np.nan
        if self.scenarios is None:
            return worth
        return worth[: self.scenarios.rewards.size].reshape(self.scenarios.rewards.shape)

    def program_values(
        self,
        weights: FloatArray | None = None,
        basis: FloatArray | None = None,
        states: IntArray | None = None,
    ) -> FloatArray:
        """Solve as `solve_program` does. With scenarios this is the augmented LP: each has its own x."""
        augmented, size = self.augmented, self.model.state_count
        if not isinstance(augmented, Augmented):
            return solve_program(self.bellman, weights, basis, states)
        copies = np.arange(augmented.node_count).reshape(-1, size)
        block = sparse.eye_array(size) if basis is None else sparse.csr_array(basis)
        nodes = sparse.block_diag([block] * len(copies))
        lifted = sparse.vstack([nodes, self.bellman.discount * augmented.draws @ nodes])
        weights = augmented.spread(np.full(size, 1 / size) if weights is None else weights)
        chosen = copies.ravel() if states is None else copies[:, states].ravel()
        return augmented.lower(solve_program(self.bellman, weights, lifted, chosen))

    @np.errstate(over="ignore", invalid="ignore")  # The backup refuses values that overflow.
    def _solve(
        self, augmented: Unaugmented, tolerance: float, method: Method, start: FloatArray | None
    ) -> Optimum:
        criterion, tolerance = self.criterion, tolerance / augmented.steps
        if isinstance(criterion, FiniteHorizon):
            check_size("result_values", (criterion.horizon + 1) * augmented.node_count, "/criterion/horizon")
            final = augmented.lift(criterion.final_values(self.model), 1.0)
            steps = criterion.horizon * augmented.steps
            bellman = self.bellman_of(augmented)
            found = backward_induction(lambda _: bellman, steps, final, tolerance)
            return replace(found, iterations=criterion.horizon)
        if self.is_target is not None:
            return solve_reach(augmented.model, augmented.lift_marks(self.is_target), method, tolerance)
        if start is not None:
            start = augmented.lift(np.nan_to_num(start), discount_of(criterion) ** (1 / augmented.steps))
        if isinstance(criterion, Discounted):
            return solve_discounted(self.bellman_of(augmented), method, tolerance, start)
        if isinstance(criterion, Total):
            return total.solve_total(augmented.model, method, tolerance, start)
        found = solve_average(augmented.model, method, tolerance / self.step_rate, start)
        assert found.gain is not None
        return replace(
            found, gain=found.gain * self.step_rate, error_bound=found.error_bound * self.step_rate
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _follow_plan(self, policy: Policy, pairs: IntArray, criterion: FiniteHorizon) -> Optimum:
        """V(t) = T_π V(t + 1), with the policy and the model of each time."""
        copies = () if self.scenarios is None else (len(self.scenarios.names),)
        values, error, bound = np.empty((criterion.horizon + 1, *copies, self.model.state_count)), 0.0, 0.0
        values[-1] = criterion.final_values(self.model)
        for time in reversed(range(criterion.horizon)):
            stage = self.at(time)
            values[time], term_count = stage._policy_backup(self.policy_at(time, policy), values[time + 1])
            size, bellman = float(np.abs(values[time : time + 2]).max()), stage.bellman
            check_finite(size)
            rounding = (bellman.precision + EPSILON * term_count) * size + bellman.reward_error
            error = criterion.discount * error + stage.augmented.steps * rounding
            bound = max(bound, error)
        return Optimum(values, pairs, bound, criterion.horizon, "backward_induction")

    def _policy_backup(self, policy: Stationary, values: FloatArray) -> tuple[FloatArray, int]:
        """Return T_π V, and the most pairs that a state mixes."""
        if isinstance(policy, Randomised):
            taken = np.flatnonzero(policy.shares)
            states, worth = (
                self.model.pair_states[taken],
                self.pair_values(values)[..., taken] * policy.shares[taken],
            )
            sums = [np.bincount(states, row, self.model.state_count) for row in np.atleast_2d(worth)]
            return np.reshape(sums, values.shape), int(np.bincount(states).max(initial=1))
        pairs = self.augmented.lift_pairs(self.completed(policy))
        worth = np.where(pairs < 0, 0.0, self.bellman.pair_values(self._lift(values), pairs))
        return self.augmented.lower(worth), 1

    def _may_wait(self, following: Unaugmented) -> BoolArray:
        """Return where a policy may come to loop for ever through a state that could be sure of ending."""
        is_looping = end_components(following.model)[0] >= 0
        if not is_looping.any():
            return is_looping
        could_end = following.lift_marks(proper_policy(self.model)[0])
        return may_reach(following.model, is_looping & could_end)

    def _lowered(self, augmented: Unaugmented, found: Optimum) -> Optimum:
        """Restate the augmented model's values and gain as the problem's."""
        if augmented.steps == 1:
            return found
        values = augmented.lower(self._own_steps(found.values))
        if found.gain is None:
            bound = found.error_bound + self._augmentation_error(augmented, values)
            return replace(found, values=values, error_bound=bound)
        gain = 2 * (found.gain if isinstance(found.gain, float) else augmented.lower(found.gain))
        return replace(found, values=values, gain=gain, error_bound=2 * found.error_bound)

    def _own_steps(self, array: np.ndarray) -> np.ndarray:
        return array[::2] if isinstance(self.criterion, FiniteHorizon) else array

    def _lift(self, values: FloatArray) -> FloatArray:
        return self.augmented.lift(values, self.bellman.discount)

    def _step(self, lifted: FloatArray) -> Step:
        model, is_lost = self.augmented.model, np.isnan(lifted)
        if not is_lost.any():
            return self.bellman.backup(lifted)
        kept = np.flatnonzero(~may_enter(model, is_lost))
        safe = self.bellman_of(replace(self.augmented, model=model.with_pairs(kept)))
        step = safe.backup(np.nan_to_num(lifted))
        step.backed_up[(step.pairs < 0) & ~model.is_terminal] = np.nan
        return replace(step, pairs=np.append(kept, -1)[step.pairs])

    def _lower_step(self, step: Step) -> tuple[FloatArray, IntArray]:
        if not isinstance(self.criterion, Average):
            step.backed_up[self.augmented.model.is_terminal] = 0.0
        return self.augmented.lower(step.backed_up), self.augmented.lower_pairs(step.pairs)

    def _certify_plan(self, values: FloatArray, criterion: FiniteHorizon) -> tuple[Optimum, FloatArray]:
        """The error at one time is at most its residual, plus the discounted error at the next."""
        backed_up, pairs = np.empty_like(values), np.empty(values[1:].shape, dtype=np.int32)
        backed_up[-1] = criterion.final_values(self.model)
        error = bound = float(np.abs(values[-1] - backed_up[-1]).max())
        for time in reversed(range(criterion.horizon)):
            step = self._step(self._lift(values[time + 1]))
            backed_up[time], pairs[time] = self._lower_step(step)
            residual = float(np.abs(values[time] - backed_up[time]).max())
            error = (criterion.discount * error + residual) * (1 + 2 * EPSILON) + 2 * step.rounding
            bound = max(bound, error)
        return Optimum(values, pairs, bound), backed_up

    def _augmentation_error(self, augmented: Unaugmented, values: FloatArray) -> float:
        """What the rounding of √γ, and of the means over nodes, can add."""
        if augmented.steps == 1:
            return 0.0
        discount = discount_of(self.criterion)
        steps = 1 / (1 - discount) if discount < 1 else 0.0
        size = float(np.abs(np.nan_to_num(values)).max())
        return EPSILON * size * (2 * steps + augmented.model.longest_row)
