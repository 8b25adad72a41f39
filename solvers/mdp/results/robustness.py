"""What planning for uncertainty buys, and what it costs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from solvers.core.arrays import Floats, FloatTable, Labels, LabelTable
from solvers.core.result import Record
from solvers.mdp.exact.optimum import Optimum
from solvers.mdp.models.criteria import FiniteHorizon
from solvers.mdp.models.rows import members
from solvers.mdp.problem import Policy, Problem


class NatureChoice(Record):
    """Columns, with a row for each outcome of each action of the policy (at time 0 of a finite horizon)."""

    scenario: Labels | None = Field(default=None, description="The scenario, if there are any.")
    state: Labels = Field(description="The state's label.")
    action: Labels = Field(description="The action's label.")
    next_state: Labels = Field(description="The successor's label, or null where the process is done.")
    probability: Floats = Field(description="The probability that nature gives this outcome.")
    nominal_probability: Floats = Field(description="The probability that the model states.")

    @classmethod
    def against(cls, problem: Problem, found: Optimum) -> Self:
        values = found.values[1] if isinstance(problem.criterion, FiniteHorizon) else found.values
        problem, values, first = problem.at(0), np.nan_to_num(values), problem.policy_at(0, found.pairs)
        model, augmented = problem.model, problem.augmented
        chosen = augmented.lift_pairs(problem.completed(first))
        chosen = chosen[: augmented.node_count]
        _, rows = problem.bellman.reply(augmented.lift(values, problem.bellman.discount), chosen)
        pairs = augmented.lower_pairs(chosen).ravel()
        _, outcomes = members(model.first_outcome, pairs[pairs >= 0])
        nodes = np.repeat(np.arange(len(pairs)), np.diff(rows.first_outcome))
        labels = (
            np.append(model.shown(model.states).astype(object), [None]) if model.has_end else model.states
        )
        return cls(
            scenario=problem.scenarios and problem.scenarios.names[nodes // model.state_count],
            state=model.states[nodes % model.state_count],
            action=model.action_labels(pairs[nodes]),
            next_state=labels[model.successors[outcomes]],
            probability=rows.probabilities,
            nominal_probability=model.probabilities[outcomes],
        )


class Robustness(Record):
    """Values are laid out like the result's own, which are those of its policy against nature."""

    worst_case_probabilities: NatureChoice = Field(
        description="What nature chooses against the result's policy; for it, under the `best` stance."
    )
    values_if_nominal: FloatTable = Field(
        description="What the result's policy is worth if the stated probabilities are right."
    )
    nominal_policy: LabelTable = Field(description="The best policy for the stated probabilities.")
    nominal_values: FloatTable = Field(description="What that policy is worth if they are right.")
    nominal_policy_worst_case: FloatTable = Field(
        description="What that policy is worth against nature; with it, under the `best` stance."
    )

    @classmethod
    def of(cls, problem: Problem, policy: Policy, found: Optimum, tolerance: float) -> Self:
        """`found` holds the policy's values against nature."""
        nominal = replace(problem, uncertainty=None)
        nominal_optimum = nominal.solve(tolerance)
        is_same = isinstance(policy, np.ndarray) and np.array_equal(nominal_optimum.pairs, policy)
        if_nominal = nominal_optimum if is_same else nominal.evaluate(policy, tolerance)
        against_nature = found if is_same else problem.evaluate(nominal_optimum.pairs, tolerance)
        return cls(
            worst_case_probabilities=NatureChoice.against(problem, found),
            values_if_nominal=problem.shown_values(if_nominal.values),
            nominal_policy=problem.shown_policy(nominal_optimum.pairs),
            nominal_values=problem.shown_values(nominal_optimum.values),
            nominal_policy_worst_case=problem.shown_values(against_nature.values),
        )

    def columns(self) -> dict[str, Any]:
        return {
            "value_if_nominal": self.values_if_nominal,
            "nominal_action": self.nominal_policy,
            "nominal_value": self.nominal_values,
            "nominal_action_worst_case": self.nominal_policy_worst_case,
        }
