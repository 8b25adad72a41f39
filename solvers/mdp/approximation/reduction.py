"""The reduced problem: each cluster acts as its representative does, and moves to clusters.

P̄(j | i, a) sums the representative's row over the cluster j, so each row still sums to 1.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from solvers.core.arrays import BoolArray, FloatArray, IntArray
from solvers.mdp.approximation.partition import Partition
from solvers.mdp.exact.graphs import Predecessors, end_components, may_enter, may_reach, proper_policy
from solvers.mdp.models.criteria import FiniteHorizon, Total
from solvers.mdp.models.finite import FiniteMdp
from solvers.mdp.models.rows import Rows, members
from solvers.mdp.problem import Problem


class Reducer:
    def __init__(self, problem: Problem) -> None:
        self._problem = with_idle_ends(problem)

    @cached_property
    def stands_alone(self) -> BoolArray:
        """The terminal states and, under `total`, those that cannot reach one."""
        model = self._problem.model
        if isinstance(self._problem.criterion, Total):
            return model.is_terminal | ~proper_policy(model)[0]
        return model.is_terminal

    def reduce(self, partition: Partition) -> tuple[Problem, IntArray]:
        """Return a problem whose first states are the clusters, and the representatives."""
        representatives = partition.representatives(self._problem.model.attributes)
        reduced = self._through(partition, representatives)
        if not isinstance(self._problem.criterion, Total):
            return reduced, representatives
        is_stuck = ~proper_policy(reduced.model)[0][: partition.count] & ~self.stands_alone[representatives]
        if is_stuck.any():
            # A member nearest to an end can step to a cluster that is nearer still, or is not stuck.
            representatives = np.where(is_stuck, partition.least(self._steps_to_end), representatives)
            reduced = self._through(partition, representatives)
        return _without_gaining_loops(reduced), representatives

    @cached_property
    def _steps_to_end(self) -> IntArray:
        model = self._problem.model
        is_safe = ~may_enter(model, self.stands_alone & ~model.is_terminal)
        return Predecessors.of(model).search(model.is_terminal, is_safe)[1]

    def _through(self, partition: Partition, representatives: IntArray) -> Problem:
        problem, count = self._problem, partition.count
        model, criterion, scenarios = problem.model, problem.criterion, problem.scenarios
        # A move within a cluster must redraw the scenario, so it goes to a copy of the cluster, and back.
        has_copies = scenarios is not None and scenarios.redraw == "on_move"
        states = np.tile(representatives, 1 + has_copies)
        first_pair, pairs = members(model.first_pair, states)
        rows = model.with_pairs(pairs, first_pair)
        successors = partition.clusters[rows.successors]
        if has_copies:
            owners = rows.pair_states[rows.outcome_pairs]
            stays = rows.successors == states[owners]
            successors += count * ((successors == owners % count) & (stays == (owners >= count)))
        final_values: FloatArray | None = None
        if isinstance(criterion, FiniteHorizon):
            final_values = criterion.final_values(model)[states]
            criterion = criterion.replace(terminal_values=None)
        rows = rows.leading_to(
            successors,
            states=model.states[states],
            has_end=False,
            attribute_source=None,
            horizon_values=final_values,
        )
        # Nature keeps each outcome apart: a budget spent on sums of deviations would be a larger one.
        if problem.uncertainty is None:
            matrix = rows.matrix() @ sparse.eye_array(len(states), format="csr")
            merged = FiniteMdp(
                rows.states,
                rows.actions,
                rows.first_pair,
                rows.pair_actions,
                Rows.of_matrix(matrix),
                rows.rewards,
            )
            rows = replace(merged, sign=rows.sign, horizon_values=final_values)
        return Problem(rows, criterion, problem.uncertainty, scenarios and scenarios.of_pairs(pairs))


def with_pairs(problem: Problem, pairs: IntArray) -> Problem:
    scenarios = problem.scenarios and problem.scenarios.of_pairs(pairs)
    return replace(problem, model=problem.model.with_pairs(pairs), scenarios=scenarios)


def with_idle_ends(problem: Problem) -> Problem:
    """Under `total`, make terminal the states from which nothing more can be earned or paid."""
    model = problem.model
    pays = model.rewards != 0 if problem.scenarios is None else problem.scenarios.rewards.any(axis=0)
    if not isinstance(problem.criterion, Total) or pays.all():
        return problem
    is_paying = np.bincount(model.pair_states[pays], minlength=model.state_count) > 0
    return with_pairs(problem, np.flatnonzero(may_reach(model, is_paying)[model.pair_states]))


def _without_gaining_loops(problem: Problem) -> Problem:
    """A rewarded step within a cluster could repeat for ever. Keep only the ways out of such loops."""
    model = problem.model
    is_rewarded = (model.rewards if problem.scenarios is None else problem.scenarios.rewards.max(axis=0)) > 0
    if not is_rewarded.any():
        return problem
    can_end, ways_out = proper_policy(model)
    loops, stays = end_components(model, can_end[model.pair_states])
    pair_loops = loops[model.pair_states]
    is_dropped = stays & np.isin(pair_loops, pair_loops[stays & is_rewarded])
    is_dropped[ways_out[ways_out >= 0]] = False
    return with_pairs(problem, np.flatnonzero(~is_dropped))
