"""A problem: a model and a criterion, perhaps with uncertainty and scenarios. All is in rewards."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.core.limits import check_size
from solvers.mdp.backup.bellman import Bellman, Step
from solvers.mdp.exact.algorithms.backward_induction import backward_induction, follow_plan
from solvers.mdp.exact.algorithms.linear_program import solve_program
from solvers.mdp.exact.criteria import total
from solvers.mdp.exact.criteria.average import solve_average
from solvers.mdp.exact.criteria.constant_gain import gain_bounds
from solvers.mdp.exact.criteria.discounted import solve_discounted
from solvers.mdp.exact.graphs import ending_policy, is_recurrent, may_reach, risks
from solvers.mdp.exact.long_run.distribution import LongRun, long_run_distribution
from solvers.mdp.exact.methods import Auto, Method
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.augmentation import Staged, Unstaged
from solvers.mdp.models.criteria import Average, Criterion, Discounted, FiniteHorizon, Total, discount_of
from solvers.mdp.models.finite import EPSILON, FiniteMdp
from solvers.mdp.models.scenarios import ScenarioRewards
from solvers.mdp.models.uncertainty_sets import Uncertainty

_AUTO = Auto()


@dataclass(frozen=True, eq=False)
class Randomised:
    shares: FloatArray  # By pair, the probability that its state takes it.


Policy: TypeAlias = IntArray | Randomised


@dataclass(frozen=True, eq=False)
class Problem:
    """Values and policies are laid out as in `Optimum`."""

    model: FiniteMdp
    criterion: Criterion
    uncertainty: Uncertainty | None = None
    scenarios: ScenarioRewards | None = None

    @cached_property
    def staging(self) -> Unstaged:
        return Unstaged(self.model) if self.scenarios is None else Staged.of(self.model, self.scenarios)

    @cached_property
    def bellman(self) -> Bellman:
        """The backup of the staged model."""
        return self.bellman_of(self.staging)

    def bellman_of(self, staging: Unstaged) -> Bellman:
        discount = discount_of(self.criterion)
        if staging.steps == 2 and discount < 1:
            discount = min(math.sqrt(discount), 1 - EPSILON / 2)
        return Bellman(staging.model, discount, self.uncertainty, staging.node_count)

    def solve(
        self, tolerance: float = 1e-6, method: Method = _AUTO, start: FloatArray | None = None
    ) -> Optimum:
        staging = self.staging
        found = self._solve(staging, tolerance, method, start)
        if staging.steps == 1:
            return found
        assert found.runners_up is not None and found.margins is not None
        return replace(
            self._lowered(staging, found),
            pairs=staging.lower_pairs(self._own_steps(found.pairs)),
            runners_up=staging.lower_pairs(self._own_steps(found.runners_up)),
            margins=staging.lower(self._own_steps(found.margins)),
        )

    def evaluate(self, policy: Policy, tolerance: float = 1e-6) -> Optimum:
        """Value a policy. Its pairs may leave out the axis of time, or those of time and scenario."""
        pairs = self.completed(policy)
        if isinstance(self.criterion, FiniteHorizon) and self.varies_in_time(pairs):
            staging = self.staging
            plan = np.repeat([staging.lift_pairs(row) for row in pairs], staging.steps, axis=0)
            found = follow_plan(self.bellman, plan, self._lift(self.criterion.final_values(self.model)))
        else:
            staging = self.following(policy)
            found = self._solve(staging, tolerance, _AUTO, None)
        if isinstance(self.criterion, Total):
            found = replace(found, values=np.where(self._may_wait(staging), np.nan, found.values))
        return replace(self._lowered(staging, found), pairs=pairs, runners_up=None, margins=None)

    def long_run(self, policy: Policy, start: FloatArray) -> LongRun | None:
        """Return the share of time that a policy spends in each state, or None if it cannot be proven."""
        staging = self.following(policy)
        if (found := long_run_distribution(staging.model, staging.spread(start))) is None:
            return None
        return LongRun(staging.shares_by_state(found.shares), staging.steps * found.error_bound)

    def following(self, policy: Policy) -> Unstaged:
        """Return the model that has only the policy's pairs: those of time 0, if they vary."""
        if isinstance(policy, Randomised):
            return Staged.of(self.model, self.scenarios, policy.shares)
        pairs = self.completed(policy[0] if self.varies_in_time(policy) else policy)
        return self.staging.following(self.staging.lift_pairs(pairs))

    def completed(self, policy: Policy) -> IntArray:
        """Return the policy's (likeliest) pairs, with a state's first where it has none."""
        pairs = (
            Bellman(replace(self.model, rewards=policy.shares), 1.0).myopic()[1]
            if isinstance(policy, Randomised)
            else policy
        )
        is_open = (pairs < 0) & ~self.model.is_terminal
        return np.where(is_open, self.model.first_pair[:-1], pairs).astype(np.int32)

    def varies_in_time(self, pairs: IntArray) -> bool:
        return pairs.ndim > 1 + (self.scenarios is not None)

    def scenario_mean(self, values: Any) -> Any:
        if self.scenarios is None or not isinstance(values, np.ndarray):
            return values
        return (values / len(self.scenarios.names)).sum(axis=-2)

    def commonest(self, pairs: IntArray) -> IntArray:
        """Return the pairs that most scenarios choose; the first scenario's on a tie."""
        if self.scenarios is None:
            return pairs
        votes = np.stack(
            [(pairs == pairs[..., [index], :]).sum(axis=-2) for index in range(pairs.shape[-2])], -2
        )
        return np.take_along_axis(pairs, votes.argmax(axis=-2, keepdims=True), axis=-2)[..., 0, :]

    def backup(self, values: FloatArray) -> tuple[FloatArray, IntArray]:
        """Return TV and a greedy policy, for values with no axis of time. Every other value beats NaN."""
        return self._lower_step(self._step(self._lift(values)))

    def certify(self, values: FloatArray) -> tuple[Optimum, FloatArray]:
        """Return any values with a greedy policy and a proven bound on their error, and their backup.

        It takes one backup of each row of values; under `total`, more if some step is not a sure cost.
        """
        if isinstance(self.criterion, FiniteHorizon):
            return self._certify_plan(values, self.criterion)
        staging, lifted = self.staging, self._lift(values)
        step, gain = self._step(lifted), None
        if isinstance(self.criterion, Discounted):
            bound = (max(step.high, -step.low) + step.rounding) / (1 - self.bellman.discount)
        elif isinstance(self.criterion, Total):
            bound, pairs = total.certify(self.bellman, lifted, step)
            step = replace(step, pairs=pairs)
        else:
            # A hub's residual is 0, and a node's is that of a whole step.
            residual = (step.backed_up - step.values)[: staging.node_count]
            low, high = float(residual.min()), float(residual.max())
            # The greedy policy may fall short of the best by one more rounding.
            rounding = 2 * staging.steps * step.rounding
            gain, bound = gain_bounds(replace(step, low=low, high=high, rounding=rounding))
        backed_up, pairs = self._lower_step(step)
        return Optimum(values, pairs, bound + self._staging_error(staging, values), gain=gain), backed_up

    def pair_values(self, values: FloatArray) -> FloatArray:
        """Return r + γ·E V by pair (and scenario), or NaN where a successor's value is."""
        lifted = self._lift(values)
        worth = self.bellman.pair_values(np.nan_to_num(lifted))
        if np.isnan(lifted).any():
            worth[risks(self.staging.model, np.isnan(lifted))] = np.nan
        if self.scenarios is None:
            return worth
        return worth[: self.scenarios.rewards.size].reshape(self.scenarios.rewards.shape)

    def error_bound(self, values: FloatArray) -> float:
        return self.certify(values)[0].error_bound

    def program_values(
        self,
        weights: FloatArray | None = None,
        basis: FloatArray | None = None,
        states: IntArray | None = None,
    ) -> FloatArray:
        """Solve the linear program, as `solve_program` does, with its own x for each scenario."""
        staging, size = self.staging, self.model.state_count
        if not isinstance(staging, Staged):
            return solve_program(self.bellman, weights, basis, states)
        copies = np.arange(staging.node_count).reshape(-1, size)
        nodes = sparse.block_diag(
            [sparse.eye_array(size) if basis is None else sparse.csr_array(basis)] * len(copies)
        )
        lifted = sparse.vstack([nodes, self.bellman.discount * staging.draws @ nodes])
        weights = staging.spread(np.full(size, 1 / size) if weights is None else weights)
        chosen = copies.ravel() if states is None else copies[:, states].ravel()
        return staging.lower(solve_program(self.bellman, weights, lifted, chosen))

    @np.errstate(over="ignore", invalid="ignore")  # The backup refuses values that overflow.
    def _solve(
        self, staging: Unstaged, tolerance: float, method: Method, start: FloatArray | None
    ) -> Optimum:
        criterion, tolerance = self.criterion, tolerance / staging.steps
        if isinstance(criterion, FiniteHorizon):
            check_size("result_values", (criterion.horizon + 1) * staging.node_count, "/criterion/horizon")
            final = staging.lift(criterion.final_values(self.model), 1.0)
            steps = criterion.horizon * staging.steps
            found = backward_induction(self.bellman_of(staging), steps, final, tolerance)
            return replace(found, iterations=criterion.horizon)
        if start is not None:
            start = staging.lift(np.nan_to_num(start), discount_of(criterion) ** (1 / staging.steps))
        if isinstance(criterion, Discounted):
            return solve_discounted(self.bellman_of(staging), method, tolerance, start)
        solver = total.solve_total if isinstance(criterion, Total) else solve_average
        return solver(staging.model, method, tolerance, start)

    def _may_wait(self, following: Unstaged) -> BoolArray:
        """Return where a policy may come to loop for ever through a state that could be sure of ending."""
        is_looping = is_recurrent(following.model)
        if not is_looping.any():
            return is_looping
        could_end = following.lift_marks(ending_policy(self.model)[0])
        return may_reach(following.model, is_looping & could_end)

    def _lowered(self, staging: Unstaged, found: Optimum) -> Optimum:
        """Restate the staged model's values and gain as the problem's."""
        if staging.steps == 1:
            return found
        values = staging.lower(self._own_steps(found.values))
        if found.gain is None:
            return replace(
                found, values=values, error_bound=found.error_bound + self._staging_error(staging, values)
            )
        gain = 2 * (found.gain if isinstance(found.gain, float) else staging.lower(found.gain))
        return replace(found, values=values, gain=gain, error_bound=2 * found.error_bound)

    def _own_steps(self, array: np.ndarray) -> np.ndarray:
        return array[::2] if isinstance(self.criterion, FiniteHorizon) else array

    def _lift(self, values: FloatArray) -> FloatArray:
        return self.staging.lift(values, self.bellman.discount)

    def _step(self, lifted: FloatArray) -> Step:
        model, is_lost = self.staging.model, np.isnan(lifted)
        if not is_lost.any():
            return self.bellman.backup(lifted)
        kept = np.flatnonzero(~risks(model, is_lost))
        step = self.bellman_of(replace(self.staging, model=model.with_pairs(kept))).backup(
            np.nan_to_num(lifted)
        )
        step.backed_up[(step.pairs < 0) & ~model.is_terminal] = np.nan
        return replace(step, pairs=np.append(kept, -1)[step.pairs])

    def _lower_step(self, step: Step) -> tuple[FloatArray, IntArray]:
        if not isinstance(self.criterion, Average):
            step.backed_up[self.staging.model.is_terminal] = 0.0
        return self.staging.lower(step.backed_up), self.staging.lower_pairs(step.pairs)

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

    def _staging_error(self, staging: Unstaged, values: FloatArray) -> float:
        """What the rounding of √γ, and of the means over nodes, can add."""
        if staging.steps == 1:
            return 0.0
        discount = discount_of(self.criterion)
        steps = 1 / (1 - discount) if discount < 1 else 0.0
        size = float(np.abs(np.nan_to_num(values)).max())
        return EPSILON * size * (2 * steps + staging.model.longest_row)
